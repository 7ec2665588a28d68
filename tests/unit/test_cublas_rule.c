/* The drop-in cuBLAS's pure parts: which products it takes, and how it cuts them. */
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "client/cublas/panels.h"
#include "client/cublas/rule.h"
#include "kernels/launch/random.h"

static struct matrix packed(gemmd_type type, int64_t rows, int64_t columns, bool by_columns, int64_t batch)
{
    return (struct matrix){
        by_columns ? rows : columns, batch > 1 ? rows * columns : 0, type, by_columns, 0, 16};
}

static struct product product_of(const char *type_name, const char *layouts, int64_t m, int64_t n, int64_t k,
                                 int64_t batch)
{
    const bool tf32 = strcmp(type_name, "tf32") == 0;
    gemmd_type type = GEMMD_F16;
    while (strcmp(gemmd_type_name(type), tf32 ? "f32" : type_name) != 0)
        type++;
    return (struct product){
        m,
        n,
        k,
        batch,
        {[OPERAND_A] = packed(type, m, k, layouts[0] == 'c', batch),
         [OPERAND_B] = packed(type, k, n, layouts[1] == 'c', batch),
         [OPERAND_D] = packed(type == GEMMD_E4M3 ? GEMMD_BF16 : type, m, n, false, batch)},
        .precision = tf32 ? GEMMD_PRECISION_TF32 : GEMMD_PRECISION_DEFAULT};
}

static bool wins(enum gpu_kind gpu, const char *type, int64_t m, int64_t n, int64_t k)
{
    const struct product product = product_of(type, "rc", m, n, k, 1);
    return rule_wins(&product, gpu);
}

static void taken_products_won_their_races(void **state)
{
    (void)state;
    FILE *file = fopen("tests/data/cublas-races.tsv", "r");
    assert_non_null(file);
    double saved = 0, available = 0;
    int taken = 0;
    for (char line[256], *rest; fgets(line, sizeof line, file);) {
        if (line[0] == '#' || strncmp(line, "type", 4) == 0 || strncmp(line, "s8", 2) == 0)
            continue; /* the drop-in has no integer types */
        const char *type = strtok_r(line, "\t", &rest);
        const char layouts[] = {*strtok_r(NULL, "\t", &rest), *strtok_r(NULL, "\t", &rest)};
        int64_t sizes[4];
        for (int i = 0; i < 4; i++)
            sizes[i] = strtoll(rest, &rest, 10);
        const double ratio = strtod(rest, NULL);
        const double gain = (double)(sizes[0] * sizes[1] * sizes[2] * sizes[3]) * fmax(ratio - 1, 0);
        const struct product product = product_of(type, layouts, sizes[0], sizes[1], sizes[2], sizes[3]);
        const bool is_taken = rule_wins(&product, GPU_MEASURED);
        if (is_taken && ratio < 0.97)
            fail_msg("%s %ldx%ldx%ld is taken, at %.3f", type, sizes[0], sizes[1], sizes[2], ratio);
        assert_true(is_taken || !rule_wins(&product, GPU_UNMEASURED));
        taken += is_taken;
        saved += is_taken ? gain : 0;
        available += gain;
    }
    fclose(file);
    print_message("%d taken, with %.2f of the gain\n", taken, saved / available);
    assert_true(taken >= 30 && saved > 0.8 * available);
}

static void of_narrow_types_only_odd_pitches_are_taken_on_other_gpus(void **state)
{
    (void)state;
    assert_true(wins(rule_gpu_kind(90, 132), "f32", 4096, 4096, 4096));
    assert_true(wins(rule_gpu_kind(90, 114), "bf16", 1, 4096, 4096));
    assert_false(wins(GPU_MEASURED, "bf16", 4096, 4096, 4096));
    assert_false(wins(GPU_MEASURED, "tf32", 4096, 4096, 4096));
    assert_false(wins(rule_gpu_kind(90, 78), "f32", 4096, 4096, 4096));
    assert_false(wins(rule_gpu_kind(80, 108), "bf16", 1, 4096, 4096));
    assert_true(wins(rule_gpu_kind(80, 108), "bf16", 4095, 4095, 4095));
    assert_false(wins(rule_gpu_kind(100, 148), "bf16", 4095, 4095, 4095));
}

static void f64_is_taken_where_it_is_slow_in_panels_whose_planes_fit(void **state)
{
    (void)state;
    assert_false(wins(GPU_MEASURED, "f64", 8192, 8192, 8192));
    assert_false(wins(rule_gpu_kind(80, 108), "f64", 8192, 8192, 8192));
    assert_false(wins(rule_gpu_kind(89, 128), "f64", 8192, 64, 8192));
    for (int64_t side = 1024; side <= 32768; side *= 2)
        for (int planes = 17; planes <= 49; planes += 32) {
            const struct product product =
                product_of(planes == 17 ? "f64" : "cf64", "rc", side, side, side, 1);
            struct panels panels = {0};
            assert_true(rule_wins(&product, rule_gpu_kind(89, 128)) &&
                        panels_choose(&product, 200 << 20, &panels));
            assert_true(planes * ((panels.m + panels.n) * panels.k + panels.m * panels.n) <= 200 << 20);
            assert_true(wins(GPU_SLOW_F64, "f64", panels.m, panels.n, panels.k));
        }
}

