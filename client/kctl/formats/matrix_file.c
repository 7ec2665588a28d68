#include "client/kctl/formats/matrix_file.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "client/kctl/formats/file.h"
#include "proto/convert.h"
#include "proto/count.h"
#include "proto/dtype.h"
#include "proto/error.h"

static size_t element_count(const struct matrices *matrices)
{
    return (size_t)matrices->batch * (size_t)matrices->rows * (size_t)matrices->columns;
}

static gemmd_status allocate(const struct matrices *matrices, gemmd_type type, void **data)
{
    *data = calloc(element_count(matrices) + 1, (size_t)dtype_bytes(type));
    return *data ? GEMMD_OK
                 : FAIL(GEMMD_ERROR_NO_MEMORY, "no memory for %zu elements", element_count(matrices));
}

/* Packs row-major from elements that lie `strides` apart, by batch, row and column. */
static void gather(unsigned char *to, const unsigned char *from, const struct matrices *matrices,
                   const int64_t strides[3])
{
    const int64_t bytes = dtype_bytes(matrices->type);
    if (element_count(matrices) == 0)
        return;
    for (int64_t batch = 0; batch < matrices->batch; batch++)
        for (int64_t row = 0; row < matrices->rows; row++)
            for (int64_t column = 0; column < matrices->columns; column++, to += bytes)
                memcpy(to, from + (batch * strides[0] + row * strides[1] + column * strides[2]) * bytes,
                       (size_t)bytes);
}

static void swap_bytes(unsigned char *data, size_t size, gemmd_type type)
{
    const size_t width = (size_t)dtype_bytes(type) / (dtype_is_complex(type) ? 2 : 1);
    for (size_t start = 0; start < size; start += width)
        for (size_t low = start, high = start + width - 1; low < high; low++, high--) {
            const unsigned char byte = data[low];
            data[low] = data[high];
            data[high] = byte;
        }
}

static gemmd_status take_array(const struct array *array, struct matrices *matrices)
{
    const int rank = array->rank;
    if (rank > 3)
        return FAIL(GEMMD_ERROR_INVALID, "it has %d dimensions: reshape it to at most 3", rank);
    *matrices =
        (struct matrices){.type = array->type,
                          .layout = array->fortran_order && rank == 2 ? GEMMD_COLUMN_MAJOR : GEMMD_ROW_MAJOR,
                          .rank = rank,
                          .batch = rank == 3 ? array->extents[0] : 1,
                          .rows = rank >= 2 ? array->extents[rank - 2] : 1,
                          .columns = rank >= 1 ? array->extents[rank - 1] : 1};
    TRY(allocate(matrices, array->type, &matrices->data));
    if (array->fortran_order && rank == 3)
        gather(matrices->data, array->data, matrices,
               (int64_t[]){1, matrices->batch, matrices->batch * matrices->rows});
    else
        memcpy(matrices->data, array->data, array->bytes);
    if (array->big_endian)
        swap_bytes(matrices->data, array->bytes, array->type);
    return GEMMD_OK;
}

static double integer_at(const struct array *array, size_t index)
{
    const int bytes = array->integer_bytes;
    const unsigned char *element = array->data + index * (size_t)bytes;
    const bool negative = array->is_signed && element[array->big_endian ? 0 : bytes - 1] >= 0x80;
    uint64_t bits = negative ? UINT64_MAX : 0;
    for (int at = 0; at < bytes; at++)
        bits = bits << 8 | element[array->big_endian ? at : bytes - 1 - at];
    return negative ? (double)(int64_t)bits : (double)bits;
}

static gemmd_status take_integers(const struct array *array, struct matrices *matrices)
{
    const size_t count = array->bytes / (size_t)array->integer_bytes;
    double *values = calloc(count + 1, sizeof *values);
    if (!values)
        return FAIL(GEMMD_ERROR_NO_MEMORY, "no memory for %zu elements", count);
    for (size_t index = 0; index < count; index++)
        values[index] = integer_at(array, index);
    struct array wide = *array;
    wide.type = GEMMD_F64;
    wide.big_endian = false;
    wide.data = (const unsigned char *)values;
    wide.bytes = count * sizeof *values;
    const gemmd_status status = take_array(&wide, matrices);
    free(values);
    return status;
}

/* Whether converting only rounds the value. Each limit lies half a step past its type's largest number. */
static bool fits(double value, gemmd_type type)
{
    static const double limits[] = {[GEMMD_F16] = 65520,
                                    [GEMMD_BF16] = 0x1.ffp127,
                                    [GEMMD_F32] = 0x1.ffffffp127,
                                    [GEMMD_CF32] = 0x1.ffffffp127,
                                    [GEMMD_F64] = INFINITY,
                                    [GEMMD_CF64] = INFINITY,
                                    [GEMMD_E4M3] = 464,
                                    [GEMMD_E5M2] = 61440,
                                    [GEMMD_S8] = 128,
                                    [GEMMD_S32] = 0x1p31};
    if (type == GEMMD_S8 || type == GEMMD_S32)
        return fabs(value + 0.5) < limits[type];
    return fabs(value) < limits[type] || isnan(value) || (isinf(value) && dtype_bytes(type) > 1);
}

static gemmd_status check_range(const struct matrices *matrices, gemmd_type type)
{
    enum { CHUNK = 1024 };
    const size_t count = element_count(matrices), parts = dtype_is_complex(type) ? 2 : 1;
    double values[2 * CHUNK];
    for (size_t first = 0; first < count; first += CHUNK) {
        const size_t length = count - first < CHUNK ? count - first : CHUNK;
        convert_to_doubles(values, (const char *)matrices->data + first * (size_t)dtype_bytes(matrices->type),
                           matrices->type, length);
        for (size_t at = 0; at < length * parts; at++)
            if (!fits(values[at], type))
                return FAIL(GEMMD_ERROR_INVALID, "it holds %.10g, which is past the range of %s", values[at],
                            dtype_name(type));
    }
    return GEMMD_OK;
}

