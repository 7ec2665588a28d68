// One operand's tile of a stage, and how threads read their rows of it.
#pragma once
#include "kernels/common/tile_loader.cuh"

template <bool k_major, int rows> struct PaddedLayout {
    // Padding puts the same k of neighbouring rows in different banks.
    static constexpr int K_GRAIN = VECTOR, PITCH = k_major ? TILE_K * SIZE + 16 : rows * SIZE;

    INLINE constexpr u32 start(u32 line)
    {
        return line * PITCH;
    }
    INLINE constexpr u32 swizzle(u32)
    {
        return 0;
    }
};

// Each of SHARERS threads multiplies `own` of the rows.
template <bool k_major, int rows, int own>
struct OperandTile : TileLoader<k_major, rows, PaddedLayout<k_major, rows>> {
    using TileLoader<k_major, rows, PaddedLayout<k_major, rows>>::TileLoader;
    static constexpr int PITCH = PaddedLayout<k_major, rows>::PITCH;
    // A thread's rows come in runs that one load can fetch, and the threads take runs in turn.
    static constexpr int SHARERS = rows / own, RUN = k_major ? 1 : own < VECTOR ? own : VECTOR;

    // A thread's i-th row, counted from its first.
    INLINE constexpr int row_of(int i)
    {
        return i / RUN * RUN * SHARERS + i % RUN;
    }

    // Row `row` is the i-th of thread t, where this returns i * SHARERS + t.
    INLINE u32 place_of(u32 row)
    {
        return (row / (RUN * SHARERS) * RUN + row % RUN) * SHARERS + row / RUN % SHARERS;
    }

    // The `vector`-th VECTOR values of k, for each row of thread `sharer`.
    INLINE void read(SUM (&values)[own][VECTOR], const u8 *tile, int sharer, int vector)
    {
        constexpr int COUNT = k_major ? VECTOR : RUN;
        tile += k_major ? sharer * PITCH + vector * 16 : vector * VECTOR * PITCH + sharer * RUN * SIZE;
#pragma unroll
        for (int load = 0; load < own * VECTOR / COUNT; load++) {
            const int i = k_major ? load : load % (own / RUN) * RUN, k = k_major ? 0 : load / (own / RUN);
            const auto run = *reinterpret_cast<const Run<STORED, COUNT> *>(
                tile + (k_major ? i * SHARERS * PITCH : k * PITCH + i * SHARERS * SIZE));
#pragma unroll
            for (int j = 0; j < COUNT; j++)
                values[k_major ? i : i + j][k_major ? j : k] = widen(run.at[j]);
        }
    }
};
