/* How long the busiest SM takes, if its loads never wait for another's. */
#include "kernels/plan/arithmetic.h"
#include "kernels/plan/cost_parts.h"

static struct feed feed_of(const struct arrangement *a, const struct source *source, int tile_rows,
                           int cluster_side)
{
    const struct geometry *g = &a->geometry;
    const double line_bytes = (double)g->tile_k * dtype_bytes(g->stored) * g->parts;
    struct feed feed = {
        .bytes = tile_rows * line_bytes,
        .inside = (double)source->rows / (double)round_up(source->rows, (int64_t)tile_rows * cluster_side),
        .spread = 1 + crooked_share(source->pitch) * K(OFF_LINE) + (source->pitch % 32 ? K(OFF_SECTOR) : 0)};
    const double rows = (double)smaller(tile_rows, source->rows);
    const double boxes = source->k_major ? g->parts : ceil(rows / g->tile_k);
    const bool fills_outside = a->spec.cluster_m > 1 && a->spec.cluster_n > 1;
    feed.fill = (rows * feed.spread + fills_outside * tile_rows * (1 - feed.inside) * K(FILL_OUTSIDE)) *
                    line_bytes / 1024 * K(FILL_PER_KIB) +
                boxes * K(FILL_PER_BOX);
    return feed;
}

static struct step wgmma_step(const struct arrangement *a, double stage_bytes)
{
    const struct kernel_spec *spec = &a->spec;
    const struct geometry *g = &a->geometry;
    const double instructions = spec->tile_m / 64.0 * (g->parts > 1 ? 12 : 4) * spec->tile_n / g->chunk_n;
    struct step step = {.multiply = instructions * g->chunk_n / 2,
                        .shared_bytes = stage_bytes + instructions * 32 * (64 + g->chunk_n)};
    step.busy = overlap(step.multiply * (1 + g->promotes * K(PROMOTION)),
                        step.shared_bytes / 1024 * K(SHARED_PER_KIB));
    const double own = step.busy * 4 / g->warps_m; /* one warpgroup's */
    step.latency = g->promotes ? own + K(PROMOTION_LATENCY) * (1 + spec->tile_n / 64.0)
                               : K(STEP_LEAST) + own * K(LONE_WARPGROUP);
    return step;
}

static struct step mma_step(const struct arrangement *a, double stage_bytes)
{
    const struct geometry *g = &a->geometry;
    const double area = (double)a->spec.tile_m * a->spec.tile_n;
    const double read_bytes = 128.0 * (a->spec.tile_m * g->warps_n + a->spec.tile_n * g->warps_m);
    struct step step = {.shared_bytes = stage_bytes + read_bytes * (g->parts > 1 ? 6 : 1)};
    if (dtype_bytes(g->stored) >= 8) {
        const double rotated_rows = dtype_is_complex(g->stored) ? a->spec.tile_m * g->warps_n : 0;
        step.multiply = area / 8 * (dtype_is_complex(g->stored) ? 2 : 1) + rotated_rows * K(ROTATED_ROW);
        step.busy = step.multiply + read_bytes / 1024 * K(DOUBLE_PER_KIB);
    } else {
        step.multiply = area / 64 * (g->parts > 1 ? 6 : 1) * K(MMA_SYNC);
        step.busy = step.multiply + step.shared_bytes / 1024 * K(MMA_SYNC_PER_KIB);
    }
    step.latency =
        step.busy * 4 / (g->warps_m * g->warps_n) * (a->spec.family == FAMILY_SM80 ? K(MMA_SYNC_ALONE) : 1) +
        K(MMA_STEP_LEAST);
    return step;
}

static struct step portable_step(const struct arrangement *a)
{
    const gemmd_type sum = dtype_accumulator(a->spec.input);
    const double weight = (dtype_is_complex(sum) ? 4 : 1) * (sum == GEMMD_F32 || sum == GEMMD_CF32 ? 1 : 2);
    const double multiply =
        a->spec.tile_m * a->spec.tile_n * a->geometry.tile_k / 1024.0 * weight * K(PORTABLE_PER_1024);
    const double bytes = (double)(a->spec.tile_m + a->spec.tile_n) * a->geometry.tile_k * dtype_bytes(sum);
    const double busy = multiply + bytes / 1024 * K(PORTABLE_PER_KIB);
    return (struct step){multiply, busy, busy + K(PORTABLE_LATENCY), bytes, 0};
}

static struct step step_of(const struct arrangement *a, const struct feed *x, const struct feed *y)
{
    const struct kernel_spec *spec = &a->spec;
    const double stage_bytes = x->bytes + y->bytes;
    if (spec->family == FAMILY_PORTABLE)
        return portable_step(a);
    if (spec->family == FAMILY_SKINNY)
        return (struct step){.busy = stage_bytes / 1024 * K(SKINNY_PER_KIB),
                             .latency = K(SKINNY_LATENCY) * 32 / a->geometry.threads};
    const bool wgmma = spec->family == FAMILY_SM90 && dtype_bytes(a->geometry.stored) <= 4;
    struct step step = wgmma ? wgmma_step(a, stage_bytes) : mma_step(a, stage_bytes);
    const double fill = x->fill + y->fill;
    const double round_trip =
        K(LOAD_LATENCY) + (spec->cluster_m * spec->cluster_n > 1) * K(MULTICAST_LATENCY) + fill;
    step.busy = overlap(step.busy, fill);
    step.refill = round_trip / (spec->stages - 1);
    return step;
}

