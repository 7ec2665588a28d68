/* Suites of chosen problems, each aimed at a fault that matrix multiplies are known for. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "proto/count.h"
#include "proto/dtype.h"
#include "tests/gpu/harness/session.h"
#include "tests/gpu/kernels/draw.h"

#define END(table) ((table) + sizeof(table) / sizeof *(table))

static void set_layout(struct problem *problem, enum operand_id id, gemmd_layout layout)
{
    struct operand *operand = &problem->operands[id];
    operand->layout = layout;
    operand->ld = layout == GEMMD_ROW_MAJOR ? operand->columns : operand->rows;
}

/* As weights are usually stored: B has k contiguous. */
static struct test_case plain_case(gemmd_type type, int64_t m, int64_t n, int64_t k)
{
    struct test_case test = {.step.problem = problem_make(type, m, n, k), .contents = contents_random(type)};
    must(problem_validate(&test.step.problem));
    set_layout(&test.step.problem, OPERAND_B, GEMMD_COLUMN_MAJOR);
    return test;
}

static void add_c(struct problem *problem, double beta)
{
    problem->operands[OPERAND_C] = problem->operands[OPERAND_D];
    problem->beta[0] = beta;
}

static void set_batch(struct problem *problem, int64_t batch, int64_t stride)
{
    problem->batch = batch;
    problem->operands[OPERAND_A].batch_stride = stride;
    problem->operands[OPERAND_B].batch_stride = stride;
    problem->operands[OPERAND_D].batch_stride = stride;
}

static struct pattern halves(double first, double early, double late, bool along_columns)
{
    return (struct pattern){PATTERN_HALVES, early, first, late, .along_columns = along_columns};
}

static struct pattern constant(double value)
{
    return halves(value, value, value, false);
}

void cases_add_each_kind(struct case_list *list, struct test_case test, bool only_divided)
{
    struct preference choices[REPRESENTATIVES_MAX];
    must(problem_validate(&test.step.problem));
    const int count = cases_representatives(&test.step.problem, choices);
    for (int i = 0; i < count; i++) {
        test.step.choice = choices[i];
        if (!only_divided || divides_k(&choices[i]))
            cases_add(list, test);
    }
}

/* Finds the kernel by what it is, as the profiler's filters do. */
static void add_cluster_case(struct case_list *list, struct test_case test, int rows, int columns)
{
    struct candidate *candidates = NULL;
    const int count = runnable_candidates(&test.step.problem, &test.limits, "*stream_k*", &candidates);
    snprintf(test.step.choice.kernel, KERNEL_NAME_MAX, "(no 128x128x64 stream_k candidate of %dx%d)", rows,
             columns);
    for (int i = count - 1; i >= 0; i--) {
        struct kernel_info info;
        must(kernel_describe(candidates[i].choice.kernel, &info));
        if (info.tile[0] == 128 && info.tile[1] == 128 && info.tile[2] == 64 && info.cluster[0] == rows &&
            info.cluster[1] == columns)
            test.step.choice = candidates[i].choice;
    }
    free(candidates);
    cases_add(list, test);
}

/* A schedule that counts on more resident clusters than fit works at small k, and fails at large. */
void suite_clusters(struct case_list *list)
{
    static const int depths[] = {128, 8192}, widths[] = {1, 2, 4}, sm_limits[] = {0, 100, 32, 16};
    if (!(session.gpu.features & FEATURE_WGMMA))
        return;
    for (const int *k = depths; k < END(depths); k++)
        for (const int *width = widths; width < END(widths); width++)
            for (const int *max_sms = sm_limits; max_sms < END(sm_limits); max_sms++) {
                struct test_case test = plain_case(GEMMD_BF16, 8, 8192, *k);
                set_layout(&test.step.problem, OPERAND_D, GEMMD_COLUMN_MAJOR);
                add_c(&test.step.problem, *max_sms == 32);
                test.limits.max_sms = *max_sms;
                add_cluster_case(list, test, 4, *width);
            }
}

static void add_empty_products(struct case_list *list, gemmd_type type)
{
    for (int beta = 0; beta <= 2; beta += 2) {
        struct test_case test = plain_case(type, 2, 2, 0);
        add_c(&test.step.problem, beta);
        cases_add(list, test);
        test = plain_case(type, 300, 200, 64);
        add_c(&test.step.problem, beta);
        test.step.problem.alpha[0] = 0;
        cases_add(list, test);
    }
    cases_add(list, plain_case(type, 0, 2, 2));
    cases_add(list, plain_case(type, 2, 0, 2));
}

