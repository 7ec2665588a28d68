// sm90.cu's consumers for types of up to 32 bits: warpgroups that multiply by wgmma.
#pragma once
#include "held.cuh"
#include "partials.cuh"
#include "ring.cuh"

constexpr int BANDS = TILE_M / (16 * WARPS_M); // of 64 rows, for each warpgroup
constexpr int BAND_SUMS = TILE_N / 2, SUMS = BANDS * BAND_SUMS;
constexpr int PROMPT_COLUMNS = TILE_N - HELD_COLUMNS;
constexpr u32 C_LEAD_STEPS = 8; // long enough for C to reach L2, and too short for it to be pushed out again
static_assert(PROMOTES || (PARTS == 1 && CHUNK_N == TILE_N), "only promotion takes a tile in pieces");

struct Consumer {
    using XDescriptor = Descriptor<X_K_MAJOR, LINE_BYTES>;
    using YDescriptor = Descriptor<Y_K_MAJOR, LINE_BYTES>;
    Ring ring;
    u32 team, warp; // the warp's number in its team
    Releaser release;

    METHOD Consumer(Ring stages, const Tiles &tiles, u32 math_warp)
        : ring(stages), team(math_warp / WARPS_M), warp(math_warp % WARPS_M), release(tiles)
    {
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
#pragma unroll
        for (int slice = 0; slice < LINE_BYTES / 32; slice++)
#pragma unroll
            for (int band = 0; band < BANDS; band++)
                wgmma(sums + band * BAND_SUMS, x.at(band * 64 * LINE_BYTES, slice), y.at(0, slice),
                      !first || slice);
        wgmma_commit();
        ring.advance();
        return empty;
    }

    // Keeps one step in flight while it waits for the one before. The first stands apart so that ptxas sees
    // that it overwrites the sums, and lets the epilogue use their registers.
    template <class Enter, class Work> METHOD void accumulate(Sum (&sums)[SUMS], Enter enter, Work meanwhile)
    {
        u32 previous = start_step<true>(sums);
        const u32 steps = enter();
        meanwhile(0);
#pragma unroll 1
        for (u32 step = 1; step < steps; step++) {
            const u32 empty = start_step<false>(sums);
            wgmma_wait<1>();
            release(previous);
            previous = empty;
            meanwhile(step);
        }
        pass_turn();
        wgmma_wait<0>();
        pin(sums);
        release(previous);
    }

    // Tensor cores truncate as they add, and keep about 14 bits for fp8. So each step's sum starts from zero,
    // with the smallest products of parts first, and is then added in f32.
    template <class Work> METHOD void accumulate_promoting(Sum (&sums)[SUMS], u32 steps, Work meanwhile)
    {
        constexpr int CHUNKS = TILE_N / CHUNK_N, PRODUCTS = PARTS * (PARTS + 1) / 2;
#pragma unroll
        for (int i = 0; i < SUMS; i++)
            sums[i] = 0;
        Sum fresh[CHUNK_N / 2];
        for (u32 step = 0; step < steps; step++, ring.advance()) {
            const XDescriptor x = x_tile();
            const YDescriptor y = y_tile();
            meanwhile(step);
            barrier_wait(ring.full(), ring.parity);
#pragma unroll
            for (int piece = 0; piece < BANDS * CHUNKS; piece++) {
                pin(fresh);
                wgmma_begin();
#pragma unroll
                for (int product = PRODUCTS - 1; product >= 0; product--)
#pragma unroll
                    for (int slice = 0; slice < LINE_BYTES / 32; slice++)
                        wgmma(fresh,
                              x.at(x_part(product) * X_BYTES + piece / CHUNKS * 64 * LINE_BYTES, slice),
                              y.at(y_part(product) * Y_BYTES + piece % CHUNKS * CHUNK_N * LINE_BYTES, slice),
                              product < PRODUCTS - 1 || slice);
                wgmma_commit();
                wgmma_wait<0>();
                pin(fresh);
                if (piece == BANDS * CHUNKS - 1)
                    release(ring.empty());
#pragma unroll
                for (int i = 0; i < CHUNK_N / 2; i++)
                    sums[piece * CHUNK_N / 2 + i] = add(sums[piece * CHUNK_N / 2 + i], fresh[i]);
            }
        }
        pass_turn();
    }

