#include "proto/problem.h"

#include <inttypes.h>

#include "proto/dtype.h"
#include "proto/error.h"

enum { ALIGNMENT_MAX = 256 };

const char *operand_key(enum operand_id id)
{
    static const char *const keys[OPERAND_COUNT] = {"a", "b", "c", "d", "bias", "scale_a", "scale_b"};
    return keys[id];
}

const char *operand_name(enum operand_id id)
{
    static const char *const matrices[] = {"A", "B", "C", "D"};
    return id <= OPERAND_D ? matrices[id] : operand_key(id);
}

int64_t operand_lines(const struct operand *operand)
{
    return operand->layout == GEMMD_ROW_MAJOR ? operand->rows : operand->columns;
}

int64_t operand_line_length(const struct operand *operand)
{
    return operand->layout == GEMMD_ROW_MAJOR ? operand->columns : operand->rows;
}

int address_alignment(uint64_t address)
{
    return 1 << __builtin_ctzll(address | ALIGNMENT_MAX);
}

/* Extents are below 2^31 and strides below 2^63, so 128 bits hold it. */
static __int128 span_bytes(const struct operand *operand, int64_t batch)
{
    if (operand->rows == 0 || operand->columns == 0 || batch == 0)
        return 0;
    return ((__int128)(batch - 1) * operand->batch_stride +
            (__int128)(operand_lines(operand) - 1) * operand->ld + operand_line_length(operand)) *
           dtype_bytes(operand->type);
}

int64_t operand_bytes(const struct operand *operand, int64_t batch)
{
    return (int64_t)span_bytes(operand, batch);
}

/* Batches that overlap take more room than they span once they are laid apart, as on a device. */
static __int128 packed_bytes(const struct operand *operand, int64_t batch)
{
    return (__int128)(operand->batch_stride ? batch : 1) * operand->rows * operand->columns *
           dtype_bytes(operand->type);
}

/* Batches either follow one another or interleave within the pitch. */
static bool batches_are_apart(const struct operand *operand, int64_t batch)
{
    const int64_t length = operand_line_length(operand), stride = operand->batch_stride;
    if (batch <= 1 || stride * dtype_bytes(operand->type) >= operand_bytes(operand, 1))
        return true;
    return stride >= length && (batch - 1) * stride + length <= operand->ld;
}

static gemmd_status check_alignment(struct operand *operand, const char *name)
{
    const int least = dtype_bytes(operand->type) / (dtype_is_complex(operand->type) ? 2 : 1);
    if (operand->alignment == 0)
        operand->alignment = ALIGNMENT_MAX;
    if (operand->alignment < least || (operand->alignment & (operand->alignment - 1)) != 0)
        return FAIL(GEMMD_ERROR_INVALID, "%s has an alignment of %d; %s needs a power of two, at least %d",
                    name, operand->alignment, dtype_name(operand->type), least);
    if (operand->alignment > ALIGNMENT_MAX)
        operand->alignment = ALIGNMENT_MAX;
    return GEMMD_OK;
}

