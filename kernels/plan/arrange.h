/* How one kernel would run one problem: what is repacked, and how the work is divided. Both the cost model
 * and the layout of a plan start from this. */
#ifndef GEMMD_KERNELS_PLAN_ARRANGE_H
#define GEMMD_KERNELS_PLAN_ARRANGE_H

#include "kernels/device/params.h"
#include "kernels/plan/planner.h"
#include "kernels/plan/sides.h"
#include "kernels/plan/spec.h"

/* X or Y. */
struct source {
    struct side side;
    bool k_major, repacked, read_once;
    int64_t rows;  /* as the kernel reads them */
    int64_t pitch; /* bytes from one line to the next, as the kernel reads them */
};

struct arrangement {
    const struct problem *problem;
    const struct gpu *gpu;
    struct kernel_spec spec;
    struct geometry geometry;
    struct source x, y;
    int64_t k; /* as the kernel reads it */
    struct schedule schedule;
    int max_blocks; /* for any launch of the plan */
    /* For the sm90 family; see struct sm90_params. */
    bool out_mapped;
    enum early_operand early;
    int prefetched_steps, warmed_steps, admission_steps;
    int prefetched_lines; /* before rounding up to steps */
};

/* NULL, or why the kernel cannot run the problem. `wanted` gives slices, raster and swizzle. The problem has
 * something to multiply. */
const char *arrange(const struct problem *problem, const struct gpu *gpu, int max_sms,
                    const struct kernel_spec *spec, const struct choice *wanted,
                    struct arrangement *arrangement);

static inline int64_t arrangement_blocks(const struct arrangement *arrangement)
{
    return (int64_t)arrangement->schedule.units * arrangement->geometry.cluster;
}

/* Blocks, or clusters, that run at once. */
int64_t arrangement_capacity(const struct arrangement *arrangement);

/* Whether the launch leaves no room for another like it to start beside it. */
bool arrangement_is_crowded(const struct arrangement *arrangement);

/* The most blocks that a launch may have under this limit, which is 0 for none. */
int max_blocks_for(const struct gpu *gpu, int max_sms);

#endif
