#include "tests/bench/race/field.h"

#include <math.h>
#include <unistd.h>

#include "tests/bench/race/conditions.h"
#include "tests/gpu/harness/report.h"

enum {
    CHECK_PATIENCE_SECONDS = 10,
    RACE_PATIENCE_SECONDS = 60,
    HEAT_ROUNDS = 3,
    HEAT_TURN_MICROSECONDS = 200
};

/* Small inputs need many sets, which must still fit if the results are large. */
static int sets_for(const struct problem *problem)
{
    const int64_t inputs =
        problem_operand_bytes(problem, OPERAND_A) + problem_operand_bytes(problem, OPERAND_B);
    const int64_t fit = (INT64_C(8) << 30) / (problem_operand_bytes(problem, OPERAND_D) + 1) + 1;
    const int wanted = timing_sets(inputs, session.gpu.l2_bytes);
    return wanted < fit ? wanted : (int)fit;
}

gemmd_status field_run(const struct shape *shape, const struct problem *widest, struct contents contents,
                       gemmd_status (*race)(struct field *))
{
    struct field field = {.shape = shape};
    gemmd_status status =
        conditions_create_operands(shape, widest, contents, sets_for(widest), &field.operands);
    if (status == GEMMD_OK)
        status = session_wait();
    if (status == GEMMD_OK)
        status = race(&field);
    for (int i = 0; i < field.count; i++)
        free(field.entrants[i]);
    free(field.entrants);
    rival_destroy(&field.rival);
    buffer_destroy(&field.workspace);
    operands_destroy(&field.operands);
    alarm(0);
    return status;
}

static gemmd_status enqueue(void *context, int set, CUstream stream)
{
    struct entrant *entrant = context;
    const struct launch_arguments arguments = operands_arguments(&entrant->operands, set);
    if (entrant->algorithm >= 0)
        return rival_launch(&entrant->field->rival, entrant->algorithm, arguments.operands, stream);
    entrant->runnable.workspace = entrant->field->workspace;
    return runnable_launch(&entrant->runnable, arguments, stream);
}

static struct entrant *add_entrant(struct field *field, const struct problem *problem, int algorithm)
{
    struct entrant *entrant = reallocate(NULL, 1, sizeof *entrant);
    *entrant = (struct entrant){field, field->operands, algorithm, .microseconds = NAN};
    entrant->operands.problem = *problem;
    *APPEND(field->entrants, field->count) = entrant;
    return entrant;
}

/* Many kernels give the same bits, and a digest costs far less than the oracle's product. */
static gemmd_status check(struct entrant *entrant)
{
    struct field *field = entrant->field;
    const bool plain = entrant->operands.problem.activation == field->shape->problem.activation;
    uint64_t digest = 0;
    alarm(CHECK_PATIENCE_SECONDS);
    TRY(operands_reset_output(&entrant->operands));
    TRY(enqueue(entrant, 0, session.stream));
    TRY(operands_digest(&entrant->operands, &digest));
    if (plain && digest == field->right_digest && !field->measure)
        return GEMMD_OK;
    TRY(operands_judge(&entrant->operands, entrant->candidate.choice.kernel, field->measure,
                       &entrant->verdict));
    TRY(verdict_status(&entrant->verdict, &entrant->operands));
    if (plain && entrant->algorithm < 0)
        field->right_digest = digest;
    return GEMMD_OK;
}

/* Only a fault ends the shape. */
static gemmd_status disqualify(struct entrant *entrant, gemmd_status status)
{
    const char *name = entrant->algorithm < 0 ? entrant->candidate.choice.kernel : "cuBLASLt";
    entrant->out = true;
    if (driver_sticky_error() != CUDA_SUCCESS)
        return status;
    fprintf(stderr, "FAILED %s, %s: %s\n", shape_label(entrant->field->shape).text, name, error_message());
    report_verdict(stderr, &entrant->verdict, &entrant->operands.problem);
    return GEMMD_OK;
}

static gemmd_status prepare(struct entrant *entrant)
{
    struct buffer *common = &entrant->field->workspace, *own = &entrant->runnable.workspace;
    const gemmd_status status =
        runnable_create(&entrant->operands.problem, NULL, &entrant->candidate.choice, &entrant->runnable);
    if (status == GEMMD_OK && own->bytes > common->bytes) {
        buffer_destroy(common);
        *common = *own;
    } else {
        runnable_destroy(&entrant->runnable);
    }
    return status;
}

