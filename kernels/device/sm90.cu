// The Hopper family. One thread feeds a ring of stages by TMA; warpgroups multiply them by wgmma. Blocks are
// persistent, and take their work from schedule.h. kernels/plan/recipe.c lists the defines.
//
// Shared memory: the stages, then the epilogue's, then a full and an empty barrier for each stage. A stage
// holds every part of X's tile, then every part of Y's.
#include "partials.cuh"
#include "staging.cuh"
#include "wgmma.cuh"

constexpr int LINE_BYTES = TILE_K * sizeof(STORED);
constexpr int X_BYTES = TILE_M * LINE_BYTES, Y_BYTES = TILE_N * LINE_BYTES;
constexpr int STAGE_BYTES = PARTS * (X_BYTES + Y_BYTES);
constexpr int MULTICAST = CLUSTER_M * CLUSTER_N, CLUSTER = MULTICAST * SPLIT;
constexpr int PEERS = CLUSTER_M + CLUSTER_N - 1; // blocks that feed this one, itself included
constexpr int TEAMS = PINGPONG ? 2 : 1, MATH_WARPS = TEAMS * WARPS_M;
constexpr int BANDS = TILE_M / (16 * WARPS_M); // of 64 rows, for each warpgroup
constexpr int BAND_SUMS = TILE_N / 2, SUMS = BANDS * BAND_SUMS;
static_assert(X_BYTES % (8 * LINE_BYTES) == 0 && Y_BYTES % (8 * LINE_BYTES) == 0, "tiles are whole swizzle atoms");
static_assert(PROMOTES || (PARTS == 1 && CHUNK_N == TILE_N), "only promotion takes a tile in pieces");

struct Ring {
    u32 stages, barriers;
    u32 stage = 0, parity = 0;

    METHOD u32 memory() const
    {
        return stages + stage * STAGE_BYTES;
    }
    METHOD u32 full() const
    {
        return barriers + 8 * stage;
    }
    METHOD u32 empty() const
    {
        return full() + 8 * STAGES;
    }
    METHOD void advance()
    {
        if (++stage == STAGES)
            stage = 0, parity ^= 1;
    }
    METHOD void skip(u32 count)
    {
        parity ^= (stage + count) / STAGES % 2;
        stage = (stage + count) % STAGES;
    }
};

// This block's share of the schedule, one tile at a time.
struct Tiles {
    const schedule &plan;
    const u32 unit = blockIdx.x / CLUSTER, rank = blockIdx.x % CLUSTER;
    const u32 rank_m = rank % CLUSTER_M, rank_n = rank % MULTICAST / CLUSTER_M;
    cursor position = schedule_start(&plan, unit);
    work now;
    bool more;

    METHOD explicit Tiles(const schedule &of) : plan(of)
    {
        if (!STREAM_K)
            position.shared_step = position.shared_end = 0;
        next();
    }
    METHOD void next()
    {
        more = schedule_next(&plan, &position, &now);
        if (SPLIT > 1 && more) {
            const u32 begin = now.step_begin, steps = now.step_end - begin;
            now.step_begin = begin + share_begin(steps, SPLIT, rank);
            now.step_end = begin + share_begin(steps, SPLIT, rank + 1);
        }
    }
    METHOD int row() const
    {
        return (now.row * CLUSTER_M + rank_m) * TILE_M;
    }
    METHOD int column() const
    {
        return (now.column * CLUSTER_N + rank_n) * TILE_N;
    }
    METHOD u32 steps() const
    {
        return now.step_end - now.step_begin;
    }
};

