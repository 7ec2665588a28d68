/* An array inside a .npy or .safetensors file. The parsers do no I/O: they describe bytes that they are
 * given. */
#ifndef GEMMD_KCTL_ARRAY_H
#define GEMMD_KCTL_ARRAY_H

#include <stdbool.h>

#include "proto/gemmd.h"

enum { ARRAY_RANK_MAX = 8, ARRAY_HEADER_MAX = 256 };

struct array {
    gemmd_type type;
    int integer_bytes; /* if not 0, the elements are integers of this size, to be converted to `type` */
    bool is_signed;
    int rank;
    int64_t extents[ARRAY_RANK_MAX];
    bool fortran_order, big_endian;
    const unsigned char *data; /* within the file's bytes, with any alignment */
    size_t bytes;
};

/* `hint` is the type of a file that only says "one byte each", as those of fp8 do, or that holds
 * integers which gemmd does not multiply; else it is not used. */
gemmd_status npy_parse(const void *bytes, size_t size, gemmd_type hint, struct array *array);
/* What goes before the data of a little-endian array of up to three dimensions. Returns its length. */
size_t npy_header(const struct array *array, char header[ARRAY_HEADER_MAX]);

/* `name` may be NULL if the file holds one tensor. */
gemmd_status safetensors_parse(const void *bytes, size_t size, const char *name, struct array *array);

/* As npy_header, for a row-major tensor named "d". 0 if the format lacks the type. */
size_t safetensors_header(const struct array *array, char header[ARRAY_HEADER_MAX]);

/* Either of those, told apart by content. Other formats are named in the refusal. */
gemmd_status array_parse(const void *bytes, size_t size, const char *name, gemmd_type hint,
                         struct array *array);

/* Sets `bytes` from the type and extents, or fails if that overflows. */
gemmd_status array_measure(struct array *array);

#endif
