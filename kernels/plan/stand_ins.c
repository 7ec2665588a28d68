#include "kernels/plan/stand_ins.h"

#include <string.h>
#include <sys/param.h>

#include "kernels/core/arrangement.h"
#include "kernels/core/name.h"
#include "kernels/families/table.h"
#include "proto/count.h"

/* How many times slower than the best a stand-in may be. A cover aims lower, so that it also serves the sizes
 * between its samples. */
enum { SLOWDOWN_MAX = 8, COVER_SLOWDOWN_MAX = 4 };
enum { TOKENS_MIN = 8, TOKENS_MAX = 8192 };

struct search {
    const struct problem *problem;
    const struct gpu *gpu;
    const struct best_plan *best;
    const char *const *names;
    int count;
    double least; /* microseconds to beat */
    struct plan *plan;
    bool found;
};

static bool launches_only(const struct plan *plan, const char *const *names, int count)
{
    uint32_t named = 0;
    for (uint32_t launch = 0; launch < plan->launch_count; launch++)
        for (int i = 0; i < count && named == launch; i++)
            named += strcmp(plan->launches[launch].kernel, names[i]) == 0;
    return named == plan->launch_count;
}

static void consider(const struct candidate *candidate, const char *refusal, void *context)
{
    struct search *search = context;
    struct plan plan;
    if (refusal || candidate->microseconds >= search->least ||
        planner_lay_out(search->problem, search->gpu, &candidate->choice, &plan) != GEMMD_OK ||
        plan.workspace_bytes > search->best->plan.workspace_bytes ||
        !launches_only(&plan, search->names, search->count))
        return;
    search->least = candidate->microseconds;
    search->found = true;
    *search->plan = plan;
    search->plan->workspace_bytes = search->best->plan.workspace_bytes;
}

bool stand_in_retrace(const struct problem *problem, const struct gpu *gpu, const struct best_plan *best,
                      struct plan *plan)
{
    struct preference wanted = best->candidate.choice;
    wanted.retraced = true;
    if (planner_lay_out(problem, gpu, &wanted, plan) != GEMMD_OK)
        return false;
    plan->workspace_bytes = best->plan.workspace_bytes;
    return true;
}

static bool find_within(struct search search, double slowdown)
{
    const struct candidate *best = &search.best->candidate;
    if (launches_only(&search.best->plan, search.names, search.count)) {
        *search.plan = search.best->plan;
        return true;
    }
    const struct preference wanted = {.max_sms = best->choice.max_sms,
                                      .no_copies = best->choice.no_copies,
                                      .summation = best->summation,
                                      .kernels = search.names,
                                      .kernel_count = search.count,
                                      .static_schedule = true /* the best plan may have no workspace */};
    search.least = slowdown * best->microseconds;
    if (wanted.summation && wanted.kernel_count)
        planner_candidates(search.problem, search.gpu, &wanted, consider, &search);
    return search.found || (stand_in_retrace(search.problem, search.gpu, search.best, search.plan) &&
                            launches_only(search.plan, search.names, search.count));
}

bool stand_in_find(const struct problem *problem, const struct gpu *gpu, const struct best_plan *best,
                   const char *const *names, int count, struct plan *plan)
{
    return find_within((struct search){problem, gpu, best, names, count, .plan = plan}, SLOWDOWN_MAX);
}

const char *const stand_ins_for_blas[] = {"portable_f64_f64_64x64x16_swap",
                                          "portable_f64_f64_64x64x16_swap_c_f64"};

bool stand_in_portable(const struct problem *problem, const struct gpu *gpu, const struct best_plan *best,
                       struct plan *plan)
{
    const struct problem product = symmetry_product(problem);
    struct kernel_spec spec = spec_for_problem(&portable_family, &product, is_by_columns(&product));
    struct preference wanted = {.max_sms = best->candidate.choice.max_sms, .slices = 1};
    spec.tile_m = spec.tile_n = 64;
    spec_name(&spec, wanted.kernel);
    if (planner_lay_out(problem, gpu, &wanted, plan) != GEMMD_OK)
        return false;
    plan->workspace_bytes = MAX(plan->workspace_bytes, best->plan.workspace_bytes);
    return true;
}

/* ---- Covers ----
 * The count of tokens is m, or n where the caller thinks in columns, as cuBLAS's callers do. */

