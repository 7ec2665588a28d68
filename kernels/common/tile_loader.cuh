// Fills one operand's tile of a stage by cp.async: `rows` by TILE_K, in lines that run along k if it is
// k-major, and otherwise along the rows. It takes any strides and alignment. It is quickest where the operand
// lies as the tile does, on 16 bytes.
#pragma once
#include "kernels/common/common.cuh"

constexpr int SIZE = sizeof(STORED), VECTOR = 16 / SIZE;

template <class T, int count> struct alignas(count * sizeof(T)) Run {
    T at[count];
};

template <class T> INLINE T conjugated_if(T x, bool conjugate)
{
    if constexpr (is_complex<T>)
        x.im = conjugate ? 0 - x.im : x.im;
    return x;
}

// If line < lines. Given a branch instead, the compiler works out each address again from the start.
template <int bytes> INLINE void copy_async(u32 to, const u8 *from, int line, int lines)
{
#define COPY_ASYNC(cache)                                                                    \
    asm volatile("{ .reg .pred p; setp.lt.s32 p, %3, %4;"                                    \
                 "@p cp.async." cache ".shared.global.L2::128B [%0], [%1], %2; }" ::"r"(to), \
                 "l"(from), "n"(bytes), "r"(line), "r"(lines)                                \
                 : "memory")
    if constexpr (bytes == 16)
        COPY_ASYNC("cg");
    else
        COPY_ASYNC("ca");
}

// The block asks L2 for `rows` by `columns` of a matrix, from `first`. Earlier launches write to L2 too, so
// this may come before the wait for them.
template <class T> INLINE void prefetch_tile(const view &matrix, const T *first, int rows, int columns)
{
    constexpr int PER_REQUEST = 128 / sizeof(T);
    const bool by_rows = matrix.column_stride == 1;
    const int lines = by_rows ? rows : columns, length = by_rows ? columns : rows;
    const s64 stride = by_rows ? matrix.row_stride : matrix.column_stride;
    const int shift = 32 - __clz((length - 1) / PER_REQUEST); // a line takes at most 2^shift requests
#pragma unroll 1
    for (int i = threadIdx.x; i < lines << shift; i += THREADS) {
        const int along = (i - (i >> shift << shift)) * PER_REQUEST;
        if (along < length)
            prefetch_line(first + (i >> shift) * stride + along);
    }
}

