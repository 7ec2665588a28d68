// Turns 16 rows of a packed block in shared memory into the register operand of mma.sync or wgmma.
// proto/ops/packed.h gives the layout, and the one rounding that every path to a weight must reproduce.
//
// A pair of codes first becomes a pair of exact 16-bit numbers, with no conversion instruction: the code is
// written into the mantissa of a constant, which is then subtracted. Where one 16-bit multiply by the scale
// rounds as the definition does, that finishes the pair. Other forms are scaled in f32. With WIDENS the
// numbers themselves are the operand, and mma_step.cuh scales their sums.
// Defines: STORED, WIDENS, CODE, SCALE, SHIFT, GROUP, SCALES_START, SHIFTS_START, FACTORS_START.
#pragma once
#include "kernels/families/quantized/halves.cuh"

enum class CodeKind { int4, int8, e4m3, e2m1 };
enum class ScaleKind { f16, bf16, f32, e8m0, two_level };
enum class ShiftKind { symmetric, zeros, offsets };
constexpr CodeKind CODES = CodeKind(CODE);
constexpr ScaleKind SCALES = ScaleKind(SCALE);
constexpr ShiftKind SHIFTS = ShiftKind(SHIFT);

constexpr bool NIBBLES = CODES == CodeKind::int4 || CODES == CodeKind::e2m1;
constexpr bool HAS_OFFSETS = SHIFTS == ShiftKind::offsets;
constexpr bool TO_BF16 = is_same<STORED, bf16>;

// An f16 scale is the sum of two bf16 parts, and 4 bits times the lower part is exact.
constexpr bool SPLITS_SCALE =
    !WIDENS && TO_BF16 && CODES == CodeKind::int4 && SCALES == ScaleKind::f16 && !HAS_OFFSETS;
constexpr bool SCALES_PAIRS =
    !WIDENS && !HAS_OFFSETS &&
    (TO_BF16 ? SPLITS_SCALE || (NIBBLES && (SCALES == ScaleKind::bf16 || SCALES == ScaleKind::e8m0))
             : CODES != CodeKind::e2m1 && SCALES == ScaleKind::f16);
// A bare code is a subnormal f16. A scale that cannot overflow takes the missing power of two instead.
constexpr bool BARE_CODES =
    !WIDENS && HAS_OFFSETS && (SCALES == ScaleKind::f16 || SCALES == ScaleKind::two_level);
constexpr bool INTEGERS = CODES == CodeKind::int4 || CODES == CodeKind::int8;
using Number =
    Either<CODES == CodeKind::e2m1 || (TO_BF16 && INTEGERS && (SCALES_PAIRS || WIDENS)), bf16, f16>::Type;
// MXFP4's scale times 2^126 is a bf16 if the scale is below 2, as nearly all are. One multiply then suffices.
constexpr bool MAY_FOLD = SCALES_PAIRS && CODES == CodeKind::e2m1 && SCALES == ScaleKind::e8m0;
// Where small groups' scales take several instructions, the four lanes that share a row take its groups in
// turn, and shuffle the results.
constexpr bool TAKES_TURNS = SCALES == ScaleKind::two_level || (WIDENS && GROUP <= 32);

INLINE constexpr u32 both(u32 half)
{
    return half * 0x10001;
}

template <class T> INLINE u32 multiply_add_pairs(u32 a, u32 b, u32 c)
{
    if constexpr (is_same<T, f16>)
        asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    else
        asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    return a;
}

template <class T> INLINE u32 multiply_pairs(u32 a, u32 b)
{
    return multiply_add_pairs<T>(a, b, both(0x8000));
}

template <class T> INLINE u32 add_pairs(u32 a, u32 b)
{
    return multiply_add_pairs<T>(a, both(is_same<T, f16> ? 0x3c00 : 0x3f80), b);
}

// The compiler would make two instructions of two constants.
INLINE u32 mask_and_set(u32 word, u32 mask, u32 set)
{
    asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(word) : "r"(mask), "r"(set));
    return word;
}

