/* How long the whole GPU takes over a product's traffic, and to supply its energy at the power limit. */
#include "kernels/plan/arithmetic.h"
#include "kernels/plan/cost_parts.h"

/* Rates of the whole GPU are those of an H100. */
static const double FITTED_SMS = 132, FITTED_MEMORY_GBS = 3352;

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
    const bool cut_evenly = cuts_tiles(s) && scattered == 0;
    const double apart = scattered * K(OUT_OF_STEP) + split_shared * K(SPLIT_APART) +
                         cut_evenly * (double)s->shared_tiles / s->tiles * K(PARTS_APART);
    traffic->requested += megabytes * readers * feed->spread * (1 + apart);
    traffic->l2 += megabytes * readers * feed->spread * unmerged;

    /* An operand is read again by each band, or by each scattered tile, if it has left L2 by then. */
    const double inputs_in_l2s = (source_bytes(a, &a->x) + source_bytes(a, &a->y)) / (double)a->gpu->l2_bytes;
    const double crowding = fmin(1, inputs_in_l2s / (double)a->problem->batch / s->slices * K(CROWDING));
    const double again = (along ? (double)divide_up(s->tiles_across, s->band) - 1 : 0) * K(REREAD) +
                         scattered * (readers - 1) * K(SCATTERED);
    /* Memory is slower for a block that reads short runs of it. A repack leaves its last writes in L2. */
    const double run_bytes = feed->bytes / a->geometry.tile_k;
    const double waste = source->k_major ? 0 : K(SHORT_RUNS) * 128 / run_bytes;
    const double warm = source->repacked ? fmin(1, K(LEFT_IN_L2) / inputs_in_l2s) : 0;
    /* Some lines that two SMs ask for at once are read for each. */
    const double twice = (readers > 1) * K(SECOND_READER);
    traffic->read += source_bytes(a, source) / 1e6 * (1 + crowding * crowding * again + twice + waste - warm);
}

/* What a megabyte of results costs beyond the memory's rate: few warps keep few stores in flight, and some
 * stores fill only parts of lines. */
static double extra_write_microseconds(const struct arrangement *a)
{
    const double direct = K(DIRECT_PER_MB) * 2 / dtype_bytes(a->spec.output);
    const double strips =
        K(ONE_WARPGROUP_PER_MB) * 4 / a->geometry.warps_m + (extra_strips(a) > 1) * K(NARROWEST_PER_MB);
    const double method = a->spec.direct ? direct : a->out_mapped ? strips : K(ROWS_PER_MB);
    return method +
           crooked_output_share(a) * (K(CROOKED_PER_MB) + extra_strips(a) * K(CROOKED_NARROW_PER_MB));
}

static double memory_microseconds(const struct arrangement *a, const struct traffic *traffic)
{
    const struct schedule *s = &a->schedule;
    const double rate = a->gpu->memory_gbs ? a->gpu->memory_gbs / FITTED_MEMORY_GBS : 1;
    const double reached = rate > 1 ? 1 + (rate - 1) * K(FASTER_MEMORY_SHARE) : rate;
    /* Memory idles while the blocks that have one tile more than the others finish, unless nearly all do. */
    const double waves = (double)s->tiles / (double)smaller(s->units, arrangement_capacity(a));
    const double straggling = cuts_tiles(s) ? 0 : fmax(0, ceil(waves) / waves - 1 - K(STRAGGLING_FREE));
    /* Launches that are admitted early read slowly once they have more blocks than there are SMs. */
    const bool jostles = a->admission_steps && blocks_for_each_sm(a) > 1;
    return (traffic->read * K(READ_PER_MB) + traffic->written * K(WRITE_PER_MB)) / reached *
               (1 + straggling * K(STRAGGLING) + jostles * K(JOSTLING)) +
           traffic->written * extra_write_microseconds(a);
}

static double power_microseconds(const struct arrangement *a, const struct block_work *work,
                                 const struct traffic *traffic)
{
    const struct schedule *s = &a->schedule;
    const double million_steps =
        (double)s->tiles / s->slices * s->steps * a->spec.cluster_m * a->spec.cluster_n / 1e6;
    const double inside = work->x.inside * work->y.inside, active = inside + (1 - inside) * K(POWER_PADDING);
    return million_steps * active *
               (work->step.multiply * K(POWER_MULTIPLY) + work->step.shared_bytes * K(POWER_SHARED_PER_MB)) +
           traffic->l2 * K(POWER_L2_PER_MB) + (traffic->read + traffic->written) * K(POWER_MEMORY_PER_MB);
}

double cost_gpu_microseconds(const struct arrangement *a, const struct block_work *work)
{
    const struct schedule *s = &a->schedule;
    struct traffic traffic = {.written =
                                  s->slices > 1 ? 0 : result_count(a) * dtype_bytes(a->spec.output) / 1e6};
    add_traffic(a, &a->x, &work->x, &traffic);
    add_traffic(a, &a->y, &work->y, &traffic);
    /* SMs share ports to L2 in groups. A launch after a crowded one fills some groups and not others. */
    const double idle =
        arrangement_is_crowded(a) ? fmax(0, (double)arrangement_capacity(a) / s->units - 1) : 0;
    /* Large split-K clusters fill whole groups with blocks that ask for different lines. */
    const double packed = (a->spec.split > 2) * K(PACKED_PER_MB) * (1 + idle);
    const double l2 = traffic.l2 * K(L2_PER_MB) * (1 + idle * K(CLUMPING)) +
                      traffic.requested * (K(REQUESTED_PER_MB) + packed) +
                      traffic.written * K(L2_WRITE_PER_MB);
    return overlap(memory_microseconds(a, &traffic) * (1 + idle * K(CLUMPED_MEMORY)),
                   overlap(l2, power_microseconds(a, work, &traffic)) * FITTED_SMS / a->gpu->sm_count);
}
