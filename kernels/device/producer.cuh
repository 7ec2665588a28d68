// sm90.cu's one thread that fills the ring.
#pragma once
#include "ring.cuh"

constexpr int MAPPED = sizeof(STORED) == 16 ? 2 : 1; // tensor maps have no 16-byte element

// Loads one operand's tiles. Each of the `sharers` blocks that need a tile loads a piece of it for all of
// them.
template <bool k_major, int rows, int sharers> struct Loader {
    const encoded_map &map;
    u32 piece;
    u16 blocks;
    bool read_once;

    METHOD void load(u32 to, u32 barrier, int batch, int row, int step) const
    {
        constexpr int BOXES = k_major ? PARTS : rows / TILE_K, BOX_LINES = k_major ? rows : TILE_K;
        const int line = piece * (BOX_LINES / sharers), k = step * TILE_K;
#pragma unroll
        for (int i = 0; i < BOXES; i++) {
            const Box box = k_major ? Box{k * MAPPED, row + line, batch + i}
                                    : Box{(row + TILE_K * i) * MAPPED, k + line, batch};
            const u32 at = to + (i * BOX_LINES + line) * LINE_BYTES;
            if (sharers > 1)
                multicast_box(map, box, at, barrier, read_once, blocks);
            else
                load_box(map, box, at, barrier, read_once);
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
        : p(params), tiles(work),
          start(stages), x{p.x_map, tiles.rank_n,
                           u16(((1 << MULTICAST) - 1) / ((1 << CLUSTER_M) - 1) << tiles.rank_m),
                           p.x_read_once != 0},
          y{p.y_map, tiles.rank_m, u16(((1 << CLUSTER_M) - 1) << tiles.rank_n * CLUSTER_M),
            p.y_read_once != 0}
    {
    }

    METHOD void load(const Ring &to, u32 step, bool load_x, bool load_y) const
    {
        if (load_x)
            x.load(to.memory(), to.full(), tiles.now.batch * p.gemm.x_batch_step, tiles.row(), step);
        if (load_y)
            y.load(to.memory() + PARTS * X_BYTES, to.full(), tiles.now.batch * p.gemm.y_batch_step,
                   tiles.column(), step);
    }

    // Starts a constant operand into the first stages while the previous kernel still runs.
    METHOD void begin(u32 early) const
    {
        Ring ring = start;
#pragma unroll 1
        for (u32 i = 0; i < early; i++, ring.advance()) {
            barrier_expect(ring.full(), STAGE_BYTES);
            load(ring, tiles.now.step_begin + i, p.early == EARLY_X, p.early == EARLY_Y);
        }
    }

    METHOD void run(u32 early) const
    {
        Ring ring = start;
#pragma unroll 1
        for (u32 i = 0; i < early; i++, ring.advance())
            load(ring, tiles.now.step_begin++, p.early != EARLY_X, p.early != EARLY_Y);
        for (; tiles.more; tiles.next())
#pragma unroll 1
            for (u32 step = tiles.now.step_begin; step < tiles.now.step_end; step++, ring.advance()) {
                barrier_wait(ring.empty(), ring.parity ^ 1);
                barrier_expect(ring.full(), STAGE_BYTES);
                load(ring, step, true, true);
            }
    }
};
