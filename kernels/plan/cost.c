/* A product takes about as long as the worst of four things: its busiest SM, the traffic from L2, the traffic
 * from memory, and the energy that all of those draw from a GPU that is at its power limit. */
#include "kernels/plan/cost.h"

#include <math.h>

#include "kernels/plan/arithmetic.h"
#include "kernels/plan/cost_constants.h"
#include "proto/dtype.h"

#define COST_INDEX(name, value) COST_##name,
#define COST_VALUE(name, value) value,
enum { COST_CONSTANTS(COST_INDEX) };
#ifdef COST_FITTING
double cost_constants[] = {COST_CONSTANTS(COST_VALUE)};
#else
static const double cost_constants[] = {COST_CONSTANTS(COST_VALUE)};
#endif
#define K(name) cost_constants[COST_##name]

/* Rates of the whole GPU are those of an H100. */
static const double FITTED_SMS = 132, FITTED_MEMORY_GBS = 3352;

/* The larger of two times that overlap, and a tenth more where they are equal: no overlap is perfect. */
static double overlap(double a, double b)
{
    const double a4 = a * a * a * a, b4 = b * b * b * b;
    return sqrt(sqrt(sqrt(a4 * a4 + b4 * b4)));
}

static double source_bytes(const struct arrangement *a, const struct source *source)
{
    return (double)(source->side.batches * source->rows) * (double)a->k * a->geometry.parts *
           dtype_bytes(a->geometry.stored);
}

static double result_count(const struct arrangement *a)
{
    return (double)(a->problem->batch * a->problem->m * a->problem->n);
}

/* One operand's tile. */
struct feed {
    double bytes;  /* of shared memory */
    double inside; /* the share of them that is within the matrix, on average */
    double spread; /* lines that do not start on 128 bytes take more requests */
    double fill;   /* clocks that the SM takes to receive it */
};

static struct feed feed_of(const struct arrangement *a, const struct source *source, int tile_rows,
                           int cluster_side)
{
    const struct geometry *g = &a->geometry;
    const double line_bytes = (double)g->tile_k * dtype_bytes(g->stored) * g->parts;
    struct feed feed = {
        .bytes = tile_rows * line_bytes,
        .inside = (double)source->rows / (double)round_up(source->rows, (int64_t)tile_rows * cluster_side),
        .spread = 1 + (source->pitch % 128 ? K(OFF_LINE) : 0) + (source->pitch % 32 ? K(OFF_SECTOR) : 0)};
    const double rows = (double)smaller(tile_rows, source->rows);
    const double boxes = source->k_major ? g->parts : ceil(rows / g->tile_k);
    const bool fills_outside = a->spec.cluster_m > 1 && a->spec.cluster_n > 1;
    feed.fill = (rows * feed.spread + fills_outside * tile_rows * (1 - feed.inside) * K(FILL_OUTSIDE)) *
                    line_bytes / 1024 * K(FILL_PER_KIB) +
                boxes * K(FILL_PER_BOX);
    return feed;
}

/* One block's step of k. */
struct step {
    double multiply;     /* clocks of the arithmetic units alone */
    double busy;         /* clocks for which the SM serves no other block */
    double latency;      /* the least clocks, however idle the SM */
    double shared_bytes; /* written and read */
};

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
        step.busy = step.multiply + read_bytes / 1024 * K(DOUBLE_PER_KIB) + K(DOUBLE_STEP);
    } else {
        step.multiply = area / 64 * (g->parts > 1 ? 6 : 1) * K(MMA_SYNC);
        step.busy = step.multiply + step.shared_bytes / 1024 * K(MMA_SYNC_PER_KIB);
    }
    step.latency = step.busy * 4 / (g->warps_m * g->warps_n) + K(STEP_LEAST);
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
    return (struct step){multiply, busy, busy + K(PORTABLE_LATENCY), bytes};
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
    step.latency = overlap(step.latency, round_trip / (spec->stages - 1));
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
        clocks += kib * (K(STRIPS_PER_KIB) + K(NARROW_STRIPS_PER_KIB) * (128.0 / g->strip_bytes - 1));
    else
        clocks += kib * K(ROWS_PER_KIB);
    return K(TILE) + clocks * (1 + K(EPILOGUE_WARPS) * (g->warps_m * g->warps_n == 4));
}

/* Adding the parts of a tile whose k was divided. */
static double gather_clocks(const struct arrangement *a, double inside, double together)
{
    const struct schedule *s = &a->schedule;
    const double kib = a->spec.tile_m * a->spec.tile_n / 1024.0 * a->geometry.sum_bytes;
    if (a->spec.split > 1)
        return K(SPLIT) + (kib * K(SPLIT_PER_KIB) + a->spec.split * K(SPLIT_PER_BLOCK)) * together;
    if (s->shared_tiles == 0 || s->sharing_units == s->shared_tiles)
        return 0;
    const double others =
        (double)divide_up(s->sharing_units, s->shared_tiles) - (s->sharing_units % s->shared_tiles == 0);
    return K(STREAM) + kib * inside * K(STREAM_PER_KIB) + others * (K(PART) + kib * inside * K(PART_PER_KIB));
}

