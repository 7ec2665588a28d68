/* The oracle judges every GPU result, so it must itself be seen to refuse wrong ones. */
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "proto/convert.h"
#include "proto/count.h"
#include "proto/dtype.h"
#include "tests/gpu/harness/oracle_job.h"
#include "tests/gpu/harness/oracle_steps.h"

static struct view view_of(void *data, enum number number, int part_bytes, int rows, int columns, int pitch)
{
    return (struct view){(uintptr_t)data, 1, rows,   columns,    0,
                         pitch,           1, number, .parts = 1, .part_bytes = part_bytes};
}

static void small_floats_agree_with_the_product_on_every_code(void **state)
{
    (void)state;
    static const struct {
        gemmd_type type;
        enum number number;
    } types[] = {{GEMMD_F16, NUMBER_F16},
                 {GEMMD_BF16, NUMBER_BF16},
                 {GEMMD_E4M3, NUMBER_E4M3},
                 {GEMMD_E5M2, NUMBER_E5M2}};
    for (size_t i = 0; i < COUNT(types); i++)
        for (unsigned code = 0; code < 1U << 8 * dtype_bytes(types[i].type); code++) {
            const uint16_t bits[4] = {(uint16_t)code};
            uint16_t stored[4] = {0};
            double expected = 0;
            convert_to_doubles(&expected, bits, types[i].type, 1);
            const double loaded = load(bits, 0, types[i].number);
            assert_true(isnan(expected) ? isnan(loaded) : loaded == expected);
            if (!isfinite(expected) || expected == 0)
                continue;
            store(stored, 0, types[i].number, expected);
            assert_int_equal(stored[0], code);
        }
}

/* Judges `got` as the product of a row and a column of three. */
static struct verdict judge_dot(double a[3], double b[3], double got, double sum_tolerance)
{
    struct verdict verdict = {0};
    const struct oracle_job job = {.a = view_of(a, NUMBER_F64, 8, 1, 3, 3),
                                   .b = view_of(b, NUMBER_F64, 8, 3, 1, 1),
                                   .d = view_of(&got, NUMBER_F64, 8, 1, 1, 1),
                                   .verdict = &verdict,
                                   .k = 3,
                                   .alpha = {1},
                                   .tolerance = {sum_tolerance, .accumulator_max = 1e300, .largest = 1e300}};
    check_step(&job, 0, NUMBER_F64, 1);
    return verdict;
}

static void the_bound_follows_the_terms_and_not_their_sum(void **state)
{
    (void)state;
    double a[] = {1000, -1000, 2}, ones[] = {1, 1, 1};
    assert_int_equal(judge_dot(a, ones, 4, 1e-3).wrong, 0);
    assert_int_equal(judge_dot(a, ones, 4.01, 1e-3).wrong, 1);
    assert_true(judge_dot(a, ones, 5, 1e-3).examples[0].want == 2);
}

static void the_reference_keeps_what_f64_would_round_away(void **state)
{
    (void)state;
    double a[] = {1, 0x1p-70, -1}, ones[] = {1, 1, 1};
    assert_int_equal(judge_dot(a, ones, 0x1p-70, 0).wrong, 0);
    assert_int_equal(judge_dot(a, ones, 0, 0).zero, 1);
}

static void nan_and_inf_pass_only_where_they_belong(void **state)
{
    (void)state;
    double ones[] = {1, 1, 1}, with_nan[] = {1, NAN, 1};
    assert_int_equal(judge_dot(ones, ones, NAN, 1).not_finite, 1);
    assert_int_equal(judge_dot(ones, ones, INFINITY, 1).not_finite, 1);
    assert_int_equal(judge_dot(with_nan, ones, 2, 1).wrong, 1);
    assert_int_equal(judge_dot(with_nan, ones, NAN, 1).wrong, 0);
}

/* Two batches of 2 x 2, after three guard elements. `picture` marks the elements of D. */
static void check_guards(int pitch, int batch_step, const char *picture)
{
    unsigned char buffer[32];
    const int count = (int)strlen(picture);
    for (int written = 0; written < count; written++) {
        struct verdict verdict = {0};
        struct oracle_job job = {
            .d = view_of(buffer + 3, NUMBER_S8, 1, 2, 2, pitch), .verdict = &verdict, .lead = 3};
        job.d.batches = 2;
        job.d.batch_step = batch_step;
        memset(buffer, POISON, sizeof buffer);
        buffer[written] = 0;
        for (int item = 0; item < count; item++)
            guard_step(&job, item);
        assert_int_equal(verdict.trampled, picture[written] == '.');
    }
}

static void a_write_to_any_byte_outside_d_is_seen(void **state)
{
    (void)state;
    check_guards(3, 7, "...DD.DD..DD.DD..........");
    check_guards(6, 3, "...DD.DD.DD.DD...........");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(small_floats_agree_with_the_product_on_every_code),
        cmocka_unit_test(the_bound_follows_the_terms_and_not_their_sum),
        cmocka_unit_test(the_reference_keeps_what_f64_would_round_away),
        cmocka_unit_test(nan_and_inf_pass_only_where_they_belong),
        cmocka_unit_test(a_write_to_any_byte_outside_d_is_seen),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
