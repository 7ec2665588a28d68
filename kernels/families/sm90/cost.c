#include "kernels/families/sm90/parts.h"

COST(SHARED_PER_KIB, 5.32);        /* clocks: shared memory's bandwidth, for TMA's writes and wgmma's reads */
COST(STEP_LEAST, 197.3);           /* clocks from a full barrier to the end of even the smallest wgmma */
COST(LONE_WARPGROUP, 0.3525);      /* share of a warpgroup's own multiplies that adds to that */
COST(PROMOTION, 0.003469);         /* share more tensor-core time, where each step starts from zero */
COST(PROMOTION_LATENCY, 84.91);    /* clocks to wait for 64 columns of a step and add them in f32 */
COST(RAW_LATENCY, 537.5);          /* clocks for a warp to read and split its rows of a raw X */
COST(RAW_PER_WARP, 32.47);         /* clocks of the SM's issue slots that this takes */
COST(RAW_TF32_LATENCY, 75.4);      /* clocks to read its rows of tf32, which are not split */
COST(RAW_TF32_PER_WARP, 18.6);     /* clocks of issue slots that this takes */
COST(RAW_ENERGY, 14.94);           /* tensor-core clocks that draw as much energy as a warp's split */
COST(RAW_MICROSECONDS, 2.595);     /* to start: the first step must arrive and be split before any multiply */
COST(RAW_SHARED, 1.158);           /* ratio of a raw X's reads from shared memory to its size */
COST(RAW_EXPOSED, 0.9214);         /* share of a split that no other warpgroup's multiplies overlap */
COST(RAW_EXPOSED_AHEAD, 0.05208);  /* the same, where a warp reads a step ahead */
COST(RAW_PER_BOX, 142.3);          /* clocks for the producer to issue a box of an X that is not k-major */
COST(STRIPS_PER_KIB, 29.63);       /* clocks: results go by stmatrix and TMA */
COST(EXTRA_STRIP_PER_KIB, 4.492);  /* clocks for each further TMA store that a 128-byte line takes */
COST(ROWS, 1160);                  /* clocks for a tile stored row by row, where D takes no tensor map */
COST(ROWS_PER_KIB, 24.53);         /* clocks more for that tile's bytes */
COST(DEFERRED_SHARE, 0.1855);      /* share of an epilogue that a deferred store hides */
COST(DRIFT_SHARE, 0.28);           /* share hidden between shallow tiles, as two warpgroups drift apart */
COST(DRIFT_STEPS, 5);              /* steps of a tile from which the ring keeps them together */
COST(SPLIT, 264.9);                /* clocks: split-K's cluster barrier */
COST(SPLIT_PER_KIB, 34.69);        /* clocks: its sums cross distributed shared memory */
COST(SPLIT_PER_BLOCK, 38.45);      /* clocks for each block of its cluster */
COST(STREAM, 1596);                /* clocks: stream-K's atomic on a tile's counter */
COST(STREAM_UNCUT, 640.4);         /* clocks: its bookkeeping, where it cuts no tile */
COST(STREAM_STAGE, 100.1);         /* clocks for each stage, which drains before the gather */
COST(STREAM_PER_KIB, 54.44);       /* clocks to write a part of a tile */
COST(PART, 1161);                  /* clocks: the latency of reading another unit's part */
COST(PART_PER_KIB, 26.59);         /* clocks more for that part's bytes */
COST(PREFETCH_PER_LINE, 0.002623); /* microseconds saved by a line prefetched to L2 during the last launch */
COST(EARLY_PER_LINE, 0.001206);    /* microseconds saved by a line loaded to a stage during the last launch */
COST(EARLY_SHARED_PER_LINE, 0.0003262); /* microseconds instead, if other blocks load that line too */
COST(HEAD_START_SLICED, 0.1892);        /* share of that which slices keep: memory idles in the reduction */
COST(HEAD_START_STREAM, 0.0404);        /* share that stream-K keeps: memory idles during the gather */
COST(DOUBLE_PER_BOX, 110.6); /* clocks for the producer to issue a box, beside warps that multiply f64 */
COST(DOUBLE_STORE_PER_KIB, 12.52); /* clocks more for f64 results, which no multiply overlaps */
COST(DOUBLE_STORE_ODD, 81.19);     /* clocks more again, where rows do not start on 16 bytes */
COST(IDLE_SMS_MICROSECONDS,
     1.432); /* for a whole GPU of idle SMs, if the kernel before allows no head start */