static double busiest_sm_clocks(const struct arrangement *a, const struct step *step, const struct feed *x,
                                const struct feed *y)
{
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

    const double epilogue = epilogue_clocks(a, x->inside * y->inside);
    const double alone = steps * overlap(step->busy, step->latency), busy = steps * step->busy;
    const bool holds =
        g->held_columns && a->out_mapped && (int64_t)tile_steps >= HELD_STEPS_NEEDED(g->held_columns);
    double clocks = alone + (tiles - holds * (tiles - 1) * K(HELD_SHARE)) * epilogue;
    if (a->spec.pingpong)
        clocks = overlap(alone + (tiles - 1) * K(TURN), (alone + (tiles - 1) * epilogue) / 2) + epilogue;
    else if (together > 1)
        clocks = overlap(busy + epilogue, clocks / (double)together);
    /* A block that is not persistent starts with an empty pipeline. */
    const double starts = (double)divide_up(stacked, together);
    return clocks + starts * gather_clocks(a, x->inside, (double)together) + (starts - 1) * K(LOAD_LATENCY);
}

/* The share of the steps that stream-K takes at different k in different units, which then share no inputs.
 */
static double scattered_share(const struct schedule *s)
{
    return s->shared_tiles && s->sharing_units % s->shared_tiles ? (double)s->shared_tiles / s->tiles : 0;
}

/* In megabytes. */
struct traffic {
    double requested; /* by the SMs */
    double l2;        /* after neighbouring SMs' requests for the same lines have merged */
    double read, written;
};

static void add_traffic(const struct arrangement *a, const struct source *source, const struct feed *feed,
                        struct traffic *traffic)
{
    const struct schedule *s = &a->schedule;
    const bool along = (source == &a->x) == (s->along_m != 0);
    const double megabytes =
        source_bytes(a, source) / 1e6 * (double)a->problem->batch / (double)source->side.batches;
    const double readers = along ? s->tiles_across : s->tiles_along, scattered = scattered_share(s);
    const double together =
        along ? s->band : fmin(readers, ceil((double)smaller(s->units, a->gpu->sm_count) / s->band));
    const double unmerged = K(MERGE_GROUPS) / (K(MERGE_GROUPS) + (together - 1) * (1 - scattered));
    /* Neighbouring SMs that are at different k cannot share requests. */
    const bool split_shared = a->spec.split > 1 && !a->x.read_once && !a->y.read_once;
    const double apart = scattered * K(OUT_OF_STEP) + split_shared * K(SPLIT_APART);
    traffic->requested += megabytes * readers * feed->spread * (1 + apart);
    traffic->l2 += megabytes * readers * feed->spread * unmerged;

    /* An operand is read again by each band, or by each scattered tile, if it has left L2 by then. */
    const double live =
        (source_bytes(a, &a->x) + source_bytes(a, &a->y)) / (double)a->problem->batch / s->slices;
    const double crowding = fmin(1, live / (double)a->gpu->l2_bytes * K(CROWDING));
    const double again = (along ? (double)divide_up(s->tiles_across, s->band) - 1 : 0) * K(REREAD) +
                         scattered * (readers - 1) * K(SCATTERED);
    /* Memory is slower for a block that reads short or crooked runs of it. */
    const double run_bytes = feed->bytes / a->geometry.tile_k;
    const double waste = (source->k_major ? 0 : K(SHORT_RUNS) * 128 / run_bytes) +
                         (source->pitch % 128 != 0) * source->read_once * K(CROOKED_STAGES) * a->spec.stages;
    traffic->read += source_bytes(a, source) / 1e6 * (1 + crowding * crowding * again + waste);
}

