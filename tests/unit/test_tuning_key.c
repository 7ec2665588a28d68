/* Users' tuning is stored under these texts. */
#include "tests/unit/scratch.h"

#include "kernels/plan/planner.h"

static void assert_key(struct problem problem, const char *expected)
{
    char key[TUNING_KEY_MAX];
    assert_int_equal(problem_validate(&problem), GEMMD_OK);
    planner_tuning_key(&problem, key);
    assert_string_equal(key, expected);
}

static void the_tuning_key_never_changes(void **state)
{
    (void)state;
    struct problem plain = problem_make(GEMMD_BF16, 8, 8192, 128), rich = problem_make(GEMMD_F32, 3, 5, 7);
    plain.alpha[0] = 3;
    plain.precision = GEMMD_PRECISION_TF32;
    plain.operands[OPERAND_B].layout = GEMMD_COLUMN_MAJOR;
    assert_key(plain, "8x8192x128x1 bf16:row:column bf16:row c=none bias=none scaled=0 none precision=0");
    rich.batch = 2;
    rich.beta[0] = 1;
    rich.activation = GEMMD_GELU_TANH;
    rich.precision = GEMMD_PRECISION_TF32;
    rich.operands[OPERAND_C].type = GEMMD_F16;
    rich.operands[OPERAND_BIAS].type = rich.operands[OPERAND_SCALE_B].type = GEMMD_F32;
    rich.operands[OPERAND_D].layout = GEMMD_COLUMN_MAJOR;
    rich.operands[OPERAND_D].batch_stride = 15;
    assert_key(rich, "3x5x7x2 f32:row+:row+ f32:column+ c=f16 bias=f32 scaled=1 gelu_tanh precision=1");
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_tuning_key_never_changes)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