/* Nothing to multiply; offsets past 2^31 elements; batches past a grid's 65535. */
void suite_edges(struct case_list *list)
{
    static const gemmd_type types[] = {GEMMD_F16, GEMMD_F32, GEMMD_CF64, GEMMD_S8};
    for (const gemmd_type *type = types; type < END(types); type++)
        add_empty_products(list, *type);

    struct test_case test = plain_case(GEMMD_F16, 32769, 65536, 16);
    test.contents = (struct contents){constant(1), constant(1), .inputs = INPUTS_WHOLE};
    cases_add(list, test);
    test = plain_case(GEMMD_F16, 16, 136, 1024);
    set_batch(&test.step.problem, 3, INT64_C(1) << 30);
    cases_add_each_kind(list, test, false);

    for (int batch = 65535; batch <= 65537; batch++) {
        test = plain_case(GEMMD_F32, 1, 1, 1);
        set_batch(&test.step.problem, batch, 1);
        test.contents = (struct contents){{.kind = PATTERN_BATCH}, constant(1), .inputs = INPUTS_WHOLE};
        cases_add_each_kind(list, test, false);
    }
    test = plain_case(GEMMD_BF16, 8, 8, 8);
    set_batch(&test.step.problem, 65537, 64);
    cases_add_each_kind(list, test, false);
}

/* Sums that come out wrong if they, or their parts, are kept in a narrow type. */
void suite_sums(struct case_list *list)
{
    struct test_case test = plain_case(GEMMD_BF16, 8, 128, 8192); /* 4097 - 4096 */
    test.contents = (struct contents){constant(1), halves(2, 1, -1, false), .inputs = INPUTS_WHOLE};
    cases_add_each_kind(list, test, false);

    test = plain_case(GEMMD_F16, 8, 128, 8192); /* 2^28 - 2^28 */
    test.contents = (struct contents){constant(256), halves(256, 256, -256, false), .inputs = INPUTS_WHOLE};
    cases_add_each_kind(list, test, false);

    for (int in_b = 0; in_b < 2; in_b++) { /* all 24 bits of a value that is picked out */
        const struct pattern full = constant(0xaaaaab), pick = halves(1, 0, 0, in_b);
        test = plain_case(GEMMD_F32, 24, 128, 512);
        test.contents = (struct contents){in_b ? pick : full, in_b ? full : pick, .inputs = INPUTS_WHOLE};
        cases_add_each_kind(list, test, false);
    }

    test = plain_case(GEMMD_E4M3, 8, 128,
                      4096); /* 65536 + 4095, of which only the first run's 127 may be lost */
    test.step.problem.operands[OPERAND_D].type = GEMMD_F32;
    test.contents =
        (struct contents){halves(256, 1, 1, true), halves(256, 1, 1, false), .inputs = INPUTS_ANY};
    test.sum_error = 128.0 / 69631;
    cases_add_each_kind(list, test, false);
}

static struct test_case deep_s8_case(gemmd_type output, int64_t m, int64_t k, double a, double b)
{
    struct test_case test = plain_case(GEMMD_S8, m, 64, k);
    test.step.problem.operands[OPERAND_D].type = output;
    test.contents = (struct contents){constant(a), constant(b), .inputs = INPUTS_WHOLE};
    return test;
}

/* Sums of s8 past 2^31 keep their value in a floating-point D, and wrap in an s32 one. */
void suite_overflow(struct case_list *list)
{
    cases_add_each_kind(list, deep_s8_case(GEMMD_F32, 64, 140000, 127, 127), false);
    cases_add_each_kind(list, deep_s8_case(GEMMD_S32, 64, 140000, 127, 127), false);
    cases_add_each_kind(list, deep_s8_case(GEMMD_F32, 8, 131072, -128, -128), false);

    /* Kernels that were chosen for the deepest product that cannot wrap, named for one that would. */
    struct preference choices[REPRESENTATIVES_MAX];
    const struct test_case safe = deep_s8_case(GEMMD_BF16, 8, 131071, -128, -128);
    const int count = cases_representatives(&safe.step.problem, choices);
    for (int i = 0; i < 2 * count; i++) {
        struct test_case test = i % 2 ? deep_s8_case(GEMMD_BF16, 8, 300001, -128, 127) : safe;
        test.step.choice = choices[i / 2];
        test.step.choice.slices = i % 2 && choices[i / 2].slices > 1 ? 2 : choices[i / 2].slices;
        cases_add(list, test);
    }
}

/* With whole inputs the bound is a few roundings of f64, which a scale that passed through f32 would exceed.
 */
