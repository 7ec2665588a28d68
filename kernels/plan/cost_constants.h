/* The cost model's constants: X(name, value). tests/bench/fit_cost.py rewrites the values from surveys of
 * Hopper. Other GPUs share them, scaled by their SMs and memory: only the order of the estimates matters. */
#ifndef GEMMD_KERNELS_PLAN_COST_CONSTANTS_H
#define GEMMD_KERNELS_PLAN_COST_CONSTANTS_H

/* clang-format off */
#define COST_CONSTANTS(X) \
    /* Clocks of one SM, unless they say microseconds. */ \
    X(CLOCKS_PER_MICROSECOND, 1937) \
    X(LAUNCH_MICROSECONDS, 0.9781) \
    X(CROWDED_MICROSECONDS, 0.2538) \
    X(EARLY_MICROSECONDS, 0.6) \
    X(CLUSTER_MICROSECONDS, 0.4533) \
    X(BLOCK_MICROSECONDS, 0.0009074) \
    X(TAIL_PER_KIB, 32.96) \
    X(UNHIDDEN, 0.275) \
    /* One step of k. */ \
    X(SHARED_PER_KIB, 6.173) \
    X(FILL_PER_KIB, 4.119) \
    X(FILL_OUTSIDE, 2.667) \
    X(FILL_PER_BOX, 62.89) \
    X(OFF_LINE, 0.3) \
    X(OFF_SECTOR, 1.519) \
    X(LOAD_LATENCY, 1051) \
    X(MULTICAST_LATENCY, 293.4) \
    X(STEP_LEAST, 231.4) \
    X(LONE_WARPGROUP, 0.08333) \
    X(PROMOTION, 0.02166) \
    X(PROMOTION_LATENCY, 78.1) \
    X(DOUBLE_PER_KIB, 0.669) \
    X(DOUBLE_STEP, 20) \
    X(ROTATED_ROW, 0.5) \
    X(MMA_SYNC, 1.7) \
    X(MMA_SYNC_PER_KIB, 12) \
    X(SKINNY_PER_KIB, 26.01) \
    X(SKINNY_LATENCY, 2732) \
    X(PORTABLE_PER_1024, 9.508) \
    X(PORTABLE_PER_KIB, 74.1) \
    X(PORTABLE_LATENCY, 573.6) \
    /* One tile's epilogue. */ \
    X(TILE, 600) \
    X(STRIPS_PER_KIB, 36.74) \
    X(NARROW_STRIPS_PER_KIB, 7.835) \
    X(ROWS_PER_KIB, 29.56) \
    X(PAIRS_PER_1024, 85.2) \
    X(SCATTER_PER_1024, 1800) \
    X(EPILOGUE_WARPS, 0.1667) \
    X(FUSED_PER_1024, 60) \
    X(SPLIT, 1447) \
    X(SPLIT_PER_KIB, 13.33) \
    X(STREAM, 1707) \
    X(STREAM_PER_KIB, 53.52) \
    X(PART, 2400) \
    X(PART_PER_KIB, 60) \
    /* The whole GPU: microseconds for a megabyte, or for a million clocks of tensor cores. */ \
    X(L2_PER_MB, 0.107) \
    X(CLUMPING, 1.111) \
    X(READ_PER_MB, 0.2846) \
    X(WRITE_PER_MB, 0.4512) \
    X(REQUESTED_PER_MB, 0.01952) \
    X(MERGE_GROUPS, 2) \
    X(CROWDING, 0.709) \
    X(SCATTERED, 0.6938) \
    X(REREAD, 0.711) \
    X(POWER_MULTIPLY, 0.9708) \
    X(POWER_PADDING, 0.3927) \
    X(POWER_SHARED_PER_MB, 0.0128) \
    X(POWER_L2_PER_MB, 0.01013) \
    X(POWER_MEMORY_PER_MB, 0.087) \
    /* The helpers. */ \
    X(REPACK_MICROSECONDS, 2.529) \
    X(REPACK_PER_MB, 0.2887) \
    X(TRANSPOSE_PER_MB, 0.1192) \
    X(FALLBACK_MICROSECONDS, 1.227) \
    X(REDUCE_MICROSECONDS, 1.76) \
    X(REDUCE_PER_MB, 0.7796) \
    X(REDUCE_PER_MILLION, 3.592)
/* clang-format on */

#endif
