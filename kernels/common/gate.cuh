// Gated activations: one result from a gate's value and an up value. Defines: GATE, in a kernel that has one.
#pragma once
#include "kernels/common/epilogue.cuh"

#ifndef GATE
#define GATE none
#endif

enum class Gate { none, swiglu, geglu, geglu_tanh, clamped_swiglu };
constexpr bool GATED = Gate::GATE != Gate::none;
// Gates and ups alternate, or else they are the two halves of the weights.
constexpr bool INTERLEAVED = Gate::GATE == Gate::clamped_swiglu, HALVED = GATED && !INTERLEAVED;

constexpr f64 CLAMPED_LIMIT = 7, CLAMPED_SLOPE = 1.702;

template <class T> INLINE T apply_gate(T g, T u)
{
    if constexpr (Gate::GATE == Gate::clamped_swiglu) {
        constexpr T LIMIT = CLAMPED_LIMIT, SLOPE = T(CLAMPED_SLOPE);
        g = g > LIMIT ? LIMIT : g; // comparisons keep NaN
        u = u > LIMIT ? LIMIT : u < -LIMIT ? -LIMIT : u;
        return multiply(times_sigmoid(g, multiply(SLOPE, g)), add(u, T(1)));
    } else if constexpr (Gate::GATE == Gate::geglu_tanh) {
        const T twice = multiply(g, multiply_add(T(GELU_CUBIC), multiply(g, g), T(GELU_LINEAR)));
        return multiply(times_sigmoid(g, twice), u);
    } else if constexpr (Gate::GATE == Gate::geglu) {
        return multiply(gelu(g), u);
    } else if constexpr (Gate::GATE == Gate::swiglu) {
        return multiply(times_sigmoid(g, g), u);
    }
    return g; // kernels without a gate compile this too, for any type
}

template <class T> struct GateSlopes {
    T gate, up;
};

// The derivatives of apply_gate. A value at a clamp's very limit counts as inside, as in PyTorch.
template <class T> INLINE GateSlopes<T> gate_slopes(T g, T u)
{
    if constexpr (Gate::GATE == Gate::geglu) {
        constexpr T DENSITY_AT_0 = T(0.39894228040143268);
        const T below = T(0.5) * erfc(T(-SQRT_HALF) * g);
        return {u * (below + g * DENSITY_AT_0 * exp(T(-0.5) * g * g)), g * below};
    } else if constexpr (Gate::GATE == Gate::clamped_swiglu) {
        constexpr T LIMIT = CLAMPED_LIMIT, SLOPE = T(CLAMPED_SLOPE);
        const T capped = g > LIMIT ? LIMIT : g, factor = 1 + (u > LIMIT ? LIMIT : u < -LIMIT ? -LIMIT : u);
        const T share = times_sigmoid(T(1), SLOPE * capped);
        return {g > LIMIT ? 0 : factor * share * (1 + SLOPE * capped * (1 - share)),
                u > LIMIT || u < -LIMIT ? 0 : capped * share};
    } else { // g sigmoid(g (linear + cubic g^2))
        constexpr bool TANH = Gate::GATE == Gate::geglu_tanh;
        const T linear = TANH ? T(GELU_LINEAR) : 1, cubic = TANH ? T(GELU_CUBIC) * g * g : 0;
        const T share = times_sigmoid(T(1), g * (linear + cubic));
        return {u * share * (1 + (1 - share) * g * (linear + 3 * cubic)), g * share};
    }
}