COST(ZEROS_PER_LINE, 6.717);  /* clocks for TMA to complete a line of a box with zeros, past the end of k */
COST(RAGGED_PER_LINE, 1.897); /* the same, past the last row of an operand that is not k-major */

/* Shallow and thin products of narrow types spend much of their time on that. */
static void add_zeros(const struct arrangement *a, const struct input *input, int tile_rows,
                      struct tile_load *load)
{
    const int tile_k = a->geometry.tile_k;
    const double rows = (double)smaller(tile_rows, input->rows),
                 lines = input->k_major ? rows : ceil(rows / tile_k) * tile_k;
    load->fill += lines * (a->schedule.steps - (double)a->k / tile_k) / a->schedule.steps * K(ZEROS_PER_LINE);
    if (!input->k_major && input->rows % tile_k)
        load->fill += tile_k * K(RAGGED_PER_LINE) / (double)divide_up(input->rows, tile_rows);
}

static struct step_cost wgmma_step(const struct arrangement *a, double stage_bytes)
{
    const struct kernel_spec *spec = &a->spec;
    const struct geometry *g = &a->geometry;
    const double instructions = spec->tile_m / 64.0 * (g->parts > 1 ? 12 : 4) * spec->tile_n / g->chunk_n;
    struct step_cost step = {.multiply = instructions * g->chunk_n / 2,
                             .shared_bytes =
                                 stage_bytes + instructions * 32 * (64 * !spec->raw + g->chunk_n)};
    if (spec->raw)
        step.shared_bytes += spec->tile_m * LINE_BYTES * K(RAW_SHARED);
    step.busy = overlap(step.multiply * (1 + g->promotes * K(PROMOTION)),
                        step.shared_bytes / 1024 * K(SHARED_PER_KIB));
    const double own = step.busy * 4 / g->warps_m; /* one warpgroup's */
    step.latency = g->promotes ? own + K(PROMOTION_LATENCY) * (1 + spec->tile_n / 64.0)
                               : K(STEP_LEAST) + own * K(LONE_WARPGROUP);
    return step;
}

static void add_raw(const struct arrangement *a, struct step_cost *step)
{
    const struct geometry *g = &a->geometry;
    const double split = g->warps_m * (a->spec.tf32 ? K(RAW_TF32_PER_WARP) : K(RAW_PER_WARP));
    const int boxes = a->x.k_major ? 1 : a->spec.tile_m / a->x.tile_k;
    step->busy =
        overlap(step->busy, split) + split * (g->reads_ahead ? K(RAW_EXPOSED_AHEAD) : K(RAW_EXPOSED));
    step->latency = overlap(step->latency + (a->spec.tf32 ? K(RAW_TF32_LATENCY) : K(RAW_LATENCY)),
                            boxes * K(RAW_PER_BOX));
    /* From here on, only the power limit reads this. */
    step->multiply += g->promotes * g->warps_m * K(RAW_ENERGY);
}

static double gather_clocks(const struct arrangement *a, const struct block_work *work)
{
    const struct schedule *s = &a->schedule;
    const double kib = a->spec.tile_m * a->spec.tile_n / 1024.0 * a->geometry.sum_bytes,
                 inside = work->x.inside;
    if (a->spec.split > 1)
        return K(SPLIT) +
               (kib * K(SPLIT_PER_KIB) + a->spec.split * K(SPLIT_PER_BLOCK)) * (double)work->together;
    if (!cuts_tiles(s))
        return a->spec.stream_k * K(STREAM_UNCUT);
    const double others =
        (double)divide_up(s->sharing_units, s->shared_tiles) - (s->sharing_units % s->shared_tiles == 0);
    return K(STREAM) + a->spec.stages * K(STREAM_STAGE) + kib * inside * K(STREAM_PER_KIB) +
           others * (K(PART) + kib * inside * K(PART_PER_KIB));
}

static double hidden_epilogue_share(const struct arrangement *a, double tile_steps)
{
    const int deferred = a->geometry.deferred_columns;
    if (!a->out_mapped)
        return 0;
    if (deferred && (int64_t)tile_steps >= DEFERRED_STEPS_NEEDED(deferred))
        return K(DEFERRED_SHARE);
    return a->geometry.warps_m > 4 ? K(DRIFT_SHARE) * fmax(0, 1 - tile_steps / K(DRIFT_STEPS)) : 0;
}

