/* The formats of safetensors checkpoints. All have a matrix of codes, one of scales and perhaps one of zeros,
 * and differ in how those lie. So a format is a function that checks the shapes and describes the three, and
 * the one reader in layer.c serves them all. */
#include <inttypes.h>
#include <string.h>
#include <strings.h>
#include <sys/param.h>

#include "proto/count.h"
#include "proto/dtype.h"
#include "proto/error.h"
#include "proto/weights/layer.h"

/* ---- What the formats share ---- */

struct reading {
    const gemmd_array *arrays;
    size_t count;
    int64_t asked_group;
    uint32_t taken; /* a bit for each array */
    struct layer layer;
    gemmd_array outputs; /* an array whose shape, but for its last axis, is that of the weight */
    int64_t k;
};

enum { ARRAYS_MAX = 32 };
static const char *const FLOATS = "F16 BF16 F32";

/* Whether it is `word`, perhaps after a prefix that ends with '_' or '.'. */
static bool is_named(const char *name, const char *word)
{
    const char *end = name + strlen(name) - MIN(strlen(name), strlen(word));
    return strcmp(end, word) == 0 && (end == name || end[-1] == '_' || end[-1] == '.');
}

/* Leaves `*array` alone if there is none of that name. */
static gemmd_status take_optional(struct reading *reading, const char *name, const char *types,
                                  const gemmd_array **array)
{
    for (size_t index = 0; !*array && index < reading->count; index++)
        if (is_named(reading->arrays[index].name, name)) {
            reading->taken |= 1U << index;
            *array = &reading->arrays[index];
            return source_check_array(*array, types);
        }
    return GEMMD_OK;
}

static gemmd_status take(struct reading *reading, const char *name, const char *types,
                         const gemmd_array **array)
{
    TRY(take_optional(reading, name, types, array));
    return *array ? GEMMD_OK : FAIL(GEMMD_ERROR_INVALID, "the tensor %s is missing", name);
}

static gemmd_status take_matrix(struct reading *reading, const char *name, const char *types,
                                const gemmd_array **array)
{
    TRY(take(reading, name, types, array));
    if ((*array)->rank != 2)
        return FAIL(GEMMD_ERROR_INVALID, "%s has %" PRId64 " dimensions, and must have 2", (*array)->name,
                    (*array)->rank);
    return GEMMD_OK;
}

/* A matrix of int32. Its first axis is the weight's rows, or with `transposed` its second. */
static struct fields words_of(const gemmd_array *array, int bits, bool transposed, bool packs_rows)
{
    const int shift = bits == 4 ? 3 : 2;
    const int64_t line = 4 * array->shape[1];
    return (struct fields){array->data,
                           bits,
                           .row_shift = packs_rows ? shift : 0,
                           .column_shift = packs_rows ? 0 : shift,
                           .row_stride = transposed ? 4 : line,
                           .column_stride = transposed ? line : 4};
}

static struct fields bytes_of(const gemmd_array *array, int bits, int64_t row_bytes)
{
    return (struct fields){array->data, bits, .column_shift = bits == 4, .row_stride = row_bytes,
                           .column_stride = 1};
}

/* The width whose fields fill `words` with `count` of them. */
static gemmd_status find_bits(const gemmd_array *array, int64_t words, int64_t count, int *bits)
{
    *bits = words == howmany(count, 8) ? 4 : 8;
    if (words != howmany(count * *bits, 32))
        return FAIL(GEMMD_ERROR_INVALID,
                    "%s has %" PRId64 " words for %" PRId64 " values; gemmd reads 4 bits and 8", array->name,
                    words, count);
    return GEMMD_OK;
}

static void set_size(struct reading *reading, const gemmd_array *codes, int64_t n, int64_t k)
{
    reading->outputs = (gemmd_array){.name = codes->name, .rank = 2, .shape = {n}};
    reading->k = k;
}

static gemmd_status fix_group(struct reading *reading, const char *format, int64_t group)
{
    if (reading->asked_group && reading->asked_group != group)
        return FAIL(GEMMD_ERROR_INVALID, "%s has groups of %" PRId64 ", not %" PRId64, format, group,
                    reading->asked_group);
    reading->layer.group = group;
    return GEMMD_OK;
}

