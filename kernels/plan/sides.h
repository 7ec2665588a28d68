/* A and B as kernels see them: both as rows by k. */
#ifndef GEMMD_KERNELS_PLAN_SIDES_H
#define GEMMD_KERNELS_PLAN_SIDES_H

#include "proto/problem.h"

struct side {
    enum operand_id id;
    int64_t rows, batches;                      /* one batch if it is broadcast */
    int64_t row_stride, k_stride, batch_stride; /* elements */
};

static inline struct side side_of(const struct problem *problem, enum operand_id id)
{
    const struct operand *operand = &problem->operands[id];
    const bool k_major = (operand->layout == GEMMD_ROW_MAJOR) == (id == OPERAND_A);
    const bool batched = problem->batch > 1 && operand->batch_stride != 0;
    return (struct side){.id = id,
                         .rows = id == OPERAND_A ? problem->m : problem->n,
                         .batches = batched ? problem->batch : 1,
                         .row_stride = k_major ? operand->ld : 1,
                         .k_stride = k_major ? 1 : operand->ld,
                         .batch_stride = batched ? operand->batch_stride : 0};
}

#endif
