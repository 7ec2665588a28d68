// The epilogue of sm80.cu's gated kernels, for a warp's 16 rows by 8 * count columns of sums.
#pragma once
#include "kernels/common/gated_fragments.cuh"

// A fragment of a HalvedTile's rows has 8 gates above their 8 ups.
template <int count> INLINE void store_gated_halves(const epilogue_params &p, const Sum *sums, Place at)
{
    const int lane = threadIdx.x % 32, row = at.row / 2 + lane / 4;
    FragmentTerms<count> terms = {};
#pragma unroll
    for (int half = 0; half < 2; half++)
        terms.of_rows[half] = load_terms<true>(p, at.batch, row + half * (p.rows / 2));
    Value values[4 * count];
    combine_fragments<count>(p, sums, values, at, terms);
#pragma unroll
    for (int i = 0; i < 2 * count; i++) {
        const Value *own = values + i / 2 * 4 + i % 2;
        const int column = at.column + i / 2 * 8 + lane % 4 * 2 + i % 2;
        if (row < p.rows / 2 && column < p.columns)
            global(element<OUTPUT>(p.out, at.batch, row, column)) =
                narrow<OUTPUT>(apply_gate(own[0], own[2]));
    }
}

template <int count> INLINE void store_gated(epilogue_params p, const Sum *sums, Place at)
{
    if constexpr (SWAPPED && HALVED) {
        store_gated_halves<count>(p, sums, at);
    } else if constexpr (SWAPPED) {
        store_gated_rows<count>(p, sums, at);
    } else {
        // A HalvedTile's fragments alternate, and gate_columns takes the gates first.
        Sum ordered[4 * count];
#pragma unroll
        for (int i = 0; i < 4 * count; i++)
            ordered[HALVED ? i / 4 % 2 * 2 * count + i / 8 * 4 + i % 4 : i] = sums[i];
        Value values[2 * count];
        gate_columns<count / 2>(p, ordered, values, at);
        at.column /= 2, p.columns /= 2;
        store_values<count / 2>(p, values, at);
    }
}
