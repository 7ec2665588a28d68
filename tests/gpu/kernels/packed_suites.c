/* Suites for products with quantised weights. */
#include <math.h>

#include "proto/count.h"
#include "proto/dtype.h"
#include "tests/gpu/harness/session.h"
#include "tests/gpu/kernels/draw.h"

static struct test_case packed_case(gemmd_type input, const char *weights, int64_t m, int64_t n, int64_t k)
{
    struct test_case test = {.step.problem = problem_make(input, m, n, k),
                             .contents = contents_random(input)};
    struct operand *b = &test.step.problem.operands[OPERAND_B];
    *b = (struct operand){.layout = GEMMD_COLUMN_MAJOR, .constant = true};
    must(dtype_parse(weights, &b->type));
    must(problem_validate(&test.step.problem));
    return test;
}

/* With the quickest kernel that matches, if any does. */
static void add_matching(struct case_list *list, struct test_case test, const char *glob)
{
    struct candidate *candidates = NULL;
    if (runnable_candidates(&test.step.problem, NULL, glob, &candidates)) {
        test.step.choice = candidates[0].choice;
        cases_add(list, test);
    }
    free(candidates);
}

/* Activations that leave a widening kernel's first sums infinite or NaN, so that it must do them again. */
static void add_extreme_cases(struct case_list *list, const char *weights, const char *glob, int64_t m)
{
    static const double values[] = {INFINITY, NAN, 0x1p127};
    for (size_t i = 0; i < COUNT(values); i++) {
        struct test_case test = packed_case(GEMMD_BF16, weights, m, 199, 1100);
        test.step.problem.operands[OPERAND_D].type = GEMMD_F32;
        test.contents.a.rare = values[i];
        test.contents.a.rare_every = 1000;
        test.contents.b.scale = 0x1p-10;
        test.contents.inputs = INPUTS_ANY;
        add_matching(list, test, glob);
    }
}

/* With a shallow k and an f32 result, the bound is less than one weight's rounding. Each form that readers
 * give is here, and each path of the decoder. */
void suite_forms(struct case_list *list)
{
    static const char *const forms[] = {"int4g128bf16", "int4g64bf16z", "int4g32f16",   "int4g128f16z",
                                        "int4g32f16o",  "int4g32ko",    "int4g16f32z",  "int4g16f32o",
                                        "int4g32e8m0",  "int8g32f16",   "int8g128f16z", "int8g128bf16z",
                                        "int8g32f16o",  "int8g32ko",    "int8g16k",     "int8g64bf16o",
                                        "e4m3g128f32",  "e4m3g64f16",   "e2m1g32e8m0",  "e2m1g16f16"};
    for (size_t i = 0; i < 2 * COUNT(forms) && session.gpu.features & FEATURE_MMA; i++) {
        struct test_case test =
            packed_case(i % 2 ? GEMMD_F16 : GEMMD_BF16, forms[i / 2], 7 + (int64_t)i % 3 * 4, 199, 128);
        test.step.problem.operands[OPERAND_D].type = GEMMD_F32;
        add_matching(list, test, "!(*_widen*)");
        add_matching(list, test, "*_widen*");
    }
}

/* Every candidate that matches, on whole numbers, so that any wrong term shows. */
static void add_exact_cases(struct case_list *list, const char *weights, const char *glob, int64_t m,
                            int64_t n, int64_t k)
{
    struct test_case test = packed_case(GEMMD_BF16, weights, m, n, k);
    struct candidate *candidates = NULL;
    test.step.problem.operands[OPERAND_D].type = GEMMD_F32;
    test.contents = contents_whole();
    test.contents.a.rare = 12,
    test.contents.a.rare_every = 200; /* so that the scales of a quantised A differ */
    const int count = runnable_candidates(&test.step.problem, NULL, glob, &candidates);
    for (int i = 0; i < count; i++) {
        test.step.choice = candidates[i].choice;
        test.step.problem.operands[OPERAND_B].constant = i % 2;
        cases_add(list, test);
    }
    free(candidates);
}

