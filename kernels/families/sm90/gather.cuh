// The producer of a kernel that gathers: its rows of A are those that the table of groups.h lists, anywhere
// in the caller's x. Hopper's TMA has no gather. So a tile of few rows takes one TMA load for each, and a
// taller one is copied by cp.async, with TMA's swizzle. The weights come as in producer.cuh. Rows past the
// group's end are not loaded, as each affects only its own results.
// Defines: GATHER_WARPS, which copy by cp.async; or 0.
#pragma once
#include "kernels/families/sm90/producer.cuh"

#if !GATHERS
#define GATHER_WARPS 0
#else
struct Gatherer {
    static constexpr int ROWS = SWAPPED ? TILE_N : TILE_M, HELD = (ROWS + 31) / 32;
    static constexpr u32 START = SWAPPED ? X_BYTES : 0; // of A in a stage
    const sm90_params &p;
    Tiles &tiles;
    const Producer &producer;
    const u32 lane = threadIdx.x % 32;

    METHOD int first_row() const
    {
        return SWAPPED ? tiles.column() : tiles.row();
    }
    METHOD int row_count() const
    {
        return min(ROWS, tiles.end - first_row());
    }
    // -1 past the group's end.
    METHOD int token_of(int row) const
    {
        return row < row_count() ? global(tokens_of(tiles.table, tiles.plan) + first_row() + row) : -1;
    }

    METHOD Producer::Feed feed_with(u32 other_bytes) const
    {
        Producer::Feed feed = producer.feed();
        feed.bytes =
            other_bytes + (SWAPPED ? producer.x.bytes(tiles.row()) : producer.y.bytes(tiles.column()));
        return feed;
    }

    METHOD void load_weights(const Producer::Feed &feed, const Ring &ring, u32 step) const
    {
        barrier_expect(ring.full(), feed.bytes);
        producer.load(feed, ring, step, SWAPPED, !SWAPPED);
    }

    // For one thread of a swapped kernel.
    METHOD void load_by_tma(Ring &ring) const
    {
        int tokens[ROWS];
#pragma unroll
        for (int row = 0; row < ROWS; row++)
            tokens[row] = token_of(row);
        const int rows = row_count();
        Producer::Feed feed = feed_with(rows * LINE_BYTES);
        feed.pin();
#pragma unroll 1
        for (u32 step = 0; step < tiles.steps(); step++, ring.advance()) {
            barrier_wait(ring.empty(), ring.parity ^ 1);
            load_weights(feed, ring, step);
#pragma unroll
            for (int row = 0; row < ROWS; row++) {
                if (row == rows)
                    break;
                load_box(p.y.whole, {int(step) * TILE_K, tokens[row], 0},
                         ring.memory() + START + row * LINE_BYTES, ring.full(), false);
            }
        }
    }

    // Eight lanes copy a line. A chunk lies wholly before the end of k, or is filled with zeros.
    METHOD void copy_lines(u32 to, u32 step, const int (&tokens)[HELD]) const
    {
        const view &a = SWAPPED ? p.gemm.y : p.gemm.x;
        const int k = step * TILE_K + lane % 8 * (16 / sizeof(STORED)), bytes = k < p.gemm.k ? 16 : 0;
        const u64 from = a.address + (bytes ? k : 0) * sizeof(STORED);
        const u32 pitch = u32(a.row_stride) * sizeof(STORED);
        const u32 own = to + lane / 8 * LINE_BYTES + (lane % 8 ^ lane / 8) * 16;
#pragma unroll
        for (int row = 0; row < ROWS; row += 4) {
            if (row % 32 == 0 && row >= row_count())
                break;
            const int token = __shfl_sync(WHOLE_WARP, tokens[row / 32], row % 32 + lane / 8);
            asm volatile("{ .reg .pred p; setp.ge.s32 p, %3, 0;"
                         "@p cp.async.cg.shared.global [%0], [%1], 16, %2; }" ::"r"((own ^ row % 8 * 16) +
                                                                                    row * LINE_BYTES),
                         "l"(from + u64(u32(token)) * pitch), "r"(bytes), "r"(token)
                         : "memory");
        }
    }

    // Each warp fills stages of its own, so that it can wait for its copies and fence them for wgmma while
    // the other warps' are in flight. It also sees every phase of those stages' barriers. Its arrival is a
    // full barrier's second, after the one that expects the weights.
    INLINE bool fills(const Ring &ring, u32 warp)
    {
        return ring.stage % (GATHER_WARPS ? GATHER_WARPS : 1) == warp;
    }

    METHOD void load_by_copies(Ring &ring, u32 warp) const
    {
        int tokens[HELD];
#pragma unroll
        for (int i = 0; i < HELD; i++)
            tokens[i] = token_of(32 * i + lane);
        const Producer::Feed feed = feed_with(0);
#pragma unroll 1
        for (u32 step = 0; step < tiles.steps(); step++, ring.advance()) {
            if (!fills(ring, warp))
                continue;
            barrier_wait(ring.empty(), ring.parity ^ 1);
            if (elected())
                load_weights(feed, ring, step);
            __syncwarp();
            copy_lines(ring.memory() + START, step, tokens);
            asm volatile("cp.async.commit_group; cp.async.wait_group 0;" ::: "memory");
            publish_to_copy_engine();
            if (elected())
                barrier_arrive(ring.full());
        }
    }

    // For each warp that does not multiply, numbered from 0.
    METHOD void run(u32 warp) const
    {
        if (!GATHER_WARPS && (warp || !elected()))
            return;
        Ring ring = producer.start;
        for (; tiles.more; tiles.next())
            if constexpr (GATHER_WARPS > 0)
                load_by_copies(ring, warp);
            else
                load_by_tma(ring);
                // A block must outlive its peers' last arrivals on its barriers.
#pragma unroll 1
        for (int i = 0; MULTICAST > 1 && i < STAGES; i++, ring.advance())
            if (fills(ring, warp))
                barrier_wait(ring.empty(), ring.parity ^ 1);
    }
};
#endif
