/* How long the busiest SM takes, if its loads never wait for another SM's. The family prices one step of k;
 * this file counts the steps and epilogues that the SM's blocks take, and overlaps blocks that share it. */
#include "kernels/plan/cost/parts.h"

COST(LAUNCH_MICROSECONDS, 0.6972); /* between two launches that overlap as far as they can */
COST(FILL_PER_KIB, 5.191);         /* clocks for an SM to receive operands */
COST(FILL_OUTSIDE, 1.849); /* ratio for rows past the edge, which TMA fills with zeros in a square cluster */
COST(FILL_PER_BOX, 28.53); /* clocks to issue one TMA box */
COST(OFF_LINE, 0.8203);    /* share of further L2 requests, for a line that does not start on 128 bytes */
COST(OFF_SECTOR, 1.483);   /* share more, where the pitch is no multiple of a 32-byte sector */
COST(TILE, 996.8);         /* clocks to drain the multiplies and find the next tile */
COST(UNALIGNED_PER_KIB, 5.753); /* clocks more for results whose rows do not start on 128 bytes */
COST(PAIRS_PER_1024, 234.4);    /* clocks for 1024 results stored from registers as vectors */
COST(SCATTER_PER_1024, 392.8);  /* clocks for 1024 results stored from registers singly */
COST(EPILOGUE_WARPS, 0.03236);  /* share more where only four warps store */
COST(FUSED_PER_1024,
     72.46);               /* clocks for 1024 results: a smooth activation takes two of these, and C three */
COST(TURNS_SHARE, 0.8133); /* share of its epilogues and steps that a ping-pong block takes in series */
COST(STACKED_EPILOGUE, 0.2535); /* share of an epilogue that the SM's other blocks do not hide */
COST(STACKED_SPLIT, 0.2367);    /* share more where split-K clusters share SMs, and wait on each other */
COST(RESTART, 4412);            /* clocks: a block that is not persistent starts with an empty pipeline */

static struct tile_load load_of(const struct arrangement *a, const struct input *input, int tile_rows,
                                int cluster_side)
{
    const double line_bytes = (double)input->tile_k * dtype_bytes(input->stored) * input->parts;
    struct tile_load load = {
        .bytes = tile_rows * line_bytes,
        .inside = (double)input->rows / (double)round_up(input->rows, (int64_t)tile_rows * cluster_side),
        .spread = 1 + unaligned_share(input->pitch) * K(OFF_LINE) + (input->pitch % 32 ? K(OFF_SECTOR) : 0)};
    const double rows = (double)smaller(tile_rows, input->rows);
    const double boxes = input->k_major ? input->parts : ceil(rows / input->tile_k);
    const bool fills_outside = a->spec.cluster_m > 1 && a->spec.cluster_n > 1;
    load.fill = (rows * load.spread + fills_outside * tile_rows * (1 - load.inside) * K(FILL_OUTSIDE)) *
                    line_bytes / 1024 * K(FILL_PER_KIB) +
                boxes * K(FILL_PER_BOX);
    return load;
}

static double thousands_stored(const struct kernel_spec *spec)
{
    return spec->tile_m * spec->tile_n / 1024.0 / spec->split;
}

struct block_work cost_block_work(const struct arrangement *a)
{
    const struct kernel_spec *spec = &a->spec;
    const struct schedule *s = &a->schedule;
    const int cluster = a->geometry.cluster;
    const int64_t places =
        smaller(a->max_blocks / cluster, cluster > 1 ? a->gpu->active_clusters[cluster] : a->gpu->sm_count);
    struct block_work work = {.x = load_of(a, &a->x, spec->tile_m, spec->cluster_m),
                              .y = load_of(a, &a->y, spec->tile_n, spec->cluster_n),
                              .stacked = divide_up(s->units, places),
                              .tile_steps = (double)divide_up(s->steps, (int64_t)s->slices * spec->split),
                              .launch_microseconds = K(LAUNCH_MICROSECONDS)};
    work.together = smaller(work.stacked, larger(1, geometry_resident_blocks(&a->geometry, a->gpu)));
    const bool along_rows = spec->swapped == is_by_columns(a->problem) || s->slices > 1;
    const bool vectors = along_rows && a->y.rows % 2 == 0 && work.x.inside * work.y.inside > 0.75;
    work.store = thousands_stored(spec) * (vectors ? K(PAIRS_PER_1024) : K(SCATTER_PER_1024));
    spec->family->cost(a, &work);
    return work;
}

double cost_epilogue_clocks(const struct arrangement *a, const struct block_work *work)
{
    const struct kernel_spec *spec = &a->spec;
    const int fused = spec_activation_is_smooth(spec) * 2 + (spec->gate != 0) + (spec->c_type != 0) * 3;
    const double clocks = thousands_stored(spec) * K(FUSED_PER_1024) * fused + work->store +
                          stored_kib(a) * unaligned_output_share(a) * K(UNALIGNED_PER_KIB);
    return K(TILE) + clocks * (1 + K(EPILOGUE_WARPS) * (a->geometry.warps_m * a->geometry.warps_n == 4));
}

double cost_sm_clocks(const struct arrangement *a, const struct block_work *work)
{
    const struct step_cost *step = &work->step;
    const struct schedule *s = &a->schedule;
    const int64_t whole_tiles = divide_up(s->tiles - s->shared_tiles, s->units) * work->stacked;
    const double shared_steps =
        s->sharing_units ? (double)divide_up((int64_t)s->shared_tiles * s->steps, s->sharing_units) : 0;
    const double tiles = (double)whole_tiles + (s->shared_tiles > 0),
                 steps = (double)whole_tiles * work->tile_steps + shared_steps;

    const double epilogue = cost_epilogue_clocks(a, work), together = (double)work->together;
    /* The first loads of every stage are in flight together. */
    const double first_steps = fmin(steps, a->spec.stages * together),
                 quickest = overlap(step->busy, step->latency);
    const double alone = first_steps * quickest + (steps - first_steps) * overlap(quickest, step->refill);
    const double busy = steps * step->busy * (1 + (a->spec.split > 1) * K(STACKED_SPLIT));
    double clocks = alone + (tiles - (tiles - 1) * work->hidden_share) * epilogue;
    if (a->spec.pingpong)
        clocks = overlap(alone, (alone + (tiles - 1) * epilogue) * K(TURNS_SHARE)) + epilogue;
    else if (together > 1)
        clocks = overlap(busy + (1 + (tiles - 1) * K(STACKED_EPILOGUE)) * epilogue, clocks / together);
    const double starts = (double)divide_up(work->stacked, work->together);
    return clocks + (starts * work->gather + (starts - 1) * K(RESTART));
}
