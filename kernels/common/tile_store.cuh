// Finishes sums that a block has put in shared memory, and stores them along the rows of Out. Where k was
// divided within the block, the parts of a sum are added in order. Defines: SUMS_PITCH.
#pragma once
#include "kernels/common/tile_ring.cuh"

// Neighbouring elements of C or Out, which one access moves if they are `aligned` to their whole size.
template <class T, int width, bool aligned>
struct alignas(aligned ? (width * sizeof(T) < 16 ? width * sizeof(T) : 16) : alignof(T)) Neighbours {
    T at[width];
};

template <class T, int width> INLINE bool lies_in_runs(const view &matrix)
{
    const u32 strides = width > 1 ? u32(matrix.row_stride | matrix.batch_stride) * sizeof(T) : 0;
    return (width == 1 || matrix.column_stride == 1) &&
           (u32(matrix.address) | strides) % alignof(Neighbours<T, width, true>) == 0;
}

// One instruction rounds two 16-bit results.
template <class Results, int width, class V> INLINE Results narrow_run(const V *values)
{
    Results results;
    if constexpr (sizeof(OUTPUT) == 2 && width % 2 == 0) {
        u32 pairs[width / 2];
#pragma unroll
        for (int j = 0; j < width; j += 2)
            pairs[j / 2] = narrow_pair<OUTPUT>(values[j], values[j + 1]);
        memcpy(&results, pairs, sizeof results);
    } else {
#pragma unroll
        for (int j = 0; j < width; j++)
            results.at[j] = narrow<OUTPUT>(values[j]);
    }
    return results;
}

// Part p of the sum at [i, j] is sums.first[(p * Sums::ROWS + Sums::place(i)) * SUMS_PITCH + j], and
// sums.finish() is applied to the total of its Sums::PARTS_OF_K parts. It belongs at [row + i, column + j].
template <class Sums> struct TileStore {
    static_assert(Sums::PARTS_OF_K * Sums::ROWS * SUMS_PITCH * sizeof(SUM) <= SHARED_BYTES, "the sums fit");
    static constexpr int WIDEST = SUMS_PITCH * sizeof(SUM) % 16 ? 1 : 16 / sizeof(SUM);
    const epilogue_params &e;
    Sums sums;
    u32 output;
    int row, column;

    template <int width> METHOD Run<SUM, width> total(u32 i, u32 j) const
    {
        const SUM *first = sums.first + Sums::place(i % Sums::ROWS) * SUMS_PITCH + j;
        Run<SUM, width> sum = *reinterpret_cast<const Run<SUM, width> *>(first);
#pragma unroll
        for (int part = 1; part < Sums::PARTS_OF_K; part++) {
            const auto more =
                *reinterpret_cast<const Run<SUM, width> *>(first + part * Sums::ROWS * SUMS_PITCH);
#pragma unroll
            for (int at = 0; at < width; at++)
                sum.at[at] = add(sum.at[at], more.at[at]);
        }
        return sum;
    }

    // A thread keeps to `width` columns, and takes `together` rows at once: C may be D, so loads cannot pass
    // stores. It stores only the rows of Out for which wanted(row) holds.
    template <int width, bool aligned, int together, class Wanted> METHOD void store_runs(Wanted wanted) const
    {
        using Addends = Neighbours<Addend, width, aligned>;
        using Results = Neighbours<OUTPUT, width, aligned>;
        constexpr int ACROSS = TILE_N / width, DOWN = THREADS / ACROSS;
        constexpr int TURNS = (Sums::ROWS + DOWN - 1) / DOWN, TOGETHER = TURNS < together ? TURNS : together;
        const int left = threadIdx.x % ACROSS * width, inside = min(Sums::ROWS, e.rows - row);
        int top = threadIdx.x / ACROSS;
        if (column + left >= e.columns)
            return;
        Terms of_column[width];
#pragma unroll
        for (int j = 0; j < width; j++)
            of_column[j] = widen_terms(load_terms<false>(e, output, column + left + j));
        const Addend *from = element<Addend>(e.c, output, row + top, column + left);
        OUTPUT *to = element<OUTPUT>(e.out, output, row + top, column + left);
#pragma unroll 1
        while (top < inside) {
            Addends c[TOGETHER] = {};
#pragma unroll
            for (int i = 0; i < TOGETHER; i++, from += DOWN * e.c.row_stride)
                if (ADDS_C && top + i * DOWN < inside)
                    c[i] = global(reinterpret_cast<const Addends *>(from));
#pragma unroll
            for (int i = 0; i < TOGETHER; i++, top += DOWN, to += DOWN * e.out.row_stride) {
                const Run<SUM, width> sum = total<width>(top, left);
                const Terms of_row = widen_terms(load_terms<true>(e, output, row + top));
                VALUE values[width];
#pragma unroll
                for (int j = 0; j < width; j++)
                    values[j] =
                        activate(combine(e, sums.finish(sum.at[j]), c[i].at[j], of_row, of_column[j]));
                const Results results = narrow_run<Results, width>(values);
                if (top < inside && wanted(row + top))
                    global(reinterpret_cast<Results *>(to)) = results;
            }
        }
    }

    template <int width> METHOD bool takes_runs() const
    {
        return e.columns % width == 0 && lies_in_runs<OUTPUT, width>(e.out) &&
               (!ADDS_C || lies_in_runs<Addend, width>(e.c));
    }

    METHOD void store() const
    {
        // Where each thread has one result at most, runs would only leave threads idle.
        constexpr bool RUNS_PAY = WIDEST > 1 && Sums::ROWS * TILE_N > THREADS;
        constexpr int TOGETHER = SMOOTH_ACTIVATION ? 2 : 4;
        auto all = [](int) { return true; };
        if (RUNS_PAY && takes_runs<WIDEST>())
            store_runs<WIDEST, true, TOGETHER>(all);
        else if (!is_complex<OUTPUT> || takes_runs<1>())
            store_runs<1, true, sizeof(SUM) == 4 ? 2 * TOGETHER : TOGETHER>(all);
        else
            store_runs<1, false, 1>(all);
    }
};

// A shallow product would otherwise wait for C, and then for the bias, with little else in flight.
INLINE void prefetch_addends(const epilogue_params &e, const Span &at)
{
    if constexpr (ADDS_C)
        prefetch_tile(e.c, element<Addend>(e.c, at.output, at.row, at.column), min(TILE_M, e.rows - at.row),
                      min(TILE_N, e.columns - at.column));
    const int along = threadIdx.x * 32 / sizeof(Bias), row = at.row + SWAPPED * along,
              column = at.column + !SWAPPED * along;
    if (ADDS_BIAS && along < (SWAPPED ? TILE_M : TILE_N) && row < e.rows && column < e.columns)
        prefetch_line(element<Bias>(e.bias, at.output, row, column));
}
