// The epilogue over tensor-core accumulators. Both mma.sync and wgmma leave a warp's 16 x 8 results as four
// registers a lane: rows lane / 4 and lane / 4 + 8, columns 2 * (lane % 4) and the next.
#pragma once
#include "kernels/common/epilogue.cuh"
#include "kernels/common/residues.h"

// A split cf32 product is a real one whose pairs of columns are complex numbers.
constexpr bool PAIRED = is_same<SUM, cf32>;
constexpr int SUMS_PER_RESULT = PAIRED ? 2 : 1;
template <class T> using Unpaired = typename Either<is_same<T, cf32>, f32, T>::Type;
using Sum = Unpaired<SUM>;
using Value = Unpaired<VALUE>;
using Output = Unpaired<OUTPUT>;

// Adds one step's sums from the tensor cores in f32. Three bf16 parts carry a scale, which ends here.
template <class T> INLINE T promoted(T sum, T step)
{
#if PARTS == 3
    return multiply_add(step, 1 / (SPLIT_SCALE * SPLIT_SCALE), sum);
#else
    return add(sum, step);
#endif
}

// The corner of a warp's fragment, in the columns that the tensor cores see.
struct Place {
    u32 batch;
    int row, column;

    METHOD int result_column() const
    {
        return column / SUMS_PER_RESULT;
    }
};

// Whether rows of T are contiguous, and start at multiples of `alignment`.
template <class T> INLINE bool has_aligned_rows(const view &matrix, int alignment)
{
    const u64 offsets = matrix.address | (matrix.row_stride | matrix.batch_stride) * sizeof(T);
    return matrix.column_stride == 1 && offsets % alignment == 0;
}

INLINE Terms terms_of_lane(Terms terms, int lane)
{
    if constexpr (SCALED)
        terms.scale = __shfl_sync(WHOLE_WARP, terms.scale, lane);
    if constexpr (ADDS_BIAS && !SWAPPED) {
        u32 words[sizeof terms.bias / 4];
        memcpy(words, &terms.bias, sizeof words);
#pragma unroll
        for (u32 &word : words)
            word = __shfl_sync(WHOLE_WARP, word, lane);
        memcpy(&terms.bias, words, sizeof words);
    }
    return terms;
}

// Brings a tile's bias nearer while the tile is being multiplied.
INLINE void prefetch_bias(const epilogue_params &p, Place at)
{
    const int first = SWAPPED ? at.row : at.result_column();
    const int index = min(first + int(threadIdx.x % 32 * 8), (SWAPPED ? p.rows : p.columns) - 1);
    if (ADDS_BIAS)
        asm volatile("prefetch.global.L1 [%0];" ::"l"(
            element<Bias>(p.bias, at.batch, SWAPPED ? index : 0, SWAPPED ? 0 : index)));
}

constexpr int PER_LANE = PAIRED ? 1 : 2, ACROSS = 4 * PER_LANE; // results in a row of a fragment

// A lane's elements of C in one row of a fragment.
struct alignas(PER_LANE * sizeof(Addend) < 16 ? PER_LANE * sizeof(Addend) : 16) Addends {
    Addend at[PER_LANE];
};

// The four lanes of a row trade words, between holding a word of each of four fragments and holding one whole
// fragment of 16-bit elements. A fragment alone fills only half a sector.
INLINE void trade_words(u32 (&words)[4])
{
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int trade = 0; trade < 4; trade++) {
        const int distance = 1 + trade / 2, low = trade % 2 * (3 - distance), high = low + distance;
        const u32 got = __shfl_xor_sync(WHOLE_WARP, lane & distance ? words[low] : words[high], distance);
        words[low] = lane & distance ? got : words[low];
        words[high] = lane & distance ? words[high] : got;
    }
}

// Brings the C of a warp's 16 rows into L2, shortly before it is needed.
template <int columns> INLINE void prefetch_c(const epilogue_params &p, Place at)
{
    constexpr int PER_LINE = 128 / sizeof(Addend),
                  LINES = (columns / SUMS_PER_RESULT + PER_LINE - 1) / PER_LINE;
    const int lane = threadIdx.x % 32, row = min(at.row + lane / 2, p.rows - 1);
#pragma unroll 1
    for (int line = lane % 2; line < LINES; line += 2) {
        const int column = min(at.result_column() + line * PER_LINE, p.columns - 1);
        prefetch_line(element<Addend>(p.c, at.batch, row, column));
    }
}

// Of the `columns` that are left, which end with a whole vector.
template <bool by_fours, int count>
INLINE void load_row_of_c(Addends (&c)[count][2], int half, const Addend *row, int columns)
{
#pragma unroll
    for (int i = 0; i < count; i += by_fours ? 4 : 1) {
        if constexpr (by_fours) {
            uint4 whole = {};
            if (i * ACROSS < columns - int(threadIdx.x % 4 * ACROSS))
                whole = global(reinterpret_cast<const uint4 *>(row) + i + threadIdx.x % 4);
            u32 words[4] = {whole.x, whole.y, whole.z, whole.w};
            trade_words(words);
#pragma unroll
            for (int j = 0; j < 4; j++)
                memcpy(&c[i + j][half], words + j, 4);
        } else if (i * ACROSS < columns) {
            c[i][half] = global(reinterpret_cast<const Addends *>(row) + 4 * i + threadIdx.x % 4);
        }
    }
}

