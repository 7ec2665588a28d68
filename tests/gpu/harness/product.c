#include "tests/gpu/harness/product.h"

#include <fnmatch.h>
#include <string.h>

#include "tests/gpu/harness/session.h"
#include "tests/gpu/harness/store.h"

gemmd_status product_want(const struct problem *problem, const struct plan_limits *limits,
                          const struct choice *choice)
{
    struct plan plan;
    oracle_want(problem->operands[OPERAND_A].type);
    TRY(planner_lay_out(problem, &session.gpu, limits, choice, &plan));
    for (uint32_t i = 0; i < plan.launch_count; i++)
        store_want(plan.launches[i].kernel);
    return GEMMD_OK;
}

gemmd_status product_create(const struct problem *problem, const struct plan_limits *limits,
                            const struct choice *choice, struct product *product)
{
    product->workspace = (struct buffer){0};
    TRY(oracle_load(problem->operands[OPERAND_A].type));
    TRY(planner_lay_out(problem, &session.gpu, limits, choice, &product->plan));
    for (uint32_t i = 0; i < product->plan.launch_count; i++)
        TRY(store_load(product->plan.launches[i].kernel, &product->functions[i]));
    return buffer_create((int64_t)product->plan.workspace_bytes, PLAN_WORKSPACE_ALIGNMENT, 1,
                         &product->workspace);
}

void product_destroy(struct product *product)
{
    buffer_destroy(&product->workspace);
}

gemmd_status product_launch(const struct product *product, struct launch_arguments arguments, CUstream stream)
{
    arguments.workspace = buffer_address(&product->workspace, 0);
    return launch_plan(&product->plan, product->functions, &arguments, stream);
}

gemmd_status product_enqueue(void *context, int set, CUstream stream)
{
    const struct product *product = context;
    return product_launch(product, operands_arguments(product->operands, set), stream);
}

gemmd_status product_check_guards(const struct product *product)
{
    const long long bytes = (long long)product->plan.workspace_bytes;
    const struct view view = {buffer_address(&product->workspace, 0),
                              1,
                              1,
                              bytes,
                              0,
                              bytes,
                              1,
                              NUMBER_S8,
                              .parts = 1,
                              .part_bytes = 1};
    struct verdict verdict = {0};
    TRY(oracle_check_guards(view, product->workspace.base, product->workspace.bytes, &verdict));
    if (verdict.trampled == 0)
        return GEMMD_OK;
    return FAIL(GEMMD_ERROR_DEVICE,
                "%llu bytes were written outside the workspace of %lld, from %lld to %lld", verdict.trampled,
                bytes, (long long)~verdict.trampled_least - product->workspace.lead,
                (long long)verdict.trampled_most - product->workspace.lead);
}

struct gathering {
    const char *glob;
    struct candidate *items;
    int count;
};

static void gather(const struct candidate *candidate, const char *refusal, void *context)
{
    struct gathering *gathering = context;
    if (!refusal &&
        (!gathering->glob || fnmatch(gathering->glob, candidate->choice.kernel, FNM_EXTMATCH) == 0))
        *APPEND(gathering->items, gathering->count) = *candidate;
}

static int by_estimate(const void *left, const void *right)
{
    const struct candidate *a = left, *b = right;
    if (a->microseconds != b->microseconds)
        return a->microseconds < b->microseconds ? -1 : 1;
    const int order = strcmp(a->choice.kernel, b->choice.kernel);
    return order ? order : a->choice.slices - b->choice.slices;
}

int product_candidates(const struct problem *problem, const struct plan_limits *limits, const char *glob,
                       struct candidate **candidates)
{
    struct gathering gathering = {.glob = glob};
    planner_candidates(problem, &session.gpu, limits ? limits : &(struct plan_limits){0}, gather, &gathering);
    if (gathering.count)
        qsort(gathering.items, (size_t)gathering.count, sizeof *gathering.items, by_estimate);
    *candidates = gathering.items;
    return gathering.count;
}