gemmd_status operand_validate(struct operand *operand, const char *name, int64_t batch, bool written)
{
    if (operand->layout != GEMMD_ROW_MAJOR && operand->layout != GEMMD_COLUMN_MAJOR)
        return FAIL(GEMMD_ERROR_INVALID, "%s has the unknown layout %d", name, (int)operand->layout);
    const int64_t length = operand_line_length(operand);
    if (operand->ld == 0)
        operand->ld = length > 0 ? length : 1;
    if (operand->ld < length)
        return FAIL(GEMMD_ERROR_INVALID, "%s's ld is %" PRId64 ", below its %s length of %" PRId64, name,
                    operand->ld, layout_name(operand->layout), length);
    if (operand->batch_stride < 0)
        return FAIL(GEMMD_ERROR_INVALID, "%s's batch_stride is %" PRId64 "; it cannot be negative", name,
                    operand->batch_stride);
    if (batch <= 1)
        operand->batch_stride = 0;
    if (operand->ld > PROBLEM_OPERAND_BYTES_MAX || operand->batch_stride > PROBLEM_OPERAND_BYTES_MAX ||
        span_bytes(operand, batch) > PROBLEM_OPERAND_BYTES_MAX ||
        packed_bytes(operand, batch) > PROBLEM_OPERAND_BYTES_MAX)
        return FAIL(GEMMD_ERROR_LIMIT,
                    "%s is too large: %" PRId64 " x %" PRId64 " x %" PRId64 " of %s, with ld %" PRId64
                    " and batch_stride %" PRId64 ", overflows the limit of 1 TiB",
                    name, batch, operand->rows, operand->columns, dtype_name(operand->type), operand->ld,
                    operand->batch_stride);
    if (written && !batches_are_apart(operand, batch))
        return FAIL(GEMMD_ERROR_INVALID, "%s's batch_stride of %" PRId64 " makes its batches overlap", name,
                    operand->batch_stride);
    return check_alignment(operand, name);
}

gemmd_type problem_default_type(const struct problem *problem, enum operand_id id)
{
    const gemmd_type input = problem->operands[OPERAND_A].type, output = problem->operands[OPERAND_D].type;
    if (id <= OPERAND_B)
        return input;
    if (id >= OPERAND_SCALE_A)
        return GEMMD_F32;
    return output != GEMMD_TYPE_DEFAULT ? output : dtype_default_output(input);
}

void problem_shape_operand(struct problem *problem, enum operand_id id)
{
    struct operand *operand = &problem->operands[id];
    const int64_t m = problem->m, n = problem->n, k = problem->k;
    const bool vector = operand->columns > 1 || operand->columns < 0;
    const int64_t rows[OPERAND_COUNT] = {m, k, m, m, 1, 1, 1};
    const int64_t columns[OPERAND_COUNT] = {k, n, n, n, n, vector ? m : 1, vector ? n : 1};
    operand->rows = rows[id];
    operand->columns = columns[id];
}

struct problem problem_make(gemmd_type type, int64_t m, int64_t n, int64_t k)
{
    struct problem problem = {.m = m, .n = n, .k = k, .batch = 1, .alpha = {1, 0}};
    problem.operands[OPERAND_A].type = problem.operands[OPERAND_B].type = type;
    problem.operands[OPERAND_D].type = dtype_default_output(type);
    for (int id = 0; id < OPERAND_COUNT; id++) {
        problem_shape_operand(&problem, id);
        problem.operands[id].alignment = ALIGNMENT_MAX;
    }
    return problem;
}

gemmd_status extent_validate(const char *name, int64_t extent)
{
    if (extent < 0)
        return FAIL(GEMMD_ERROR_INVALID, "%s is %" PRId64 "; it cannot be negative", name, extent);
    if (extent > PROBLEM_EXTENT_MAX)
        return FAIL(GEMMD_ERROR_LIMIT, "%s is too large: %" PRId64 " is past the limit of %" PRId64, name,
                    extent, PROBLEM_EXTENT_MAX);
    return GEMMD_OK;
}

static gemmd_status check_type(const struct problem *problem, enum operand_id id)
{
    const gemmd_type type = problem->operands[id].type;
    const gemmd_type input = problem->operands[OPERAND_A].type, output = problem->operands[OPERAND_D].type;
    if (dtype_bytes(type) == 0)
        return FAIL(GEMMD_ERROR_INVALID, "%s has the unknown type %d", operand_name(id), (int)type);
    if (id <= OPERAND_B && type != input)
        return FAIL(GEMMD_ERROR_INVALID, "A is %s but B is %s; they must have one type", dtype_name(input),
                    dtype_name(type));
    if (id >= OPERAND_SCALE_A && type != GEMMD_F32)
        return FAIL(GEMMD_ERROR_INVALID, "%s is %s; scales are f32", operand_name(id), dtype_name(type));
    if (id <= OPERAND_B || id >= OPERAND_SCALE_A)
        return GEMMD_OK;
    if (!dtype_can_output(input, type))
        return FAIL(GEMMD_ERROR_INVALID, "%s cannot be %s in a product of %s", operand_name(id),
                    dtype_name(type), dtype_name(input));
    if ((type == GEMMD_S32) != (output == GEMMD_S32))
        return FAIL(GEMMD_ERROR_INVALID, "%s is %s but D is %s; both or neither must be s32",
                    operand_name(id), dtype_name(type), dtype_name(output));
    return GEMMD_OK;
}

