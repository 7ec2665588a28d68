/* The cost model's constants: X(name, value). tests/bench/fit_cost.py rewrites the values from surveys of an
 * H100. Other GPUs share them, scaled by their count of SMs: only the order of the estimates matters. */
#ifndef GEMMD_KERNELS_PLAN_COST_CONSTANTS_H
#define GEMMD_KERNELS_PLAN_COST_CONSTANTS_H

/* clang-format off */
#define COST_CONSTANTS(X) \
    /* Clocks of one SM, unless they say microseconds. */ \
    X(CLOCKS_PER_MICROSECOND, 1700) \
    X(LAUNCH_MICROSECONDS, 1.8) \
    X(CROWDED_MICROSECONDS, 0.3) \
    X(CLUSTER_MICROSECONDS, 0.2) \
    X(BLOCK_MICROSECONDS, 0.001) \
    X(PROLOGUE_PER_KIB, 8) \
    /* One step of k. */ \
    X(SHARED_PER_KIB, 8) \
    X(FILL_PER_KIB, 9) \
    X(FILL_OUTSIDE, 2) \
    X(FILL_PER_BOX, 20) \
    X(OFF_LINE, 0.9) \
    X(OFF_SECTOR, 0.2) \
    X(LOAD_LATENCY, 1200) \
    X(MULTICAST_LATENCY, 200) \
    X(STEP_LEAST, 150) \
    X(LONE_WARPGROUP, 0.05) \
    X(PROMOTION, 0.05) \
    X(PROMOTION_LATENCY, 150) \
    X(DOUBLE_PER_KIB, 4) \
    X(DOUBLE_STEP, 60) \
    X(COMPLEX_DOUBLE, 1) \
    X(MMA_SYNC, 1.7) \
    X(MMA_SYNC_PER_KIB, 12) \
    X(SKINNY_PER_KIB, 30) \
    X(SKINNY_LATENCY, 1200) \
    X(PORTABLE_PER_1024, 10) \
    X(PORTABLE_PER_KIB, 60) \
    X(PORTABLE_LATENCY, 900) \
    /* One tile's epilogue. */ \
    X(TILE, 400) \
    X(STRIPS_PER_KIB, 14) \
    X(NARROW_STRIPS_PER_KIB, 10) \
    X(ROWS_PER_KIB, 50) \
    X(PAIRS_PER_1024, 100) \
    X(SCATTER_PER_1024, 400) \
    X(EPILOGUE_WARPS, 0.5) \
    X(FUSED_PER_1024, 60) \
    X(SPLIT, 2000) \
    X(SPLIT_PER_KIB, 40) \
    X(STREAM, 1500) \
    X(STREAM_PER_KIB, 25) \
    X(PART, 800) \
    X(PART_PER_KIB, 20) \
    /* The whole GPU: microseconds for a megabyte, or for a million clocks of tensor cores. */ \
    X(L2_PER_MB, 0.08) \
    X(READ_PER_MB, 0.335) \
    X(WRITE_PER_MB, 0.33) \
    X(REREAD, 0.7) \
    X(POWER_MULTIPLY, 3.6) \
    X(POWER_PADDING, 0.4) \
    X(POWER_SHARED_PER_MB, 0.005) \
    X(POWER_L2_PER_MB, 0.01) \
    X(POWER_MEMORY_PER_MB, 0.1) \
    /* The helpers. */ \
    X(REPACK_MICROSECONDS, 2) \
    X(REPACK_PER_MB, 0.3) \
    X(TRANSPOSE_PER_MB, 0.1) \
    X(FALLBACK_MICROSECONDS, 1.5) \
    X(REDUCE_MICROSECONDS, 2) \
    X(REDUCE_PER_MB, 0.3) \
    X(REDUCE_PER_MILLION, 5)
/* clang-format on */

#endif
