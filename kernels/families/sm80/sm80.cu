// The family for GPUs without wgmma: cp.async fills a ring of stages, and each warp multiplies its part of
// the tile by mma.sync. A Warp type says how fragments of the operands are loaded and multiplied.
#include "kernels/common/groups.cuh"
#include "kernels/families/sm80/gated.cuh"
#include "kernels/families/sm80/pipeline.cuh"

constexpr int WARP_M = TILE_M / WARPS_M, WARP_N = TILE_N / WARPS_N;
constexpr int FRAGMENTS_M = WARP_M / 16, FRAGMENTS_N = WARP_N / 8;
using Sums = Sum[FRAGMENTS_M][4 * FRAGMENTS_N];

#if DOUBLE
#include "kernels/families/sm80/warp_double.cuh"
#else
#include "kernels/families/sm80/warp_narrow.cuh"
#endif

constexpr int STAGE_BYTES = XTile::BYTES + YTile::BYTES;
constexpr int PRODUCTS = PARTS * (PARTS + 1) / 2; // each takes a stage of its own
static_assert(STAGES * STAGE_BYTES == SHARED_BYTES, "the planner lays tiles out as the kernel does");
static_assert(Warp::SLICES % 2 == 0, "fragments alternate between two sets of registers");

INLINE void clear(Sums &sums)
{
#pragma unroll
    for (int i = 0; i < FRAGMENTS_M; i++)
#pragma unroll
        for (int j = 0; j < 4 * FRAGMENTS_N; j++)
            sums[i][j] = Sum{};
}

// Tensor cores truncate as they add, so split products move to f32 adds after each step of k.
INLINE void promote_after(int turn, Sums &fresh, Sums &sums)
{
    if (PROMOTES && turn % PRODUCTS == PRODUCTS - 1) {
#pragma unroll
        for (int i = 0; i < FRAGMENTS_M; i++)
#pragma unroll
            for (int j = 0; j < 4 * FRAGMENTS_N; j++)
                sums[i][j] = promoted(sums[i][j], fresh[i][j]);
        clear(fresh);
    }
}

// One tile's pass over k. A turn multiplies one stage, and starts the copies for the turn STAGES - 1 later.
struct Pass {
    const u8 *shared;
    XTile x;
    YTile y;
    const int first_step, turns;
    int reading = 0, filling = STAGES - 1;

    METHOD Pass(const gemm_params &p, const work &work, const u8 *stages)
        : shared(stages), x(p.x, work.batch * p.x_batch_step, work.row * TILE_M, p.x_rows, p.k),
          y(p.y, work.batch * p.y_batch_step, work.column * TILE_N, p.y_rows, p.k),
          first_step(work.step_begin), turns((work.step_end - work.step_begin) * PRODUCTS)
    {
    }

    METHOD int step_of(int turn) const
    {
        return first_step + turn / PRODUCTS;
    }
    INLINE int product_of(int turn)
    {
        return PRODUCTS - 1 - turn % PRODUCTS;
    }

    METHOD void copy_ragged(int turn, int stage) const
    {
        const u32 to = shared_address(shared) + stage * STAGE_BYTES;
        if (turn < turns) {
            x.copy_ragged(to, step_of(turn), x_part(product_of(turn)));
            y.copy_ragged(to + XTile::BYTES, step_of(turn), y_part(product_of(turn)));
        }
    }

    struct Copy {
        u32 to;
        const u8 *x_from, *y_from;
        bool wanted;
        XTile::Fetched x_fetched = {}; // only without cp.async
        YTile::Fetched y_fetched = {};
    };

    METHOD Copy copy_for(int turn, int stage) const
    {
        return {shared_address(shared) + stage * STAGE_BYTES,
                x.source(step_of(turn), x_part(product_of(turn))),
                y.source(step_of(turn), y_part(product_of(turn))), turn < turns};
    }

    template <int portions> METHOD void copy_portion(const Copy &copy, int portion) const
    {
        x.copy_whole<portions>(copy.to, copy.x_from, copy.wanted, portion);
        y.copy_whole<portions>(copy.to + XTile::BYTES, copy.y_from, copy.wanted, portion);
    }

