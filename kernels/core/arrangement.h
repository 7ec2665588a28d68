/* How one kernel would run one problem: what is repacked, and how the work is divided. Both the cost model
 * and the layout of a plan start from this. plan/arrange.c fills it in, and the family refines it. */
#pragma once

#include "kernels/common/params.h"
#include "kernels/core/arithmetic.h"
#include "kernels/core/family.h"

/* A or B where the caller has it, seen as rows by k. */
struct side {
    enum operand_id id;
    int64_t rows, batches;                      /* one batch if it is broadcast */
    int64_t row_stride, k_stride, batch_stride; /* elements */
};

static inline bool is_by_columns(const struct problem *problem)
{
    return problem->operands[OPERAND_D].layout == GEMMD_COLUMN_MAJOR;
}

static inline bool is_k_major(const struct problem *problem, enum operand_id id)
{
    return (problem->operands[id].layout == GEMMD_ROW_MAJOR) == (id == OPERAND_A);
}

static inline struct side side_of(const struct problem *problem, enum operand_id id)
{
    const struct operand *operand = &problem->operands[id];
    const bool k_major = is_k_major(problem, id);
    const bool batched = problem->batch > 1 && operand->batch_stride != 0;
    return (struct side){.id = id,
                         .rows = id == OPERAND_A ? problem->m : problem->n,
                         .batches = batched ? problem->batch : 1,
                         .row_stride = k_major ? operand->ld : 1,
                         .k_stride = k_major ? 1 : operand->ld,
                         .batch_stride = batched ? operand->batch_stride : 0};
}

/* X or Y as the kernel reads it, which is after any repack. */
struct input {
    struct side side;
    bool k_major, repacked, read_once;
    /* These are the geometry's, except for the X of a raw kernel. */
    enum form form;
    gemmd_type stored;
    int parts, tile_k;
    int64_t k;
    int64_t rows, lines; /* a line is contiguous: a row if it is k-major, else one k */
    int64_t pitch;       /* bytes from one line to the next */
};

struct arrangement {
    const struct problem *problem;
    const struct gpu *gpu;
    struct kernel_spec spec;
    struct geometry geometry;
    struct input x, y;
    int64_t k; /* as the kernel reads it */
    struct schedule schedule;
    int max_blocks; /* for any launch of the plan */
    /* Zero unless the family sets them; sm90_params.h explains them. */
    bool out_mapped;
    enum early_operand early;
    int prefetched_steps, warmed_steps, trigger_steps;
    int prefetched_lines; /* before rounding up to steps */
};

static inline int64_t arrangement_blocks(const struct arrangement *a)
{
    return (int64_t)a->schedule.units * a->geometry.cluster;
}

/* Blocks, or clusters, that run at once. */
static inline int64_t arrangement_capacity(const struct arrangement *a)
{
    const int cluster = a->geometry.cluster;
    const int64_t one_each = cluster > 1 ? a->gpu->active_clusters[cluster] : a->gpu->sm_count;
    return smaller(one_each * geometry_resident_blocks(&a->geometry, a->gpu), a->max_blocks / cluster);
}

/* Whether the launch leaves no room for another like it to start beside it. */
static inline bool arrangement_fills_gpu(const struct arrangement *a)
{
    return 2 * (int64_t)a->schedule.units > arrangement_capacity(a);
}
