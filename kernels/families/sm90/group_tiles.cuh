// Which tiles a block of a grouped product computes, in place of the Tiles of tiles.cuh. Clusters take tiles
// in a fixed order, and look each up in the table of groups.h. So await_table must come first.
#pragma once

struct Tiles {
    const schedule &plan;
    const u64 table;
    const u32 count = count_tiles(table, plan);
    const u32 unit = blockIdx.x / CLUSTER, rank = blockIdx.x % CLUSTER;
    const u32 rank_m = rank % CLUSTER_M, rank_n = rank / CLUSTER_M;
    u32 following = unit, following_steps = plan.steps;
    work now = {};
    int first = 0, end = 0; // the tile's first row of A, or its first k; the end of its group
    bool more;

    METHOD Tiles(const sm90_params &p, u32) : plan(p.gemm.schedule), table(p.table)
    {
        next();
    }
    METHOD void next()
    {
        more = any_left();
        if (!more)
            return;
        const u32 tile = following;
        following += plan.units;
        if (GROUPS_K) {
            now = schedule_tile(&plan, tile);
            const group_entry group = load_entry(table, now.batch);
            now.step_end = group_steps(group, TILE_K);
            first = group.begin, end = group.end;
            if (DEFERRED_COLUMNS && any_left())
                following_steps = group_steps(
                    load_entry(table, following / (plan.tiles_along * plan.tiles_across)), TILE_K);
            return;
        }
        const group_tile found =
            find_tile(table, plan, tile, SWAPPED ? TILE_N * CLUSTER_N : TILE_M * CLUSTER_M);
        now = work_of(found, plan, tile);
        first = found.row, end = found.end;
        if (any_left())
            prefetch_entry(table, plan, following);
    }
    METHOD int row() const
    {
        return (now.row * CLUSTER_M + rank_m) * TILE_M + (GROUPS_ROWS && !SWAPPED ? first : 0);
    }
    METHOD int column() const
    {
        return (now.column * CLUSTER_N + rank_n) * TILE_N + (GROUPS_ROWS && SWAPPED ? first : 0);
    }
    METHOD u32 steps() const
    {
        return now.step_end;
    }
    METHOD bool any_left() const
    {
        return following < count;
    }
    METHOD bool whole_tile_follows(u32 least_steps) const
    {
        return any_left() && following_steps >= least_steps;
    }

    // With Out ending where the tile's group does.
    METHOD epilogue_params bounded(epilogue_params whole) const
    {
        if (GROUPS_ROWS)
            (SWAPPED ? whole.columns : whole.rows) = end;
        return whole;
    }

    // No tile is claimed.
    METHOD bool successor_is_claimed(const sm90_params &) const
    {
        return false;
    }
    METHOD void prepare_claims(const sm90_params &) const {}
    METHOD u32 claim(const sm90_params &) const
    {
        return 0;
    }
    METHOD void post_claim(const sm90_params &, u32) const {}
    template <bool whole_warp = true> METHOD void await_successor(const sm90_params &) {}
};
