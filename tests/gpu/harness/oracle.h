/* Makes operands and judges results, on the GPU, against sums in f64 or better. */
#ifndef GEMMD_TESTS_GPU_HARNESS_ORACLE_H
#define GEMMD_TESTS_GPU_HARNESS_ORACLE_H

#include "kernels/launch/launch.h"
#include "tests/gpu/harness/oracle_job.h"

/* Asks the kernel store for what it takes to test products of this type. */
void oracle_want(gemmd_type input);
gemmd_status oracle_load(gemmd_type input);

/* Of an operand that the problem uses, else absent. */
struct view oracle_view(const struct problem *problem, enum operand_id id, CUdeviceptr address);

gemmd_status oracle_fill(struct view view, struct pattern pattern, uint64_t seed);

/* Equal for equal elements, whatever the layout. */
gemmd_status oracle_digest(struct view view, uint64_t *digest);

/* Adds to the verdict what, in the buffer around and between the view's elements, is no longer poison. */
gemmd_status oracle_check_guards(struct view view, CUdeviceptr buffer, int64_t bytes,
                                 struct verdict *verdict);

gemmd_status oracle_check(const struct problem *problem, const CUdeviceptr addresses[OPERAND_COUNT],
                          struct tolerance tolerance, bool measure, struct verdict *verdict);

#endif