static gemmd_status check_operand(struct problem *problem, enum operand_id id)
{
    struct operand *operand = &problem->operands[id];
    problem_shape_operand(problem, id);
    if (operand->type == GEMMD_TYPE_DEFAULT)
        return GEMMD_OK;
    TRY(check_type(problem, id));
    operand->conjugate = operand->conjugate && dtype_is_complex(operand->type);
    operand->constant = operand->constant && id <= OPERAND_B;
    if (operand->conjugate && id > OPERAND_B)
        return FAIL(GEMMD_ERROR_INVALID, "%s cannot be conjugated; only A and B can", operand_name(id));
    if (id > OPERAND_D) {
        const bool gaps = operand->layout != GEMMD_ROW_MAJOR && operand->ld > 1 && operand->columns > 1;
        if (gaps || (problem->batch > 1 && operand->batch_stride != 0))
            return FAIL(GEMMD_ERROR_INVALID, "%s must be one packed vector, the same for every batch",
                        operand_name(id));
        operand->layout = GEMMD_ROW_MAJOR;
        operand->ld = 0;
    }
    return operand_validate(operand, operand_name(id), problem->batch, id == OPERAND_D);
}

static bool is_present(const struct problem *problem, enum operand_id id)
{
    return problem->operands[id].type != GEMMD_TYPE_DEFAULT;
}

static bool is_zero(const double scalar[2])
{
    return scalar[0] == 0 && scalar[1] == 0;
}

bool scalar_is_s32(double value)
{
    return value >= INT32_MIN && value <= INT32_MAX && value == (int32_t)value;
}

static gemmd_status check_integer_epilogue(const struct problem *problem)
{
    if (!scalar_is_s32(problem->alpha[0]) || !scalar_is_s32(problem->beta[0]))
        return FAIL(GEMMD_ERROR_INVALID,
                    "alpha is %g and beta is %g; with an s32 D both must be 32-bit integers",
                    problem->alpha[0], problem->beta[0]);
    if (is_present(problem, OPERAND_SCALE_A) || is_present(problem, OPERAND_SCALE_B))
        return FAIL(GEMMD_ERROR_INVALID, "an s32 D takes no scales; ask for a floating-point D");
    if (problem->activation > GEMMD_RELU)
        return FAIL(GEMMD_ERROR_INVALID, "an s32 D takes no activation but relu, not %s",
                    activation_name(problem->activation));
    return GEMMD_OK;
}

static gemmd_status check_epilogue(const struct problem *problem)
{
    const gemmd_type output = problem->operands[OPERAND_D].type;
    if ((unsigned)problem->activation > GEMMD_GELU_TANH)
        return FAIL(GEMMD_ERROR_INVALID, "unknown activation %d", (int)problem->activation);
    if (!is_zero(problem->beta) && !is_present(problem, OPERAND_C))
        return FAIL(GEMMD_ERROR_INVALID, "beta is %g but there is no C", problem->beta[0]);
    if (dtype_is_complex(output) && problem->activation != GEMMD_IDENTITY)
        return FAIL(GEMMD_ERROR_INVALID, "a complex product takes no activation, not %s",
                    activation_name(problem->activation));
    if (!dtype_is_complex(output) && (problem->alpha[1] != 0 || problem->beta[1] != 0))
        return FAIL(GEMMD_ERROR_INVALID, "a real product takes no imaginary alpha or beta");
    return output == GEMMD_S32 ? check_integer_epilogue(problem) : GEMMD_OK;
}

