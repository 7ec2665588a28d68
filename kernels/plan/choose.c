/* Choosing arranges every offered spec, whole and in slices, and takes the one with the least estimate.
 * Laying out then passes that arrangement through the composites to its family, which each add their
 * launches. */
#include <stdio.h>
#include <string.h>

#include "kernels/core/name.h"
#include "kernels/families/helpers/helpers.h"
#include "kernels/families/retrace/retrace.h"
#include "kernels/families/table.h"
#include "kernels/plan/arrange.h"
#include "kernels/plan/composite/composite.h"
#include "kernels/plan/cost/parts.h"
#include "proto/error.h"

/* Outermost first. */
static const struct composite *const composites[] = {&via_s8_composite, &slices_composite,
                                                     &split_f32_composite, &repack_composite, NULL};

static const struct preference no_preference;

double choose_estimate(const struct arrangement *a)
{
    /* By way of s8 the native kernel seldom runs, but the quickest should still be chosen. */
    double microseconds = cost_microseconds(a) * (a->spec.via == GEMMD_S8 ? 0.01 : 1);
    for (const struct composite *const *each = composites; *each; each++)
        if ((*each)->applies(a))
            microseconds += (*each)->microseconds(a);
    return microseconds;
}

/* Stream-K cuts k by the count of tiles. With packed weights and one tile for all of A's rows, the cuts are
 * the same at any m for equal tiles of weights and as many units. Otherwise this is 0. */
static uint64_t stream_k_cuts(const struct arrangement *a)
{
    const bool regular = a->spec.weights && a->spec.swapped && a->y.rows <= a->spec.tile_n &&
                         a->problem->batch == 1 && a->schedule.sharing_units < 1 << 11;
    return regular ? (uint64_t)(a->spec.tile_m * a->spec.cluster_m / 64) << 11 | a->schedule.sharing_units
                   : 0;
}

/* An element's sum depends on how k is cut and which instruction adds each piece, not on the tile's size. */
static uint64_t summation_of(const struct arrangement *a)
{
    const uint64_t cuts = a->spec.stream_k ? stream_k_cuts(a) : 0;
    if ((a->spec.stream_k && !cuts) || a->spec.via) /* by way of s8, the guard judges whole tiles */
        return 0;
    uint64_t family = 0; /* among those that multiply, which are far fewer than the 31 that fit */
    for (const struct family *const *each = families; *each != a->spec.family; each++)
        family += (*each)->add_launch != NULL;
    const uint64_t parts = (uint64_t)a->geometry.warps_k * a->geometry.threads_k * a->spec.split;
    const uint64_t kind = 1 + family * 4 + a->spec.swapped * UINT64_C(2) + (a->spec.tf32 || a->spec.widens);
    const bool half_steps =
        (a->geometry.chunk_k && a->geometry.chunk_k < a->geometry.tile_k) ||
        (a->schedule.slices > 1 && a->geometry.tile_k * dtype_bytes(a->geometry.stored) < LINE_BYTES);
    return kind | (uint64_t)half_steps << 7 | parts << 8 | (uint64_t)a->schedule.slices << 16 | cuts << 48;
}

static bool is_listed(const struct preference *wanted, const struct kernel_spec *spec)
{
    char name[KERNEL_NAME_MAX];
    spec_name(spec, name);
    for (int i = 0; i < wanted->kernel_count; i++)
        if (strcmp(name, wanted->kernels[i]) == 0)
            return true;
    return false;
}

/* A kernel for packed weights that reads another type than A's has A quantised first. */
static bool copies_an_operand(const struct arrangement *a)
{
    return a->x.repacked || a->y.repacked || a->spec.via ||
           (a->spec.weights && a->geometry.stored != a->spec.input);
}

struct search {
    const struct problem *problem;
    const struct gpu *gpu;
    const struct preference *wanted;
    candidate_visitor *visit; /* NULL when only the best is sought */
    void *context;
    struct arrangement best;
    double least;
    const char *refusal;
};

static const char *arrange_within(const struct search *search, const struct kernel_spec *spec,
                                  const struct preference *wanted, struct arrangement *a)
{
    const int needed = slices_needed(search->problem, spec);
    struct preference enough = *wanted;
    enough.slices = (int)larger(wanted->slices, needed);
    struct kernel_spec used = enough.slices > 1 ? slices_spec(spec, search->gpu) : *spec;
    used.stream_k &= needed == 1; /* it takes no slices, so its data-parallel twin serves */
    const char *refusal = arrange(search->problem, search->gpu, &used, &enough, a);
    for (const struct composite *const *each = composites; *each && !refusal; each++)
        if ((*each)->why_wrong_for_problem && (*each)->applies(a))
            refusal = (*each)->why_wrong_for_problem(a);
    if (!refusal && wanted->no_copies && copies_an_operand(a))
        return "it would copy A or B, which was ruled out";
    if (!refusal && wanted->summation && summation_of(a) != wanted->summation)
        return "it adds the terms in another order";
    if (!refusal && wanted->kernel_count && !is_listed(wanted, &a->spec))
        return "it is not among the kernels that were built";
    return refusal;
}

