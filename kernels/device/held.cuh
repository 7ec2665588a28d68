// The last columns of a tile's results wait in spare registers, and are activated and stored while the tensor
// cores work on the next tile.
// Defines: HELD_COLUMNS.
#pragma once
#include "staging.cuh"

struct Held {
    static constexpr int COLUMNS = HELD_PIECE_COLUMNS, PIECES = HELD_COLUMNS / COLUMNS;
    static constexpr int STEPS_NEEDED = 4 * PIECES + 2;
    Value values[PIECES ? HELD_COLUMNS / 2 : 1];
    Place at;
    bool any = false;

    // A piece waits until the stores before it have left the staging memory. The two warpgroups take turns,
    // so that one of them feeds the tensor cores.
    INLINE u32 steps_before(int piece, u32 warpgroup)
    {
        return piece ? 4 : 2 + 2 * warpgroup;
    }

    METHOD void take(const Value *from, Place corner)
    {
#pragma unroll
        for (int i = 0; i < HELD_COLUMNS / 2; i++)
            values[i] = from[i];
        at = corner;
        any = true;
    }

    // Also tells the compiler that the registers are free.
    METHOD void drop()
    {
#pragma unroll
        for (Value &value : values)
            forget(value);
        any = false;
    }

    METHOD void store(const sm90_params &p, Staging &staging, int piece)
    {
        staging.store<COLUMNS>(p, values + piece * COLUMNS / 2,
                               {at.batch, at.row, at.column + piece * COLUMNS});
    }

    INLINE void forget(f32 &value)
    {
        asm volatile("" : "=f"(value));
    }
    INLINE void forget(s32 &value)
    {
        asm volatile("" : "=r"(value));
    }
};
