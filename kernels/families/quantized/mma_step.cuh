// A warp multiplies its rows of one stage by mma.sync.
//
// With WIDENS, the tensor cores take the codes' exact numbers, and each group's sums are scaled in f32. That
// is one multiply-add for each sum, and not two instructions or more for each weight, so it pays while the
// tile is narrow. A group's offset then adds its product with the sum of the group's activations.
#pragma once
#include "kernels/common/mma.cuh"
#include "kernels/families/quantized/decode.cuh"
#include "kernels/families/quantized/walk.cuh"

// Fragments whose sums are scaled together, and those that are decoded together.
constexpr int SPAN = !WIDENS ? 2 : GROUP < 64 ? GROUP / 16 : 4, DECODED = SPAN < 2 ? 2 : SPAN;
constexpr bool ADDS_OFFSETS = WIDENS && HAS_OFFSETS;
static_assert(!ADDS_OFFSETS || GROUP == 32, "the four lanes of a row each hold one group's offset");

// What a lane keeps for all steps. The shuffles hide where the values came from, or ptxas would work them out
// again in every step.
struct Lane {
    u32 thread;  // within the four warps of a panel
    u32 x;       // where its team's blocks lie in a stage
    u32 y[2];    // its line of Y, and its chunk of the line's first and second halves
    u32 ones[4]; // second operands, with ones in column 2 * group

    INLINE u32 kept(u32 value)
    {
        return __shfl_sync(WHOLE_WARP, value, threadIdx.x % 32);
    }

    METHOD Lane() : thread(kept(own_share())), x(kept(own_block_offset(threadIdx.x / 128)))
    {
        const u32 lane = threadIdx.x % 32;
#pragma unroll
        for (int i = 0; i < 2; i++)
            y[i] = kept(lane % 8 * LINE_BYTES + 16 * ((4 * i + lane / 8 ^ lane) % 8));
#pragma unroll
        for (int i = 0; i < 4 && ADDS_OFFSETS; i++)
            ones[i] = kept(lane / 4 == 2 * i ? both(TO_BF16 ? 0x3f80 : 0x3c00) : 0);
    }

    // Eight rows of Y, for fragments `first` and `first + 1` of k.
    METHOD void load_y(u32 stage, int column, int first, u32 *words) const
    {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                     : "r"(stage + y[first / 2 % 2] + (first / 4 * TILE_N + 8 * column) * LINE_BYTES)
                     : "memory");
    }
};

// Offsets and totals already lie as the operands of a tf32 multiply. Its k is the four groups twice over, for
// two parts of each total, which hold 22 bits. A stored offset has no more than the 11 of one part.
INLINE void add_offsets(f32 *own, const Strip &strip, f32 total)
{
    const u32 even = __float_as_uint(strip.own_offsets[0][0]), odd = __float_as_uint(strip.own_offsets[0][1]);
    const u32 high = __float_as_uint(total) & 0xffffe000;
    const u32 x[4] = {even, odd, even, odd}, y[2] = {high, __float_as_uint(total - __uint_as_float(high))};
    f32 fresh[4] = {}, *sums = SCALES == ScaleKind::two_level ? fresh : own;
    MMA_SYNC("m16n8k8.row.col.f32.tf32.tf32.f32", "+f");
#pragma unroll
    for (int i = 0; i < 4 && SCALES == ScaleKind::two_level; i++)
        own[i] = multiply_add(fresh[i], strip.factor(SHIFTS_START, i / 2), own[i]);
}

INLINE void multiply_step(const Lane &lane, u32 x_stage, u32 y_stage, f32 (&sums)[SUMS])
{
    Strip strips[PANELS];
    // With Y as the first operand, totals 0 and 2 add up to the sum of group lane % 4 in row lane / 4 of Y.
    f32 totals[PANEL_FRAGMENTS][4] = {};
#pragma unroll
    for (int i = 0; i < PANELS; i++)
        strips[i].load(x_stage + lane.x + i * BLOCK_BYTES, lane.thread);
#pragma unroll
    for (int first = 0; first < STEP_FRAGMENTS; first += DECODED) {
        u32 x[PANELS][DECODED][4];
        f32 scales[PANELS][DECODED][2];
#pragma unroll
        for (int i = 0; i < DECODED * PANELS; i++) {
            strips[i % PANELS].decode(first + i / PANELS, x[i % PANELS][i / PANELS]);
            if (WIDENS)
                memcpy(scales[i % PANELS][i / PANELS], strips[i % PANELS].scale, sizeof(f32[2]));
        }
#pragma unroll
        for (int column = 0; column < PANEL_FRAGMENTS; column++) {
            u32 y[2 * DECODED];
#pragma unroll
            for (int i = 0; i < DECODED; i += 2)
                lane.load_y(y_stage, column, first + i, y + 2 * i);
            if constexpr (ADDS_OFFSETS) {
                const u32 ones[2] = {lane.ones[first / 2], lane.ones[first / 2]};
                mma(totals[column], y, ones);
            }
#pragma unroll
            for (int span = 0; span < PANELS * DECODED / SPAN; span++) {
                const int panel = span % PANELS, begin = span / PANELS * SPAN;
                f32 *own = sums + panel * PANEL_SUMS + 4 * column, fresh[4] = {};
#pragma unroll
                for (int i = begin; i < begin + SPAN; i++)
                    mma(WIDENS ? fresh : own, x[panel][i], y + 2 * i);
#pragma unroll
                for (int i = 0; i < 4 && WIDENS; i++)
                    own[i] = multiply_add(fresh[i], scales[panel][begin][i / 2], own[i]);
            }
        }
    }
    if constexpr (ADDS_OFFSETS) {
#pragma unroll
        for (int i = 0; i < PANELS * PANEL_FRAGMENTS; i++)
            add_offsets(sums + 4 * i, strips[i / PANEL_FRAGMENTS],
                        add(totals[i % PANEL_FRAGMENTS][0], totals[i % PANEL_FRAGMENTS][2]));
    }
}
