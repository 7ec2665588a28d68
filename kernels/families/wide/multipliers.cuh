// How each type multiplies a chunk of k on the tensor cores. A multiplier turns a lane's vectors into
// operands: x() from rows lane / 4 and lane / 4 + 8 of X, and y() from row lane / 4 of Y. multiply() adds
// their product to the lane's four sums of a 16 x 8 fragment. Defines: DOUBLE, SPLITS.
#pragma once
#include "kernels/common/mma.cuh"
#include "kernels/common/mma_double.cuh"
#include "kernels/families/wide/fragment_tile.cuh"

#if DOUBLE && !SPLITS
struct Multiplier {
    using Y = Line<STORED, VECTOR>;
    struct X {
        Y rows[2];
    };
    Signs signs;

    METHOD Multiplier(const gemm_params &p) : signs(p.x_conjugate, p.y_conjugate) {}
    METHOD Y y(Vector row) const
    {
        Y line;
#pragma unroll
        for (int k = 0; k < VECTOR; k++)
            line.at[k] = row.at[k];
        return line;
    }
    METHOD X x(Vector upper, Vector lower) const
    {
        X x = {{y(upper), y(lower)}};
        // A vector's values do not lie in registers as a multiply wants them: see Signs.
#pragma unroll
        for (int i = 0; X_K_MAJOR && VECTOR > 1 && i < 2 * VECTOR; i++) {
            f64 &value = reinterpret_cast<f64 &>(x.rows[i % 2].at[i / 2]);
            value = Signs::apply(signs.none, value);
        }
        return x;
    }
    METHOD void multiply(SUM *sums, const X &x, const Y &y) const
    {
        mma(sums, x.rows, y, signs);
    }
};
#elif !SPLITS
struct Multiplier {
    using X = Line<u32, 8>;
    using Y = Line<u32, 4>;
    u32 zero; // unknown to ptxas, which would otherwise put X's words in order again for each multiply

    METHOD Multiplier(const gemm_params &p) : zero(X_K_MAJOR ? p.x_conjugate >> 1 : 0) {}
    METHOD Y y(Run<f32, 4> row) const
    {
        Y words;
        memcpy(&words, &row, sizeof words);
        round_if_tf32<4>(words.at);
        return words;
    }
    METHOD X x(Run<f32, 4> upper, Run<f32, 4> lower) const
    {
        const Y rows[2] = {y(upper), y(lower)};
        X words;
#pragma unroll
        for (int i = 0; i < 8; i++)
            words.at[i] = rows[i % 2].at[i / 2] ^ zero;
        return words;
    }
    METHOD void multiply(f32 *sums, const X &x, const Y &y) const
    {
        mma(sums, x.at, y.at);
        mma(sums, x.at + 4, y.at + 2);
    }
};
#else
// f32 and cf32 as three bf16 parts, scaled as split.h says. A chunk's sum starts from zero, takes the
// smallest products first, and is then added in f32. Inf, NaN and a product that overflows with its scale
// leave a sum that is not finite, which the kernel mends.
//
// The two parts of a complex number count as two k. The real part of a sum then comes from Y as (re, -im),
// and the imaginary part from Y as (im, re).
struct Multiplier {
    static constexpr int PLANES = is_complex<STORED> ? 2 : 1;
    struct X {
        u32 parts[SPLIT_PARTS][4];
    };
    struct Y {
        u32 parts[PLANES][SPLIT_PARTS][2];
    };
    f32 x_odd_scale, y_odd_scale; // of every second word, which conjugates

    METHOD Multiplier(const gemm_params &p)
        : x_odd_scale(PLANES == 2 && p.x_conjugate ? -SPLIT_SCALE : SPLIT_SCALE),
          y_odd_scale(PLANES == 2 && !p.y_conjugate ? -SPLIT_SCALE : SPLIT_SCALE)
    {
    }

    // Each part of the `pair`-th two words, as two bf16.
    INLINE Line<u32, SPLIT_PARTS> split(Vector vector, int pair, f32 odd_scale)
    {
        f32 words[4];
        memcpy(words, &vector, sizeof words);
        Line<u32, SPLIT_PARTS> parts;
        split_pair(::multiply(words[2 * pair], SPLIT_SCALE), ::multiply(words[2 * pair + 1], odd_scale),
                   parts.at);
        return parts;
    }

    METHOD X x(Vector upper, Vector lower) const
    {
        X x;
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const auto parts = split(i % 2 ? lower : upper, i / 2, x_odd_scale);
#pragma unroll
            for (int part = 0; part < SPLIT_PARTS; part++)
                x.parts[part][i] = parts.at[part];
        }
        return x;
    }

    METHOD Y y(Vector row) const
    {
        Y y;
#pragma unroll
        for (int i = 0; i < 2; i++) {
            const auto parts = split(row, i, y_odd_scale);
#pragma unroll
            for (int part = 0; part < SPLIT_PARTS; part++) {
                y.parts[0][part][i] = parts.at[part];
                if constexpr (PLANES == 2)
                    y.parts[PLANES - 1][part][i] = __byte_perm(parts.at[part], 0, 0x1032) ^ 0x8000;
            }
        }
        return y;
    }

    METHOD void multiply(SUM *sums, const X &x, const Y &y) const
    {
        constexpr f32 UNSCALE = 1 / (SPLIT_SCALE * SPLIT_SCALE);
#pragma unroll
        for (int plane = 0; plane < PLANES; plane++) {
            f32 scaled[4] = {};
#pragma unroll
            for (int product = 5; product >= 0; product--)
                mma(scaled, x.parts[x_part(product)], y.parts[plane][y_part(product)]);
#pragma unroll
            for (int i = 0; i < 4; i++) {
                f32 &sum = reinterpret_cast<f32 *>(sums + i)[plane];
                sum = multiply_add(scaled[i], UNSCALE, sum);
            }
        }
    }
};
#endif
