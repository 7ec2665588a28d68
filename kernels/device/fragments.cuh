// The epilogue over tensor-core accumulators. Both mma.sync and wgmma leave a warp's 16 x 8 results as four
// registers a lane: rows lane / 4 and lane / 4 + 8, columns 2 * (lane % 4) and the next.
#pragma once
#include "epilogue.cuh"

// A split cf32 product is a real one whose pairs of columns are complex numbers.
constexpr bool PAIRED = is_same<SUM, cf32>;
template <class T> struct Unpaired {
    using Type = T;
};
template <> struct Unpaired<cf32> {
    using Type = f32;
};
using Sum = Unpaired<SUM>::Type;
using Value = Unpaired<VALUE>::Type;
using Output = Unpaired<OUTPUT>::Type;

// The corner of a warp's fragment, in the columns that the tensor cores see.
struct Place {
    u32 batch;
    int row, column;
};

INLINE Terms terms_of_lane(Terms terms, int lane)
{
    if constexpr (SCALED)
        terms.scale = __shfl_sync(WHOLE_WARP, terms.scale, lane);
#if defined BIAS_TYPE && !SWAPPED
    u32 words[sizeof terms.bias / 4];
    memcpy(words, &terms.bias, sizeof words);
#pragma unroll
    for (u32 &word : words)
        word = __shfl_sync(WHOLE_WARP, word, lane);
    memcpy(&terms.bias, words, sizeof words);
#endif
    return terms;
}

// Brings the bias of a tile's columns into L1 while the tile is being multiplied.
INLINE void prefetch_bias(const epilogue_params &p, Place at)
{
#if defined BIAS_TYPE && !SWAPPED
    const int column = min(at.column / (PAIRED ? 2 : 1) + int(threadIdx.x % 32 * 8), p.columns - 1);
    asm volatile("prefetch.global.L1 [%0];" ::"l"(element<BIAS_TYPE>(p.bias, at.batch, 0, column)));
#endif
}

constexpr int PER_LANE = PAIRED ? 1 : 2, ACROSS = 4 * PER_LANE; // results in a row of a fragment

// A lane's elements of C in one row of a fragment.
struct alignas(PER_LANE * sizeof(Addend) < 16 ? PER_LANE * sizeof(Addend) : 16) Addends {
    Addend at[PER_LANE];
};

// Brings the C of a warp's 16 rows into L2, shortly before it is needed.
template <int columns> INLINE void prefetch_c(const epilogue_params &p, Place at)
{
    constexpr int PER_LINE = 128 / sizeof(Addend),
                  LINES = (columns / (PAIRED ? 2 : 1) + PER_LINE - 1) / PER_LINE;
    const int lane = threadIdx.x % 32, row = min(at.row + lane / 2, p.rows - 1);
#pragma unroll 1
    for (int line = lane % 2; line < LINES; line += 2) {
        const int column = min(at.column / (PAIRED ? 2 : 1) + line * PER_LINE, p.columns - 1);
        asm volatile("prefetch.global.L2 [%0];" ::"l"(element<Addend>(p.c, at.batch, row, column)));
    }
}

// Of `count` fragments from column `first`. Past an edge it reads the edge, for results that are not stored.
template <int count> INLINE void load_c(const epilogue_params &p, Addends (&c)[count][2], Place at, int first)
{
    const int lane = threadIdx.x % 32, column = first + lane % 4 * PER_LANE;
    const Addend *rows[2];
#pragma unroll
    for (int half = 0; half < 2; half++)
        rows[half] = element<Addend>(p.c, at.batch, min(at.row + lane / 4 + 8 * half, p.rows - 1), 0);
    const u64 offsets = p.c.address | (p.c.row_stride | p.c.batch_stride) * sizeof(Addend);
    if (p.c.column_stride == 1 && offsets % alignof(Addends) == 0 && first + count * ACROSS <= p.columns) {
#pragma unroll
        for (int i = 0; i < 2 * count; i++)
            c[i / 2][i % 2] = global(reinterpret_cast<const Addends *>(rows[i % 2] + column) + i / 2 * 4);
    } else {
#pragma unroll
        for (int i = 0; i < count * PER_LANE; i++) {
            const s64 offset =
                min(column + i / PER_LANE * ACROSS + i % PER_LANE, p.columns - 1) * p.c.column_stride;
#pragma unroll
            for (int half = 0; half < 2; half++)
                c[i / PER_LANE][half].at[i % PER_LANE] = global(rows[half] + offset);
        }
    }
}

// Fragments whose C is loaded at once: the most that divide `count` and that about 16 registers hold.
INLINE constexpr int loaded_together(int count)
{
    int together = sizeof(Addend) <= 4 ? 4 : sizeof(Addends) <= 16 ? 2 : 1;
    while (count % together)
        together--;
    return together;
}

