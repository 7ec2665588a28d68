/* A product with packed weights takes as long as its traffic from memory, or as its launch, its busiest SM
 * and the adding of tiles whose k was divided. The SM's time is that of its steps and stores, or of its loads
 * from L2. A fragment is 16 x 16 weights, and an SM works on four at once. */
#include "kernels/core/cost.h"
#include "kernels/families/quantized/parts.h"

COST(QUANT_CLOCKS_PER_MICROSECOND, 1904);
COST(QUANT_LAUNCH, 2.004);    /* microseconds, with the first loads and the last stores */
COST(QUANT_FULL_GPU, 0.7503); /* microseconds more where the next launch has no room to start */
COST(QUANT_STACKING,
     0.05762); /* share more for each further block of a cluster launch on an SM: they land unevenly */
COST(QUANT_MEMORY_SHARE, 0.94);   /* of its nominal rate that memory delivers */
COST(QUANT_L2_BYTES, 55.67);      /* that an SM receives in a clock, when all are loading */
COST(QUANT_IDLE, 0.7365);         /* share of the time of adding parts in which memory is idle */
COST(QUANT_DECODE_PAIRS, 18.98);  /* clocks for a fragment that is scaled in 16 bits */
COST(QUANT_DECODE_F32, 34.66);    /* and for one that is scaled in f32 */
COST(QUANT_WIDEN, 10.33);         /* and for one that is not scaled */
COST(QUANT_DECODE_FLOATS, 6.396); /* clocks more where its codes are floating-point */
COST(QUANT_WIDEN_SPAN, 4.943);    /* clocks to scale 8 columns of sums */
COST(QUANT_WIDEN_COLUMNS, 2.952); /* clocks to load and multiply 8 columns, for each fragment */
COST(QUANT_WIDEN_OFFSETS, 5.807); /* clocks more, to add their offsets */
COST(QUANT_STEP, 52.99);          /* clocks of a team's step beside its fragments */
COST(QUANT_COPYING_STEP, 141.5);  /* the same where the team also issues the loads */
COST(QUANT_LONE_TEAM, 0.6588);    /* share more for one team alone on an SM, whose waits nothing hides */
COST(QUANT_TENSOR, 1.116);        /* the tensor cores' time, over that at their peak */
COST(QUANT_MMA_SYNC, 2.345);      /* the same for mma.sync, with its ldmatrix */
COST(QUANT_CONTENTION, 0.5868);   /* share of the tensor cores' time in which their sums crowd out decoding */
COST(QUANT_TRAFFIC, 0.05169);    /* share of the time of L2's traffic that nothing hides, as it draws power */
COST(QUANT_RAGGED, 2.34);        /* microseconds more where stream-K gives blocks parts of two tiles */
COST(QUANT_STORE_PER_KIB, 43.6); /* clocks */
COST(QUANT_STREAM_K, 2.108);     /* microseconds to hand in a part and learn who is last */
COST(QUANT_PART_PER_KIB, 0.01429); /* microseconds to write or to add a part */
COST(QUANT_SPLIT_K, 0.4252);       /* microseconds to add the parts in a cluster */
COST(QUANT_SPLIT_PER_KIB, 0.045);  /* microseconds more */
COST(QUANT_QUANTIZE, 2.184);       /* microseconds: the launch that quantises A */
COST(QUANT_FP8_TENSOR, 1.218);     /* in fp8, the tensor cores' time, over that at their peak */
COST(QUANT_FP8_STEP, 125.7);       /* clocks of a step beside that */

/* A team's panels share the sums of A that offsets need. */
static double fragment_clocks(const struct kernel_spec *spec)
{
    const struct packed_form form = dtype_packed_form(spec->weights);
    const double floats = form.code == PACKED_E4M3 || form.code == PACKED_E2M1 ? K(QUANT_DECODE_FLOATS) : 0;
    if (!spec->widens)
        return scales_in_pairs(spec) ? K(QUANT_DECODE_PAIRS) + floats : K(QUANT_DECODE_F32);
    const double offsets =
        form.shift == PACKED_OFFSETS ? K(QUANT_WIDEN_OFFSETS) * (0.5 + 1.0 / spec->own_m) : 0;
    const double scales = K(QUANT_WIDEN_SPAN) * 16 / (double)smaller(form.group, 64);
    return K(QUANT_WIDEN) + floats + spec->tile_n / 8.0 * (K(QUANT_WIDEN_COLUMNS) + scales + offsets);
}

