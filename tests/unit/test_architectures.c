/* The planner's choices off Hopper, against what each GPU's published rates make plain. */
#include "tests/unit/planner_support.h"

#include "kernels/plan/planner.h"

static struct plan plan;
static struct candidate chosen;
static struct kernel_info info;
static gemmd_precision precision;

/* Against weights as they are usually stored, with k contiguous. */
static void choose(int sm, gemmd_type type, int64_t m, int64_t n, int64_t k)
{
    const struct gpu gpu = gpu_nominal(sm, FEATURE_MMA_F16 | (sm >= 80 ? FEATURE_MMA : 0));
    struct problem problem = problem_make(type, m, n, k);
    problem.operands[OPERAND_B].layout = GEMMD_COLUMN_MAJOR;
    problem.operands[OPERAND_B].ld = 0;
    problem.precision = precision;
    require_ok(problem_validate(&problem));
    require_ok(planner_choose(&problem, &gpu, NULL, &chosen));
    require_ok(planner_lay_out(&problem, &gpu, &chosen.choice, &plan));
    require_ok(kernel_describe(plan.kernel, &info));
    set_subject(&problem, &gpu, 0, plan.kernel);
}

static bool repacks(void)
{
    return strstr(plan.launches[0].kernel, "repack") != NULL;
}

/* Six products of parts pay on an A100, whose tensor cores have 16 times the rate of its FMA units. A
 * GeForce's have twice the rate. */
static void f32_is_split_only_where_tensor_cores_are_much_quicker(void **state)
{
    (void)state;
    static const int sms[] = {80, 100, 86, 89, 120};
    for (size_t i = 0; i < 2 * COUNT(sms); i++) {
        choose(sms[i / 2], i % 2 ? GEMMD_CF32 : GEMMD_F32, 4096, 4096, 4096);
        require(info.tensor_cores == (i / 2 < 2));
    }
}

static void thin_f64_is_padded_least_where_f64_is_slow(void **state)
{
    (void)state;
    static const int sms[] = {75, 86, 89, 103, 120};
    for (size_t i = 0; i < COUNT(sms); i++) {
        choose(sms[i], GEMMD_F64, 1, 4096, 4096);
        require(info.tile[strstr(plan.kernel, "_swap") ? 1 : 0] <= 16);
    }
}

static void fp8_decodes_without_a_repack_and_no_slower_than_f16(void **state)
{
    (void)state;
    static const int sms[] = {75, 80, 86, 89, 100, 120};
    for (size_t i = 0; i < COUNT(sms); i++)
        for (int64_t m = 1; m <= 16; m *= 4) {
            choose(sms[i], GEMMD_F16, m, 14336, 4096);
            const double f16_microseconds = chosen.microseconds;
            for (int e5m2 = 0; e5m2 <= 1; e5m2++) {
                choose(sms[i], e5m2 ? GEMMD_E5M2 : GEMMD_E4M3, m, 14336, 4096);
                require(info.tensor_cores && !repacks() && chosen.microseconds <= f16_microseconds);
            }
        }
}

static void large_fp8_is_converted_once_where_conversion_is_slow(void **state)
{
    (void)state;
    choose(80, GEMMD_E4M3, 8192, 8192, 8192);
    require(repacks());
}

static void turing_multiplies_s8_on_tensor_cores(void **state)
{
    (void)state;
    for (int64_t m = 1; m <= 4096; m *= 8) {
        choose(75, GEMMD_S8, m, 4096, 4096);
        require(info.tensor_cores);
    }
}

/* NVIDIA's peak TFLOP/s, for the T4, A100, RTX 3090, RTX 4090 and RTX 5090. */
static void large_products_are_priced_between_a_third_of_the_peak_and_the_peak(void **state)
{
    (void)state;
    static const gemmd_type types[] = {GEMMD_F16, GEMMD_S8, GEMMD_F64};
    static const struct {
        int sm;
        double peaks[3];
    } gpus[] = {{75, {65, 130, 0.254}},
                {80, {312, 624, 19.5}},
                {86, {71, 284, 0.556}},
                {89, {165.2, 660.6, 1.29}},
                {120, {209.5, 838, 1.64}}};
    for (size_t i = 0; i < COUNT(gpus); i++)
        for (size_t j = 0; j < COUNT(types); j++) {
            precision = types[j] == GEMMD_F64 ? GEMMD_PRECISION_STRICT : GEMMD_PRECISION_DEFAULT;
            choose(gpus[i].sm, types[j], 4096, 4096, 4096);
            const double share = 2e-6 * 4096 * 4096 * 4096 / chosen.microseconds / gpus[i].peaks[j];
            require(share > 1 / 3.0 && share < 1);
        }
    precision = GEMMD_PRECISION_DEFAULT;
}

