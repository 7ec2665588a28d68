#include "proto/ops/gemm/gemm.h"

#include "proto/convert.h"
#include "proto/error.h"

static gemmd_type default_type(const struct problem *problem, enum operand_id id)
{
    const gemmd_type a = problem->operands[OPERAND_A].type, output = problem->operands[OPERAND_D].type;
    const gemmd_type input = a != GEMMD_TYPE_DEFAULT ? a : problem->operands[OPERAND_B].type;
    if (gemm_op.operands[id].role == ROLE_FACTOR)
        return input;
    if (gemm_op.operands[id].role == ROLE_SCALE)
        return GEMMD_F32;
    return output != GEMMD_TYPE_DEFAULT ? output : dtype_default_output(input);
}

gemmd_status gemm_check_packed(const struct problem *problem, enum operand_id id)
{
    const gemmd_type input = problem->operands[OPERAND_A].type;
    if (input != GEMMD_F16 && input != GEMMD_BF16)
        return FAIL(GEMMD_ERROR_INVALID, "A is %s; a quantised weight multiplies f16 or bf16",
                    dtype_name(input));
    if (problem->symmetry)
        return FAIL(GEMMD_ERROR_INVALID,
                    "a product with a quantised weight is computed whole, not as a triangle");
    if (problem->operands[id].layout != GEMMD_COLUMN_MAJOR)
        return FAIL(GEMMD_ERROR_INVALID, "a quantised weight of n x k is used transposed: as a column-major "
                                         "B, or as a tensor with GEMMD_TRANSPOSE");
    return GEMMD_OK;
}

static gemmd_status check_type(const struct problem *problem, enum operand_id id)
{
    const struct operand_info *info = &gemm_op.operands[id];
    const gemmd_type type = problem->operands[id].type;
    const gemmd_type input = problem->operands[OPERAND_A].type, output = problem->operands[OPERAND_D].type;
    if (dtype_is_packed(type))
        return gemm_check_packed(problem, id);
    if (info->role == ROLE_FACTOR && type != input)
        return FAIL(GEMMD_ERROR_INVALID, "A is %s but B is %s; they must have one type", dtype_name(input),
                    dtype_name(type));
    if (info->role == ROLE_SCALE && type != GEMMD_F32 && type != dtype_widest_scale(input))
        return FAIL(GEMMD_ERROR_INVALID, "%s is %s; scales are f32, or f64 in a product of f64 or cf64",
                    info->name, dtype_name(type));
    if (info->role == ROLE_FACTOR || info->role == ROLE_SCALE)
        return GEMMD_OK;
    if (!dtype_can_output(input, type))
        return FAIL(GEMMD_ERROR_INVALID, "%s cannot be %s in a product of %s", info->name, dtype_name(type),
                    dtype_name(input));
    if ((type == GEMMD_S32) != (output == GEMMD_S32))
        return FAIL(GEMMD_ERROR_INVALID, "%s is %s but D is %s; both or neither must be s32", info->name,
                    dtype_name(type), dtype_name(output));
    return GEMMD_OK;
}

static bool is_zero(const double scalar[2])
{
    return scalar[0] == 0 && scalar[1] == 0;
}

gemmd_status gemm_check_scalar(const struct problem *problem, const char *name, const double scalar[2])
{
    const gemmd_type input = problem->operands[OPERAND_A].type, output = problem->operands[OPERAND_D].type;
    if (scalar[1] != 0 && !dtype_is_complex(output))
        return FAIL(GEMMD_ERROR_INVALID, "a real product takes no imaginary %s", name);
    if (output == GEMMD_S32 && !convert_holds(GEMMD_S32, scalar[0]))
        return FAIL(GEMMD_ERROR_INVALID, "%s is %.16g; with an s32 D, alpha and beta must be 32-bit integers",
                    name, scalar[0]);
    for (int part = 0; part < 2; part++)
        if (!convert_holds(dtype_widest_scale(input), scalar[part]))
            return FAIL(GEMMD_ERROR_INVALID,
                        "%s is %g, which f32 cannot hold; a product of %s applies it in f32", name,
                        scalar[part], dtype_name(input));
    return GEMMD_OK;
}

