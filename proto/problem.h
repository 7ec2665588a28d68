/* What can be asked of a problem of any operation. The answers come from its tables in proto/ops. */
#pragma once

#include "proto/ops/gemm/gemm.h"
#include "proto/ops/gemm/symmetry.h"
#include "proto/ops/layers/layers.h"
#include "proto/ops/layers/passes.h"

/* ---- Any problem ---- */

const struct op *op_of(enum op_id id);
const struct op *problem_op(const struct problem *problem);
const struct operand_info *operand_info(const struct problem *problem, enum operand_id id);
const char *operand_key(enum operand_id id);                               /* "a", "scale_b": on the wire */
const char *operand_name(enum operand_id id);                              /* "A", "scale_b": in messages */
bool operand_is_vector(const struct problem *problem, enum operand_id id); /* bias and the scales */
bool operand_may_be_single(const struct problem *problem, enum operand_id id); /* the scales */

/* The matrices that the operand has: `batch`, or 1 where all batches must share one. */
int64_t operand_batches(const struct problem *problem, enum operand_id id);

/* A field's value: `const double[2]` for a scalar, and `const int` for a choice. */
const void *problem_field(const struct problem *problem, const struct field_info *field);

/* The type of an operand that is present but names none. A's, and D's if it has one, must be set. */
gemmd_type problem_default_type(const struct problem *problem, enum operand_id id);
/* Sets rows and columns from m, n and k. A scale whose `columns` is 0 or 1 stays a single value. */
void problem_shape_operand(struct problem *problem, enum operand_id id);
enum { OPERAND_VECTOR = -1 }; /* as `columns`, before shaping */

/* A product of packed row-major A, B and D of the default output type, alpha 1, beta 0, one batch, aligned to
 * 256. Change what differs, then validate it. */
struct problem problem_make(gemmd_type type, int64_t m, int64_t n, int64_t k);

/* Fills in defaults (types, shapes, an ld of 0) and checks everything. */
gemmd_status problem_validate(struct problem *problem);

/* ---- Problems that have passed validation ---- */

/* False for an absent operand, for C when beta is 0, for A, B and the scales when alpha or k is 0, and for
 * all of them when D is empty. */
bool problem_uses(const struct problem *problem, enum operand_id id);

/* The work of `batches` of its batches, in products of m by n by k. */
double problem_products(const struct problem *problem, int64_t batches);

/* From the first element to the end of the last, over all batches; 0 for an operand that is not used. */
int64_t problem_operand_bytes(const struct problem *problem, enum operand_id id);

/* Whether writing D could change an input whose bytes start `d_minus_input` before D's. False where the input
 * is a C that is exactly D, and for separate blocks of one larger matrix. */
bool problem_overlaps(const struct problem *problem, enum operand_id input, int64_t d_minus_input);

/* Whether the operand's rows or columns run along the axis. A scale of one value runs along none. */
bool operand_spans(const struct problem *problem, enum operand_id id, enum axis axis);
/* The largest of the operands' blocks along the axis. A cut or a join must fall on a multiple of it. */
int problem_block(const struct problem *problem, enum axis axis);
/* For tiling: the operand's share of a box of the axes, with the strides of the whole, and its offset in
 * bytes. */
struct operand operand_part(const struct problem *problem, enum operand_id id,
                            const int64_t size[AXIS_COUNT]);
int64_t operand_part_offset(const struct problem *problem, enum operand_id id,
                            const int64_t start[AXIS_COUNT]);
/* The problem of such a box, with every operand where it lies in the whole. Its alignments hold for
 * boxes that start at any multiple of its batch. */
struct problem problem_part(const struct problem *problem, const int64_t size[AXIS_COUNT]);

enum key_purpose {
    KEY_PLAN, /* equal where one plan serves both problems */
    KEY_MERGE /* equal where they can be stacked along m, if the operands that do not span m hold the same */
};

/* A problem's identity. Its padding is zero, so hash and compare it as bytes. */
struct problem_key {
    union {
        unsigned char bytes[sizeof(struct problem)];
        struct problem canonical;
    };
};

void problem_key(const struct problem *problem, enum key_purpose purpose, struct problem_key *key);
/* For keys that are stored as text: appends " name=value" for each choice that is not at its default. */
void problem_append_choices(const struct problem *problem, char *text, size_t capacity);
