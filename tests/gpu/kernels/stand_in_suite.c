/* Kernels with one `summation` stand in for each other, so they must give the same bits, whatever their tile,
 * schedule and way of storing. Each type is tried plain, and with a drawn epilogue, output and layouts. */
#include <math.h>
#include <stdlib.h>

#include "proto/count.h"
#include "tests/gpu/harness/session.h"
#include "tests/gpu/kernels/draw.h"

enum { TRAITS = 1 << 7, SUMMATIONS_MAX = 3 };

/* What chooses among a family's ways to multiply and to store. One kernel is tried for each set of them. */
static int traits_of(const struct kernel_spec *spec)
{
    const struct geometry g = spec_geometry(spec);
    return spec->direct | spec->pingpong << 1 | (g.deferred_columns > 0) << 2 | (g.strip_bytes > 0) << 3 |
           (g.chunk_n < spec->tile_n) << 4 | (spec->x_k_major && spec->y_k_major) << 5 | spec->raw << 6;
}

static struct kernel_spec spec_of(const struct candidate *candidate)
{
    struct kernel_spec spec;
    must(spec_parse(candidate->choice.kernel, &spec));
    return spec;
}

static void add_summation(struct case_list *list, struct test_case test, uint64_t summation)
{
    struct candidate *members = NULL;
    bool tried[TRAITS] = {false};
    test.limits.summation = summation;
    const int count = runnable_candidates(&test.step.problem, &test.limits, NULL, &members);
    /* From the slowest, which is the least like the best. */
    for (int i = count - 1; i > 0; i--) {
        const struct kernel_spec spec = spec_of(&members[i]);
        if (tried[traits_of(&spec)])
            continue;
        tried[traits_of(&spec)] = true;
        test.step.choice = members[0].choice;
        test.second = (struct step){test.step.problem, members[i].choice};
        test.second.choice.static_schedule = true;
        cases_add(list, test);
        if (test.step.choice.slices > 1) /* these have no epilogue of their own */
            break;
    }
    free(members);
}

/* The summations of the quickest candidates. */
static void add_extents(struct case_list *list, const struct problem *form, struct extents extents,
                        int max_sms, int wanted)
{
    struct test_case test = draw_case(&list->random, form, extents, true);
    struct candidate *candidates = NULL;
    uint64_t summations[SUMMATIONS_MAX];
    test.script = SCRIPT_SAME_ROWS;
    test.contents = contents_random(form->operands[OPERAND_A].type);
    test.limits.max_sms = max_sms;
    const int count = runnable_candidates(&test.step.problem, &test.limits, NULL, &candidates);
    for (int i = 0, found = 0; i < count && found < wanted; i++) {
        int earlier = 0;
        summations[found] = candidates[i].summation;
        while (summations[earlier] != summations[found])
            earlier++;
        if (earlier == found && summations[found])
            add_summation(list, test, summations[found++]);
    }
    free(candidates);
}

static bool has_epilogue(const struct problem *form)
{
    const struct operand *operands = form->operands;
    return operands[OPERAND_BIAS].type && (operands[OPERAND_C].type || form->activation);
}

static void add_form(struct case_list *list, const struct problem *form)
{
    add_extents(list, form, (struct extents){24, 1032, 2064, 1}, 0, SUMMATIONS_MAX);
    /* On few SMs a block has several tiles, and so defers its stores. */
    add_extents(list, form, (struct extents){528, 1040, 1040, 1}, 8, 1);
}

static void add_type(struct case_list *list, gemmd_type type, gemmd_precision precision)
{
    struct problem form;
    do
        form = draw_form(&list->random);
    while (form.operands[OPERAND_A].type != type || form.precision != precision || !has_epilogue(&form));
    add_form(list, &form);
    form = problem_make(type, 1, 1, 1);
    form.operands[OPERAND_B].layout = GEMMD_COLUMN_MAJOR;
    form.precision = precision;
    add_form(list, &form);
}

