// What quant90.cu's producer and consumers share: the ring of stages. Its barriers follow the stages, first
// the full ones and then the empty. Defines: those of wgmma.cuh.
#pragma once
#include "kernels/families/quantized/walk.cuh"
#include "kernels/families/sm90/hopper.cuh"
#include "kernels/families/sm90/wgmma.cuh"

// One wgmma spans several panels of a packed Y, so their codes are adjacent in a stage. The first few scales
// of each block follow them.
constexpr int Y_CODE_BYTES = PANEL_ROWS * TILE_K, Y_SCALE_BYTES = 16;

INLINE constexpr int y_scale_place(int panel)
{
    return Y_PANELS * Y_CODE_BYTES + panel * Y_SCALE_BYTES;
}

struct Ring {
    u32 memory;
    u32 stage = 0, parity = 0;

    METHOD u32 full() const
    {
        return memory + STAGES_END + 8 * stage;
    }
    METHOD u32 empty() const
    {
        return full() + 8 * STAGES;
    }
    METHOD u32 mailbox() const // split-K's barrier
    {
        return memory + STAGES_END + 16 * STAGES;
    }
    METHOD u32 y() const
    {
        return memory + stage * Y_BYTES;
    }
    METHOD u32 x() const
    {
        return memory + X_START + stage * X_BYTES;
    }
    METHOD void advance()
    {
        if (++stage == STAGES)
            stage = 0, parity ^= 1;
    }
};

// Tells the blocks that feed this one that a warp has finished with a stage.
INLINE void release(u32 empty)
{
    if (CLUSTER_M == 1 && threadIdx.x % 32 == 0)
        barrier_arrive(empty);
    if (CLUSTER_M > 1 && threadIdx.x % 32 < CLUSTER_M)
        barrier_arrive_remote(in_block(empty, threadIdx.x % 32));
}
