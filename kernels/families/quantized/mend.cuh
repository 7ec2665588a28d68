// Does again the sums that mma_step.cuh left infinite or NaN. It scales after it adds, so codes times a huge
// bf16 may overflow where weights times it would not. And it adds offsets apart, so an infinite activation
// meets itself with both signs. Here each weight is formed in f32 first. Finite sums keep their bits.
#pragma once
#include "kernels/families/quantized/mma_step.cuh"
#include "kernels/families/quantized/results.cuh"

constexpr bool MENDS = WIDENS && (HAS_OFFSETS || TO_BF16);

// Adds this lane's terms of one step, for its two rows. `y` is the step's first input, and `left` exist.
INLINE void add_step(Strip &strip, const STORED *y, int left, f32 (&dots)[2])
{
#pragma unroll
    for (int fragment = 0; fragment < STEP_FRAGMENTS; fragment++) {
        u32 numbers[4];
        strip.decode(fragment, numbers);
#pragma unroll
        for (int i = 0; i < 8; i++) {
            const int row = i % 2, upper = i / 4, odd = i / 2 % 2;
            const int input = 16 * fragment + 8 * upper + threadIdx.x % 4 * 2 + odd;
            f32 offset = HAS_OFFSETS ? strip.stored_value(SHIFTS_START, 16 * fragment / GROUP, row) : 0;
            if (HAS_OFFSETS && SCALES == ScaleKind::two_level)
                offset = multiply(offset, strip.factor(SHIFTS_START, row));
            const f32 weight =
                multiply_add(half_of<STORED>(numbers[row + 2 * upper], odd), strip.scale[row], offset);
            if (input < left)
                dots[row] = multiply_add(weight, widen(y[input]), dots[row]);
        }
    }
}

// One column's sums with this lane's two rows of a panel, over the steps of the tile that this block has.
INLINE void sum_column(const gemm_params &p, const Tiles &tiles, u32 panel, int column, f32 (&dots)[2])
{
    const u8 *block = tiles.find(p.x, p.x_rows, panel);
    const STORED *y = reinterpret_cast<const STORED *>(p.y.address) +
                      tiles.now.batch * p.y_batch_step * p.y.batch_stride + column * p.y.row_stride;
    dots[0] = dots[1] = 0;
#pragma unroll 1
    for (u32 step = tiles.now.step_begin; step < tiles.now.step_end; step++, block += BLOCK_BYTES) {
        Strip strip;
        strip.fetch(block, own_share());
        f32 parts[2] = {};
        add_step(strip, y + step * TILE_K, p.k - int(step) * TILE_K, parts);
#pragma unroll
        for (int row = 0; row < 2; row++) {
            parts[row] = add(parts[row], __shfl_xor_sync(WHOLE_WARP, parts[row], 1));
            dots[row] = add(dots[row], add(parts[row], __shfl_xor_sync(WHOLE_WARP, parts[row], 2)));
        }
        if (__all_sync(WHOLE_WARP, is_nan(dots[0]) && is_nan(dots[1]))) // so a row of NaN costs one step
            return;
    }
}

// For a whole warp, before any parts of the tile are added.
INLINE void mend_sums(const sm90_params &p, const Tiles &tiles, int warp, f32 (&sums)[SUMS])
{
    if constexpr (MENDS) {
        f32 total = 0;
#pragma unroll
        for (int i = 0; i < SUMS; i++)
            total = add(total, sums[i]);
        if (__builtin_expect(__all_sync(WHOLE_WARP, is_finite(total)), 1))
            return;
        // Columns beyond the last were not loaded, and may hold anything.
        const int first = int(tiles.now.column) * COLUMN_ROWS;
        const int columns = min(TILE_N, bounded(p.gemm.epilogue, tiles).columns - first);
#pragma unroll 1
        for (int turn = 0; turn < PANELS * columns; turn++) {
            const int panel = turn % PANELS, column = turn / PANELS;
            const auto is_unfit = [&](int i) {
                return i / PANEL_SUMS == panel && !is_finite(sums[i]) &&
                       i % PANEL_SUMS / 4 * 8 + threadIdx.x % 4 * 2 + i % 2 == column;
            };
            bool unfit = false;
#pragma unroll
            for (int i = 0; i < SUMS; i++)
                unfit |= is_unfit(i);
            if (!__any_sync(WHOLE_WARP, unfit))
                continue;
            f32 dots[2];
            sum_column(p.gemm, tiles, tiles.now.row * TILE_PANELS + own_panel(warp / 4) + panel,
                       first + column, dots);
#pragma unroll
            for (int i = 0; i < SUMS; i++)
                sums[i] = is_unfit(i) ? dots[i / 2 % 2] : sums[i];
        }
    }
}
