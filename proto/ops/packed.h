/* The packed form of a quantised weight of n rows (outputs) and k inputs. Every file format is reordered into
 * it once, with no requantising, and every kernel reads it.
 *
 * A weight's value is fmaf(scale, number, offset) in f32, where the number comes from its code, and the
 * offset is 0 if the form has none. A product multiplies by that value, or by exactly what dequantising to
 * the activations' type makes of it.
 *
 * The weight is cut into blocks of 64 rows by 128 inputs. A block holds its codes and then all that is needed
 * to decode them, so a scale that spans several blocks is repeated in each. The blocks of 64 rows, a panel,
 * are adjacent in order of k, and panels follow each other. So a cut of n at a multiple of 64 is a range of
 * bytes, and a stack of weights is one after another. Bytes that belong to no weight are zero.
 *
 * Codes lie as the register operand of mma.sync and of wgmma wants them. The instruction's rows r and r + 8
 * are the weight's rows 2r and 2r + 1, so that a lane's two scales are adjacent, and so are its two results.
 * With 4 bits, 16 bytes are a lane's share of 16 rows by 64 inputs. With 8 bits, 128 bytes are a matrix of 8
 * rows by 16 inputs, which ldmatrix deals to the lanes, and which wgmma can also read where it lies. */
#pragma once

#include <stdint.h>

enum { PACKED_ROWS = 64, PACKED_K = 128, PACKED_GROUP_MIN = 16, PACKED_ALIGNMENT = 16 };

/* These numbers are stored and sent. */
enum packed_code {
    PACKED_INT4, /* unsigned; see enum packed_shift */
    PACKED_INT8, /* likewise; it also holds codes of 5 and 6 bits */
    PACKED_E4M3,
    PACKED_E2M1, /* 0, 0.5, 1, 1.5, 2, 3, 4, 6; bit 3 is the sign */
    PACKED_CODE_COUNT
};

enum packed_scale {
    PACKED_F16,
    PACKED_BF16,
    PACKED_F32,
    PACKED_E8M0,      /* a byte e, below 255, that means 2^(e - 127) */
    PACKED_TWO_LEVEL, /* a signed byte, times an f16 factor that its row has in each block */
    PACKED_SCALE_COUNT
};

/* Floating-point codes are always symmetric. */
enum packed_shift {
    PACKED_SYMMETRIC, /* an integer's number is its code less 8, or less 128 */
    PACKED_ZEROS,     /* it is its code less the group's zero, an unsigned byte, up to 16 for 4 bits */
    PACKED_OFFSETS,   /* it is its code, and the group has an offset, stored as scales are; not with E8M0 */
    PACKED_SHIFT_COUNT
};

struct packed_form {
    enum packed_code code;
    enum packed_scale scale;
    enum packed_shift shift;
    int group; /* inputs that share a stored scale: 16, 32, 64 or 128 */
};

/* The stored group for a format's own, which is a multiple of 16, or at least k. */
static inline int packed_group(int64_t group, int64_t k)
{
    return group >= k || group % PACKED_K == 0 ? PACKED_K : (int)(group & -group);
}

/* ---- A block: codes, scales, zeros or offsets, the scales' factors, the offsets' factors ---- */

static inline int packed_code_bits(struct packed_form form)
{
    return form.code == PACKED_INT4 || form.code == PACKED_E2M1 ? 4 : 8;
}

static inline int packed_scale_bytes(struct packed_form form)
{
    return form.scale == PACKED_F32 ? 4 : form.scale == PACKED_F16 || form.scale == PACKED_BF16 ? 2 : 1;
}

static inline int packed_shift_bytes(struct packed_form form)
{
    return form.shift == PACKED_OFFSETS ? packed_scale_bytes(form) : form.shift == PACKED_ZEROS ? 1 : 0;
}

static inline int packed_scales_start(struct packed_form form)
{
    return PACKED_ROWS * PACKED_K / 8 * packed_code_bits(form);
}