static void add_retraced(struct case_list *list, struct test_case test, const struct preference *choice)
{
    static struct plan plan;
    test.script = SCRIPT_SAME_ROWS;
    test.step.choice = *choice;
    test.second = test.step;
    test.second.choice.retraced = true;
    if (planner_lay_out(&test.second.problem, &session.gpu, &test.second.choice, &plan) == GEMMD_OK)
        cases_add(list, test);
}

/* The quickest kernel for each way of dividing k, and each side that may be the narrow one. */
static void add_retraces(struct case_list *list, struct test_case test)
{
    struct candidate *candidates = NULL;
    bool tried[1 << 5] = {false};
    const int count = runnable_candidates(&test.step.problem, &test.limits, NULL, &candidates);
    for (int i = 0; i < count; i++) {
        const struct kernel_spec spec = spec_of(&candidates[i]);
        const int way = spec.swapped | (spec.split > 1) << 1 | (spec.split > 2) << 2 | spec.stream_k << 3 |
                        (candidates[i].choice.slices > 1) << 4;
        if (!tried[way] && spec.family->options & OPTION_CLUSTER)
            add_retraced(list, test, &candidates[i].choice);
        tried[way] |= (spec.family->options & OPTION_CLUSTER) != 0;
    }
    free(candidates);
}

static void add_retraced_form(struct case_list *list, const struct problem *form, struct contents contents)
{
    static const struct {
        struct extents extents;
        int max_sms;
    } sizes[] = {{{24, 264, 2064, 1}, 0}, {{264, 520, 1096, 1}, 8}};
    for (size_t i = 0; i < COUNT(sizes); i++) {
        struct test_case test = draw_case(&list->random, form, sizes[i].extents, true);
        test.contents = contents;
        test.limits.max_sms = sizes[i].max_sms;
        add_retraces(list, test);
    }
}

/* `retrace` multiplies by another instruction, so it meets the values at which two might round differently.
 * An f32 output shows every bit of a sum. */
static void add_retraced_type(struct case_list *list, gemmd_type type)
{
    const double tiny = type == GEMMD_F16 ? 0x1p-18 : 0x1p-66; /* subnormal inputs; subnormal sums */
    const struct contents values[] = {
        contents_random(type),
        {{.scale = 1, .spread = 10}, {.scale = 1, .spread = 10}, INPUTS_ANY, 0},
        {{.scale = tiny}, {.scale = tiny}, INPUTS_ANY, 0},
        {{.scale = 1, .rare_every = 4000, .rare = INFINITY}, {.scale = 1}, INPUTS_ANY, 0},
        {{.kind = PATTERN_HALVES, .scale = -0.0, .first = -0.0, .second = -0.0},
         {.kind = PATTERN_POSITIVE, .scale = 1},
         INPUTS_ANY,
         0}};
    struct problem form;
    do
        form = draw_form(&list->random);
    while (form.operands[OPERAND_A].type != type || !has_epilogue(&form));
    add_retraced_form(list, &form, values[0]);
    form = problem_make(type, 1, 1, 1);
    form.operands[OPERAND_B].layout = GEMMD_COLUMN_MAJOR;
    form.operands[OPERAND_D].type = GEMMD_F32;
    for (size_t i = 0; i < COUNT(values); i++)
        add_retraced_form(list, &form, values[i]);
}

void suite_retrace(struct case_list *list)
{
    add_retraced_type(list, GEMMD_F16);
    add_retraced_type(list, GEMMD_BF16);
}

void suite_stand_ins(struct case_list *list)
{
    for (gemmd_type type = GEMMD_F16; type <= GEMMD_S32; type++)
        add_type(list, type, GEMMD_PRECISION_DEFAULT);
    add_type(list, GEMMD_F32, GEMMD_PRECISION_TF32);
    add_type(list, GEMMD_F32, GEMMD_PRECISION_STRICT);
}
