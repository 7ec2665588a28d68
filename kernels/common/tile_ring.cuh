// One block's tile over one range of k, and the ring of stages that two TileLoaders fill for it.
// Defines: STAGES.
#pragma once
#include "kernels/common/epilogue.cuh"
#include "kernels/common/ring_params.h"
#include "kernels/common/tile_loader.cuh"

struct Span {
    u32 batch, output;
    int row, column, k_begin, k_end;
};

INLINE Span find_span(const ring_params &p, u32 number)
{
    const work work = ring_tile(&p.gemm.schedule, &p.divisors, number);
    return {work.batch,
            work.output,
            int(work.row * TILE_M),
            int(work.column * TILE_N),
            int(work.step_begin * p.step_k),
            min(p.gemm.k, int(work.step_end * p.step_k))};
}

// Waits for the previous launch. While that ends, a shallow product's first blocks bring their operands to
// L2.
INLINE void start_block(const ring_params &p, const Span &at)
{
    const gemm_params &g = p.gemm;
    const int depth = at.k_end - at.k_begin;
    if (blockIdx.x < p.warming_blocks) {
        prefetch_tile(g.x, element<STORED>(g.x, at.batch * g.x_batch_step, at.row, at.k_begin),
                      min(TILE_M, g.x_rows - at.row), depth);
        prefetch_tile(g.y, element<STORED>(g.y, at.batch * g.y_batch_step, at.column, at.k_begin),
                      min(TILE_N, g.y_rows - at.column), depth);
    }
    await_previous_kernel();
}

// Calls multiply(stage, k) for each step, with the count of k that the stage holds.
template <class XTile, class YTile, class Multiply>
INLINE void walk_ring(const gemm_params &p, const Span &at, u8 *shared, Multiply multiply)
{
    constexpr int LEAD = (STAGES - 1) * TILE_K, STAGE_BYTES = XTile::BYTES + YTile::BYTES;
    static_assert(STAGES * STAGE_BYTES <= SHARED_BYTES, "the ring fits");
    XTile x(p.x, at.batch * p.x_batch_step, at.row, p.x_rows, at.k_begin, at.k_end);
    YTile y(p.y, at.batch * p.y_batch_step, at.column, p.y_rows, at.k_begin, at.k_end);
    const int depth = at.k_end - at.k_begin;
    u32 stage = 0;
    // A turn starts to fill one stage, and multiplies the next, whose loads began LEAD before.
#pragma unroll 1
    for (int unfilled = depth; unfilled + LEAD > 0; unfilled -= TILE_K) {
        const bool multiplies = unfilled + LEAD <= depth;
        if (multiplies) {
            asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 2) : "memory");
            __syncthreads();
        }
        if (unfilled > 0) {
            x.fill(shared + stage);
            y.fill(shared + stage + XTile::BYTES);
            if (unfilled < TILE_K && unfilled % XTile::K_GRAIN) {
                XTile::pad_with_zeros(shared + stage, unfilled);
                YTile::pad_with_zeros(shared + stage + XTile::BYTES, unfilled);
            }
        }
        asm volatile("cp.async.commit_group;" ::: "memory");
        stage = stage == (STAGES - 1) * STAGE_BYTES ? 0 : stage + STAGE_BYTES;
        if (multiplies)
            multiply(shared + stage, min(unfilled + LEAD, TILE_K));
    }
}
