#include "kernels/core/gpu.h"

#include <sys/param.h>

#include <stddef.h>

#include "proto/count.h"

/* A typical GPU of each architecture, which stands for those up to the next row. Rates are NVIDIA's published
 * peaks, as operations for each SM and clock, two to a multiply-add. Tensor rates are dense, with 32-bit
 * sums. Some professional boards of 8.6, 8.9 and 12.0 have twice the f16 rate of the GeForce listed.
 * From 10.0 the published tensor rates need tcgen05, which gemmd does not use, so those rows have Hopper's
 * where it is less. */
static const struct typical {
    int sm, sm_count, block_kib, sm_kib, l2_mib, memory_gib, mhz, memory_gbs;
    double f32, f64, mma_f16, mma_s8, mma_f64; /* the last three are 0 where gemmd has no such kernel */
} typical[] = {
    {0, 24, 48, 64, 3, 12, 1114, 288, 256, 8, 0, 0, 0},                    /* M40 */
    {60, 56, 48, 64, 4, 16, 1480, 732, 128, 64, 0, 0, 0},                  /* P100 */
    {61, 28, 48, 96, 3, 11, 1582, 484, 256, 8, 0, 0, 0},                   /* GTX 1080 Ti */
    {70, 80, 96, 96, 6, 16, 1530, 900, 128, 64, 0, 0, 0},                  /* V100 */
    {75, 40, 64, 64, 4, 16, 1590, 320, 128, 4, 1024, 2048, 0},             /* T4 */
    {80, 108, 163, 164, 40, 80, 1410, 2039, 128, 64, 2048, 4096, 128},     /* A100 */
    {86, 82, 99, 100, 6, 24, 1695, 936, 256, 4, 512, 2048, 4},             /* RTX 3090 */
    {87, 16, 163, 164, 4, 32, 1300, 205, 256, 4, 2048, 4096, 4},           /* AGX Orin */
    {88, 128, 99, 100, 72, 24, 2520, 1008, 256, 4, 512, 2048, 4},          /* RTX 4090 */
    {90, 132, 227, 228, 50, 80, 1980, 3352, 256, 128, 4096, 8192, 256},    /* H100 */
    {100, 148, 227, 228, 126, 180, 1965, 7700, 256, 128, 4096, 8192, 128}, /* B200 */
    {103, 148, 227, 228, 126, 270, 1965, 7700, 256, 4, 4096, 512, 4},      /* B300 */
    {120, 170, 99, 100, 96, 32, 2407, 1792, 256, 4, 512, 2048, 4},         /* RTX 5090 */
};

static const struct typical *typical_of(int sm)
{
    size_t i = COUNT(typical) - 1;
    while (i > 0 && typical[i].sm > sm)
        i--;
    return &typical[i];
}

static double slowdown(double hopper, double own)
{
    return own > 0 ? hopper / own : 1;
}

struct slowdowns gpu_slowdowns(const struct gpu *gpu)
{
    const struct typical *hopper = typical_of(90), *own = typical_of(gpu->cc);
    return (struct slowdowns){.clock = slowdown(hopper->mhz, own->mhz),
                              .memory = slowdown(hopper->memory_gbs, own->memory_gbs),
                              .f32 = slowdown(hopper->f32, own->f32),
                              .f64 = slowdown(hopper->f64, own->f64),
                              .mma_f16 = slowdown(hopper->mma_f16, own->mma_f16),
                              .mma_s8 = slowdown(hopper->mma_s8, own->mma_s8),
                              .mma_f64 = slowdown(hopper->mma_f64, own->mma_f64)};
}

struct gpu gpu_nominal(int target_sm, unsigned features)
{
    const struct typical *row = typical_of(target_sm);
    struct gpu gpu = {.cc = target_sm,
                      .target_sm = target_sm,
                      .features = features,
                      .sm_count = row->sm_count,
                      .shared_per_block = row->block_kib << 10,
                      .shared_per_sm = row->sm_kib << 10,
                      .l2_bytes = (int64_t)row->l2_mib << 20,
                      .memory_bytes = (int64_t)row->memory_gib << 30,
                      .memory_gbs = row->memory_gbs};
    /* A cluster lives in one GPC, and GPCs are uneven: an H100 has about 120 SMs for large clusters. */
    for (int size = 1; size <= GPU_CLUSTER_MAX && target_sm >= 90; size++)
        gpu.active_clusters[size] = (size <= 2 ? gpu.sm_count : 120) / size;
    return gpu;
}

struct gpu gpu_with_spare_sms(struct gpu gpu)
{
    gpu.sm_count = MAX(gpu.sm_count - MAX(gpu.sm_count / 32, 1), 1);
    for (int size = 1; size <= GPU_CLUSTER_MAX; size++)
        gpu.active_clusters[size] = MIN(gpu.active_clusters[size], gpu.sm_count / size);
    return gpu;
}