/* Turing multiplies f16 on tensor cores, but lacks the kernel that mends a split product. */
static void fast_f32_has_a_plan_on_every_gpu(void **state)
{
    (void)state;
    static const int sms[] = {75, 80, 86, 89, 100, 120};
    precision = GEMMD_PRECISION_FAST;
    for (size_t i = 0; i < 2 * COUNT(sms); i++) {
        choose(sms[i / 2], i % 2 ? GEMMD_CF32 : GEMMD_F32, 4096, 4096, 4096);
        const struct gpu gpu = gpu_nominal(sms[i / 2], FEATURE_MMA_F16 | (i / 2 ? FEATURE_MMA : 0));
        require((kernel_fits("sm80_f32_rc_f32_64x64x64_s2_via_f16", &gpu) == GEMMD_OK) == (i / 2 > 0));
        require(sms[i / 2] != 80 || strstr(plan.kernel, "via_f16"));
    }
    precision = GEMMD_PRECISION_DEFAULT;
}

/* A GeForce's s8 rate is 500 times its f64 rate, and an A100's 32 times. */
static void f64_goes_by_way_of_s8_from_a_size_that_follows_the_rates(void **state)
{
    (void)state;
    static const struct {
        int sm, native, via_s8;
    } gpus[] = {{75, 96, 512}, {80, 2048, 8192}, {86, 96, 512}, {89, 96, 512}, {120, 96, 512}};
    for (size_t i = 0; i < COUNT(gpus); i++) {
        choose(gpus[i].sm, GEMMD_F64, gpus[i].native, gpus[i].native, gpus[i].native);
        require(!strstr(plan.kernel, "via_s8"));
        choose(gpus[i].sm, GEMMD_F64, gpus[i].via_s8, gpus[i].via_s8, gpus[i].via_s8);
        require(strstr(plan.kernel, "via_s8"));
    }
    choose(89, GEMMD_F64, 32768, 32768, 32768);
    require(plan.workspace_bytes < (UINT64_C(24) << 30) / 5);
    choose(89, GEMMD_F64, 512, 512, 1 << 17);
    require(!strstr(plan.kernel, "via_s8"));
}

static void only_large_products_have_a_scout_and_a_launch_is_left_for_a_mirror(void **state)
{
    (void)state;
    choose(89, GEMMD_F64, 512, 512, 512);
    assert_string_equal(plan.launches[0].kernel, "residues_f64");
    choose(89, GEMMD_CF64, 4096, 4096, 4096);
    assert_string_equal(plan.launches[0].kernel, "scout_cf64");
    for (int size = 8191; size <= 8192; size++) { /* an odd pitch is repacked */
        choose(80, GEMMD_F64, size, size, size);
        require(strstr(plan.kernel, "via_s8") && plan.launch_count < PLAN_LAUNCHES_MAX);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(f32_is_split_only_where_tensor_cores_are_much_quicker),
        cmocka_unit_test(thin_f64_is_padded_least_where_f64_is_slow),
        cmocka_unit_test(fp8_decodes_without_a_repack_and_no_slower_than_f16),
        cmocka_unit_test(large_fp8_is_converted_once_where_conversion_is_slow),
        cmocka_unit_test(turing_multiplies_s8_on_tensor_cores),
        cmocka_unit_test(fast_f32_has_a_plan_on_every_gpu),
        cmocka_unit_test(f64_goes_by_way_of_s8_from_a_size_that_follows_the_rates),
        cmocka_unit_test(only_large_products_have_a_scout_and_a_launch_is_left_for_a_mirror),
        cmocka_unit_test(large_products_are_priced_between_a_third_of_the_peak_and_the_peak),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
