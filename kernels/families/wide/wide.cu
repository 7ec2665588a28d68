// Types of 32 bits or more on the tensor cores, read where they lie, at any pitch and alignment.
// warp_sums.cuh says how warps divide the work.
//
// f32 and cf32 are split in registers. A block that ends with sums that are not finite goes through k again,
// and computes just those by fused multiply-adds. Which way a sum goes depends only on its own row and
// column. Defines: X_K_MAJOR, Y_K_MAJOR.
#include "kernels/common/warp_sums.cuh"
#include "kernels/families/wide/multipliers.cuh"

using XTile = FragmentTile<X_K_MAJOR, TILE_M>;
using YTile = FragmentTile<Y_K_MAJOR, TILE_N>;
static_assert(TILE_K % (WARPS_K * CHUNK_K) == 0, "each group of warps has whole chunks of a step");

static_assert(!SPLITS || OWN <= 32, "a word has a bit for each sum");

struct Warp : WarpSums {
    u32 unfit = 0; // a bit for each sum

    METHOD void multiply_chunk(const Multiplier &multiplier, const u8 *stage, u32 chunk)
    {
        const u32 vector = 4 * chunk + lane % 4;
        Multiplier::X x[FRAGMENTS_M];
#pragma unroll
        for (int i = 0; i < FRAGMENTS_M; i++)
            x[i] = multiplier.x(XTile::read(stage, row + lane / 4, 2 * i, vector),
                                XTile::read(stage, row + lane / 4, 2 * i + 1, vector));
#pragma unroll
        for (int j = 0; j < FRAGMENTS_N; j++) {
            const auto y = multiplier.y(YTile::read(stage + XTile::BYTES, column + lane / 4, j, vector));
#pragma unroll
            for (int i = 0; i < FRAGMENTS_M; i++)
                multiplier.multiply(sums + 4 * (i * FRAGMENTS_N + j), x[i], y);
        }
    }

    // Notes the sums inside Out that are not finite, and clears them. Those outside come from stale rows.
    METHOD bool find_unfit(int rows, int columns)
    {
        SUM total = {};
#pragma unroll
        for (int i = 0; i < OWN; i++)
            total = add(total, sums[i]);
        if (is_finite(total))
            return false;
#pragma unroll
        for (int i = 0; i < OWN; i++)
            if (!is_finite(sums[i]) && row_of(i) < rows && column_of(i) < columns)
                unfit |= 1U << i, sums[i] = {};
        return unfit;
    }

    METHOD void mend_chunk(const gemm_params &p, const u8 *stage, u32 chunk)
    {
        constexpr int UNROLLED = SIZE == 4 ? 2 : 1; // more would spill
#pragma unroll 1
        for (u32 left = unfit; left;) {
            const int first = (__ffs(left) - 1) / 4 * 4; // of a fragment
            left &= ~(15U << first);
            SUM parts[4] = {};
#pragma unroll UNROLLED
            for (u32 turn = 0; turn < 4; turn++)
#pragma unroll
                for (int i = 0; i < 4; i++) {
                    const u32 vector = 4 * chunk + turn;
                    const Vector x = XTile::read(stage, row_of(0), rows_down(first) / 8 + i / 2, vector),
                                 y = YTile::read(stage + XTile::BYTES, column_of(i % 2),
                                                 columns_across(first) / 8, vector);
#pragma unroll
                    for (int k = 0; k < VECTOR; k++)
                        parts[i] = multiply_add(conjugated_if(x.at[k], p.x_conjugate),
                                                conjugated_if(y.at[k], p.y_conjugate), parts[i]);
                }
            const u32 mended = unfit & 15U << first;
#pragma unroll
            for (int i = 0; i < OWN; i++)
                if (mended >> i & 1)
                    sums[i] = add(sums[i], parts[i % 4]);
        }
    }
};

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    KERNEL(const __grid_constant__ ring_params p)
{
    extern __shared__ __align__(128) u8 shared[];
    const Multiplier multiplier(p.gemm);
    sum_each_tile<Warp>(p, shared, [&](const Span &at, Warp &warp) {
        const int rows = p.gemm.x_rows - at.row, columns = p.gemm.y_rows - at.column;
        const bool inside = warp.is_inside(p.gemm, at);
#pragma unroll 1
        for (bool mending = false;; mending = true) {
            walk_ring<XTile, YTile>(p.gemm, at, shared, [&](const u8 *stage, int k) {
#pragma unroll 1
                for (int chunk = warp.group; inside && chunk * CHUNK_K < k; chunk += WARPS_K)
                    if (!mending)
                        warp.multiply_chunk(multiplier, stage, chunk);
                    else if (SPLITS && warp.unfit)
                        warp.mend_chunk(p.gemm, stage, chunk);
            });
            // Either barrier also ends the reading of the stages.
            if (!SPLITS)
                __syncthreads();
            if (!SPLITS || !__syncthreads_or(!mending && warp.find_unfit(rows, columns)))
                break;
        }
    });
}
