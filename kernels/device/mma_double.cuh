// A warp's multiply in f64 and cf64: a 16 x 8 fragment of sums over 4 * depth of k. A lane brings
// rows lane / 4 and lane / 4 + 8 of X, and row lane / 4 of Y.
#pragma once
#include "numbers.cuh"

// A lane's `depth` values of k for one row.
template <class T, int depth> struct Line {
    T at[depth];
};

// Hopper reaches its full rate only with the taller instructions, and draws less power with the deeper ones.
template <int depth>
INLINE void mma(f64 &a, f64 &b, f64 &c, f64 &d, Line<f64, depth> upper, Line<f64, depth> lower,
                Line<f64, depth> y)
{
#define DOUBLE_MMA(shape, operands, ...)                                                 \
    asm("mma.sync.aligned." shape ".row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, " operands \
        ", {%0, %1, %2, %3};"                                                            \
        : "+d"(a), "+d"(b), "+d"(c), "+d"(d)                                             \
        : __VA_ARGS__)
#define ROWS(k) "d"(upper.at[k]), "d"(lower.at[k])
#if __CUDA_ARCH__ >= 900
    if constexpr (depth == 1)
        DOUBLE_MMA("m16n8k4", "{%4, %5}, {%6}", ROWS(0), "d"(y.at[0]));
    else if constexpr (depth == 2)
        DOUBLE_MMA("m16n8k8", "{%4, %5, %6, %7}, {%8, %9}", ROWS(0), ROWS(1), "d"(y.at[0]), "d"(y.at[1]));
    else
        DOUBLE_MMA("m16n8k16", "{%4, %5, %6, %7, %8, %9, %10, %11}, {%12, %13, %14, %15}", ROWS(0), ROWS(1),
                   ROWS(2), ROWS(3), "d"(y.at[0]), "d"(y.at[1]), "d"(y.at[2]), "d"(y.at[3]));
#else
    static_assert(depth == 1, "before 9.0 there is one shape");
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%4}, {%6}, {%0, %1};"
        "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%2, %3}, {%5}, {%6}, {%2, %3};"
        : "+d"(a), "+d"(b), "+d"(c), "+d"(d)
        : ROWS(0), "d"(y.at[0]));
#endif
}

// By an integer instruction, which leaves the f64 units to the multiplies.
INLINE f64 negated_if(f64 x, bool negate)
{
    return __hiloint2double(__double2hiint(x) ^ u32(negate) << 31, __double2loint(x));
}

template <int depth> INLINE void mma(f64 *sums, const Line<f64, depth> *x, Line<f64, depth> y)
{
    mma(sums[0], sums[1], sums[2], sums[3], x[0], x[1], y);
}

template <int depth>
INLINE Line<f64, depth> part_of(Line<cf64, depth> line, bool imaginary, bool negate = false)
{
    Line<f64, depth> part;
#pragma unroll
    for (int k = 0; k < depth; k++)
        part.at[k] = negated_if(imaginary ? line.at[k].im : line.at[k].re, negate);
    return part;
}

template <int depth> INLINE void mma(cf64 *sums, const Line<cf64, depth> *x, Line<cf64, depth> y)
{
#pragma unroll
    for (int imaginary = 0; imaginary < 2; imaginary++) {
        const auto upper = part_of(x[0], imaginary), lower = part_of(x[1], imaginary);
        mma(sums[0].re, sums[1].re, sums[2].re, sums[3].re, upper, lower, part_of(y, imaginary, imaginary));
        mma(sums[0].im, sums[1].im, sums[2].im, sums[3].im, upper, lower, part_of(y, !imaginary));
    }
}

INLINE void load_element(f64 &to, const u8 *from, bool)
{
    to = *reinterpret_cast<const f64 *>(from);
}

INLINE void load_element(cf64 &to, const u8 *from, bool conjugate)
{
    const double2 both = *reinterpret_cast<const double2 *>(from);
    to = {both.x, negated_if(both.y, conjugate)};
}