static double epilogue_clocks(const struct arrangement *a, double inside)
{
    const struct kernel_spec *spec = &a->spec;
    const struct geometry *g = &a->geometry;
    const double thousands = spec->tile_m * spec->tile_n / 1024.0 / spec->split;
    const double kib = thousands * dtype_bytes(spec->output) / g->expansion;
    const bool along_rows = spec->swapped == (a->problem->operands[OPERAND_D].layout == GEMMD_COLUMN_MAJOR) ||
                            a->schedule.slices > 1;
    double clocks =
        thousands * K(FUSED_PER_1024) * ((spec->activation > GEMMD_RELU) * 2 + (spec->c_type != 0) * 3);
    if (spec->family != FAMILY_SM90 || spec->direct)
        clocks += thousands * (along_rows && a->y.rows % 2 == 0 && inside > 0.75 ? K(PAIRS_PER_1024)
                                                                                 : K(SCATTER_PER_1024));
    else if (a->out_mapped)
        clocks += kib * (K(STRIPS_PER_KIB) + K(NARROW_STRIPS_PER_KIB) * extra_strips(a));
    else
        clocks += K(ROWS) + kib * K(ROWS_PER_KIB);
    clocks += kib * crooked_output_share(a) * K(CROOKED_PER_KIB);
    return K(TILE) + clocks * (1 + K(EPILOGUE_WARPS) * (g->warps_m * g->warps_n == 4));
}

struct block_work cost_block_work(const struct arrangement *a)
{
    struct block_work work = {.x = feed_of(a, &a->x, a->spec.tile_m, a->spec.cluster_m),
                              .y = feed_of(a, &a->y, a->spec.tile_n, a->spec.cluster_n)};
    work.step = step_of(a, &work.x, &work.y);
    work.epilogue = epilogue_clocks(a, work.x.inside * work.y.inside);
    return work;
}

/* Adding the parts of a tile whose k was divided. */
static double gather_clocks(const struct arrangement *a, double inside, double together)
{
    const struct schedule *s = &a->schedule;
    const double kib = a->spec.tile_m * a->spec.tile_n / 1024.0 * a->geometry.sum_bytes;
    if (a->spec.split > 1)
        return K(SPLIT) + (kib * K(SPLIT_PER_KIB) + a->spec.split * K(SPLIT_PER_BLOCK)) * together;
    if (!cuts_tiles(s))
        return a->spec.stream_k * K(STREAM_UNCUT);
    const double others =
        (double)divide_up(s->sharing_units, s->shared_tiles) - (s->sharing_units % s->shared_tiles == 0);
    return K(STREAM) + a->spec.stages * K(STREAM_STAGE) + kib * inside * K(STREAM_PER_KIB) +
           others * (K(PART) + kib * inside * K(PART_PER_KIB));
}

/* Of an epilogue that another tile follows. Held results are stored during that tile. Between shallow tiles
 * the ring is never short of a step, so warpgroups drift apart, and one multiplies while another stores. */
static double hidden_epilogue_share(const struct arrangement *a, double tile_steps)
{
    const int held = a->geometry.held_columns;
    if (!a->out_mapped)
        return 0;
    if (held && (int64_t)tile_steps >= HELD_STEPS_NEEDED(held))
        return K(HELD_SHARE);
    return a->geometry.warps_m > 4 ? K(DRIFT_SHARE) * fmax(0, 1 - tile_steps / K(DRIFT_STEPS)) : 0;
}

double cost_sm_microseconds(const struct arrangement *a, const struct block_work *work)
{
    const struct step *step = &work->step;
    const struct schedule *s = &a->schedule;
    const struct geometry *g = &a->geometry;
    const int resident = spec_resident_blocks(g, a->gpu);
    const int64_t places = smaller(a->max_blocks / g->cluster,
                                   g->cluster > 1 ? a->gpu->active_clusters[g->cluster] : a->gpu->sm_count);
    const int64_t stacked = divide_up(s->units, places), together = smaller(stacked, larger(1, resident));
    const int64_t whole_tiles = divide_up(s->tiles - s->shared_tiles, s->units) * stacked;
    const double shared_steps =
        s->sharing_units ? (double)divide_up((int64_t)s->shared_tiles * s->steps, s->sharing_units) : 0;
    const double tile_steps = (double)divide_up(s->steps, (int64_t)s->slices * a->spec.split);
    const double tiles = (double)whole_tiles + (s->shared_tiles > 0),
                 steps = (double)whole_tiles * tile_steps + shared_steps;

    const double epilogue = work->epilogue;
    /* The first loads of every stage are in flight together. */
    const double first_steps = fmin(steps, (double)a->spec.stages * (double)together),
                 quickest = overlap(step->busy, step->latency);
    const double alone = first_steps * quickest + (steps - first_steps) * overlap(quickest, step->refill);
    const double busy = steps * step->busy * (1 + (a->spec.split > 1) * K(STACKED_SPLIT));
    double clocks = alone + (tiles - (tiles - 1) * hidden_epilogue_share(a, tile_steps)) * epilogue;
    if (a->spec.pingpong)
        clocks = overlap(alone, (alone + (tiles - 1) * epilogue) * K(TURNS_SHARE)) + epilogue;
    else if (together > 1)
        clocks =
            overlap(busy + (1 + (tiles - 1) * K(STACKED_EPILOGUE)) * epilogue, clocks / (double)together);
    /* A block that is not persistent starts with an empty pipeline. */
    const double starts = (double)divide_up(stacked, together);
    clocks += starts * gather_clocks(a, work->x.inside, (double)together) + (starts - 1) * K(RESTART);
    return clocks / K(CLOCKS_PER_MICROSECOND);
}
