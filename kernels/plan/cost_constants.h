/* The cost model's constants: X(name, value). tests/bench/fit_cost.py rewrites the values from surveys of
 * H100 and H200. Other GPUs share them, scaled by their SMs and memory: only the estimates' order matters. */
#ifndef GEMMD_KERNELS_PLAN_COST_CONSTANTS_H
#define GEMMD_KERNELS_PLAN_COST_CONSTANTS_H

/* clang-format off */
#define COST_CONSTANTS(X) \
    /* Clocks of one SM, unless they say microseconds, as those for a line do too. */ \
    X(CLOCKS_PER_MICROSECOND, 1916) \
    X(LAUNCH_MICROSECONDS, 0.6972) \
    X(CROWDED_MICROSECONDS, 0.189) \
    X(SKINNY_MICROSECONDS, 1.789) \
    X(PREFETCH_PER_LINE, 0.002623) \
    X(EARLY_PER_LINE, 0.001206) \
    X(EARLY_SHARED_PER_LINE, 0.0003262) \
    X(CLUSTER_MICROSECONDS, 0.3951) \
    X(STREAMING_MICROSECONDS, 0.2794) \
    X(BLOCK_MICROSECONDS, 0.000115) \
    X(TAIL_PER_KIB, 34.73) \
    X(QUEUED_TAIL_PER_KIB, 55.66) \
    X(LAST_EPILOGUE, 0.9443) \
    X(HEAD_START_OF_SMS, 0.2326) \
    X(HEAD_START_OF_GPU, 1.562) \
    X(HEAD_START_SLICED, 0.1969) \
    X(HEAD_START_STREAM, 0.0404) \
    X(UNHIDDEN, 0.0631) \
    X(UNHIDDEN_SM, 0.09321) \
    X(UNHIDDEN_STACKED, 0.103) \
    /* One step of k. */ \
    X(SHARED_PER_KIB, 5.32) \
    X(FILL_PER_KIB, 5.191) \
    X(FILL_OUTSIDE, 1.849) \
    X(FILL_PER_BOX, 28.53) \
    X(OFF_LINE, 0.8203) \
    X(OFF_SECTOR, 1.483) \
    X(LOAD_LATENCY, 1466) \
    X(MULTICAST_LATENCY, 10.15) \
    X(STEP_LEAST, 231.1) \
    X(LONE_WARPGROUP, 0.3046) \
    X(PROMOTION, 0.003469) \
    X(PROMOTION_LATENCY, 84.91) \
    X(DOUBLE_PER_KIB, 0.9002) \
    X(ROTATED_ROW, 1.322) \
    X(MMA_SYNC, 2.018) \
    X(MMA_SYNC_PER_KIB, 2.468) \
    X(MMA_SYNC_ALONE, 0.1526) \
    X(MMA_STEP_LEAST, 176.9) \
    X(SKINNY_PER_KIB, 7.725) \
    X(SKINNY_LATENCY, 1708) \
    X(PORTABLE_PER_1024, 10.19) \
    X(PORTABLE_PER_KIB, 98.93) \
    X(PORTABLE_LATENCY, 556.5) \
    /* Between one tile and the next. */ \
    X(TILE, 1003) \
    X(STRIPS_PER_KIB, 30.85) \
    X(NARROW_STRIPS_PER_KIB, 4.492) \
    X(ROWS, 1160) \
    X(ROWS_PER_KIB, 24.53) \
    X(CROOKED_PER_KIB, 5.753) \
    X(PAIRS_PER_1024, 234.4) \
    X(SCATTER_PER_1024, 392.8) \
    X(EPILOGUE_WARPS, 0.03236) \
    X(FUSED_PER_1024, 60) \
    X(TURN, 1089) \
    X(TURNS_SHARE, 0.7737) \
    X(HELD_SHARE, 0.1033) \
    X(STACKED_EPILOGUE, 0.2817) \
    X(STACKED_SPLIT, 0.4708) \
    X(SPLIT, 334.8) \
    X(SPLIT_PER_KIB, 47.12) \
    X(SPLIT_PER_BLOCK, 55.39) \
    X(STREAM, 1596) \
    X(STREAM_STAGE, 100.1) \
    X(STREAM_PER_KIB, 54.44) \
    X(PART, 1161) \
    X(PART_PER_KIB, 26.59) \
    X(RESTART, 4412) \
    /* The whole GPU: microseconds for a megabyte, or for a million clocks of tensor cores. */ \
    X(L2_PER_MB, 0.003737) \
    X(L2_WRITE_PER_MB, 0.09055) \
    X(CLUMPING, 15.89) \
    X(CLUMPED_MEMORY, 0.2775) \
    X(READ_PER_MB, 0.3022) \
    X(FASTER_MEMORY_SHARE, 0.7328) \
    X(SHORT_RUNS, 0.01094) \
    X(WRITE_PER_MB, 0.3289) \
    X(REQUESTED_PER_MB, 0.0527) \
    X(MERGE_GROUPS, 5.913) \
    X(CROWDING, 9.421) \
    X(LEFT_IN_L2, 0.2113) \
    X(SCATTERED, 0.2104) \
    X(OUT_OF_STEP, 0.1213) \
    X(SPLIT_APART, 0.6644) \
    X(PARTS_APART, 0.9757) \
    X(JOSTLING, 0.1382) \
    X(NARROW_PER_MB, 0.01532) \
    X(CROOKED_PER_MB, 0.1167) \
    X(ROWS_PER_MB, 0.1537) \
    X(CROOKED_NARROW_PER_MB, 0.1237) \
    X(DIRECT_PER_MB, 0.3258) \
    X(STRAGGLING, 0.2403) \
    X(REREAD, 1.865) \
    X(POWER_MULTIPLY, 0.06704) \
    X(POWER_PADDING, 1.062) \
    X(POWER_SHARED_PER_MB, 0.02084) \
    X(POWER_L2_PER_MB, 0.03412) \
    X(POWER_MEMORY_PER_MB, 0.005711) \
    /* The helpers. */ \
    X(REPACK_MICROSECONDS, 1.77) \
    X(REPACK_PER_MB, 0.3111) \
    X(TRANSPOSE_PER_MB, 0.09222) \
    X(FALLBACK_MICROSECONDS, 1.797) \
    X(REDUCE_MICROSECONDS, 1.251) \
    X(REDUCE_PER_MB, 0.4128) \
    X(REDUCE_PER_MILLION, 7.194) \
    X(PILED_MICROSECONDS, 0.8685) \
    X(PILED_PER_MB, 0.07005)
/* clang-format on */

#endif
