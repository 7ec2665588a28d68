/* The argument of the kernels that are built on tile_ring.cuh. Compiles as C and as CUDA. */
#ifndef GEMMD_RING_PARAMS_H
#define GEMMD_RING_PARAMS_H

#include "kernels/common/params.h"

/* Divides any number under 2^31 by a multiply and a shift. A GPU's own division takes 20 instructions in
 * series. */
struct divisor {
    unsigned multiplier, shift;
};

/* By a schedule's tiles of an output and of a band, the widths of a whole band and of the last, and its
 * slices. */
struct ring_divisors {
    struct divisor output, band, width, last_width, slices;
    unsigned slice_steps, longer_slices; /* the first `longer_slices` have a step more */
};

SCHEDULE_FUNCTION unsigned quotient_by(unsigned number, struct divisor by)
{
    return ((unsigned)((unsigned long long)number * by.multiplier >> 32) + number) >> by.shift;
}

/* What schedule_tile gives. Blocks that take one shallow tile each would spend much of their time in that. */
SCHEDULE_FUNCTION struct work ring_tile(const struct schedule *s, const struct ring_divisors *by,
                                        unsigned tile)
{
    struct work work;
    work.tile = tile;
    work.output = quotient_by(tile, by->output);
    const unsigned of_output = tile - work.output * s->tiles_along * s->tiles_across;
    const unsigned first = quotient_by(of_output, by->band) * s->band,
                   within = of_output - first * s->tiles_along;
    const bool whole = s->tiles_across - first >= s->band;
    const unsigned turn = whole ? quotient_by(within, by->width) : quotient_by(within, by->last_width);
    const unsigned across = first + within - turn * (whole ? s->band : s->tiles_across - first);
    const unsigned along = quotient_by(of_output, by->band) % 2 ? s->tiles_along - 1 - turn : turn;
    work.row = s->along_m ? along : across;
    work.column = s->along_m ? across : along;
#ifdef TRIANGLE
    schedule_unfold_work(s, &work);
#endif
    work.batch = quotient_by(work.output, by->slices);
    const unsigned slice = work.output - work.batch * s->slices;
    work.step_begin = slice * by->slice_steps + (slice < by->longer_slices ? slice : by->longer_slices);
    work.step_end = work.step_begin + by->slice_steps + (slice < by->longer_slices);
    return work;
}

struct ring_params {
    struct gemm_params gemm;
    struct ring_divisors divisors;
    int step_k; /* the k of one step of the schedule: the tile's own, or that of the product being mended */
    unsigned warming_blocks; /* that prefetch their operands while the previous launch ends */
    /* If `flags` is not 0, a simt launch mends a split product: see split.h. */
    unsigned long long flags, x_witnesses, y_witnesses;
};

#endif
