#include "proto/ops/layers/passes.h"

#include <inttypes.h>

#include "proto/error.h"
#include "proto/ops/gemm/gemm.h"

enum { CHUNK_BYTES = 16 };

static gemmd_type default_type(const struct problem *problem, enum operand_id id)
{
    return id == OPERAND_INDEX ? GEMMD_S32 : problem->operands[OPERAND_A].type;
}

static gemmd_status check_operand(const struct op *op, const struct problem *problem, enum operand_id id)
{
    const struct operand_info *info = &op->operands[id];
    const struct operand *operand = &problem->operands[id];
    if (info->role == ROLE_NONE)
        return problem_has(problem, id)
                   ? FAIL(GEMMD_ERROR_INVALID, "%s was given an operand that it does not take", op->name)
                   : GEMMD_OK;
    if (!problem_has(problem, id))
        return id == OPERAND_WEIGHT ? GEMMD_OK
                                    : FAIL(GEMMD_ERROR_INVALID, "%s needs %s", op->name, info->name);
    if (operand->type != default_type(problem, id) || operand->layout != GEMMD_ROW_MAJOR)
        return FAIL(GEMMD_ERROR_INVALID, "%s must be row-major %s in %s", info->name,
                    dtype_name(default_type(problem, id)), op->name);
    if (id == OPERAND_INDEX && operand->ld && operand->ld != problem->top_k)
        return FAIL(GEMMD_ERROR_INVALID, "index must be packed in %s", op->name);
    const bool by_chunks = info->role == ROLE_FACTOR || info->role == ROLE_RESULT;
    const int chunk = CHUNK_BYTES / dtype_bytes(operand->type);
    if (by_chunks && (operand->ld % chunk || (operand->alignment && operand->alignment < CHUNK_BYTES)))
        return FAIL(GEMMD_ERROR_INVALID, "the rows of %s must start on 16 bytes in %s", info->name, op->name);
    return GEMMD_OK;
}

/* `width` is that of the narrowest rows. */
static gemmd_status validate_pass(const struct op *op, struct problem *problem, int64_t width)
{
    const gemmd_type type = problem->operands[OPERAND_A].type;
    if (type != GEMMD_F16 && type != GEMMD_BF16 && type != GEMMD_F32 && type != GEMMD_F64)
        return FAIL(GEMMD_ERROR_INVALID, "A is %s; %s takes f16, bf16, f32 and f64", dtype_name(type),
                    op->name);
    if (problem->alpha[0] != 1 || problem->alpha[1] != 0 || problem->beta[0] != 0 || problem->beta[1] != 0 ||
        problem->activation || problem->symmetry || problem->grouping || problem->index_type ||
        problem->batch != 1)
        return FAIL(GEMMD_ERROR_INVALID,
                    "%s takes no alpha, beta, activation, triangle, grouping, index_type or batch", op->name);
    if (width * dtype_bytes(type) % CHUNK_BYTES)
        return FAIL(GEMMD_ERROR_INVALID, "%s takes rows of whole 16 bytes, and %" PRId64 " of %s are not",
                    op->name, width, dtype_name(type));
    problem->precision = GEMMD_PRECISION_DEFAULT;
    if (!problem_has(problem, OPERAND_D))
        problem->operands[OPERAND_D].type = type;
    for (int id = 0; id < OPERAND_COUNT; id++)
        TRY(check_operand(op, problem, id));
    return GEMMD_OK;
}

static gemmd_status validate_with_gate(const struct op *op, struct problem *problem)
{
    if (!problem->gate || problem->top_k || problem->n % 2)
        return FAIL(GEMMD_ERROR_INVALID, "%s needs a gate and an even n, and takes no top_k", op->name);
    return validate_pass(op, problem, problem->n / 2);
}

static gemmd_status validate_gate(struct problem *problem)
{
    return validate_with_gate(&gate_pass_op, problem);
}

static gemmd_status validate_gradient(struct problem *problem)
{
    TRY(validate_with_gate(&gate_gradient_op, problem));
    const int64_t least = problem->n + problem_has(problem, OPERAND_WEIGHT),
                  ld = problem->operands[OPERAND_D].ld ? problem->operands[OPERAND_D].ld : problem->k;
    if (problem->k < least || ld * dtype_bytes(problem->operands[OPERAND_D].type) % CHUNK_BYTES)
        return FAIL(GEMMD_ERROR_INVALID,
                    "k is %" PRId64 ", but D needs %" PRId64
                    " columns or more, in rows that start on 16 bytes",
                    problem->k, least);
    return GEMMD_OK;
}

static gemmd_status validate_combine(struct problem *problem)
{
    if (problem->gate || problem->k < 1 || problem->top_k < 1 || problem->top_k > GEMMD_GROUPS_MAX)
        return FAIL(GEMMD_ERROR_INVALID,
                    "combine needs a k from 1 and a top_k from 1 to %d, and takes no gate", GEMMD_GROUPS_MAX);
    TRY(extent_validate("m times top_k", problem->m * problem->top_k));
    return validate_pass(&combine_op, problem, problem->n);
}

static bool uses(const struct problem *problem, enum operand_id id)
{
    (void)problem, (void)id;
    return true;
}

static const struct field_info fields[] = {GEMM_FIELDS(SCALAR_ROW, CHOICE_ROW) LAYER_FIELDS(CHOICE_ROW){0}};

#define VALUES_AND_WEIGHT                                                                               \
    [OPERAND_A] = {"a", "A", ROLE_FACTOR, AXIS_M, AXIS_N, 1, 1, .written = false}, [OPERAND_WEIGHT] = { \
                                                                                       "weight",        \
                                                                                       "weight",        \
                                                                                       ROLE_SCALE,      \
                                                                                       AXIS_M,          \
                                                                                       AXIS_NONE,       \
                                                                                       1,               \
                                                                                       1,               \
                                                                                       .written = false}

const struct op gate_pass_op = {
    "gate",
    {VALUES_AND_WEIGHT, [OPERAND_D] = {"d", "D", ROLE_RESULT, AXIS_M, AXIS_N, 1, 2, .written = true}},
    fields,
    default_type,
    validate_gate,
    uses,
    .plan_name = "gate_plan",
};

const struct op gate_gradient_op = {
    "gate_gradient",
    {
        VALUES_AND_WEIGHT,
        [OPERAND_B] = {"b", "B", ROLE_FACTOR, AXIS_M, AXIS_N, 1, 2, .written = false},
        [OPERAND_D] = {"d", "D", ROLE_RESULT, AXIS_M, AXIS_K, 1, 1, .written = true},
    },
    fields,
    default_type,
    validate_gradient,
    uses,
    .plan_name = "gate_gradient_plan",
};

const struct op combine_op = {
    "combine",
    {
        [OPERAND_A] = {"a", "A", ROLE_FACTOR, AXIS_K, AXIS_N, 1, 1, .written = false},
        [OPERAND_D] = {"d", "D", ROLE_RESULT, AXIS_M, AXIS_N, 1, 1, .written = true},
        [OPERAND_INDEX] = {"index", "index", ROLE_ROUTING, AXIS_M, AXIS_TOP_K, 1, 1, .written = false},
        [OPERAND_WEIGHT] = {"weight", "weight", ROLE_SCALE, AXIS_M, AXIS_TOP_K, 1, 1, .written = false},
    },
    fields,
    default_type,
    validate_combine,
    uses,
    .plan_name = "combine_plan",
};
