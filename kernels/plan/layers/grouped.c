/* Chooses a grouped product's kernel without knowing the sizes of the groups. A kernel is priced as its dense
 * twin on a batch of equal groups, each with as many tiles as a group is expected to fill. */
#include "kernels/plan/layers/grouped.h"

#include <math.h>

#include "kernels/common/groups.h"
#include "kernels/families/table.h"
#include "kernels/plan/arrange.h"
#include "proto/error.h"

/* Shares more than the dense twin's price, from races on an H200. Blocks in a fixed order drift apart, so a
 * group's second tile reads some weights again. And with a few rows in a group, a swapped kernel never lost.
 */
static const double FURTHER_SLOT = 0.25, TOO_TALL = 0.2, FEW_ROWS = 5;

/* For packed weights, whose speed follows from how many blocks share an SM; also from races on an H200.
 * Blocks start while the launch before still holds SMs, and so fill some SMs while others idle. STACKED is
 * the share of the way from an even spread to the fewest SMs, which replaces the dense price's own term for
 * clusters. With split-K each possible tile takes blocks, at BLOCK_MICROSECONDS for each block on an SM. */
static const double STACKED = 0.4, DENSE_STACKING = 0.055, BLOCK_MICROSECONDS = 0.3;

struct search {
    const struct problem *problem;
    const struct gpu *gpu;
    const struct preference *wanted;
    int64_t active; /* groups that are not empty, if rows fall at random */
    int64_t spread; /* by about which that number varies between routings */
    double mean;    /* rows, or k, of one of those */
    struct arrangement best;
    double least;
    const char *refusal;
};

static double packed_microseconds(const struct search *search, const struct arrangement *even)
{
    const struct kernel_spec *spec = &even->spec;
    const int resident = geometry_resident_blocks(&even->geometry, search->gpu),
              cluster = even->geometry.cluster;
    struct gpu few = *search->gpu;
    struct arrangement stacked;
    few.sm_count =
        (int)smaller(few.sm_count, round_up(divide_up(arrangement_blocks(even), resident), cluster));
    few.active_clusters[cluster] = (int)smaller(few.active_clusters[cluster], few.sm_count / cluster);
    if (arrange(even->problem, &few, spec, &(struct preference){.max_sms = search->wanted->max_sms},
                &stacked))
        stacked = *even;
    const double microseconds = (1 - STACKED) * choose_estimate(even) + STACKED * choose_estimate(&stacked);
    if (spec->split == 1)
        return microseconds;
    const struct problem *problem = search->problem;
    const double slots =
        group_slots_max((int)problem->m, (int)problem->batch, (unsigned)spec_slot_rows(spec));
    const double blocks = slots * (double)divide_up(problem->n, spec->tile_m) * spec->split;
    return microseconds * (1 - DENSE_STACKING * (resident - 1)) +
           BLOCK_MICROSECONDS * blocks / search->gpu->sm_count;
}

static double batch_microseconds(const struct search *search, const struct kernel_spec *spec, int64_t extent)
{
    struct problem batch = *search->problem;
    struct kernel_spec twin = *spec;
    struct arrangement a;
    twin.grouping = batch.grouping = GEMMD_GROUP_NONE;
    batch.op = batch.gate ? OP_GATED : OP_GEMM;
    if (spec->grouping == GEMMD_GROUP_K) {
        batch.k = extent;
    } else {
        batch.m = extent;
        batch.batch = search->active;
    }
    for (enum operand_id id = OPERAND_A; id <= OPERAND_D; id++)
        if (!batch.operands[id].batch_stride) /* only its alignment counts */
            batch.operands[id].batch_stride = LINE_BYTES;
    const struct preference whole = {.max_sms = search->wanted->max_sms};
    if (arrange(&batch, search->gpu, &twin, &whole, &a))
        return INFINITY;
    return spec->weights ? packed_microseconds(search, &a) : choose_estimate(&a);
}

/* Routers favour some experts, so sizes are taken to be spread exponentially. A group then fills about one
 * tile that is much taller than the mean, and else half a tile more than its rows need. Packed weights are
 * cheap to read again, and are priced halfway between that and an even routing. */
