// From a warp's sums to Out, which is D transposed. Of each fragment of 16 rows by 8 columns a lane holds two
// neighbouring rows and two neighbouring columns.
#pragma once
#include "kernels/common/gate.cuh"
#include "kernels/families/quantized/parts.cuh"

// `count` fragments side by side, from `at`.
template <int count> INLINE void store_results(const epilogue_params &p, const f32 *sums, Place at)
{
    const int row = own_row(at.row, p.rows), column = at.column + threadIdx.x % 4 * 2;
    const Terms of_row[2] = {widen_terms(load_terms<true>(p, at.batch, row)),
                             widen_terms(load_terms<true>(p, at.batch, row + 1))};
    // C is read before D is written: they may be one matrix, so loads cannot pass stores.
    f32 values[4 * count];
#pragma unroll
    for (int i = 0; i < 4 * count; i++) {
        const int down = i / 2 % 2, across = column + i / 4 * 8 + i % 2;
        Addend c{};
        if (ADDS_C && row + down < p.rows && across < p.columns)
            c = global(element<Addend>(p.c, at.batch, row + down, across));
        values[i] = activate(
            combine(p, sums[i], c, of_row[down], widen_terms(load_terms<false>(p, at.batch, across))));
    }
    if constexpr (HALVED)
        return store_halves<count>(p, values, at.batch, row, column);
    if constexpr (INTERLEAVED) { // a lane's two rows are a gate and its up
#pragma unroll
        for (int i = 0; i < 2 * count; i++)
            if (row < p.rows && column + i / 2 * 8 + i % 2 < p.columns)
                global(element<OUTPUT>(p.out, at.batch, row / 2, column + i / 2 * 8 + i % 2)) =
                    narrow<OUTPUT>(apply_gate(values[i / 2 * 4 + i % 2], values[i / 2 * 4 + i % 2 + 2]));
        return;
    }
    OUTPUT *first = element<OUTPUT>(p.out, at.batch, row, column);
    const bool paired = p.out.row_stride == 1 && p.out.column_stride % 2 == 0 && row + 1 < p.rows &&
                        u64(first) % sizeof(Pair<OUTPUT>) == 0;
    if (paired) {
#pragma unroll
        for (int i = 0; i < 2 * count; i++)
            if (column + i / 2 * 8 + i % 2 < p.columns)
                global(reinterpret_cast<Pair<OUTPUT> *>(first + (i / 2 * 8 + i % 2) * p.out.column_stride)) =
                    narrow_both(values[i / 2 * 4 + i % 2], values[i / 2 * 4 + i % 2 + 2]);
    } else {
#pragma unroll
        for (int i = 0; i < 4 * count; i++)
            if (row + i / 2 % 2 < p.rows && column + i / 4 * 8 + i % 2 < p.columns)
                global(first + i / 2 % 2 * p.out.row_stride + (i / 4 * 8 + i % 2) * p.out.column_stride) =
                    narrow<OUTPUT>(values[i]);
    }
}

// Where a warp's `fragment`-th fragment lies, counting through its panels.
INLINE Place place_of(const work &work, int warp, int fragment)
{
    const int panel = warp / 4 * PANELS + fragment / PANEL_FRAGMENTS;
    return {work.output, int(work.row) * TILE_M + panel * PANEL_ROWS + warp % 4 * 16,
            int(work.column) * COLUMN_ROWS + fragment % PANEL_FRAGMENTS * 8};
}

// What split-K adds and stores at a time.
constexpr int PIECE_FRAGMENTS = 1;

INLINE void store_piece(const epilogue_params &p, const work &work, int warp, int fragment, const f32 *sums)
{
    store_results<1>(p, sums, place_of(work, warp, fragment));
}

INLINE void store_tile(const epilogue_params &whole, const Tiles &tiles, int warp, const f32 *sums)
{
    const epilogue_params &p = bounded(whole, tiles);
    constexpr int TOGETHER = PANEL_FRAGMENTS % 4 == 0 ? 4 : PANEL_FRAGMENTS % 2 == 0 ? 2 : 1;
#pragma unroll
    for (int i = 0; i < PANELS * PANEL_FRAGMENTS; i += TOGETHER)
        store_results<TOGETHER>(p, sums + 4 * i, place_of(tiles.now, warp, i));
}
