/* All that planning knows about a GPU and the compiler that serves it. */
#pragma once

#include <stdint.h>

/* What the compiler builds for the target, as learnt by trial compiles. */
enum gpu_feature {
    FEATURE_MMA_F16 = 1 << 0, /* ldmatrix, and mma.sync on f16 and s8: from 7.5 */
    FEATURE_MMA = 1 << 1,     /* cp.async and mma.sync on bf16, tf32 and f64: from 8.0 */
    FEATURE_WGMMA = 1 << 2    /* wgmma and setmaxnreg: 9.0a alone */
};

enum { GPU_CLUSTER_MAX = 16 };

struct gpu {
    int cc;            /* of the device: 90 for 9.0 */
    int target_sm;     /* that code is built for; lower than cc where an older target serves it */
    unsigned features; /* enum gpu_feature */
    int sm_count;      /* that the context may use */
    int shared_per_block, shared_per_sm; /* bytes; the first is the opt-in limit */
    int64_t l2_bytes, memory_bytes;
    int memory_gbs; /* the nominal rate of its memory; 0 if unknown */
    /* By cluster size: how many run at once when each block needs a whole SM. All 0 until counted. */
    int active_clusters[GPU_CLUSTER_MAX + 1];
};

/* A typical GPU of this architecture, for compiling ahead of time and for emitting. */
struct gpu gpu_nominal(int target_sm, unsigned features);

/* The GPU less one SM in 32, on which a plan's persistent kernels leave room for others. max_sms would also
 * throttle its kernels of many short blocks, which make way by themselves. */
struct gpu gpu_with_spare_sms(struct gpu gpu);

/* How many times longer this architecture takes than Hopper, to which the cost model is fitted. */
struct slowdowns {
    double clock, memory;            /* for a clock, and for a byte */
    double f32, f64;                 /* an SM's clocks for a fused multiply-add */
    double mma_f16, mma_s8, mma_f64; /* the same on tensor cores; bf16 and tf32 scale as f16 does */
};

struct slowdowns gpu_slowdowns(const struct gpu *gpu);
