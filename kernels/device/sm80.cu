// The family for GPUs without wgmma: cp.async fills a ring of stages, and each warp multiplies its part of the
// tile by mma.sync. A Warp type says how fragments of the operands are loaded and multiplied.
#include "fragments.cuh"
#include "pipeline.cuh"

constexpr int WARP_M = TILE_M / WARPS_M, WARP_N = TILE_N / WARPS_N;
constexpr int FRAGMENTS_M = WARP_M / 16, FRAGMENTS_N = WARP_N / 8;
using Sums = Sum[FRAGMENTS_M][4 * FRAGMENTS_N];

#if DOUBLE
#include "warp_double.cuh"
#else
#include "warp_narrow.cuh"
#endif

constexpr int STAGE_BYTES = XTile::BYTES + YTile::BYTES;
constexpr int PRODUCTS = PARTS * (PARTS + 1) / 2; // each takes a stage of its own
static_assert(STAGES * STAGE_BYTES == SHARED_BYTES, "the planner lays tiles out as the kernel does");
static_assert(Warp::SLICES % 2 == 0, "fragments alternate between two sets of registers");

INLINE void clear(Sums &sums)
{
    UNROLL for (int i = 0; i < FRAGMENTS_M; i++)
        UNROLL for (int j = 0; j < 4 * FRAGMENTS_N; j++)
            sums[i][j] = Sum{};
}

// Tensor cores truncate as they add, so split products move to f32 adds after each step of k.
INLINE void promote(Sums &fresh, Sums &sums)
{
    UNROLL for (int i = 0; i < FRAGMENTS_M; i++)
        UNROLL for (int j = 0; j < 4 * FRAGMENTS_N; j++)
            sums[i][j] = add(sums[i][j], fresh[i][j]);
    clear(fresh);
}

INLINE void accumulate(const gemm_params &p, const work &work, const u8 *shared, Warp &warp, Sums &sums)
{
    const XTile x(p.x, work.batch * p.x_batch_step, work.row * TILE_M, p.x_rows, p.k);
    const YTile y(p.y, work.batch * p.y_batch_step, work.column * TILE_N, p.y_rows, p.k);
    const int turns = (work.step_end - work.step_begin) * PRODUCTS;
    constexpr int PORTIONS = Warp::SLICES - 1;
    auto copy = [&](int turn, int stage, int portion) {
        const int step = work.step_begin + turn / PRODUCTS, product = PRODUCTS - 1 - turn % PRODUCTS;
        const u32 to = shared_address(shared) + stage * STAGE_BYTES;
        if (turn < turns) {
            x.copy<PORTIONS>(to, step, x_part(product), portion);
            y.copy<PORTIONS>(to + XTile::BYTES, step, y_part(product), portion);
        }
        if (portion == PORTIONS - 1)
            commit_copies();
    };
    for (int stage = 0; stage < STAGES - 1; stage++)
        UNROLL for (int portion = 0; portion < PORTIONS; portion++)
            copy(stage, stage, portion);
    await_copies<STAGES - 2>();

    Sums fresh;
    clear(sums), clear(fresh);
    int reading = 0, filling = STAGES - 1;
    warp.load(shared, 0);
    // Each slice's fragments load while the one before multiplies, across the ends of stages too.
    KEEP_LOOP for (int turn = 0; turn < turns; turn++) {
        UNROLL for (int slice = 0; slice < Warp::SLICES; slice++) {
            if (slice == Warp::SLICES - 1) {
                await_copies<STAGES - 2>();
                filling = reading;
                reading = reading == STAGES - 1 ? 0 : reading + 1;
            }
            warp.load(shared + reading * STAGE_BYTES, (slice + 1) % Warp::SLICES);
            if (slice < PORTIONS)
                copy(turn + STAGES - 1, filling, slice);
            warp.multiply(PROMOTES ? fresh : sums, slice);
        }
        if (PROMOTES && turn % PRODUCTS == PRODUCTS - 1)
            promote(fresh, sums);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM) KERNEL(const __grid_constant__ gemm_params p)
{
    extern __shared__ __align__(1024) u8 shared[];
    const int warp_row = threadIdx.x / 32 % WARPS_M * WARP_M, warp_column = threadIdx.x / 32 / WARPS_M * WARP_N;
    await_previous_kernel();
    if (PARTS > 1 && !gate_is_open(p.gate))
        return;
    for (u32 tile = blockIdx.x; tile < p.schedule.tiles; tile += gridDim.x) {
        const work work = schedule_tile(&p.schedule, tile);
        Warp warp(p, warp_row, warp_column);
        Sums sums;
        accumulate(p, work, shared, warp, sums);
        __syncthreads(); // the next tile's copies must not overtake a slow warp's loads
        UNROLL for (int i = 0; i < FRAGMENTS_M; i++)
            store_fragments<FRAGMENTS_N>(p.epilogue, sums[i],
                                         {work.output, int(work.row * TILE_M) + warp_row + 16 * i, int(work.column * TILE_N) + warp_column});
    }
}
