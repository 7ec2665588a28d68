// Gives the bits of an sm90 kernel, by cutting k where that kernel would and adding the parts in its order.
// The cuts are arguments, so this one small kernel stands in for every tile, cluster and schedule. It relies
// on mma.sync rounding 16 terms as wgmma does, which the GPU tests hold it to.
#include "kernels/common/direct.cuh"
#include "kernels/families/retrace/retrace_params.h"
#include "kernels/families/sm80/pipeline.cuh"

constexpr int WARP_M = TILE_M / WARPS_M, WARP_N = TILE_N / WARPS_N;
constexpr int FRAGMENTS_M = WARP_M / 16, FRAGMENTS_N = WARP_N / 8;
using Sums = Sum[FRAGMENTS_M][4 * FRAGMENTS_N];

#include "kernels/families/sm80/warp_narrow.cuh"

constexpr int STAGE_BYTES = XTile::BYTES + YTile::BYTES;
static_assert(STAGES * STAGE_BYTES == SHARED_BYTES, "the planner lays tiles out as the kernel does");

struct Steps {
    int begin, end;
};

// A tile's parts of k, in the order in which sm90/partials.cuh adds them: split-K's from the first to the
// last, and stream-K's from the last to the first.
struct Parts {
    const schedule &s;
    const work &whole;
    const bool streamed = whole.tile < s.shared_tiles;
    const u32 last_owner = streamed ? schedule_owner(&s, whole.tile, s.steps - 1) : 0;

    METHOD u32 count(u32 split) const
    {
        return streamed ? last_owner + 1 - schedule_owner(&s, whole.tile, 0) : split;
    }

    METHOD Steps steps(u32 part, u32 parts) const
    {
        const u32 length = whole.step_end - whole.step_begin, first = whole.tile * s.steps;
        if (!streamed)
            return {int(whole.step_begin + share_begin(length, parts, part)),
                    int(whole.step_begin + share_begin(length, parts, part + 1))};
        return {int(max(schedule_shared_begin(&s, last_owner - part), first) - first),
                int(min(schedule_shared_begin(&s, last_owner - part + 1) - first, s.steps))};
    }
};

// One loop fills the ring and drains it, since compiling quickly matters more here than running quickly.
INLINE void accumulate(const XTile &x, const YTile &y, Steps steps, const u8 *shared, Warp &warp, Sums &sums)
{
    const int whole_steps = x.has_whole_chunks() && y.has_whole_chunks() ? x.k / TILE_K : 0;
#pragma unroll 1
    for (int step = steps.begin; step < steps.end + STAGES - 1; step++) {
        await_copies<STAGES - 2>();
        const u32 to = shared_address(shared) + u32(step) % STAGES * STAGE_BYTES;
        if (step < min(steps.end, whole_steps)) {
            x.copy_whole<1>(to, x.source(step, 0), true, 0);
            y.copy_whole<1>(to + XTile::BYTES, y.source(step, 0), true, 0);
        } else if (step < steps.end) {
            x.copy_ragged(to, step, 0);
            y.copy_ragged(to + XTile::BYTES, step, 0);
        }
        commit_copies();
        if (step - steps.begin < STAGES - 1)
            continue;
#pragma unroll
        for (int slice = 0; slice < Warp::SLICES; slice++) {
            warp.load(shared + u32(step + 1) % STAGES * STAGE_BYTES, slice);
            warp.multiply(sums, slice);
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    KERNEL(const __grid_constant__ retrace_params params)
{
    extern __shared__ __align__(1024) u8 shared[];
    const gemm_params &p = params.gemm;
    const int warp_row = threadIdx.x / 32 % WARPS_M * WARP_M,
              warp_column = threadIdx.x / 32 / WARPS_M * WARP_N;
    const u32 down = (params.tile_rows + TILE_M - 1) / TILE_M,
              pieces = down * ((params.tile_columns + TILE_N - 1) / TILE_N);
    await_previous_kernel();
    for (u32 index = blockIdx.x; index < p.schedule.tiles * pieces; index += gridDim.x) {
        const work whole = schedule_tile(&p.schedule, index / pieces);
        const u32 row = whole.row * params.tile_rows + index % pieces % down * TILE_M,
                  column = whole.column * params.tile_columns + index % pieces / down * TILE_N;
        epilogue_params epilogue = p.epilogue; // the next tile's results are not this one's to store
        epilogue.rows = min(u32(epilogue.rows), (whole.row + 1) * params.tile_rows);
        epilogue.columns = min(u32(epilogue.columns), (whole.column + 1) * params.tile_columns);
        if (row >= u32(epilogue.rows) || column >= u32(epilogue.columns))
            continue;

        const XTile x(p.x, whole.batch * p.x_batch_step, row, p.x_rows, p.k);
        const YTile y(p.y, whole.batch * p.y_batch_step, column, p.y_rows, p.k);
        const Parts parts{p.schedule, whole};
        const u32 count = parts.count(params.split);
        Warp warp(p, warp_row, warp_column);
        Sums total = {};
#pragma unroll 1
        for (u32 part = 0; part < count; part++) {
            Sums sums = {};
            accumulate(x, y, parts.steps(part, count), shared, warp, sums);
#pragma unroll
            for (int i = 0; i < FRAGMENTS_M; i++)
#pragma unroll
                for (int j = 0; j < 4 * FRAGMENTS_N; j++)
                    total[i][j] = part ? add(total[i][j], sums[i][j]) : sums[i][j];
        }
#pragma unroll
        for (int i = 0; i < FRAGMENTS_M; i++)
            store_fragments<FRAGMENTS_N>(
                epilogue, total[i], {whole.output, int(row) + warp_row + 16 * i, int(column) + warp_column});
    }
}
