// A warpgroup of quant90.cu for activations of 16 bits. It decodes its rows of the weights into registers,
// and multiplies them by wgmma while it decodes the next. Defines: BATCH_FRAGMENTS.
#pragma once
#include "kernels/families/quantized/decode.cuh"
#include "kernels/families/quantized/results.cuh"
#include "kernels/families/quantized/ring.cuh"

constexpr int BATCHES_RUNNING = WRITES_BESIDE_WGMMA;

// Multiplies go in batches. One batch runs while the next is decoded into a second set of registers.
INLINE void multiply_tile(Ring &ring, int warp, u32 steps, f32 (&sums)[SUMS])
{
    const u64 first_y = Descriptor<true, LINE_BYTES>(ring.memory).at(0, 0);
    u32 previous = 0, block = own_block_offset(warp / 4), share = own_share();
    if (HALVED) // the shuffles keep ptxas from working these out again in every step
        block = __shfl_sync(WHOLE_WARP, block, threadIdx.x % 32),
        share = __shfl_sync(WHOLE_WARP, share, threadIdx.x % 32);
    pin(sums);
#pragma unroll 1
    for (u32 step = 0; step < steps; step++) {
        barrier_wait(ring.full(), ring.parity);
        Strip strips[PANELS];
#pragma unroll
        for (int i = 0; i < PANELS; i++)
            strips[i].load(ring.x() + block + i * BLOCK_BYTES, share);
        const bool folds = MAY_FOLD && strips[0].can_fold() && (PANELS == 1 || strips[PANELS - 1].can_fold());
        const u64 y = first_y + ring.stage * (Y_BYTES / 16);
#pragma unroll
        for (int first = 0; first < STEP_FRAGMENTS; first += BATCH_FRAGMENTS) {
            u32 x[BATCH_FRAGMENTS * PANELS][4];
            if (__builtin_expect(folds, true)) {
#pragma unroll
                for (int i = 0; i < BATCH_FRAGMENTS * PANELS; i++)
                    strips[i % PANELS].decode_folded(first + i / PANELS, x[i]);
            } else {
#pragma unroll
                for (int i = 0; i < BATCH_FRAGMENTS * PANELS; i++)
                    strips[i % PANELS].decode(first + i / PANELS, x[i]);
            }
#pragma unroll
            for (int i = 0; i < BATCH_FRAGMENTS * PANELS; i++)
                pin(x[i]);
            wgmma_begin();
#pragma unroll
            for (int i = 0; i < BATCH_FRAGMENTS * PANELS; i++) {
                const int fragment = first + i / PANELS;
                wgmma_from_registers(sums + i % PANELS * PANEL_SUMS, x[i],
                                     y + (fragment / 4 * TILE_N * LINE_BYTES + fragment % 4 * 32) / 16);
            }
            wgmma_commit();
            wgmma_wait<BATCHES_RUNNING>();
            if (first == 0 && step > 0)
                release(previous);
        }
        previous = ring.empty();
        ring.advance();
    }
    wgmma_wait<0>();
    pin(sums);
    release(previous);
}
