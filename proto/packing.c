#include "proto/packing.h"

#include <pthread.h>
#include <string.h>
#include <sys/param.h>

#include "proto/convert.h"
#include "proto/dtype.h"

static const gemmd_type scale_types[] = {[PACKED_F16] = GEMMD_F16,
                                         [PACKED_BF16] = GEMMD_BF16,
                                         [PACKED_F32] = GEMMD_F32,
                                         [PACKED_TWO_LEVEL] = GEMMD_S8};

/* A code's place is the sum of its row's and its input's, so one table serves every row. */
static int input_bits[PACKED_CODE_COUNT][PACKED_K];
static int e2m1_bits[8][4];
static float numbers[PACKED_CODE_COUNT][256];
static pthread_once_t tables_once = PTHREAD_ONCE_INIT;

static void fill_tables(void)
{
    static const float e2m1[8] = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6};
    for (enum packed_code code = 0; code < PACKED_CODE_COUNT; code++)
        for (int input = 0; input < PACKED_K; input++)
            input_bits[code][input] = packed_code_bit((struct packed_form){.code = code}, 0, input);
    for (int i = 0; i < 32; i++)
        e2m1_bits[i / 4][i % 4] = packed_e2m1_bit(i / 4, i % 4);
    for (int code = 0; code < 256; code++) {
        numbers[PACKED_INT4][code] = numbers[PACKED_INT8][code] = (float)code;
        numbers[PACKED_E2M1][code] = code & 8 ? -e2m1[code & 7] : e2m1[code & 7];
        convert(&numbers[PACKED_E4M3][code], GEMMD_F32, &(uint8_t){(uint8_t)code}, GEMMD_E4M3, 1);
    }
}

