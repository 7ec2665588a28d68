// The steps of a `raw` kernel. X lies in a stage as the caller has it, in either layout, and each warp reads
// its 16 rows into the registers from which wgmma takes them. f32 and cf32 are split on the way, into the
// parts that the repack would have written, and their unfit values are marked as split.h says.
#pragma once
#include "kernels/families/sm90/results.cuh"
#include "kernels/families/sm90/wgmma.cuh"

static_assert(BANDS == 1 && !PINGPONG && CHUNK_N == TILE_N, "a warp has 16 whole rows of every tile");

constexpr bool AHEAD = READS_AHEAD && WRITES_BESIDE_WGMMA;

struct RawWarp {
    // A lane has four words of each slice of k. A word is made of WORD_VALUES floats, which span WORD_K of k.
    static constexpr int SLICES = LINE_BYTES / 32, WORD_VALUES = 4 / sizeof(STORED),
                         VALUES = 4 * SLICES * WORD_VALUES;
    static constexpr int WORD_K = 4 * WORD_VALUES / sizeof(X_STORED);
    struct Fragments {
        u32 words[PARTS][SLICES][4];
    };
    u32 row, start; // the lane's first, within a tile and within a stage

    INLINE constexpr u32 place(u32 row, u32 k)
    {
        const u32 line = X_K_MAJOR ? row : row / X_TILE_K * X_TILE_K + k;
        return line * X_LINE_BYTES + ((X_K_MAJOR ? k : row % X_TILE_K) * sizeof(X_STORED) ^ line % 8 * 16);
    }
    // Of value i, from the lane's first.
    INLINE constexpr u32 rows_down(int i)
    {
        return i / WORD_VALUES % 2 * 8;
    }
    INLINE constexpr u32 k_along(int i)
    {
        return i / WORD_VALUES / 2 * 4 * WORD_K + i % WORD_K;
    }

    METHOD explicit RawWarp(u32 warp)
        : row(16 * warp + threadIdx.x % 32 / 4), start(place(row, threadIdx.x % 4 * WORD_K))
    {
    }

    // A lane's start and a value's offset share only the swizzled bits, so the others simply add.
    METHOD void load(u32 stage, f32 (&values)[VALUES]) const
    {
        constexpr int TOGETHER = X_K_MAJOR || is_complex<X_STORED> ? WORD_VALUES : 1, SWIZZLED = 0x70;
#pragma unroll
        for (int i = 0; i < VALUES; i += TOGETHER) {
            const u32 offset = place(rows_down(i), k_along(i));
            const u32 at = (stage + start ^ offset & SWIZZLED) + (offset & ~SWIZZLED);
            if (TOGETHER == 2)
                asm volatile("ld.shared.v2.f32 {%0, %1}, [%2];"
                             : "=f"(values[i]), "=f"(values[i | 1])
                             : "r"(at)
                             : "memory");
            else
                asm volatile("ld.shared.f32 %0, [%1];" : "=f"(values[i]) : "r"(at) : "memory");
        }
    }

