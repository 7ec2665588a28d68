// Reads the table of groups.h. For a family that takes gemm_params, a tile of a group becomes a tile of an
// ordinary product, whose views start at the tile's first row, or at the group's first k.
// Defines: GROUPED, a gemmd_grouping, in a grouped kernel; GATHERS, if it gathers.
#pragma once
#include "kernels/common/groups.h"
#include "kernels/common/rejected.cuh"

#ifndef GROUPED
#define GROUPED 0
#endif
#ifndef GATHERS
#define GATHERS 0
#endif
constexpr bool GROUPS_ROWS = GROUPED == 1, GROUPS_K = GROUPED == 2;

// The launch before writes the table, unless weights may be loaded early. The writer is then an earlier
// launch, which ended before the one between let this one start. The fence drops an older table from L1.
INLINE void await_table(int early)
{
    if (early == EARLY_NONE)
        await_previous_kernel();
    else
        __threadfence();
}

INLINE const group_entry *entry_address(u64 table, u32 index)
{
    return reinterpret_cast<const group_entry *>(table + sizeof(group_header)) + index;
}

// The table is loaded by PTX: with global() on its header, NVRTC 13.0's optimiser never ends on some kernels.
INLINE group_entry load_entry(u64 table, u32 index)
{
    uint4 words;
    asm volatile("ld.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
                 : "l"(entry_address(table, index)));
    return {u16(words.x), u16(words.x >> 16), words.y, int(words.z), int(words.w)};
}

// `tile` is below the schedule's upper bound.
INLINE void prefetch_entry(u64 table, const schedule &plan, u32 tile)
{
    if (GROUPS_ROWS)
        asm volatile("prefetch.global.L1 [%0];" ::"l"(entry_address(table, tile / plan.tiles_along)));
}

INLINE u32 count_tiles(u64 table, const schedule &plan)
{
    if (!GROUPS_ROWS)
        return plan.tiles;
    u32 slots;
    asm volatile("ld.global.u32 %0, [%1];" : "=r"(slots) : "l"(table));
    return slots * plan.tiles_along;
}

INLINE group_tile find_tile(u64 table, const schedule &plan, u32 tile, u32 slot_rows)
{
    return group_tile_of(load_entry(table, tile / plan.tiles_along), tile, plan.tiles_along, slot_rows);
}

INLINE const int *tokens_of(u64 table, const schedule &plan)
{
    return reinterpret_cast<const int *>(table + group_tokens_offset(plan.tiles_across));
}

// Its row or column along the groups is 0.
INLINE work work_of(const group_tile &found, const schedule &plan, u32 tile)
{
    work whole = {};
    whole.tile = tile;
    (SWAPPED ? whole.row : whole.column) = found.across;
    whole.batch = whole.output = found.group;
    whole.step_end = plan.steps;
    return whole;
}

using Argument = Either<GROUPED != 0, grouped_params, gemm_params>::Type;

INLINE u32 tile_count(const gemm_params &p)
{
    return tiles_due(p.schedule);
}

INLINE const gemm_params &tile_product(const gemm_params &p, u32 tile, work &work)
{
    work = tile_due(p.schedule, tile);
    return p;
}

INLINE u32 tile_count(const grouped_params &all)
{
    return count_tiles(all.table, all.gemm.schedule);
}

template <class T> INLINE void move_view(view &matrix, int row, int column)
{
    matrix.address = u64(element<T>(matrix, 0, row, column));
}

INLINE gemm_params tile_product(const grouped_params &all, u32 tile, work &work)
{
    gemm_params p = all.gemm;
    if (GROUPS_K) {
        work = schedule_tile(&p.schedule, tile);
        const group_entry group = load_entry(all.table, work.batch);
        work.step_end = group_steps(group, TILE_K);
        move_view<STORED>(p.x, 0, group.begin);
        move_view<STORED>(p.y, 0, group.begin);
        p.k = group.end - group.begin;
        return p;
    }
    const group_tile found = find_tile(all.table, p.schedule, tile, SWAPPED ? TILE_N : TILE_M);
    work = work_of(found, p.schedule, tile);
    if (!GATHERS)
        move_view<STORED>(SWAPPED ? p.y : p.x, found.row, 0);
    move_view<OUTPUT>(p.epilogue.out, SWAPPED ? 0 : found.row, SWAPPED ? found.row : 0);
    (SWAPPED ? p.y_rows : p.x_rows) = found.end - found.row;
    (SWAPPED ? p.epilogue.columns : p.epilogue.rows) = found.end - found.row;
    return p;
}

// From the tile's first row on.
INLINE const int *tile_tokens(const grouped_params &all, u32 tile)
{
    const schedule &plan = all.gemm.schedule;
    return tokens_of(all.table, plan) + find_tile(all.table, plan, tile, SWAPPED ? TILE_N : TILE_M).row;
}
