#include "client/kctl/check/bounds.h"

#include <float.h>
#include <math.h>

#include "proto/convert.h"
#include "proto/dtype.h"

/* Half a unit in the last place, and half the least subnormal. f32 may flush its subnormals. */
static const struct {
    double relative, least;
} roundings[] = {
    [GEMMD_F16] = {0x1p-11, 0x1p-25},  [GEMMD_BF16] = {0x1p-8, FLT_MIN}, [GEMMD_F32] = {0x1p-24, FLT_MIN},
    [GEMMD_CF32] = {0x1p-24, FLT_MIN}, [GEMMD_F64] = {0x1p-53, DBL_MIN}, [GEMMD_CF64] = {0x1p-53, DBL_MIN},
    [GEMMD_E4M3] = {0x1p-4, 0x1p-10},  [GEMMD_E5M2] = {0x1p-3, 0x1p-17}, [GEMMD_S32] = {0, 0}};

/* Operations of the epilogue, and the slack that splitting f32 into parts needs at small k. */
enum { EXTRA_STEPS = 8 };

/* With random terms, rounding errors mostly cancel: at any k, even added one by one, the sum is off by about
 * 8 steps times |A||B|, and this allows three times that. Only the terms' mean makes an error that grows with
 * k, and that one is in proportion to |A B|. */
enum { RANDOM_STEPS = 24 };

enum { S8_EXACT_DEPTH = 1 << 16 };

/* The identity and relu add no error of their own. */
static bool is_curved(gemmd_activation activation)
{
    return activation != GEMMD_IDENTITY && activation != GEMMD_RELU;
}

struct error_model error_model_of(const struct product *product)
{
    const struct problem *problem = &product->problem;
    const gemmd_type input = problem->operands[OPERAND_A].type, output = problem->operands[OPERAND_D].type;
    const bool wide = input == GEMMD_F64 || input == GEMMD_CF64;
    const bool rounds_a =
        problem->operands[OPERAND_B].type == DTYPE_FP8_BLOCK && problem->precision != GEMMD_PRECISION_STRICT;
    const bool fp8 = input == GEMMD_E4M3 || input == GEMMD_E5M2 || rounds_a;
    const bool single = input == GEMMD_F32 || input == GEMMD_CF32;
    const bool tf32 = single && problem->precision == GEMMD_PRECISION_TF32;
    /* A whole unit in the last place: tensor cores truncate, and for f64 the reference errs too. */
    struct error_model model = {.problem = problem,
                                .complex_type = dtype_is_complex(input),
                                .errors_cancel = product->random && single && !tf32,
                                .exact_up_to = fp8 ? 4 : 256,
                                .step = wide ? DBL_EPSILON : FLT_EPSILON,
                                .least = wide ? DBL_MIN : FLT_MIN,
                                .most = wide ? DBL_MAX : FLT_MAX,
                                .output = roundings[output].relative,
                                .output_least = roundings[output].least};
    if (dtype_accumulator(input) != GEMMD_S32)
        model.summation = (double)(problem->k + EXTRA_STEPS) * model.step;
    else /* s8 sums are exact over S8_EXACT_DEPTH terms, and deeper ones may be added from such parts in f32
          */
        model.summation = floor((double)problem->k / S8_EXACT_DEPTH) * model.step;
    if (tf32)
        model.summation += 0x1p-9;
    if (rounds_a)
        model.summation += roundings[GEMMD_E4M3].relative;
    /* The reference rounds each weight to A's type, which some kernels skip. */
    if (dtype_is_packed(problem->operands[OPERAND_B].type) && problem->precision != GEMMD_PRECISION_STRICT)
        model.summation += roundings[input].relative;
    /* Hopper keeps about 13 bits of such sums over each 128 k. At worst one large term drowns the other 127.
     */
    if (fp8)
        model.summation += fmin((double)problem->k * 0x1p-13, product->random ? 0x1p-8 : 0x1p-6);
    if (is_curved(problem->activation)) /* narrow outputs may use the GPU's approximate tanh */
        model.activation = dtype_bytes(output) <= 2 ? 0x1p-11 : 16 * model.step;
    return model;
}

double summation_bound(const struct error_model *model, const struct terms *terms)
{
    const double worst = model->summation * terms->magnitude;
    const double likely =
        RANDOM_STEPS * model->step * terms->magnitude + model->summation * size_of(terms->sum);
    /* Two f16 parts hold nothing below 2^-39 of their row's largest magnitude. */
    const double lost = model->problem->precision == GEMMD_PRECISION_FAST
                            ? 0x1p-38 * (double)model->problem->k * (1 + model->complex_type) * terms->peaks
                            : 0;
    return (model->errors_cancel ? fmin(worst, likely) : worst) + lost;
}

/* Real products keep clear of complex arithmetic, where an infinity times 0i is NaN. */
static double complex times(const struct error_model *model, const double scalar[2], double complex value)
{
    return model->complex_type ? (scalar[0] + scalar[1] * I) * value : scalar[0] * creal(value);
}

