// One operand's tile of a stage, laid out so that a warp reads its fragments with no bank conflict.
//
// A multiply takes a chunk of k: 64 bytes of each row. Any order of k serves that X and Y share, so lane l
// takes the (l % 4)-th 16-byte vector of row l / 4.
#pragma once
#include "kernels/common/tile_loader.cuh"

constexpr int CHUNK_K = 4 * VECTOR;
using Vector = Run<STORED, VECTOR>;

template <bool k_major, int rows> struct FragmentLayout {
    static constexpr int K_GRAIN = CHUNK_K;

    // Where lines run along the rows, each vector of k starts 32 bytes further on in the banks.
    INLINE constexpr u32 start(u32 line)
    {
        return k_major ? line * TILE_K * SIZE : line * rows * SIZE + line / VECTOR * 32;
    }
    // Neighbouring rows have a chunk in opposite halves of the banks, and eight rows have a vector in all.
    INLINE constexpr u32 swizzle(u32 line)
    {
        return k_major ? line % 2 * 64 + line / 2 % 4 * 16 : 0;
    }
};

template <bool k_major, int rows>
struct FragmentTile : TileLoader<k_major, rows, FragmentLayout<k_major, rows>> {
    using Loader = TileLoader<k_major, rows, FragmentLayout<k_major, rows>>;
    using Loader::Loader;

    // Of row `row` + 8 `eighth`. The two are apart so that the second becomes a constant offset.
    INLINE Vector read(const u8 *tile, u32 row, int eighth, u32 vector)
    {
        if constexpr (k_major)
            return *reinterpret_cast<const Vector *>(tile + Loader::offset(row, vector * 16) +
                                                     8 * eighth * Loader::LINE_BYTES);
        Vector values;
        tile = tile + Loader::offset(vector * VECTOR, row * SIZE) + 8 * eighth * SIZE;
#pragma unroll
        for (int k = 0; k < VECTOR; k++)
            values.at[k] = reinterpret_cast<const Run<STORED, 1> *>(tile + k * Loader::LINE_BYTES)->at[0];
        return values;
    }
};
