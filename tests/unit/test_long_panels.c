#include "tests/unit/planner_support.h"

#include <string.h>

#include "daemon/worker/ops/gemm/long_panels.h"
#include "daemon/worker/ops/gemm/rings.h"

static const struct budgets USUAL = {INT64_C(4) << 30, INT64_C(16) << 30};
static const struct preference no_preference;
static struct gpu gpu;
static int estimates;

static struct pace pace(const struct problem *problem)
{
    (void)problem;
    return (struct pace){0x1p38, 256, 2048};
}

static gemmd_status estimate(const struct problem *problem, const struct plan_request *request,
                             struct estimate *found)
{
    static struct plan plan;
    struct candidate chosen;
    estimates++;
    const struct gpu used = request->is_long ? gpu_with_spare_sms(gpu) : gpu;
    TRY(planner_choose(problem, &used, request->preference, &chosen));
    TRY(planner_lay_out(problem, &used, &chosen.choice, &plan));
    *found = (struct estimate){chosen.microseconds, plan.workspace_bytes, strstr(plan.kernel, "_via_s8")};
    return GEMMD_OK;
}

static struct tiling cut(struct problem *problem, const struct preference *preference, struct budgets budgets)
{
    static const struct device planning = {.pace = pace, .estimate = estimate};
    const struct pace turns = pace(problem);
    struct tiling tiling;
    require_ok(problem_validate(problem));
    require_ok(tiling_choose(problem, budgets.needed, &turns, &tiling));
    estimates = 0;
    long_panels_choose(problem, &(struct plan_request){.preference = preference}, &planning, budgets,
                       &tiling);
    return tiling;
}

static bool is_long(gemmd_type type, int64_t m, int64_t n, int64_t k)
{
    struct problem problem = problem_make(type, m, n, k);
    return cut(&problem, &no_preference, USUAL).is_long;
}

static void hopper_takes_them_only_where_arithmetic_outlasts_the_bus(void **state)
{
    (void)state;
    gpu = gpu_nominal(90, HOPPER_FEATURES);
    assert_true(is_long(GEMMD_CF64, 8192, 8192, 8192) && is_long(GEMMD_F64, 16384, 16384, 16384));
    assert_false(is_long(GEMMD_CF64, 4096, 4096, 4096)); /* measured: 9% slower from the heap */
    assert_false(is_long(GEMMD_F64, 8192, 8192, 8192) || is_long(GEMMD_F64, 65536, 65536, 512));
    assert_false(is_long(GEMMD_F64, 2048, 2048, 1 << 20) || is_long(GEMMD_F32, 16384, 16384, 16384));
}

static void what_the_caller_asked_for_keeps_panels_short(void **state)
{
    (void)state;
    gpu = gpu_nominal(90, HOPPER_FEATURES);
    struct problem problem = problem_make(GEMMD_CF64, 8192, 8192, 8192);
    assert_false(cut(&problem, &(struct preference){.max_sms = 64}, USUAL).is_long);
    problem.precision = GEMMD_PRECISION_STRICT;
    assert_false(cut(&problem, &no_preference, USUAL).is_long);
}

static void a_long_panel_goes_by_way_of_s8_within_the_budget_and_32_turns(void **state)
{
    (void)state;
    int taken = 0;
    for (int round = 0; round < 150; round++) {
        gpu = one_in(2) ? gpu_nominal(90, HOPPER_FEATURES) : gpu_nominal(89, FEATURE_MMA_F16 | FEATURE_MMA);
        const int64_t m = 1 + below(one_in(8) ? 1 << 21 : 20000), n = 1 + below(20000), k = 1 + below(20000);
        struct problem problem = problem_make(one_in(2) ? GEMMD_F64 : GEMMD_CF64, m, n, k);
        const struct budgets budgets = {USUAL.needed >> below(3), USUAL.ample >> below(3)};
        const struct tiling tiling = cut(&problem, &no_preference, budgets);
        assert_in_range(estimates, 0, 17); /* they are made on the worker's loop */
        if (!tiling.is_long)
            continue;
        taken++;
        const struct panel first = tiling_panel(&tiling, 0);
        struct problem part = panel_problem(&first, &problem);
        const struct plan_request request = {.preference = &no_preference, .is_long = true};
        struct estimate panel = {0};
        require_ok(estimate(&part, &request, &panel));
        assert_true(panel.goes_via_s8 && tiling_panel_work(&tiling, &problem) <= 32 * pace(&part).panel_work);
        assert_in_range(rings_bytes(&tiling, &problem, BUFFERING_SINGLE) + panel.workspace_bytes, 1,
                        budgets.needed);
        part.precision = GEMMD_PRECISION_STRICT;
        require_ok(estimate(&part, &request, &panel));
        assert_true(panel.microseconds < 130e3);
    }
    assert_in_range(taken, 30, 140);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(hopper_takes_them_only_where_arithmetic_outlasts_the_bus),
        cmocka_unit_test(what_the_caller_asked_for_keeps_panels_short),
        cmocka_unit_test(a_long_panel_goes_by_way_of_s8_within_the_budget_and_32_turns)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
