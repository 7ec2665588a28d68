/* The cost model's constants: X(name, value). tests/bench/fit_cost.py rewrites the values from surveys of
 * Hopper. Other GPUs share them, scaled by their SMs and memory: only the order of the estimates matters. */
#ifndef GEMMD_KERNELS_PLAN_COST_CONSTANTS_H
#define GEMMD_KERNELS_PLAN_COST_CONSTANTS_H

/* clang-format off */
#define COST_CONSTANTS(X) \
    /* Clocks of one SM, unless they say microseconds, as those for a line do too. */ \
    X(CLOCKS_PER_MICROSECOND, 1732) \
    X(LAUNCH_MICROSECONDS, 0.9912) \
    X(CROWDED_MICROSECONDS, 0.1705) \
    X(SKINNY_MICROSECONDS, 3.027) \
    X(PREFETCH_PER_LINE, 0.002056) \
    X(EARLY_PER_LINE, 0.0015) \
    X(CLUSTER_MICROSECONDS, 0.8913) \
    X(BLOCK_MICROSECONDS, 0.0006757) \
    X(TAIL_PER_KIB, 74.83) \
    X(UNHIDDEN, 0.1244) \
    /* One step of k. */ \
    X(SHARED_PER_KIB, 5.701) \
    X(FILL_PER_KIB, 4.492) \
    X(FILL_OUTSIDE, 10.23) \
    X(FILL_PER_BOX, 55.02) \
    X(OFF_LINE, 0.8084) \
    X(OFF_SECTOR, 0.762) \
    X(LOAD_LATENCY, 1157) \
    X(MULTICAST_LATENCY, 95.88) \
    X(STEP_LEAST, 225.3) \
    X(LONE_WARPGROUP, 0.1342) \
    X(PROMOTION, 0.00767) \
    X(PROMOTION_LATENCY, 103.1) \
    X(DOUBLE_PER_KIB, 0.2499) \
    X(DOUBLE_STEP, 45.75) \
    X(ROTATED_ROW, 0.6061) \
    X(MMA_SYNC, 1.7) \
    X(MMA_SYNC_PER_KIB, 12) \
    X(SKINNY_PER_KIB, 28.54) \
    X(SKINNY_LATENCY, 1569) \
    X(PORTABLE_PER_1024, 7.163) \
    X(PORTABLE_PER_KIB, 107.4) \
    X(PORTABLE_LATENCY, 648.6) \
    /* One tile's epilogue. */ \
    X(TILE, 288.7) \
    X(STRIPS_PER_KIB, 22.46) \
    X(NARROW_STRIPS_PER_KIB, 10.92) \
    X(ROWS_PER_KIB, 35.96) \
    X(PAIRS_PER_1024, 580.5) \
    X(SCATTER_PER_1024, 531.2) \
    X(EPILOGUE_WARPS, 0.5802) \
    X(FUSED_PER_1024, 60) \
    X(HELD_SHARE, 0.2587) \
    X(SPLIT, 408.3) \
    X(SPLIT_PER_KIB, 35.33) \
    X(STREAM, 4880) \
    X(STREAM_PER_KIB, 48.59) \
    X(PART, 3453) \
    X(PART_PER_KIB, 29.58) \
    /* The whole GPU: microseconds for a megabyte, or for a million clocks of tensor cores. */ \
    X(L2_PER_MB, 0.02559) \
    X(CLUMPING, 4.134) \
    X(CLUMPED_MEMORY, 0.171) \
    X(READ_PER_MB, 0.307) \
    X(SHORT_RUNS, 0.07897) \
    X(CROOKED_STAGES, 0.02721) \
    X(WRITE_PER_MB, 0.2946) \
    X(REQUESTED_PER_MB, 0.04761) \
    X(MERGE_GROUPS, 18.66) \
    X(CROWDING, 0.708) \
    X(SCATTERED, 0.2073) \
    X(REREAD, 0.7909) \
    X(POWER_MULTIPLY, 0.2333) \
    X(POWER_PADDING, 0.8001) \
    X(POWER_SHARED_PER_MB, 0.01938) \
    X(POWER_L2_PER_MB, 0.04508) \
    X(POWER_MEMORY_PER_MB, 0.03683) \
    /* The helpers. */ \
    X(REPACK_MICROSECONDS, 2.911) \
    X(REPACK_PER_MB, 0.278) \
    X(TRANSPOSE_PER_MB, 0.09884) \
    X(FALLBACK_MICROSECONDS, 0.8732) \
    X(REDUCE_MICROSECONDS, 2.067) \
    X(REDUCE_PER_MB, 0.6754) \
    X(REDUCE_PER_MILLION, 2.015)
/* clang-format on */

#endif
