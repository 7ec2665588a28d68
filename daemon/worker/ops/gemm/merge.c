#include "daemon/worker/ops/gemm/merge.h"

#include <string.h>

enum { LONE_ROWS_MAX = 32 };

static bool has_preference(const struct preference *preference)
{
    return preference->kernel[0] || preference->slices || preference->swizzle || preference->max_sms ||
           preference->raster || preference->no_copies || preference->compile_later;
}

const struct tensor *merge_weights(const struct job *job)
{
    const struct problem *problem = &call_of(job)->problem;
    if (!settings()->merge || problem->op != OP_GEMM || !device->is_gpu || problem->m > LONE_ROWS_MAX ||
        problem->batch > 1 || problem->symmetry || problem_block(problem, AXIS_M) > 1 ||
        has_preference(&call_of(job)->preference))
        return NULL;
    for (enum operand_id id = 0; id < OPERAND_COUNT; id++) {
        const struct binding *binding = &job->bindings[id];
        if (binding->kind && operand_spans(problem, id, AXIS_M) &&
            (binding->tensor || problem->operands[id].layout != GEMMD_ROW_MAJOR))
            return NULL;
    }
    return job->bindings[OPERAND_B].tensor;
}

/* One user's vector never stands in for another's: its owner could change it after the comparison. */
static bool same_contents(const struct job *first, const struct job *second, enum operand_id id)
{
    const struct binding *a = &first->bindings[id], *b = &second->bindings[id];
    if (!binding_is_on_host(a) || !binding_is_on_host(b))
        return a->kind == b->kind && a->tensor == b->tensor;
    return first->connection->user == second->connection->user && a->bytes == b->bytes &&
           memcmp(a->host, b->host, (size_t)a->bytes) == 0;
}

bool merge_matches(const struct job *first, const struct problem_key *first_key, const struct job *second)
{
    struct problem_key key;
    problem_key(&call_of(second)->part, KEY_MERGE, &key);
    if (memcmp(first_key->bytes, key.bytes, sizeof key.bytes) != 0 ||
        call_of(first)->preference.ignore_tuning != call_of(second)->preference.ignore_tuning)
        return false;
    for (enum operand_id id = 0; id < OPERAND_COUNT; id++)
        if (first->bindings[id].kind && !operand_spans(&call_of(first)->part, id, AXIS_M) &&
            !same_contents(first, second, id))
            return false;
    return true;
}

struct problem merge_problem(struct job *const *jobs, int count)
{
    struct problem merged = call_of(jobs[0])->part;
    for (int index = 1; index < count; index++)
        merged.m += call_of(jobs[index])->part.m;
    for (enum operand_id id = 0; count > 1 && id < OPERAND_COUNT; id++) {
        struct operand *operand = &merged.operands[id];
        if (!operand->type || !operand_spans(&merged, id, AXIS_M))
            continue;
        problem_shape_operand(&merged, id);
        operand_compact(operand, 1);
    }
    return merged;
}
