// Adds the slices of a product, in an order that depends only on their count, and applies the epilogue.
// With no slices it is the whole of a product whose alpha or k is zero.
#include "kernels/common/epilogue.cuh"
#include "kernels/families/helpers/helper_params.h"

constexpr int IN_FLIGHT = 8;
// Integer slices are each exact, and their total must not wrap on the way to a float.
using Total = Either<is_same<SUM, s32> && !is_same<VALUE, s32>, s64, SUM>::Type;

INLINE Total add_slices(const SUM *first, s64 stride, int from, int step, int slices)
{
    Total sum{};
    for (int slice = from; slice < slices; slice += IN_FLIGHT * step) {
        SUM parts[IN_FLIGHT];
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++)
            parts[i] = slice + i * step < slices ? global(first + (slice + i * step) * stride) : SUM{};
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++)
            sum = add(sum, Total(parts[i]));
    }
    return sum;
}

// 64-bit division is slow, and seldom needed.
INLINE s64 quotient(s64 a, s64 b)
{
    return (a | b) >> 32 ? a / b : u32(a) / u32(b);
}

extern "C" __global__ void __launch_bounds__(REDUCE_THREADS) KERNEL(const __grid_constant__ reduce_params p)
{
    __shared__ Total shares[REDUCE_THREADS];
    const int width = REDUCE_THREADS / p.sharers, sharer = threadIdx.x / width;
    const s64 per_batch = s64(p.epilogue.rows) * p.epilogue.columns;
    s64 first = s64(blockIdx.x) * width; // every block has some elements
    do {
        // Threads past the end repeat the last element, and do not store it.
        const s64 own = first + threadIdx.x % width, index = min(own, p.elements - 1);
        const s64 batch = quotient(index, per_batch), within = index - batch * per_batch;
        const int row = int(quotient(within, p.epilogue.columns)),
                  column = int(within - s64(row) * p.epilogue.columns);
        const SUM *partials =
            reinterpret_cast<const SUM *>(p.partials) + batch * p.slices * per_batch + within;
        if (ADDS_C)
            prefetch_line(element<Addend>(p.epilogue.c, u32(batch), row, column));
        if (ADDS_BIAS)
            prefetch_line(element<Bias>(p.epilogue.bias, u32(batch), row, column));
        await_previous_kernel();
        const Result result{p.epilogue, u32(batch), row, column};
        Total sum = add_slices(partials, per_batch, sharer, p.sharers, p.slices);
        if (p.sharers > 1) {
            __syncthreads();
            shares[threadIdx.x] = sum;
            __syncthreads();
            for (int other = 1; other < p.sharers && sharer == 0; other++)
                sum = add(sum, shares[other * width + threadIdx.x]);
        }
        if (sharer == 0 && own < p.elements)
            result.finish_and_store(sum);
        first += s64(gridDim.x) * width;
    } while (first < p.elements);
}