template <class T> INLINE f32 half_of(u32 pair, int which)
{
    return widen(T{u16(pair >> 16 * which)});
}

INLINE u32 e4m3_pair(u32 word, int upper)
{
#if __CUDA_ARCH__ >= 900
    u32 pair;
    u16 halves[2]; // a shift would cost an instruction, but the conversion reads either half
    asm("mov.b32 {%0, %1}, %2;" : "=h"(halves[0]), "=h"(halves[1]) : "r"(word));
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(halves[upper]));
    return pair;
#else
    // Read as f16, the same bits are 2^8 too small. Only a NaN carries into the exponent's top bit.
    const u32 bytes = __byte_perm(word, 0, upper ? 0x3424 : 0x1404), magnitudes = bytes >> 1 & both(0x3f80);
    const u32 nans = (magnitudes + both(0x0080)) & both(0x4000);
    return multiply_pairs<f16>((bytes & both(0x8000)) | magnitudes | nans, both(0x5c00));
#endif
}

// Brings a pair's bits from where packed_e2m1_bit puts them to bf16's sign, and across its exponent's lowest
// bits. The result is 2^126 too small.
INLINE u32 tiny_e2m1_pair(u32 word, int pair)
{
    if (pair == 3)
        return mask_and_set(word >> 2, both(0x0100), word << 6 & both(0x80c0));
    return (pair == 2 ? __funnelshift_r(word, word, 6) : word << 4 * pair) & both(0x81c0);
}

// One lane's share of 16 rows of a block: two neighbouring rows, and four inputs of every 16.
struct Strip {
    static constexpr int WORDS = NIBBLES ? STEP_FRAGMENTS : 2 * STEP_FRAGMENTS;
    const u8 *block;
    int first_row;
    u32 words[WORDS];
    // Of the current group, for each row.
    u32 negated_zero[2], scale_pair[2], low_scale_pair[2];
    f32 scale[2], offset[2];
    // Of this lane's turns.
    static constexpr int GROUPS = 16 * STEP_FRAGMENTS / GROUP, TURNS = (GROUPS + 3) / 4;
    f32 own_scales[TURNS][2], own_offsets[TURNS][2];

    // An odd row's nibble is used where it lies, four bits up, which saves a shift.
    INLINE constexpr int code_place(int row)
    {
        return CODES == CodeKind::int4 ? 4 * row : 0;
    }
    // bf16's mantissa has no room for it there, nor for 8 bits. But with no carrier, the low byte counts
    // units of 2^-133, and one multiply brings those to 2^-6. The scale takes the rest.
    INLINE constexpr bool is_shrunk(int row)
    {
        return (code_place(row) || CODES == CodeKind::int8) && is_same<Number, bf16>;
    }
    // The number whose mantissa counts ones from the code's place.
    INLINE constexpr u32 carrier(int row)
    {
        return both(is_same<Number, bf16> ? 0x4300 : code_place(row) ? 0x5400 : 0x6400);
    }
    // What the scale must make up for.
    INLINE constexpr f32 shortfall(int row)
    {
        return BARE_CODES || is_shrunk(row) ? f32(1 << ((BARE_CODES ? 24 : 6) - code_place(row))) : 1;
    }

    // This lane's entry in a table of `size` bytes a row.
    template <class T, int size> METHOD T entry(int table, int group) const
    {
        return *reinterpret_cast<const T *>(block + table + (group * PANEL_ROWS + first_row) * size);
    }

    // `thread` counts within the four warps of a panel.
    METHOD void load(u32 block_address, u32 thread)
    {
        block = static_cast<const u8 *>(__cvta_shared_to_generic(block_address));
        first_row = thread / 4 * 2;
        if constexpr (!NIBBLES && HALVED)
            load_halved_byte_codes(block_address, thread, words);
        else if constexpr (!NIBBLES)
            load_byte_codes(block_address, thread, words);
        load_nibbles_and_turns(thread);
    }

