// A counting sort of tokens by their experts, in one launch: see route_params. Every block counts all of the
// choices, which costs little beside the products, and so no block waits for another. Each then places
// its own range of the choices. The last blocks write the tables instead, if there are enough.
#include "kernels/families/layers/table.cuh"

constexpr int IN_FLIGHT = 4;

// -1 for no expert.
INLINE int expert_of(const route_params &p, u32 choice)
{
    const u32 *row = row_of<u32>(p.index, choice / p.top_k), at = choice % p.top_k;
    const u32 low = global(row + (p.index_is_wide ? 2 * at : at)),
              high = p.index_is_wide ? global(row + 2 * at + 1) : 0;
    return high == 0 && low < u32(p.experts) ? int(low) : -1;
}

// Warps take pieces of rows in turn, so that even one row is copied by several.
template <class Unit> INLINE void copy_rows(const route_params &p, const int *places, u32 first, u32 count)
{
    const s64 units = p.row_bytes / s64(sizeof(Unit));
    const u32 pieces = u32((units + 32 * IN_FLIGHT - 1) / (32 * IN_FLIGHT));
    u32 row = 0;
    for (u32 piece = threadIdx.x / 32;; piece += GROUPS_MAX / 32) {
        row += piece / pieces, piece %= pieces;
        if (row >= count)
            return;
        const Unit *from = row_of<Unit>(p.x, (first + row) / p.top_k);
        Unit *to = row_of<Unit>(p.sorted, places[row]), held[IN_FLIGHT] = {};
        const s64 start = s64(piece) * 32 * IN_FLIGHT + threadIdx.x % 32, end = places[row] < 0 ? 0 : units;
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++)
            if (start + 32 * i < end)
                held[i] = global(from + start + 32 * i);
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++)
            if (start + 32 * i < end)
                global(to + start + 32 * i) = held[i];
    }
}

extern "C" __global__ void __launch_bounds__(GROUPS_MAX) KERNEL(const __grid_constant__ route_params p)
{
    __shared__ int next[GROUPS_MAX], ends[GROUPS_MAX], places[GROUPS_MAX];
    const u32 own = threadIdx.x, choices = p.tokens * p.top_k;
    const u32 sorters = gridDim.x > ROUTE_TABLES ? gridDim.x - ROUTE_TABLES : 1;
    const u32 begin = share_begin(choices, sorters, min(blockIdx.x, sorters)),
              end = share_begin(choices, sorters, min(blockIdx.x + 1, sorters));
    next[own] = ends[own] = 0;
    __syncthreads();
    await_previous_kernel();

    // For now, `next` counts the choices before this block's, and `ends` counts the rest.
    for (u32 first = own; first < choices; first += IN_FLIGHT * GROUPS_MAX) {
        int experts[IN_FLIGHT];
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++)
            experts[i] = expert_of(p, min(first + i * GROUPS_MAX, choices - 1));
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++)
            if (first + i * GROUPS_MAX < choices && experts[i] >= 0)
                atomicAdd((first + i * GROUPS_MAX < begin ? next : ends) + experts[i], 1);
    }
    __syncthreads();
    const int rest = ends[own];
    ends[own] = running_sum(next[own] + rest);
    next[own] = ends[own] - rest;
    __syncthreads();

#pragma unroll 1
    for (int table = 0; table < ROUTE_TABLES; table++)
        if (blockIdx.x == (sorters + table) % gridDim.x)
            write_table(p.tables[table], ends, p.experts);

    for (u32 first = begin; first < end; first += GROUPS_MAX) {
        if (first + own < end) {
            const int expert = expert_of(p, first + own);
            places[own] = expert < 0 ? -1 : atomicAdd(next + expert, 1);
            global(reinterpret_cast<int *>(p.places) + first + own) = places[own];
            if (p.list && expert >= 0)
                global(reinterpret_cast<int *>(p.list) + places[own]) = (first + own) / p.top_k;
        }
        if (p.list)
            continue;
        __syncthreads();
        if (has_whole_chunks(p.x, p.row_bytes))
            copy_rows<uint4>(p, places, first, min(end - first, u32(GROUPS_MAX)));
        else
            copy_rows<u16>(p, places, first, min(end - first, u32(GROUPS_MAX)));
        __syncthreads();
    }
}
