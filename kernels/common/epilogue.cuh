// From a sum to a result, for every family.
// Defines: SUM (the accumulator's type), VALUE (the type that the epilogue computes in), OUTPUT, SWAPPED,
// SCALED, ACTIVATION, and C_TYPE and BIAS_TYPE where there are such operands.
#pragma once
#include "kernels/common/common.cuh"

enum class Activation { none, relu, silu, gelu, gelu_tanh };
constexpr bool SMOOTH_ACTIVATION =
    Activation::ACTIVATION != Activation::none && Activation::ACTIVATION != Activation::relu;

// An s8 Out holds the residues of the sums, and no other part of the epilogue applies: see residues.h.
constexpr bool RESIDUES = is_same<OUTPUT, s8>;

// Twice the argument of GELU's tanh is x * (GELU_LINEAR + GELU_CUBIC * x^2).
constexpr f64 GELU_LINEAR = 1.5957691216057308, GELU_CUBIC = GELU_LINEAR * 0.044715;
constexpr f64 SQRT_HALF = 0.70710678118654752;

template <class T> INLINE T relu(T x)
{
    return x < 0 ? 0 : x; // keeps NaN
}

#if __CUDA_ARCH__ >= 800
INLINE f32 relu(f32 x)
{
    asm("max.NaN.f32 %0, %0, 0f00000000;" : "+f"(x));
    return x;
}
#endif

// __expf and __fdividef take twice the instructions, to keep subnormals that 1 + e^-of has no use for.
INLINE f32 times_sigmoid(f32 x, f32 of)
{
    constexpr f32 LOG2_E = 1.44269504f;
    f32 sigmoid = multiply(of, -LOG2_E);
    asm("ex2.approx.ftz.f32 %0, %0; add.rn.f32 %0, %0, 0f3f800000; rcp.approx.ftz.f32 %0, %0;"
        : "+f"(sigmoid));
    return multiply(x, sigmoid);
}

INLINE f64 times_sigmoid(f64 x, f64 of)
{
    return x / (1 + exp(-of));
}

INLINE f64 gelu(f64 x)
{
    return 0.5 * x * erfc(-SQRT_HALF * x);
}

// Minimax fits of log2 of the normal distribution's tail beyond t. Both are within 4e-5 of the tail, and up
// to t = 4 within a rounding of its value: 2^-13 for f16, and 2^-9 for the types with fewer bits.
constexpr f32 TAIL_FIT_END = is_same<OUTPUT, f16> ? 16 : 14;

INLINE f32 log2_of_tail(f32 t)
{
    constexpr bool FINE = is_same<OUTPUT, f16>;
    f32 sum = FINE ? multiply_add(-0.000339333678f, t, 0.00601186674f) : 0.00331055918f;
    sum = multiply_add(sum, t, FINE ? -0.0488600905f : -0.0421119742f);
    sum = multiply_add(sum, t, FINE ? -0.463279863f : -0.468923695f);
    sum = multiply_add(sum, t, FINE ? -1.14956433f : -1.14833334f);
    return multiply_add(sum, t, FINE ? -1.00009269f : -1.0001113f);
}

INLINE f32 gelu(f32 x)
{
    if constexpr (sizeof(OUTPUT) == 4)
        return multiply(multiply(0.5f, x), erfcf(multiply(f32(-SQRT_HALF), x)));
    const f32 t = fminf(fabsf(x), TAIL_FIT_END);
    f32 tail = log2_of_tail(t);
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(tail));
    return multiply_add(-t, tail, relu(x));
}

template <class T> INLINE T activate_inline(T x)
{
    constexpr Activation which = Activation::ACTIVATION;
    if constexpr (which == Activation::relu)
        return relu(x);
    else if constexpr (which == Activation::silu)
        return times_sigmoid(x, x);
    else if constexpr (which == Activation::gelu)
        return gelu(x);
    else if constexpr (which == Activation::gelu_tanh)
        return times_sigmoid(x, multiply(x, multiply_add(T(GELU_CUBIC), multiply(x, x), T(GELU_LINEAR))));
    else
        static_assert(which == Activation::none || !sizeof(T), "each activation needs a branch here");
    return x;
}

// f64's exp and erfc are too long to repeat for each accumulator.
template <class T> static __device__ __noinline__ T activate_by_call(T x)
{
    return activate_inline(x);
}

#if defined C_TYPE && PARTS > 1
// C may be D, and the launch that mends a split product still needs it. So where a sum is NaN, the result
// is C itself. That choice must follow the activation, which therefore moves into combine().
constexpr bool KEEPS_C = true;
#else
constexpr bool KEEPS_C = false;
#endif

template <class T> INLINE T activate_now(T x)
{
    if constexpr ((is_same<T, f64> || KEEPS_C) && SMOOTH_ACTIVATION)
        return activate_by_call(x);
    else
        return activate_inline(x);
}

