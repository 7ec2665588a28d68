/* The kernels around products that go by way of a narrower type, and the launches that composites make of
 * them. */
#pragma once

#include "kernels/core/builder.h"
#include "kernels/families/emulation/crt_params.h"

extern const struct family scout_family, residues_family, guard_family, crt_family, halves_family;

/* ---- f64 and cf64 by way of s8 ---- */

/* The sizes of one product's planes, and their places in the workspace. [0] is X's and [1] is Y's. */
struct planes {
    int moduli, count; /* count: of each operand, in one batch */
    int64_t rows[2], k;
    struct location residues[2], levels[2], thresholds[2], units[2];
    struct location sums; /* first the guard's product, then the residues of the sums */
    struct location flags;
    struct location failures; /* the scout's */
    int failures_max;         /* 0 in a plan without the scout */
};

/* `a` is the native kernel's, and the builder has its list of rejected tiles. */
void scout_add_launch(struct builder *builder, const struct arrangement *a, const struct planes *planes);
void residues_add_launch(struct builder *builder, const struct arrangement *a, const struct planes *planes);
void guard_add_launch(struct builder *builder, const struct arrangement *a, const struct planes *planes);
void crt_add_launch(struct builder *builder, const struct arrangement *a, const struct planes *planes);

/* ---- f32 and cf32 by way of f16 ---- */

/* Splits both inputs into the workspace, and points the builder's factors and scales there. */
struct split_marks halves_add_launch(struct builder *builder, const struct arrangement *a);