static double expected_microseconds(const struct search *search, const struct kernel_spec *spec)
{
    if (spec->grouping == GEMMD_GROUP_K) {
        const int step = spec_geometry(spec).tile_k;
        return batch_microseconds(search, spec, search->problem->k / search->problem->batch + step / 2);
    }
    const int64_t rows = spec_slot_rows(spec);
    const double skewed = 1 / -expm1((double)-rows / search->mean),
                 even = fmax(1, search->mean / (double)rows + 0.5);
    const double slots =
        fmin(spec->weights ? (skewed + even) / 2 : skewed, (double)divide_up(search->problem->m, rows));
    const int64_t fewer = (int64_t)slots;
    const double low = batch_microseconds(search, spec, fewer * rows), share = slots - (double)fewer;
    const double high = share < 0.01 ? low : batch_microseconds(search, spec, (fewer + 1) * rows);
    const bool too_tall = search->mean <= FEW_ROWS && !spec->swapped;
    const double rereading = spec->weights ? 0 : FURTHER_SLOT * fmin(slots - 1, 1);
    return ((1 - share) * low + share * high) * (1 + rereading + too_tall * TOO_TALL);
}

/* With packed weights a wave takes its time however few tiles it has, so one more group can cost much. */
static double mean_microseconds(const struct search *search, const struct kernel_spec *spec)
{
    const double likeliest = expected_microseconds(search, spec);
    if (!spec->weights || !search->spread)
        return likeliest;
    struct search fewer = *search, more = *search;
    fewer.active -= search->spread, more.active += search->spread;
    return (expected_microseconds(&fewer, spec) + likeliest + expected_microseconds(&more, spec)) / 3;
}

static void consider(const struct kernel_spec *spec, void *context)
{
    struct search *search = context;
    struct arrangement a;
    const char *refusal = arrange(search->problem, search->gpu, spec, search->wanted, &a);
    if (refusal) {
        search->refusal = refusal;
        return;
    }
    const double microseconds = mean_microseconds(search, spec);
    if (!search->best.problem || microseconds < search->least) {
        search->least = microseconds;
        search->best = a;
    }
}

/* Narrow shapes are stretched to a problem's m, so they are listed for several sizes of a group. */
static void consider_shapes(struct search *search)
{
    struct problem group = *search->problem;
    if (group.grouping == GEMMD_GROUP_K) {
        shapes_for_problem(&group, search->gpu, consider, search);
        return;
    }
    for (group.m = 8; (double)group.m < search->mean;)
        group.m *= 2;
    for (const int64_t most = 4 * group.m; group.m <= most; group.m *= 2) {
        shapes_for_problem(&group, search->gpu, consider, search);
        if (group.m >= smaller(search->problem->m, 128))
            break;
    }
}

gemmd_status grouped_choose(const struct problem *problem, const struct gpu *gpu,
                            const struct preference *wanted, struct arrangement *chosen, double *microseconds)
{
    const double groups = (double)problem->batch, extent = (double)grouped_extent(problem);
    struct search search = {problem, gpu, wanted, .refusal = "there is none for its types"};
    const double chosen_together =
        fmax(1, fmin((double)problem->top_k, groups)); /* a token's experts differ */
    const double empty = pow(1 - chosen_together / groups, extent / chosen_together);
    search.active = larger(1, llround(groups * (1 - empty)));
    if (extent > chosen_together)
        search.spread = smaller(search.active - 1, llround(0.8 * sqrt((double)search.active * empty)));
    search.mean = extent / (double)search.active;
    if (wanted->kernel[0]) {
        struct kernel_spec spec;
        TRY(spec_parse(wanted->kernel, &spec));
        consider(&spec, &search);
    } else {
        consider_shapes(&search);
    }
    if (!search.best.problem)
        return FAIL(GEMMD_ERROR_UNSUPPORTED, "%s cannot run this grouped product: %s",
                    wanted->kernel[0] ? wanted->kernel : "the last kernel tried", search.refusal);
    *chosen = search.best;
    *microseconds = search.least;
    return GEMMD_OK;
}
