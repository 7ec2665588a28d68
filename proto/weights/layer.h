/* A checkpoint's layer in any format: a matrix of codes, one of scales and perhaps one of zeros. */
#pragma once

#include "proto/weights/source.h"

/* Small unsigned numbers by row and column, packed along one of the two into little-endian words. */
struct fields {
    const unsigned char *data;
    int bits;
    int row_shift, column_shift;       /* a word holds 2^shift of them */
    int64_t row_stride, column_stride; /* bytes from one word to the next */
    bool interleaved;                  /* a word holds the even ones, and then the odd */
    uint32_t word_bias;                /* of zeros: is added to the whole word, so it may carry */
    int bias;                          /* of zeros: is added to each, modulo 2^bits */
};

struct layer {
    struct fields codes, zeros; /* by row and input; by row and group */
    const gemmd_array *scales;
    int64_t scale_strides[2], scale_rows; /* elements, by row and by group; the rows that share a scale */
    gemmd_type scale_type;                /* GEMMD_TYPE_DEFAULT for e8m0 */
    const unsigned char *scale_data;
    int64_t groups, group; /* in a row; the inputs in each, unless `indexes` gives each input's group */
    const unsigned char *indexes;
    enum packed_code code;
    bool whole_blocks; /* it is fp8_block */
};

/* Sets the source's type, order and reader. The source's `format` is the layer. */
gemmd_status layer_choose_form(struct weight_source *source);