/* Groups are equal, or they have a power of two and the last is short. */
static gemmd_status infer_group(struct layer *layer, int64_t k)
{
    const int64_t least = MAX(howmany(k, layer->groups), 1);
    const int64_t power = INT64_C(1) << (64 - __builtin_clzll((uint64_t)(least - 1) | 1));
    const bool equal = layer->groups == 1 || (k % layer->groups == 0 && least % PACKED_GROUP_MIN == 0);
    layer->group = equal ? least : power;
    if (layer->groups > 1 && layer->group != power && howmany(k, power) == layer->groups)
        return FAIL(GEMMD_ERROR_INVALID,
                    "%s may be for groups of %" PRId64 " or of %" PRId64
                    " inputs, and no single group_size says which",
                    layer->scales->name, least, power);
    return GEMMD_OK;
}

static gemmd_status set_groups(struct reading *reading, int64_t groups)
{
    struct layer *layer = &reading->layer;
    const int64_t k = reading->k;
    layer->groups = groups;
    if (layer->indexes)
        return GEMMD_OK;
    if (reading->asked_group == -1)
        layer->group = k;
    if (!layer->group)
        TRY(infer_group(layer, k));
    if (howmany(k, layer->group) != groups)
        return FAIL(GEMMD_ERROR_INVALID,
                    "%s has %" PRId64 " groups, but %" PRId64 " inputs in groups of %" PRId64
                    " make %" PRId64,
                    layer->scales->name, groups, k, layer->group, howmany(k, layer->group));
    return GEMMD_OK;
}

static gemmd_status take_indexes(struct reading *reading)
{
    const gemmd_array *indexes = NULL;
    TRY(take_optional(reading, "g_idx", "I32", &indexes));
    if (indexes && (indexes->rank != 1 || indexes->shape[0] != reading->k))
        return FAIL(GEMMD_ERROR_INVALID,
                    "%s must be a vector with a group for each of the %" PRId64 " inputs", indexes->name,
                    reading->k);
    reading->layer.indexes = indexes ? indexes->data : NULL;
    return GEMMD_OK;
}

/* Scales of [n, groups] or [n], or one for the whole weight. */
static gemmd_status take_scales_by_row(struct reading *reading, int64_t n)
{
    struct layer *layer = &reading->layer;
    TRY(take(reading, "weight_scale", FLOATS, &layer->scales));
    gemmd_array scales = *layer->scales;
    for (; scales.rank < 2; scales.rank++)
        scales.shape[scales.rank] = 1;
    const bool single = scales.shape[0] == 1 && scales.shape[1] == 1;
    TRY(source_check_shape(&scales, single ? 1 : n, scales.shape[1]));
    layer->scale_strides[0] = single ? 0 : scales.shape[1];
    return set_groups(reading, scales.shape[1]);
}

/* ---- The formats ---- */

/* GPTQ and AWQ lay these out alike, but for the order within a word. */
static gemmd_status take_scales_and_zeros(struct reading *reading)
{
    struct layer *layer = &reading->layer;
    const gemmd_array *zeros = NULL;
    int bits;
    TRY(take_matrix(reading, "scales", FLOATS, &layer->scales));
    TRY(take_matrix(reading, "qzeros", "I32 U32", &zeros));
    TRY(find_bits(zeros, zeros->shape[1], layer->scales->shape[1], &bits));
    TRY(source_check_shape(zeros, layer->scales->shape[0], zeros->shape[1]));
    layer->zeros = words_of(zeros, bits, true, true);
    layer->code = bits == 4 ? PACKED_INT4 : PACKED_INT8;
    layer->scale_strides[0] = 1;
    layer->scale_strides[1] = layer->scales->shape[1];
    return GEMMD_OK;
}

static gemmd_status describe_gptq_v2(struct reading *reading)
{
    struct layer *layer = &reading->layer;
    const gemmd_array *codes = NULL;
    TRY(take_matrix(reading, "qweight", "I32 U32", &codes));
    TRY(take_scales_and_zeros(reading));
    TRY(source_check_shape(codes, codes->shape[0], layer->scales->shape[1]));
    set_size(reading, codes, codes->shape[1], codes->shape[0] * 32 / layer->zeros.bits);
    layer->codes = words_of(codes, layer->zeros.bits, true, false);
    TRY(take_indexes(reading));
    return set_groups(reading, layer->scales->shape[0]);
}

/* The first version stores each zero less 1. GPTQModel subtracts from whole words, so that a zero of 0
 * borrows from the next field. */
