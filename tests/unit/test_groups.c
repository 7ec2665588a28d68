/* The schedule of grouped products, run through the very functions that the kernels call, and their plans. */
#include "tests/unit/planner_support.h"

#include <limits.h>

#include "kernels/common/groups.h"
#include "kernels/families/table.h"
#include "kernels/plan/layers/layers.h"
#include "proto/wire/request.h"

enum { ROWS_MAX = 3000, ACROSS_MAX = 5 };

/* Mostly in order, and sometimes anything. */
static int random_offset(int before, int extent, int groups)
{
    if (one_in(20))
        return one_in(3) ? (one_in(2) ? INT_MAX : INT_MIN) : (int)below(3L * extent + 1) - extent;
    return before + (one_in(3) ? 0 : (int)below(one_in(10) ? extent + 1 : 2 * extent / groups + 2));
}

static void every_row_of_every_group_meets_every_tile_of_weights_once(void **state)
{
    (void)state;
    static struct group_entry entries[ROWS_MAX];
    static int owner[ROWS_MAX], visits[ROWS_MAX][ACROSS_MAX];
    for (int round = 0; round < 2000; round++) {
        const int extent = (int)below(ROWS_MAX), groups = 1 + (int)below(one_in(4) ? GROUPS_MAX : 12);
        const struct group_table table = {0, 8U << below(6), 1 + (unsigned)below(20)};
        const unsigned across = 1 + (unsigned)below(ACROSS_MAX);
        snprintf(subject, sizeof subject, "round %d", round);
        unsigned slots = 0;
        int end = 0;
        for (int group = 0; group < groups; group++) {
            const int begin = end;
            const unsigned first = slots;
            end = group_end(begin, random_offset(begin, extent, groups), extent);
            require(begin <= end && end <= extent);
            for (int row = begin; row < end; row++)
                owner[row] = group;
            for (unsigned i = 0; i < group_slots(end - begin, table.slot_rows); i++)
                entries[slots++] = group_entry_of(&table, (unsigned)group, begin, end, first, i);
        }
        require(slots <= group_slots_max(extent, groups, table.slot_rows));
        memset(visits, 0, sizeof visits);
        for (unsigned tile = 0; tile < slots * across; tile++) {
            const struct group_tile found =
                group_tile_of(entries[tile / across], tile, across, table.slot_rows);
            require(entries[tile / across].band_slots <= table.band_slots);
            require(found.across < across && found.row >= 0 && found.row < found.end && found.end <= end);
            for (int row = found.row; row < found.end && row < found.row + (int)table.slot_rows; row++) {
                require(owner[row] == (int)found.group);
                visits[row][found.across]++;
            }
        }
        for (int row = 0; row < extent; row++)
            for (unsigned i = 0; i < across; i++)
                require(visits[row][i] == (row < end));
    }
}

static void windows_give_each_k_of_a_group_once_and_zeros_for_the_rest(void **state)
{
    (void)state;
    enum { STEP = 8 };
    for (int extent = 2 * STEP; extent < 5 * STEP; extent++)
        for (int begin = 0; begin <= extent; begin++)
            for (int end = begin; end <= extent; end++) {
                snprintf(subject, sizeof subject, "%d to %d of %d", begin, end, extent);
                const unsigned steps = group_steps((struct group_entry){.begin = begin, .end = end}, STEP);
                int next = begin;
                for (int step = 0; step < (int)steps; step++) {
                    const struct k_window window = k_window_of(begin + step * STEP, end, STEP);
                    require(window.start >= 0 && window.start + STEP <= extent);
                    for (int line = window.line; line < window.line + STEP; line++)
                        require(line < 0 || line >= STEP || window.start + line == next++);
                }
                require(steps > 0 && next == end);
            }
}

static int64_t random_width(int bits)
{
    const int64_t width = 1 + below(INT64_C(1) << below(bits));
    return one_in(3) ? width : (width + 7) / 8 * 8;
}

static bool packs; /* the next problem's weights are quantised */

static void add_operand(struct problem *problem, enum operand_id id, gemmd_type type, bool any_layout)
{
    struct operand *operand = &problem->operands[id];
    *operand = (struct operand){.type = type,
                                .layout = any_layout && one_in(2) ? GEMMD_COLUMN_MAJOR : GEMMD_ROW_MAJOR};
    problem_shape_operand(problem, id);
    if ((id == OPERAND_B || id == OPERAND_DOWN) && packs && dtype_bytes(type) == 2 &&
        problem->grouping != GEMMD_GROUP_K)
        *operand = (struct operand){.type = DTYPE_FP8_BLOCK,
                                    .layout = GEMMD_COLUMN_MAJOR,
                                    .rows = operand->rows,
                                    .columns = operand->columns};
    operand->batch_stride =
        operand_batches(problem, id) > 1 ? operand_lines(operand) * operand_line_length(operand) : 0;
    operand->alignment = one_in(8) && operand->type == type ? dtype_bytes(type) : 256;
}

