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

// Compilers before 12.4 spill a streamlined producer that has given its registers away.
constexpr bool STREAMLINED = !MOVES_REGISTERS || __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1204;

// Where a block's loads of one tile begin.
struct Source {
    const encoded_map *map;
    int row, batch;
    bool read_once;
};

// Loads one operand's tiles. Each of the `sharers` blocks that need a tile loads a piece of it for all of
// them. The tiles of groups of rows, and the halves of a gate, start anywhere, and so fit no edge map.
template <bool k_major, int rows, int sharers, bool is_x> struct Loader {
    static constexpr bool IS_B = is_x == SWAPPED;
    static constexpr int PLANES = is_x ? X_PARTS : PARTS, STEP_K = is_x ? X_TILE_K : TILE_K,
                         LINE_BYTES = is_x ? X_LINE_BYTES : ::LINE_BYTES;
    static constexpr int HALVES = HALVED && IS_B ? 2 : 1;
    static constexpr bool TRIMS = ::TRIMS && HALVES == 1 && (IS_B || !GROUPS_ROWS);
    static constexpr int BOXES = k_major ? PLANES * HALVES : rows / STEP_K,
                         BOX_LINES = k_major ? rows / HALVES : STEP_K;
    static constexpr int UNROLLED = BOXES <= 4 ? BOXES : 1; // more would spill the producer's few registers
    static constexpr int PIECE_LINES = BOX_LINES / sharers;
    // If all groups together have fewer rows than a box, the edge map spans them.
    static constexpr bool MAY_BE_SHORT = GROUPS_ROWS && !IS_B && sharers == 1;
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
        constexpr int GRAIN = k_major ? 1 : STEP_K;
        const int inside = TRIMS ? max(0, min(rows, all_rows - row)) : rows;
        return (inside + GRAIN - 1) / GRAIN * GRAIN * PLANES * LINE_BYTES;
    }

    METHOD Source source(int batch, int row) const
    {
        const int first = k_major && HALVES == 1 ? row + piece * PIECE_LINES : row;
        const bool at_edge =
            MAY_BE_SHORT ? all_rows < rows : TRIMS && k_major && first + PIECE_LINES > all_rows;
        return {at_edge ? &maps.edge : &maps.whole, first, batch, read_once};
    }

    // Where groups cut k, the source's batch and `step` are the start and the line of a k_window.
    template <bool only_to_l2> METHOD void load(u32 to, u32 barrier, Source from, int step) const
    {
        const int line = piece * PIECE_LINES, k = GROUPS_K ? step : step * STEP_K;
        constexpr int PER_HALF = BOXES / HALVES;
#pragma unroll UNROLLED
        for (int i = 0; i < BOXES; i++) {
            const int first = HALVES > 1 ? (from.row + i / PER_HALF * all_rows) / 2 +
                                               (k_major ? line : i % PER_HALF * STEP_K)
                                         : from.row + (k_major ? 0 : i * STEP_K);
            const bool may_be_outside = TRIMS && (MULTICAST > 1 || (!k_major && i > 0));
            if (may_be_outside && first >= all_rows)
                break;
            const Box box = k_major ? Box{k * MAPPED, first, from.batch + (HALVES > 1 ? 0 : i)}
                                    : Box{first * MAPPED, k + line, from.batch};
            const u32 at = to + (i * BOX_LINES + line) * LINE_BYTES;
            if (only_to_l2)
                prefetch_box(*from.map, box);
            else if (sharers > 1)
                multicast_box(*from.map, box, at, barrier, from.read_once, blocks);
            else
                load_box(*from.map, box, at, barrier, from.read_once);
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

using XLoader = Loader<X_K_MAJOR, TILE_M, CLUSTER_N, true>;
using YLoader = Loader<Y_K_MAJOR, TILE_N, CLUSTER_M, false>;

struct Producer {
    static constexpr u32 COLUMN_OF_BLOCKS = (1 << CLUSTER_M) - 1,
                         ROW_OF_BLOCKS = ((1 << MULTICAST) - 1) / COLUMN_OF_BLOCKS;
    const sm90_params &p;
    Tiles &tiles;
    const Ring start;
    const XLoader x{p.x, p.gemm.x_rows, tiles.rank_n, u16(ROW_OF_BLOCKS << tiles.rank_m), p.x_read_once};
    const YLoader y{p.y, p.gemm.y_rows, tiles.rank_m, u16(COLUMN_OF_BLOCKS << tiles.rank_n * CLUSTER_M),
                    p.y_read_once};

    // What is the same for all steps of a tile. One thread's instructions limit how fast small tiles arrive,
    // so a step must not work this out again.
    struct Feed {
        Source x, y;
        u32 bytes, trigger_step;

        // Or the compiler would, to save registers.
        METHOD void pin()
        {
            asm volatile(""
                         : "+l"(x.map), "+r"(x.row), "+r"(x.batch), "+l"(y.map), "+r"(y.row), "+r"(y.batch),
                           "+r"(bytes), "+r"(trigger_step));
        }
    };

    METHOD Feed feed() const
    {
        return {x.source(tiles.now.batch * p.gemm.x_batch_step, tiles.row()),
                y.source(tiles.now.batch * p.gemm.y_batch_step, tiles.column()),
                x.bytes(tiles.row()) + y.bytes(tiles.column()), tiles.now.step_end - p.trigger_steps};
    }

    template <bool only_to_l2 = false>
    METHOD void load(Feed feed, const Ring &to, u32 step, bool load_x, bool load_y) const
    {
#if GROUPED
        if (GROUPS_K) {
            const k_window window = k_window_of(tiles.first + step * TILE_K, tiles.end, TILE_K);
            feed.x.batch = feed.y.batch = window.start;
            step = window.line;
        }
#endif
        if (load_x)
            x.load<only_to_l2>(to.memory(), to.full(), feed.x, step);
        if (load_y)
            y.load<only_to_l2>(to.memory() + Y_START, to.full(), feed.y, step);
    }

    // While the previous kernel still runs, starts a constant operand into the first stages.
    METHOD void begin(u32 early) const
    {
        const Feed first = feed();
        Ring ring = start;
#pragma unroll 1
        for (u32 i = 0; i < early; i++, ring.advance()) {
            barrier_expect(ring.full(), first.bytes);
            load(first, ring, tiles.now.step_begin + i, p.early == EARLY_X, p.early == EARLY_Y);
        }
        if (tiles.more && !GROUPED)
            prefetch(first, early);
    }

    // Blocks that share an operand take a step of it each: more requests would only delay the first loads.
    METHOD void prefetch(const Feed &feed, u32 early) const
    {
        const u32 first = tiles.now.step_begin, warmed = min(tiles.steps(), p.warmed_steps);
        if (tiles.now.column < warmed)
            load<true>(feed, start, first + tiles.now.column, true, false);
        if (tiles.now.row < warmed)
            load<true>(feed, start, first + tiles.now.row, false, true);
#pragma unroll 1
        for (u32 i = early; i < min(tiles.steps(), early + p.prefetched_steps); i++)
            load<true>(feed, start, first + i, p.x_read_once, p.y_read_once);
    }

    METHOD void load_steps(Feed feed, bool x_read_once, bool y_read_once, Ring &ring, u32 &step,
                           u32 end) const
    {
        feed.x.read_once = x_read_once, feed.y.read_once = y_read_once;
#pragma unroll 1
        for (; step < end; step++, ring.advance()) {
            barrier_wait(ring.empty(), ring.parity ^ 1);
            if (DOUBLE || RAW) // ordinary loads read the stage, and TMA writes it through the async proxy
                asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
            if (!STREAMLINED)
                feed = this->feed();
            barrier_expect(ring.full(), feed.bytes);
            load(feed, ring, step, true, true);
            if (step == feed.trigger_step)
                trigger_next_kernel();
        }
    }

    // Each choice of cache hints has a loop of its own, with no branch in it.
    METHOD void load_steps(const Feed &feed, Ring &ring, u32 &step, u32 end) const
    {
        if (!STREAMLINED)
            load_steps(feed, x.read_once, y.read_once, ring, step, end);
        else if (x.read_once && y.read_once)
            load_steps(feed, true, true, ring, step, end);
        else if (x.read_once)
            load_steps(feed, true, false, ring, step, end);
        else if (y.read_once)
            load_steps(feed, false, true, ring, step, end);
        else
            load_steps(feed, false, false, ring, step, end);
    }

    METHOD void run(u32 early) const
    {
        Ring ring = start;
#pragma unroll 1
        for (u32 i = 0; i < early; i++, ring.advance())
            load(feed(), ring, tiles.now.step_begin++, p.early != EARLY_X, p.early != EARLY_Y);
        for (; tiles.more; tiles.next()) {
            Feed now = feed();
            if (STREAMLINED)
                now.pin();
            // A claim interrupts the tile's loads twice, so that a step has no test for it.
            u32 left = tiles.successor_is_claimed(p) && tiles.rank == 0 ? CLAIM_LEAD_STEPS : 0, claimed = 0;
#pragma unroll 1
            for (u32 step = tiles.now.step_begin;; left -= CLAIM_LEAD_STEPS / 2) {
                load_steps(now, ring, step, tiles.now.step_end - left);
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
