// Which tiles a block of sm90.cu computes.
//
// A cluster's first tile and its share of stream-K are fixed by schedule.h. In a long product it claims its
// further tiles from a counter in the workspace, so a cluster that starts late, because another stream holds
// its SMs, leaves them to the others. Near the end of each tile's loads, the first block's producer takes a
// number and posts it in every block's shared memory. A whole tile's sums do not depend on who computes it.
#pragma once
#include "kernels/common/groups.cuh"
#include "kernels/families/sm90/counter.cuh"

constexpr int MULTICAST = CLUSTER_M * CLUSTER_N, CLUSTER = MULTICAST * SPLIT;
// Blocks that share an SM could both claim a last tile while another SM idles. cf64 has no register to spare,
// and nor have three warpgroups with scales.
constexpr bool MAY_CLAIM = BLOCKS_PER_SM == 1 && SPLIT == 1 && sizeof(STORED) < 16 &&
                           !(WARPS_M == 12 && SCALED) && !VIA_S8 && !GROUPED;

// Every reader has usually freed a stage of a tile before its successor is posted. An idle ping-pong team, or
// the far corner of a square cluster, may be up to two tiles behind, so there posts go round four words.
constexpr bool POSTS_OVERLAP = PINGPONG || (CLUSTER_M > 1 && CLUSTER_N > 1);

// A generic address, since it has no offset: see global().
INLINE u64 *claim_counter(const sm90_params &p)
{
    return reinterpret_cast<u64 *>(p.claims);
}

#ifdef TRIANGLE
constexpr bool MAY_BE_LINE = false;
#else
constexpr bool MAY_BE_LINE = !STREAM_K && !MOVES_REGISTERS && !DOUBLE;
#endif

#if GROUPED
#include "kernels/families/sm90/group_tiles.cuh"
#else
struct Tiles {
    u32 post; // the word of shared memory where the next claim is posted
    const schedule &plan;
    const u32 unit = blockIdx.x / CLUSTER, rank = blockIdx.x % CLUSTER;
    const u32 rank_m = rank % CLUSTER_M, rank_n = rank % MULTICAST / CLUSTER_M;
    cursor position = schedule_start(&plan, unit);
    work now;
    bool more;

    METHOD Tiles(const sm90_params &p, u32 posts) : post(posts), plan(p.gemm.schedule)
    {
        if (!STREAM_K)
            position.shared_begin = position.shared_end = 0;
        if (MAY_BE_LINE && plan.tiles == plan.tiles_along)
            start_on_line();
        else
            next();
    }
    // A thin product has one line of tiles, and is so short that next()'s divisions would delay it
    // noticeably.
    METHOD void start_on_line()
    {
        more = true;
        now = {unit, plan.along_m ? unit : 0, plan.along_m ? 0 : unit, 0, 0, 0, plan.steps};
        position.whole_tile += plan.units;
        take_own_steps();
    }
    METHOD void next()
    {
        more = schedule_next(&plan, &position, &now);
        if (VIA_S8 && (more = more && now.tile < tiles_due(plan)))
            now = tile_due(plan, now.tile);
        take_own_steps();
    }
    METHOD void take_own_steps()
    {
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

    METHOD bool successor_is_claimed(const sm90_params &p) const
    {
        return MAY_CLAIM && p.claiming && (!STREAM_K || now.tile >= plan.shared_tiles);
    }
    // By a consumer, before it frees its first stage, which the first claim waits for.
    METHOD void prepare_claims(const sm90_params &p) const
    {
        if (MAY_CLAIM && p.claiming && rank == 0 && threadIdx.x == 0)
            tag_counter(p, claim_counter(p));
        __syncwarp();
    }
    METHOD u32 claim(const sm90_params &p) const
    {
        return u32(atomicAdd(claim_counter(p), 1));
    }
    // Each whole tile brings one claim, so the last is known, and removes the tag.
    METHOD void post_claim(const sm90_params &p, u32 claimed) const
    {
        const u32 tile = plan.shared_tiles + claimed % (COUNTER_MAX + 1);
        if (tile == plan.tiles - 1)
            *claim_counter(p) = 0;
#pragma unroll 1
        for (u32 block = 0; block < CLUSTER; block++)
            asm volatile("st.relaxed.cluster.shared::cluster.u32 [%0], %1;" ::"r"(
                             CLUSTER > 1 ? in_block(post, block) : post),
                         "r"(tile + plan.units)
                         : "memory");
    }
    // Once for each tile, after its steps and before the three functions that look past it. Numbers only
    // grow, which tells a new post from an old one.
    template <bool whole_warp = true> METHOD void await_successor(const sm90_params &p)
    {
        if (!successor_is_claimed(p))
            return;
        u32 tile;
        asm volatile("{ .reg .pred old;"
                     "retry: ld.relaxed.cluster.shared::cta.u32 %0, [%1];"
                     "setp.le.u32 old, %0, %2; @old bra retry; }"
                     : "=r"(tile)
                     : "r"(post), "r"(now.tile)
                     : "memory");
        position.whole_tile = whole_warp ? __shfl_sync(WHOLE_WARP, tile, 0) : tile;
        if (POSTS_OVERLAP)
            post = post & ~15 | (post + 4) & 15;
    }

    METHOD bool any_left() const
    {
        return position.shared_begin < position.shared_end || position.whole_tile < plan.tiles;
    }
    METHOD bool whole_tile_follows(u32 least_steps) const
    {
        return position.whole_tile < plan.tiles && plan.steps >= least_steps * plan.slices;
    }
};
#endif