static gemmd_status describe_gptq(struct reading *reading)
{
    TRY(describe_gptq_v2(reading));
    struct fields *zeros = &reading->layer.zeros;
    zeros->word_bias = zeros->bits == 4 ? 0x11111111 : 0x01010101;
    return GEMMD_OK;
}

static gemmd_status describe_awq(struct reading *reading)
{
    struct layer *layer = &reading->layer;
    const gemmd_array *codes = NULL;
    TRY(take_matrix(reading, "qweight", "I32 U32", &codes));
    TRY(take_scales_and_zeros(reading));
    if (layer->zeros.bits != 4)
        return FAIL(GEMMD_ERROR_INVALID, "qzeros has fields of 8 bits, and AWQ's have 4");
    TRY(source_check_shape(codes, codes->shape[0], howmany(layer->scales->shape[1], 8)));
    set_size(reading, codes, layer->scales->shape[1], codes->shape[0]);
    layer->codes = words_of(codes, 4, true, true);
    layer->codes.interleaved = layer->zeros.interleaved = true;
    return set_groups(reading, layer->scales->shape[0]);
}

/* Without weight_shape, the codes are taken to be of 4 bits and to fill their words. */
static gemmd_status take_true_size(struct reading *reading, const gemmd_array *codes)
{
    const gemmd_array *shape = NULL;
    int64_t size[2] = {codes->shape[0], codes->shape[1] * 8};
    TRY(take_optional(reading, "weight_shape", "I32 I64", &shape));
    if (shape && (shape->rank != 1 || shape->shape[0] != 2))
        return FAIL(GEMMD_ERROR_INVALID, "%s must hold two numbers", shape->name);
    for (size_t axis = 0; shape && axis < 2; axis++) {
        const size_t bytes = strcasecmp(shape->type, "I32") == 0 ? 4 : 8;
        size[axis] = 0;
        memcpy(&size[axis], (const char *)shape->data + axis * bytes, bytes);
        if (size[axis] < 1 || size[axis] > INT32_MAX)
            return FAIL(GEMMD_ERROR_INVALID, "%s holds %" PRId64 ", which is no size", shape->name,
                        size[axis]);
    }
    set_size(reading, codes, size[0], size[1]);
    return source_check_shape(codes, size[0], codes->shape[1]);
}

static gemmd_status describe_pack_quantized(struct reading *reading)
{
    struct layer *layer = &reading->layer;
    const gemmd_array *codes = NULL, *zeros = NULL;
    int bits;
    TRY(take_matrix(reading, "weight_packed", "I32", &codes));
    TRY(take_true_size(reading, codes));
    TRY(find_bits(codes, codes->shape[1], reading->k, &bits));
    TRY(take_indexes(reading));
    TRY(take_scales_by_row(reading, codes->shape[0]));
    layer->codes = words_of(codes, bits, false, false);
    layer->code = bits == 4 ? PACKED_INT4 : PACKED_INT8;
    TRY(take_optional(reading, "weight_zero_point", "I32 I8", &zeros));
    if (!zeros)
        return GEMMD_OK;
    if (strcasecmp(zeros->type, "I32") == 0) {
        layer->zeros = words_of(zeros, bits, false, true);
        return source_check_shape(zeros, howmany(codes->shape[0] * bits, 32), layer->groups);
    }
    /* Older files have a signed byte for each. */
    layer->zeros = (struct fields){zeros->data, bits, .row_stride = layer->groups, .column_stride = 1,
                                   .bias = 1 << (bits - 1)};
    return source_check_shape(zeros, codes->shape[0], layer->groups);
}

static gemmd_status describe_mxfp4(struct reading *reading)
{
    struct layer *layer = &reading->layer;
    const gemmd_array *codes = NULL;
    TRY(fix_group(reading, "mxfp4", 32));
    TRY(take(reading, "blocks", "U8", &codes));
    TRY(take(reading, "scales", "U8 F8_E8M0", &layer->scales));
    const int64_t rank = layer->scales->rank;
    if (rank < 2 || codes->rank != rank + 1 || codes->shape[rank] != 16 ||
        memcmp(codes->shape, layer->scales->shape, (size_t)rank * sizeof *codes->shape) != 0)
        return FAIL(GEMMD_ERROR_INVALID,
                    "%s must have the shape [..., n, k / 32, 16], and %s that shape without the 16",
                    codes->name, layer->scales->name);
    const int64_t groups = codes->shape[rank - 1];
    reading->outputs = *layer->scales;
    reading->k = 32 * groups;
    layer->codes = bytes_of(codes, 4, 16 * groups);
    layer->code = PACKED_E2M1;
    layer->scale_strides[0] = groups;
    return set_groups(reading, groups);
}