static struct candidate candidate_of(const struct arrangement *a, const struct preference *wanted)
{
    struct candidate candidate = {*wanted, choose_estimate(a), summation_of(a)};
    candidate.choice.slices = (int)smaller(a->schedule.slices, CHOICE_SLICES_MAX);
    candidate.choice.raster = a->schedule.along_m ? GEMMD_RASTER_ALONG_M : GEMMD_RASTER_ALONG_N;
    candidate.choice.swizzle = (int)a->schedule.band;
    spec_name(&a->spec, candidate.choice.kernel);
    return candidate;
}

static void consider(struct search *search, const struct kernel_spec *spec, int slices)
{
    struct preference wanted = *search->wanted;
    wanted.slices = slices;
    struct arrangement a;
    const char *refusal = arrange_within(search, spec, &wanted, &a);
    if (search->visit) {
        struct candidate candidate =
            refusal ? (struct candidate){.choice = wanted} : candidate_of(&a, &wanted);
        spec_name(&a.spec, candidate.choice.kernel);
        search->visit(&candidate, refusal, search->context);
    } else if (refusal) {
        search->refusal = refusal;
    } else {
        const double microseconds = choose_estimate(&a);
        if (microseconds < search->least) {
            search->least = microseconds;
            search->best = a;
        }
    }
}

/* Sets up to two counts that are worth weighing. */
static void useful_slices(const struct search *search, const struct kernel_spec *spec, int counts[2])
{
    const struct preference whole = {.max_sms = search->wanted->max_sms};
    struct arrangement a;
    const bool divides_by_itself = spec->weights && !spec->grouping; /* its family has shapes that do */
    if (divides_by_itself || spec->stream_k || spec->pingpong || spec->split > 1 || spec->via ||
        arrange_within(search, spec, &whole, &a))
        return;
    const int useful = (int)smaller(CHOICE_SLICES_MAX, slices_useful(&a));
    const int other = spec->family->other_slices ? spec->family->other_slices(&a) : 1;
    counts[0] = useful > (int)a.schedule.slices ? useful : 1;
    counts[1] = other != useful ? (int)smaller(CHOICE_SLICES_MAX, other) : 1;
}

static void consider_spec(const struct kernel_spec *spec, void *context)
{
    struct search *search = context;
    if (spec->stream_k && !search->wanted->kernel_count && slices_needed(search->problem, spec) > 1)
        return;
    const int fixed =
        search->wanted->summation ? (int)(uint32_t)(search->wanted->summation >> 16) : search->wanted->slices;
    if (fixed <= 1)
        consider(search, spec, 1);
    int counts[2] = {fixed, 1};
    if (!fixed)
        useful_slices(search, spec, counts);
    for (int i = 0; i < 2; i++) {
        if (counts[i] <= 1)
            continue;
        const struct kernel_spec sliced =
            search->wanted->kernel_count ? *spec : slices_spec_beside_reduction(spec, search->gpu);
        consider(search, &sliced, counts[i]);
    }
}

static void search_all(struct search *search)
{
    if (search->wanted->kernel_count == 0)
        shapes_for_problem(search->problem, search->gpu, consider_spec, search);
    for (int i = 0; i < search->wanted->kernel_count; i++) {
        struct kernel_spec spec;
        if (spec_parse(search->wanted->kernels[i], &spec) == GEMMD_OK && spec_multiplies(&spec))
            consider_spec(&spec, search);
    }
}

/* With nothing to multiply, only the epilogue runs. */
static struct candidate trivial_candidate(const struct problem *problem, const struct preference *wanted)
{
    struct candidate candidate = {.choice = {.slices = 1, .max_sms = wanted->max_sms}};
    const struct kernel_spec spec = reduce_spec(problem, is_by_columns(problem));
    spec_name(&spec, candidate.choice.kernel);
    return candidate;
}

void planner_candidates(const struct problem *problem, const struct gpu *gpu, const struct preference *wanted,
                        candidate_visitor *visit, void *context)
{
    const struct problem product = symmetry_product(problem);
    problem = &product;
    struct search search = {problem, gpu, wanted ? wanted : &no_preference, .visit = visit,
                            .context = context};
    if (problem_uses(problem, OPERAND_A)) {
        search_all(&search);
    } else {
        const struct candidate candidate = trivial_candidate(problem, search.wanted);
        visit(&candidate, NULL, context);
    }
}

