/* The cost model's constants: X(name, value). tests/bench/fit_cost.py rewrites the values from surveys of
 * Hopper. Other GPUs share them, scaled by their SMs and memory: only the order of the estimates matters. */
#ifndef GEMMD_KERNELS_PLAN_COST_CONSTANTS_H
#define GEMMD_KERNELS_PLAN_COST_CONSTANTS_H

/* clang-format off */
#define COST_CONSTANTS(X) \
    /* Clocks of one SM, unless they say microseconds. */ \
    X(CLOCKS_PER_MICROSECOND, 1847) \
    X(LAUNCH_MICROSECONDS, 1.257) \
    X(CROWDED_MICROSECONDS, 0.1558) \
    X(CLUSTER_MICROSECONDS, 0.2687) \
    X(BLOCK_MICROSECONDS, 0.00142) \
    X(TAIL_PER_KIB, 29.72) \
    X(UNHIDDEN, 0.2649) \
    /* One step of k. */ \
    X(SHARED_PER_KIB, 5.238) \
    X(FILL_PER_KIB, 2.254) \
    X(FILL_OUTSIDE, 5.969) \
    X(FILL_PER_BOX, 58.79) \
    X(OFF_LINE, 1.107) \
    X(OFF_SECTOR, 2.261) \
    X(LOAD_LATENCY, 1050) \
    X(MULTICAST_LATENCY, 519.5) \
    X(STEP_LEAST, 152.7) \
    X(LONE_WARPGROUP, 0.3154) \
    X(PROMOTION, 0.02762) \
    X(PROMOTION_LATENCY, 59.41) \
    X(DOUBLE_PER_KIB, 1.422) \
    X(DOUBLE_STEP, 48.03) \
    X(COMPLEX_DOUBLE, 1) \
    X(MMA_SYNC, 1.7) \
    X(MMA_SYNC_PER_KIB, 12) \
    X(SKINNY_PER_KIB, 18.34) \
    X(SKINNY_LATENCY, 2335) \
    X(PORTABLE_PER_1024, 6.822) \
    X(PORTABLE_PER_KIB, 86.39) \
    X(PORTABLE_LATENCY, 927.7) \
    /* One tile's epilogue. */ \
    X(TILE, 209.5) \
    X(STRIPS_PER_KIB, 27.21) \
    X(NARROW_STRIPS_PER_KIB, 6.355) \
    X(ROWS_PER_KIB, 31.96) \
    X(PAIRS_PER_1024, 296.7) \
    X(SCATTER_PER_1024, 627.4) \
    X(EPILOGUE_WARPS, 0.267) \
    X(FUSED_PER_1024, 60) \
    X(SPLIT, 734.2) \
    X(SPLIT_PER_KIB, 62.22) \
    X(STREAM, 4384) \
    X(STREAM_PER_KIB, 35.31) \
    X(PART, 1173) \
    X(PART_PER_KIB, 16.99) \
    /* The whole GPU: microseconds for a megabyte, or for a million clocks of tensor cores. */ \
    X(L2_PER_MB, 0.01912) \
    X(READ_PER_MB, 0.3032) \
    X(WRITE_PER_MB, 0.4374) \
    X(REQUESTED_PER_MB, 0.01462) \
    X(MERGE_GROUPS, 592.8) \
    X(CROWDING, 1.433) \
    X(SCATTERED, 0.4795) \
    X(REREAD, 4.067) \
    X(POWER_MULTIPLY, 0.03407) \
    X(POWER_PADDING, 3.447) \
    X(POWER_SHARED_PER_MB, 0.01205) \
    X(POWER_L2_PER_MB, 0.01773) \
    X(POWER_MEMORY_PER_MB, 0.1087) \
    /* The helpers. */ \
    X(REPACK_MICROSECONDS, 3.364) \
    X(REPACK_PER_MB, 0.2341) \
    X(TRANSPOSE_PER_MB, 0.07227) \
    X(FALLBACK_MICROSECONDS, 0.4993) \
    X(REDUCE_MICROSECONDS, 1.644) \
    X(REDUCE_PER_MB, 0.3601) \
    X(REDUCE_PER_MILLION, 7.553)
/* clang-format on */

#endif
