/* Adds launches to a plan, and marks the places in their parameters that a run fills in. */
#ifndef GEMMD_KERNELS_PLAN_BUILDER_H
#define GEMMD_KERNELS_PLAN_BUILDER_H

#include "kernels/device/params.h"
#include "kernels/plan/spec.h"

/* An operand, or a piece of the workspace. */
struct location {
    uint32_t source;
    uint64_t offset;
};

struct builder {
    struct plan *plan;
    const struct problem *problem;
    const struct gpu *gpu;
    int max_blocks;
    const unsigned char *parameters; /* of the launch being built: the fields below lie within them */
};

struct location builder_reserve(struct builder *builder, int64_t bytes);

/* Between these two, the caller fills in `parameters`, which must start as zeros. */
void builder_begin(struct builder *builder, const struct kernel_spec *spec, const void *parameters);
void builder_end(struct builder *builder, int64_t blocks, size_t parameter_bytes);

void builder_point(struct builder *builder, const unsigned long long *field, struct location location);
void builder_map(struct builder *builder, const struct encoded_map *field, struct location location,
                 const struct tensor_map *map);
void builder_nonce(struct builder *builder, const unsigned long long *field);
/* Kernels read elements at any multiple of their size, unless told otherwise here. */
void builder_align(struct builder *builder, struct location location, uint32_t bytes);

/* The problem's whole epilogue, for a kernel of this spec. */
void builder_epilogue(struct builder *builder, const struct kernel_spec *spec,
                      struct epilogue_params *epilogue);

#endif