static inline int packed_shifts_start(struct packed_form form)
{
    return packed_scales_start(form) + PACKED_K / form.group * PACKED_ROWS * packed_scale_bytes(form);
}

static inline int packed_factors_start(struct packed_form form)
{
    return packed_shifts_start(form) + PACKED_K / form.group * PACKED_ROWS * packed_shift_bytes(form);
}

static inline int packed_block_bytes(struct packed_form form)
{
    const int factors = form.scale != PACKED_TWO_LEVEL ? 0 : form.shift == PACKED_OFFSETS ? 2 : 1;
    return packed_factors_start(form) + factors * PACKED_ROWS * 2;
}

/* ---- A whole weight. Places count bytes from its start; `row` is below n, and `input` below k. ---- */

static inline int64_t packed_panel_bytes(struct packed_form form, int64_t k)
{
    return (k + PACKED_K - 1) / PACKED_K * packed_block_bytes(form);
}

static inline int64_t packed_bytes(struct packed_form form, int64_t n, int64_t k)
{
    return (n + PACKED_ROWS - 1) / PACKED_ROWS * packed_panel_bytes(form, k);
}

static inline int64_t packed_block_at(struct packed_form form, int64_t k, int64_t row, int64_t input)
{
    return row / PACKED_ROWS * packed_panel_bytes(form, k) + input / PACKED_K * packed_block_bytes(form);
}

/* Counts bits from the start of the code's block, the lowest bit of a byte first. */
static inline int packed_code_bit(struct packed_form form, int64_t row, int64_t input)
{
    const int r = (int)(row % PACKED_ROWS), i = (int)(input % PACKED_K);
    const int lane = r % 16 / 2 * 4 + i % 8 / 2, odd_row = r % 2, odd_input = i % 2, upper = i / 8 % 2;
    if (packed_code_bits(form) == 8)
        return (((r / 16 * 2 + odd_row) * 8 + i / 16) * 32 + lane) * 32 + (2 * upper + odd_input) * 8;
    const int word = ((i / 64 * 4 + r / 16) * 32 + lane) * 4 + i / 16 % 4;
    return word * 32 + (4 * odd_input + 2 * upper + odd_row) * 4;
}

/* The bits of an e2m1 code are spread over the 32-bit word that packed_code_bit names, so that a rotation or
 * two brings a pair of codes to their places in two bf16. This gives the place in that word of bit `bit` of
 * its code `nibble`. */
static inline int packed_e2m1_bit(int nibble, int bit)
{
    static const int rotations[4] = {0, 4, -6, 6};
    const int in_bf16 = nibble / 4 * 16 + (bit == 3 ? 15 : 6 + bit);
    return (32 + in_bf16 - (nibble % 4 == 3 && bit == 2 ? -2 : rotations[nibble % 4])) % 32;
}

/* Among a block's scales, and among its zeros or offsets. */
static inline int64_t packed_group_index(struct packed_form form, int64_t row, int64_t input)
{
    return input % PACKED_K / form.group * PACKED_ROWS + row % PACKED_ROWS;
}

static inline int64_t packed_scale_at(struct packed_form form, int64_t k, int64_t row, int64_t input)
{
    return packed_block_at(form, k, row, input) + packed_scales_start(form) +
           packed_group_index(form, row, input) * packed_scale_bytes(form);
}

/* Of a zero or an offset. */
static inline int64_t packed_shift_at(struct packed_form form, int64_t k, int64_t row, int64_t input)
{
    return packed_block_at(form, k, row, input) + packed_shifts_start(form) +
           packed_group_index(form, row, input) * packed_shift_bytes(form);
}

static inline int64_t packed_scale_factor_at(struct packed_form form, int64_t k, int64_t row, int64_t input)
{
    return packed_block_at(form, k, row, input) + packed_factors_start(form) + row % PACKED_ROWS * 2;
}

static inline int64_t packed_offset_factor_at(struct packed_form form, int64_t k, int64_t row, int64_t input)
{
    return packed_scale_factor_at(form, k, row, input) + (int64_t)PACKED_ROWS * 2;
}
