/* How an operation describes itself: a table of operands, a table of fields, and its own rules. Each is a
 * folder beside this file. Validation, the wire, tiling, merging and the keys read the tables through
 * proto/problem.h. */
#pragma once

#include "proto/dtype.h"
#include "proto/ops/gemm/fields.h"
#include "proto/ops/layers/fields.h"
#include "proto/ops/operand.h"

enum op_id {
    OP_GEMM,
    OP_GATED,
    OP_GROUPED,
    OP_EXPERTS,
    OP_GATE_PASS,
    OP_GATE_GRADIENT,
    OP_COMBINE,
    OP_COUNT
};

/* These numbers travel in plans. An operand has the same key in every operation that takes it. */
enum operand_id {
    OPERAND_A,
    OPERAND_B,
    OPERAND_C,
    OPERAND_D,
    OPERAND_BIAS,
    OPERAND_SCALE_A,
    OPERAND_SCALE_B,
    OPERAND_OFFSETS,
    OPERAND_INDEX,
    OPERAND_WEIGHT,
    OPERAND_DOWN,
    OPERAND_DOWN_BIAS,
    OPERAND_COUNT,
    GEMM_OPERAND_COUNT = OPERAND_OFFSETS /* for code that knows only the ordinary product */
};

enum axis {
    AXIS_BATCH,
    AXIS_M,
    AXIS_N,
    AXIS_K,
    AXIS_COUNT,
    /* These are never cut. */
    AXIS_NONE = AXIS_COUNT, /* a side of length 1 */
    AXIS_TOP_K,
    AXIS_INDEX_WORDS /* top_k indices, counted as s32 */
};

enum operand_role {
    ROLE_NONE,   /* the operation does not take it */
    ROLE_FACTOR, /* is multiplied; may be conjugated, or constant */
    ROLE_SCALE,  /* multiplies the sums; may be a single value instead of a vector */
    ROLE_ADDEND, /* is added to the sums, and may be the result's own memory */
    ROLE_BIAS,
    ROLE_ROUTING, /* says which rows go with which factors */
    ROLE_RESULT
};

/* Every operand is a matrix. One whose `rows` is AXIS_NONE is a packed vector. */
struct operand_info {
    const char *key, *name; /* on the wire; in messages */
    enum operand_role role;
    enum axis rows, columns;
    /* Indices of the axis that share one element, as a block scale's do: a power of two, up to 256. */
    int row_block, column_block;
    bool written;
    bool may_be_packed; /* whether it may be a quantised weight */
};

/* How many matrices an operand has in a batch. */
enum batching { BATCHING_ONE, BATCHING_EACH };

struct field_info {
    const char *key;
    size_t offset;             /* in struct problem */
    const struct names *names; /* of a choice; NULL for a scalar */
    double usual;              /* a scalar's default */
};

#define SCALAR_MEMBER(name, usual) double name[2];
#define CHOICE_MEMBER(name, type, names) type name;
#define SCALAR_ROW(name, usual) {#name, offsetof(struct problem, name), NULL, usual},
#define CHOICE_ROW(name, type, names) {#name, offsetof(struct problem, name), &(names), 0},

/* An operation's arguments, without saying where its operands are. */
struct problem {
    enum op_id op;
    int64_t m, n, k, batch;
    int64_t top_k; /* experts for each token; else 0 */
    struct operand operands[OPERAND_COUNT];
    GEMM_FIELDS(SCALAR_MEMBER, CHOICE_MEMBER)
    LAYER_FIELDS(CHOICE_MEMBER)
};

struct op {
    const char *name; /* on the wire */
    struct operand_info operands[OPERAND_COUNT];
    const struct field_info *fields; /* ends with a NULL key */
    /* The type of an operand that is present but names none. */
    gemmd_type (*default_type)(const struct problem *problem, enum operand_id id);
    /* Fills in and checks what the tables cannot say. Extents, choices and types are known to be in range. */
    gemmd_status (*validate)(struct problem *problem);
    /* Whether a present operand is read or written, when the result is not empty. */
    bool (*uses)(const struct problem *problem, enum operand_id id);
    const char *plan_name; /* of the request for its plan */
    /* If NULL, a matrix has one for each batch, and a vector has one for all. */
    enum batching (*batching)(const struct problem *problem, enum operand_id id);
};

static inline bool problem_has(const struct problem *problem, enum operand_id id)
{
    return problem->operands[id].type != GEMMD_TYPE_DEFAULT;
}
