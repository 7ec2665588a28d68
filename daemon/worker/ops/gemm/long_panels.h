/* f64 by way of s8 rewrites both operands of every panel, so it gains only in panels that take many turns. */
#pragma once

#include "daemon/worker/ops/gemm/tiling.h"

/* The device memory of one product. Both follow the configuration, never the load. */
struct budgets {
    int64_t needed; /* the most that it cannot do without */
    int64_t ample;  /* the most that it takes where that is free */
};

/* Replaces `tiling` by one with long panels, if the product would end sooner with every operand in host
 * memory. `device->estimate` is given `request`. */
void long_panels_choose(const struct problem *problem, const struct plan_request *request,
                        const struct device *device, struct budgets budgets, struct tiling *tiling);