static double whole_gpu_microseconds(const struct arrangement *a, const struct step *step,
                                     const struct feed *x, const struct feed *y)
{
    const struct schedule *s = &a->schedule;
    struct traffic traffic = {.written =
                                  s->slices > 1 ? 0 : result_count(a) * dtype_bytes(a->spec.output) / 1e6};
    add_traffic(a, &a->x, x, &traffic);
    add_traffic(a, &a->y, y, &traffic);
    const double slowness = a->gpu->memory_gbs ? FITTED_MEMORY_GBS / a->gpu->memory_gbs : 1;
    /* Memory idles while the blocks that have one tile more than the others finish. */
    const double waves = (double)s->tiles / s->units,
                 straggling = s->shared_tiles ? 0 : ceil(waves) / waves - 1;
    const double memory = (1 + straggling * K(STRAGGLING)) *
                          (traffic.read * K(READ_PER_MB) + traffic.written * K(WRITE_PER_MB)) * slowness;
    /* Groups of SMs share a port to L2. A launch that follows a crowded one fills some groups and not others.
     */
    const double idle =
        arrangement_is_crowded(a) ? fmax(0, (double)arrangement_capacity(a) / s->units - 1) : 0;
    const double l2 =
        traffic.l2 * K(L2_PER_MB) * (1 + idle * K(CLUMPING)) + traffic.requested * K(REQUESTED_PER_MB);

    const double million_steps =
        (double)s->tiles / s->slices * s->steps * a->spec.cluster_m * a->spec.cluster_n / 1e6;
    const double inside = x->inside * y->inside, active = inside + (1 - inside) * K(POWER_PADDING);
    const double power =
        million_steps * active *
            (step->multiply * K(POWER_MULTIPLY) + step->shared_bytes * K(POWER_SHARED_PER_MB)) +
        traffic.l2 * K(POWER_L2_PER_MB) + (traffic.read + traffic.written) * K(POWER_MEMORY_PER_MB);
    return overlap(memory * (1 + idle * K(CLUMPED_MEMORY)),
                   overlap(l2, power) * FITTED_SMS / a->gpu->sm_count);
}

/* What the loads that overlap the previous launch save. */
static double head_start_microseconds(const struct arrangement *a)
{
    enum { GAP_LINES = 768 }; /* that a block can load in the time between two launches */
    const struct kernel_spec *spec = &a->spec;
    if (!a->admission_steps && (spec->blocks_per_sm > 1 || !arrangement_is_crowded(a)))
        return 0;
    const int64_t steps = a->schedule.steps / a->schedule.slices / spec->split;
    const int early_rows = (a->early == EARLY_X) * spec->tile_m + (a->early == EARLY_Y) * spec->tile_n;
    return (double)smaller(early_rows * smaller(spec->stages, steps), GAP_LINES) * K(EARLY_PER_LINE) +
           a->prefetched_lines * K(PREFETCH_PER_LINE);
}

static double product_microseconds(const struct arrangement *a)
{
    const struct feed x = feed_of(a, &a->x, a->spec.tile_m, a->spec.cluster_m);
    const struct feed y = feed_of(a, &a->y, a->spec.tile_n, a->spec.cluster_n);
    const struct step step = step_of(a, &x, &y);
    const double sm = busiest_sm_clocks(a, &step, &x, &y) / K(CLOCKS_PER_MICROSECOND);
    const double gpu = whole_gpu_microseconds(a, &step, &x, &y);

    const double start = arrangement_is_crowded(a) *
                             (K(CROWDED_MICROSECONDS) + (a->geometry.cluster > 1) * K(CLUSTER_MICROSECONDS)) +
                         (double)a->schedule.units * a->geometry.cluster * K(BLOCK_MICROSECONDS);
    const double tail =
        (x.bytes * x.inside + y.bytes * y.inside) / 1024 * K(TAIL_PER_KIB) / K(CLOCKS_PER_MICROSECOND);
    const double launch = a->spec.family == FAMILY_SKINNY ? K(SKINNY_MICROSECONDS) : K(LAUNCH_MICROSECONDS);
    return launch + start - head_start_microseconds(a) + tail + overlap(sm, gpu) +
           fmin(sm, gpu) * K(UNHIDDEN);
}

static double repack_microseconds(const struct arrangement *a, const struct source *source)
{
    if (!source->repacked)
        return 0;
    const double read =
        (double)(source->side.batches * source->side.rows * a->problem->k) * dtype_bytes(a->spec.input);
    const bool transposes = (source->k_major ? source->side.k_stride : source->side.row_stride) != 1;
    return (read + source_bytes(a, source)) / 1e6 * (K(REPACK_PER_MB) + transposes * K(TRANSPOSE_PER_MB));
}

double cost_microseconds(const struct arrangement *a)
{
    double time = product_microseconds(a);
    if (a->x.repacked || a->y.repacked)
        time += K(REPACK_MICROSECONDS) + repack_microseconds(a, &a->x) + repack_microseconds(a, &a->y);
    if (a->geometry.form == FORM_SPLIT)
        time += K(FALLBACK_MICROSECONDS);
    if (a->schedule.slices > 1)
        time +=
            K(REDUCE_MICROSECONDS) +
            result_count(a) / 1e6 *
                (K(REDUCE_PER_MILLION) + a->schedule.slices * dtype_bytes(a->spec.output) * K(REDUCE_PER_MB));
    return time;
}
