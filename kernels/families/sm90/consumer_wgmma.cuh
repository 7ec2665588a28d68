// sm90.cu's consumers for types of up to 32 bits. For each step of k, a warpgroup waits for a stage's full
// barrier, starts its wgmmas, and releases the stage before. The warps that share a tile are a team: all of
// the block's, or with ping-pong one warpgroup of two. After the last step each warp applies the epilogue to
// its own rows, unless stream-K or split-K must first add other blocks' parts.
#pragma once
#include "kernels/families/sm90/partials.cuh"
#include "kernels/families/sm90/results.cuh"
#include "kernels/families/sm90/wgmma.cuh"
#ifdef RAW_X
#include "kernels/families/sm90/raw.cuh"
#endif

constexpr bool STAGGERS = DEFERRED_COLUMNS || (GATED && WARPS_M == 8);
constexpr u32 STAGGER = !STAGGERS ? 0 : STAGES > 3 ? 3 : STAGES - 1; // steps, fewer than the ring holds
constexpr u32 C_LEAD_STEPS = 8; // long enough for C to reach L2, and too short for it to be pushed out again
static_assert(PROMOTES || (PARTS == 1 && CHUNK_N == TILE_N), "only promotion takes a tile in pieces");

struct Consumer {
    using XDescriptor = Descriptor<X_K_MAJOR, LINE_BYTES>;
    using YDescriptor = Descriptor<Y_K_MAJOR, LINE_BYTES>;
    Ring ring;
    u32 team, warp; // the warp's number in its team
    Releaser release;
    Results results;

    METHOD Consumer(Ring stages, const Tiles &tiles, u32 math_warp)
        : ring(stages), team(math_warp / WARPS_M), warp(math_warp % WARPS_M), release(tiles)
    {
    }

    // Between two warpgroups.
    INLINE void await_turn(u32 turn)
    {
        asm volatile("bar.sync %0, 256;" ::"r"(1 + turn) : "memory");
    }
    INLINE void pass_turn(u32 turn)
    {
        asm volatile("bar.arrive %0, 256;" ::"r"(1 + turn) : "memory");
    }

    // Teams use the tensor cores in turn. That also keeps either from waiting on a stage two laps ahead.
    METHOD void let_other_team_start() const
    {
        if (PINGPONG)
            pass_turn(1 - team);
    }

    METHOD XDescriptor x_tile() const
    {
        return XDescriptor(ring.memory() + warp / 4 * BANDS * 64 * LINE_BYTES);
    }
    METHOD YDescriptor y_tile() const
    {
        return YDescriptor(ring.memory() + Y_START);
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

    // Keeps one step in flight while it waits for the one before. Nothing else belongs in this loop: the
    // tensor cores idle through whatever ptxas places between two wgmmas.
    METHOD void take_steps(Sum (&sums)[SUMS], u32 &previous, u32 count)
    {
#pragma unroll 1
        for (u32 step = 0; step < count; step++) {
            const u32 empty = start_step<false>(sums);
            wgmma_wait<1>();
            release(previous);
            previous = empty;
        }
    }

    // If staggered, the first warpgroup ends before the second, so that each one's epilogue overlaps the
    // other's multiplies. That takes a tile longer than the ring, or the first could pass two turns before
    // one is taken.
    METHOD void take_last_steps(Sum (&sums)[SUMS], u32 &previous, u32 count, bool staggered)
    {
        if (staggered && warp >= 4)
            await_turn(0);
        take_steps(sums, previous, count);
        if (staggered && warp < 4)
            pass_turn(0);
    }

    // The first step stands apart so that ptxas sees that it overwrites the sums, and lets the epilogue use
    // their registers. Finding the tile takes several divisions, so that is done while it runs.
    METHOD void accumulate(const sm90_params &p, Tiles &tiles, bool found, Sum (&sums)[SUMS],
                           TileTerms &terms)
    {
        u32 previous = start_step<true>(sums);
        if (!found)
            tiles.next();
        u32 left = tiles.steps() - 1;
        if (DEFERRED_COLUMNS && !found && tiles.steps() >= DeferredStore::STEPS_NEEDED) {
#pragma unroll
            for (int portion = 0; portion < DeferredStore::PORTIONS; portion++) {
                // With a constant count, ptxas would unroll the steps and put this work between wgmmas.
                const u32 count = min(DeferredStore::steps_before(portion, warp / 4), left);
                take_steps(sums, previous, count);
                left -= count;
                results.deferred.advance(p, results.staging, portion);
            }
        }
        if (ADDS_C && left > C_LEAD_STEPS) {
            take_steps(sums, previous, left - C_LEAD_STEPS);
            left = C_LEAD_STEPS;
        }
        terms.start_loading(p.gemm.epilogue, corner_of(tiles));
        const u32 last = min(left, STAGGER);
        take_steps(sums, previous, left - last);
        results.prepare(p, terms);
        if (STAGGER)
            take_last_steps(sums, previous, last, tiles.steps() >= DeferredStore::STEPS_NEEDED + STAGES);
        let_other_team_start();
        wgmma_wait<0>();
        pin(sums);
        release(previous);
    }

    // Tensor cores truncate as they add, and keep about 14 bits for fp8. So each step's sum starts from zero,
    // with the smallest products of parts first, and is then added in f32.
    METHOD void accumulate_promoting(Sum (&sums)[SUMS], u32 steps)
    {
        constexpr int CHUNKS = TILE_N / CHUNK_N, PRODUCTS = PARTS * (PARTS + 1) / 2;
#pragma unroll
        for (int i = 0; i < SUMS; i++)
            sums[i] = 0;
        Sum fresh[CHUNK_N / 2];
        for (u32 step = 0; step < steps; step++, ring.advance()) {
            const XDescriptor x = x_tile();
            const YDescriptor y = y_tile();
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
                    sums[piece * CHUNK_N / 2 + i] = promoted(sums[piece * CHUNK_N / 2 + i], fresh[i]);
            }
        }
        let_other_team_start();
    }

