// Fused multiply-adds at the speed of memory or of the FMA units, at any pitch and alignment, with no repack.
//
// cp.async fills a ring of stages. A thread keeps OWN_M x OWN_N sums, so THREADS_M x THREADS_N threads cover
// the tile; if the tile is small, THREADS_K such groups take the 16-byte vectors of k in turn. The sums then
// pass through shared memory, where the groups' parts are added in order and stored along the rows of Out.
// Defines: OWN_M, OWN_N, X_K_MAJOR, Y_K_MAJOR, PASSES.
#include "kernels/common/tile_store.cuh"
#include "kernels/families/simt/operand_tile.cuh"

using XTile = OperandTile<X_K_MAJOR, TILE_M, OWN_M>;
using YTile = OperandTile<Y_K_MAJOR, TILE_N, OWN_N>;
using Sums = SUM[OWN_M][OWN_N];
constexpr int THREADS_M = XTile::SHARERS, THREADS_N = YTile::SHARERS;
constexpr int THREADS_K = THREADS / (THREADS_M * THREADS_N);
constexpr int PASS_ROWS = TILE_M / PASSES; // whose sums shared memory holds at once
static_assert(OWN_M / PASSES % XTile::RUN == 0, "a pass has whole runs of rows");

// The bits of a thread's number go to n and to m in turn. Neighbouring lanes then read the same addresses of
// one operand or the other, which halves the time of a 16-byte load.
struct Position {
    int m = 0, n = 0, k;

    METHOD Position()
    {
        u32 bits = threadIdx.x;
#pragma unroll
        for (int weight = 1; weight < THREADS; weight *= 2) {
            if (weight < THREADS_N)
                n += bits % 2 * weight, bits /= 2;
            if (weight < THREADS_M)
                m += bits % 2 * weight, bits /= 2;
        }
        k = bits % THREADS_K;
    }
};

// conj(x) y is conj(x conj(y)), so only Y's values are conjugated here, and X's conjugation waits for the
// sum.
INLINE void multiply_vector(const gemm_params &p, const u8 *stage, Position at, int vector, Sums &sums)
{
    SUM x[OWN_M][VECTOR], y[OWN_N][VECTOR];
    XTile::read(x, stage, at.m, vector);
    YTile::read(y, stage + XTile::BYTES, at.n, vector);
#pragma unroll
    for (int turn = 0; turn < OWN_N * VECTOR; turn++) {
        // Y's values are used in the order of their loads, so that few are in registers at once.
        const int j = Y_K_MAJOR ? turn / VECTOR : turn % OWN_N, k = Y_K_MAJOR ? turn % VECTOR : turn / OWN_N;
        const SUM factor = conjugated_if(y[j][k], p.x_conjugate != p.y_conjugate);
#pragma unroll
        for (int i = 0; i < OWN_M; i++)
            sums[i][j] = multiply_add(x[i][k], factor, sums[i][j]);
    }
}

struct PartialSums {
    static constexpr int ROWS = PASS_ROWS, PARTS_OF_K = THREADS_K;
    const SUM *first;
    bool conjugate;

    INLINE u32 place(u32 row)
    {
        return XTile::place_of(row);
    }
    METHOD SUM finish(SUM sum) const
    {
        return conjugated_if(sum, conjugate);
    }
};

struct Tile : Span {
    const ring_params &p;

    METHOD void accumulate(u8 *shared, Position at, Sums &sums) const
    {
        walk_ring<XTile, YTile>(p.gemm, *this, shared, [&](const u8 *stage, int count) {
#pragma unroll 1
            for (int k = at.k * VECTOR; k < count; k += THREADS_K * VECTOR)
                multiply_vector(p.gemm, stage, at, k / VECTOR, sums);
        });
    }

    METHOD bool mends() const
    {
        return (is_same<STORED, f32> || is_same<STORED, cf32>)&&p.flags;
    }

