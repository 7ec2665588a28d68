// A block's way through its tiles and their steps of k, and what a stage holds.
// Four warps, a team, multiply PANELS panels of 64 rows of X, from registers, by all of the tile's Y. Shared
// memory holds every stage's Y, and then every stage's blocks of X, just as they are packed.
// X is the weights, and a stage's Y is two tiles of swizzled 128-byte lines of activations. With PACKED_Y, X
// is instead activations that were quantised, and Y is blocks of weights. Defines: TILE_M, TILE_N, TILE_K,
// PANELS, BLOCK_BYTES, PACKED_Y, STAGES, CLUSTER_M, SPLIT.
#pragma once
#include "kernels/common/groups.cuh"
#include "kernels/families/quantized/halves.cuh"
#include "kernels/families/sm90/sm90_params.h"

constexpr int TILE_PANELS = TILE_M / PANEL_ROWS, MATH_WARPS = 4 * TILE_PANELS / PANELS;
constexpr int PANEL_FRAGMENTS = TILE_N / 8, PANEL_SUMS = 4 * PANEL_FRAGMENTS, SUMS = PANELS * PANEL_SUMS;
constexpr int CLUSTER = CLUSTER_M * SPLIT, LINE_BYTES = 128;
constexpr int Y_PANELS = PACKED_Y ? TILE_N / PANEL_ROWS : 0;
constexpr int Y_BYTES = PACKED_Y ? Y_PANELS * BLOCK_BYTES : 2 * TILE_N * LINE_BYTES;
constexpr int X_BYTES = TILE_PANELS * BLOCK_BYTES;
constexpr int X_START = STAGES * Y_BYTES, STAGES_END = X_START + STAGES * X_BYTES;

// The shuffle hides where the address came from. ptxas would otherwise read a special register in every step.
INLINE u32 stages_address()
{
    extern __shared__ __align__(1024) u8 shared[];
    return __shfl_sync(WHOLE_WARP, shared_address(shared), 0);
}

// A group starts at any row of Y, so a grouped kernel's work.column counts rows, and not tiles.
constexpr int COLUMN_ROWS = GROUPED ? 1 : TILE_N;

struct Tiles {
    cursor place;
    work now; // its row counts this block's tiles, not its cluster's
    bool more;
#if GROUPED
    u32 total; // of tiles, which the launch before has written
    int end;   // of this tile's group
#endif

    INLINE u32 unit()
    {
        return blockIdx.x / CLUSTER;
    }
    INLINE u32 rank()
    {
        return blockIdx.x % CLUSTER;
    }

    METHOD explicit Tiles(const sm90_params &p) : place(schedule_start(&p.gemm.schedule, unit()))
    {
#if GROUPED
        total = count_tiles(p.table, p.gemm.schedule);
#endif
        next(p);
    }

    METHOD bool is_last(const schedule &s) const
    {
        return place.whole_tile >= s.tiles && place.shared_begin == place.shared_end;
    }

    // Panels beyond the last repeat it, and their results are not stored.
    METHOD const u8 *find(const view &packed, u32 rows, u32 panel) const
    {
        const s64 block = now.batch * packed.batch_stride +
                          stored_panel(min(panel, (rows - 1) / PANEL_ROWS), rows) * packed.row_stride;
        return reinterpret_cast<const u8 *>(packed.address) + (block + now.step_begin) * BLOCK_BYTES;
    }

    METHOD void next(const sm90_params &p)
    {
        const schedule &s = p.gemm.schedule;
#if GROUPED
        more = place.whole_tile < total;
        if (!more)
            return;
        const group_tile found = find_tile(p.table, s, place.whole_tile, TILE_N);
        now = work_of(found, s, place.whole_tile);
        now.column = found.row, end = found.end;
        place.whole_tile += s.units;
#else
        more = schedule_next(&s, &place, &now);
        if (!more)
            return;
#endif
        now.row = now.row * CLUSTER_M + rank() % CLUSTER_M;
        if (SPLIT > 1) {
            const u32 begin = now.step_begin, steps = now.step_end - begin;
            now.step_begin = begin + share_begin(steps, SPLIT, rank());
            now.step_end = begin + share_begin(steps, SPLIT, rank() + 1);
        }
    }
};

// With Out ending where the tile's group does.
#if GROUPED
INLINE epilogue_params bounded(epilogue_params whole, const Tiles &tiles)
{
    whole.columns = tiles.end;
    return whole;
}
#else
INLINE const epilogue_params &bounded(const epilogue_params &whole, const Tiles &)
{
    return whole;
}
#endif

// For loads of `count` panels, which run ahead of the multiplies and across the ends of tiles.
// now.step_begin is the next step. All else is worked out once a tile, as a step has few clocks to spare.
template <int count> struct Steps : Tiles {
    const u8 *blocks[count + Y_PANELS]; // X's, then any of Y's
    int first_panel;                    // within the tile
    int y_rows; // that exist; the others are not loaded, as each affects only its own results
    u32 trigger_step;

    METHOD Steps(const sm90_params &p, int first_panel) : Tiles(p), first_panel(first_panel)
    {
        locate(p);
    }

    METHOD void locate(const sm90_params &p)
    {
        if (!more)
            return;
#pragma unroll
        for (int i = 0; i < count; i++)
            blocks[i] = find(p.gemm.x, p.gemm.x_rows, now.row * TILE_PANELS + first_panel + i);
#pragma unroll
        for (int i = 0; i < Y_PANELS; i++)
            blocks[count + i] = find(p.gemm.y, p.gemm.y_rows, now.column * Y_PANELS + i);
#if !GROUPED
        y_rows = min(TILE_N, p.gemm.y_rows - int(now.column) * TILE_N);
#elif defined CHUNK_N // TMA moves a whole box, which is short only if all groups together are
        y_rows = min(TILE_N, p.gemm.y_rows);
#else
        y_rows = min(TILE_N, end - int(now.column));
#endif
        trigger_step =
            is_last(p.gemm.schedule) ? max(int(now.step_begin), int(now.step_end) - p.trigger_steps) : ~0u;
    }

    // If the next launch started much earlier, it would fill its stages and then leave memory idle while this
    // launch ends.
    METHOD void trigger_if_due() const
    {
        if (now.step_begin == trigger_step)
            trigger_next_kernel();
    }

    // False at the end of the tile.
    METHOD bool advance_in_tile()
    {
#pragma unroll
        for (int i = 0; i < count + Y_PANELS; i++)
            blocks[i] += BLOCK_BYTES;
        return ++now.step_begin != now.step_end;
    }

    METHOD void next_tile(const sm90_params &p)
    {
        next(p);
        locate(p);
    }

    METHOD void advance(const sm90_params &p)
    {
        if (!advance_in_tile())
            next_tile(p);
    }
};
