#include "proto/ops/layers/layers.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "proto/error.h"
#include "proto/ops/gemm/gemm.h"

/* ---- Rules ---- */

static gemmd_type default_type(const struct problem *problem, enum operand_id id)
{
    if (id == OPERAND_OFFSETS || id == OPERAND_INDEX)
        return GEMMD_S32;
    if (id == OPERAND_WEIGHT)
        return GEMMD_F32;
    return gemm_op.default_type(problem, id == OPERAND_DOWN ? OPERAND_B : id);
}

static gemmd_status check_type(const struct op *op, const struct problem *problem, enum operand_id id)
{
    const struct operand_info *info = &op->operands[id];
    const gemmd_type type = problem->operands[id].type, input = problem->operands[OPERAND_A].type;
    if (dtype_is_packed(type))
        return problem->grouping == GEMMD_GROUP_K
                   ? FAIL(GEMMD_ERROR_INVALID, "groups cannot cut the k of a quantised weight")
                   : gemm_check_packed(problem, id);
    if (info->role == ROLE_ROUTING)
        return type == GEMMD_S32
                   ? GEMMD_OK
                   : FAIL(GEMMD_ERROR_INVALID, "%s is %s, and must be s32", info->name, dtype_name(type));
    const bool may_widen = info->role != ROLE_FACTOR && !(op == &experts_op && id == OPERAND_D);
    if (type == input || (may_widen && type == dtype_accumulator(input)) ||
        (id == OPERAND_WEIGHT && type == GEMMD_F32))
        return GEMMD_OK;
    return FAIL(GEMMD_ERROR_INVALID, "%s is %s, but A is %s; it must have A's type%s", info->name,
                dtype_name(type), dtype_name(input), may_widen && dtype_bytes(input) < 4 ? " or f32" : "");
}

static gemmd_status require(const struct op *op, const struct problem *problem, enum operand_id id,
                            bool by_rows)
{
    if (!problem_has(problem, id))
        return FAIL(GEMMD_ERROR_INVALID, "%s needs %s", op->name, op->operands[id].name);
    if (by_rows && problem->operands[id].layout != GEMMD_ROW_MAJOR)
        return FAIL(GEMMD_ERROR_INVALID, "%s must be row-major in %s", op->operands[id].name, op->name);
    return GEMMD_OK;
}

static gemmd_status validate_layer(const struct op *op, struct problem *problem)
{
    const gemmd_type input = problem->operands[OPERAND_A].type;
    if (input != GEMMD_F16 && input != GEMMD_BF16 && input != GEMMD_F32 && input != GEMMD_F64)
        return FAIL(GEMMD_ERROR_INVALID, "A is %s; %s takes f16, bf16, f32 and f64", dtype_name(input),
                    op->name);
    if (problem->alpha[0] != 1 || problem->alpha[1] != 0 || problem->beta[0] != 0 || problem->beta[1] != 0 ||
        problem->activation || problem->symmetry)
        return FAIL(GEMMD_ERROR_INVALID, "%s takes no alpha, beta, activation or triangle", op->name);
    if (op != &experts_op && (problem->top_k || problem->index_type))
        return FAIL(GEMMD_ERROR_INVALID, "top_k and index_type are for experts, not for %s", op->name);
    if (op != &gated_op && (problem->batch < 1 || problem->batch > GEMMD_GROUPS_MAX))
        return FAIL(problem->batch ? GEMMD_ERROR_LIMIT : GEMMD_ERROR_INVALID,
                    "there are %" PRId64 " %s, and must be from 1 to %d", problem->batch,
                    op == &experts_op ? "experts" : "groups", GEMMD_GROUPS_MAX);
    if (problem->k == 0 && problem->grouping != GEMMD_GROUP_K)
        return FAIL(GEMMD_ERROR_INVALID, "k is 0, and %s needs at least 1", op->name);
    const bool packed = dtype_is_packed(problem->operands[OPERAND_B].type) ||
                        dtype_is_packed(problem->operands[OPERAND_DOWN].type);
    if (input != GEMMD_F32 && !(packed && problem->precision == GEMMD_PRECISION_STRICT))
        problem->precision = GEMMD_PRECISION_DEFAULT;
    for (int id = 0; id < OPERAND_COUNT; id++) {
        if (!problem_has(problem, id) && (id == OPERAND_B || id == OPERAND_D))
            problem->operands[id].type = input;
        if (problem_has(problem, id))
            TRY(check_type(op, problem, id));
    }
    return GEMMD_OK;
}

static gemmd_status check_gate(const struct op *op, const struct problem *problem)
{
    if (!problem->gate || problem->grouping)
        return FAIL(GEMMD_ERROR_INVALID, "%s needs a gate, and takes no grouping", op->name);
    if (problem->n % 2)
        return FAIL(GEMMD_ERROR_INVALID, "n is %" PRId64 ", and must be even: it counts gate and up together",
                    problem->n);
    return GEMMD_OK;
}

