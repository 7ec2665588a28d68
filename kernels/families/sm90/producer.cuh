// sm90.cu's producer: one thread that, for each step of each tile, waits for a stage's empty barrier, tells
// its full barrier how many bytes to expect, and starts the TMA loads. In a cluster, each block loads a piece
// of a shared tile and multicasts it. Before the previous kernel has ended, it loads only constant operands.
#pragma once
#include "kernels/common/gate.cuh"
#include "kernels/families/sm90/ring.cuh"

constexpr int MAPPED = sizeof(STORED) == 16 ? 2 : 1; // tensor maps have no 16-byte element

// TMA takes about ten clocks to fill a row past the edge with zeros, and no stored result needs such rows, so
// they are left out. Not so in a square cluster: there a block's peers are not each other's, and only its
// loads keep them from arriving on its barriers a lap early.
constexpr bool TRIMS = CLUSTER_M == 1 || CLUSTER_N == 1;

// Loads one operand's tiles. Each of the `sharers` blocks that need a tile loads a piece of it for all of
// them. The tiles of groups of rows, and the halves of gated.cuh, start anywhere, and so fit no edge map.
template <bool k_major, int rows, int sharers, bool is_b> struct Loader {
    static constexpr int HALVES = HALVED && is_b ? 2 : 1;
    static constexpr bool TRIMS = ::TRIMS && HALVES == 1 && (is_b || !GROUPS_ROWS);
    static constexpr int BOXES = k_major ? PARTS * HALVES : rows / TILE_K,
                         BOX_LINES = k_major ? rows / HALVES : TILE_K;
    static constexpr int UNROLLED = BOXES <= 4 ? BOXES : 1; // more would spill the producer's few registers
    static constexpr int PIECE_LINES = BOX_LINES / sharers;
    // If all groups together have fewer rows than a box, the edge map spans them.
    static constexpr bool MAY_BE_SHORT = GROUPS_ROWS && !is_b && sharers == 1;
    const operand_maps &maps;
    int all_rows;
    u32 piece;
    u16 blocks;
    bool read_once;

    // That a stage gets, from all the sharers.
    METHOD u32 bytes(int row) const
    {
        if constexpr (MAY_BE_SHORT)
            return min(rows, all_rows) * LINE_BYTES;
        constexpr int GRAIN = k_major ? 1 : TILE_K;
        const int inside = TRIMS ? max(0, min(rows, all_rows - row)) : rows;
        return (inside + GRAIN - 1) / GRAIN * GRAIN * PARTS * LINE_BYTES;
    }

    // Where groups cut k, `batch` and `step` are the start and the line of a k_window.
    template <bool only_to_l2> METHOD void load(u32 to, u32 barrier, int batch, int row, int step) const
    {
        const int line = piece * PIECE_LINES, k = GROUPS_K ? step : step * TILE_K;
        constexpr int PER_HALF = BOXES / HALVES;
#pragma unroll UNROLLED
        for (int i = 0; i < BOXES; i++) {
            const int box_row = k_major ? line : TILE_K * (HALVES > 1 ? i % PER_HALF : i);
            const int first = HALVES > 1 ? (row + i / PER_HALF * all_rows) / 2 + box_row : row + box_row;
            if (TRIMS && first >= all_rows)
                break;
            const encoded_map &map = MAY_BE_SHORT ? (all_rows < rows ? maps.edge : maps.whole)
                                     : TRIMS && k_major && first + PIECE_LINES > all_rows ? maps.edge
                                                                                          : maps.whole;
            const Box box = k_major ? Box{k * MAPPED, first, batch + (HALVES > 1 ? 0 : i)}
                                    : Box{first * MAPPED, k + line, batch};
            const u32 at = to + (i * BOX_LINES + line) * LINE_BYTES;
            if (only_to_l2)
                prefetch_box(map, box);
            else if (sharers > 1)
                multicast_box(map, box, at, barrier, read_once, blocks);
            else
                load_box(map, box, at, barrier, read_once);
        }
    }

    INLINE void prefetch_maps(const operand_maps &maps, int all_rows)
    {
        constexpr bool HAS_EDGE = (TRIMS || MAY_BE_SHORT) && k_major;
        if (!HAS_EDGE || all_rows >= PIECE_LINES)
            prefetch_map(maps.whole);
        if (HAS_EDGE && all_rows % PIECE_LINES)
            prefetch_map(maps.edge);
    }
};

using XLoader = Loader<X_K_MAJOR, TILE_M, CLUSTER_N, SWAPPED>;
using YLoader = Loader<Y_K_MAJOR, TILE_N, CLUSTER_M, !SWAPPED>;

