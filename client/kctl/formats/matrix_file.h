/* Matrices from and to array files. */
#ifndef GEMMD_KCTL_MATRIX_FILE_H
#define GEMMD_KCTL_MATRIX_FILE_H

#include "client/kctl/formats/array.h"

/* Packed matrices in this machine's byte order, one batch after another. */
struct matrices {
    gemmd_type type;
    gemmd_layout layout;
    int rank; /* of the array, up to 3: with 1 it is one row, and with 0 one element */
    int64_t batch, rows, columns;
    void *data; /* the caller frees it */
};

/* `source` is "FILE" or "FILE:NAME". Converts the elements to `type` unless that is GEMMD_TYPE_DEFAULT. */
gemmd_status matrices_load(const char *source, gemmd_type type, struct matrices *matrices);
/* May replace `data`, as saving may. */
gemmd_status matrices_make_row_major(struct matrices *matrices);
void matrices_transpose(struct matrices *matrices);

/* As safetensors, under the name "d", if the path ends that way; else as .npy. `shape` gives the rank and
 * extents to write. The file is replaced only once it is whole. */
gemmd_status matrices_save(const char *path, struct matrices *matrices, struct array shape);
/* Says, before long work, that the path cannot be written, or promises a format that it would not hold. */
gemmd_status matrices_check_savable(const char *path);

#endif