    // Whether this row of X, or of Y, holds a value in this range of k that could not be split.
    METHOD bool is_unfit(bool of_y, int index) const
    {
        const gemm_params &gemm = p.gemm;
        const int rows = of_y ? gemm.y_rows : gemm.x_rows;
        const u32 stored = batch * (of_y ? gemm.y_batch_step : gemm.x_batch_step),
                  slices = gemm.schedule.slices;
        if (index >= rows)
            return false;
        const int k = global(reinterpret_cast<const int *>(of_y ? p.y_witnesses : p.x_witnesses) +
                             split_witness(stored, slices, output - batch * slices, rows, index));
        if (k < k_begin || k >= k_end)
            return false;
        const u32 *words =
            reinterpret_cast<const u32 *>(element<STORED>(of_y ? gemm.y : gemm.x, stored, index, k));
        return !split_holds(global(words)) || (is_complex<STORED> && !split_holds(global(words + 1)));
    }

    // For the whole block.
    METHOD bool needs_mending() const
    {
        bool any = false;
#pragma unroll 1
        for (int i = threadIdx.x; i < TILE_M + TILE_N; i += THREADS)
            any |= is_unfit(i >= TILE_M, i < TILE_M ? row + i : column + i - TILE_M);
        return __syncthreads_or(any);
    }

    METHOD void store_rows(const SUM *parts, int first_row) const
    {
        const TileStore<PartialSums> out{
            p.gemm.epilogue, {parts, bool(p.gemm.x_conjugate)}, output, first_row, column};
        if (!mends())
            return out.store();
        const bool whole_column = is_unfit(true, column + threadIdx.x % TILE_N);
        out.store_runs<1, false, 1>([&](int of_out) { return whole_column || is_unfit(false, of_out); });
    }

    METHOD void store(SUM *parts, Position at, const Sums &sums) const
    {
        constexpr int WIDEST = TileStore<PartialSums>::WIDEST;
        constexpr int RUN = YTile::RUN < WIDEST ? YTile::RUN : WIDEST;
        SUM *own = parts + (at.k * PASS_ROWS + at.m) * SUMS_PITCH + at.n * YTile::RUN;
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++) {
            __syncthreads();
#pragma unroll
            for (int i = 0; i < OWN_M / PASSES; i++)
#pragma unroll
                for (int j = 0; j < OWN_N; j += RUN) {
                    Run<SUM, RUN> run;
#pragma unroll
                    for (int next = 0; next < RUN; next++)
                        run.at[next] = sums[pass * OWN_M / PASSES + i][j + next];
                    *reinterpret_cast<Run<SUM, RUN> *>(own + i * THREADS_M * SUMS_PITCH + YTile::row_of(j)) =
                        run;
                }
            __syncthreads();
            store_rows(parts, row + pass * PASS_ROWS);
        }
    }
};

// For a whole warp. Every warp of the grid gets the same answer.
INLINE bool any_flag_raised(u64 flags)
{
    u32 raised = 0;
#pragma unroll
    for (int i = 0; i < SPLIT_FLAGS / 512; i++) {
        const uint4 some = global(reinterpret_cast<const uint4 *>(flags) + i * 32 + threadIdx.x % 32);
        raised |= some.x | some.y | some.z | some.w;
    }
    return __any_sync(WHOLE_WARP, raised);
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    KERNEL(const __grid_constant__ ring_params p)
{
    extern __shared__ __align__(16) u8 shared[];
    const Position at;
    Tile tile{find_span(p, blockIdx.x), p};
    start_block(p, tile);
    if (tile.mends() && !any_flag_raised(p.flags))
        return;
    for (u32 next = blockIdx.x + gridDim.x;; next += gridDim.x) {
        if (!tile.mends() || tile.needs_mending()) {
            Sums sums = {};
            prefetch_addends(p.gemm.epilogue, tile);
            tile.accumulate(shared, at, sums);
            tile.store(reinterpret_cast<SUM *>(shared), at, sums);
        }
        if (next >= p.gemm.schedule.tiles)
            return;
        static_cast<Span &>(tile) = find_span(p, next);
        __syncthreads(); // the next tile's copies overwrite the sums
    }
}