    // Rows past the edge hold whatever the stage held before, and get no witness.
    METHOD void mark_unfit(const sm90_params &p, const Tiles &tiles, u32 step, f32 (&values)[VALUES]) const
    {
        int unfit[2] = {-1, -1};
#pragma unroll
        for (int i = 0; i < VALUES; i++)
            if (!split_holds(__float_as_uint(values[i]))) {
                values[i] = __uint_as_float(0x7fffffff);
                unfit[rows_down(i) / 8] = k_along(i);
            }
        const u32 slices = p.gemm.schedule.slices, batch = tiles.now.batch;
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const int of_x = tiles.row() + row + 8 * half;
            if (unfit[half] < 0 || of_x >= p.gemm.x_rows)
                continue;
            const s64 witness = split_witness(batch * p.gemm.x_batch_step, slices,
                                              tiles.now.output - batch * slices, p.gemm.x_rows, of_x);
            global(reinterpret_cast<u32 *>(p.x_witnesses) + witness) =
                step * X_TILE_K + threadIdx.x % 4 * WORD_K + unfit[half];
            global(reinterpret_cast<u8 *>(p.flags) + blockIdx.x % SPLIT_FLAGS) = true;
        }
    }

    // Waits for the ring's stage.
    METHOD Fragments read(const sm90_params &p, const Tiles &tiles, u32 step, const Ring &ring) const
    {
        f32 values[VALUES];
        Fragments x;
        barrier_wait(ring.full(), ring.parity);
        load(ring.memory(), values);
#if PARTS == 1
        memcpy(&x, values, sizeof x);
#else
        bool fit = true;
#pragma unroll
        for (const f32 value : values)
            fit &= fabsf(value) < SPLIT_LIMIT;
        if (__builtin_expect(!fit, false))
            mark_unfit(p, tiles, step, values);
        __syncwarp();
        const f32 odd_scale = is_complex<X_STORED> && p.gemm.x_conjugate ? -SPLIT_SCALE : SPLIT_SCALE;
#pragma unroll
        for (int i = 0; i < 4 * SLICES; i++) {
            u32 parts[PARTS];
            split_pair(multiply(values[2 * i], SPLIT_SCALE), multiply(values[2 * i + 1], odd_scale), parts);
#pragma unroll
            for (int part = 0; part < PARTS; part++)
                x.words[part][i / 4][i % 4] = parts[part];
        }
#endif
        return x;
    }

    // Multiplies one step in the order of consumer_wgmma.cuh, and so with its bits. `meanwhile` runs beside
    // the wgmmas.
    template <class Meanwhile>
    INLINE void multiply_step(Ring &ring, Releaser release, Fragments &x, bool first, f32 (&sums)[SUMS],
                              Meanwhile meanwhile)
    {
        constexpr int PRODUCTS = PARTS * (PARTS + 1) / 2;
#if PROMOTES
        f32 fresh[SUMS];
#else
        auto &fresh = sums;
#endif
        const Descriptor<true, LINE_BYTES> y(ring.memory() + Y_START);
        const u32 empty = ring.empty();
        ring.advance();
        pin(fresh);
#pragma unroll
        for (int i = 0; i < PARTS * SLICES; i++)
            pin(x.words[i / SLICES][i % SLICES]);
        wgmma_begin();
#pragma unroll
        for (int product = PRODUCTS - 1; product >= 0; product--)
#pragma unroll
            for (int slice = 0; slice < SLICES; slice++)
                wgmma_from_registers(fresh, x.words[x_part(product)][slice],
                                     y.at(y_part(product) * Y_BYTES, slice),
                                     (!PROMOTES && !first) || product < PRODUCTS - 1 || slice);
        wgmma_commit();
        meanwhile();
        wgmma_wait<0>();
        pin(fresh);
        release(empty);
#pragma unroll
        for (int i = 0; PROMOTES && i < SUMS; i++)
            sums[i] = promoted(sums[i], fresh[i]);
    }

    // With AHEAD, a warp reads the next step while its own multiplies run, and not only the other
    // warpgroup's. Two sets of registers then take turns: given a copy, ptxas would use one, and overwrite it
    // while wgmma reads it.
    METHOD void accumulate(const sm90_params &p, const Tiles &tiles, Ring &ring, Releaser release,
                           f32 (&sums)[SUMS]) const
    {
        const u32 begin = tiles.now.step_begin, end = tiles.now.step_end;
#pragma unroll
        for (int i = 0; i < SUMS; i++)
            sums[i] = 0;
        Fragments even, odd;
        if (AHEAD)
            even = read(p, tiles, begin, ring);
#pragma unroll 1
        for (u32 step = begin; step < end; step++) {
            if (!AHEAD)
                even = read(p, tiles, step, ring);
            multiply_step(ring, release, even, step == begin, sums, [&] {
                if (AHEAD && step + 1 < end)
                    odd = read(p, tiles, step + 1, ring);
            });
            if (AHEAD && ++step < end)
                multiply_step(ring, release, odd, false, sums, [&] {
                    if (step + 1 < end)
                        even = read(p, tiles, step + 1, ring);
                });
        }
    }
};