static double head_start_microseconds(const struct arrangement *a)
{
    enum { GAP_LINES = 768 }; /* that a block can load in the time between two launches */
    const struct kernel_spec *spec = &a->spec;
    if (!a->trigger_steps && (spec->blocks_per_sm > 1 || !arrangement_fills_gpu(a)))
        return 0;
    const int64_t steps = a->schedule.steps / a->schedule.slices / spec->split;
    const int early_rows = (a->early == EARLY_X) * spec->tile_m + (a->early == EARLY_Y) * spec->tile_n;
    const bool early_shared = !(a->early == EARLY_X ? a->x.read_once : a->y.read_once);
    const double saved = (double)smaller(early_rows * smaller(spec->stages, steps), GAP_LINES) *
                             (early_shared ? K(EARLY_SHARED_PER_LINE) : K(EARLY_PER_LINE)) +
                         a->prefetched_lines * K(PREFETCH_PER_LINE);
    return saved * (a->schedule.slices > 1     ? K(HEAD_START_SLICED)
                    : a->schedule.shared_tiles ? K(HEAD_START_STREAM)
                                               : 1);
}

/* In a real program, the kernel before is seldom one of ours. Weights then arrive no faster than the busy SMs
 * can take them, which surveys of products back to back do not show. */
static double idle_sms_microseconds(const struct arrangement *a, const struct block_work *work)
{
    enum { STEPS_TO_MATTER = 32 };
    const double busy = (double)arrangement_blocks(a) / (double)smaller(a->gpu->sm_count, a->max_blocks);
    const double megabytes =
        (a->x.read_once * input_bytes(&a->x) + a->y.read_once * input_bytes(&a->y)) / 1e6;
    return K(IDLE_SMS_MICROSECONDS) * fmax(0, 0.9 - busy) * fmin(1, work->tile_steps / STEPS_TO_MATTER) *
           fmin(1, megabytes / 16);
}

/* An operand that is not k-major takes a box for each 128 bytes of rows, and one thread issues them all. */
static void add_doubles(const struct arrangement *a, struct block_work *work)
{
    const int tile_k = a->geometry.tile_k;
    const int64_t boxes = (a->x.k_major ? 1 : divide_up(smaller(a->spec.tile_m, a->x.rows), tile_k)) +
                          (a->y.k_major ? 1 : divide_up(smaller(a->spec.tile_n, a->y.rows), tile_k));
    work->step.latency = overlap(work->step.latency, (double)boxes * K(DOUBLE_PER_BOX));
    /* With k under half a step, large products were measured to lose as much as by odd rows. */
    const int slowdowns = (a->y.rows * a->geometry.sum_bytes % 16 != 0) + (2 * a->k < tile_k);
    work->store += stored_kib(a) * (K(DOUBLE_STORE_PER_KIB) + slowdowns * K(DOUBLE_STORE_ODD));
}

void sm90_cost(const struct arrangement *a, struct block_work *work)
{
    const bool wgmma = dtype_bytes(a->geometry.stored) <= 4;
    work->step = wgmma ? wgmma_step(a, work->x.bytes + work->y.bytes) : cost_mma_step(a, work, 1);
    if (a->spec.raw)
        add_raw(a, &work->step);
    if (!wgmma)
        add_doubles(a, work);
    if (dtype_bytes(a->spec.input) <= 2) {
        add_zeros(a, &a->x, a->spec.tile_m, &work->x);
        add_zeros(a, &a->y, a->spec.tile_n, &work->y);
    }
    cost_add_ring(a, work);
    if (a->out_mapped)
        work->store = stored_kib(a) * (K(STRIPS_PER_KIB) + K(EXTRA_STRIP_PER_KIB) * extra_strips(a));
    else if (!a->spec.direct)
        work->store = K(ROWS) + stored_kib(a) * K(ROWS_PER_KIB);
    work->hidden_share = hidden_epilogue_share(a, work->tile_steps);
    work->gather = gather_clocks(a, work);
    work->launch_microseconds += idle_sms_microseconds(a, work) + a->spec.raw * K(RAW_MICROSECONDS);
    work->head_start_microseconds = head_start_microseconds(a);
}