float e8m0_value(uint8_t code)
{
    const uint32_t bits = code ? (uint32_t)code << 23 : 1U << 22;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static void store_scale(enum packed_scale scale, unsigned char *to, float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    if (scale == PACKED_E8M0)
        *to = (unsigned char)(bits >> 23);
    else
        convert_from_doubles(to, scale_types[scale], &(double){value}, 1);
}

static float load_scale(enum packed_scale scale, const unsigned char *from)
{
    double value;
    if (scale == PACKED_E8M0)
        return e8m0_value(*from);
    convert_to_doubles(&value, from, scale_types[scale], 1);
    return (float)value;
}

/* `place` is from packed_code_bit. */
static void store_code(struct packed_form form, unsigned char *block, unsigned place, unsigned code)
{
    if (form.code != PACKED_E2M1) {
        block[place / 8] |= (unsigned char)(code << place % 8);
        return;
    }
    uint32_t word;
    memcpy(&word, block + (size_t)place / 32 * sizeof word, sizeof word);
    for (int bit = 0; bit < 4; bit++)
        word |= (code >> bit & 1) << e2m1_bits[place / 4 % 8][bit];
    memcpy(block + (size_t)place / 32 * sizeof word, &word, sizeof word);
}

static unsigned load_code(struct packed_form form, const unsigned char *block, unsigned place)
{
    if (form.code != PACKED_E2M1)
        return block[place / 8] >> place % 8 & ((1U << packed_code_bits(form)) - 1);
    uint32_t word, code = 0;
    memcpy(&word, block + (size_t)place / 32 * sizeof word, sizeof word);
    for (int bit = 0; bit < 4; bit++)
        code |= (word >> e2m1_bits[place / 4 % 8][bit] & 1) << bit;
    return code;
}

void pack_run(struct packed_form form, unsigned char *block, int row, const struct packed_run *run)
{
    pthread_once(&tables_once, fill_tables);
    const int row_bit = packed_code_bit(form, row, 0);
    for (int input = 0; input < PACKED_K; input++)
        store_code(form, block, (unsigned)(row_bit + input_bits[form.code][input]), run->codes[input]);
    for (int input = 0, group = 0; input < PACKED_K; input += form.group, group++) {
        unsigned char *shift = block + packed_shift_at(form, PACKED_K, row, input);
        store_scale(form.scale, block + packed_scale_at(form, PACKED_K, row, input), run->scales[group]);
        if (form.shift == PACKED_ZEROS)
            *shift = (unsigned char)run->shifts[group];
        if (form.shift == PACKED_OFFSETS)
            store_scale(form.scale, shift, run->shifts[group]);
    }
    if (form.scale == PACKED_TWO_LEVEL)
        store_scale(PACKED_F16, block + packed_scale_factor_at(form, PACKED_K, row, 0), run->factors[0]);
    if (form.scale == PACKED_TWO_LEVEL && form.shift == PACKED_OFFSETS)
        store_scale(PACKED_F16, block + packed_offset_factor_at(form, PACKED_K, row, 0), run->factors[1]);
}

/* A weight is scale * (number - zero) + offset. */
struct group {
    double scale, zero, offset;
};

static struct group load_group(struct packed_form form, const unsigned char *block, int row, int input)
{
    const unsigned char *shift = block + packed_shift_at(form, PACKED_K, row, input);
    struct group group = {.scale =
                              load_scale(form.scale, block + packed_scale_at(form, PACKED_K, row, input))};
    if (form.scale == PACKED_TWO_LEVEL)
        group.scale *= load_scale(PACKED_F16, block + packed_scale_factor_at(form, PACKED_K, row, 0));
    if (form.shift == PACKED_ZEROS)
        group.zero = *shift;
    else if (form.shift == PACKED_OFFSETS)
        group.offset = load_scale(form.scale, shift);
    else if (form.code == PACKED_INT4 || form.code == PACKED_INT8)
        group.zero = 1 << (packed_code_bits(form) - 1);
    if (form.scale == PACKED_TWO_LEVEL && form.shift == PACKED_OFFSETS)
        group.offset *= load_scale(PACKED_F16, block + packed_offset_factor_at(form, PACKED_K, row, 0));
    return group;
}

/* The product is exact in f64, so this is fmaf without libm. */
static void unpack_run(struct packed_form form, const unsigned char *block, int row, float values[PACKED_K])
{
    const int row_bit = packed_code_bit(form, row, 0);
    for (int first = 0; first < PACKED_K; first += form.group) {
        const struct group group = load_group(form, block, row, first);
        for (int input = first; input < first + form.group; input++) {
            const unsigned bit = (unsigned)(row_bit + input_bits[form.code][input]);
            const double number = numbers[form.code][load_code(form, block, bit)];
            values[input] = (float)(group.scale * (number - group.zero) + group.offset);
        }
    }
}

/* Adding a number whose last place is the narrow type's rounds to it, in a third of convert's time. */
static void round_run(float values[PACKED_K], gemmd_type type)
{
    enum { EXPONENT = 0xff << 23 };
    const int32_t least = (type == GEMMD_F16 ? 127 - 14 : 1) << 23;
    const double places = type == GEMMD_F16 ? 0x1.8p42 : 0x1.8p45;
    const float largest = type == GEMMD_F16 ? 0x1.ffcp15F : 0x1.fep127F;
    for (int input = 0; input < PACKED_K; input++) {
        int32_t bits;
        float binade;
        memcpy(&bits, &values[input], sizeof bits);
        bits = MIN(MAX(bits & EXPONENT, least), EXPONENT - 1);
        memcpy(&binade, &bits, sizeof binade);
        const float rounded = (float)(values[input] + places * binade - places * binade);
        values[input] = __builtin_fabsf(rounded) > largest ? rounded * __builtin_inff() : rounded;
    }
}

void unpack_part(const struct packed_weight *weight, int64_t first_row, int64_t rows, int64_t first_input,
                 int64_t inputs, gemmd_type rounding, float *to)
{
    const struct packed_form form = dtype_packed_form(weight->type);
    pthread_once(&tables_once, fill_tables);
    for (int64_t row = first_row; row < first_row + rows; row++)
        for (int64_t input = first_input, count; input < first_input + inputs; input += count, to += count) {
            float values[PACKED_K];
            count = MIN(PACKED_K - input % PACKED_K, first_input + inputs - input);
            unpack_run(form, weight->data + packed_block_at(form, weight->ld * PACKED_K, row, input),
                       (int)(row % PACKED_ROWS), values);
            if (rounding != GEMMD_F32)
                round_run(values, rounding);
            memcpy(to, values + input % PACKED_K, (size_t)count * sizeof *to);
        }
}
