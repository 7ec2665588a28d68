#include "client/kctl/formats/quantized.h"

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/mman.h>
#include <unistd.h>

#include "client/lib/base/copy_threads.h"
#include "proto/count.h"
#include "proto/dtype.h"
#include "proto/error.h"
#include "proto/weights/source.h"

enum { NAME_BYTES = 1024, CONFIG_BYTES_MAX = 64 << 20 };

/* NULL if the checkpoint lacks that part of the weight. */
static json_t *part_entry(const struct checkpoint *checkpoint, const char *weight,
                          const struct weight_parts *parts, int index, char name[NAME_BYTES])
{
    const bool named = weight_part_name(weight, parts, index, name, NAME_BYTES);
    return named ? checkpoint_entry(checkpoint, name) : NULL;
}

static const struct weight_parts *parts_of(const struct checkpoint *checkpoint, const char *weight)
{
    char name[NAME_BYTES];
    for (const struct weight_parts *parts = weight_parts; parts->ending; parts++)
        if (part_entry(checkpoint, weight, parts, 0, name) && part_entry(checkpoint, weight, parts, 1, name))
            return parts;
    return NULL;
}

bool is_quantized(const struct checkpoint *checkpoint, const char *name)
{
    const json_t *entry = checkpoint_entry(checkpoint, name);
    return json_object_get(entry, "ggml") || json_object_get(entry, "refusal") || parts_of(checkpoint, name);
}

/* Gives the name of the quantised weight that the tensor is a part of, if there is one. */
static bool find_weight(const struct checkpoint *checkpoint, const char *tensor, char weight[NAME_BYTES])
{
    for (const struct weight_parts *parts = weight_parts; parts->ending; parts++)
        for (const char *const *suffix = parts->suffixes; *suffix; suffix++) {
            const int stem = (int)strlen(tensor) - (int)strlen(*suffix);
            if (stem >= 0 && strcmp(tensor + stem, *suffix) == 0 &&
                snprintf(weight, NAME_BYTES, "%.*s%s", stem, tensor, parts->ending) < NAME_BYTES &&
                parts_of(checkpoint, weight) == parts)
                return true;
        }
    return false;
}

json_t *quantized_names(const struct checkpoint *checkpoint)
{
    json_t *names = json_object(), *shard;
    const char *name;
    json_object_foreach (checkpoint->names, name, shard) {
        char weight[NAME_BYTES];
        json_object_set(names, find_weight(checkpoint, name, weight) ? weight : name, shard);
    }
    return names;
}

/* ---- The model's configuration, which alone tells GPTQ's versions apart ---- */

static json_t *read_json_beside(const char *shard, const char *name)
{
    char path[PATH_MAX];
    struct file_bytes file;
    if (snprintf(path, sizeof path, "%.*s%s", (int)(basename(shard) - shard), shard, name) >= PATH_MAX ||
        file_load(path, CONFIG_BYTES_MAX, &file) != GEMMD_OK)
        return NULL;
    json_t *value = json_loadb((const char *)file.data, file.size, JSON_DECODE_INT_AS_REAL, NULL);
    file_release(&file);
    return value;
}

static const char *setting(const json_t *settings, const char *key, const char *otherwise)
{
    const char *text = json_string_value(json_object_get(settings, key));
    return text ? text : otherwise;
}

/* NULL if there are none. */
static json_t *read_settings(const char *shard)
{
    json_auto_t *config = read_json_beside(shard, "config.json"),
                *own = read_json_beside(shard, "quantize_config.json");
    json_t *settings = json_object_get(config, "quantization_config");
    return json_incref(json_is_object(settings) ? settings : json_is_object(own) ? own : NULL);
}

static int64_t group_size(const json_t *settings)
{
    const double size = json_number_value(json_object_get(settings, "group_size"));
    return size > 0 && size <= INT32_MAX ? (int64_t)size : 0;
}

static bool has_other_blocks(const json_t *settings, const char *key)
{
    const json_t *sides = json_object_get(settings, key);
    return json_is_array(sides) && (json_number_value(json_array_get(sides, 0)) != 128 ||
                                    json_number_value(json_array_get(sides, 1)) != 128);
}

/* Shapes cannot show that the last group or block is short, so the sizes in the settings count too.
 * compressed-tensors has a scheme for each set of layers, and gives a group here only if all agree. */
static gemmd_status read_sizes(const json_t *settings, const char *format, int64_t *group)
{
    bool other_blocks = has_other_blocks(settings, "weight_block_size"), agree = true;
    int64_t size = 0;
    const char *name;
    json_t *scheme;
    json_object_foreach (json_object_get(settings, "config_groups"), name, scheme) {
        const json_t *weights = json_object_get(scheme, "weights");
        other_blocks |= has_other_blocks(weights, "block_structure");
        agree &= group_size(weights) && (!size || size == group_size(weights));
        size = group_size(weights);
    }
    *group = agree && strcmp(format, "pack_quantized") == 0 ? size : 0;
    if (other_blocks && strcmp(format, "fp8_block") == 0)
        return FAIL(GEMMD_ERROR_INVALID,
                    "config.json gives other blocks than the 128 x 128 that gemmd reads");
    return GEMMD_OK;
}

