// A warp of quant90.cu that scales its sums, and not its weights. It needs each group's sums soon after their
// multiplies, so it uses mma.sync.
#pragma once
#include "kernels/families/quantized/mend.cuh"
#include "kernels/families/quantized/ring.cuh"

INLINE void multiply_tile(Ring &ring, int, u32 steps, f32 (&sums)[SUMS])
{
    const Lane lane;
#pragma unroll 1
    for (u32 step = 0; step < steps; step++, ring.advance()) {
        barrier_wait(ring.full(), ring.parity);
        multiply_step(lane, ring.x(), ring.y(), sums);
        pin(sums); // every load has been used, so the arrival cannot overtake one
        __syncwarp();
        release(ring.empty());
    }
}
