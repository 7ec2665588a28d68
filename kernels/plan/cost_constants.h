/* The cost model's constants: X(name, value). tests/bench/fit_cost.py rewrites the values from surveys of
 * Hopper. Other GPUs share them, scaled by their SMs and memory: only the order of the estimates matters. */
#ifndef GEMMD_KERNELS_PLAN_COST_CONSTANTS_H
#define GEMMD_KERNELS_PLAN_COST_CONSTANTS_H

/* clang-format off */
#define COST_CONSTANTS(X) \
    /* Clocks of one SM, unless they say microseconds, as those for a line do too. */ \
    X(CLOCKS_PER_MICROSECOND, 1860) \
    X(LAUNCH_MICROSECONDS, 0.5991) \
    X(CROWDED_MICROSECONDS, 0.2416) \
    X(SKINNY_MICROSECONDS, 2.452) \
    X(PREFETCH_PER_LINE, 0.00315) \
    X(EARLY_PER_LINE, 0.0015) \
    X(CLUSTER_MICROSECONDS, 0.7239) \
    X(BLOCK_MICROSECONDS, 0.002034) \
    X(TAIL_PER_KIB, 101.7) \
    X(UNHIDDEN, 0.1808) \
    /* One step of k. */ \
    X(SHARED_PER_KIB, 6.062) \
    X(FILL_PER_KIB, 4.229) \
    X(FILL_OUTSIDE, 10.23) \
    X(FILL_PER_BOX, 47.29) \
    X(OFF_LINE, 0.9854) \
    X(OFF_SECTOR, 1.521) \
    X(LOAD_LATENCY, 1372) \
    X(MULTICAST_LATENCY, 28.87) \
    X(STEP_LEAST, 213) \
    X(LONE_WARPGROUP, 0.2252) \
    X(PROMOTION, 0.007539) \
    X(PROMOTION_LATENCY, 89.2) \
    X(DOUBLE_PER_KIB, 0.3036) \
    X(DOUBLE_STEP, 48.63) \
    X(ROTATED_ROW, 0.8517) \
    X(MMA_SYNC, 1.7) \
    X(MMA_SYNC_PER_KIB, 12) \
    X(SKINNY_PER_KIB, 29.59) \
    X(SKINNY_LATENCY, 1754) \
    X(PORTABLE_PER_1024, 7.756) \
    X(PORTABLE_PER_KIB, 113.2) \
    X(PORTABLE_LATENCY, 649.7) \
    /* One tile's epilogue. */ \
    X(TILE, 748.2) \
    X(STRIPS_PER_KIB, 24.66) \
    X(NARROW_STRIPS_PER_KIB, 6.835) \
    X(ROWS_PER_KIB, 53.47) \
    X(PAIRS_PER_1024, 578.1) \
    X(SCATTER_PER_1024, 545.4) \
    X(EPILOGUE_WARPS, 0.3885) \
    X(FUSED_PER_1024, 60) \
    X(TURN, 1113) \
    X(HELD_SHARE, 0.15) \
    X(SPLIT, 408.3) \
    X(SPLIT_PER_KIB, 28.96) \
    X(SPLIT_PER_BLOCK, 60.28) \
    X(STREAM, 5415) \
    X(STREAM_PER_KIB, 26.11) \
    X(PART, 4644) \
    X(PART_PER_KIB, 25) \
    /* The whole GPU: microseconds for a megabyte, or for a million clocks of tensor cores. */ \
    X(L2_PER_MB, 0.0193) \
    X(CLUMPING, 4.134) \
    X(CLUMPED_MEMORY, 0.234) \
    X(READ_PER_MB, 0.2982) \
    X(SHORT_RUNS, 0.1144) \
    X(CROOKED_STAGES, 0.01891) \
    X(WRITE_PER_MB, 0.2696) \
    X(REQUESTED_PER_MB, 0.03686) \
    X(MERGE_GROUPS, 18.66) \
    X(CROWDING, 2.08) \
    X(SCATTERED, 0.2128) \
    X(OUT_OF_STEP, 0.1022) \
    X(SPLIT_APART, 0.629) \
    X(STRAGGLING, 0.1728) \
    X(REREAD, 1.434) \
    X(POWER_MULTIPLY, 0.2333) \
    X(POWER_PADDING, 0.8001) \
    X(POWER_SHARED_PER_MB, 0.01847) \
    X(POWER_L2_PER_MB, 0.02994) \
    X(POWER_MEMORY_PER_MB, 0.03683) \
    /* The helpers. */ \
    X(REPACK_MICROSECONDS, 2.831) \
    X(REPACK_PER_MB, 0.3008) \
    X(TRANSPOSE_PER_MB, 0.107) \
    X(FALLBACK_MICROSECONDS, 0.6824) \
    X(REDUCE_MICROSECONDS, 1.834) \
    X(REDUCE_PER_MB, 0.5649) \
    X(REDUCE_PER_MILLION, 4.233)
/* clang-format on */

#endif