    METHOD Place corner_of(const Tiles &tiles) const
    {
        return {tiles.now.output, tiles.row() + int(warp / 4 * BANDS * 64 + warp % 4 * 16), tiles.column()};
    }

    INLINE void prefetch_tile_c(const epilogue_params &p, Place corner)
    {
#pragma unroll 1
        for (int band = 0; band < BANDS; band++)
            prefetch_c<TILE_N>(p, {corner.batch, corner.row + 64 * band, corner.column});
    }

    // Leaves the last columns out if they are held.
    INLINE void store(const sm90_params &p, Staging &staging, const Sum *sums, Place corner, bool holds)
    {
#pragma unroll
        for (int band = 0; band < BANDS; band++, sums += BAND_SUMS) {
            const Place at{corner.batch, corner.row + 64 * band, corner.column};
            if constexpr (DIRECT) {
                store_fragments<TILE_N / 8>(p.gemm.epilogue, sums, at);
            } else if (!HELD_COLUMNS || band < BANDS - 1) {
                staging.store<TILE_N>(p, sums, at);
            } else if constexpr (HELD_COLUMNS > 0) {
                if constexpr (PROMPT_COLUMNS > 0)
                    staging.store<PROMPT_COLUMNS>(p, sums, at);
                if (!holds)
                    staging.store<HELD_COLUMNS>(p, sums + PROMPT_COLUMNS / 2,
                                                {at.batch, at.row, at.column + PROMPT_COLUMNS});
            }
        }
    }

    METHOD void run(const sm90_params &p, Tiles &tiles, u8 *scratch)
    {
        const epilogue_params &epilogue = p.gemm.epilogue;
        Staging staging{scratch, team * WARPS_M + warp};
        Held held;
        const StreamK<MULTICAST * WARPS_M> stream_k{p, tiles.unit, tiles.rank * WARPS_M + warp};
        if (STREAM_K)
            stream_k.claim_counters();
        for (u32 turn = 0, more = tiles.more; more; more = tiles.any_left(), turn++) {
            // Finding a tile takes several divisions, so that is done while its first step runs.
            auto enter = [&] {
                if (turn && !PINGPONG)
                    tiles.next();
                prefetch_bias(epilogue, {tiles.now.output, 0, tiles.column()});
                return tiles.steps();
            };
            if (PINGPONG && turn)
                tiles.next();
            if (PINGPONG && turn % 2 != team) {
                ring.skip(tiles.steps());
                continue;
            }
            if (PINGPONG && turn)
                await_turn();
            Sum sums[SUMS];
            auto meanwhile = [&](u32 step) {
                held.store_if_due(p, staging, step);
                if (ADDS_C && step + min(tiles.steps(), C_LEAD_STEPS) == tiles.steps())
                    prefetch_tile_c(epilogue, corner_of(tiles));
            };
            if constexpr (PROMOTES)
                accumulate_promoting(sums, enter(), meanwhile);
            else
                accumulate(sums, enter, meanwhile);

            const Place corner = corner_of(tiles);
            if constexpr (SPLIT > 1) {
                store_split_k<SPLIT, 32 * WARPS_M>(
                    epilogue, reinterpret_cast<Chunk *>(scratch), tiles.rank, sums, [&](int i) {
                        return Place{corner.batch, corner.row + i / (TILE_N / 8) * 64,
                                     corner.column + i % (TILE_N / 8) * 8};
                    });
                return;
            }
            const bool stores =
                corner.row < epilogue.rows &&
                (!STREAM_K || tiles.steps() == p.gemm.schedule.steps || stream_k.gather(tiles.now, sums));
            const bool holds = HELD_COLUMNS && stores && tiles.whole_tile_follows(Held::STEPS_NEEDED);
            if (stores)
                store(p, staging, sums, corner, holds);
            held.take(sums + SUMS - HELD_COLUMNS / 2,
                      {corner.batch, corner.row + 64 * (BANDS - 1), corner.column + PROMPT_COLUMNS}, holds);
        }
        if (!DIRECT)
            await_stores<0>();
    }
};
