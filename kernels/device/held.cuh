// The last columns of a tile's sums wait in spare registers, and are finished and stored while the tensor
// cores work on the next tile. Defines: HELD_COLUMNS.
#pragma once
#include "staging.cuh"
#include "wgmma.cuh"

struct Held {
    static constexpr int COLUMNS = HELD_PIECE_COLUMNS, PIECES = HELD_COLUMNS / COLUMNS;
    // A piece waits for these, so that the stores before it have left the staging memory.
    static constexpr int STEPS_APART = 3, STEPS_NEEDED = PIECES * STEPS_APART + 1;
    Sum sums[PIECES ? HELD_COLUMNS / 2 : 1];
    Place at;
    u32 last_step = 0; // that stores a piece

    METHOD void store_if_due(const sm90_params &p, Staging &staging, u32 step)
    {
        if (step > last_step)
            return;
#pragma unroll
        for (int i = 0; i < PIECES; i++) {
            if (step != (i + 1) * STEPS_APART)
                continue;
            staging.store<COLUMNS>(p, sums + i * COLUMNS / 2, {at.batch, at.row, at.column + i * COLUMNS});
            discard<COLUMNS / 2>(sums + i * COLUMNS / 2);
        }
    }

    // Call after every tile, so that the compiler knows the registers to be free until then.
    METHOD void take(const Sum *from, Place corner, bool wanted)
    {
#pragma unroll
        for (int i = 0; i < HELD_COLUMNS / 2; i++)
            sums[i] = from[i];
        at = corner;
        last_step = wanted ? PIECES * STEPS_APART : 0;
    }
};
