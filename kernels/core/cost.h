/* The terms in which a family tells the cost model (plan/cost) what one block does. Times are clocks of one
 * SM, unless they say microseconds. */
#pragma once

#include <math.h>

#include "kernels/core/arrangement.h"
#include "proto/dtype.h"

/* COST defines a constant of the model, and K reads it. tests/bench/fit_cost.py finds the definitions, and
 * rewrites their values from surveys. A constant is fitted rather than measured: its comment gives the cause
 * that it stands for, but its value also absorbs whatever the model lacks. */
#ifdef COST_FITTING
#define COST(name, value) double cost_constant_##name = value
#else
#define COST(name, value) static const double cost_constant_##name = value
#endif
#define K(name) cost_constant_##name

/* The load of one operand's tile for one step of k. */
struct tile_load {
    double bytes;  /* of shared memory */
    double inside; /* the share of them that is within the matrix, on average */
    double spread; /* L2 requests, against those of lines that start on 128 bytes */
    double fill;   /* clocks that the SM takes to receive it */
};

/* One block's step of k. */
struct step_cost {
    double multiply;     /* clocks of the arithmetic units alone */
    double busy;         /* clocks for which the SM serves no other block */
    double latency;      /* the least clocks, however idle the SM */
    double shared_bytes; /* written and read */
    double refill;       /* the least clocks once every stage has been used, and must be loaded again */
};

struct block_work {
    /* The model gives these. */
    struct tile_load x, y;
    int64_t stacked, together; /* blocks of the busiest SM: in all, and at once */
    double tile_steps;         /* that one block takes of one tile */
    /* The family sets the step, and may change the rest. */
    struct step_cost step;
    double store;        /* one tile's results; at first, straight from registers */
    double hidden_share; /* of an epilogue that another tile follows, what overlaps that tile */
    double gather;       /* adding the parts of a tile whose k was divided */
    double launch_microseconds,
        head_start_microseconds; /* the second is saved by overlapping the last launch */
};

/* The step of warps that load fragments and multiply them by mma.sync. `exposed` is the share of one warp's
 * turn that nothing of its own block overlaps. */
struct step_cost cost_mma_step(const struct arrangement *a, const struct block_work *work, double exposed);
/* Adds to work->step what it takes to keep a ring of stages full. */
void cost_add_ring(const struct arrangement *a, struct block_work *work);

/* The larger of two times that overlap, and a tenth more where they are equal: no overlap is perfect. */
static inline double overlap(double a, double b)
{
    const double a4 = a * a * a * a, b4 = b * b * b * b;
    return sqrt(sqrt(sqrt(a4 * a4 + b4 * b4)));
}

static inline double input_bytes(const struct input *input)
{
    return (double)(input->side.batches * input->rows) * (double)input->k * input->parts *
           dtype_bytes(input->stored);
}

static inline double result_count(const struct arrangement *a)
{
    return (double)(a->problem->batch * a->problem->m * a->problem->n);
}

/* Of the results of a tile that one block stores. */
static inline double stored_kib(const struct arrangement *a)
{
    return a->spec.tile_m * a->spec.tile_n / 1024.0 / a->spec.split * dtype_bytes(a->spec.output) /
           a->geometry.expansion;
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

/* Estimates by way of s8 include this factor. A product that the guard rejects is up to a tenth slower than a
 * native one, so a smaller gain is not taken. */
#define VIA_S8_RISK 1.1
