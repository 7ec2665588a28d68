/* Chooses how to compute a problem, by the client's preference, else a stored tuning, else the cost model,
 * and remembers the plans that it has made. */
#pragma once

#include "daemon/worker/device/cuda/cold.h"

/* A prepared plan's `detail`. */
struct loaded_plan {
    const struct plan *plan;
    CUfunction functions[PLAN_LAUNCHES_MAX];
};

gemmd_status plan_cache_prepare(const struct problem *problem, const struct plan_request *request,
                                struct prepared_plan *prepared);
gemmd_status plan_cache_estimate(const struct problem *problem, const struct plan_request *request,
                                 struct estimate *estimate);
/* Afresh, for a context that may have only a part of the GPU. */
gemmd_status plan_afresh(const struct problem *problem, const struct gpu *gpu,
                         const struct plan_request *request, struct best_plan *best);

/* For when the device is idle: unloads the kernels if there are too many. */
void plan_cache_shed(void);
