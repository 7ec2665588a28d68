// The weighted sum of each token's experts: see combine_params. A thread takes 16 bytes of one token.
// Defines: TYPE, WEIGHT, SUM.
#include "kernels/common/common.cuh"
#include "kernels/families/layers/layer_params.h"

constexpr int WIDTH = 16 / sizeof(TYPE), IN_FLIGHT = 8;

struct alignas(16) Chunk {
    TYPE at[WIDTH];
};

INLINE void add_choices(const combine_params &p, int token, int column, int first, SUM (&sums)[WIDTH])
{
    int places[IN_FLIGHT];
    WEIGHT weights[IN_FLIGHT] = {};
    uint4 chunks[IN_FLIGHT];
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; i++) {
        const int choice = min(first + i, p.top_k - 1);
        const int place = global(reinterpret_cast<const int *>(p.places) + token * p.top_k + choice);
        places[i] = first + i < p.top_k && place < p.rows ? place : -1;
        if (p.weight.address)
            weights[i] = global(element<WEIGHT>(p.weight, 0, token, choice));
    }
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; i++)
        chunks[i] = places[i] < 0
                        ? uint4{}
                        : global(reinterpret_cast<uint4 *>(element<TYPE>(p.sorted, 0, places[i], column)));
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; i++) {
        Chunk chunk;
        memcpy(&chunk, chunks + i, sizeof chunk);
        const SUM weight = places[i] < 0 ? SUM{} : p.weight.address ? SUM(widen(weights[i])) : 1;
#pragma unroll
        for (int j = 0; j < WIDTH; j++)
            sums[j] = multiply_add(weight, SUM(widen(chunk.at[j])), sums[j]);
    }
}

extern "C" __global__ void __launch_bounds__(LAYER_THREADS) KERNEL(const __grid_constant__ combine_params p)
{
    const u32 across = (p.columns + WIDTH - 1) / WIDTH;
    const u64 chunks = u64(p.tokens) * across;
    await_previous_kernel();
    for (u64 at = u64(blockIdx.x) * LAYER_THREADS + threadIdx.x; at < chunks;
         at += u64(gridDim.x) * LAYER_THREADS) {
        const int token = int(at / across), column = int(at - u64(token) * across) * WIDTH;
        SUM sums[WIDTH] = {};
        for (int first = 0; first < p.top_k; first += IN_FLIGHT)
            add_choices(p, token, column, first, sums);
        Chunk results;
#pragma unroll
        for (int j = 0; j < WIDTH; j++)
            results.at[j] = narrow<TYPE>(sums[j]);
        TYPE *to = element<TYPE>(p.out, 0, token, column);
        if (u64(to) % 16 == 0 && column + WIDTH <= p.columns) {
            uint4 words;
            memcpy(&words, &results, sizeof words);
            global(reinterpret_cast<uint4 *>(to)) = words;
            continue;
        }
#pragma unroll
        for (int j = 0; j < WIDTH; j++)
            if (column + j < p.columns)
                global(to + j) = results.at[j];
    }
}