/* Drawn layouts, pitches, batches and epilogues, each with one kernel and several ragged sizes. */
static void add_drawn_cases(struct case_list *list, const char *weights, int64_t m)
{
    static const int widths[] = {1, 63, 65, 321}, depths[] = {1, 65, 129, 1030};
    struct problem form;
    do
        form = draw_form(&list->random);
    while (dtype_bytes(form.operands[OPERAND_A].type) != 2);
    form.operands[OPERAND_B] = (struct operand){.layout = GEMMD_COLUMN_MAJOR};
    must(dtype_parse(weights, &form.operands[OPERAND_B].type));
    const int64_t pick = draw_below(&list->random, 1000);
    for (size_t i = 0; i < COUNT(widths); i++) {
        const struct extents extents = {m, widths[i], depths[draw_below(&list->random, COUNT(depths))],
                                        1 + (int64_t)i % 2 * 2};
        struct test_case test = draw_case(&list->random, &form, extents, false);
        struct candidate *candidates = NULL;
        const int count = runnable_candidates(&test.step.problem, NULL, NULL, &candidates);
        if (count)
            test.step.choice = candidates[pick % count].choice;
        cases_add(list, test);
        free(candidates);
    }
}

/* One A for every batch, which a repack copies only once. */
static struct test_case broadcast_case(void)
{
    struct test_case test = packed_case(GEMMD_F16, "int4g128f16z", 9, 70, 129);
    struct operand *operands = test.step.problem.operands;
    test.step.problem.batch = 3;
    operands[OPERAND_B].batch_stride = operands[OPERAND_B].ld * operand_lines(&operands[OPERAND_B]);
    operands[OPERAND_D].batch_stride = operands[OPERAND_D].ld * operand_lines(&operands[OPERAND_D]);
    return test;
}

void suite_packed(struct case_list *list)
{
    if (!(session.gpu.features & FEATURE_MMA))
        return;
    add_exact_cases(list, "int4g128bf16", "*", 13, 321, 2184);
    add_exact_cases(list, "int4g128bf16", "*", 50, 258, 1100);
    add_exact_cases(list, "int4g128bf16", "*", 300, 258, 1032);
    add_exact_cases(list, "int4g32ko", "*_widen*@(_stream_k|_split_k2)", 13, 321, 2184);
    add_exact_cases(list, "e2m1g32e8m0", "*_by2_stream_k", 5, 130, 1100);
    add_exact_cases(list, "fp8_block", "*", 130, 324, 1100);

    add_extreme_cases(list, "int4g32ko", "*_widen*_stream_k", 13);
    add_extreme_cases(list, "int4g32ko", "*_t4x*_widen*", 5);
    add_extreme_cases(list, "int8g32f16o", "*_widen*_split_k2", 27);
    add_extreme_cases(list, "int4g128bf16", "*_widen*", 7);
    add_extreme_cases(list, "e2m1g32e8m0", "*_widen*", 7);
    add_extreme_cases(list, "fp8_block", "*_widen*", 7);

    for (int m = 1; m < 300; m = 4 * m + 1) {
        add_drawn_cases(list, "int4g32f16z", m);
        add_drawn_cases(list, "fp8_block", m);
    }
    cases_add(list, broadcast_case());

    struct test_case test = packed_case(GEMMD_BF16, "fp8_block", 130, 384, 384);
    test.contents.b.scale = 1 / sqrt(384);
    cases_add_chains(list, test, SCRIPT_CHAIN_A);

    test = packed_case(GEMMD_BF16, "int4g128bf16", 5, 2048, 2048);
    test.contents.b.scale = 1 / sqrt(2048);
    cases_add_chains(list, test, SCRIPT_CHAIN_A);
    cases_add_merges(list, test, packed_case(GEMMD_BF16, "int4g128bf16", 16, 2048, 2048).step);
    cases_add_merges(list, test, packed_case(GEMMD_BF16, "int4g128bf16", 50, 2048, 2048).step);
    cases_add_merges(list, packed_case(GEMMD_BF16, "int4g32ko", 5, 512, 2048),
                     packed_case(GEMMD_BF16, "int4g32ko", 30, 512, 2048).step);
    test.script = SCRIPT_CONTENDING;
    test.runs = 100;
    cases_add_each_kind(list, test, true);
}