static gemmd_status take_fp8_codes(struct reading *reading)
{
    const gemmd_array *codes = NULL;
    TRY(take_matrix(reading, "weight", "F8_E4M3", &codes));
    set_size(reading, codes, codes->shape[0], codes->shape[1]);
    reading->layer.codes = bytes_of(codes, 8, reading->k);
    reading->layer.code = PACKED_E4M3;
    return GEMMD_OK;
}

static gemmd_status describe_fp8(struct reading *reading)
{
    TRY(take_fp8_codes(reading));
    return take_scales_by_row(reading, reading->outputs.shape[0]);
}

/* Despite its name, weight_scale_inv multiplies. */
static gemmd_status describe_fp8_block(struct reading *reading)
{
    enum { SIDE = 128 };
    static const char types[] = "F16 BF16 F32 U8 F8_E8M0";
    struct layer *layer = &reading->layer;
    TRY(take_fp8_codes(reading));
    TRY(take_optional(reading, "weight_scale", types, &layer->scales));
    TRY(take(reading, "weight_scale_inv", types, &layer->scales));
    TRY(fix_group(reading, "fp8_block", SIDE));
    layer->scale_rows = SIDE;
    layer->groups = layer->scale_strides[0] = howmany(reading->k, SIDE);
    layer->whole_blocks = true;
    return source_check_shape(layer->scales, howmany(reading->outputs.shape[0], SIDE), layer->groups);
}

static const struct format {
    const char *name;
    gemmd_status (*describe)(struct reading *reading);
} formats[] = {{"gptq", describe_gptq},
               {"gptq_v2", describe_gptq_v2},
               {"awq", describe_awq},
               {"pack_quantized", describe_pack_quantized},
               {"mxfp4", describe_mxfp4},
               {"fp8", describe_fp8},
               {"fp8_block", describe_fp8_block}};

static gemmd_status describe(struct reading *reading, const char *name)
{
    char known[128] = "";
    for (const struct format *format = formats; format < formats + COUNT(formats); format++) {
        if (strcasecmp(format->name, name) == 0)
            return format->describe(reading);
        text_append(known, sizeof known, " %s", format->name);
    }
    return FAIL(GEMMD_ERROR_INVALID, "unknown format '%.64s'; use one of:%s", name, known);
}

/* A tensor that is not understood may change what the others mean. */
static gemmd_status check_all_taken(const struct reading *reading, const char *format)
{
    for (size_t index = 0; index < reading->count; index++) {
        const char *name = reading->arrays[index].name;
        if (!(reading->taken >> index & 1) && !is_named(name, "bias") && !is_named(name, "input_scale"))
            return FAIL(GEMMD_ERROR_INVALID, "a layer of %s has no use for the tensor %s", format, name);
    }
    return GEMMD_OK;
}

gemmd_status source_from_checkpoint(const gemmd_array *arrays, size_t count, const char *format,
                                    int64_t group, struct weight_source *source)
{
    if (count > ARRAYS_MAX)
        return FAIL(GEMMD_ERROR_INVALID, "%zu tensors are too many for one layer", count);
    if (group < -1 || group > INT32_MAX)
        return FAIL(GEMMD_ERROR_INVALID, "the size of a group cannot be %" PRId64, group);
    struct reading reading = {arrays, count, group,
                              .layer = {.scale_strides = {0, 1}, .scale_rows = 1, .group = MAX(group, 0)}};
    struct layer *layer = &reading.layer;
    TRY(describe(&reading, format));
    TRY(check_all_taken(&reading, format));
    layer->scale_data = layer->scales->data;
    layer->scale_type = source_array_type(layer->scales);
    TRY(source_begin(source, &reading.outputs, reading.k, layer, sizeof *layer));
    if (!layer->scale_type)
        TRY(source_check_e8m0(layer->scales->name, layer->scale_data,
                              howmany(source->batch * source->n, layer->scale_rows) * layer->groups, 1));
    return layer_choose_form(source);
}
