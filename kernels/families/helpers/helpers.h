/* The kernels that multiply nothing, and the launches that composites make of them. */
#pragma once

#include "kernels/core/builder.h"

/* The spec that finishes the problem's sums. */
struct kernel_spec reduce_spec(const struct problem *problem, bool swapped);
/* With no slices, `partials` is not read and the sums are zero. */
void reduce_add_launch(struct builder *builder, bool swapped, int slices, struct location partials);
/* For the arrangement's slices. */
double reduce_microseconds(const struct arrangement *a);

/* A reduction starts, by programmatic dependent launch, on whichever SMs have room for it. Six of its blocks
 * need this much. If the product leaves less, they all land on the first SMs to be free, which takes about a
 * microsecond longer. */
enum { REDUCTION_SHARED_BYTES = 12 << 10 };

/* The second pass of the builder's problem, whose first pass is `product`: see symmetry.h. */
void mirror_add_launch(struct builder builder, const struct problem *product, struct location computed);

static inline bool repack_takes(const struct input *input, enum form form)
{
    return input->repacked && input->form == form;
}

/* Rewrites the inputs that it takes to the workspace, and points the builder's operands there. Only a split
 * leaves marks. */
struct split_marks repack_add_launch(struct builder *builder, const struct arrangement *a, enum form form);
double repack_microseconds(const struct arrangement *a, enum form form);