// Byte b of line l lies at Layout::start(l) + (b ^ Layout::swizzle(l)). For lines whose numbers share no bit,
// the starts must add, and the swizzles must combine by exclusive or. The reader takes k in multiples of
// Layout::K_GRAIN.
template <bool k_major, int rows, class Layout> struct TileLoader {
    static constexpr int LINES = k_major ? rows : TILE_K, LINE_BYTES = (k_major ? TILE_K : rows) * SIZE;
    static constexpr int BYTES = Layout::start(LINES), K_GRAIN = Layout::K_GRAIN;
    static constexpr int SMALL_UNIT = SIZE < 4 ? 16 : alignof(STORED), PAIR = is_same<STORED, cf32> ? 8
                                                                              : SIZE == 2           ? 4
                                                                                          : SMALL_UNIT;
    template <int unit>
    static constexpr int ACROSS = LINE_BYTES / unit < THREADS ? LINE_BYTES / unit : THREADS;
    const view &matrix;
    // A thread copies the same unit of every few lines: 16 bytes if they are aligned and whole, or else less.
    bool by_vectors, by_pairs; // the second, of the two parts of a cf32, or of 16-bit values
    const u8 *from;
    u32 to;
    int lines, length; // that the matrix has, from this thread's first unit on

    INLINE u32 offset(u32 line, u32 byte)
    {
        return Layout::start(line) + (byte ^ Layout::swizzle(line));
    }
    METHOD s64 line_stride() const
    {
        return (k_major ? matrix.row_stride : matrix.column_stride) * SIZE;
    }
    METHOD s64 stride() const
    {
        return (k_major ? matrix.column_stride : matrix.row_stride) * SIZE;
    }

    // Tiles and ranges of k start at multiples of 16 bytes.
    METHOD TileLoader(const view &of, u32 batch, int first_row, int all_rows, int k_begin, int k_end)
        : matrix(of)
    {
        const int rows_left = min(rows, all_rows - first_row);
        lines = k_major ? rows_left : k_end - k_begin;
        length = k_major ? k_end - k_begin : rows_left;
        const u32 offsets = u32(of.address) + batch * u32(of.batch_stride) * SIZE |
                            ((k_major ? all_rows : k_end) > 1 ? u32(line_stride()) : 0) | u32(length) * SIZE;
        by_vectors = (stride() == SIZE || VECTOR == 1) && offsets % 16 == 0;
        by_pairs = (is_same<STORED, cf32> || (SIZE == 2 && stride() == SIZE)) && offsets % PAIR == 0;
        const u32 t = threadIdx.x;
        const u32 line = by_vectors ? t / ACROSS<16> : by_pairs ? t / ACROSS<PAIR> : t / ACROSS<SMALL_UNIT>;
        const u32 byte = (by_vectors ? t * 16 : by_pairs ? t * PAIR : t * SMALL_UNIT) % LINE_BYTES;
        from = reinterpret_cast<const u8 *>(element<STORED>(of, batch,
                                                            first_row + (k_major ? line : byte / SIZE),
                                                            k_begin + (k_major ? byte / SIZE : line))) +
               byte % SIZE;
        to = offset(line, byte);
        lines = line < LINES ? lines - line : 0;
        length -= byte / SIZE;
    }

    template <int unit> METHOD void copy_units(u32 tile) const
    {
        constexpr int DOWN = THREADS / ACROSS<unit>;
        constexpr int UNROLLED = unit < SIZE ? 1 : LINES; // few complex numbers lie off their own size
#pragma unroll
        for (int byte = 0; byte < LINE_BYTES; byte += ACROSS<unit> * unit) {
            const int own_lines = byte / SIZE < length ? lines : 0;
            const u8 *next = from + byte / SIZE * stride();
#pragma unroll UNROLLED
            for (int i = 0; i < LINES; i += DOWN, next += DOWN * line_stride())
                copy_async<unit>(tile + (to ^ Layout::swizzle(i)) + Layout::start(i) + byte, next, i,
                                 own_lines);
        }
    }

    METHOD void store_chunk(u8 *tile, int line, const u32 *words) const
    {
        *reinterpret_cast<uint4 *>(tile + (to ^ Layout::swizzle(line)) +
                                   Layout::start(line)) = {words[0], words[1], words[2], words[3]};
    }

    // cp.async moves at least four aligned bytes. Strided operands, and odd pitches of 8-bit types, are too
    // rare to be worth registers, so they load one line at a time.
    METHOD void copy_through_registers(u8 *tile) const
    {
        constexpr int DOWN = THREADS / ACROSS<16>, TURNS = (LINES + DOWN - 1) / DOWN;
        constexpr int MOST = SIZE == 1 ? 1 : k_major && rows >= 256 ? 2 : 4; // more would spill
        constexpr int TOGETHER = TURNS < MOST ? TURNS : MOST;
        int own_lines = length > 0 ? min(lines, LINES) : 0;
        s64 down = DOWN * line_stride();
        // Or the compiler keeps what follows from these in registers, through all of the ring's other paths.
        asm volatile("" : "+r"(own_lines), "+l"(down));
        UnalignedBytes<1> chunks[TOGETHER];
        const u8 *next = from;
        if (stride() != SIZE) {
#pragma unroll 1
            for (int line = 0; line < own_lines; line += DOWN, next += down) {
                chunks[0].template gather<SIZE>(next, stride(), length);
                store_chunk(tile, line, chunks[0].words);
            }
            return;
        }
        constexpr int UNROLLED = TOGETHER < TURNS ? 1 : 2;
#pragma unroll UNROLLED
        for (int line = 0; line < LINES && line < own_lines; line += TOGETHER * DOWN) {
            const u8 *sources[TOGETHER];
#pragma unroll
            for (int i = 0; i < TOGETHER; i++, next += line + i * DOWN < own_lines ? down : 0)
                sources[i] = next;
            if (length >= (16 + UNALIGNED_OVERRUN) / SIZE) {
#pragma unroll
                for (int i = 0; i < TOGETHER; i++)
                    chunks[i].load(sources[i]);
#pragma unroll
                for (int i = 0; i < TOGETHER; i++) // lines that are a multiple of 8 apart lie alike
                    chunks[i].shift(sources[DOWN % 8 ? i : 0]);
            } else {
#pragma unroll
                for (int i = 0; i < TOGETHER; i++)
                    chunks[i].template gather<SIZE>(sources[i], SIZE, length);
            }
#pragma unroll
            for (int i = 0; i < TOGETHER; i++)
                if (line + i * DOWN < own_lines)
                    store_chunk(tile, line + i * DOWN, chunks[i].words);
        }
    }

    // Starts to load the next step.
    METHOD void fill(u8 *tile)
    {
        if (by_vectors)
            copy_units<16>(shared_address(tile));
        else if (by_pairs)
            copy_units<PAIR>(shared_address(tile));
        else if constexpr (SIZE < 4)
            copy_through_registers(tile);
        else
            copy_units<SMALL_UNIT>(shared_address(tile));
        from += TILE_K * SIZE * matrix.column_stride;
        (k_major ? length : lines) -= TILE_K;
    }

    // Completes the last grain of a step that has only `k_left`. Nothing else outside the matrix is written.
    INLINE void pad_with_zeros(u8 *tile, u32 k_left)
    {
        constexpr u32 GRAIN = K_GRAIN, VECTORS = GRAIN / VECTOR;
        const u32 first = k_left / GRAIN * GRAIN;
        if constexpr (k_major) {
            const u32 k = first + threadIdx.x % VECTORS * VECTOR;
#pragma unroll 1
            for (u32 row = threadIdx.x / VECTORS; row < rows; row += THREADS / VECTORS)
#pragma unroll
                for (int i = 0; i < VECTOR; i++)
                    if (k + i >= k_left)
                        reinterpret_cast<Run<STORED, 1> *>(tile + offset(row, k * SIZE))[i] = {};
        } else {
#pragma unroll 1
            for (u32 at = Layout::start(k_left) + threadIdx.x * 16; at < Layout::start(first + GRAIN);
                 at += THREADS * 16)
                *reinterpret_cast<uint4 *>(tile + at) = {};
        }
    }
};