    // The same from global memory, which ldmatrix cannot read.
    METHOD void fetch(const u8 *from, u32 thread)
    {
        block = from;
        first_row = thread / 4 * 2;
#pragma unroll
        for (int i = 0; i < WORDS && !NIBBLES; i++)
            words[i] = *reinterpret_cast<const u32 *>(block + (thread / 32 * 2 + i % 2) * BAND_BYTES +
                                                      i / 2 * MATRIX_BYTES + thread % 32 * 4);
        load_nibbles_and_turns(thread);
    }

    METHOD void load_nibbles_and_turns(u32 thread)
    {
#pragma unroll
        for (int i = 0; i < WORDS / 4 && NIBBLES; i++) {
            const uint4 chunk = reinterpret_cast<const uint4 *>(block)[128 * i + thread];
            words[4 * i] = chunk.x, words[4 * i + 1] = chunk.y;
            words[4 * i + 2] = chunk.z, words[4 * i + 3] = chunk.w;
        }
#pragma unroll
        for (int i = 0; i < 2 * TURNS && TAKES_TURNS; i++) {
            const int row = i % 2, group = (i / 2 * 4 + thread % 4) % GROUPS;
            own_scales[i / 2][row] = stored_value(SCALES_START, group, row) * shortfall(row);
            own_offsets[i / 2][row] = HAS_OFFSETS ? stored_value(SHIFTS_START, group, row) : 0;
        }
    }

    METHOD f32 factor(int table, int row) const
    {
        return half_of<f16>(entry<u32, 2>(FACTORS_START, table == SHIFTS_START), row);
    }

    // A scale or an offset. With WIDENS, an offset's factor is left for its sums.
    METHOD f32 stored_value(int table, int group, int row) const
    {
        if constexpr (SCALES == ScaleKind::f32)
            return row ? entry<float2, 4>(table, group).y : entry<float2, 4>(table, group).x;
        else if constexpr (SCALES == ScaleKind::f16)
            return half_of<f16>(entry<u32, 2>(table, group), row);
        else if constexpr (SCALES == ScaleKind::bf16)
            return half_of<bf16>(entry<u32, 2>(table, group), row);
        else if constexpr (SCALES == ScaleKind::e8m0)
            return __uint_as_float(max(u32(entry<u8, 1>(table + row, group)) << 23, 1u << 22));
        else
            return multiply(f32(s32(entry<s8, 1>(table + row, group))),
                            WIDENS && table == SHIFTS_START ? 1 : factor(table, row));
    }

    METHOD void enter_group(int group, int row)
    {
        const u32 zero = SHIFTS == ShiftKind::zeros ? entry<u8, 1>(SHIFTS_START + row, group)
                         : HAS_OFFSETS              ? 0
                         : NIBBLES                  ? 8
                                                    : 128;
        const u32 placed = zero * both(1 << code_place(row));
        negated_zero[row] = !is_shrunk(row)              ? placed + (carrier(row) | both(0x8000))
                            : SHIFTS == ShiftKind::zeros ? multiply_pairs<bf16>(placed, both(0xff00))
                                                         : both(HAS_OFFSETS ? 0x8000 : 0xc000); // -0, -2
        if constexpr (SPLITS_SCALE) {
            const f32 whole = stored_value(SCALES_START, group, row) * shortfall(row);
            const f32 low = whole - __uint_as_float(__float_as_uint(whole) & 0xffff0000);
            scale_pair[row] = __byte_perm(__float_as_uint(whole), 0, 0x3232);
            low_scale_pair[row] = __byte_perm(__float_as_uint(low), 0, 0x3232);
        } else if constexpr (SCALES_PAIRS && SCALES == ScaleKind::e8m0) {
            scale_pair[row] = max(entry<u8, 1>(SCALES_START + row, group) * both(0x0080), both(0x0040));
        } else if constexpr (SCALES_PAIRS) {
            scale_pair[row] = __byte_perm(entry<u32, 2>(SCALES_START, group), 0, row ? 0x3232 : 0x1010);
        } else if constexpr (TAKES_TURNS) {
            scale[row] = __shfl_sync(WHOLE_WARP, own_scales[group / 4][row], group % 4, 4);
            offset[row] = HAS_OFFSETS && !WIDENS
                              ? __shfl_sync(WHOLE_WARP, own_offsets[group / 4][row], group % 4, 4)
                              : -0.0f;
        } else {
            scale[row] = stored_value(SCALES_START, group, row) * shortfall(row);
            offset[row] = HAS_OFFSETS ? stored_value(SHIFTS_START, group, row) : -0.0f;
        }
        if (is_shrunk(row) && SCALES_PAIRS && !SPLITS_SCALE)
            scale_pair[row] = multiply_pairs<bf16>(scale_pair[row], both(0x4080));
    }