// Loads one operand's tiles. Each of the `sharers` blocks that need a tile loads a piece of it for all of them.
template <bool k_major, int rows, int sharers> struct Loader {
    const encoded_map &map;
    u32 piece;
    u16 blocks;
    u64 policy;

    METHOD void load(u32 to, u32 barrier, int batch, int row, int step) const
    {
        constexpr int BOXES = k_major ? PARTS : rows / 64, BOX_LINES = k_major ? rows : TILE_K;
        const int line = piece * (BOX_LINES / sharers), k = step * TILE_K;
        UNROLL for (int i = 0; i < BOXES; i++) {
            const Box box = k_major ? Box{k, row + line, batch + i} : Box{row + 64 * i, k + line, batch};
            const u32 at = to + (i * BOX_LINES + line) * LINE_BYTES;
            if (sharers > 1)
                multicast_box(map, box, at, barrier, policy, blocks);
            else
                load_box(map, box, at, barrier, policy);
        }
    }
};

struct Producer {
    const sm90_params &p;
    Tiles &tiles;
    const Ring start;
    Loader<X_K_MAJOR, TILE_M, CLUSTER_N> x;
    Loader<Y_K_MAJOR, TILE_N, CLUSTER_M> y;

    METHOD Producer(const sm90_params &params, Tiles &work, Ring stages)
        : p(params), tiles(work), start(stages),
          x{p.x_map, tiles.rank_n, u16(((1 << MULTICAST) - 1) / ((1 << CLUSTER_M) - 1) << tiles.rank_m),
            l2_policy(p.x_read_once)},
          y{p.y_map, tiles.rank_m, u16(((1 << CLUSTER_M) - 1) << tiles.rank_n * CLUSTER_M), l2_policy(p.y_read_once)}
    {
    }

    METHOD void load(const Ring &to, u32 step, bool load_x, bool load_y) const
    {
        if (load_x)
            x.load(to.memory(), to.full(), tiles.now.batch * p.gemm.x_batch_step, tiles.row(), step);
        if (load_y)
            y.load(to.memory() + PARTS * X_BYTES, to.full(), tiles.now.batch * p.gemm.y_batch_step, tiles.column(), step);
    }

    // Starts a constant operand into the first stages while the previous kernel still runs.
    METHOD void begin(u32 early) const
    {
        Ring ring = start;
        KEEP_LOOP for (u32 i = 0; i < early; i++, ring.advance()) {
            barrier_expect(ring.full(), STAGE_BYTES);
            load(ring, tiles.now.step_begin + i, p.early == EARLY_X, p.early == EARLY_Y);
        }
    }

    METHOD void run(u32 early) const
    {
        Ring ring = start;
        KEEP_LOOP for (u32 i = 0; i < early; i++, ring.advance())
            load(ring, tiles.now.step_begin++, p.early != EARLY_X, p.early != EARLY_Y);
        for (; tiles.more; tiles.next())
            KEEP_LOOP for (u32 step = tiles.now.step_begin; step < tiles.now.step_end; step++, ring.advance()) {
                barrier_wait(ring.empty(), ring.parity ^ 1);
                barrier_expect(ring.full(), STAGE_BYTES);
                load(ring, step, true, true);
            }
    }
};

struct Consumer {
    using XDescriptor = Descriptor<X_K_MAJOR, LINE_BYTES>;
    using YDescriptor = Descriptor<Y_K_MAJOR, LINE_BYTES>;
    Ring ring;
    int team, warp; // the warp's number in its team
    u32 peer;       // the block that this lane tells when a stage is free

    METHOD void release(u32 barrier) const
    {
        if (PEERS == 1 && threadIdx.x % 32 == 0)
            barrier_arrive(barrier);
        if (PEERS > 1 && threadIdx.x % 32 < PEERS)
            barrier_arrive_remote(in_block(barrier, peer));
    }

    // Teams use the tensor cores in turn. That also keeps either from waiting on a stage two laps ahead.
    METHOD void await_turn() const
    {
        asm volatile("bar.sync %0, 256;" ::"r"(1 + team) : "memory");
    }
    METHOD void pass_turn() const
    {
        if (PINGPONG)
            asm volatile("bar.arrive %0, 256;" ::"r"(2 - team) : "memory");
    }

