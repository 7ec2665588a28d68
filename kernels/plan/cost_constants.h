/* The cost model's constants: X(name, value). tests/bench/fit_cost.py rewrites the values from surveys of
 * Hopper. Other GPUs share them, scaled by their SMs and memory: only the order of the estimates matters. */
#ifndef GEMMD_KERNELS_PLAN_COST_CONSTANTS_H
#define GEMMD_KERNELS_PLAN_COST_CONSTANTS_H

/* clang-format off */
#define COST_CONSTANTS(X) \
    /* Clocks of one SM, unless they say microseconds. */ \
    X(CLOCKS_PER_MICROSECOND, 1817) \
    X(LAUNCH_MICROSECONDS, 0.6373) \
    X(CROWDED_MICROSECONDS, 0.2702) \
    X(SKINNY_MICROSECONDS, 2.009) \
    X(PREFETCH_MICROSECONDS, 0.1277) \
    X(PREFETCH_PER_LINE, 0.001214) \
    X(EARLY_MICROSECONDS, 0.7) \
    X(CLUSTER_MICROSECONDS, 0.5168) \
    X(BLOCK_MICROSECONDS, 0.00376) \
    X(TAIL_PER_KIB, 138.7) \
    X(UNHIDDEN, 0.05743) \
    /* One step of k. */ \
    X(SHARED_PER_KIB, 5.235) \
    X(FILL_PER_KIB, 1.192) \
    X(FILL_OUTSIDE, 7.011) \
    X(FILL_PER_BOX, 23.92) \
    X(OFF_LINE, 1.137) \
    X(OFF_SECTOR, 2.563) \
    X(LOAD_LATENCY, 1654) \
    X(MULTICAST_LATENCY, 38.05) \
    X(STEP_LEAST, 280.2) \
    X(LONE_WARPGROUP, 0.06645) \
    X(PROMOTION, 0.02293) \
    X(PROMOTION_LATENCY, 124.3) \
    X(DOUBLE_PER_KIB, 0.52) \
    X(DOUBLE_STEP, 68.1) \
    X(ROTATED_ROW, 0.8491) \
    X(MMA_SYNC, 1.7) \
    X(MMA_SYNC_PER_KIB, 12) \
    X(SKINNY_PER_KIB, 35.37) \
    X(SKINNY_LATENCY, 1855) \
    X(PORTABLE_PER_1024, 8.099) \
    X(PORTABLE_PER_KIB, 68.38) \
    X(PORTABLE_LATENCY, 783.2) \
    /* One tile's epilogue. */ \
    X(TILE, 242.4) \
    X(STRIPS_PER_KIB, 30.6) \
    X(NARROW_STRIPS_PER_KIB, 12.36) \
    X(ROWS_PER_KIB, 82.89) \
    X(PAIRS_PER_1024, 1270) \
    X(SCATTER_PER_1024, 472) \
    X(EPILOGUE_WARPS, 0.5356) \
    X(FUSED_PER_1024, 60) \
    X(HELD_SHARE, 0.2336) \
    X(SPLIT, 408.3) \
    X(SPLIT_PER_KIB, 21.22) \
    X(STREAM, 1.249e+04) \
    X(STREAM_PER_KIB, 25.48) \
    X(PART, 4428) \
    X(PART_PER_KIB, 25) \
    /* The whole GPU: microseconds for a megabyte, or for a million clocks of tensor cores. */ \
    X(L2_PER_MB, 0.01717) \
    X(CLUMPING, 3.957) \
    X(CLUMPED_MEMORY, 0.1455) \
    X(READ_PER_MB, 0.3309) \
    X(WRITE_PER_MB, 0.2912) \
    X(REQUESTED_PER_MB, 0.02703) \
    X(MERGE_GROUPS, 10.61) \
    X(CROWDING, 0.3906) \
    X(SCATTERED, 0.313) \
    X(REREAD, 0.6181) \
    X(POWER_MULTIPLY, 0.3111) \
    X(POWER_PADDING, 0.1138) \
    X(POWER_SHARED_PER_MB, 0.0206) \
    X(POWER_L2_PER_MB, 0.03258) \
    X(POWER_MEMORY_PER_MB, 0.06618) \
    /* The helpers. */ \
    X(REPACK_MICROSECONDS, 2.817) \
    X(REPACK_PER_MB, 0.3021) \
    X(TRANSPOSE_PER_MB, 0.06017) \
    X(FALLBACK_MICROSECONDS, 0.5522) \
    X(REDUCE_MICROSECONDS, 1.268) \
    X(REDUCE_PER_MB, 0.6119) \
    X(REDUCE_PER_MILLION, 3.94)
/* clang-format on */

#endif
