/* A product described without saying where its operands are:
 *   D[i,j] = activation(alpha * scale_a[i] * scale_b[j] * sum(A[i,k] B[k,j]) + beta * C[i,j] + bias[j])
 * With an s32 D the arithmetic wraps, alpha and beta are whole, and there are no scales and no activation
 * but relu. Complex products have no activation; real ones have no imaginary alpha or beta. */
#ifndef GEMMD_PROTO_PROBLEM_H
#define GEMMD_PROTO_PROBLEM_H

#include <stdbool.h>

#include "proto/gemmd.h"

/* The kernels count rows, columns, k and batches in 32 bits, with room to round up to a tile.
 * Offsets are 64-bit. */
#define PROBLEM_EXTENT_MAX ((INT64_C(1) << 31) - 4096)
#define PROBLEM_OPERAND_BYTES_MAX (INT64_C(1) << 40)

/* These numbers travel in plans. */
enum operand_id {
    OPERAND_A,
    OPERAND_B,
    OPERAND_C,
    OPERAND_D,
    OPERAND_BIAS,
    OPERAND_SCALE_A,
    OPERAND_SCALE_B,
    OPERAND_COUNT
};

/* Every operand is a matrix. Bias is 1 x n; a scale is f32, and 1 x 1, or 1 x m for A and 1 x n for B. */
struct operand {
    gemmd_type type; /* GEMMD_TYPE_DEFAULT where the operand is absent */
    gemmd_layout layout;
    int64_t rows, columns;
    int64_t ld;           /* elements from one row (or column, if column-major) to the next */
    int64_t batch_stride; /* elements; 0 repeats one matrix */
    bool conjugate;       /* A and B only */
    bool constant;        /* A and B only: nothing queued or running on the GPU writes it */
    /* Bytes that its device address is a multiple of: a power of two, at least one real element's size.
     * Set by whoever places the operand, before planning. More than 256 makes no difference. */
    int alignment;
};

struct problem {
    int64_t m, n, k, batch;
    struct operand operands[OPERAND_COUNT];
    double alpha[2], beta[2]; /* real, imaginary */
    gemmd_activation activation;
    gemmd_precision precision;
};

/* Packed row-major A, B and D of the default output type, alpha 1, beta 0, one batch, aligned to 256. */
struct problem problem_make(gemmd_type type, int64_t m, int64_t n, int64_t k);

/* Fills in defaults (types, shapes, an ld of 0) and checks everything. The functions below, and the planner,
 * take only problems that have passed. */
gemmd_status problem_validate(struct problem *problem);

/* False for an absent operand, for C when beta is 0, for A, B and the scales when alpha or k is 0, and for
 * all of them when D is empty. */
bool problem_uses(const struct problem *problem, enum operand_id id);

/* From the first element to the end of the last, over all batches; 0 for an operand that is not used. */
int64_t problem_operand_bytes(const struct problem *problem, enum operand_id id);

#endif
