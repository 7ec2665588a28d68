#include "proto/weights/layer.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "proto/convert.h"
#include "proto/dtype.h"
#include "proto/error.h"

static const unsigned char *word_at(const struct fields *fields, int64_t row, int64_t column)
{
    return fields->data + (row >> fields->row_shift) * fields->row_stride +
           (column >> fields->column_shift) * fields->column_stride;
}

static int first_bit(const struct fields *fields, int64_t row, int64_t column)
{
    int place = (int)((row & ((1 << fields->row_shift) - 1)) | (column & ((1 << fields->column_shift) - 1)));
    if (fields->interleaved)
        place = place / 2 + place % 2 * 4;
    return place * fields->bits;
}

static int code_at(const struct fields *codes, int64_t row, int64_t input)
{
    const int bit = first_bit(codes, row, input);
    return (word_at(codes, row, input)[bit / 8] >> bit % 8) & ((1 << codes->bits) - 1);
}

static int zero_at(const struct fields *zeros, int64_t row, int64_t group)
{
    if (!zeros->word_bias)
        return (code_at(zeros, row, group) + zeros->bias) & ((1 << zeros->bits) - 1);
    uint32_t word;
    memcpy(&word, word_at(zeros, row, group), sizeof word);
    return (int)((word + zeros->word_bias) >> first_bit(zeros, row, group) & ((1U << zeros->bits) - 1));
}

static int64_t group_of(const struct layer *layer, int64_t input)
{
    int32_t index;
    if (!layer->indexes)
        return input / layer->group;
    memcpy(&index, layer->indexes + input * (int64_t)sizeof index, sizeof index);
    return index;
}

static float scale_at(const struct layer *layer, int64_t row, int64_t group)
{
    const int64_t index = row / layer->scale_rows * layer->scale_strides[0] + group * layer->scale_strides[1];
    double scale;
    if (!layer->scale_type)
        return e8m0_value(layer->scale_data[index]);
    convert_to_doubles(&scale, layer->scale_data + index * dtype_bytes(layer->scale_type), layer->scale_type,
                       1);
    return (float)scale;
}

static int64_t input_at(const struct weight_source *source, int64_t place)
{
    return source->order ? source->order[place] : place;
}

static void read_run(const struct weight_source *source, int64_t row, int64_t first, int count,
                     struct packed_run *run)
{
    const struct layer *layer = source->format;
    const struct fields codes = layer->codes; /* a copy, which the stores below cannot alias */
    const int stored = dtype_packed_form(source->type).group;
    for (int at = 0; at < count; at++)
        run->codes[at] = (uint8_t)code_at(&codes, row, input_at(source, first + at));
    for (int at = 0; at < count; at += stored) {
        const int64_t group = group_of(layer, input_at(source, first + at));
        run->scales[at / stored] = scale_at(layer, row, group);
        run->shifts[at / stored] = layer->zeros.data ? (float)zero_at(&layer->zeros, row, group) : 0;
    }
}

/* ---- Choosing the form ---- */

/* Leaves no order if the inputs are sorted already. */
static gemmd_status sort_by_group(struct weight_source *source, const struct layer *layer)
{
    bool sorted = true;
    for (int64_t input = 0; input < source->k; input++) {
        const int64_t group = group_of(layer, input);
        if (group < 0 || group >= layer->groups)
            return FAIL(GEMMD_ERROR_INVALID,
                        "g_idx[%" PRId64 "] is %" PRId64 ", but there are scales for %" PRId64 " groups",
                        input, group, layer->groups);
        sorted = sorted && (input == 0 || group >= group_of(layer, input - 1));
    }
    if (sorted)
        return GEMMD_OK;
    int32_t *starts = calloc((size_t)layer->groups + 1, sizeof *starts);
    source->order = calloc((size_t)source->k, sizeof *source->order);
    const bool room = starts && source->order;
    for (int64_t input = 0; room && input < source->k; input++)
        starts[group_of(layer, input) + 1]++;
    for (int64_t group = 0; room && group < layer->groups; group++)
        starts[group + 1] += starts[group];
    for (int64_t input = 0; room && input < source->k; input++)
        source->order[starts[group_of(layer, input)]++] = (int32_t)input;
    free(starts);
    return room ? GEMMD_OK : FAIL(GEMMD_ERROR_NO_MEMORY, "out of memory to sort g_idx");
}

/* The largest stored group that no group of the layer begins inside. */
static gemmd_status choose_group(const struct weight_source *source, const struct layer *layer, int *stored)
{
    int64_t starts = PACKED_K;
    for (int64_t place = 1; place < source->k; place++)
        if (group_of(layer, input_at(source, place)) != group_of(layer, input_at(source, place - 1)))
            starts |= place;
    *stored = (int)(starts & -starts);
    if (*stored < PACKED_GROUP_MIN)
        return FAIL(GEMMD_ERROR_INVALID, "%s is for groups of inputs whose sizes are not multiples of %d",
                    layer->scales->name, PACKED_GROUP_MIN);
    return GEMMD_OK;
}

static bool is_symmetric(const struct weight_source *source, const struct layer *layer)
{
    for (int64_t group = 0; layer->zeros.data && group < layer->groups; group++)
        for (int64_t row = 0; row < source->n; row++)
            if (zero_at(&layer->zeros, row, group) != 1 << (layer->zeros.bits - 1))
                return false;
    return true;
}

gemmd_status layer_choose_form(struct weight_source *source)
{
    const struct layer *layer = source->format;
    static const enum packed_scale scales[] = {[GEMMD_TYPE_DEFAULT] = PACKED_E8M0,
                                               [GEMMD_F16] = PACKED_F16,
                                               [GEMMD_BF16] = PACKED_BF16,
                                               [GEMMD_F32] = PACKED_F32};
    struct packed_form form = {layer->code, scales[layer->scale_type],
                               is_symmetric(source, layer) ? PACKED_SYMMETRIC : PACKED_ZEROS, PACKED_K};
    TRY(sort_by_group(source, layer));
    TRY(choose_group(source, layer, &form.group));
    source->type = layer->whole_blocks ? DTYPE_FP8_BLOCK : dtype_packed(form);
    source->read = read_run;
    return GEMMD_OK;
}