gemmd_status field_enter(struct field *field, const struct problem *problem,
                         const struct candidate *candidate, struct entrant **entered)
{
    *entered = NULL;
    if (bench_has_crashed(candidate->choice.kernel))
        return GEMMD_OK;
    struct entrant *entrant = add_entrant(field, problem, -1);
    entrant->candidate = *candidate;
    if (problem->activation != field->shape->problem.activation)
        entrant->operands.tolerance = tolerance_for(problem, INPUTS_SIGNED);
    bench_suspect(candidate->choice.kernel);
    gemmd_status status = prepare(entrant);
    if (status == GEMMD_OK)
        status = check(entrant);
    if (status == GEMMD_OK)
        *entered = entrant;
    else
        TRY(disqualify(entrant, status));
    bench_suspect(NULL);
    return GEMMD_OK;
}

static gemmd_status race_side(struct field *field, bool rival_only, int rounds, double turn_microseconds)
{
    struct contender *contenders = reallocate(NULL, (size_t)field->count, sizeof *contenders);
    const struct timing_rules rules = {field->operands.sets, rounds, .turn_microseconds = turn_microseconds};
    int count = 0;
    for (int i = 0; i < field->count; i++)
        if (!field->entrants[i]->out && (!rival_only || field->entrants[i]->algorithm >= 0))
            contenders[count++] = (struct contender){.enqueue = enqueue, .context = field->entrants[i]};
    alarm(RACE_PATIENCE_SECONDS);
    const gemmd_status status = conditions_race(field->shape, contenders, count, rules);
    for (int i = 0; i < count && status == GEMMD_OK; i++)
        ((struct entrant *)contenders[i].context)->microseconds = contenders[i].microseconds;
    free(contenders);
    return status;
}

gemmd_status field_race(struct field *field, int rounds, double turn_microseconds)
{
    return race_side(field, false, rounds, turn_microseconds);
}

/* cuBLASLt may add partial sums in D's type, and its tanh is approximate. It is held to no more than that. */
static gemmd_status check_rival(struct entrant *entrant)
{
    struct tolerance *tolerance = &entrant->operands.tolerance;
    tolerance->sum = 4 * fmax(tolerance->sum, tolerance->rounding);
    tolerance->activation = 0x1p-11;
    const gemmd_status status = check(entrant);
    return status == GEMMD_OK ? GEMMD_OK : disqualify(entrant, status);
}

gemmd_status field_enter_rival(struct field *field, bool heat)
{
    const int first = field->count;
    if (bench.no_rival)
        return GEMMD_OK;
    alarm(RACE_PATIENCE_SECONDS);
    if (rival_create(&field->shape->problem, &field->rival) != GEMMD_OK) {
        fprintf(stderr, "# %s: %s\n", shape_label(field->shape).text, error_message());
        return GEMMD_OK;
    }
    for (int algorithm = 0; algorithm < (heat ? field->rival.count : 1); algorithm++) {
        struct entrant *entrant = add_entrant(field, &field->shape->problem, algorithm);
        entrant->out = enqueue(entrant, 0, session.stream) != GEMMD_OK;
    }
    if (heat) {
        TRY(race_side(field, true, HEAT_ROUNDS, HEAT_TURN_MICROSECONDS));
        field_keep(field, true, 2, field->entrants[first]->out ? NULL : field->entrants[first]);
    }
    for (int i = first; i < field->count; i++)
        if (!field->entrants[i]->out)
            TRY(check_rival(field->entrants[i]));
    return GEMMD_OK;
}

static bool is_in(const struct entrant *entrant, bool rival)
{
    return !entrant->out && (entrant->algorithm >= 0) == rival;
}

struct entrant *field_quickest(const struct field *field, bool rival)
{
    struct entrant *quickest = NULL;
    for (int i = 0; i < field->count; i++)
        if (is_in(field->entrants[i], rival) &&
            (!quickest || field->entrants[i]->microseconds < quickest->microseconds))
            quickest = field->entrants[i];
    return quickest;
}

void field_keep(struct field *field, bool rival, int quickest, struct entrant *favourite)
{
    for (int i = 0; i < field->count; i++) {
        struct entrant *entrant = field->entrants[i];
        int ahead = 0;
        for (int j = 0; j < field->count; j++)
            ahead +=
                is_in(field->entrants[j], rival) && field->entrants[j]->microseconds < entrant->microseconds;
        if (is_in(entrant, rival) && ahead >= quickest && entrant != favourite)
            entrant->out = true;
    }
}

double time_of(const struct entrant *entrant)
{
    return entrant ? entrant->microseconds : NAN;
}
