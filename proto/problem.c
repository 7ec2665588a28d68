#include "proto/problem.h"

#include <string.h>
#include <sys/param.h>

#include "proto/error.h"

static const struct op *const ops[OP_COUNT] = {
    [OP_GEMM] = &gemm_op,       [OP_GATED] = &gated_op,         [OP_GROUPED] = &grouped_op,
    [OP_EXPERTS] = &experts_op, [OP_GATE_PASS] = &gate_pass_op, [OP_GATE_GRADIENT] = &gate_gradient_op,
    [OP_COMBINE] = &combine_op};

const struct op *op_of(enum op_id id)
{
    return ops[id];
}

const struct op *problem_op(const struct problem *problem)
{
    return ops[problem->op];
}

const struct operand_info *operand_info(const struct problem *problem, enum operand_id id)
{
    return &problem_op(problem)->operands[id];
}

/* The row of the first operation that takes the operand. */
static const struct operand_info *first_info(enum operand_id id)
{
    int op = 0;
    while (op + 1 < OP_COUNT && ops[op]->operands[id].role == ROLE_NONE)
        op++;
    return &ops[op]->operands[id];
}

const char *operand_key(enum operand_id id)
{
    return first_info(id)->key;
}

const char *operand_name(enum operand_id id)
{
    return first_info(id)->name;
}

bool operand_is_vector(const struct problem *problem, enum operand_id id)
{
    return operand_info(problem, id)->rows == AXIS_NONE;
}

bool operand_may_be_single(const struct problem *problem, enum operand_id id)
{
    return operand_is_vector(problem, id) && operand_info(problem, id)->role == ROLE_SCALE;
}

int64_t operand_batches(const struct problem *problem, enum operand_id id)
{
    const struct op *op = problem_op(problem);
    const bool each =
        op->batching ? op->batching(problem, id) == BATCHING_EACH : !operand_is_vector(problem, id);
    return each ? problem->batch : MIN(problem->batch, 1);
}

const void *problem_field(const struct problem *problem, const struct field_info *field)
{
    return (const char *)problem + field->offset;
}

gemmd_type problem_default_type(const struct problem *problem, enum operand_id id)
{
    return problem_op(problem)->default_type(problem, id);
}

/* ---- Shapes ---- */

static enum axis column_axis(const struct problem *problem, enum operand_id id)
{
    const int64_t columns = problem->operands[id].columns;
    const bool single = operand_may_be_single(problem, id) && (columns == 0 || columns == 1);
    return single ? AXIS_NONE : operand_info(problem, id)->columns;
}

bool operand_spans(const struct problem *problem, enum operand_id id, enum axis axis)
{
    return operand_info(problem, id)->rows == axis || column_axis(problem, id) == axis;
}

int problem_block(const struct problem *problem, enum axis axis)
{
    int block = 1;
    for (int id = 0; id < OPERAND_COUNT; id++) {
        const struct operand_info *info = operand_info(problem, id);
        const struct operand *operand = &problem->operands[id];
        if (problem_has(problem, id) && operand_spans(problem, id, axis))
            block = MAX(block, info->rows == axis ? info->row_block * operand_element_rows(operand)
                                                  : info->column_block * operand_element_columns(operand));
    }
    return block;
}

/* The elements that cover `indices` of an axis. Only a block above 1 pays for a division. */
static int64_t elements(const int64_t indices[AXIS_COUNT], enum axis axis, int block, int64_t without_axis)
{
    if (axis >= AXIS_NONE)
        return without_axis;
    return block > 1 ? indices[axis] / block + (indices[axis] % block != 0) : indices[axis];
}

static inline void shape(const struct problem *problem, enum operand_id id, const int64_t size[AXIS_COUNT],
                         struct operand *operand)
{
    const struct operand_info *info = operand_info(problem, id);
    operand->rows = elements(size, info->rows, info->row_block, 1);
    operand->columns = elements(size, column_axis(problem, id), info->column_block, 1);
    if (info->columns > AXIS_NONE)
        operand->columns =
            problem->top_k * (info->columns == AXIS_INDEX_WORDS && problem->index_type ? 2 : 1);
}

struct operand operand_part(const struct problem *problem, enum operand_id id, const int64_t size[AXIS_COUNT])
{
    struct operand part = problem->operands[id];
    shape(problem, id, size, &part);
    return part;
}

