/* What the parts of the cost model share: cost_sm.c, for the busiest SM, and cost_gpu.c, for all together. */
#ifndef GEMMD_KERNELS_PLAN_COST_PARTS_H
#define GEMMD_KERNELS_PLAN_COST_PARTS_H

#include <math.h>

#include "kernels/plan/arrange.h"
#include "kernels/plan/cost_constants.h"
#include "proto/dtype.h"

#define COST_INDEX(name, value) COST_##name,
#define COST_VALUE(name, value) value,
enum { COST_CONSTANTS(COST_INDEX) };
#ifdef COST_FITTING
extern double cost_constants[];
#else
static const double cost_constants[] = {COST_CONSTANTS(COST_VALUE)};
#endif
#define K(name) cost_constants[COST_##name]

/* The larger of two times that overlap, and a tenth more where they are equal: no overlap is perfect. */
static inline double overlap(double a, double b)
{
    const double a4 = a * a * a * a, b4 = b * b * b * b;
    return sqrt(sqrt(sqrt(a4 * a4 + b4 * b4)));
}

static inline double source_bytes(const struct arrangement *a, const struct source *source)
{
    return (double)(source->side.batches * source->rows) * (double)a->k * a->geometry.parts *
           dtype_bytes(a->geometry.stored);
}

static inline double result_count(const struct arrangement *a)
{
    return (double)(a->problem->batch * a->problem->m * a->problem->n);
}

/* Of lines this many bytes apart, those that do not start on 128 bytes. */
static inline double crooked_share(int64_t pitch)
{
    const int64_t bits = pitch | 128;
    return 1 - (double)(bits & -bits) / 128;
}

/* Of the rows that the product's kernel stores. Slices are packed, and stay in L2. */
static inline double crooked_output_share(const struct arrangement *a)
{
    const int64_t pitch = a->problem->operands[OPERAND_D].ld * dtype_bytes(a->spec.output);
    return a->schedule.slices > 1 ? 0 : crooked_share(pitch);
}

/* Further stores that a line of 128 bytes takes, where a tile's width allows only narrow strips. */
static inline double extra_strips(const struct arrangement *a)
{
    return a->out_mapped ? 128.0 / a->geometry.strip_bytes - 1 : 0;
}

/* Whether stream-K divides any tile's k. It deals shallow tiles out whole. */
static inline bool cuts_tiles(const struct schedule *s)
{
    return s->shared_tiles > 0 && s->sharing_units > s->shared_tiles;
}

static inline double blocks_for_each_sm(const struct arrangement *a)
{
    return (double)arrangement_blocks(a) / a->gpu->sm_count;
}

/* One operand's tile. */
struct feed {
    double bytes;  /* of shared memory */
    double inside; /* the share of them that is within the matrix, on average */
    double spread; /* lines that do not start on 128 bytes take more requests */
    double fill;   /* clocks that the SM takes to receive it */
};

/* One block's step of k. */
struct step {
    double multiply;     /* clocks of the arithmetic units alone */
    double busy;         /* clocks for which the SM serves no other block */
    double latency;      /* the least clocks, however idle the SM */
    double shared_bytes; /* written and read */
    double refill;       /* the least clocks once every stage has been used, and must be loaded again */
};

struct block_work {
    struct feed x, y;
    struct step step;
    double epilogue; /* clocks, for one tile */
};

struct block_work cost_block_work(const struct arrangement *a);
double cost_sm_microseconds(const struct arrangement *a, const struct block_work *work);
double cost_gpu_microseconds(const struct arrangement *a, const struct block_work *work);

#endif
