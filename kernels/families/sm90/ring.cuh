// What sm90.cu's producer and consumers share: the ring of stages.
// A stage holds every part of X's tile, then every part of Y's, in swizzled lines. A line is one row's k if
// the tile is k-major; otherwise it is TILE_K rows at one k, and each TILE_K rows take TILE_K lines.
// A raw X has one part, and X_TILE_K in place of TILE_K.
#pragma once
#include "kernels/families/sm90/tiles.cuh"

constexpr int LINE_BYTES = TILE_K * sizeof(STORED);
#ifdef RAW_X // the type of an X that goes through registers: see raw.cuh
using X_STORED = RAW_X;
constexpr bool RAW = true;
#else
using X_STORED = STORED;
constexpr bool RAW = false;
#endif
constexpr int X_PARTS = RAW ? 1 : PARTS, X_LINE_BYTES = RAW ? 128 : LINE_BYTES;
constexpr int X_TILE_K = X_LINE_BYTES / sizeof(X_STORED);
constexpr int X_BYTES = TILE_M * X_LINE_BYTES, Y_BYTES = TILE_N * LINE_BYTES;
constexpr int Y_START = X_PARTS * X_BYTES, STAGE_BYTES = Y_START + PARTS * Y_BYTES;
constexpr int PEERS = CLUSTER_M + CLUSTER_N - 1; // blocks that feed this one, itself included
constexpr int TEAMS = PINGPONG ? 2 : 1, TEAM_WARPS = WARPS_M * WARPS_N, MATH_WARPS = TEAMS * TEAM_WARPS;
static_assert(STAGE_BYTES % (8 * X_LINE_BYTES) == 0 && Y_START % (8 * LINE_BYTES) == 0 &&
                  Y_BYTES % (8 * LINE_BYTES) == 0,
              "tiles are whole swizzle atoms");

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
    // Where other blocks reach this one: the posts of claimed tiles, or split-K's barrier.
    METHOD u32 mailbox() const
    {
        return barriers - MAILBOX_BYTES;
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

// Tells the blocks that feed this one when a warp has finished with a stage.
struct Releaser {
    u32 peer;

    // Lanes below CLUSTER_M tell the blocks of this column; the next ones tell the rest of this row.
    METHOD explicit Releaser(const Tiles &tiles)
    {
        const u32 lane = threadIdx.x % 32, other_n = (tiles.rank_n + lane - CLUSTER_M + 1) % CLUSTER_N;
        peer = lane < CLUSTER_M ? tiles.rank_n * CLUSTER_M + lane : other_n * CLUSTER_M + tiles.rank_m;
    }

    METHOD void operator()(u32 empty) const
    {
        if (PEERS == 1 && threadIdx.x % 32 == 0)
            barrier_arrive(empty);
        if (PEERS > 1 && threadIdx.x % 32 < PEERS)
            barrier_arrive_remote(in_block(empty, peer));
    }
};