static gemmd_status validate_gated(struct problem *problem)
{
    TRY(validate_layer(&gated_op, problem));
    TRY(require(&gated_op, problem, OPERAND_D, true));
    return check_gate(&gated_op, problem);
}

static gemmd_status validate_grouped(struct problem *problem)
{
    TRY(validate_layer(&grouped_op, problem));
    if (!problem->grouping || problem->gate)
        return FAIL(GEMMD_ERROR_INVALID, "%s needs a grouping, and takes no gate", grouped_op.name);
    if (problem->grouping == GEMMD_GROUP_K && problem_has(problem, OPERAND_BIAS))
        return FAIL(GEMMD_ERROR_INVALID, "groups of k take no bias");
    TRY(require(&grouped_op, problem, OPERAND_OFFSETS, false));
    return require(&grouped_op, problem, OPERAND_D, problem->grouping == GEMMD_GROUP_ROWS);
}

static gemmd_status validate_experts(struct problem *problem)
{
    static const enum operand_id by_rows[] = {OPERAND_A, OPERAND_D, OPERAND_INDEX, OPERAND_WEIGHT};
    TRY(validate_layer(&experts_op, problem));
    TRY(check_gate(&experts_op, problem));
    TRY(require(&experts_op, problem, OPERAND_DOWN, false));
    for (size_t i = 0; i < sizeof by_rows / sizeof *by_rows; i++)
        TRY(require(&experts_op, problem, by_rows[i], true));
    if (problem->n == 0)
        return FAIL(GEMMD_ERROR_INVALID, "n is 0, and experts needs at least 2");
    if (problem->top_k < 1 || problem->top_k > GEMMD_GROUPS_MAX)
        return FAIL(problem->top_k < 1 ? GEMMD_ERROR_INVALID : GEMMD_ERROR_LIMIT,
                    "top_k is %" PRId64 ", and must be from 1 to %d", problem->top_k, GEMMD_GROUPS_MAX);
    /* The rows between the two products are operands too. */
    const int64_t rows = problem->m * problem->top_k;
    TRY(extent_validate("m times top_k", rows));
    if (rows * MAX(problem->n, problem->k) > PROBLEM_OPERAND_BYTES_MAX / 8)
        return FAIL(GEMMD_ERROR_LIMIT, "%" PRId64 " rows for the experts could pass the limit of 1 TiB",
                    rows);
    return GEMMD_OK;
}

static bool uses(const struct problem *problem, enum operand_id id)
{
    return problem->k > 0 || id == OPERAND_D;
}

static enum batching grouped_batching(const struct problem *problem, enum operand_id id)
{
    const bool each =
        problem->grouping == GEMMD_GROUP_K ? id == OPERAND_D : id == OPERAND_B || id == OPERAND_BIAS;
    return each ? BATCHING_EACH : BATCHING_ONE;
}

static enum batching experts_batching(const struct problem *problem, enum operand_id id)
{
    (void)problem;
    const bool each = id == OPERAND_B || id == OPERAND_BIAS || id == OPERAND_DOWN || id == OPERAND_DOWN_BIAS;
    return each ? BATCHING_EACH : BATCHING_ONE;
}

static const struct field_info fields[] = {GEMM_FIELDS(SCALAR_ROW, CHOICE_ROW) LAYER_FIELDS(CHOICE_ROW){0}};

#define FACTORS_AND_BIAS                                                                \
    [OPERAND_A] = {"a", "A", ROLE_FACTOR, AXIS_M, AXIS_K, 1, 1, .written = false},      \
    [OPERAND_B] = {"b", "B", ROLE_FACTOR, AXIS_K, AXIS_N, 1, 1, .may_be_packed = true}, \
    [OPERAND_BIAS] = {"bias", "bias", ROLE_BIAS, AXIS_NONE, AXIS_N, 1, 1, .written = false}

const struct op gated_op = {
    "gated_gemm",
    {FACTORS_AND_BIAS, [OPERAND_D] = {"d", "D", ROLE_RESULT, AXIS_M, AXIS_N, 1, 2, .written = true}},
    fields,
    default_type,
    validate_gated,
    uses,
    .plan_name = "gated_gemm_plan",
};

const struct op grouped_op = {
    "grouped_gemm",
    {
        FACTORS_AND_BIAS,
        [OPERAND_D] = {"d", "D", ROLE_RESULT, AXIS_M, AXIS_N, 1, 1, .written = true},
        [OPERAND_OFFSETS] = {"offsets", "offsets", ROLE_ROUTING, AXIS_NONE, AXIS_BATCH, 1, 1,
                             .written = false},
    },
    fields,
    default_type,
    validate_grouped,
    uses,
    .plan_name = "grouped_gemm_plan",
    .batching = grouped_batching,
};

