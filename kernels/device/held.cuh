// The last columns of a tile's results wait in spare registers, and are activated and stored while the tensor
// cores work on the next tile.
// Defines: HELD_COLUMNS.
#pragma once
#include "staging.cuh"

struct Held {
    // An activation is worked in smaller bites than a piece, each of which takes less than a step.
    static constexpr int COLUMNS = HELD_PIECE_COLUMNS,
                         BITES_A_PIECE = Activation::ACTIVATION > Activation::relu ? 4 : 1;
    static constexpr int BITES = HELD_COLUMNS / COLUMNS * BITES_A_PIECE,
                         BITE_VALUES = COLUMNS / 2 / BITES_A_PIECE;
    static constexpr int STEPS_NEEDED = HELD_STEPS_NEEDED(HELD_COLUMNS);
    Value values[BITES ? HELD_COLUMNS / 2 : 1];
    Place at;
    bool any = false;

    // The two warpgroups take turns, so that one of them feeds the tensor cores.
    INLINE u32 steps_before(int bite, u32 warpgroup)
    {
        return HELD_PIECE_STEPS / BITES_A_PIECE + (bite ? 0 : warpgroup);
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

    METHOD void bite(const sm90_params &p, Staging &staging, int which)
    {
        const int column = which / BITES_A_PIECE * COLUMNS;
        if (!any)
            return;
        activate_all<BITE_VALUES>(values + which * BITE_VALUES);
        if ((which + 1) % BITES_A_PIECE == 0)
            staging.store_strips<COLUMNS>(p, values + column / 2, {at.batch, at.row, at.column + column});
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
