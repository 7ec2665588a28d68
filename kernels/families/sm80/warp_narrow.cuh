// sm80.cu's warp for types of up to 32 bits: ldmatrix from swizzled tiles. Only 16-bit tiles can be
// transposed.
#pragma once
#include "kernels/common/mma.cuh"
#include "kernels/families/sm80/layer_tiles.cuh"

using XTile = OperandTile<X_K_MAJOR, TILE_M, SWAPPED>;
using YTile = OperandTile<Y_K_MAJOR, TILE_N, !SWAPPED>;

constexpr bool WIDENS = is_same<STORED, e4m3> || is_same<STORED, e5m2>;

struct Warp {
    static constexpr int SLICES = TILE_K * sizeof(STORED) / 32;
    int row, column;
    u32 x[2][4 * FRAGMENTS_M], y[2][2 * FRAGMENTS_N];

    METHOD Warp(const gemm_params &, int first_row, int first_column) : row(first_row), column(first_column)
    {
    }

    // Four matrices of 8 rows by 16 bytes of k. Each eight lanes name one, by its first row and its chunk of
    // k.
    template <class Layout, bool k_major>
    INLINE void load_matrices(u32 *to, u32 tile, int first_row, int chunk)
    {
        const int lane = threadIdx.x % 8;
        ::load_matrices<4, !k_major>(
            to, k_major ? tile + first_row * Layout::LINE_BYTES + Layout::offset(lane, chunk)
                        : tile + 8 * chunk * Layout::LINE_BYTES + Layout::offset(lane, u32(first_row) / 8));
        round_if_tf32<4>(to);
    }

    METHOD void load(const u8 *stage, int slice)
    {
        const int low = threadIdx.x / 8 % 2, high = threadIdx.x / 16 % 2;
#pragma unroll
        for (int i = 0; i < FRAGMENTS_M; i++)
            load_matrices<XTile, X_K_MAJOR>(x[slice % 2] + 4 * i, shared_address(stage),
                                            row + 16 * i + 8 * low, 2 * slice + high);
#pragma unroll
        for (int j = 0; j < FRAGMENTS_N / 2; j++)
            load_matrices<YTile, Y_K_MAJOR>(y[slice % 2] + 4 * j, shared_address(stage) + XTile::BYTES,
                                            column + 16 * j + 8 * high, 2 * slice + low);
    }

    // Each 16 bytes of a slice become the whole k of one multiply.
    METHOD void multiply_widened(Sums &sums, int slice, int half) const
    {
        u32 wide_x[FRAGMENTS_M][4];
#pragma unroll
        for (int i = 0; i < 4 * FRAGMENTS_M; i++)
            wide_x[i / 4][i % 4] = widen_pair(x[slice % 2][i / 4 * 4 + 2 * half + i % 2], i / 2 % 2);
#pragma unroll
        for (int j = 0; j < FRAGMENTS_N; j++) {
            const u32 word = y[slice % 2][2 * j + half],
                      wide_y[2] = {widen_pair(word, 0), widen_pair(word, 1)};
#pragma unroll
            for (int i = 0; i < FRAGMENTS_M; i++)
                mma(sums[i] + 4 * j, wide_x[i], wide_y);
        }
    }

    METHOD void multiply(Sums &sums, int slice) const
    {
        if constexpr (WIDENS)
            return multiply_widened(sums, slice, 0), multiply_widened(sums, slice, 1);
#pragma unroll
        for (int i = 0; i < FRAGMENTS_M; i++)
#pragma unroll
            for (int j = 0; j < FRAGMENTS_N; j++)
                mma(sums[i] + 4 * j, x[slice % 2] + 4 * i, y[slice % 2] + 2 * j);
    }
};