struct problem problem_part(const struct problem *problem, const int64_t size[AXIS_COUNT])
{
    struct problem part = *problem;
    part.batch = size[AXIS_BATCH];
    part.m = size[AXIS_M];
    part.n = size[AXIS_N];
    part.k = size[AXIS_K];
    for (enum operand_id id = 0; id < OPERAND_COUNT; id++)
        if (problem_has(problem, id))
            part.operands[id] = operand_part(problem, id, size);
    for (struct operand *operand = part.operands;
         part.batch < problem->batch && operand < part.operands + OPERAND_COUNT; operand++) {
        const int step =
            address_alignment((uint64_t)(operand->batch_stride * part.batch * dtype_bytes(operand->type)));
        operand->alignment = step < operand->alignment ? step : operand->alignment;
    }
    return part;
}

int64_t operand_part_offset(const struct problem *problem, enum operand_id id,
                            const int64_t start[AXIS_COUNT])
{
    const struct operand_info *info = operand_info(problem, id);
    const struct operand *whole = &problem->operands[id];
    const int64_t row = elements(start, info->rows, info->row_block * operand_element_rows(whole), 0);
    const int64_t column =
        elements(start, column_axis(problem, id), info->column_block * operand_element_columns(whole), 0);
    const int64_t within =
        whole->layout == GEMMD_ROW_MAJOR ? row * whole->ld + column : column * whole->ld + row;
    return (start[AXIS_BATCH] * whole->batch_stride + within) * dtype_bytes(whole->type);
}

void problem_shape_operand(struct problem *problem, enum operand_id id)
{
    const int64_t extents[AXIS_COUNT] = {problem->batch, problem->m, problem->n, problem->k};
    shape(problem, id, extents, &problem->operands[id]);
}

struct problem problem_make(gemmd_type type, int64_t m, int64_t n, int64_t k)
{
    struct problem problem = {.m = m, .n = n, .k = k, .batch = 1, .alpha = {1, 0}};
    problem.operands[OPERAND_A].type = problem.operands[OPERAND_B].type = type;
    problem.operands[OPERAND_D].type = dtype_default_output(type);
    for (int id = 0; id < OPERAND_COUNT; id++) {
        problem_shape_operand(&problem, id);
        problem.operands[id].alignment = address_alignment(0);
    }
    return problem;
}

/* ---- Validation ---- */

static gemmd_status check_enumerators(const struct problem *problem)
{
    for (const struct field_info *field = problem_op(problem)->fields; field->key; field++)
        if (field->names)
            TRY(names_check(field->names, *(const int *)problem_field(problem, field)));
    for (int id = 0; id < OPERAND_COUNT; id++) {
        if (problem_has(problem, id) && operand_info(problem, id)->role == ROLE_NONE)
            return FAIL(GEMMD_ERROR_INVALID, "%s takes no %s", problem_op(problem)->name, operand_name(id));
        if (problem_has(problem, id) && dtype_bytes(problem->operands[id].type) == 0)
            return FAIL(GEMMD_ERROR_INVALID, "%s has the unknown type %d", operand_name(id),
                        (int)problem->operands[id].type);
        if (dtype_is_packed(problem->operands[id].type) && !operand_info(problem, id)->may_be_packed)
            return FAIL(GEMMD_ERROR_INVALID, "%s cannot be a quantised weight (%s)", operand_name(id),
                        dtype_name(problem->operands[id].type));
    }
    return GEMMD_OK;
}

static gemmd_status check_operand(struct problem *problem, enum operand_id id)
{
    const struct operand_info *info = operand_info(problem, id);
    struct operand *operand = &problem->operands[id];
    problem_shape_operand(problem, id);
    if (!problem_has(problem, id))
        return GEMMD_OK;
    operand->conjugate = operand->conjugate && dtype_is_complex(operand->type);
    operand->constant = operand->constant && info->role == ROLE_FACTOR;
    if (operand->conjugate && info->role != ROLE_FACTOR)
        return FAIL(GEMMD_ERROR_INVALID, "%s cannot be conjugated; only A and B can", info->name);
    const int64_t batches = operand_batches(problem, id);
    const bool shared_but_strided = batches < problem->batch && operand->batch_stride != 0;
    if (operand_is_vector(problem, id)) {
        const bool gaps = operand->layout != GEMMD_ROW_MAJOR && operand->ld > 1 && operand->columns > 1;
        if (gaps || shared_but_strided)
            return FAIL(GEMMD_ERROR_INVALID, "%s must be one packed vector%s", info->name,
                        batches > 1 ? " for each group" : ", the same for every batch");
        operand->layout = GEMMD_ROW_MAJOR;
        operand->ld = 0;
    }
    if (shared_but_strided)
        return FAIL(GEMMD_ERROR_INVALID, "%s is one matrix for all groups, and takes no batch_stride",
                    info->name);
    return operand_validate(operand, info->name, batches, info->written);
}

