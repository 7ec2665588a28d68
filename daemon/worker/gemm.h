/* The gemm request: reads and checks it, and hands it to the quick path or the pipeline. */
#ifndef GEMMD_DAEMON_WORKER_GEMM_H
#define GEMMD_DAEMON_WORKER_GEMM_H

#include "daemon/worker/job.h"

gemmd_status gemm_accept(struct job *job);
void gemm_start(struct job *job);

/* ---- For both paths ---- */

/* The step's problem, with resident operands as and where they lie. Other addresses are left at 0. */
struct problem gemm_place_step(const struct job *job, const struct step *step,
                               uint64_t addresses[OPERAND_COUNT]);
struct wishes gemm_wishes(const struct job *job);
/* False if the job has failed, or has been parked until a kernel arrives. */
bool gemm_prepare(struct job *job, const struct problem *part, struct routine *routine);
void gemm_started(struct job *job, uint64_t now);
void gemm_finish(struct job *job);

#endif
