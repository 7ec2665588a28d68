/* The requests of clients that launch kernels in their own contexts. */
#ifndef GEMMD_DAEMON_WORKER_CUDA_SERVED_H
#define GEMMD_DAEMON_WORKER_CUDA_SERVED_H

#include "daemon/worker/job.h"

/* Answered once all of the plan's kernels have been built. */
void served_plan(struct job *job);
void served_kernel(struct job *job);
gemmd_status served_candidates(struct job *job);

#endif