static gemmd_status convert_elements(struct matrices *matrices, gemmd_type type)
{
    if (!type || type == matrices->type)
        return GEMMD_OK;
    if (dtype_is_complex(type) != dtype_is_complex(matrices->type))
        return FAIL(GEMMD_ERROR_INVALID, "%s cannot be converted to %s", dtype_name(matrices->type),
                    dtype_name(type));
    TRY(check_range(matrices, type));
    void *converted;
    TRY(allocate(matrices, type, &converted));
    convert(converted, type, matrices->data, matrices->type, element_count(matrices));
    free(matrices->data);
    matrices->data = converted;
    matrices->type = type;
    return GEMMD_OK;
}

/* Paths and tensors' names may both hold colons: the longest prefix that is a file wins. */
static const char *split_name(char *source)
{
    char *colon = strchr(source, '\0');
    for (; colon; colon = memrchr(source, ':', (size_t)(colon - source))) {
        const char cut = *colon;
        *colon = '\0';
        if (strcmp(source, "-") == 0 || access(source, F_OK) == 0)
            return cut ? colon + 1 : NULL;
        *colon = cut;
    }
    return NULL;
}

gemmd_status matrices_load(const char *source, gemmd_type type, struct matrices *matrices)
{
    *matrices = (struct matrices){0};
    char *path = strdup(source);
    if (!path)
        return FAIL(GEMMD_ERROR_NO_MEMORY, "no memory to read %s", source);
    const char *name = split_name(path);
    struct file_bytes file;
    struct array array;
    gemmd_status status = file_load(path, (size_t)1 << 42, &file);
    if (status == GEMMD_OK) {
        status = array_parse(file.data, file.size, name, type, &array);
        if (status == GEMMD_OK)
            status = array.integer_bytes ? take_integers(&array, matrices) : take_array(&array, matrices);
        file_release(&file);
        if (status == GEMMD_OK)
            status = convert_elements(matrices, type);
        if (status != GEMMD_OK)
            error_format("%s: %s", path, error_message());
    }
    free(path);
    return status;
}

gemmd_status matrices_make_row_major(struct matrices *matrices)
{
    void *rearranged;
    if (matrices->layout == GEMMD_ROW_MAJOR)
        return GEMMD_OK;
    TRY(allocate(matrices, matrices->type, &rearranged));
    gather(rearranged, matrices->data, matrices,
           (int64_t[]){matrices->rows * matrices->columns, 1, matrices->rows});
    free(matrices->data);
    matrices->data = rearranged;
    matrices->layout = GEMMD_ROW_MAJOR;
    return GEMMD_OK;
}

void matrices_transpose(struct matrices *matrices)
{
    const int64_t rows = matrices->rows;
    matrices->rows = matrices->columns;
    matrices->columns = rows;
    matrices->layout = matrices->layout == GEMMD_ROW_MAJOR ? GEMMD_COLUMN_MAJOR : GEMMD_ROW_MAJOR;
}

static gemmd_status write_array(const char *path, bool safetensors, const struct array *array)
{
    char header[ARRAY_HEADER_MAX];
    const size_t length = safetensors ? safetensors_header(array, header) : npy_header(array, header);
    if (length == 0)
        return FAIL(GEMMD_ERROR_INVALID, "safetensors has no %s: write a .npy file", dtype_name(array->type));
    struct file_output output;
    TRY(file_create(path, &output));
    (void)fwrite(header, 1, length, output.stream); /* the commit sees a failure */
    if (array->bytes)
        (void)fwrite(array->data, 1, array->bytes, output.stream);
    return file_commit(&output);
}

gemmd_status matrices_check_savable(const char *path)
{
    static const char *const others[] = {".csv", ".tsv", ".txt", ".json", ".npz",
                                         ".pt",  ".pth", ".mat", ".h5",   ".gz"};
    const char *suffix = strrchr(path, '.');
    if (strncmp(path, "tensor:", strlen("tensor:")) == 0)
        return FAIL(GEMMD_ERROR_INVALID, "cannot write %s: write a file, then use 'kctl tensor put'", path);
    if (strcasestr(basename(path), ".safetensors:"))
        return FAIL(GEMMD_ERROR_INVALID, "cannot write %s: name a file alone, whose one tensor will be 'd'",
                    path);
    for (size_t index = 0; suffix && index < COUNT(others); index++)
        if (strcasecmp(suffix, others[index]) == 0)
            return FAIL(GEMMD_ERROR_INVALID, "cannot write %s: the formats are .npy and .safetensors", path);
    if (strcmp(path, "-") == 0 && isatty(STDOUT_FILENO))
        return FAIL(GEMMD_ERROR_INVALID, "a .npy file is not for a terminal: redirect the output");
    return file_check_creatable(path);
}

gemmd_status matrices_save(const char *path, struct matrices *matrices, struct array shape)
{
    const char *suffix = strrchr(path, '.');
    const bool safetensors = suffix && strcasecmp(suffix, ".safetensors") == 0;
    if (safetensors || matrices->batch > 1)
        TRY(matrices_make_row_major(matrices));
    shape.type = matrices->type;
    shape.fortran_order = matrices->layout == GEMMD_COLUMN_MAJOR;
    shape.data = matrices->data;
    shape.bytes = element_count(matrices) * (size_t)dtype_bytes(shape.type);
    return write_array(path, safetensors, &shape);
}
