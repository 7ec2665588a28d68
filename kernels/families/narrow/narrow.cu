// Types of 16 bits or fewer on the tensor cores, read where they lie, at any pitch and alignment.
//
// It is built as wide.cu is, but takes k in chunks of 16, so that a shallow product multiplies little
// padding. Fragments come by ldmatrix, which also transposes 16-bit tiles. fp8 is multiplied as f16. Defines:
// X_K_MAJOR, Y_K_MAJOR.
#include "kernels/common/mma.cuh"
#include "kernels/common/warp_sums.cuh"

constexpr int CHUNK_K = 16, HALVES = CHUNK_K / VECTOR; // 16-byte vectors in a row of a chunk
static_assert(TILE_K % (WARPS_K * CHUNK_K) == 0, "each group of warps has whole chunks of a step");

// The same vector of eight neighbouring lines lies in all the banks.
template <u32 line_bytes> struct MatrixLayout {
    static constexpr int K_GRAIN = CHUNK_K;

    INLINE constexpr u32 start(u32 line)
    {
        return line * line_bytes;
    }
    INLINE constexpr u32 swizzle(u32 line)
    {
        return line_bytes >= 128 ? line % 8 * 16 : line * line_bytes / 128 % (line_bytes / 16) * 16;
    }
};

template <bool k_major, int rows>
using MatrixLoader = TileLoader<k_major, rows, MatrixLayout<(k_major ? TILE_K : rows) * SIZE>>;

template <bool k_major, int rows> struct MatrixTile : MatrixLoader<k_major, rows> {
    using Loader = MatrixLoader<k_major, rows>;
    using Loader::Loader;

    // Reads a chunk of 8 * `eighths` rows, as matrices of 8 rows by 16 bytes. They come in the order of
    // mma.sync's registers: X's fragment takes `paired` eighths before it moves on in k.
    template <int eighths, int paired> INLINE void read(u32 *to, const u8 *tile, u32 row, u32 chunk)
    {
        constexpr int COUNT = eighths * HALVES, AT_ONCE = COUNT < 4 ? COUNT : 4;
        const u32 line = threadIdx.x % 8, own = threadIdx.x / 8 % AT_ONCE;
        const u32 vector = HALVES * chunk + own / paired % HALVES;
        row += 8 * (own % paired + own / (paired * HALVES) * paired);
#pragma unroll
        for (int i = 0; i < COUNT; i += AT_ONCE, row += 8 * AT_ONCE / HALVES)
            load_matrices<AT_ONCE, !k_major>(
                to + i, shared_address(tile) + (k_major ? Loader::offset(row + line, 16 * vector)
                                                        : Loader::offset(8 * vector + line, row * SIZE)));
    }
};

using XTile = MatrixTile<X_K_MAJOR, TILE_M>;
using YTile = MatrixTile<Y_K_MAJOR, TILE_N>;

// From `count` words of 8-bit values to the registers of a multiply, whose second half of k is empty for s8.
template <int count> INLINE void spread(u32 *to, const u32 *words)
{
#pragma unroll
    for (int i = 0; i < 2 * count; i++)
        to[i] = SIZE == 2              ? words[i]
                : !is_same<STORED, s8> ? widen_pair(words[i % count], i / count)
                : i < count            ? words[i]
                                       : 0;
}

INLINE void multiply_chunk(WarpSums &warp, const u8 *stage, u32 chunk)
{
    u32 x_words[2 * FRAGMENTS_M * HALVES], y_words[FRAGMENTS_N * HALVES], x[FRAGMENTS_M][4], y[2];
    XTile::read<2 * FRAGMENTS_M, 2>(x_words, stage, warp.row, chunk);
    YTile::read<FRAGMENTS_N, 1>(y_words, stage + XTile::BYTES, warp.column, chunk);
#pragma unroll
    for (int i = 0; i < FRAGMENTS_M; i++)
        spread<2>(x[i], x_words + 2 * HALVES * i);
#pragma unroll
    for (int j = 0; j < FRAGMENTS_N; j++) {
        spread<1>(y, y_words + HALVES * j);
#pragma unroll
        for (int i = 0; i < FRAGMENTS_M; i++)
            mma(warp.sums + 4 * (i * FRAGMENTS_N + j), x[i], y);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    KERNEL(const __grid_constant__ ring_params p)
{
    extern __shared__ __align__(128) u8 shared[];
    sum_each_tile<WarpSums>(p, shared, [&](const Span &at, WarpSums &warp) {
        const bool inside = warp.is_inside(p.gemm, at);
        walk_ring<XTile, YTile>(p.gemm, at, shared, [&](const u8 *stage, int k) {
#pragma unroll 1
            for (int chunk = warp.group; inside && chunk * CHUNK_K < k; chunk += WARPS_K)
                multiply_chunk(warp, stage, chunk);
        });
        __syncthreads();
    });
}
