/* Adds launches to a plan, and marks the places in their parameters that a run fills in. */
#pragma once

#include "kernels/core/arrangement.h"

/* An operand, or a piece of the workspace. */
struct location {
    uint32_t source;
    uint64_t offset;
};

/* Where a split of f32 notes the values that it could not hold: see split.h. */
struct split_marks {
    struct location flags, x_witnesses, y_witnesses;
    int step_k; /* elements in a step of the split product */
};

/* What the launches of an f64 product by way of s8 share: see struct schedule. */
struct rejections {
    struct location list;
    unsigned most;
    int moduli;
};

/* A composite copies its builder and changes the copy, to send the product inside it elsewhere. */
struct builder {
    struct plan *plan;
    const struct problem *problem;
    const struct gpu *gpu;
    int max_blocks;
    bool static_schedule;                    /* as in struct preference */
    struct location operands[OPERAND_COUNT]; /* at first the caller's own */
    bool sums_only; /* D gets each slice's sums, packed, with no alpha and no epilogue */
    /* If set, simt only mends a split product, which has the same steps and slices. A raw kernel adds to
     * them. */
    const struct split_marks *marks;
    const struct rejections *rejections;
    struct location group_table;     /* of a grouped product */
    const unsigned char *parameters; /* of the launch being built: the fields below lie within them */
};

/* Empties the plan. */
struct builder builder_start(struct plan *plan, const struct problem *problem, const struct gpu *gpu,
                             int max_blocks);
struct location builder_reserve(struct builder *builder, int64_t bytes);

/* Between these two, the caller fills in `parameters`, which must start as zeros. */
void builder_begin(struct builder *builder, const struct kernel_spec *spec, const void *parameters);
void builder_end(struct builder *builder, int64_t blocks, size_t parameter_bytes);

void builder_point(struct builder *builder, const unsigned long long *field, struct location location);
/* Kernels read elements at any multiple of their size, unless told otherwise here. */
void builder_align(struct builder *builder, struct location location, uint32_t bytes);
void builder_map(struct builder *builder, const struct encoded_map *field, struct location location,
                 const struct tensor_map *map);
void builder_nonce(struct builder *builder, const unsigned long long *field);
/* The problem's whole epilogue, for a kernel of this spec. */
void builder_epilogue(struct builder *builder, const struct kernel_spec *spec,
                      struct epilogue_params *epilogue);
void builder_schedule(struct builder *builder, const struct arrangement *a, struct schedule *schedule);
/* All of `params` but the addresses of X and Y. */
void builder_product(struct builder *builder, const struct arrangement *a, struct gemm_params *params);

/* The `add_launch` of a family whose argument is a struct gemm_params, or grouped_params. */
void builder_add_product(struct builder *builder, const struct arrangement *a);
