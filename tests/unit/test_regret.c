/* The cost model against times that were measured on a GPU, for shapes that no fit has seen. A shape's regret
 * is the time of the surveyed candidate with the least estimate, over the least time. */
#include "tests/unit/planner_support.h"

#include <math.h>
#include <stdlib.h>

#include "kernels/plan/planner.h"

enum { TYPE = 1, A, B, M, N, K, BATCH, MICROSECONDS, SLICES = 10, RASTER, SWIZZLE, KERNEL, COLUMNS };
enum { ROWS_MAX = 4096, H200_MEMORY_GBS = 4814 };

static struct row {
    char shape[TUNING_KEY_MAX];
    double measured, estimated;
} rows[ROWS_MAX];
static int row_count;
static int dense_shapes = 50, packed_shapes = 24, narrow_shapes = 21, raw_shapes = 30;

static int whole(const char *text)
{
    return (int)strtol(text, NULL, 10);
}

static struct problem problem_of(char *const cells[COLUMNS])
{
    const bool tf32 = strcmp(cells[TYPE], "tf32") == 0;
    gemmd_type type = GEMMD_F32;
    require(tf32 || dtype_parse(cells[TYPE], &type) == GEMMD_OK);
    const bool packed = dtype_is_packed(type); /* then A is bf16, and B is constant */
    struct problem problem =
        problem_make(packed ? GEMMD_BF16 : type, whole(cells[M]), whole(cells[N]), whole(cells[K]));
    problem.batch = whole(cells[BATCH]);
    problem.precision = tf32 ? GEMMD_PRECISION_TF32 : GEMMD_PRECISION_DEFAULT;
    for (int id = OPERAND_A; id <= OPERAND_B; id++) {
        problem.operands[id].layout = cells[A + id][0] == 'c' ? GEMMD_COLUMN_MAJOR : GEMMD_ROW_MAJOR;
        problem.operands[id].ld = 0;
    }
    problem.operands[OPERAND_A].batch_stride = problem.m * problem.k;
    problem.operands[OPERAND_B].batch_stride = packed ? 0 : problem.k * problem.n;
    problem.operands[OPERAND_B].type = type;
    problem.operands[OPERAND_B].constant = packed;
    problem.operands[OPERAND_D].batch_stride = problem.m * problem.n;
    require_ok(problem_validate(&problem));
    return problem;
}

static void add_row(char *line)
{
    char *cells[COLUMNS];
    snprintf(subject, sizeof subject, "%s", line);
    for (int i = 0; i < COLUMNS; i++)
        cells[i] = strsep(&line, "\t\n");
    require(cells[KERNEL] && row_count < ROWS_MAX);
    const struct problem problem = problem_of(cells);
    struct gpu gpu = gpu_nominal(90, HOPPER_FEATURES);
    gpu.memory_gbs = H200_MEMORY_GBS;
    struct preference choice = {
        .slices = whole(cells[SLICES]), .raster = whole(cells[RASTER]), .swizzle = whole(cells[SWIZZLE])};
    snprintf(choice.kernel, sizeof choice.kernel, "%s", cells[KERNEL]);
    struct candidate candidate;
    require_ok(planner_choose(&problem, &gpu, &choice, &candidate));
    struct row *row = &rows[row_count++];
    *row = (struct row){.measured = strtod(cells[MICROSECONDS], NULL), .estimated = candidate.microseconds};
    planner_tuning_key(&problem, row->shape);
}

static int read_survey(const char *path)
{
    row_count = 0;
    char line[512];
    FILE *file = fopen(path, "r");
    assert_non_null(file);
    for (int number = 0; fgets(line, sizeof line, file); number++)
        if (number >= 2) /* past the title and the header */
            add_row(line);
    return fclose(file);
}

static int read_dense(void **state)
{
    *state = &dense_shapes;
    return read_survey("tests/bench/fit/surveys/held_out.tsv");
}

static int read_packed(void **state)
{
    *state = &packed_shapes;
    return read_survey("tests/bench/fit/surveys/packed_held_out.tsv");
}

static int read_narrow(void **state)
{
    *state = &narrow_shapes;
    return read_survey("tests/bench/fit/surveys/narrow_held_out.tsv");
}

static int read_raw(void **state)
{
    *state = &raw_shapes;
    return read_survey("tests/bench/fit/surveys/raw_held_out.tsv");
}

/* Each survey holds only a shape's likeliest candidates, so `blind`, the regret of taking any of them, is
 * small. */
static void the_choice_is_near_the_quickest_candidate(void **state)
{
    double total = 0, worst = 0, blind = 0;
    int shapes = 0;
    for (int first = 0, end = 0; first < row_count; first = end, shapes++) {
        const struct row *chosen = &rows[first];
        double least = INFINITY, sum = 0;
        for (; end < row_count && strcmp(rows[end].shape, rows[first].shape) == 0; end++) {
            chosen = rows[end].estimated < chosen->estimated ? &rows[end] : chosen;
            least = fmin(least, rows[end].measured);
            sum += rows[end].measured;
        }
        total += chosen->measured / least;
        worst = fmax(worst, chosen->measured / least);
        blind += sum / (end - first) / least;
    }
    print_message("%d shapes: regret %.3f, at worst %.3f; blind %.3f\n", shapes, total / shapes, worst,
                  blind / shapes);
    assert_int_equal(shapes, *(int *)*state);
    assert_true(total / shapes < 1.04 && worst < 1.35 && blind / shapes > 1.08);
}

static void estimates_are_near_the_times(void **state)
{
    (void)state;
    double error = 0;
    for (int i = 0; i < row_count; i++)
        error += fabs(log(rows[i].estimated / rows[i].measured)) / row_count;
    print_message("mean error %.3f\n", error);
    assert_true(row_count > 0 && error < 0.12);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_choice_is_near_the_quickest_candidate),
                                       cmocka_unit_test(estimates_are_near_the_times)};
    /* That survey has candidates ten times as slow as the best, whose estimates are only rough. */
    const struct CMUnitTest choices[] = {cmocka_unit_test(the_choice_is_near_the_quickest_candidate)};
    return cmocka_run_group_tests(tests, read_dense, NULL) +
           cmocka_run_group_tests(tests, read_packed, NULL) + cmocka_run_group_tests(tests, read_raw, NULL) +
           cmocka_run_group_tests(choices, read_narrow, NULL);
}