const struct op experts_op = {
    "experts",
    {
        FACTORS_AND_BIAS,
        [OPERAND_D] = {"d", "D", ROLE_RESULT, AXIS_M, AXIS_K, 1, 1, .written = true},
        [OPERAND_INDEX] = {"index", "index", ROLE_ROUTING, AXIS_M, AXIS_INDEX_WORDS, 1, 1, .written = false},
        [OPERAND_WEIGHT] = {"weight", "weight", ROLE_SCALE, AXIS_M, AXIS_TOP_K, 1, 1, .written = false},
        [OPERAND_DOWN] = {"down", "down", ROLE_FACTOR, AXIS_N, AXIS_K, 2, 1, .may_be_packed = true},
        [OPERAND_DOWN_BIAS] = {"down_bias", "down_bias", ROLE_BIAS, AXIS_NONE, AXIS_K, 1, 1,
                               .written = false},
    },
    fields,
    default_type,
    validate_experts,
    uses,
    .plan_name = "experts_plan",
    .batching = experts_batching,
};

/* ---- Routing in host memory, which may not be aligned ---- */

int64_t experts_index_at(const struct problem *problem, const void *index, int64_t token, int64_t choice)
{
    const char *row = (const char *)index + token * problem->operands[OPERAND_INDEX].ld * 4;
    int64_t wide;
    int32_t narrow;
    if (problem->index_type == GEMMD_INDEX_64) {
        memcpy(&wide, row + choice * 8, sizeof wide);
        return wide;
    }
    memcpy(&narrow, row + choice * 4, sizeof narrow);
    return narrow;
}

static gemmd_status check_offsets(const struct problem *problem, const char *offsets)
{
    int32_t end = 0;
    for (int64_t group = 0; group < problem->batch; group++) {
        const int32_t begin = end;
        memcpy(&end, offsets + group * 4, sizeof end);
        if (end < begin || end > grouped_extent(problem))
            return FAIL(GEMMD_ERROR_INVALID,
                        "offsets[%" PRId64 "] is %d, and must be from %d to %" PRId64
                        ": the ends of the groups cannot decrease, or pass the end",
                        group, end, begin, grouped_extent(problem));
    }
    return GEMMD_OK;
}

gemmd_status routing_check(const struct problem *problem, enum operand_id id, const void *data)
{
    if (id == OPERAND_OFFSETS)
        return check_offsets(problem, data);
    for (int64_t token = 0; id == OPERAND_INDEX && token < problem->m; token++)
        for (int64_t choice = 0; choice < problem->top_k; choice++)
            if (experts_index_at(problem, data, token, choice) < 0)
                return FAIL(GEMMD_ERROR_INVALID,
                            "index[%" PRId64 ", %" PRId64 "] is %" PRId64
                            "; for no expert, use a number from %" PRId64 " up",
                            token, choice, experts_index_at(problem, data, token, choice), problem->batch);
    return GEMMD_OK;
}

/* ---- The products within ---- */

static struct operand padded_rows(gemmd_type type, int64_t rows, int64_t columns)
{
    return (struct operand){.type = type,
                            .rows = rows,
                            .columns = columns,
                            .ld = roundup(columns, 16 / dtype_bytes(type)),
                            .alignment = address_alignment(0)};
}

struct problem gated_inner_product(const struct problem *problem)
{
    struct problem inner = *problem;
    struct operand *sums = &inner.operands[OPERAND_D];
    inner.op = problem->grouping ? OP_GROUPED : OP_GEMM;
    inner.gate = GEMMD_GATE_NONE;
    if (problem->operands[OPERAND_A].type == GEMMD_F64) /* by way of s8 would leave no launch for the gate */
        inner.precision = GEMMD_PRECISION_STRICT;
    *sums = padded_rows(dtype_accumulator(problem->operands[OPERAND_A].type), problem->m, problem->n);
    sums->batch_stride = problem->batch > 1 && !problem->grouping ? sums->rows * sums->ld : 0;
    return inner;
}

/* The layer's other operands stay, since a plan's builder asks for their types. */
struct problem experts_product(const struct problem *problem, bool first)
{
    struct problem product = *problem;
    const gemmd_type type = problem->operands[OPERAND_A].type;
    product.op = OP_GROUPED;
    product.grouping = GEMMD_GROUP_ROWS;
    product.m = problem->m * problem->top_k;
    if (!first) {
        product.gate = GEMMD_GATE_NONE;
        product.n = problem->k;
        product.k = problem->n / 2;
        product.operands[OPERAND_B] = problem->operands[OPERAND_DOWN];
        product.operands[OPERAND_BIAS] = problem->operands[OPERAND_DOWN_BIAS];
    }
    product.operands[OPERAND_A] = padded_rows(type, product.m, product.k);
    product.operands[OPERAND_D] = padded_rows(type, product.m, first ? product.n / 2 : product.n);
    return product;
}
