// The tiles of sm80.cu's gated and gathering kernels. Each is a Tile of pipeline.cuh that reads other rows.
#pragma once
#include "kernels/common/gate.cuh"
#include "kernels/common/groups.cuh"
#include "kernels/families/sm80/pipeline.cuh"

// Weights that are a half of gates and a half of ups. The tile takes 8 rows from each half in turn, which
// brings a gate and its up to the same lane. A half has a multiple of 8 rows, so the edge stays where it is.
template <bool k_major, int rows> struct HalvedTile : Tile<k_major, rows, 0> {
    using Base = Tile<k_major, rows, 0>;
    static_assert(!k_major || Base::LINES_AT_ONCE % 16 == 0, "a thread's lines are all in one half");

    METHOD HalvedTile(const view &matrix, u32 batch, int row, int all_rows, int all_k)
        : Base(matrix, batch, row, all_rows, all_k)
    {
        const int own = row + (k_major ? threadIdx.x / Base::CHUNKS : threadIdx.x % Base::CHUNKS * 8);
        const int wanted = own / 16 * 8 + own % 8 + own / 8 % 2 * (all_rows / 2);
        this->corner += (wanted - own) * (k_major ? this->pitch : Base::SIZE);
        if (k_major) // 16 rows of the tile span 8 of each half
            this->pitch /= 2;
    }
};

// The rows of A that the table of groups.h lists. They end on whole chunks.
template <int rows> struct GatheredTile : Tile<true, rows, 0> {
    using Base = Tile<true, rows, 0>;
    using typename Base::Fetched;
    int tokens[Base::TURNS]; // of this thread's lines; -1 past the group's end

    METHOD GatheredTile(const view &matrix, u32, int, int all_rows, int all_k)
        : Base(matrix, 0, 0, all_rows, all_k)
    {
        this->corner -= threadIdx.x / Base::CHUNKS * this->pitch;
    }

    // `list` starts at the tile's first row.
    METHOD void find_rows(const int *list)
    {
#pragma unroll
        for (int turn = 0; turn < Base::TURNS; turn++) {
            const int line = threadIdx.x / Base::CHUNKS + turn * Base::LINES_AT_ONCE;
            tokens[turn] = line < this->rows_left ? global(list + line) : -1;
        }
    }

    METHOD const u8 *chunk_of(const u8 *from, int turn) const
    {
        return from + u64(u32(tokens[turn])) * u32(this->pitch);
    }
    INLINE u32 place_of(int turn)
    {
        return Base::offset(threadIdx.x / Base::CHUNKS, threadIdx.x % Base::CHUNKS) +
               Base::offset(turn * Base::LINES_AT_ONCE, 0);
    }

    template <int portions> METHOD void copy_whole(u32 to, const u8 *from, bool wanted, int portion) const
    {
#pragma unroll
        for (int turn = portion * Base::TURNS / portions; turn < (portion + 1) * Base::TURNS / portions;
             turn++)
            copy_chunk_if(wanted && tokens[turn] >= 0, to + place_of(turn), chunk_of(from, turn));
    }

    METHOD Fetched fetch_whole(const u8 *from, bool wanted) const
    {
        Fetched fetched;
#pragma unroll
        for (int turn = 0; turn < Base::TURNS; turn++)
            fetched.chunks[turn] = load_chunk_if(wanted && tokens[turn] >= 0, chunk_of(from, turn));
        return fetched;
    }

    METHOD void copy_ragged(u32 to, int step, int) const
    {
        const bool inside = step * TILE_K + int(threadIdx.x % Base::CHUNKS) * (16 / Base::SIZE) < this->k;
#pragma unroll
        for (int turn = 0; turn < Base::TURNS; turn++)
            if (tokens[turn] >= 0)
                copy_chunk(to + place_of(turn), chunk_of(this->source(step, 0), turn), inside ? 16 : 0);
    }
};

template <bool k_major, int rows, bool is_b>
using OperandTile = typename Either<
    HALVED && is_b, HalvedTile<k_major, rows>,
    typename Either<GATHERS && !is_b, GatheredTile<rows>, Tile<k_major, rows, 0>>::Type>::Type;
