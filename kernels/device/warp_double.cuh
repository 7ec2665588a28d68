// sm80.cu's warp for f64 and cf64: ordinary loads from padded tiles, four k at a time.
#pragma once

constexpr int ELEMENT_BYTES = sizeof(STORED);
using XTile = Tile<X_K_MAJOR, TILE_M, X_K_MAJOR ? 4 * ELEMENT_BYTES : 32>;
using YTile = Tile<Y_K_MAJOR, TILE_N, Y_K_MAJOR ? 4 * ELEMENT_BYTES : 32>;

// A 16 x 8 fragment. Hopper reaches its full rate only with the taller instruction.
INLINE void mma(f64 &a, f64 &b, f64 &c, f64 &d, f64 x_upper, f64 x_lower, f64 y)
{
#if __CUDA_ARCH__ >= 900
    asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+d"(a), "+d"(b), "+d"(c), "+d"(d)
        : "d"(x_upper), "d"(x_lower), "d"(y));
#else
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%4}, {%6}, {%0, %1};"
        "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%2, %3}, {%5}, {%6}, {%2, %3};"
        : "+d"(a), "+d"(b), "+d"(c), "+d"(d)
        : "d"(x_upper), "d"(x_lower), "d"(y));
#endif
}

// By an integer instruction, which leaves the f64 units to the multiplies.
INLINE f64 negated_if(f64 x, bool negate)
{
    return __hiloint2double(__double2hiint(x) ^ u32(negate) << 31, __double2loint(x));
}

INLINE void mma(f64 *sums, const f64 *x, f64 y)
{
    mma(sums[0], sums[1], sums[2], sums[3], x[0], x[1], y);
}

INLINE void mma(cf64 *sums, const cf64 *x, cf64 y)
{
    mma(sums[0].re, sums[1].re, sums[2].re, sums[3].re, x[0].re, x[1].re, y.re);
    mma(sums[0].im, sums[1].im, sums[2].im, sums[3].im, x[0].re, x[1].re, y.im);
    mma(sums[0].re, sums[1].re, sums[2].re, sums[3].re, x[0].im, x[1].im, negated_if(y.im, true));
    mma(sums[0].im, sums[1].im, sums[2].im, sums[3].im, x[0].im, x[1].im, y.re);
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

struct Warp {
    static constexpr int SLICES = TILE_K / 4;
    const gemm_params &p;
    int row, column;
    STORED x[2][2 * FRAGMENTS_M], y[2][FRAGMENTS_N];

    METHOD Warp(const gemm_params &params, int first_row, int first_column)
        : p(params), row(first_row + threadIdx.x % 32 / 4), column(first_column + threadIdx.x % 32 / 4)
    {
    }

    template <class Layout, bool k_major> INLINE u32 offset(int of_row, int k)
    {
        return Layout::offset(k_major ? of_row : k, 0) + (k_major ? k : of_row) * ELEMENT_BYTES;
    }

    METHOD void load(const u8 *stage, int slice)
    {
        const int k = 4 * slice + threadIdx.x % 4;
        UNROLL for (int i = 0; i < 2 * FRAGMENTS_M; i++)
            load_element(x[slice % 2][i], stage + offset<XTile, X_K_MAJOR>(row + 8 * i, k), p.x_conjugate);
        UNROLL for (int j = 0; j < FRAGMENTS_N; j++)
            load_element(y[slice % 2][j], stage + XTile::BYTES + offset<YTile, Y_K_MAJOR>(column + 8 * j, k), p.y_conjugate);
    }

    METHOD void multiply(Sums &sums, int slice) const
    {
        UNROLL for (int i = 0; i < FRAGMENTS_M; i++)
            UNROLL for (int j = 0; j < FRAGMENTS_N; j++)
                mma(sums[i] + 4 * j, x[slice % 2] + 2 * i, y[slice % 2][j]);
    }
};