    // Each slice's fragments load while the one before multiplies, across the ends of stages too. This
    // recurses because compilers leave some loops with a barrier rolled, which sends the fragments to local
    // memory.
    template <bool whole, int slice = 0> METHOD void multiply_slices(const Copy &copy, Warp &warp, Sums &sums)
    {
        constexpr int LAST = Warp::SLICES - 1;
        if constexpr (slice == LAST) {
            if constexpr (whole && !COPIES_ASYNC)
                x.store_whole(copy.to, copy.x_fetched), y.store_whole(copy.to + XTile::BYTES, copy.y_fetched);
            commit_copies();
            await_copies<STAGES - 2>();
            filling = reading;
            reading = reading == STAGES - 1 ? 0 : reading + 1;
        }
        warp.load(shared + reading * STAGE_BYTES, (slice + 1) % Warp::SLICES);
        if constexpr (whole && COPIES_ASYNC && slice < LAST)
            copy_portion<LAST>(copy, slice);
        warp.multiply(sums, slice);
        if constexpr (slice < LAST)
            multiply_slices<whole, slice + 1>(copy, warp, sums);
    }

    template <bool whole> METHOD void take_turn(int turn, Warp &warp, Sums &sums)
    {
        const int ahead = turn + STAGES - 1;
        if (!whole)
            copy_ragged(ahead, filling);
        Copy copy = copy_for(ahead, filling);
        if constexpr (whole && !COPIES_ASYNC) {
            copy.x_fetched = x.fetch_whole(copy.x_from, copy.wanted);
            copy.y_fetched = y.fetch_whole(copy.y_from, copy.wanted);
        }
        multiply_slices<whole>(copy, warp, sums);
    }

    METHOD void accumulate(Warp &warp, Sums &sums)
    {
        const int whole_turns = x.has_whole_chunks() && y.has_whole_chunks()
                                    ? min(turns, (x.k / TILE_K - first_step) * PRODUCTS)
                                    : 0;
#pragma unroll 1
        for (int turn = 0; turn < STAGES - 1; turn++) {
            if (turn < whole_turns)
                copy_portion<1>(copy_for(turn, turn), 0);
            else
                copy_ragged(turn, turn);
            commit_copies();
        }
        await_copies<STAGES - 2>();
        warp.load(shared, 0);
        Sums fresh;
        clear(sums), clear(fresh);
        // Turns that copy whole steps have a loop of their own, with no branch in it.
        const int whole_end = whole_turns == turns ? turns : whole_turns - (STAGES - 1);
        int turn = 0;
#pragma unroll 1
        for (; turn < whole_end; turn++) {
            take_turn<true>(turn, warp, PROMOTES ? fresh : sums);
            promote_after(turn, fresh, sums);
        }
#pragma unroll 1
        for (; turn < turns; turn++) {
            take_turn<false>(turn, warp, PROMOTES ? fresh : sums);
            promote_after(turn, fresh, sums);
        }
    }
};

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    KERNEL(const __grid_constant__ Argument argument)
{
    extern __shared__ __align__(1024) u8 shared[];
    const int warp_row = threadIdx.x / 32 % WARPS_M * WARP_M,
              warp_column = threadIdx.x / 32 / WARPS_M * WARP_N;
    await_previous_kernel();
    for (u32 tile = blockIdx.x; tile < tile_count(argument); tile += gridDim.x) {
        work work;
        const gemm_params &p = tile_product(argument, tile, work);
        Warp warp(p, warp_row, warp_column);
        Sums sums;
        Pass pass(p, work, shared);
#if GATHERS && SWAPPED
        pass.y.find_rows(tile_tokens(argument, tile));
#elif GATHERS
        pass.x.find_rows(tile_tokens(argument, tile));
#endif
        pass.accumulate(warp, sums);
        __syncthreads(); // the next tile's copies must not overtake a slow warp's loads
#pragma unroll
        for (int i = 0; i < FRAGMENTS_M; i++) {
            const Place at{work.output, int(work.row * TILE_M) + warp_row + 16 * i,
                           int(work.column * TILE_N) + warp_column};
            if constexpr (GATED)
                store_gated<FRAGMENTS_N>(p.epilogue, sums[i], at);
            else
                store_fragments<FRAGMENTS_N>(p.epilogue, sums[i], at);
        }
    }
}