/* Clocks that one block's step keeps its SM busy. */
static double step_clocks(const struct arrangement *a, double resident_blocks)
{
    const struct geometry *g = &a->geometry;
    const double fragments = a->spec.tile_m / 8.0, teams = g->warps_m / 4.0;
    const double lone = 1 + K(QUANT_LONE_TEAM) / (teams * resident_blocks * teams * resident_blocks);
    const double peak = fragments * a->spec.tile_n / 2 * gpu_slowdowns(a->gpu).mma_f16;
    if (quantizes_a(g))
        return peak / 2 * K(QUANT_FP8_TENSOR) + K(QUANT_FP8_STEP);
    const double decode = fragments * fragment_clocks(&a->spec) + peak * K(QUANT_CONTENTION);
    const double tensor = peak * (uses_wgmma(g) && !a->spec.widens ? K(QUANT_TENSOR) : K(QUANT_MMA_SYNC));
    return overlap(tensor, lone * (decode + teams * (uses_wgmma(g) ? K(QUANT_STEP) : K(QUANT_COPYING_STEP))));
}

/* Bytes that a block asks L2 for in a step. */
static double step_bytes(const struct arrangement *a)
{
    const double block = dtype_bytes(a->spec.weights) / (double)PACKED_ROWS;
    const double y_row = quantizes_a(&a->geometry) ? block : 2 * PACKED_K;
    return a->spec.tile_m * block + (double)smaller(a->spec.tile_n, a->y.rows) * y_row / a->spec.cluster_m;
}

static double adding_microseconds(const struct arrangement *a)
{
    const struct schedule *s = &a->schedule;
    const double kib = a->spec.tile_m * a->spec.tile_n * a->geometry.sum_bytes / 1024.0;
    if (a->spec.split > 1)
        return K(QUANT_SPLIT_K) + kib * K(QUANT_SPLIT_PER_KIB);
    if (!s->shared_tiles || s->shared_tiles % s->sharing_units == 0)
        return 0;
    const bool ragged = s->sharing_units % s->shared_tiles || s->steps % (s->sharing_units / s->shared_tiles);
    const double parts = (double)s->sharing_units / s->shared_tiles + 1 + ragged;
    return K(QUANT_STREAM_K) + ragged * K(QUANT_RAGGED) + parts * kib * K(QUANT_PART_PER_KIB);
}

/* Of the busiest block. */
static double block_steps(const struct arrangement *a)
{
    const struct schedule *s = &a->schedule;
    const int64_t whole = divide_up(s->tiles - s->shared_tiles, s->units);
    const int64_t shared =
        s->shared_tiles ? divide_up((int64_t)s->shared_tiles * s->steps, s->sharing_units) : 0;
    return (double)(whole * divide_up(s->steps, (int64_t)s->slices * a->spec.split) + shared);
}

/* Blocks of the busiest SM. Clusters cannot use every SM. */
static double stacked_blocks(const struct arrangement *a)
{
    const int cluster = a->geometry.cluster;
    const int sms = cluster > 1 ? a->gpu->active_clusters[cluster] * cluster : a->gpu->sm_count;
    return (double)divide_up(arrangement_blocks(a), sms);
}

double quantized_microseconds(const struct arrangement *a)
{
    const struct problem *problem = a->problem;
    const double clock = K(QUANT_CLOCKS_PER_MICROSECOND) / gpu_slowdowns(a->gpu).clock;
    const double memory_rate = K(QUANT_MEMORY_SHARE) * 1e3 * (a->gpu->memory_gbs ? a->gpu->memory_gbs : 3352);
    const double steps = block_steps(a), stacked = stacked_blocks(a);
    const double resident = fmin(stacked, geometry_resident_blocks(&a->geometry, a->gpu));
    const double tiles = ceil(steps * a->schedule.slices * a->spec.split / a->schedule.steps);
    const double sm =
        stacked * (steps * step_clocks(a, resident) + tiles * stored_kib(a) * K(QUANT_STORE_PER_KIB));
    const double l2 =
        (double)arrangement_blocks(a) * steps * step_bytes(a) / a->gpu->sm_count / K(QUANT_L2_BYTES);
    const double a_bytes = 2.0 * (double)(problem->batch * problem->m) * (double)problem->k;
    const double memory = (a_bytes + (double)problem_operand_bytes(problem, OPERAND_B)) / memory_rate;
    const double quantizing = quantizes_a(&a->geometry) ? K(QUANT_QUANTIZE) + 1.5 * a_bytes / memory_rate : 0;
    const double waves = ceil(stacked / resident);
    const double uneven = 1 + (a->spec.split > 1) * (resident - 1) * K(QUANT_STACKING);
    const double working =
        K(QUANT_LAUNCH) + uneven * overlap(sm, l2) / clock + waves * adding_microseconds(a);
    return quantizing + (arrangement_fills_gpu(a) + waves - 1) * K(QUANT_FULL_GPU) +
           overlap(working, memory + adding_microseconds(a) * K(QUANT_IDLE)) + l2 / clock * K(QUANT_TRAFFIC);
}