static gemmd_status check_wanted(const struct preference *wanted)
{
    if (wanted->slices < 0 || wanted->slices > CHOICE_SLICES_MAX)
        return FAIL(GEMMD_ERROR_LIMIT, "%d slices of k: the most is %d", wanted->slices, CHOICE_SLICES_MAX);
    if (wanted->swizzle < 0 || wanted->swizzle > CHOICE_SWIZZLE_MAX)
        return FAIL(GEMMD_ERROR_LIMIT, "a swizzle of %d tiles: the most is %d", wanted->swizzle,
                    CHOICE_SWIZZLE_MAX);
    if ((unsigned)wanted->raster > GEMMD_RASTER_ALONG_N)
        return FAIL(GEMMD_ERROR_INVALID, "unknown raster order %d", (int)wanted->raster);
    return GEMMD_OK;
}

gemmd_status choose_arrangement(const struct problem *problem, const struct gpu *gpu,
                                const struct preference *wanted, struct arrangement *chosen)
{
    struct search search = {
        problem, gpu, wanted ? wanted : &no_preference, .least = 1e300,
        .refusal = dtype_is_packed(problem->operands[OPERAND_B].type)
                       ? "quantised weights need a target from 8.0, or 7.5 for f16 with any but MXFP4"
                       : "there is none for its types"};
    TRY(check_wanted(search.wanted));
    if (search.wanted->kernel[0]) {
        struct kernel_spec spec;
        TRY(spec_parse(search.wanted->kernel, &spec));
        const char *refusal = arrange_within(&search, &spec, search.wanted, chosen);
        return refusal ? FAIL(GEMMD_ERROR_UNSUPPORTED, "%s cannot run this product: %s",
                              search.wanted->kernel, refusal)
                       : GEMMD_OK;
    }
    search_all(&search);
    *chosen = search.best;
    return search.best.problem
               ? GEMMD_OK
               : FAIL(GEMMD_ERROR_UNSUPPORTED, "no kernel can run this product; of the last one tried, %s",
                      search.refusal);
}

gemmd_status planner_choose(const struct problem *problem, const struct gpu *gpu,
                            const struct preference *wanted, struct candidate *chosen)
{
    const struct problem product = symmetry_product(problem);
    problem = &product;
    wanted = wanted ? wanted : &no_preference;
    if (!problem_uses(problem, OPERAND_A)) {
        *chosen = trivial_candidate(problem, wanted);
        return GEMMD_OK;
    }
    struct arrangement a;
    TRY(choose_arrangement(problem, gpu, wanted, &a));
    *chosen = candidate_of(&a, wanted);
    return GEMMD_OK;
}

gemmd_status choose_add_launches(struct builder builder, const struct arrangement *a)
{
    return composite_lay_out(composites, builder, a);
}

static gemmd_status lay_out_product(struct builder builder, const struct preference *wanted)
{
    const struct problem *problem = builder.problem;
    struct plan *plan = builder.plan;
    if (!problem_uses(problem, OPERAND_A)) {
        if (problem_uses(problem, OPERAND_D))
            reduce_add_launch(&builder, is_by_columns(problem), 0, (struct location){0});
        snprintf(plan->kernel, sizeof plan->kernel, "%s",
                 plan->launch_count ? plan->launches[0].kernel : "none");
        return GEMMD_OK;
    }
    struct arrangement a;
    TRY(choose_arrangement(problem, builder.gpu, wanted, &a));
    spec_name(&a.spec, plan->kernel);
    const char *refusal = wanted && wanted->retraced ? retrace_adopt(&a, plan->kernel) : NULL;
    if (refusal)
        return FAIL(GEMMD_ERROR_UNSUPPORTED, "%s cannot be retraced: %s", plan->kernel, refusal);
    return choose_add_launches(builder, &a);
}

/* The first pass is a problem of its own, with its own choice of kernel: see symmetry.h. */
static gemmd_status lay_out_symmetric(struct builder builder, const struct preference *wanted)
{
    const struct problem product = symmetry_product(builder.problem);
    struct builder first = builder;
    first.problem = &product;
    for (enum operand_id id = 0; id < OPERAND_COUNT; id++)
        first.operands[id] = builder.operands[symmetry_source(builder.problem, id)];
    if (symmetry_needs_buffer(builder.problem))
        first.operands[OPERAND_D] = builder_reserve(&builder, problem_operand_bytes(&product, OPERAND_D));
    TRY(lay_out_product(first, wanted));
    mirror_add_launch(builder, &product, first.operands[OPERAND_D]);
    return GEMMD_OK;
}

gemmd_status planner_lay_out(const struct problem *problem, const struct gpu *gpu,
                             const struct preference *wanted, struct plan *plan)
{
    struct builder builder =
        builder_start(plan, problem, gpu, max_blocks_for(gpu, wanted ? wanted->max_sms : 0));
    builder.static_schedule = wanted && wanted->static_schedule;
    return problem->symmetry && problem_uses(problem, OPERAND_D) ? lay_out_symmetric(builder, wanted)
                                                                 : lay_out_product(builder, wanted);
}
