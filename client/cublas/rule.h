/* Which products gemmd is expected to do quicker than cuBLAS. The answer depends on nothing else than the
 * arguments, so that every run of a program gives the same bits. */
#pragma once

#include "client/cublas/call.h"

/* A product that wins on any kind also wins on GPU_MEASURED, unless it goes by way of s8. */
enum gpu_kind {
    GPU_MEASURED,   /* an H100, an H200 or their kin */
    GPU_UNMEASURED, /* an A100, an H20 or their kin */
    GPU_SLOW_F64,   /* unmeasured too: other Ampere and Ada, and compute capability 12 */
    GPU_UNSUITED    /* gemmd uses too little of its tensor cores */
};

enum gpu_kind rule_gpu_kind(int cc, int sm_count);
bool rule_wins(const struct product *product, enum gpu_kind gpu);
/* Whether f64 gains from s8 products. The others ask for native f64, which needs no planes. */
bool rule_goes_via_s8(const struct product *product, enum gpu_kind gpu);
/* f32 or cf32 in which one of A and B is aligned and has several times the other's rows, so that plans split
 * it in registers. */
bool rule_is_lopsided(const struct product *product);
/* f32 with 2 to 32 rows or columns against a large matrix, which plans multiply without copying it. */
bool rule_is_few_rows(const struct product *product);
/* The largest power of two, up to 16, that divides the byte address of each row (or column) of a matrix. */
int rule_pitch_alignment(const struct matrix *matrix);
