// Stores fragments of results straight from registers, to any strides.
#pragma once
#include "kernels/common/fragments.cuh"

// Two neighbouring results, as one store can move them.
template <class T> struct alignas(sizeof(T) < 8 ? 2 * sizeof(T) : 16) Pair {
    T first, second;
};

template <class V> INLINE Pair<Output> narrow_both(V first, V second)
{
    if constexpr (sizeof(Output) < 4 && !RESIDUES) {
        const u32 bits = narrow_pair<Output>(first, second);
        Pair<Output> pair;
        memcpy(&pair, &bits, sizeof pair);
        return pair;
    } else {
        return {Output(first), Output(second)};
    }
}

// Whether a tile of this size is all inside Out, in contiguous rows that start at multiples of `alignment`.
INLINE bool takes_vectors(const epilogue_params &p, Place corner, int rows, int columns, int alignment)
{
    return has_aligned_rows<OUTPUT>(p.out, alignment) && corner.row + rows <= p.rows &&
           (corner.column + columns) / SUMS_PER_RESULT <= p.columns;
}

// A lane's first result, from which the others are at fixed distances.
INLINE OUTPUT *first_result(const epilogue_params &p, Place at)
{
    const int lane = threadIdx.x % 32;
    return element<OUTPUT>(p.out, at.batch, at.row + lane / 4, at.result_column() + lane % 4 * PER_LANE);
}

template <int count, class V> INLINE void store_singly(const epilogue_params &p, const V *values, Place at)
{
    const int lane = threadIdx.x % 32, rows = p.rows - at.row - lane / 4;
    const int columns = p.columns - at.result_column() - lane % 4 * PER_LANE;
    OUTPUT *first = first_result(p, at);
#pragma unroll
    for (int i = 0; i < 4 * count; i += SUMS_PER_RESULT) {
        const int row = i / 2 % 2 * 8, column = i / 4 * ACROSS + i % 2;
        OUTPUT result;
        if constexpr (PAIRED && is_same<V, f32>)
            result = narrow<OUTPUT>(Complex<V>{values[i], values[i + 1]});
        else
            result = narrow<OUTPUT>(values[i]);
        OUTPUT *to = first + row * p.out.row_stride + column * p.out.column_stride;
        if (row < rows && column < columns)
            global(to) = result;
    }
}

template <int count, class V> INLINE void store_pairs(const epilogue_params &p, const V *values, Place at)
{
    OUTPUT *first = first_result(p, at);
#pragma unroll
    for (int i = 0; i < 2 * count; i++)
        global(reinterpret_cast<Pair<Output> *>(first + i % 2 * 8 * p.out.row_stride + i / 2 * ACROSS)) =
            narrow_both(values[2 * i], values[2 * i + 1]);
}

// Of 16-bit results.
template <class V> INLINE void store_four_fragments(const epilogue_params &p, const V *values, Place at)
{
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int half = 0; half < 2; half++) {
        u32 words[4];
#pragma unroll
        for (int i = 0; i < 4; i++)
            words[i] = narrow_pair<Output>(values[4 * i + 2 * half], values[4 * i + 2 * half + 1]);
        trade_words(words);
        OUTPUT *to =
            element<OUTPUT>(p.out, at.batch, at.row + lane / 4 + 8 * half, 0) + at.column + lane % 4 * 8;
        global(reinterpret_cast<uint4 *>(to)) = {words[0], words[1], words[2], words[3]};
    }
}

// A warp's 16 rows by 8 * count columns.
template <int count> INLINE void store_values(const epilogue_params &p, const Value *values, Place at)
{
    constexpr bool BY_FOURS = sizeof(Output) == 2 && count % 4 == 0;
    if (!takes_vectors(p, at, 16, 8 * count, BY_FOURS ? 16 : alignof(Pair<Output>))) {
        store_singly<count>(p, values, at);
    } else if constexpr (BY_FOURS) {
#pragma unroll
        for (int i = 0; i < count; i += 4)
            store_four_fragments(p, values + 4 * i, {at.batch, at.row, at.column + 8 * i});
    } else {
        store_pairs<count>(p, values, at);
    }
}

template <int count> INLINE void store_fragments(const epilogue_params &p, const Sum *sums, Place at)
{
    // C is read before D is written: they may be one matrix, so loads cannot pass stores.
    Value values[4 * count];
    combine_fragments<count>(p, sums, values, at, FragmentTerms<count>::load(p, at));
    activate_all<4 * count>(values);
    store_values<count>(p, values, at);
}
