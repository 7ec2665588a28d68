/* A product takes about as long as the worst of four things: its busiest SM, the traffic from L2, the traffic
 * from memory, and the energy that all of those draw from a GPU that is at its power limit. */
#include "kernels/plan/cost.h"

#include "kernels/plan/arithmetic.h"
#include "kernels/plan/cost_parts.h"
#include "kernels/plan/shapes.h"

#ifdef COST_FITTING
double cost_constants[] = {COST_CONSTANTS(COST_VALUE)};
#endif

/* What the loads that overlap the previous launch save. */
static double head_start_microseconds(const struct arrangement *a)
{
    enum { GAP_LINES = 768 }; /* that a block can load in the time between two launches */
    const struct kernel_spec *spec = &a->spec;
    if (!a->admission_steps && (spec->blocks_per_sm > 1 || !arrangement_is_crowded(a)))
        return 0;
    const int64_t steps = a->schedule.steps / a->schedule.slices / spec->split;
    const int early_rows = (a->early == EARLY_X) * spec->tile_m + (a->early == EARLY_Y) * spec->tile_n;
    const bool early_shared = !(a->early == EARLY_X ? a->x.read_once : a->y.read_once);
    const double saved = (double)smaller(early_rows * smaller(spec->stages, steps), GAP_LINES) *
                             (early_shared ? K(EARLY_SHARED_PER_LINE) : K(EARLY_PER_LINE)) +
                         a->prefetched_lines * K(PREFETCH_PER_LINE);
    /* Dividing k ends each launch with sums that leave memory idle all the same. */
    return saved * (a->schedule.slices > 1     ? K(HEAD_START_SLICED)
                    : a->schedule.shared_tiles ? K(HEAD_START_STREAM)
                                               : 1);
}

static double launch_microseconds(const struct arrangement *a)
{
    const double alone = a->spec.family == FAMILY_SKINNY ? K(SKINNY_MICROSECONDS) : K(LAUNCH_MICROSECONDS);
    const double crowded = K(CROWDED_MICROSECONDS) + (a->geometry.cluster > 1) * K(CLUSTER_MICROSECONDS) +
                           (a->x.read_once || a->y.read_once) * K(STREAMING_MICROSECONDS);
    return alone + arrangement_is_crowded(a) * crowded +
           (double)arrangement_blocks(a) * K(BLOCK_MICROSECONDS);
}

static double product_microseconds(const struct arrangement *a)
{
    const struct block_work work = cost_block_work(a);
    const double sm = cost_sm_microseconds(a, &work), gpu = cost_gpu_microseconds(a, &work);
    const double blocks = blocks_for_each_sm(a), gpu_share = gpu / (sm + gpu);
    /* A product that waits for its SMs, not for its loads, gains little from loading early. */
    const double head_start = head_start_microseconds(a) *
                              (fmin(1, blocks) * K(HEAD_START_OF_SMS) + gpu_share * K(HEAD_START_OF_GPU));
    const double stage_kib = (work.x.bytes * work.x.inside + work.y.bytes * work.y.inside) / 1024;
    /* The last loads and the last epilogue overlap nothing. */
    const double tail = (stage_kib * K(TAIL_PER_KIB) + gpu_share * (stage_kib * K(QUEUED_TAIL_PER_KIB) +
                                                                    work.epilogue * K(LAST_EPILOGUE))) /
                        K(CLOCKS_PER_MICROSECOND);
    /* An SM's work hides the better behind the traffic, the less there is of it. */
    const double exposed = K(UNHIDDEN) + K(UNHIDDEN_SM) * fmin(1, sm / gpu);
    const double unhidden = fmin(sm, gpu) * (exposed + (blocks > 1) * K(UNHIDDEN_STACKED));
    return launch_microseconds(a) - head_start + tail + overlap(sm, gpu) + unhidden;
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

static double reduction_microseconds(const struct arrangement *a)
{
    const double millions = result_count(a) / 1e6,
                 megabytes = millions * a->schedule.slices * dtype_bytes(a->spec.output);
    const double room = a->geometry.moves_registers ? 0 : spec_spare_shared_bytes(&a->geometry, a->gpu);
    const double piled = arrangement_is_crowded(a) * fmax(0, 1 - room / REDUCTION_SHARED_BYTES);
    return K(REDUCE_MICROSECONDS) + millions * K(REDUCE_PER_MILLION) + megabytes * K(REDUCE_PER_MB) +
           piled * (K(PILED_MICROSECONDS) + megabytes * K(PILED_PER_MB));
}

double cost_microseconds(const struct arrangement *a)
{
    double time = product_microseconds(a);
    if (a->x.repacked || a->y.repacked)
        time += K(REPACK_MICROSECONDS) + repack_microseconds(a, &a->x) + repack_microseconds(a, &a->y);
    if (a->geometry.form == FORM_SPLIT)
        time += K(FALLBACK_MICROSECONDS);
    if (a->schedule.slices > 1)
        time += reduction_microseconds(a);
    return time;
}