template <class T> INLINE T activate(T x)
{
    return KEEPS_C ? x : activate_now(x);
}

template <class T> INLINE T scalar_value(const scalar &number)
{
    if constexpr (is_same<T, s32>)
        return number.s32;
    else if constexpr (is_same<T, f32>)
        return number.f32[0];
    else if constexpr (is_same<T, f64>)
        return number.f64[0];
    else if constexpr (is_same<T, cf32>)
        return {number.f32[0], number.f32[1]};
    else
        return {number.f64[0], number.f64[1]};
}

using Scale = Either<SCALED && (is_same<VALUE, f64> || is_same<VALUE, cf64>), f64, f32>::Type;

template <class T> INLINE T scaled_by(T x, Scale scale)
{
    if constexpr (is_complex<T>)
        return multiply(x, decltype(x.re)(scale));
    else
        return multiply(x, T(scale));
}

#ifdef C_TYPE
constexpr bool ADDS_C = true;
using Addend = C_TYPE;
#else
constexpr bool ADDS_C = false;
using Addend = OUTPUT;
#endif

#ifdef BIAS_TYPE
constexpr bool ADDS_BIAS = true;
using Bias = BIAS_TYPE;
#else
constexpr bool ADDS_BIAS = false;
using Bias = OUTPUT;
#endif

// What one row, or one column, of Out brings to its results. The bias runs along one of the two.
template <class B> struct TermsOf {
    Scale scale;
    B bias;
};
using StoredTerms = TermsOf<Bias>; // nothing waits for their loads until they are widened
using Terms = TermsOf<VALUE>;

// Takes an index past the edge too, and then reads the edge, so that callers need no branch.
template <bool of_row> INLINE StoredTerms load_terms(const epilogue_params &p, u32 batch, int index)
{
    const int row = of_row ? min(index, p.rows - 1) : 0, column = of_row ? 0 : min(index, p.columns - 1);
    const view &scales = of_row ? p.x_scale : p.y_scale;
    StoredTerms terms{1, Bias{}};
    if (is_same<Scale, f64> && scales.address && (of_row ? p.x_scale_is_f64 : p.y_scale_is_f64))
        terms.scale = global(element<Scale>(scales, batch, row, column));
    else if (SCALED && scales.address)
        terms.scale = global(element<f32>(scales, batch, row, column));
    if (ADDS_BIAS && of_row == SWAPPED)
        terms.bias = global(element<Bias>(p.bias, batch, row, column));
    return terms;
}

INLINE Terms widen_terms(StoredTerms terms)
{
    if constexpr (ADDS_BIAS)
        return {terms.scale, VALUE(widen(terms.bias))};
    else
        return {terms.scale, VALUE{}};
}

template <class T> INLINE bool is_finite(T x)
{
    if constexpr (is_complex<T>)
        return is_finite(x.re) && is_finite(x.im);
    else
        return fabsf(x) < __int_as_float(0x7f800000);
}

template <class T> INLINE bool is_nan(T x)
{
    if constexpr (is_complex<T>)
        return x.re != x.re;
    else
        return x != x;
}

// All but the activation.
template <class S>
INLINE VALUE combine(const epilogue_params &p, S sum, Addend c, Terms of_row, Terms of_column)
{
    VALUE value = VALUE(sum);
    if constexpr (SCALED)
        value = scaled_by(scaled_by(value, of_row.scale), of_column.scale);
    if constexpr (ADDS_BIAS)
        value = scale_and_add(scalar_value<VALUE>(p.alpha), value, SWAPPED ? of_row.bias : of_column.bias);
    else
        value = multiply(scalar_value<VALUE>(p.alpha), value);
    if constexpr (ADDS_C)
        value = scale_and_add(scalar_value<VALUE>(p.beta), VALUE(widen(c)), value);
    if constexpr (KEEPS_C)
        value = is_nan(sum) ? VALUE(widen(c)) : activate_now(value);
    return value;
}

// One result inside Out. Its loads start when it is made, so they can overlap the work on its sum.
struct Result {
    const epilogue_params &p;
    u32 batch;
    int row, column;
    StoredTerms of_row = load_terms<true>(p, batch, row), of_column = load_terms<false>(p, batch, column);
    Addend c = ADDS_C ? global(element<Addend>(p.c, batch, row, column)) : Addend{};

    template <class S> METHOD void finish_and_store(S sum) const
    {
        global(element<OUTPUT>(p.out, batch, row, column)) =
            narrow<OUTPUT>(activate(combine(p, sum, c, widen_terms(of_row), widen_terms(of_column))));
    }
};

template <class S>
INLINE void finish_and_store(const epilogue_params &p, S sum, u32 batch, int row, int column)
{
    Result{p, batch, row, column}.finish_and_store(sum);
}