static gemmd_status check_epilogue(const struct problem *problem)
{
    const gemmd_type output = problem->operands[OPERAND_D].type;
    if (!is_zero(problem->beta) && !problem_has(problem, OPERAND_C))
        return FAIL(GEMMD_ERROR_INVALID, "beta is %g but there is no C", problem->beta[0]);
    if (dtype_is_complex(output) && problem->activation != GEMMD_IDENTITY)
        return FAIL(GEMMD_ERROR_INVALID, "a complex product takes no activation, not %s",
                    activation_name(problem->activation));
    TRY(gemm_check_scalar(problem, "alpha", problem->alpha));
    TRY(gemm_check_scalar(problem, "beta", problem->beta));
    if (output == GEMMD_S32 &&
        (problem_has(problem, OPERAND_SCALE_A) || problem_has(problem, OPERAND_SCALE_B)))
        return FAIL(GEMMD_ERROR_INVALID, "an s32 D takes no scales; ask for a floating-point D");
    if (output == GEMMD_S32 && problem->activation != GEMMD_IDENTITY && problem->activation != GEMMD_RELU)
        return FAIL(GEMMD_ERROR_INVALID, "an s32 D takes no activation but relu, not %s",
                    activation_name(problem->activation));
    return GEMMD_OK;
}

static gemmd_status validate(struct problem *problem)
{
    const gemmd_type input = problem->operands[OPERAND_A].type;
    if (input == GEMMD_TYPE_DEFAULT)
        return FAIL(GEMMD_ERROR_INVALID, "A has no type");
    if (!problem_has(problem, OPERAND_B))
        problem->operands[OPERAND_B].type = input;
    if (!problem_has(problem, OPERAND_D))
        problem->operands[OPERAND_D].type = dtype_default_output(input);
    const gemmd_type b = problem->operands[OPERAND_B].type;
    if (problem->precision == GEMMD_PRECISION_STRICT && input != GEMMD_F32 && !dtype_is_packed(b) &&
        dtype_accumulator(input) == GEMMD_F32)
        return FAIL(
            GEMMD_ERROR_INVALID,
            "the precision 'strict' is not for %s, which tensor cores multiply; convert A and B to f32",
            dtype_name(input));
    const bool stays_strict = problem->precision == GEMMD_PRECISION_STRICT &&
                              (dtype_is_packed(b) || input == GEMMD_F64 || input == GEMMD_CF64);
    if (input != GEMMD_F32 && input != GEMMD_CF32 && !stays_strict) /* the default is as exact as was asked */
        problem->precision = GEMMD_PRECISION_DEFAULT;
    for (int id = 0; id < OPERAND_COUNT; id++)
        if (problem_has(problem, id))
            TRY(check_type(problem, id));
    return check_epilogue(problem);
}

static bool uses(const struct problem *problem, enum operand_id id)
{
    const enum operand_role role = gemm_op.operands[id].role;
    if (role == ROLE_FACTOR || role == ROLE_SCALE)
        return problem->k > 0 && !is_zero(problem->alpha);
    return role != ROLE_ADDEND || !is_zero(problem->beta);
}

static const struct field_info fields[] = {GEMM_FIELDS(SCALAR_ROW, CHOICE_ROW){0}};

const struct op gemm_op = {
    "gemm",
    {
        [OPERAND_A] = {"a", "A", ROLE_FACTOR, AXIS_M, AXIS_K, 1, 1, .written = false},
        [OPERAND_B] = {"b", "B", ROLE_FACTOR, AXIS_K, AXIS_N, 1, 1, .may_be_packed = true},
        [OPERAND_C] = {"c", "C", ROLE_ADDEND, AXIS_M, AXIS_N, 1, 1, .written = false},
        [OPERAND_D] = {"d", "D", ROLE_RESULT, AXIS_M, AXIS_N, 1, 1, .written = true},
        [OPERAND_BIAS] = {"bias", "bias", ROLE_BIAS, AXIS_NONE, AXIS_N, 1, 1, .written = false},
        [OPERAND_SCALE_A] = {"scale_a", "scale_a", ROLE_SCALE, AXIS_NONE, AXIS_M, 1, 1, .written = false},
        [OPERAND_SCALE_B] = {"scale_b", "scale_b", ROLE_SCALE, AXIS_NONE, AXIS_N, 1, 1, .written = false},
    },
    fields,
    default_type,
    validate,
    uses,
    .plan_name = "plan",
};
