/* The launcher against a driver that records what it is given. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "kernels/launch/launch.h"
#include "kernels/launch/timing.h"

struct parameters {
    uint64_t pointer, nonce;
    double f64;
    float f32;
    int32_t s32, untouched;
};

static struct {
    int launches;
    unsigned attributes, cluster;
    struct parameters parameters[PLAN_LAUNCHES_MAX];
    CUresult result;
} seen;

static CUresult record_launch(const CUlaunchConfig *config, CUfunction function, void **parameters,
                              void **extra)
{
    (void)function, (void)extra;
    seen.attributes = config->numAttrs;
    seen.cluster = config->attrs[0].value.clusterDim.x;
    memcpy(&seen.parameters[seen.launches++], parameters[0], sizeof(struct parameters));
    return seen.result;
}

static struct plan plan;
static struct launch_arguments arguments;
static const CUfunction functions[PLAN_LAUNCHES_MAX];

static int set_up(void **state)
{
    (void)state;
    const struct plan_launch launch = {
        "kernel",
        {4, 1, 1},
        {32, 1, 1},
        .cluster = 4,
        .dependent = true,
        .parameter_bytes = sizeof(struct parameters),
        .patch_count = 5,
        .patches = {{PATCH_POINTER, offsetof(struct parameters, pointer), PLAN_WORKSPACE, .offset = 16},
                    {PATCH_NONCE, .at = offsetof(struct parameters, nonce)},
                    {PATCH_F64, offsetof(struct parameters, f64), .source = SCALAR_ALPHA_REAL},
                    {PATCH_F32, offsetof(struct parameters, f32), .source = SCALAR_ALPHA_REAL},
                    {PATCH_S32, offsetof(struct parameters, s32), .source = SCALAR_BETA_REAL}}};
    plan = (struct plan){
        .alignment[OPERAND_D] = 16, .workspace_bytes = 32, .launch_count = 2, .launches = {launch, launch}};
    memcpy(plan.launches[0].parameters, &(struct parameters){.untouched = 7}, sizeof(struct parameters));
    arguments = (struct launch_arguments){
        .operands[OPERAND_D] = 0x1010, .workspace = 0x2000, .scalars = {0.1, 0, -3, 0}};
    memset(&seen, 0, sizeof seen);
    driver = (struct driver){.cuLaunchKernelEx = record_launch};
    return 0;
}

static void patches_fill_their_places_and_no_others(void **state)
{
    (void)state;
    assert_int_equal(launch_plan(&plan, functions, &arguments, NULL), GEMMD_OK);
    const struct parameters *got = &seen.parameters[0];
    assert_int_equal(got->pointer, 0x2010);
    assert_true(got->f64 == 0.1 && got->f32 == 0.1F && got->s32 == -3 && got->untouched == 7);
    assert_true(seen.attributes == 2 && seen.cluster == 4);
}

static void a_nonce_lasts_for_one_run(void **state)
{
    (void)state;
    assert_int_equal(launch_plan(&plan, functions, &arguments, NULL), GEMMD_OK);
    assert_int_equal(launch_plan(&plan, functions, &arguments, NULL), GEMMD_OK);
    assert_int_equal(seen.parameters[0].nonce, seen.parameters[1].nonce);
    assert_int_not_equal(seen.parameters[1].nonce, seen.parameters[2].nonce);
}

static void expect_refusal(gemmd_status status, const char *words)
{
    assert_int_equal(launch_plan(&plan, functions, &arguments, NULL), status);
    assert_non_null(strstr(error_message(), words));
}

static void bad_addresses_are_refused_before_anything_is_queued(void **state)
{
    (void)state;
    arguments.workspace = 0;
    expect_refusal(GEMMD_ERROR_INVALID, "needs the workspace");
    arguments.operands[OPERAND_D] = 0x1008;
    expect_refusal(GEMMD_ERROR_INVALID, "D is at 0x1008");
    assert_int_equal(seen.launches, 0);
}

static void a_function_that_an_old_driver_lacks_is_an_error(void **state)
{
    (void)state;
    driver.cuLaunchKernelEx = NULL;
    expect_refusal(GEMMD_ERROR_UNSUPPORTED, "cuLaunchKernelEx");
}

static void only_a_sticky_error_is_remembered(void **state)
{
    (void)state;
    seen.result = CUDA_ERROR_OUT_OF_MEMORY;
    expect_refusal(GEMMD_ERROR_NO_MEMORY, "grid 4x1x1");
    assert_int_equal(driver_sticky_error(), CUDA_SUCCESS);
    seen.result = CUDA_ERROR_ILLEGAL_ADDRESS;
    expect_refusal(GEMMD_ERROR_DEVICE, "(700)");
    assert_int_equal(driver_sticky_error(), CUDA_ERROR_ILLEGAL_ADDRESS);
}

static void rotated_inputs_are_several_times_l2(void **state)
{
    (void)state;
    const int64_t l2 = 50 << 20;
    for (int64_t bytes = 1 << 20; bytes < l2 * 100; bytes += bytes / 3)
        assert_true((timing_sets(bytes, l2) - 1) * bytes >= 2 * l2);
    assert_int_equal(timing_sets(0, l2), TIMING_SETS_MAX);
    assert_true(timing_median((double[]){9, 1, 4, 2}, 4) == 3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(patches_fill_their_places_and_no_others, set_up),
        cmocka_unit_test_setup(a_nonce_lasts_for_one_run, set_up),
        cmocka_unit_test_setup(bad_addresses_are_refused_before_anything_is_queued, set_up),
        cmocka_unit_test_setup(a_function_that_an_old_driver_lacks_is_an_error, set_up),
        cmocka_unit_test_setup(only_a_sticky_error_is_remembered, set_up),
        cmocka_unit_test(rotated_inputs_are_several_times_l2),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