gemmd_status problem_validate(struct problem *problem)
{
    TRY(extent_validate("m", problem->m));
    TRY(extent_validate("n", problem->n));
    TRY(extent_validate("k", problem->k));
    TRY(extent_validate("batch", problem->batch));
    TRY(check_enumerators(problem));
    TRY(problem_op(problem)->validate(problem));
    for (int id = 0; id < OPERAND_COUNT; id++)
        TRY(check_operand(problem, id));
    return symmetry_validate(problem);
}

bool problem_uses(const struct problem *problem, enum operand_id id)
{
    return problem_has(problem, id) && problem->m != 0 && problem->n != 0 && problem->batch != 0 &&
           problem_op(problem)->uses(problem, id);
}

double problem_products(const struct problem *problem, int64_t batches)
{
    if (problem->op == OP_EXPERTS)
        return 1.5 * (double)problem->top_k;
    return problem->op == OP_GROUPED ? 1 : (double)batches;
}

int64_t problem_operand_bytes(const struct problem *problem, enum operand_id id)
{
    return problem_uses(problem, id) ? operand_bytes(&problem->operands[id], problem->batch) : 0;
}

bool problem_overlaps(const struct problem *problem, enum operand_id input, int64_t d_minus_input)
{
    const struct operand *other = &problem->operands[input], *d = &problem->operands[OPERAND_D];
    if (input == OPERAND_D || !problem_uses(problem, input) ||
        d_minus_input >= problem_operand_bytes(problem, input) ||
        d_minus_input <= -problem_operand_bytes(problem, OPERAND_D))
        return false;
    if (operand_info(problem, input)->role == ROLE_ADDEND && d_minus_input == 0 &&
        operands_coincide(other, d, problem->batch))
        return false;
    return !operands_side_by_side(other, d, d_minus_input);
}

/* ---- Keys ---- */

static void copy_field(struct problem *key, const struct problem *problem, const struct field_info *field,
                       enum key_purpose purpose)
{
    void *copy = (char *)key + field->offset;
    memcpy(copy, problem_field(problem, field), field->names ? sizeof(int) : sizeof(double[2]));
    double *scalar = copy;
    for (int part = 0; !field->names && purpose == KEY_PLAN && part < 2; part++)
        scalar[part] = scalar[part] != 0;
}

/* Stacked operands are copied into one buffer, so their own length and placement do not matter. */
static void forget_m(struct problem *key)
{
    key->m = 0;
    for (int id = 0; id < OPERAND_COUNT; id++) {
        struct operand *operand = &key->operands[id];
        if (operand_spans(key, id, AXIS_M))
            operand->rows = operand->columns = operand->ld = 0;
        operand->alignment = 0;
        operand->constant = false;
    }
}

/* Operands are copied whole, so that a new member of theirs is in every key too. */
void problem_key(const struct problem *problem, enum key_purpose purpose, struct problem_key *key)
{
    struct problem *copy = memset(&key->canonical, 0, sizeof *copy);
    copy->op = problem->op;
    copy->m = problem->m;
    copy->n = problem->n;
    copy->k = problem->k;
    copy->batch = problem->batch;
    copy->top_k = problem->top_k;
    for (int id = 0; id < OPERAND_COUNT; id++)
        if (problem_has(problem, id))
            copy->operands[id] = problem->operands[id];
    for (const struct field_info *field = problem_op(problem)->fields; field->key; field++)
        copy_field(copy, problem, field, purpose);
    if (purpose == KEY_MERGE)
        forget_m(copy);
}

void problem_append_choices(const struct problem *problem, char *text, size_t capacity)
{
    for (const struct field_info *field = problem_op(problem)->fields; field->key; field++) {
        const int choice = field->names ? *(const int *)problem_field(problem, field) : 0;
        if (choice != 0)
            text_append(text, capacity, " %s=%s", field->key, names_get(field->names, choice));
    }
}
