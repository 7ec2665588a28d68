/* safetensors: a 64-bit length, that much JSON, and then row-major, little-endian data. */
#include "client/kctl/formats/array.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>

#include "proto/count.h"
#include "proto/error.h"

enum { HEADER_BYTES_MAX = 100000000 }; /* the format's own limit */

static const char *const type_names[] = {
    [GEMMD_F16] = "F16",      [GEMMD_BF16] = "BF16", [GEMMD_F32] = "F32",
    [GEMMD_F64] = "F64",      [GEMMD_CF32] = "C64",  [GEMMD_E4M3] = "F8_E4M3",
    [GEMMD_E5M2] = "F8_E5M2", [GEMMD_S8] = "I8",     [GEMMD_S32] = "I32"};

/* Lists a few names that contain `part`. Returns how many do. */
static size_t suggest(json_t *header, const char *part, char *names, size_t room)
{
    enum { SHOWN = 6 };
    size_t count = 0;
    for (void *at = json_object_iter(header); at; at = json_object_iter_next(header, at)) {
        const char *name = json_object_iter_key(at);
        const size_t used = strlen(names);
        if (strcasestr(name, part) && count++ <= SHOWN)
            (void)snprintf(names + used, room - used, "%s%s", used ? ", " : "", count > SHOWN ? "..." : name);
    }
    return count;
}

static gemmd_status find_tensor(json_t *header, const char *name, json_t **tensor)
{
    json_object_del(header, "__metadata__");
    const size_t count = json_object_size(header);
    if (count == 0)
        return FAIL(GEMMD_ERROR_INVALID, "it holds no tensors");
    *tensor = name         ? json_object_get(header, name)
              : count == 1 ? json_object_iter_value(json_object_iter(header))
                           : NULL;
    if (*tensor)
        return GEMMD_OK;
    char names[512] = "";
    if (!name || !suggest(header, name, names, sizeof names))
        suggest(header, "", names, sizeof names);
    if (name)
        return FAIL(GEMMD_ERROR_INVALID, "it has no tensor '%s'; it has %s", name, names);
    return FAIL(GEMMD_ERROR_INVALID, "it holds %zu tensors, so name one as FILE:NAME: %s", count, names);
}

static gemmd_status read_shape(const json_t *shape, struct array *array)
{
    if (!json_is_array(shape) || json_array_size(shape) > ARRAY_RANK_MAX)
        return FAIL(GEMMD_ERROR_INVALID, "the tensor's shape is not a list of up to %d extents",
                    ARRAY_RANK_MAX);
    array->rank = (int)json_array_size(shape);
    for (int axis = 0; axis < array->rank; axis++) {
        const json_t *extent = json_array_get(shape, (size_t)axis);
        array->extents[axis] = json_integer_value(extent);
        if (!json_is_integer(extent) || array->extents[axis] < 0)
            return FAIL(GEMMD_ERROR_INVALID, "the tensor's shape holds something other than an extent");
    }
    return array_measure(array);
}

static gemmd_status read_tensor(json_t *tensor, const unsigned char *data, size_t size, struct array *array)
{
    const char *type_name;
    json_t *shape;
    json_int_t begin, end;
    json_error_t error;
    if (json_unpack_ex(tensor, &error, 0, "{s:s, s:o, s:[II!]}", "dtype", &type_name, "shape", &shape,
                       "data_offsets", &begin, &end) != 0)
        return FAIL(GEMMD_ERROR_INVALID, "the tensor's entry is malformed: %s", error.text);
    for (size_t type = 0; type < COUNT(type_names); type++)
        if (type_names[type] && strcmp(type_names[type], type_name) == 0)
            array->type = (gemmd_type)type;
    if (!array->type)
        return FAIL(GEMMD_ERROR_INVALID, "unsupported type '%s'", type_name);
    TRY(read_shape(shape, array));
    if (begin < 0 || end < begin || (size_t)(end - begin) != array->bytes)
        return FAIL(GEMMD_ERROR_INVALID, "the tensor's offsets do not span the %zu bytes of its shape",
                    array->bytes);
    if ((size_t)end > size)
        return FAIL(GEMMD_ERROR_INVALID, "the file is truncated: the tensor ends at byte %zu of %zu of data",
                    (size_t)end, size);
    array->data = data + begin;
    return GEMMD_OK;
}

gemmd_status safetensors_parse(const void *bytes, size_t size, const char *name, struct array *array)
{
    const unsigned char *file = bytes;
    uint64_t length;
    *array = (struct array){0};
    if (size < sizeof length)
        return FAIL(GEMMD_ERROR_INVALID, "the file is truncated: it is too short for a safetensors header");
    memcpy(&length, file, sizeof length);
    file += sizeof length;
    size -= sizeof length;
    if (length > HEADER_BYTES_MAX)
        return FAIL(GEMMD_ERROR_INVALID, "the safetensors header claims %" PRIu64 " bytes; the limit is %d",
                    length, HEADER_BYTES_MAX);
    if (length > size)
        return FAIL(GEMMD_ERROR_INVALID, "the file is truncated inside its safetensors header");
    json_error_t error;
    json_t *header = json_loadb((const char *)file, length, JSON_REJECT_DUPLICATES, &error), *tensor;
    if (!header)
        return FAIL(GEMMD_ERROR_INVALID, "the safetensors header is malformed: %s", error.text);
    gemmd_status status = find_tensor(header, name, &tensor);
    if (status == GEMMD_OK)
        status = read_tensor(tensor, file + length, size - length, array);
    json_decref(header);
    return status;
}

size_t safetensors_header(const struct array *array, char header[ARRAY_HEADER_MAX])
{
    uint64_t length = 0;
    char *text = header + sizeof length;
    const size_t room = ARRAY_HEADER_MAX - sizeof length;
    if (!type_names[array->type])
        return 0;
    length += (size_t)snprintf(text, room, "{\"d\":{\"dtype\":\"%s\",\"data_offsets\":[0,%zu],\"shape\":[",
                               type_names[array->type], array->bytes);
    for (int axis = 0; axis < array->rank; axis++)
        length += (size_t)snprintf(text + length, room - length, "%s%" PRId64, axis ? "," : "",
                                   array->extents[axis]);
    length += (size_t)snprintf(text + length, room - length, "]}}");
    while (length % 8)
        text[length++] = ' ';
    memcpy(header, &length, sizeof length);
    return sizeof length + length;
}
