/* Chooses how to compute a problem, by the client's word, else a stored tuning, else the cost model, and
 * remembers the plans that it has made. */
#ifndef GEMMD_DAEMON_WORKER_CUDA_ROUTINES_H
#define GEMMD_DAEMON_WORKER_CUDA_ROUTINES_H

#include "daemon/worker/cuda/kernels.h"

/* A routine's `detail`. */
struct loaded_plan {
    struct plan plan;
    CUfunction functions[PLAN_LAUNCHES_MAX];
};

gemmd_status routines_prepare(const struct problem *problem, const struct wishes *wishes,
                              struct routine *routine);
/* Afresh, for a context that may have only a part of the GPU. */
gemmd_status routines_plan(const struct problem *problem, const struct gpu *gpu, const struct wishes *wishes,
                           struct plan *plan, uint64_t *summation);

void routines_tune(const struct link_tuning *tuning);
void routines_forget_tunings(void);
/* For when the device is idle: lets go of a surfeit of kernels. */
void routines_shed(void);

#endif
