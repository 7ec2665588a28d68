#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "kernels/emit/emit.h"
#include "kernels/emit/selection.h"
#include "kernels/jit/target.h"
#include "kernels/launch/random.h"
#include "proto/count.h"
#include "proto/dtype.h"
#include "proto/error.h"

static uint64_t seed = 1;

#define ONE_OF(...) \
    ((const int[]){__VA_ARGS__})[random_next(&seed) % (sizeof((const int[]){__VA_ARGS__}) / sizeof(int))]

static struct problem random_kind(gemmd_type type)
{
    struct problem kind = problem_make(type, 128, 128, 128);
    for (int id = 0; id <= OPERAND_D; id++)
        kind.operands[id].layout = ONE_OF(GEMMD_ROW_MAJOR, GEMMD_COLUMN_MAJOR);
    const gemmd_type output =
        type == GEMMD_S8 ? (gemmd_type)ONE_OF(GEMMD_S32, GEMMD_F32, GEMMD_BF16) : dtype_default_output(type);
    kind.operands[OPERAND_D].type = output;
    kind.operands[OPERAND_C].type = ONE_OF(GEMMD_TYPE_DEFAULT, output);
    kind.operands[OPERAND_BIAS].type = ONE_OF(GEMMD_TYPE_DEFAULT, output);
    kind.precision = ONE_OF(GEMMD_PRECISION_DEFAULT, GEMMD_PRECISION_TF32,
                            type == GEMMD_F32 ? GEMMD_PRECISION_STRICT : GEMMD_PRECISION_DEFAULT);
    assert_int_equal(problem_validate(&kind), GEMMD_OK);
    return kind;
}

static struct problem random_problem(struct problem problem)
{
    problem.m = ONE_OF(1, 7, 8, 64, 129, 1000, 50257);
    problem.n = ONE_OF(1, 7, 8, 64, 129, 1000, 50257);
    problem.k = ONE_OF(0, 1, 8, 31, 128, 4099, 262144);
    problem.batch = ONE_OF(1, 1, 3);
    problem.alpha[0] = ONE_OF(1, 1, 1, 0);
    problem.beta[0] = problem.operands[OPERAND_C].type ? ONE_OF(0, 1) : 0;
    for (int id = 0; id <= OPERAND_D; id++) {
        struct operand *operand = &problem.operands[id];
        problem_shape_operand(&problem, id);
        operand->ld = operand_line_length(operand) + ONE_OF(0, 0, 1, 8);
        operand->batch_stride = operand->ld * operand_lines(operand);
        operand->alignment = ONE_OF(256, dtype_bytes(operand->type));
    }
    assert_int_equal(problem_validate(&problem), GEMMD_OK);
    return problem;
}

static void assert_served(const struct selection *selection, const struct problem *problem,
                          const struct gpu *gpu)
{
    const char *names[SELECTION_MAX];
    for (int i = 0; i < selection->count; i++)
        names[i] = selection->names[i];
    const struct preference limits = {.kernels = names, .kernel_count = selection->multipliers};
    struct candidate chosen;
    static struct plan plan;
    if (planner_choose(problem, gpu, &limits, &chosen) ||
        planner_lay_out(problem, gpu, &chosen.choice, &plan))
        fail_msg("%s, beside %s", error_message(), names[0]);
    for (uint32_t launch = 0; launch < plan.launch_count; launch++) {
        bool emitted = false;
        for (int i = 0; i < selection->count; i++)
            emitted |= strcmp(names[i], plan.launches[launch].kernel) == 0;
        if (!emitted)
            fail_msg("%s needs %s", plan.kernel, plan.launches[launch].kernel);
    }
}

static void emitted_kernels_run_any_extent_and_alignment(void **state)
{
    static const struct target targets[] = {
        {.sm = 75}, {.sm = 80}, {.sm = 90}, {90, 'a', false}, {.sm = 120}};
    (void)state;
    for (int trial = 0; trial < 400; trial++) {
        const struct target target = targets[trial % 5];
        const struct problem kind = random_kind(GEMMD_F16 + trial / 5 % GEMMD_S32);
        struct gpu gpu = gpu_nominal(target.sm, target_features(target));
        struct selection selection;
        assert_int_equal(selection_make(&kind, &gpu, NULL, &selection), GEMMD_OK);
        if (ONE_OF(0, 1)) { /* a smaller GPU than the typical one */
            gpu.sm_count = 16;
            gpu.shared_per_block = gpu.shared_per_sm = 64 << 10;
        }
        for (int i = 0; i < 60; i++) {
            const struct problem problem = random_problem(kind);
            assert_served(&selection, &problem, &gpu);
        }
    }
}

static gemmd_status count_file(const char *path, const char *text, size_t bytes, void *context)
{
    assert_true(path[0] != '/' && !strstr(path, "..") && !strchr(path, '@'));
    assert_int_equal(strlen(text), bytes);
    assert_null(strstr(text, "@NAME@"));
    ++*(int *)context;
    return GEMMD_OK;
}

static void a_bad_request_is_named_before_any_file(void **state)
{
    static const char *const requests[][5] = {
        {"hip", "9.0a", NULL, NULL, "'hip'"},          {"cuda", NULL, NULL, NULL, "architecture"},
        {"cuda", "9.0x", NULL, NULL, "9.0x"},          {"cuda", "9.0a", "../up", NULL, "'../up'"},
        {"cuda", "9.0a", "a;rm", NULL, "'a;rm'"},      {"cuda", "9.0a", "2x", NULL, "'2x'"},
        {"pytorch", "9.0a", "torch", NULL, "'torch'"}, {"cuda", "9.0a", NULL, "$(shell id)", "$(shell id)"},
        {"cuda", "9.0a", NULL, "occupancy", "helper"},
    };
    (void)state;
    struct problem problem = problem_make(GEMMD_F16, 128, 128, 128);
    assert_int_equal(problem_validate(&problem), GEMMD_OK);
    int files = 0;
    for (size_t i = 0; i < COUNT(requests); i++) {
        const char *const *words = requests[i];
        const struct emit_request request = {words[0], words[1], words[2], words[3], problem};
        assert_int_not_equal(emit_folder(&request, count_file, &files), GEMMD_OK);
        if (!strstr(error_message(), words[4]))
            fail_msg("\"%s\" lacks \"%s\"", error_message(), words[4]);
        assert_int_equal(files, 0);
    }
    const struct emit_request good = {"PyTorch", "SM_90A", "my_gemm2", "", problem};
    assert_int_equal(emit_folder(&good, count_file, &files), GEMMD_OK);
    assert_in_range(files, 40, 400); /* the planner, and every kernel source */
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(emitted_kernels_run_any_extent_and_alignment),
        cmocka_unit_test(a_bad_request_is_named_before_any_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
