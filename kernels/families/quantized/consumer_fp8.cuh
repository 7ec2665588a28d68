// A warpgroup of quant90.cu for block-scaled fp8. Both operands are packed blocks of e4m3, whose inputs are
// shuffled alike. X has a scale for each row, and Y one for each block.
//
// The tensor cores sum one step of a chunk of the tile's columns. Those sums are scaled and added to the
// tile's while the other warpgroup multiplies. Defines: CHUNK_N, SCALES_START.
#pragma once
#include "kernels/families/quantized/parts.cuh"
#include "kernels/families/quantized/ring.cuh"

constexpr int BLOCK_SUMS = PANEL_ROWS / 2, CHUNK_PANELS = CHUNK_N / PANEL_ROWS;

template <class T> INLINE T load_shared(u32 address)
{
    return *static_cast<const T *>(__cvta_shared_to_generic(address));
}

// Without a swizzle, a descriptor gives the ways to the next matrix along k, and to the next 8 rows.
INLINE u64 describe_codes(u32 address)
{
    return u64(BAND_BYTES / 16) << 32 | MATRIX_BYTES / 16 << 16 | (address & 0x3ffff) / 16;
}

INLINE void multiply_tile(Ring &ring, int warp, u32 steps, f32 (&sums)[SUMS])
{
    f32 fresh[CHUNK_N / 2];
#pragma unroll 1
    for (u32 step = 0; step < steps; step++, ring.advance()) {
        const u32 x_block = ring.x() + warp / 4 * BLOCK_BYTES;
        const u64 x = describe_codes(x_block), y = describe_codes(ring.y());
        barrier_wait(ring.full(), ring.parity);
        const float2 x_scales = load_shared<float2>(x_block + SCALES_START + threadIdx.x % 128 / 4 * 8);
        f32 scales[Y_PANELS][2];
#pragma unroll
        for (int panel = 0; panel < Y_PANELS; panel++) {
            const f32 y_scale = load_shared<f32>(ring.y() + y_scale_place(panel));
            scales[panel][0] = multiply(x_scales.x, y_scale),
            scales[panel][1] = multiply(x_scales.y, y_scale);
        }
#pragma unroll
        for (int first = 0; first < Y_PANELS; first += CHUNK_PANELS) {
            pin(fresh);
            wgmma_begin();
#pragma unroll
            for (int i = 0; i < STEP_FRAGMENTS; i += 2)
                wgmma(fresh, x + i * MATRIX_BYTES / 16, y + (first * Y_CODE_BYTES + i * MATRIX_BYTES) / 16,
                      i);
            wgmma_commit();
            wgmma_wait<0>();
            pin(fresh);
#pragma unroll
            for (int i = 0; i < CHUNK_N / 2; i++)
                sums[first * BLOCK_SUMS + i] = multiply_add(
                    fresh[i], scales[first + i / BLOCK_SUMS][i / 2 % 2], sums[first * BLOCK_SUMS + i]);
        }
        pin(sums); // the scales have been used, so the arrival cannot overtake their loads
        release(ring.empty());
    }
}

struct alignas(4 * sizeof(OUTPUT)) FourResults {
    Pair<OUTPUT> first, second;
};

// Packing put rows 2r and 2r + 1 of both operands at r and r + 8. So of 16 x 16 results a lane holds two
// neighbouring rows and four neighbouring columns.
INLINE void store_square(const epilogue_params &p, const f32 *sums, Place at, const Terms (&of_row)[2],
                         bool whole)
{
    f32 values[2][4];
#pragma unroll
    for (int across = 0; across < 4; across++) {
        const Terms of_column = widen_terms(load_terms<false>(p, at.batch, at.column + across));
#pragma unroll
        for (int down = 0; down < 2; down++) {
            Addend c{};
            if (ADDS_C && at.row + down < p.rows && at.column + across < p.columns)
                c = global(element<Addend>(p.c, at.batch, at.row + down, at.column + across));
            const f32 sum = sums[across % 2 * 4 + 2 * down + across / 2];
            values[down][across] = activate(combine(p, sum, c, of_row[down], of_column));
        }
    }
#pragma unroll
    for (int down = 0; down < 2; down++) {
        OUTPUT *first = element<OUTPUT>(p.out, at.batch, at.row + down, 0);
        const f32 *v = values[down];
        if (whole)
            global(reinterpret_cast<FourResults *>(first + at.column)) = {narrow_both(v[0], v[1]),
                                                                          narrow_both(v[2], v[3])};
#pragma unroll
        for (int across = 0; across < 4 && !whole; across++)
            if (at.row + down < p.rows && at.column + across < p.columns)
                global(first + (at.column + across) * p.out.column_stride) = narrow<OUTPUT>(v[across]);
    }
}

// `count` squares side by side, from a warp's `first`.
template <int count>
INLINE void store_squares(const epilogue_params &p, const work &work, int warp, int first, const f32 *sums)
{
    const Place corner = {work.output, int(work.row) * TILE_M + 16 * warp,
                          int(work.column) * TILE_N + 16 * first};
    const int row = corner.row + threadIdx.x % 32 / 4 * 2, column = corner.column + threadIdx.x % 4 * 4;
    const Terms of_row[2] = {widen_terms(load_terms<true>(p, work.output, row)),
                             widen_terms(load_terms<true>(p, work.output, row + 1))};
    const bool whole = takes_vectors(p, corner, 16, 16 * count, sizeof(FourResults));
#pragma unroll
    for (int i = 0; i < count; i++)
        store_square(p, sums + 8 * i, {work.output, row, column + 16 * i}, of_row, whole);
}

// What split-K adds and stores at a time: a square.
constexpr int PIECE_FRAGMENTS = 2;

INLINE void store_piece(const epilogue_params &p, const work &work, int warp, int fragment, const f32 *sums)
{
    store_squares<1>(p, work, warp, fragment / 2, sums);
}

INLINE void store_tile(const epilogue_params &p, const Tiles &tiles, int warp, const f32 *sums)
{
    store_squares<TILE_N / 16>(p, tiles.now, warp, 0, sums);
}
