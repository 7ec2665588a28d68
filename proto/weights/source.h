/* A quantised weight as some format stores it. A reader checks the format's arrays and fills this in. Packing
 * then cannot fail, and several threads may each pack some of the blocks. */
#pragma once

#include <stdbool.h>

#include "proto/packing.h"

struct weight_source;
/* Reads `count` inputs from `first`, a multiple of PACKED_K, into a run of zeros. `row` goes on counting
 * through the batch. */
typedef void run_reader(const struct weight_source *source, int64_t row, int64_t first, int count,
                        struct packed_run *run);

struct weight_source {
    gemmd_type type;
    int rank; /* 2, or 3 for a stack of weights */
    int64_t batch, n, k;
    int32_t *order; /* NULL, or for each packed input the weight's own */
    run_reader *read;
    void *format; /* the reader's description of its arrays, which stay the caller's */
};

struct packing {
    const struct weight_source *source;
    unsigned char *data;
};

int64_t source_bytes(const struct weight_source *source); /* once packed */
/* Writes the blocks that begin within a range of those bytes. `packing` is a struct packing. */
void source_pack_range(const void *packing, int64_t from, int64_t to);
/* Call it after a reader's failure too. */
void source_close(struct weight_source *source);

/* ---- The readers ---- */

/* `group` is 0 to take it from the shapes, or -1 for a row. */
gemmd_status source_from_checkpoint(const gemmd_array *arrays, size_t count, const char *format,
                                    int64_t group, struct weight_source *source);
gemmd_status source_from_gguf(const gemmd_array *blocks, const char *name, struct weight_source *source);

/* ---- For readers ---- */

/* Refuses an array that is empty, has over 2^40 elements, or whose type is not in `types`, such as "F16 F32".
 */
gemmd_status source_check_array(const gemmd_array *array, const char *types);
/* Refuses a matrix of any other shape. */
gemmd_status source_check_shape(const gemmd_array *array, int64_t rows, int64_t columns);
/* Takes `rank`, `batch` and `n` from all but the last axis of the array, and copies `format`. */
gemmd_status source_begin(struct weight_source *source, const gemmd_array *array, int64_t k,
                          const void *format, size_t format_bytes);
gemmd_type source_array_type(const gemmd_array *array); /* GEMMD_TYPE_DEFAULT unless it is a real float */
gemmd_status source_check_e8m0(const char *name, const unsigned char *scales, int64_t count, int64_t stride);