    METHOD Place corner_of(const Tiles &tiles) const
    {
        return {tiles.now.output, tiles.row() + int(warp / 4 * BANDS * 64 + warp % 4 * 16), tiles.column()};
    }

    METHOD void run(const sm90_params &p, Tiles &tiles, u8 *scratch)
    {
        const epilogue_params &epilogue = p.gemm.epilogue;
        results.staging = {scratch, team * WARPS_M + warp};
        const StreamK<MULTICAST * WARPS_M> stream_k{p, tiles.unit, tiles.rank * WARPS_M + warp};
        if (STREAM_K)
            stream_k.tag_counters();
        if (!PROMOTES && !GROUPED && tiles.more && tiles.steps() <= C_LEAD_STEPS)
            TileTerms::prefetch(epilogue, corner_of(tiles));
        for (u32 turn = 0, more = tiles.more; more; more = tiles.any_left(), turn++) {
            constexpr bool FINDS_FIRST = PINGPONG || PROMOTES || RAW;
            if (FINDS_FIRST && turn)
                tiles.next();
            if (PINGPONG && turn % 2 != team) {
                ring.skip(tiles.steps());
                tiles.await_successor(p);
                continue;
            }
            if (PINGPONG && turn)
                await_turn(team);
            Sum sums[SUMS];
            TileTerms terms;
#ifdef RAW_X
            terms.start_loading(epilogue, corner_of(tiles));
            RawWarp(warp).accumulate(p, tiles, ring, release, sums);
#else
            if constexpr (PROMOTES) {
                terms.start_loading(epilogue, corner_of(tiles));
                accumulate_promoting(sums, tiles.steps());
            } else {
                accumulate(p, tiles, FINDS_FIRST || !turn, sums, terms);
            }
#endif
            results.deferred.drop();
            tiles.await_successor(p);

            const Place corner = corner_of(tiles);
            if constexpr (SPLIT > 1) {
                store_split_k<SPLIT, 32 * WARPS_M, TILE_N / 8>(epilogue, reinterpret_cast<Chunk *>(scratch),
                                                               ring.mailbox(), tiles.rank, sums, corner);
                return;
            }
#if GROUPED
            const epilogue_params own = tiles.bounded(epilogue);
#else
            const epilogue_params &own = epilogue;
#endif
            if (corner.row < own.rows &&
                (!STREAM_K || tiles.steps() == p.gemm.schedule.steps || stream_k.gather(tiles.now, sums)))
                results.store(p, own, sums, corner, terms,
                              tiles.whole_tile_follows(DeferredStore::STEPS_NEEDED));
        }
        if (!DIRECT)
            await_stores<0>();
    }
};