gemmd_status problem_validate(struct problem *problem)
{
    TRY(extent_validate("m", problem->m));
    TRY(extent_validate("n", problem->n));
    TRY(extent_validate("k", problem->k));
    TRY(extent_validate("batch", problem->batch));
    const gemmd_type input = problem->operands[OPERAND_A].type;
    if (input == GEMMD_TYPE_DEFAULT)
        return FAIL(GEMMD_ERROR_INVALID, "A has no type");
    if (!is_present(problem, OPERAND_B))
        problem->operands[OPERAND_B].type = input;
    if (!is_present(problem, OPERAND_D))
        problem->operands[OPERAND_D].type = dtype_default_output(input);
    if ((unsigned)problem->precision > GEMMD_PRECISION_STRICT)
        return FAIL(GEMMD_ERROR_INVALID, "unknown precision %d", (int)problem->precision);
    if (input != GEMMD_F32 && input != GEMMD_CF32)
        problem->precision = GEMMD_PRECISION_DEFAULT;
    for (int id = 0; id < OPERAND_COUNT; id++)
        TRY(check_operand(problem, id));
    return check_epilogue(problem);
}

bool problem_uses(const struct problem *problem, enum operand_id id)
{
    if (!is_present(problem, id) || problem->m == 0 || problem->n == 0 || problem->batch == 0)
        return false;
    if (id == OPERAND_D || id == OPERAND_BIAS)
        return true;
    return id == OPERAND_C ? !is_zero(problem->beta) : problem->k > 0 && !is_zero(problem->alpha);
}

int64_t problem_operand_bytes(const struct problem *problem, enum operand_id id)
{
    return problem_uses(problem, id) ? operand_bytes(&problem->operands[id], problem->batch) : 0;
}

static bool same_elements(const struct operand *c, const struct operand *d, int64_t batch)
{
    if (c->type != d->type || c->batch_stride != d->batch_stride)
        return false;
    if (c->rows == 1 || c->columns == 1) /* a vector is known by its ends, whatever its layout */
        return operand_bytes(c, batch) == operand_bytes(d, batch);
    return c->layout == d->layout && c->ld == d->ld;
}

/* Whether all of its lines start a multiple of `pitch` bytes apart. */
static bool keeps_pitch(const struct operand *operand, int64_t pitch)
{
    const int64_t bytes = dtype_bytes(operand->type);
    return (operand_lines(operand) == 1 || operand->ld * bytes % pitch == 0) &&
           operand->batch_stride * bytes % pitch == 0;
}

/* Whether they keep to different columns of a grid with `grid`'s pitch. */
static bool side_by_side(const struct operand *grid, const struct operand *input, const struct operand *d,
                         int64_t d_minus_input)
{
    const int64_t pitch = grid->ld * dtype_bytes(grid->type),
                  column = (d_minus_input % pitch + pitch) % pitch;
    return keeps_pitch(input, pitch) && keeps_pitch(d, pitch) &&
           operand_line_length(input) * dtype_bytes(input->type) <= column &&
           column + operand_line_length(d) * dtype_bytes(d->type) <= pitch;
}

bool problem_overlaps(const struct problem *problem, enum operand_id input, int64_t d_minus_input)
{
    const struct operand *other = &problem->operands[input], *d = &problem->operands[OPERAND_D];
    if (input == OPERAND_D || !problem_uses(problem, input) ||
        d_minus_input >= problem_operand_bytes(problem, input) ||
        d_minus_input <= -problem_operand_bytes(problem, OPERAND_D))
        return false;
    if (input == OPERAND_C && d_minus_input == 0 && same_elements(other, d, problem->batch))
        return false;
    return !side_by_side(d, other, d, d_minus_input) && !side_by_side(other, other, d, d_minus_input);
}
