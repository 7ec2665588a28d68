/* The launch and the cost model of the families that are built on common/tile_ring.cuh. */
#pragma once

#include "kernels/common/ring_params.h"
#include "kernels/core/builder.h"

/* Clocks that one block's multiplies take of its SM, with its steps' and its own bookkeeping. */
struct ring_work {
    double issue;  /* of the schedulers, which loads and stores need too */
    double tensor; /* of the tensor cores */
};

struct ring_divisors ring_divisors_of(const struct schedule *s);
void ring_add_launch(struct builder *builder, const struct arrangement *a);
int ring_even_slices(const struct arrangement *a);
double ring_block_k(const struct arrangement *a); /* the most that one block takes */
double ring_microseconds(const struct arrangement *a, struct ring_work work);

/* For families that are built on common/warp_sums.cuh. The first needs g->threads, and the second
 * g->stage_bytes. */
void ring_divide_warps(const struct kernel_spec *spec, struct geometry *g);
int ring_warps_shared_bytes(const struct kernel_spec *spec, const struct geometry *g);
void ring_define_warps(struct kernel_recipe *recipe, const struct kernel_spec *spec,
                       const struct geometry *g);