// Of `count` fragments from column `first`. Past an edge it reads the edge, or nothing, for results that are
// not stored.
template <int count> INLINE void load_c(const epilogue_params &p, Addends (&c)[count][2], Place at, int first)
{
    const int lane = threadIdx.x % 32, column = first + lane % 4 * PER_LANE;
    const Addend *rows[2];
#pragma unroll
    for (int half = 0; half < 2; half++)
        rows[half] = element<Addend>(p.c, at.batch, min(at.row + lane / 4 + 8 * half, p.rows - 1), 0);
    constexpr bool BY_FOURS = sizeof(Addend) == 2 && count % 4 == 0;
    if (has_aligned_rows<Addend>(p.c, BY_FOURS ? 16 : alignof(Addends)) &&
        (first + count * ACROSS <= p.columns || p.columns % ACROSS == 0)) {
#pragma unroll
        for (int half = 0; half < 2; half++)
            load_row_of_c<BY_FOURS>(c, half, rows[half] + first, p.columns - first);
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

// Fragments whose C is loaded at once: the most that divide `count` and that the spare registers hold.
INLINE constexpr int loaded_together(int count, int spare_registers)
{
    int together = spare_registers / (2 * PER_LANE * ((sizeof(Addend) + 3) / 4));
    while (count % together)
        together--;
    return together;
}

// For a warp's 16 rows by 8 * count columns. Each lane loads the terms of every 32nd column for all.
template <int count> struct FragmentTerms {
    static constexpr int GROUPS = (count * ACROSS + 31) / 32;
    StoredTerms of_rows[2], of_columns[GROUPS];

    INLINE FragmentTerms load(const epilogue_params &p, Place at)
    {
        const int lane = threadIdx.x % 32;
        FragmentTerms terms;
#pragma unroll
        for (int half = 0; half < 2; half++)
            terms.of_rows[half] = load_terms<true>(p, at.batch, at.row + lane / 4 + 8 * half);
#pragma unroll
        for (int i = 0; i < GROUPS; i++)
            terms.of_columns[i] = load_terms<false>(p, at.batch, at.result_column() + 32 * i + lane);
        return terms;
    }

    // Of this lane's i-th column. For a whole warp.
    METHOD Terms of_column(int i) const
    {
        const int first = i / PER_LANE * ACROSS + i % PER_LANE;
        return terms_of_lane(widen_terms(of_columns[first / 32]), first % 32 + threadIdx.x % 4 * PER_LANE);
    }
};

// For a whole warp: all of the epilogue but the activation.
template <int count, int spare_registers = 16, class S, class V, class T>
INLINE void combine_fragments(const epilogue_params &p, const S *sums, V *values, Place at, const T &terms)
{
    if constexpr (RESIDUES && is_same<S, s32>) {
        const modulus m = moduli[at.batch % p.moduli];
#pragma unroll
        for (int i = 0; i < 4 * count; i++)
            values[i] = sum_residue(m, sums[i]);
        return;
    }
    constexpr int TOGETHER = loaded_together(count, spare_registers);
    Addends c[TOGETHER][2] = {};
#pragma unroll
    for (int i = 0; i < count * PER_LANE; i++) {
        const int fragment = i / PER_LANE;
        if (ADDS_C && i % (TOGETHER * PER_LANE) == 0)
            load_c(p, c, at, at.result_column() + fragment * ACROSS);
        const Terms of_column = terms.of_column(i);
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const int j = 4 * fragment + 2 * half + i % PER_LANE;
            const Addend addend = c[fragment % TOGETHER][half].at[i % PER_LANE];
            const Terms of_row = widen_terms(terms.of_rows[half]);
            if constexpr (PAIRED && is_same<S, f32>) {
                const auto value = combine(p, Complex<S>{sums[j], sums[j + 1]}, addend, of_row, of_column);
                values[j] = value.re, values[j + 1] = value.im;
            } else {
                values[j] = combine(p, sums[j], addend, of_row, of_column);
            }
        }
    }
}

struct FourValues {
    Value at[4];
};

// erfcf, repeated for each accumulator, would need more registers than there are.
[[maybe_unused]] static __device__ __noinline__ FourValues activate_four(FourValues values)
{
    for (Value &value : values.at)
        value = activate(value);
    return values;
}

template <int count> INLINE void activate_all(Value *values)
{
    if constexpr (Activation::ACTIVATION == Activation::gelu && is_same<OUTPUT, f32>) {
#pragma unroll
        for (int i = 0; i < count; i += 4) {
            const FourValues four = activate_four({{values[i], values[i + 1], values[i + 2], values[i + 3]}});
            memcpy(values + i, &four, sizeof four);
        }
    } else {
#pragma unroll
        for (int i = 0; i < count; i++)
            values[i] = activate(values[i]);
    }
}
