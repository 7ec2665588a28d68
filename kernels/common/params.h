/* What kernels' arguments are made of. Compiles as C and as CUDA.
 *
 * Kernels compute Out[row, column] = sum over k of X[row, k] * Y[column, k]. Normally X is A, Y is B
 * transposed and Out is D. A swapped kernel takes X from B and Y from A, and its Out is D transposed. */
#ifndef GEMMD_PARAMS_H
#define GEMMD_PARAMS_H

#include "kernels/common/schedule.h"
#include "kernels/common/split.h"

/* Element [batch, row, column] of an operand. Strides count elements. In X and Y the column is k. */
struct view {
    unsigned long long address;
    long long row_stride, column_stride, batch_stride;
};

/* In the type that the epilogue computes in: s32 for an s32 output, f64 for f64 and cf64 inputs, else f32. */
union scalar {
    double f64[2];
    float f32[2];
    int s32;
};

/* Out = activation(alpha * x_scale * y_scale * sum + beta * c + bias). The kernel's name says which of these
 * it reads; of two scales, one may have address 0, and then counts as 1. With slices, the batch of `out` is
 * batch * slices + slice. */
struct epilogue_params {
    struct view out, c, bias, x_scale, y_scale;
    union scalar alpha, beta;
    int rows, columns;
    bool x_scale_is_f64, y_scale_is_f64; /* else f32; only an epilogue that computes in f64 reads these */
    int moduli;                          /* an s8 Out holds residues: batch b's by modulus b % moduli */
};

/* The argument of a multiplying kernel, or a part of it. */
struct gemm_params {
    struct view x, y;
    int x_rows, y_rows, k; /* as stored, so after any repack */
    /* Stored batches per batch: 0 to broadcast, 1, or SPLIT_PARTS. */
    unsigned char x_batch_step, y_batch_step;
    unsigned char x_conjugate, y_conjugate;
    struct schedule schedule;
    struct epilogue_params epilogue;
};

struct __attribute__((aligned(128))) encoded_map {
    unsigned char opaque[128];
};

/* Which operand a launch may load before the previous launch has ended. */
enum early_operand { EARLY_NONE, EARLY_X, EARLY_Y };

#endif