struct Producer {
    static constexpr u32 COLUMN_OF_BLOCKS = (1 << CLUSTER_M) - 1,
                         ROW_OF_BLOCKS = ((1 << MULTICAST) - 1) / COLUMN_OF_BLOCKS;
    const sm90_params &p;
    Tiles &tiles;
    const Ring start;
    const XLoader x{p.x, p.gemm.x_rows, tiles.rank_n, u16(ROW_OF_BLOCKS << tiles.rank_m), p.x_read_once};
    const YLoader y{
        p.y, p.gemm.y_rows, tiles.rank_m, u16(COLUMN_OF_BLOCKS << tiles.rank_n * CLUSTER_M), p.y_read_once};

    METHOD void expect(const Ring &to) const
    {
        barrier_expect(to.full(), x.bytes(tiles.row()) + y.bytes(tiles.column()));
    }

    template <bool only_to_l2 = false>
    METHOD void load(const Ring &to, u32 step, bool load_x, bool load_y) const
    {
#if GROUPED
        if (GROUPS_K) {
            const k_window window = k_window_of(tiles.first + step * TILE_K, tiles.end, TILE_K);
            x.load<false>(to.memory(), to.full(), window.start, tiles.row(), window.line);
            y.load<false>(to.memory() + X_BYTES, to.full(), window.start, tiles.column(), window.line);
            return;
        }
#endif
        if (load_x)
            x.load<only_to_l2>(to.memory(), to.full(), tiles.now.batch * p.gemm.x_batch_step, tiles.row(),
                               step);
        if (load_y)
            y.load<only_to_l2>(to.memory() + PARTS * X_BYTES, to.full(),
                               tiles.now.batch * p.gemm.y_batch_step, tiles.column(), step);
    }

    // While the previous kernel still runs, starts a constant operand into the first stages.
    METHOD void begin(u32 early) const
    {
        Ring ring = start;
#pragma unroll 1
        for (u32 i = 0; i < early; i++, ring.advance()) {
            expect(ring);
            load(ring, tiles.now.step_begin + i, p.early == EARLY_X, p.early == EARLY_Y);
        }
        if (tiles.more && !GROUPED)
            prefetch(early);
    }

    // Blocks that share an operand take a step of it each: more requests would only delay the first loads.
    METHOD void prefetch(u32 early) const
    {
        const u32 first = tiles.now.step_begin, warmed = min(tiles.steps(), p.warmed_steps);
        if (tiles.now.column < warmed)
            load<true>(start, first + tiles.now.column, true, false);
        if (tiles.now.row < warmed)
            load<true>(start, first + tiles.now.row, false, true);
#pragma unroll 1
        for (u32 i = early; i < min(tiles.steps(), early + p.prefetched_steps); i++)
            load<true>(start, first + i, p.x_read_once, p.y_read_once);
    }

    METHOD void load_steps(Ring &ring, u32 &step, u32 end) const
    {
#pragma unroll 1
        for (; step < end; step++, ring.advance()) {
            barrier_wait(ring.empty(), ring.parity ^ 1);
            if (DOUBLE) // ordinary loads read the stage, and TMA writes it through the async proxy
                asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
            expect(ring);
            load(ring, step, true, true);
            if (step + p.trigger_steps == tiles.now.step_end)
                trigger_next_kernel();
        }
    }

    METHOD void run(u32 early) const
    {
        Ring ring = start;
#pragma unroll 1
        for (u32 i = 0; i < early; i++, ring.advance())
            load(ring, tiles.now.step_begin++, p.early != EARLY_X, p.early != EARLY_Y);
        for (; tiles.more; tiles.next()) {
            // A claim interrupts the tile's loads twice, so that a step has no test for it.
            u32 left = tiles.successor_is_claimed(p) && tiles.rank == 0 ? CLAIM_LEAD_STEPS : 0, claimed = 0;
#pragma unroll 1
            for (u32 step = tiles.now.step_begin;; left -= CLAIM_LEAD_STEPS / 2) {
                load_steps(ring, step, tiles.now.step_end - left);
                if (!left)
                    break;
                if (left == CLAIM_LEAD_STEPS)
                    claimed = tiles.claim(p);
                else
                    tiles.post_claim(p, claimed);
            }
            tiles.await_successor<false>(p);
        }
        // A block must outlive its peers' last arrivals on its barriers.
#pragma unroll 1
        for (int i = 0; MULTICAST > 1 && i < STAGES; i++, ring.advance())
            barrier_wait(ring.empty(), ring.parity ^ 1);
    }
};