void suite_scales(struct case_list *list)
{
    for (int i = 0; i < 4; i++) {
        struct test_case test = plain_case(i / 2 ? GEMMD_CF64 : GEMMD_F64, 40, 72, 600);
        struct operand *operands = test.step.problem.operands;
        operands[OPERAND_SCALE_A] = (struct operand){i % 2 ? GEMMD_F32 : GEMMD_F64, .columns = -1};
        operands[OPERAND_SCALE_B] = (struct operand){GEMMD_F64, .columns = i % 2 ? -1 : 1};
        set_layout(&test.step.problem, OPERAND_D, i == 1 ? GEMMD_COLUMN_MAJOR : GEMMD_ROW_MAJOR);
        test.contents = contents_whole();
        cases_add_each_kind(list, test, false);
    }
}

static struct pattern normal(double scale, int spread)
{
    return (struct pattern){PATTERN_NORMAL, scale, .spread = spread};
}

static struct pattern rarely(double value, int every)
{
    return (struct pattern){PATTERN_NORMAL, 1, .rare = value, .rare_every = every};
}

/* The results that are mended still need their C, which the product before has had the chance to overwrite.
 */
static struct test_case mended_in_place(gemmd_type type, bool by_columns)
{
    struct test_case test = plain_case(type, 300, 200, 700);
    struct problem *problem = &test.step.problem;
    set_layout(problem, OPERAND_D, by_columns ? GEMMD_COLUMN_MAJOR : GEMMD_ROW_MAJOR);
    set_layout(problem, OPERAND_A, by_columns ? GEMMD_COLUMN_MAJOR : GEMMD_ROW_MAJOR);
    set_batch(problem, 3, 210000);
    problem->operands[OPERAND_B].batch_stride = 0;
    problem->operands[OPERAND_A].conjugate = type == GEMMD_CF32;
    problem->activation = type == GEMMD_CF32 ? GEMMD_IDENTITY : by_columns ? GEMMD_GELU : GEMMD_RELU;
    add_c(problem, 0x1p38);
    test.in_place = true;
    test.contents = (struct contents){rarely(0x1p38, 20000), rarely(0x1p38, 30000), .inputs = INPUTS_ANY};
    return test;
}

/* f32 that is split into narrow parts must keep SGEMM's range, its bound, its Inf and its NaN. */
void suite_extremes(struct case_list *list)
{
    const struct pattern usual = normal(1, 0), positive = {PATTERN_POSITIVE, .scale = 1};
    const struct pattern pairs[][2] = {
        {positive, positive},
        {rarely(INFINITY, 5000), usual},
        {usual, rarely(INFINITY, 5000)},
        {rarely(INFINITY, 5000), rarely(0, 3)},
        {rarely(NAN, 5000), usual},
        {usual, rarely(NAN, 100000)},
        {rarely(FLT_MAX, 5000), normal(0x1p-10, 0)},
        {normal(0x1p120, 0), normal(0x1p-120, 0)},
        {normal(0x1p55, 0), normal(0x1p55, 0)},
        {normal(0x1p-68, 0), normal(0x1p-68, 0)},
        {normal(0x1p-135, 0), normal(0x1p100, 0)},
        {normal(1, 12), normal(1, 12)},
        {normal(1, 50), normal(1, 50)},
        {rarely(0x1p30, 300), rarely(0, 2)},
        {constant(0), usual},
    };
    static const gemmd_type types[] = {GEMMD_F32, GEMMD_CF32};
    static const int depths[] = {3, 16, 40, 1000};
    for (const gemmd_type *type = types; type < END(types); type++)
        for (const int *k = depths; k < END(depths); k++)
            for (size_t i = 0; i < COUNT(pairs); i++) {
                struct test_case test = plain_case(*type, 520, 392, *k);
                test.contents = (struct contents){pairs[i][0], pairs[i][1], .inputs = INPUTS_ANY};
                cases_add_each_kind(list, test, false);
            }
    for (int i = 0; i < 4; i++)
        cases_add_each_kind(list, mended_in_place(types[i % 2], i / 2), false);
    /* The large mending tile, and many slices. */
    for (int i = 0; i < 2; i++) {
        struct test_case test =
            i ? plain_case(GEMMD_F32, 100, 90, 30000) : plain_case(GEMMD_F32, 2100, 2050, 200);
        test.contents = (struct contents){rarely(0x1p60, 100000), rarely(NAN, 300000), .inputs = INPUTS_ANY};
        cases_add_each_kind(list, test, false);
    }
}

void cases_add_chains(struct case_list *list, struct test_case test, enum script script)
{
    struct preference choices[REPRESENTATIVES_MAX];
    const int count = cases_representatives(&test.step.problem, choices);
    test.script = script;
    for (int i = 0; i < count; i++) {
        test.step.choice = choices[i];
        test.second = test.step;
        cases_add(list, test);
        test.second.choice = choices[(i + 1) % count];
        cases_add(list, test);
    }
}