// For a whole warp: 16 rows by 8 * count columns. Each lane loads the terms of every 32nd column for all.
template <int count, class S, class V>
INLINE void finish_fragments(const epilogue_params &p, const S *sums, V *values, Place at)
{
    constexpr int TOGETHER = loaded_together(count);
    const int lane = threadIdx.x % 32, row = at.row + lane / 4, first = at.column / (PAIRED ? 2 : 1);
    const Terms of_rows[2] = {load_terms<true>(p, at.batch, row), load_terms<true>(p, at.batch, row + 8)};
    Terms of_columns[(count * ACROSS + 31) / 32];
#pragma unroll
    for (int i = 0; i < (count * ACROSS + 31) / 32; i++)
        of_columns[i] = load_terms<false>(p, at.batch, first + 32 * i + lane);
    Addends c[TOGETHER][2] = {};
#pragma unroll
    for (int i = 0; i < count * PER_LANE; i++) {
        const int fragment = i / PER_LANE, column = fragment * ACROSS + lane % 4 * PER_LANE + i % PER_LANE;
        if (ADDS_C && i % (TOGETHER * PER_LANE) == 0)
            load_c(p, c, at, first + fragment * ACROSS);
        const Terms of_column = terms_of_lane(of_columns[fragment * ACROSS / 32], column % 32);
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const int j = 4 * fragment + 2 * half + i % PER_LANE;
            const Addend addend = c[fragment % TOGETHER][half].at[i % PER_LANE];
            if constexpr (PAIRED && is_same<S, f32>) {
                const auto value =
                    finish(p, Complex<S>{sums[j], sums[j + 1]}, addend, of_rows[half], of_column);
                values[j] = value.re, values[j + 1] = value.im;
            } else {
                values[j] = finish(p, sums[j], addend, of_rows[half], of_column);
            }
        }
    }
}

// Two neighbouring results, as one store can move them.
template <class T> struct alignas(sizeof(T) < 8 ? 2 * sizeof(T) : 16) Pair {
    T first, second;
};

template <class V> INLINE Pair<Output> narrow_both(V first, V second)
{
    if constexpr (sizeof(Output) < 4) {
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
    const u64 offsets = p.out.address | (p.out.row_stride | p.out.batch_stride) * sizeof(OUTPUT);
    return p.out.column_stride == 1 && offsets % alignment == 0 && corner.row + rows <= p.rows &&
           (corner.column + columns) / (PAIRED ? 2 : 1) <= p.columns;
}

// Straight from registers to any strides.
template <bool by_pairs, class V>
INLINE void store_fragment(const epilogue_params &p, const V *values, Place at)
{
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int half = 0; half < 2; half++) {
        const int row = at.row + lane / 4 + 8 * half, column = at.column + lane % 4 * 2;
        const V first = values[2 * half], second = values[2 * half + 1];
        if constexpr (by_pairs) {
            Output *to = reinterpret_cast<Output *>(element<OUTPUT>(p.out, at.batch, row, 0)) + column;
            global(reinterpret_cast<Pair<Output> *>(to)) = narrow_both(first, second);
        } else if constexpr (PAIRED && is_same<V, f32>) {
            store(p, Complex<V>{first, second}, at.batch, row, column / 2);
        } else {
            store(p, first, at.batch, row, column);
            store(p, second, at.batch, row, column + 1);
        }
    }
}

// Four fragments of 16-bit results. The four lanes of a row trade words until each holds one fragment's 16
// bytes, since a fragment alone fills only half a sector.
template <class V> INLINE void store_four_fragments(const epilogue_params &p, const V *values, Place at)
{
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int half = 0; half < 2; half++) {
        u32 words[4];
#pragma unroll
        for (int i = 0; i < 4; i++)
            words[i] = narrow_pair<Output>(values[4 * i + 2 * half], values[4 * i + 2 * half + 1]);
#pragma unroll
        for (int trade = 0; trade < 4; trade++) {
            const int distance = 1 + trade / 2, low = trade % 2 * (3 - distance), high = low + distance;
            const u32 got = __shfl_xor_sync(WHOLE_WARP, lane & distance ? words[low] : words[high], distance);
            words[low] = lane & distance ? got : words[low];
            words[high] = lane & distance ? words[high] : got;
        }
        OUTPUT *to =
            element<OUTPUT>(p.out, at.batch, at.row + lane / 4 + 8 * half, 0) + at.column + lane % 4 * 8;
        global(reinterpret_cast<uint4 *>(to)) = {words[0], words[1], words[2], words[3]};
    }
}

// A warp's 16 rows by 8 * count columns.
template <int count> INLINE void store_fragments(const epilogue_params &p, const Sum *sums, Place at)
{
    // C is read before D is written: they may be one matrix, so loads cannot pass stores.
    Value values[4 * count];
    finish_fragments<count>(p, sums, values, at);
    constexpr bool BY_FOURS = sizeof(Output) == 2 && count % 4 == 0;
    if (takes_vectors(p, at, 16, 8 * count, BY_FOURS ? 16 : alignof(Pair<Output>))) {
#pragma unroll
        for (int i = 0; i < count; i += BY_FOURS ? 4 : 1) {
            if constexpr (BY_FOURS)
                store_four_fragments(p, values + 4 * i, {at.batch, at.row, at.column + 8 * i});
            else
                store_fragment<true>(p, values + 4 * i, {at.batch, at.row, at.column + 8 * i});
        }
    } else {
#pragma unroll
        for (int i = 0; i < count; i++)
            store_fragment<false>(p, values + 4 * i, {at.batch, at.row, at.column + 8 * i});
    }
}
