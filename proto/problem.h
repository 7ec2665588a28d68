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

/* Every operand is a matrix. Bias is 1 x n; a scale is f32, and 1 x 1, or 1 x m for A and 1 x n for B. Those
 * three are row-major, and the same for every batch. */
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

/* Packed row-major A, B and D of the default output type, alpha 1, beta 0, one batch, aligned to 256.
 * Change what differs, then validate it. */
struct problem problem_make(gemmd_type type, int64_t m, int64_t n, int64_t k);

/* Fills in defaults (types, shapes, an ld of 0) and checks everything. The functions below, and the planner,
 * take only problems that have passed. */
gemmd_status problem_validate(struct problem *problem);

/* False for an absent operand, for C when beta is 0, for A, B and the scales when alpha or k is 0, and for
 * all of them when D is empty. */
bool problem_uses(const struct problem *problem, enum operand_id id);

/* From the first element to the end of the last, over all batches; 0 for an operand that is not used. */
int64_t problem_operand_bytes(const struct problem *problem, enum operand_id id);

/* Whether writing D could change an input whose bytes start `d_minus_input` before D's. False where the input
 * is a C that is exactly D, and for separate blocks of one larger matrix. */
bool problem_overlaps(const struct problem *problem, enum operand_id input, int64_t d_minus_input);

/* These take any problem. */
const char *operand_key(enum operand_id id);  /* "a", "scale_b": on the wire */
const char *operand_name(enum operand_id id); /* "A", "scale_b": in messages */
/* The type of an operand that is present but names none. A's, and D's if it has one, must be set. */
gemmd_type problem_default_type(const struct problem *problem, enum operand_id id);
/* Sets rows and columns from m, n and k. A scale stays a vector if its `columns` is above 1, or is negative.
 */
void problem_shape_operand(struct problem *problem, enum operand_id id);

/* An operand is lines (rows, or columns if column-major) of adjacent elements, `ld` apart. */
int64_t operand_lines(const struct operand *operand);
int64_t operand_line_length(const struct operand *operand);
/* Checks one matrix of a known type and shape, and fills in an ld of 0. `written` refuses batches that
 * overlap. */
gemmd_status operand_validate(struct operand *operand, const char *name, int64_t batch, bool written);
/* For a valid operand: from its first element to the end of its last. */
int64_t operand_bytes(const struct operand *operand, int64_t batch);
gemmd_status extent_validate(const char *name, int64_t extent);
bool scalar_is_s32(double value);
/* The largest power of two, up to 256, that divides an address or offset. */
int address_alignment(uint64_t address);

#endif
