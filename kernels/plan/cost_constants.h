/* The cost model's constants: X(name, value). tests/bench/fit_cost.py rewrites the values from surveys of
 * Hopper. Other GPUs share them, scaled by their SMs and memory: only the order of the estimates matters. */
#ifndef GEMMD_KERNELS_PLAN_COST_CONSTANTS_H
#define GEMMD_KERNELS_PLAN_COST_CONSTANTS_H

/* clang-format off */
#define COST_CONSTANTS(X) \
    /* Clocks of one SM, unless they say microseconds. */ \
    X(CLOCKS_PER_MICROSECOND, 1819) \
    X(LAUNCH_MICROSECONDS, 0.7181) \
    X(CROWDED_MICROSECONDS, 0.4187) \
    X(SKINNY_MICROSECONDS, 2.941) \
    X(PREFETCH_MICROSECONDS, 0.04257) \
    X(PREFETCH_PER_LINE, 0.001861) \
    X(EARLY_MICROSECONDS, 0.7) \
    X(CLUSTER_MICROSECONDS, 0.6554) \
    X(BLOCK_MICROSECONDS, 0.001905) \
    X(TAIL_PER_KIB, 96.16) \
    X(UNHIDDEN, 0.1412) \
    /* One step of k. */ \
    X(SHARED_PER_KIB, 6.373) \
    X(FILL_PER_KIB, 1.307) \
    X(FILL_OUTSIDE, 7.436) \
    X(FILL_PER_BOX, 24.15) \
    X(OFF_LINE, 0.8394) \
    X(OFF_SECTOR, 0.8543) \
    X(LOAD_LATENCY, 1294) \
    X(MULTICAST_LATENCY, 86.43) \
    X(STEP_LEAST, 287.6) \
    X(LONE_WARPGROUP, 0.1986) \
    X(PROMOTION, 0.008206) \
    X(PROMOTION_LATENCY, 41.43) \
    X(DOUBLE_PER_KIB, 0.2452) \
    X(DOUBLE_STEP, 52.52) \
    X(ROTATED_ROW, 0.5338) \
    X(MMA_SYNC, 1.7) \
    X(MMA_SYNC_PER_KIB, 12) \
    X(SKINNY_PER_KIB, 32.29) \
    X(SKINNY_LATENCY, 1701) \
    X(PORTABLE_PER_1024, 7.024) \
    X(PORTABLE_PER_KIB, 78.85) \
    X(PORTABLE_LATENCY, 819.7) \
    /* One tile's epilogue. */ \
    X(TILE, 186.3) \
    X(STRIPS_PER_KIB, 20.77) \
    X(NARROW_STRIPS_PER_KIB, 9.447) \
    X(ROWS_PER_KIB, 31.8) \
    X(PAIRS_PER_1024, 423.3) \
    X(SCATTER_PER_1024, 225.8) \
    X(EPILOGUE_WARPS, 0.5993) \
    X(FUSED_PER_1024, 60) \
    X(HELD_SHARE, 0.6555) \
    X(SPLIT, 345.6) \
    X(SPLIT_PER_KIB, 52.89) \
    X(STREAM, 4163) \
    X(STREAM_PER_KIB, 38.96) \
    X(PART, 1476) \
    X(PART_PER_KIB, 38.75) \
    /* The whole GPU: microseconds for a megabyte, or for a million clocks of tensor cores. */ \
    X(L2_PER_MB, 0.01273) \
    X(CLUMPING, 10.25) \
    X(CLUMPED_MEMORY, 0.1196) \
    X(READ_PER_MB, 0.3372) \
    X(WRITE_PER_MB, 0.103) \
    X(REQUESTED_PER_MB, 0.04022) \
    X(MERGE_GROUPS, 23.35) \
    X(CROWDING, 0.4765) \
    X(SCATTERED, 0.2467) \
    X(REREAD, 0.6277) \
    X(POWER_MULTIPLY, 0.1037) \
    X(POWER_PADDING, 0.07829) \
    X(POWER_SHARED_PER_MB, 0.01291) \
    X(POWER_L2_PER_MB, 0.05085) \
    X(POWER_MEMORY_PER_MB, 0.09135) \
    /* The helpers. */ \
    X(REPACK_MICROSECONDS, 3.25) \
    X(REPACK_PER_MB, 0.2948) \
    X(TRANSPOSE_PER_MB, 0.08785) \
    X(FALLBACK_MICROSECONDS, 0.6983) \
    X(REDUCE_MICROSECONDS, 1.618) \
    X(REDUCE_PER_MB, 0.6632) \
    X(REDUCE_PER_MILLION, 4.951)
/* clang-format on */

#endif
