/* The helpers' arguments. Compiles as C and as CUDA. */
#ifndef GEMMD_HELPER_PARAMS_H
#define GEMMD_HELPER_PARAMS_H

#include "kernels/common/params.h"

/* Copies element [batch, line, i] of `from` (row = line, column = i) to `to` + (batch * lines + line) * pitch
 * bytes, at index i, and pads each line with zeros to a multiple of 16 bytes. By the kernel's name:
 *   repack_copy_BYTES   elements of that size, unchanged
 *   repack_widen_TYPE   fp8 to f16
 *   repack_split_f32    to three bf16 parts, as batches (see SPLIT_PARTS)
 *   repack_split_cf32   likewise, each element as (re, im)
 * With `embed`, line j of cf32 becomes line 2 j of (re, -im) and line 2 j + 1 of (im, re), so that a real
 * product gives the complex one. */
struct repack_job {
    struct view from;
    unsigned long long to, witnesses;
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
    /* For a split: see split.h. The product has `steps` of `step_k` elements, in `slices`. */
    unsigned long long flags;
    unsigned steps, step_k, slices;
};

/* Adds `slices` packed partial results, [batch, slice, row, column] in the accumulator's type, and applies
 * the epilogue. With no slices the sum is zero. */
struct reduce_params {
    unsigned long long partials;
    long long elements; /* of Out, over all batches */
    int slices;
    int sharers; /* threads that divide one element's slices: a power of two up to 8 */
    struct epilogue_params epilogue;
};

enum { REDUCE_THREADS = 256 };

/* Takes a product from `from`, which may be Out itself, and adds C and the bias to it on the way to Out. Each
 * element goes to its own place if `writes_source`, and to its image across the diagonal if `writes_image`.
 */
struct mirror_params {
    struct view from; /* its columns are adjacent */
    int rows, columns;
    int triangle; /* that `from` holds: 1 for the lower, -1 for the upper, 0 for all of a rectangle */
    int writes_source, writes_image;
    int conjugates;                             /* the image; a triangle's diagonal is then made real */
    unsigned tiles_down, tiles_across, batches; /* a triangle's tiles are folded: see schedule.h */
    struct epilogue_params epilogue;            /* alpha and the scales have been applied */
};

enum { MIRROR_THREADS = 256 };
#define MIRROR_SIDE(element_bytes) ((element_bytes) <= 4 ? 64 : 32)

/* Block (x, y) copies the x-th SHUTTLE_THREADS chunks of run y. Addresses and sizes are whole chunks. */
enum { SHUTTLE_THREADS = 128, SHUTTLE_CHUNK = 16, SHUTTLE_RUNS = 32 };

struct shuttle_run {
    unsigned long long to, from, bytes;
};

struct shuttle_params {
    struct shuttle_run runs[SHUTTLE_RUNS];
};

#endif
