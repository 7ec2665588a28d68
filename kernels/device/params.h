/* The one argument of each kernel. Compiles as C and as CUDA.
 *
 * Kernels compute Out[row, column] = sum over k of X[row, k] * Y[column, k]. Normally X is A, Y is B
 * transposed and Out is D. A swapped kernel takes X from B and Y from A, and its Out is D transposed. */
#ifndef GEMMD_PARAMS_H
#define GEMMD_PARAMS_H

#include "schedule.h"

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
};

/* Splitting f32 fills GATE_BYTES flags, some of them non-zero if a value was unfit. A kernel whose gate has
 * an address runs only if `when_flagged` says what the flags say. */
enum { GATE_BYTES = 1024 };
struct gate {
    unsigned long long address;
    int when_flagged;
};

/* A split operand is bf16, with batches 3 b, 3 b + 1 and 3 b + 2 holding the high, middle and low parts of
 * batch b. A split cf32 operand is real, with twice the k; Y has twice the rows too. */
enum { SPLIT_PARTS = 3 };

/* For the portable, sm80 and skinny families. */
struct gemm_params {
    struct view x, y;
    int x_rows, y_rows, k;          /* as stored, so after any repack */
    int x_batch_step, y_batch_step; /* stored batches per batch: 0 to broadcast, 1, or SPLIT_PARTS */
    int x_conjugate, y_conjugate;
    struct schedule schedule;
    struct gate gate;
    struct epilogue_params epilogue;
};

struct __attribute__((aligned(128))) encoded_map {
    unsigned char opaque[128];
};

/* Results that wait for the next tile's multiplies are stored this many columns at a time, within a step. A
 * piece waits some steps, for the stores before it to leave the staging memory. */
enum { HELD_PIECE_COLUMNS = 64, HELD_PIECE_STEPS = 4 };
#define HELD_STEPS_NEEDED(columns) ((columns) / HELD_PIECE_COLUMNS * HELD_PIECE_STEPS + 2)

enum early_operand { EARLY_NONE, EARLY_X, EARLY_Y };

/* The maps have rank 3: the contiguous dimension, the other, and the batch. */
struct operand_maps {
    struct encoded_map whole;
    struct encoded_map
        edge; /* if the operand is k-major and ends within a box: the same, with a box that ends there */
};

struct sm90_params {
    struct operand_maps x, y; /* instead of gemm.x and gemm.y */
    struct encoded_map out_map;
    struct gemm_params gemm;
    bool out_mapped;               /* else rows of Out are copied one by one, at any alignment */
    bool x_read_once, y_read_once; /* so it should be the first to leave L2 */
    /* While the previous kernel runs: */
    unsigned char early;            /* enum early_operand: may be read into the first stages */
    unsigned char prefetched_steps; /* of operands that are read once, after those stages, go to L2 */
    unsigned char warmed_steps;     /* of operands that blocks share, from the first, go to L2 */
    unsigned char admission_steps;  /* if not 0, the next launch may start only this far from the last load */
    unsigned long long partials, counters, nonce; /* for stream-K */
};

/* Copies element [batch, line, i] of `from` (row = line, column = i) to `to` + (batch * lines + line) * pitch
 * bytes, at index i, and pads each line with zeros to a multiple of 16 bytes. By the kernel's name:
 *   repack_copy_BYTES   elements of that size, unchanged
 *   repack_widen_TYPE   fp8 to f16
 *   repack_split_f32    to three bf16 parts, as batches (see SPLIT_PARTS)
 *   repack_split_cf32   likewise, each element as (re, im); with `embed`, line j becomes line 2 j of (re,
 * -im) and line 2 j + 1 of (im, re), so that a real product gives the complex one */
struct repack_job {
    struct view from;
    unsigned long long to;
    long long pitch;
    int lines, length;
    int conjugate, embed;
    /* A block takes 2^across_log2 chunks of each of REPACK_CHUNKS >> across_log2 lines. */
    int across_log2;
    unsigned tiles_across, tiles_down, tiles; /* tiles is 0 for no job, and counts every batch */
};

enum { REPACK_THREADS = 256, REPACK_CHUNKS = 4 * REPACK_THREADS };

struct repack_params {
    struct repack_job jobs[2];
    unsigned long long flags; /* splitting only: the gate's address */
};

/* Adds `slices` packed partial results, [batch, slice, row, column] in the accumulator's type, and applies
 * the epilogue. With no slices the sum is zero. */
struct reduce_params {
    unsigned long long partials;
    long long elements; /* of Out, over all batches */
    int slices;
    int sharers; /* threads that divide one element's slices: a power of two up to 8 */
    struct gate gate;
    struct epilogue_params epilogue;
};

enum { REDUCE_THREADS = 256 };

/* Block (x, y) copies the x-th SHUTTLE_THREADS chunks of run y. Addresses and sizes are multiples of a chunk.
 */
enum { SHUTTLE_THREADS = 128, SHUTTLE_CHUNK = 16, SHUTTLE_RUNS = 32 };

struct shuttle_run {
    unsigned long long to, from, bytes;
};

struct shuttle_params {
    struct shuttle_run runs[SHUTTLE_RUNS];
};

#endif
