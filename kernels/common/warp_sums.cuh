// How the warps of the wide and narrow families divide a tile.
//
// cp.async fills a ring of stages, and warps multiply by mma.sync. A lane keeps OWN_M x OWN_N sums, so a warp
// covers 8 OWN_M x 4 OWN_N. If WARPS_M x WARPS_N of them cover the tile, WARPS_K such groups take the chunks
// of k in turn. The sums then pass through shared memory, where the groups' parts are added in order.
// Defines: OWN_M, OWN_N, WARPS_M, WARPS_N.
#pragma once
#include "kernels/common/tile_store.cuh"

constexpr int FRAGMENTS_M = OWN_M / 2, FRAGMENTS_N = OWN_N / 2, OWN = OWN_M * OWN_N;
constexpr int WARPS_K = THREADS / 32 / (WARPS_M * WARPS_N);

struct PartialSums {
    static constexpr int ROWS = TILE_M, PARTS_OF_K = WARPS_K;
    const SUM *first;

    INLINE u32 place(u32 row)
    {
        return row;
    }
    INLINE SUM finish(SUM sum)
    {
        return sum;
    }
};

struct WarpSums {
    const u32 lane = threadIdx.x % 32, number = threadIdx.x / 32;
    const int row = number % WARPS_M * 8 * OWN_M, column = number / WARPS_M % WARPS_N * 4 * OWN_N,
              group = number / (WARPS_M * WARPS_N) % WARPS_K;
    // Sum 4 (i FRAGMENTS_N + j) + s is the s-th of fragment [i, j].
    SUM sums[OWN] = {};

    // From the lane's first sum.
    INLINE constexpr int rows_down(int sum)
    {
        return sum / 4 / FRAGMENTS_N * 16 + sum / 2 % 2 * 8;
    }
    INLINE constexpr int columns_across(int sum)
    {
        return sum / 4 % FRAGMENTS_N * 8 + sum % 2;
    }
    METHOD int row_of(int sum) const
    {
        return row + lane / 4 + rows_down(sum);
    }
    METHOD int column_of(int sum) const
    {
        return column + lane % 4 * 2 + columns_across(sum);
    }
    METHOD bool is_inside(const gemm_params &p, const Span &at) const
    {
        return row < p.x_rows - at.row && column < p.y_rows - at.column;
    }

    METHOD void share(SUM *parts) const
    {
        constexpr int WIDTH = sizeof(SUM) < 16 ? 2 : 1;
        parts += (group * TILE_M + row_of(0)) * SUMS_PITCH + column_of(0);
#pragma unroll
        for (int i = 0; i < OWN; i += WIDTH) {
            Run<SUM, WIDTH> run;
#pragma unroll
            for (int j = 0; j < WIDTH; j++)
                run.at[j] = sums[i + j];
            *reinterpret_cast<Run<SUM, WIDTH> *>(parts + rows_down(i) * SUMS_PITCH + columns_across(i)) = run;
        }
    }
};

// Calls sum(span, warp) for each of the block's tiles, and stores the results. It must end with a barrier,
// after the last read of a stage.
template <class Warp, class Sum> INLINE void sum_each_tile(const ring_params &p, u8 *shared, Sum sum)
{
    SUM *parts = reinterpret_cast<SUM *>(shared);
    Span at = find_span(p, blockIdx.x);
    prefetch_addends(p.gemm.epilogue, at);
    start_block(p, at);
    for (u32 next = blockIdx.x + gridDim.x;; next += gridDim.x) {
        Warp warp;
        sum(at, warp);
        warp.share(parts);
        __syncthreads();
        TileStore<PartialSums>{p.gemm.epilogue, {parts}, at.output, at.row, at.column}.store();
        if (next >= p.gemm.schedule.tiles)
            return;
        at = find_span(p, next);
        prefetch_addends(p.gemm.epilogue, at);
        __syncthreads(); // the next tile's copies overwrite the sums
    }
}