/* A matrix whose lines keep their length keeps its pitch, and so its alignment. */
static bool resize(const struct problem *problem, int64_t m, int64_t n, int64_t k, struct problem *resized)
{
    *resized = *problem;
    resized->m = m;
    resized->n = n;
    resized->k = k;
    for (enum operand_id id = 0; id < OPERAND_COUNT; id++) {
        struct operand *operand = &resized->operands[id];
        operand->constant = false;
        problem_shape_operand(resized, id);
        if (operand->ld && operand_line_length(operand) != operand_line_length(&problem->operands[id]))
            operand->ld = operand_line_length(operand);
        if (operand->batch_stride)
            operand->batch_stride = operand_lines(operand) * operand->ld;
    }
    return problem_validate(resized) == GEMMD_OK;
}

static void add_name(struct cover *cover, const char *name)
{
    for (int i = 0; i < cover->count; i++)
        if (strcmp(cover->names[i], name) == 0)
            return;
    if (cover->count < COVER_MAX)
        memcpy(cover->names[cover->count++], name, strlen(name) + 1);
}

static bool is_covered(const struct cover *cover, struct search search, double slowdown)
{
    const char *names[COVER_MAX];
    for (int i = 0; i < cover->count; i++)
        names[i] = cover->names[i];
    search.names = names;
    search.count = cover->count;
    return find_within(search, slowdown);
}

/* Unless the cover serves the problem, adds a stand-in that retraces or is from `favoured`, or else the best
 * kernel. */
static void cover_problem(const struct problem *problem, const struct gpu *gpu, const struct cover *favoured,
                          struct cover *cover)
{
    struct best_plan best;
    struct plan plan;
    const struct search search = {problem, gpu, &best, .plan = &plan};
    const double slowdown = favoured->count ? SLOWDOWN_MAX : COVER_SLOWDOWN_MAX;
    if (planner_choose(problem, gpu, NULL, &best.candidate) != GEMMD_OK ||
        planner_lay_out(problem, gpu, &best.candidate.choice, &best.plan) != GEMMD_OK ||
        is_covered(cover, search, slowdown))
        return;
    const struct plan *added =
        stand_in_retrace(problem, gpu, &best, &plan) || is_covered(favoured, search, slowdown) ? &plan
                                                                                               : &best.plan;
    for (uint32_t launch = 0; launch < added->launch_count; launch++)
        add_name(cover, added->launches[launch].kernel);
}

/* Samples counts of tokens, `per_octave` to each doubling, against weights of `width` by k. */
static void cover_weights(const struct problem *problem, int64_t width, int64_t k, int per_octave,
                          const struct gpu *gpu, const struct cover *favoured, struct cover *cover)
{
    const bool in_n = is_by_columns(problem);
    for (int64_t octave = TOKENS_MIN; octave < TOKENS_MAX; octave *= 2)
        for (int64_t tokens = octave; tokens < 2 * octave; tokens += octave / per_octave) {
            struct problem sample;
            if (tokens % TOKENS_MIN == 0 &&
                resize(problem, in_n ? width : tokens, in_n ? tokens : width, k, &sample))
                cover_problem(&sample, gpu, favoured, cover);
        }
}

void stand_ins_cover_key(const struct problem *problem, struct problem_key *key)
{
    const bool in_n = is_by_columns(problem);
    struct problem sample;
    const bool valid =
        resize(problem, in_n ? problem->m : TOKENS_MIN, in_n ? TOKENS_MIN : problem->n, problem->k, &sample);
    problem_key(valid ? &sample : problem, KEY_PLAN, key);
}

/* The cover of typical weights is the same for every problem of a kind, so it is favoured: the cache often
 * has it already. */
void stand_ins_cover(const struct problem *problem, const struct gpu *gpu, struct cover *cover)
{
    static const int64_t typical[][2] = {{4096, 4096},  {16384, 4096}, {4096, 16384}, {8192, 8192},
                                         {3072, 12288}, {768, 768},    {1024, 8192},  {2048, 6144}};
    static const struct cover none;
    struct cover general = {0};
    for (size_t i = 0; i < COUNT(typical); i++)
        cover_weights(problem, typical[i][0], typical[i][1], 4, gpu, &none, &general);
    cover->count = 0;
    cover_weights(problem, is_by_columns(problem) ? problem->m : problem->n, problem->k, 8, gpu, &general,
                  cover);
    for (int i = 0; i < general.count; i++)
        add_name(cover, general.names[i]);
}
