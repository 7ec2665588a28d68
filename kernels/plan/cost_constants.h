/* The cost model's constants: X(name, value). tests/bench/fit_cost.py rewrites the values from surveys of
 * Hopper. Other GPUs share them, scaled by their SMs and memory: only the order of the estimates matters. */
#ifndef GEMMD_KERNELS_PLAN_COST_CONSTANTS_H
#define GEMMD_KERNELS_PLAN_COST_CONSTANTS_H

/* clang-format off */
#define COST_CONSTANTS(X) \
    /* Clocks of one SM, unless they say microseconds. */ \
    X(CLOCKS_PER_MICROSECOND, 1809) \
    X(LAUNCH_MICROSECONDS, 0.5) \
    X(CROWDED_MICROSECONDS, 0.4146) \
    X(SKINNY_MICROSECONDS, 1.882) \
    X(PREFETCH_MICROSECONDS, 0.383) \
    X(PREFETCH_PER_LINE, 0.001) \
    X(EARLY_MICROSECONDS, 0.7) \
    X(CLUSTER_MICROSECONDS, 0.4759) \
    X(BLOCK_MICROSECONDS, 0.002027) \
    X(TAIL_PER_KIB, 86.91) \
    X(UNHIDDEN, 0.1723) \
    /* One step of k. */ \
    X(SHARED_PER_KIB, 6.547) \
    X(FILL_PER_KIB, 3.577) \
    X(FILL_OUTSIDE, 3.411) \
    X(FILL_PER_BOX, 71.77) \
    X(OFF_LINE, 0.379) \
    X(OFF_SECTOR, 2.286) \
    X(LOAD_LATENCY, 1389) \
    X(MULTICAST_LATENCY, 66.67) \
    X(STEP_LEAST, 232.8) \
    X(LONE_WARPGROUP, 0.1405) \
    X(PROMOTION, 0.02221) \
    X(PROMOTION_LATENCY, 80.14) \
    X(DOUBLE_PER_KIB, 0.7497) \
    X(DOUBLE_STEP, 53.75) \
    X(ROTATED_ROW, 0.6051) \
    X(MMA_SYNC, 1.7) \
    X(MMA_SYNC_PER_KIB, 12) \
    X(SKINNY_PER_KIB, 21.43) \
    X(SKINNY_LATENCY, 1521) \
    X(PORTABLE_PER_1024, 7.477) \
    X(PORTABLE_PER_KIB, 107.1) \
    X(PORTABLE_LATENCY, 643.7) \
    /* One tile's epilogue. */ \
    X(TILE, 465.9) \
    X(STRIPS_PER_KIB, 26.13) \
    X(NARROW_STRIPS_PER_KIB, 11.81) \
    X(ROWS_PER_KIB, 27.63) \
    X(PAIRS_PER_1024, 599.8) \
    X(SCATTER_PER_1024, 1416) \
    X(EPILOGUE_WARPS, 0.1934) \
    X(FUSED_PER_1024, 60) \
    X(HELD_SHARE, 0.5) \
    X(SPLIT, 1225) \
    X(SPLIT_PER_KIB, 30.99) \
    X(STREAM, 4163) \
    X(STREAM_PER_KIB, 28.78) \
    X(PART, 2400) \
    X(PART_PER_KIB, 75) \
    /* The whole GPU: microseconds for a megabyte, or for a million clocks of tensor cores. */ \
    X(L2_PER_MB, 0.04667) \
    X(CLUMPING, 1.378) \
    X(CLUMPED_MEMORY, 0.1123) \
    X(READ_PER_MB, 0.3159) \
    X(WRITE_PER_MB, 0.2631) \
    X(REQUESTED_PER_MB, 0.02465) \
    X(MERGE_GROUPS, 6.219) \
    X(CROWDING, 0.6939) \
    X(SCATTERED, 0.7666) \
    X(REREAD, 0.9393) \
    X(POWER_MULTIPLY, 0.9333) \
    X(POWER_PADDING, 0.2667) \
    X(POWER_SHARED_PER_MB, 0.01274) \
    X(POWER_L2_PER_MB, 0.01086) \
    X(POWER_MEMORY_PER_MB, 0.1105) \
    /* The helpers. */ \
    X(REPACK_MICROSECONDS, 3.574) \
    X(REPACK_PER_MB, 0.268) \
    X(TRANSPOSE_PER_MB, 0.08303) \
    X(FALLBACK_MICROSECONDS, 0.5722) \
    X(REDUCE_MICROSECONDS, 2.07) \
    X(REDUCE_PER_MB, 0.6947) \
    X(REDUCE_PER_MILLION, 3.99)
/* clang-format on */

#endif
