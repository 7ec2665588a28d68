// Applies a gate to a warp's sums. Tiles count gate and up columns together, and so are twice as wide as
// their results. Where the weights are two halves, a kernel loads half of a tile from each, which puts a
// gate and its up in the same lane. Interleaved weights are loaded as they lie, and lanes trade values
// instead.
#pragma once
#include "kernels/common/direct.cuh"
#include "kernels/common/gate.cuh"

template <int count>
INLINE void combine_at(const epilogue_params &p, const Sum *sums, Value *values, Place at)
{
    combine_fragments<count>(p, sums, values, at, FragmentTerms<count>::load(p, at));
}

template <int count>
INLINE void gate_halves(const epilogue_params &p, const Sum *sums, Value *values, Place gates, Place ups)
{
    Value up_values[4 * count];
    combine_at<count>(p, sums, values, gates);
    combine_at<count>(p, sums + 4 * count, up_values, ups);
#pragma unroll
    for (int i = 0; i < 4 * count; i++)
        values[i] = apply_gate(values[i], up_values[i]);
}

// From 2 * count fragments of sums whose columns are the weights', to `count` fragments of results.
template <int count>
INLINE void gate_columns(const epilogue_params &p, const Sum *sums, Value *values, Place at)
{
    if constexpr (HALVED) {
        gate_halves<count>(p, sums, values, {at.batch, at.row, at.column / 2},
                           {at.batch, at.row, (at.column + p.columns) / 2});
    } else {
        Value pairs[8 * count];
        combine_at<2 * count>(p, sums, pairs, at);
        // A lane has one result from each of two fragments, and needs two neighbours from one of them.
        const int lane = threadIdx.x % 32, source = lane & ~3 | (lane & 1) * 2 | (lane & 2) / 2;
#pragma unroll
        for (int i = 0; i < 2 * count; i++) {
            const Value *own = pairs + i / 2 * 8 + i % 2 * 2;
            const Value left = apply_gate(own[0], own[1]), right = apply_gate(own[4], own[5]);
            const Value one = __shfl_sync(WHOLE_WARP, lane & 1 ? right : left, source);
            const Value other = __shfl_sync(WHOLE_WARP, lane & 1 ? left : right, source ^ 1);
            values[2 * i] = lane & 2 ? other : one;
            values[2 * i + 1] = lane & 2 ? one : other;
        }
    }
}

// For a swapped sm90 kernel, whose tile of 128 rows is a band of gates and then a band of ups.
template <int count> INLINE void store_gated_bands(epilogue_params p, const Sum *sums, Place at)
{
    Value values[4 * count];
    at.row = at.row / 128 * 64 + at.row % 64;
    gate_halves<count>(p, sums, values, at, {at.batch, at.row + p.rows / 2, at.column});
    p.rows /= 2;
    store_singly<count>(p, values, at);
}

// For a swapped kernel, in which rows alternate. Lanes of even rows finish the upper 8 rows of a fragment,
// and lanes of odd rows the lower 8.
template <int count> INLINE void store_gated_rows(const epilogue_params &p, const Sum *sums, Place at)
{
    Value values[4 * count];
    combine_at<count>(p, sums, values, at);
    const int lane = threadIdx.x % 32, odd = lane / 4 % 2, row = at.row / 2 + lane / 8 + 4 * odd;
#pragma unroll
    for (int i = 0; i < 2 * count; i++) {
        const Value upper = values[i / 2 * 4 + i % 2], lower = values[i / 2 * 4 + i % 2 + 2];
        const Value got = __shfl_xor_sync(WHOLE_WARP, odd ? upper : lower, 4);
        const Value result = apply_gate(odd ? got : upper, odd ? lower : got);
        const int column = at.column + i / 2 * 8 + lane % 4 * 2 + i % 2;
        if (row < p.rows / 2 && column < p.columns)
            global(element<OUTPUT>(p.out, at.batch, row, column)) = narrow<OUTPUT>(result);
    }
}
