/* The shapes of kernel that the planner chooses among. Any other that rules.c allows can be asked for by
 * name. */
#ifndef GEMMD_KERNELS_PLAN_SHAPES_H
#define GEMMD_KERNELS_PLAN_SHAPES_H

#include "kernels/plan/spec.h"

typedef void spec_visitor(const struct kernel_spec *spec, void *context);

/* Visits each spec that can be built, fits the GPU's compiler and suits the problem. */
void shapes_for_problem(const struct problem *problem, const struct gpu *gpu, spec_visitor *visit,
                        void *context);

/* A spec of one block with the problem's types and epilogue. */
struct kernel_spec spec_for_problem(enum family family, const struct problem *problem, bool swapped);

/* The same kernel as it computes slices of k: to the accumulator's type, with no epilogue. */
struct kernel_spec spec_for_slices(const struct kernel_spec *spec, const struct gpu *gpu);

/* The blocks that add the slices start early, wherever there is room. With none beside the product they pile
 * onto the first SMs to be free, and take about a microsecond longer. Six of them need this much. */
enum { REDUCTION_SHARED_BYTES = 12 << 10 };

/* As spec_for_slices, with a stage less if it can spare one and that leaves such room. */
struct kernel_spec spec_beside_reduction(const struct kernel_spec *spec, const struct gpu *gpu);

#endif
