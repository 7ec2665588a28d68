/* The cost model's constants: X(name, value). tests/bench/fit_cost.py rewrites the values from surveys of
 * Hopper. Other GPUs share them, scaled by their SMs and memory: only the order of the estimates matters. */
#ifndef GEMMD_KERNELS_PLAN_COST_CONSTANTS_H
#define GEMMD_KERNELS_PLAN_COST_CONSTANTS_H

/* clang-format off */
#define COST_CONSTANTS(X) \
    /* Clocks of one SM, unless they say microseconds. */ \
    X(CLOCKS_PER_MICROSECOND, 1991) \
    X(LAUNCH_MICROSECONDS, 1.04) \
    X(CROWDED_MICROSECONDS, 0.2354) \
    X(CLUSTER_MICROSECONDS, 0.4932) \
    X(BLOCK_MICROSECONDS, 0.001068) \
    X(TAIL_PER_KIB, 51.19) \
    X(UNHIDDEN, 0.3118) \
    /* One step of k. */ \
    X(SHARED_PER_KIB, 6.211) \
    X(FILL_PER_KIB, 4.23) \
    X(FILL_OUTSIDE, 2.667) \
    X(FILL_PER_BOX, 57.08) \
    X(OFF_LINE, 0.3) \
    X(OFF_SECTOR, 1.526) \
    X(LOAD_LATENCY, 1180) \
    X(MULTICAST_LATENCY, 297.8) \
    X(STEP_LEAST, 218.8) \
    X(LONE_WARPGROUP, 0.09767) \
    X(PROMOTION, 0.02355) \
    X(PROMOTION_LATENCY, 73.71) \
    X(DOUBLE_PER_KIB, 0.8525) \
    X(DOUBLE_STEP, 20) \
    X(COMPLEX_DOUBLE, 1) \
    X(MMA_SYNC, 1.7) \
    X(MMA_SYNC_PER_KIB, 12) \
    X(SKINNY_PER_KIB, 24.46) \
    X(SKINNY_LATENCY, 2814) \
    X(PORTABLE_PER_1024, 9.771) \
    X(PORTABLE_PER_KIB, 70.24) \
    X(PORTABLE_LATENCY, 561.9) \
    /* One tile's epilogue. */ \
    X(TILE, 600) \
    X(STRIPS_PER_KIB, 31.88) \
    X(NARROW_STRIPS_PER_KIB, 9.718) \
    X(ROWS_PER_KIB, 29.47) \
    X(PAIRS_PER_1024, 462.1) \
    X(SCATTER_PER_1024, 1545) \
    X(EPILOGUE_WARPS, 0.1667) \
    X(FUSED_PER_1024, 60) \
    X(SPLIT, 1821) \
    X(SPLIT_PER_KIB, 44.31) \
    X(STREAM, 2095) \
    X(STREAM_PER_KIB, 46.99) \
    X(PART, 2400) \
    X(PART_PER_KIB, 60) \
    /* The whole GPU: microseconds for a megabyte, or for a million clocks of tensor cores. */ \
    X(L2_PER_MB, 0.1045) \
    X(CLUMPING, 1.059) \
    X(READ_PER_MB, 0.2726) \
    X(WRITE_PER_MB, 0.4031) \
    X(REQUESTED_PER_MB, 0.01866) \
    X(MERGE_GROUPS, 2) \
    X(CROWDING, 0.6861) \
    X(SCATTERED, 0.5949) \
    X(REREAD, 0.5658) \
    X(POWER_MULTIPLY, 1.019) \
    X(POWER_PADDING, 0.3548) \
    X(POWER_SHARED_PER_MB, 0.01005) \
    X(POWER_L2_PER_MB, 0.02066) \
    X(POWER_MEMORY_PER_MB, 0.09082) \
    /* The helpers. */ \
    X(REPACK_MICROSECONDS, 2.411) \
    X(REPACK_PER_MB, 0.2885) \
    X(TRANSPOSE_PER_MB, 0.1164) \
    X(FALLBACK_MICROSECONDS, 1.13) \
    X(REDUCE_MICROSECONDS, 1.957) \
    X(REDUCE_PER_MB, 0.7249) \
    X(REDUCE_PER_MILLION, 2.679)
/* clang-format on */

#endif
