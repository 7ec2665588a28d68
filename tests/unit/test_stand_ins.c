#include "tests/unit/planner_support.h"

#include "kernels/plan/stand_ins.h"

static bool lay_out_best(const struct problem *problem, const struct gpu *gpu, struct best_plan *best)
{
    return planner_choose(problem, gpu, NULL, &best->candidate) == GEMMD_OK &&
           planner_lay_out(problem, gpu, &best->candidate.choice, &best->plan) == GEMMD_OK;
}

static bool find_in(const struct cover *cover, const struct problem *problem, const struct gpu *gpu,
                    const struct best_plan *best, struct plan *plan)
{
    const char *names[COVER_MAX];
    for (int i = 0; i < cover->count; i++)
        names[i] = cover->names[i];
    return stand_in_find(problem, gpu, best, names, cover->count, plan);
}

static void a_stand_in_keeps_the_summation_and_the_workspace(void **state)
{
    (void)state;
    static struct best_plan best;
    static struct plan plan;
    int stand_ins = 0;
    for (int round = 0; round < 30; round++) {
        const struct gpu gpu = any_gpu();
        const struct problem problem = any_problem(12, 13, 3);
        struct cover cover;
        stand_ins_cover(&problem, &gpu, &cover);
        set_subject(&problem, &gpu, 0, "a stand-in");
        require(lay_out_best(&problem, &gpu, &best));
        if (!find_in(&cover, &problem, &gpu, &best, &plan) || strcmp(plan.kernel, best.plan.kernel) == 0)
            continue;
        stand_ins++;
        require(plan.workspace_bytes == best.plan.workspace_bytes);
        if (strncmp(plan.kernel, "retrace", strlen("retrace")) == 0)
            continue;
        struct preference named = {.slices = best.candidate.choice.slices};
        struct candidate candidate;
        memcpy(named.kernel, plan.kernel, sizeof named.kernel);
        require_ok(planner_choose(&problem, &gpu, &named, &candidate));
        require(candidate.summation && candidate.summation == best.candidate.summation);
    }
    assert_true(stand_ins >= 5);
}

static struct problem layer(gemmd_type type, int64_t m, int64_t n, int64_t k)
{
    struct problem problem = problem_make(type, m, n, k);
    problem.operands[OPERAND_B].layout = GEMMD_COLUMN_MAJOR;
    problem.operands[OPERAND_BIAS].type = GEMMD_F32;
    require_ok(problem_validate(&problem));
    return problem;
}

/* Sixteen cores compile such a cover in one round. */
static void a_few_kernels_serve_a_layer_at_nearly_every_length(void **state)
{
    (void)state;
    static const int64_t weights[][2] = {
        {4608, 3584}, {3584, 18944}, {28672, 4096}, {2048, 8192}, {2304, 768}};
    static const gemmd_type types[] = {GEMMD_BF16, GEMMD_E4M3};
    static struct best_plan best;
    static struct plan plan;
    const struct gpu gpu = gpu_nominal(90, HOPPER_FEATURES);
    int lengths = 0, waits = 0;
    for (size_t i = 0; i < COUNT(types) * COUNT(weights); i++) {
        const int64_t *size = weights[i / COUNT(types)];
        struct problem problem = layer(types[i % COUNT(types)], 1, size[0], size[1]);
        struct cover cover;
        stand_ins_cover(&problem, &gpu, &cover);
        assert_in_range(cover.count, 2, 16);
        for (int64_t m = 1; m <= 4096; m += 1 + m / 16, lengths++) {
            problem = layer(types[i % COUNT(types)], m, size[0], size[1]);
            require(lay_out_best(&problem, &gpu, &best));
            waits += !find_in(&cover, &problem, &gpu, &best, &plan);
        }
    }
    assert_in_range(waits, 0, lengths / 100);
}

/* After a model's first miss, no layer waits for an sm90 kernel, not even for one of stream-K. */
static void the_first_layer_s_cover_serves_a_whole_model(void **state)
{
    (void)state;
    static const int64_t models[][4][2] = {{{4608, 3584}, {3584, 3584}, {37888, 3584}, {3584, 18944}},
                                           {{2560, 2048}, {2048, 2048}, {11264, 2048}, {2048, 5632}},
                                           {{10240, 8192}, {8192, 8192}, {57344, 8192}, {8192, 28672}}};
    static struct best_plan best;
    static struct plan plan;
    const struct gpu gpu = gpu_nominal(90, HOPPER_FEATURES);
    for (size_t i = 0; i < COUNT(models); i++) {
        struct problem problem = layer(GEMMD_BF16, 4, models[i][0][0], models[i][0][1]);
        struct cover cover;
        stand_ins_cover(&problem, &gpu, &cover);
        assert_in_range(cover.count, 1, 8);
        for (int64_t m = 4; m <= 4096; m += 1 + m / 6)
            for (size_t j = 0; j < COUNT(models[i]); j++) {
                problem = layer(GEMMD_BF16, m, models[i][j][0], models[i][j][1]);
                set_subject(&problem, &gpu, 0, "a layer");
                require(lay_out_best(&problem, &gpu, &best));
                require(find_in(&cover, &problem, &gpu, &best, &plan) ||
                        strncmp(best.plan.kernel, "sm90", strlen("sm90")) != 0);
            }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_stand_in_keeps_the_summation_and_the_workspace),
        cmocka_unit_test(a_few_kernels_serve_a_layer_at_nearly_every_length),
        cmocka_unit_test(the_first_layer_s_cover_serves_a_whole_model),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
