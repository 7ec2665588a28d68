// Holds each element of the guard's product to its two rows' thresholds. A tile with an element that falls
// short is flagged and listed, for the native kernel. The list's order varies, but no result depends on it.
#include "kernels/common/common.cuh"
#include "kernels/families/emulation/crt_params.h"

constexpr int RUN = 8; // columns in one load

INLINE bool run_passes(const guard_params &p, u32 batch, int row, int column)
{
    const s64 line = s64(batch) * p.verdicts.rows + row;
    const uint4 run =
        global(reinterpret_cast<const uint4 *>(p.levels) + (line * p.verdicts.columns + column) / RUN);
    const u32 pairs[] = {run.x, run.y, run.z, run.w};
    const f32 of_row = global(reinterpret_cast<const f32 *>(p.x_thresholds) + line);
    const f32 *of_columns =
        reinterpret_cast<const f32 *>(p.y_thresholds) + s64(batch) * p.verdicts.columns + column;
    bool passes = true;
#pragma unroll
    for (int i = 0; i < RUN; i++)
        passes &= guard_passes(widen(bf16{u16(pairs[i / 2] >> i % 2 * 16)}), of_row, global(of_columns + i));
    return passes;
}

extern "C" __global__ void __launch_bounds__(GUARD_THREADS) KERNEL(const __grid_constant__ guard_params p)
{
    const verdicts &v = p.verdicts;
    const u32 runs = v.tile_n / RUN;
    await_previous_kernel();
    // Other blocks may be raising the count, but never to this, so all threads agree.
    if (*reinterpret_cast<const volatile u32 *>(v.schedule.rejected) == SCOUT_GAVE_UP)
        return;
    for (u32 tile = blockIdx.x; tile < v.schedule.tiles; tile += gridDim.x) {
        const work work = schedule_tile(&v.schedule, tile);
        bool passes = true;
#pragma unroll 4
        for (u32 i = threadIdx.x; i < v.tile_m * runs; i += GUARD_THREADS)
            passes &= run_passes(p, work.batch, min(int(work.row * v.tile_m + i / runs), v.rows - 1),
                                 min(int(work.column * v.tile_n + i % runs * RUN), v.columns - RUN));
        const bool rejected = __syncthreads_or(!passes);
        if (threadIdx.x == 0) {
            global(reinterpret_cast<u8 *>(v.flags) + verdict_index(&v, work.batch, work.row, work.column)) =
                rejected;
            u32 *list = reinterpret_cast<u32 *>(v.schedule.rejected);
            if (rejected)
                list[1 + atomicAdd(list, 1)] = tile;
        }
    }
}