    METHOD XDescriptor x_tile() const
    {
        return XDescriptor(ring.memory() + warp / 4 * BANDS * 64 * LINE_BYTES);
    }
    METHOD YDescriptor y_tile() const
    {
        return YDescriptor(ring.memory() + PARTS * X_BYTES);
    }

    // Starts one step's wgmmas, and returns the barrier that frees their stage.
    template <bool first> METHOD u32 start_step(Sum (&sums)[SUMS])
    {
        const XDescriptor x = x_tile();
        const YDescriptor y = y_tile();
        const u32 empty = ring.empty();
        barrier_wait(ring.full(), ring.parity);
        wgmma_begin();
        UNROLL for (int slice = 0; slice < LINE_BYTES / 32; slice++)
            UNROLL for (int band = 0; band < BANDS; band++)
                wgmma(sums + band * BAND_SUMS, x.at(band * 64 * LINE_BYTES, slice), y.at(0, slice), !first || slice);
        wgmma_commit();
        ring.advance();
        return empty;
    }

    // Keeps one step in flight while it waits for the one before. The first stands apart so that ptxas sees
    // that it overwrites the sums, and lets the epilogue use their registers.
    METHOD void accumulate(Sum (&sums)[SUMS], u32 steps)
    {
        u32 previous = start_step<true>(sums);
        KEEP_LOOP for (u32 step = 1; step < steps; step++) {
            const u32 empty = start_step<false>(sums);
            wgmma_wait<1>();
            release(previous);
            previous = empty;
        }
        pass_turn();
        wgmma_wait<0>();
        pin(sums);
        release(previous);
    }

    // Tensor cores truncate as they add, and keep about 14 bits for fp8. So each step's sum starts from zero,
    // with the smallest products of parts first, and is then added in f32.
    METHOD void accumulate_promoting(Sum (&sums)[SUMS], u32 steps)
    {
        constexpr int CHUNKS = TILE_N / CHUNK_N, PRODUCTS = PARTS * (PARTS + 1) / 2;
        UNROLL for (int i = 0; i < SUMS; i++)
            sums[i] = 0;
        Sum fresh[CHUNK_N / 2];
        for (u32 step = 0; step < steps; step++, ring.advance()) {
            const XDescriptor x = x_tile();
            const YDescriptor y = y_tile();
            barrier_wait(ring.full(), ring.parity);
            UNROLL for (int piece = 0; piece < BANDS * CHUNKS; piece++) {
                pin(fresh);
                wgmma_begin();
                UNROLL for (int product = PRODUCTS - 1; product >= 0; product--)
                    UNROLL for (int slice = 0; slice < LINE_BYTES / 32; slice++)
                        wgmma(fresh, x.at(x_part(product) * X_BYTES + piece / CHUNKS * 64 * LINE_BYTES, slice),
                              y.at(y_part(product) * Y_BYTES + piece % CHUNKS * CHUNK_N * LINE_BYTES, slice),
                              product < PRODUCTS - 1 || slice);
                wgmma_commit();
                wgmma_wait<0>();
                pin(fresh);
                if (piece == BANDS * CHUNKS - 1)
                    release(ring.empty());
                UNROLL for (int i = 0; i < CHUNK_N / 2; i++)
                    sums[piece * CHUNK_N / 2 + i] = add(sums[piece * CHUNK_N / 2 + i], fresh[i]);
            }
        }
        pass_turn();
    }