static gemmd_status read_format(const json_t *settings, const char **format, int64_t *group)
{
    if (!settings)
        return FAIL(GEMMD_ERROR_INVALID,
                    "no config.json beside it has a quantization_config, to say whether it is GPTQ or AWQ");
    const char *method = setting(settings, "quant_method", "gptq");
    const bool awq = strcasecmp(method, "awq") == 0, gptq = strcasecmp(method, "gptq") == 0;
    const char *variant =
        setting(settings, "checkpoint_format",
                setting(settings, "format", awq ? setting(settings, "version", "gemm") : method));
    *group = group_size(settings);
    *format = awq && strcasecmp(variant, "gemm") == 0       ? "awq"
              : gptq && strcasecmp(variant, "gptq") == 0    ? "gptq"
              : gptq && strcasecmp(variant, "gptq_v2") == 0 ? "gptq_v2"
                                                            : NULL;
    return *format ? GEMMD_OK
                   : FAIL(GEMMD_ERROR_INVALID,
                          "it is quantised by %.32s as %.32s, and gemmd reads gptq, gptq_v2 and awq as gemm",
                          method, variant);
}

/* ---- Reading ---- */

/* The result borrows `label` and `array`. */
static gemmd_status describe_part(const struct checkpoint *checkpoint, const char *name, const char *label,
                                  struct array *array, gemmd_array *part, const struct shard **shard)
{
    TRY(checkpoint_array(checkpoint, name, array, shard));
    *part = (gemmd_array){label, array->type_name, array->data, array->rank, {0}};
    memcpy(part->shape, array->extents, sizeof part->shape);
    return GEMMD_OK;
}

static gemmd_status open_layer(const struct checkpoint *checkpoint, const char *weight,
                               const struct weight_parts *parts, struct weight_source *source)
{
    struct array arrays[COUNT(parts->suffixes)];
    gemmd_array described[COUNT(parts->suffixes)];
    const struct shard *shard = checkpoint->shards;
    size_t count = 0;
    for (int index = 0; parts->suffixes[index]; index++) {
        char name[NAME_BYTES];
        if (!part_entry(checkpoint, weight, parts, index, name))
            continue;
        TRY(describe_part(checkpoint, name, parts->suffixes[index] + 1, &arrays[count], &described[count],
                          &shard));
        count++;
    }
    const char *format = parts->format;
    int64_t group = 0;
    json_auto_t *settings = read_settings(shard->path);
    TRY(error_about(weight,
                    format ? read_sizes(settings, format, &group) : read_format(settings, &format, &group)));
    return error_about(weight, source_from_checkpoint(described, count, format, group, source));
}

static gemmd_status open_source(const struct checkpoint *checkpoint, const char *name,
                                struct weight_source *source)
{
    const json_t *entry = checkpoint_entry(checkpoint, name);
    const struct weight_parts *parts = parts_of(checkpoint, name);
    struct array array;
    gemmd_array blocks;
    if (parts)
        return open_layer(checkpoint, name, parts, source);
    if (json_object_get(entry, "refusal"))
        return FAIL(GEMMD_ERROR_INVALID, "%s: %s", name, setting(entry, "refusal", ""));
    TRY(describe_part(checkpoint, name, name, &array, &blocks, NULL));
    return source_from_gguf(&blocks, setting(entry, "ggml", ""), source);
}

gemmd_status quantized_check(const struct checkpoint *checkpoint, const char *name)
{
    struct weight_source source = {0};
    const gemmd_status status = open_source(checkpoint, name, &source);
    source_close(&source);
    return status;
}

/* Gives back the pages that a tensor's reading took, and says whether its file is still the same. */
static gemmd_status finish_reading(const struct checkpoint *checkpoint, const char *tensor)
{
    const struct shard *shard =
        &checkpoint->shards[json_integer_value(json_object_get(checkpoint->names, tensor))];
    if (!shard->bytes.mapped || strcmp(shard->path, "-") == 0)
        return GEMMD_OK;
    (void)madvise((void *)shard->bytes.data, shard->bytes.size, MADV_DONTNEED);
    const int descriptor = open(shard->path, O_RDONLY | O_CLOEXEC);
    const bool same = descriptor >= 0 && file_is_unchanged(&shard->bytes, descriptor);
    if (descriptor >= 0)
        close(descriptor);
    return same ? GEMMD_OK
                : FAIL(GEMMD_ERROR_SYSTEM, "cannot read %s: it changed while it was being loaded",
                       shard->path);
}

static gemmd_status finish_parts(const struct checkpoint *checkpoint, const char *weight)
{
    const struct weight_parts *parts = parts_of(checkpoint, weight);
    char name[NAME_BYTES];
    for (int index = 0; parts && parts->suffixes[index]; index++)
        if (part_entry(checkpoint, weight, parts, index, name))
            TRY(finish_reading(checkpoint, name));
    return parts ? GEMMD_OK : finish_reading(checkpoint, weight);
}

gemmd_status quantized_load(const struct checkpoint *checkpoint, const char *name, struct matrices *matrices)
{
    struct weight_source source = {0};
    gemmd_status status = open_source(checkpoint, name, &source);
    *matrices = (struct matrices){source.type, GEMMD_ROW_MAJOR, source.rank,           source.batch,
                                  source.n,    source.k,        .order = source.order, .is_weight = true};
    if (status == GEMMD_OK)
        status = matrices_allocate(matrices);
    if (status == GEMMD_OK)
        copy_threads_run(source_pack_range, &(struct packing){&source, matrices->data},
                         source_bytes(&source));
    source.order = NULL;
    source_close(&source);
    return status == GEMMD_OK ? finish_parts(checkpoint, name) : status;
}
