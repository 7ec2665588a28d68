/* The cost model: how long an arrangement takes, with cold inputs, launched back to back. */
#ifndef GEMMD_KERNELS_PLAN_COST_H
#define GEMMD_KERNELS_PLAN_COST_H

#include "kernels/plan/arrange.h"

double cost_microseconds(const struct arrangement *arrangement);

#endif