static struct problem random_layer(void)
{
    const gemmd_type type = one_in(5)   ? (one_in(2) ? GEMMD_F32 : GEMMD_F64)
                            : one_in(2) ? GEMMD_F16
                                        : GEMMD_BF16;
    struct problem problem = problem_make(type, random_width(15), 2 * random_width(13), random_width(13));
    problem.op = (enum op_id)(OP_GATED + below(3));
    problem.batch = 1 + below(problem.op == OP_GATED ? 2 : INT64_C(1) << below(11));
    if (problem.op == OP_GROUPED)
        problem.grouping = one_in(2) ? GEMMD_GROUP_K : GEMMD_GROUP_ROWS;
    else
        problem.gate = (gemmd_gate)(GEMMD_SWIGLU + below(4));
    add_operand(&problem, OPERAND_A, type, problem.op != OP_EXPERTS);
    add_operand(&problem, OPERAND_B, type, true);
    add_operand(&problem, OPERAND_D, type, problem.grouping == GEMMD_GROUP_K);
    if (one_in(2) && problem.grouping != GEMMD_GROUP_K)
        add_operand(&problem, OPERAND_BIAS, type, false);
    if (problem.op == OP_GROUPED)
        add_operand(&problem, OPERAND_OFFSETS, GEMMD_S32, false);
    if (problem.op == OP_EXPERTS) {
        problem.top_k = 1 + below(8);
        problem.index_type = (gemmd_index_type)below(2);
        add_operand(&problem, OPERAND_INDEX, GEMMD_S32, false);
        add_operand(&problem, OPERAND_WEIGHT, one_in(2) ? type : GEMMD_F32, false);
        add_operand(&problem, OPERAND_DOWN, type, true);
        if (one_in(2))
            add_operand(&problem, OPERAND_DOWN_BIAS, type, false);
    }
    return problem;
}

static void every_layer_has_a_valid_plan_on_every_gpu(void **state)
{
    (void)state;
    static struct plan plan;
    for (int round = 0; round < 600; round++) {
        const struct gpu gpu = any_gpu();
        packs = gpu.features & FEATURE_MMA && one_in(4);
        struct problem problem = random_layer();
        const struct preference wanted = {.max_sms = any_max_sms(&gpu)};
        const bool strict = dtype_is_packed(problem.operands[OPERAND_B].type) && one_in(2);
        problem.precision = strict ? GEMMD_PRECISION_STRICT : GEMMD_PRECISION_DEFAULT;
        snprintf(subject, sizeof subject, "round %d, %s", round, problem_op(&problem)->name);
        require_ok(problem_validate(&problem));
        require_ok(layers_lay_out(&problem, &gpu, &wanted, &plan));
        require_ok(plan_validate(&plan, &problem));
        for (uint32_t i = 0; i < plan.launch_count; i++) {
            require_ok(kernel_fits(plan.launches[i].kernel, &gpu));
            require(!strict || !strstr(plan.launches[i].kernel, "_widen"));
        }
        for (enum operand_id id = 0; id < OPERAND_COUNT; id++) {
            require((plan.alignment[id] != 0) == problem_uses(&problem, id));
            require((int)plan.alignment[id] <= problem.operands[id].alignment);
        }
    }
}

/* The gradient of 5 rows of 32 values and their weights; or the sums of 5 tokens' 2 rows of 40. */
static struct problem pass_of(enum op_id op)
{
    struct problem problem = {.op = op, .m = 5, .n = 32, .k = 40, .batch = 1, .alpha = {1, 0}};
    problem.gate = op == OP_COMBINE ? GEMMD_GATE_NONE : GEMMD_GEGLU;
    problem.top_k = op == OP_COMBINE ? 2 : 0;
    for (enum operand_id id = 0; id < OPERAND_COUNT; id++)
        if (operand_info(&problem, id)->role != ROLE_NONE)
            problem.operands[id] =
                (struct operand){.type = id == OPERAND_INDEX ? GEMMD_S32 : GEMMD_BF16, .alignment = 16};
    return problem;
}

static void a_pass_is_one_launch_and_refuses_what_its_kernel_would_overrun(void **state)
{
    (void)state;
    static struct plan plan;
    const struct gpu gpu = any_gpu();
    for (enum op_id op = OP_GATE_PASS; op <= OP_COMBINE; op++) {
        struct problem good = pass_of(op), bad[] = {good, good, good, good, good, good};
        require_ok(problem_validate(&good));
        require_ok(layers_lay_out(&good, &gpu, &(struct preference){0}, &plan));
        require_ok(plan_validate(&plan, &good));
        require(plan.launch_count == 1 && plan.alignment[OPERAND_A] == 16);
        bad[0].n = 30;
        bad[1].operands[OPERAND_A].ld = 36;
        bad[2].operands[OPERAND_A].alignment = 8;
        bad[3].operands[OPERAND_WEIGHT].type = GEMMD_F16;
        bad[4].operands[OPERAND_BIAS].type = GEMMD_BF16;
        if (op == OP_COMBINE)
            bad[5].operands[OPERAND_INDEX].ld = 3;
        else if (op == OP_GATE_GRADIENT)
            bad[5].k = 32;
        else
            bad[5].gate = GEMMD_GATE_NONE;
        for (size_t i = 0; i < sizeof bad / sizeof *bad; i++)
            require(problem_validate(&bad[i]) == GEMMD_ERROR_INVALID);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_row_of_every_group_meets_every_tile_of_weights_once),
        cmocka_unit_test(windows_give_each_k_of_a_group_once_and_zeros_for_the_rest),
        cmocka_unit_test(a_pass_is_one_launch_and_refuses_what_its_kernel_would_overrun),
        cmocka_unit_test(every_layer_has_a_valid_plan_on_every_gpu)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