    METHOD void run(const sm90_params &p, Tiles &tiles, u8 *scratch)
    {
        const epilogue_params &epilogue = p.gemm.epilogue;
        Staging staging{scratch, team * WARPS_M + warp};
        for (u32 turn = 0; tiles.more; tiles.next(), turn++) {
            if (PINGPONG && turn % 2 != team) {
                ring.skip(tiles.steps());
                continue;
            }
            if (PINGPONG && turn)
                await_turn();
            Sum sums[SUMS];
            if constexpr (PROMOTES)
                accumulate_promoting(sums, tiles.steps());
            else
                accumulate(sums, tiles.steps());

            const Place corner{tiles.now.output, tiles.row() + warp / 4 * BANDS * 64 + warp % 4 * 16, tiles.column()};
            if constexpr (SPLIT > 1) {
                store_split_k<SPLIT, 32 * WARPS_M>(epilogue, reinterpret_cast<Quad *>(scratch), tiles.rank, sums, [&](int i) {
                    return Place{corner.batch, corner.row + i / (TILE_N / 8) * 64, corner.column + i % (TILE_N / 8) * 8};
                });
                return;
            }
            if (corner.row >= epilogue.rows)
                continue;
            if (STREAM_K && tiles.steps() < p.gemm.schedule.steps &&
                !gather_stream_k<MULTICAST * WARPS_M>(p, tiles.now, tiles.unit, tiles.rank * WARPS_M + warp, sums))
                continue;
            UNROLL for (int band = 0; band < BANDS; band++) {
                const Place at{corner.batch, corner.row + 64 * band, corner.column};
                if constexpr (DIRECT)
                    store_fragments<TILE_N / 8>(epilogue, sums + band * BAND_SUMS, at);
                else
                    staging.store(p, sums + band * BAND_SUMS, at);
            }
        }
        if (!DIRECT)
            await_stores<0>();
    }
};

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM) KERNEL(const __grid_constant__ sm90_params p)
{
    extern __shared__ __align__(1024) u8 shared[];
    const Ring ring{shared_address(shared), shared_address(shared) + SHARED_BYTES - 16 * STAGES};
    const int warp = __shfl_sync(WHOLE_WARP, threadIdx.x / 32, 0), lane = threadIdx.x % 32;
    const bool produces = warp == MATH_WARPS;

    if (produces && elected()) {
        prefetch_map(p.x_map);
        prefetch_map(p.y_map);
        if (!DIRECT && p.out_mapped)
            prefetch_map(p.out_map);
        for (int stage = 0; stage < STAGES; stage++) {
            barrier_init(ring.full() + 8 * stage, 1);
            barrier_init(ring.empty() + 8 * stage, WARPS_M * PEERS);
        }
        asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }
    if (CLUSTER > 1)
        cluster_sync();
    else
        __syncthreads();

    if (warp >= MATH_WARPS) {
        if (MOVES_REGISTERS)
            asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(MATH_WARPS == 8 ? 40 : 32));
        Tiles tiles(p.gemm.schedule);
        const Producer producer(p, tiles, ring);
        const u32 early = p.early != EARLY_NONE && tiles.more ? min(tiles.steps(), STAGES) : 0;
        if (produces && early && elected())
            producer.begin(early);
        await_previous_kernel();
        if (PARTS > 1 && !gate_is_open(p.gemm.gate))
            return;
        if (produces && elected())
            producer.run(early);
        if (SPLIT > 1)
            cluster_sync();
    } else {
        if (MOVES_REGISTERS)
            asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(MATH_WARPS == 8 ? 232 : 160));
        Tiles tiles(p.gemm.schedule);
        // Lanes below CLUSTER_M tell the blocks of this column; the next ones tell the rest of this row.
        const u32 other_n = (tiles.rank_n + lane - CLUSTER_M + 1) % CLUSTER_N;
        const u32 peer = lane < CLUSTER_M ? tiles.rank_n * CLUSTER_M + lane : other_n * CLUSTER_M + tiles.rank_m;
        Consumer consumer{ring, warp / WARPS_M, warp % WARPS_M, peer};
        await_previous_kernel();
        if (PARTS > 1 && !gate_is_open(p.gemm.gate))
            return;
        consumer.run(p, tiles, shared + STAGES * STAGE_BYTES);
    }
    if (MULTICAST > 1)
        cluster_meet(); // a block must outlive its peers' last arrivals on its barriers
}
