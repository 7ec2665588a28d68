// Gates whose weights are a half of gates and a half of ups, each of whole panels. A tile takes a panel from
// each half in turn, and two teams share each such pair. The lower 16 lanes of a warp decode 8 rows of gates,
// and the upper 16 the same rows of ups, so one shuffle brings them together. Defines: BLOCK_BYTES, PANELS.
#pragma once
#include "kernels/common/gate.cuh"
#include "kernels/families/quantized/block.cuh"

// Where the tiles' `panel`-th panel is stored, in weights of `rows`.
INLINE u32 stored_panel(u32 panel, u32 rows)
{
    return HALVED ? panel / 2 + panel % 2 * (rows / (2 * PANEL_ROWS)) : panel;
}

// The first that this thread decodes, within the tile.
INLINE u32 own_panel(u32 team)
{
    return HALVED ? team / 2 * 2 + threadIdx.x / 16 % 2 : team * PANELS;
}

// Of that panel's block, in bytes from a stage's first.
INLINE u32 own_block_offset(u32 team)
{
    return own_panel(team) * BLOCK_BYTES;
}

// Which of that block's 128 shares it decodes.
INLINE u32 own_share()
{
    return HALVED ? threadIdx.x / 32 % 8 * 16 + threadIdx.x % 16 : threadIdx.x % 128;
}

// For ldmatrix, a lane names a row that other lanes receive. Of each eight, four name gates and four ups.
INLINE void load_halved_byte_codes(u32 own_block, u32 share, u32 *words)
{
    const u32 lane = threadIdx.x % 32, block = own_block + (lane / 4 % 2 - lane / 16) * BLOCK_BYTES;
    load_byte_codes(block, share / 32 * 32 + lane / 8 * 8 + share / 16 % 2 * 4 + lane % 4, words);
}

// The first of a lane's two rows of the weights, in a fragment that starts at the tiles' row `first`.
INLINE int own_row(int first, int rows)
{
    const int lane = threadIdx.x % 32;
    return HALVED ? first / 2 + lane % 16 / 4 * 2 + lane / 16 * (rows / 2) : first + lane / 4 * 2;
}

// Lanes with gates finish the first of their two rows, and lanes with ups the second.
template <int count>
INLINE void store_halves(const epilogue_params &p, const f32 *values, u32 batch, int row, int column)
{
    const bool has_ups = threadIdx.x / 16 % 2;
    row += has_ups ? 1 - p.rows / 2 : 0;
#pragma unroll
    for (int i = 0; i < 2 * count; i++) {
        const f32 upper = values[i / 2 * 4 + i % 2], lower = values[i / 2 * 4 + i % 2 + 2];
        const f32 got = __shfl_xor_sync(WHOLE_WARP, has_ups ? upper : lower, 16);
        const f32 result = apply_gate(has_ups ? got : upper, has_ups ? lower : got);
        if (row < p.rows / 2 && column + i / 2 * 8 + i % 2 < p.columns)
            global(element<OUTPUT>(p.out, batch, row, column + i / 2 * 8 + i % 2)) = narrow<OUTPUT>(result);
    }
}