static void add_chains(struct case_list *list, enum script script, gemmd_type type, int64_t free,
                       int64_t side)
{
    const bool through_a = script == SCRIPT_CHAIN_A;
    struct test_case test = plain_case(type, through_a ? free : side, through_a ? side : free, side);
    if (!through_a)
        set_layout(&test.step.problem, OPERAND_D, GEMMD_COLUMN_MAJOR);
    test.step.problem.operands[through_a ? OPERAND_B : OPERAND_A].constant = side % 2 == 0;
    (through_a ? &test.contents.b : &test.contents.a)->scale = 1 / sqrt((double)side);
    cases_add_chains(list, test, script);
}

/* A kernel that starts before the last has ended must touch nothing of its output, input or workspace. */
void suite_chains(struct case_list *list)
{
    add_chains(list, SCRIPT_CHAIN_A, GEMMD_BF16, 8, 4096);
    add_chains(list, SCRIPT_CHAIN_A, GEMMD_BF16, 1000, 1024);
    add_chains(list, SCRIPT_CHAIN_A, GEMMD_BF16, 7, 1027);
    add_chains(list, SCRIPT_CHAIN_B, GEMMD_BF16, 8, 2048);
    add_chains(list, SCRIPT_CHAIN_B, GEMMD_BF16, 600, 1025);
    add_chains(list, SCRIPT_CHAIN_A, GEMMD_F32, 520, 768);
    add_chains(list, SCRIPT_CHAIN_A, GEMMD_F64, 200, 512);
}

/* Divided sums keep their bits under load, and never wait for a block that is not running. */
void suite_contention(struct case_list *list)
{
    struct test_case test = plain_case(GEMMD_BF16, 4, 128, 16384);
    test.script = SCRIPT_CONTENDING;
    test.runs = 100;
    cases_add_each_kind(list, test, true);

    test = plain_case(GEMMD_BF16, 640, 896, 2048);
    test.script = SCRIPT_CONTENDING;
    test.runs = 5000;
    test.contents = contents_whole();
    cases_add_each_kind(list, test, true);

    /* Many waves, so that clusters claim their tiles, and start late. */
    for (int i = 0; i < 2; i++) {
        test = plain_case(i ? GEMMD_F64 : GEMMD_BF16, i ? 2400 : 5000, 4096, i ? 512 : 2048);
        test.script = SCRIPT_CONTENDING;
        test.runs = 20;
        cases_add_each_kind(list, test, false);
    }

    test = plain_case(GEMMD_BF16, 2304, 2304, 4096);
    test.overcommitted = true;
    cases_add_each_kind(list, test, false);
}

void cases_add_merges(struct case_list *list, struct test_case test, struct step merged_step)
{
    struct preference choices[REPRESENTATIVES_MAX];
    test.script = SCRIPT_SAME_ROWS;
    test.second = merged_step;
    const int count = cases_representatives(&test.step.problem, choices);
    for (int i = 0; i < count; i++) {
        struct candidate alone, *merged = NULL;
        must(planner_choose(&test.step.problem, &session.gpu, &choices[i], &alone));
        test.step.choice = choices[i];
        test.limits.summation = alone.summation;
        const int ways =
            alone.summation ? runnable_candidates(&test.second.problem, &test.limits, NULL, &merged) : 0;
        for (int pick = 0; pick < 2 && pick < ways; pick++) {
            test.second.choice = merged[pick ? draw_below(&list->random, ways) : 0].choice;
            cases_add(list, test);
        }
        free(merged);
    }
}

static void add_merges(struct case_list *list, gemmd_type type, int64_t n, int64_t k, int64_t merged_rows)
{
    struct test_case test = plain_case(type, 3, n, k);
    if (type == GEMMD_F32) /* a value that cannot be split leaves the bits of other rows alone */
        test.contents = (struct contents){rarely(0x1p60, 5 * (int)k), normal(1, 0), .inputs = INPUTS_ANY};
    cases_add_merges(list, test, plain_case(type, merged_rows, n, k).step);
}

/* Candidates with one `summation` give the same bits, however many rows share the launch. */
void suite_merging(struct case_list *list)
{
    add_merges(list, GEMMD_BF16, 4096, 4096, 16);
    add_merges(list, GEMMD_BF16, 4096, 4096, 200);
    add_merges(list, GEMMD_F16, 1000, 8200, 40);
    add_merges(list, GEMMD_BF16, 1027, 1029, 8);
    add_merges(list, GEMMD_E4M3, 2048, 4096, 64);
    add_merges(list, GEMMD_F32, 1024, 2048, 48);
    add_merges(list, GEMMD_F64, 512, 1024, 48);
    add_merges(list, GEMMD_CF64, 512, 512, 48);
}