    // Of one row: the fragment's lower two inputs, or its upper two.
    METHOD u32 numbers(int fragment, int row, int upper) const
    {
        const u32 word = NIBBLES ? words[fragment] >> 8 * upper : words[2 * fragment + row];
        if constexpr (CODES == CodeKind::e4m3)
            return e4m3_pair(word, upper);
        if constexpr (CODES == CodeKind::e2m1)
            return multiply_pairs<bf16>(tiny_e2m1_pair(words[fragment], 2 * upper + row), both(0x7e80));
        const u32 set = BARE_CODES || is_shrunk(row) ? 0 : carrier(row);
        const u32 codes = NIBBLES ? mask_and_set(word, both(15 << code_place(row)), set)
                                  : __byte_perm(word, set, upper ? 0x5352 : 0x5150);
        if (is_shrunk(row))
            return multiply_add_pairs<bf16>(codes, both(0x7f00), negated_zero[row]); // 2^127
        return BARE_CODES ? codes : add_pairs<Number>(codes, negated_zero[row]);
    }

    METHOD u32 weights(u32 pair, int row) const
    {
        if constexpr (WIDENS && is_same<Number, STORED>)
            return pair;
        else if constexpr (WIDENS)
            return narrow_pair<STORED>(half_of<Number>(pair, 0), half_of<Number>(pair, 1));
        else if constexpr (SPLITS_SCALE)
            return multiply_add_pairs<bf16>(pair, scale_pair[row],
                                            multiply_pairs<bf16>(pair, low_scale_pair[row]));
        else if constexpr (SCALES_PAIRS)
            return multiply_pairs<Number>(pair, scale_pair[row]);
        else
            return narrow_pair<STORED>(multiply_add(half_of<Number>(pair, 0), scale[row], offset[row]),
                                       multiply_add(half_of<Number>(pair, 1), scale[row], offset[row]));
    }

    // The same for a whole warp.
    METHOD bool can_fold() const
    {
        u32 exponents = 0;
#pragma unroll
        for (int group = 0; group < GROUPS; group++)
            exponents |= entry<u16, 1>(SCALES_START, group);
        return __all_sync(WHOLE_WARP, !(exponents & 0x8080));
    }

    METHOD void decode_folded(int fragment, u32 (&operand)[4]) const
    {
        const u32 exponents = __byte_perm(entry<u16, 1>(SCALES_START, 16 * fragment / GROUP), 0, 0x4140);
        u16 scales[2];
        asm("mov.b32 {%0, %1}, %2;"
            : "=h"(scales[0]), "=h"(scales[1])
            : "r"(exponents * 128 + both(126 * 128)));
#pragma unroll
        for (int i = 0; i < 4; i++) {
            u32 twice; // which the multiply's operand does by itself
            asm("mov.b32 %0, {%1, %1};" : "=r"(twice) : "h"(scales[i % 2]));
            operand[i] = multiply_pairs<bf16>(tiny_e2m1_pair(words[fragment], i), twice);
        }
    }

    // Fragments must be taken in order.
    METHOD void decode(int fragment, u32 (&operand)[4])
    {
#pragma unroll
        for (int row = 0; row < 2; row++) {
            if (16 * fragment % GROUP == 0)
                enter_group(16 * fragment / GROUP, row);
            operand[row] = weights(numbers(fragment, row, 0), row);
            operand[row + 2] = weights(numbers(fragment, row, 1), row);
        }
    }
};