double complex scaled_sum(const struct error_model *model, const struct terms *terms)
{
    return times(model, model->problem->alpha, terms->scale * terms->sum);
}

double complex addend(const struct error_model *model, const struct terms *terms)
{
    return times(model, model->problem->beta, terms->c) + terms->bias;
}

/* Not shared with the CPU device, whose results this judges. The compiler names an activation that is
 * missing. */
static double activate(gemmd_activation activation, double x)
{
    switch (activation) {
    case GEMMD_IDENTITY:
        return x;
    case GEMMD_RELU:
        return x < 0 ? 0 : x;
    case GEMMD_SILU:
        return x / (1 + exp(-x));
    case GEMMD_GELU:
        return x / 2 * erfc(-x * M_SQRT1_2);
    case GEMMD_GELU_TANH:
        return x / 2 * (1 + tanh(sqrt(M_2_PI) * (x + 0.044715 * x * x * x)));
    }
    return NAN;
}

/* An s32 D must hold the low 32 bits of the true value, as NumPy's would. */
static struct judgement judge_s32(const struct problem *problem, const struct terms *terms, double got)
{
    const __int128 sum = (int64_t)creal(terms->sum) + terms->carry * ((__int128)1 << 32);
    const __int128 value = (int64_t)problem->alpha[0] * sum +
                           (__int128)problem->beta[0] * (int64_t)creal(terms->c) +
                           (int64_t)creal(terms->bias);
    const double expected = activate(problem->activation, (int32_t)(uint32_t)value);
    return (struct judgement){expected, 0, got == expected ? 0 : INFINITY,
                              expected != activate(problem->activation, (double)value)};
}

/* The error before D is rounded. Sums of small whole numbers have none. */
static double arithmetic_bound(const struct error_model *model, const struct terms *terms,
                               double complex value)
{
    const struct problem *problem = model->problem;
    const bool exact = terms->largest <= model->exact_up_to && terms->magnitude < 0x1p22;
    const double factor = (fabs(problem->alpha[0]) + fabs(problem->alpha[1])) * fabs(terms->scale);
    const double summed = exact ? 0 : summation_bound(model, terms) + (double)problem->k * model->least;
    const double operands = factor * size_of(terms->sum) + size_of(terms->bias) +
                            (fabs(problem->beta[0]) + fabs(problem->beta[1])) * size_of(terms->c);
    const double bound = factor * summed + EXTRA_STEPS / 2.0 * model->step * operands;
    const double steepest = 1.13; /* the greatest slope of any activation */
    return is_curved(problem->activation) ? steepest * bound + model->activation * size_of(value) : bound;
}

static double stored(const struct error_model *model, double value)
{
    const gemmd_type type = model->problem->operands[OPERAND_D].type;
    double parts[2] = {value, 0}, element[2];
    convert_from_doubles(element, type, parts, 1);
    convert_to_doubles(parts, element, type, 1);
    return parts[0];
}

static double share_of_bound(const struct error_model *model, double expected, double slack, double bound,
                             double got)
{
    const double error = fabs(got - expected);
    if (error <= bound && isfinite(bound))
        return error / bound;
    /* Past the range of D's type, the right answer is an infinity or the largest number. */
    slack = isfinite(expected) ? slack : 0;
    if ((isnan(expected) && isnan(got)) ||
        (stored(model, expected - slack) <= got && got <= stored(model, expected + slack)))
        return 0;
    return error > bound ? error / bound : INFINITY;
}

/* Where the order of operations decides between infinities and NaN, any of them will do. */
static bool is_excused(const struct error_model *model, const struct terms *terms, double complex value,
                       double complex got)
{
    const bool activated = model->problem->activation != GEMMD_IDENTITY;
    const bool overflows = isfinite(terms->magnitude) && fmax(terms->magnitude, size_of(value)) > model->most;
    const bool unsettled = !isfinite(size_of(value)) && (activated || model->complex_type);
    return (overflows || unsettled) && (!isfinite(size_of(got)) || (activated && got == 0));
}

struct judgement judge(const struct error_model *model, const struct terms *terms, double complex got)
{
    const struct problem *problem = model->problem;
    if (problem->operands[OPERAND_D].type == GEMMD_S32)
        return judge_s32(problem, terms, creal(got));
    const double complex value = scaled_sum(model, terms) + addend(model, terms);
    const double complex expected = model->complex_type ? value : activate(problem->activation, creal(value));
    const double slack = arithmetic_bound(model, terms, value);
    const double bound = slack + model->output * (size_of(expected) + slack) + model->output_least;
    double share = share_of_bound(model, creal(expected), slack, bound, creal(got));
    if (model->complex_type)
        share = fmax(share, share_of_bound(model, cimag(expected), slack, bound, cimag(got)));
    return (struct judgement){expected, bound, share > 1 && is_excused(model, terms, value, got) ? 0 : share,
                              false};
}