static void panels_fit_and_cover_the_product(void **state)
{
    (void)state;
    enum { BYTES = 196 << 20 };
    uint64_t seed = 1;
    int cut = 0;
    for (int round = 0; round < 300; round++) {
        int64_t size[3];
        for (int i = 0; i < 3; i++)
            size[i] = 1 + (int64_t)(random_next(&seed) % (1 << (10 + random_next(&seed) % 8)));
        const struct call whole = {product_of("f32", "rc", size[0], size[1], size[2], 1 + round % 3),
                                   .alpha = {1}};
        struct panels panels;
        assert_true(panels_choose(&whole.product, BYTES, &panels));
        int64_t covered = 0;
        for (int64_t index = 0; index < panels.count; index++) {
            struct call panel;
            panels_get(&whole, &panels, index, &panel);
            const struct product *p = &panel.product;
            assert_true(rule_is_few_rows(p) || 6 * (p->m + p->n) * p->k * p->batch <= BYTES);
            covered += p->m * p->n * p->k * p->batch;
        }
        assert_int_equal(covered, size[0] * size[1] * size[2] * whole.product.batch);
        cut += panels.count > 1;
    }
    assert_true(cut > 100);
}

static void a_lopsided_product_is_tried_whole_if_its_smaller_operand_fits(void **state)
{
    (void)state;
    const struct product layer = product_of("f32", "rc", 65536, 768, 3072, 1),
                         odd = product_of("f32", "rc", 65536, 768, 3073, 1),
                         square = product_of("f32", "rc", 4096, 4096, 6000, 1);
    assert_true(panels_may_be_one(&layer, 200 << 20));
    assert_false(panels_may_be_one(&layer, 10 << 20));
    assert_false(panels_may_be_one(&odd, 200 << 20));
    assert_false(panels_may_be_one(&square, 200 << 20));
}

static void sums_never_pass_through_a_narrow_d_or_an_activation(void **state)
{
    (void)state;
    struct panels panels;
    struct product narrow = product_of("bf16", "rc", 1001, 1001, 100001, 1), wide = narrow;
    wide.operands[OPERAND_D].type = GEMMD_F32;
    assert_true(panels_choose(&narrow, 200 << 20, &panels) && panels.k == narrow.k);
    assert_true(panels_choose(&wide, 200 << 20, &panels) && panels.k < wide.k);
    wide.activation = GEMMD_RELU;
    assert_true(panels_choose(&wide, 200 << 20, &panels) && panels.k == wide.k);
    assert_false(panels_choose(&wide, 20 << 20, &panels));
}

static void taken_symmetric_products_won_their_races(void **state)
{
    (void)state;
    FILE *file = fopen("tests/data/cublas-symmetric-races.tsv", "r");
    assert_non_null(file);
    int taken = 0;
    for (char line[256], *rest; fgets(line, sizeof line, file);) {
        if (line[0] == '#' || strncmp(line, "type", 4) == 0)
            continue;
        const char *type = strtok_r(line, "\t", &rest);
        const int64_t n = strtoll(rest, &rest, 10), k = strtoll(rest, &rest, 10);
        struct product product = product_of(type, "rc", n, n, k, 1);
        product.flags = GEMMD_B_IS_A;
        const bool is_taken = rule_wins(&product, GPU_MEASURED);
        if (is_taken && strtod(rest, NULL) < 1.1)
            fail_msg("%s %ld x %ld is taken", type, n, k);
        taken += is_taken;
    }
    fclose(file);
    assert_true(taken >= 60);
}

static void a_matrix_times_its_own_transpose_is_cut_only_along_k(void **state)
{
    (void)state;
    struct call whole = {product_of("f32", "rc", 6000, 6000, 20000, 1), .alpha = {1}}, panel;
    struct panels panels;
    whole.product.flags = GEMMD_B_IS_A;
    assert_true(panels_choose(&whole.product, 200 << 20, &panels));
    assert_true(panels.m == 6000 && panels.n == 6000 && panels.count == 4);
    panels_get(&whole, &panels, 1, &panel);
    assert_int_equal(panel.product.flags, GEMMD_LOWER);

    /* An unsymmetric C makes the sums so far unsymmetric, and the product needs room to be mirrored in. */
    whole.product.operands[OPERAND_C] = whole.product.operands[OPERAND_D];
    assert_true(panels_choose(&whole.product, 200 << 20, &panels) && panels.count > 4);
    panels_get(&whole, &panels, 1, &panel);
    assert_int_equal(panel.product.flags, GEMMD_B_IS_A);
    assert_false(panels_choose(&whole.product, 100 << 20, &panels));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(taken_products_won_their_races),
        cmocka_unit_test(taken_symmetric_products_won_their_races),
        cmocka_unit_test(of_narrow_types_only_odd_pitches_are_taken_on_other_gpus),
        cmocka_unit_test(f64_is_taken_where_it_is_slow_in_panels_whose_planes_fit),
        cmocka_unit_test(panels_fit_and_cover_the_product),
        cmocka_unit_test(a_matrix_times_its_own_transpose_is_cut_only_along_k),
        cmocka_unit_test(a_lopsided_product_is_tried_whole_if_its_smaller_operand_fits),
        cmocka_unit_test(sums_never_pass_through_a_narrow_d_or_an_activation)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
