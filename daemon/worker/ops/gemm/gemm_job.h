/* A product's payload, and what the small path and the pipeline both do with it. */
#pragma once

#include "daemon/worker/base/turns.h"
#include "daemon/worker/device/device.h"
#include "daemon/worker/job/kernel_wait.h"
#include "daemon/worker/ops/gemm/tiling.h"

struct gemm_job {
    /* What came of reading the request. */
    struct gemm_call {
        struct problem problem;
        struct preference preference;
        bool progress; /* the client wants to hear of a long compile */
        struct tiling tiling;
        struct problem part;          /* a small product, as it lies on the device */
        const struct tensor *weights; /* its B, if it could share a launch */
    } call;
    gemmd_result result;
    struct kernel_wait kernel_wait;
    int64_t launched; /* panels */
    struct pipeline *pipeline;
    struct tunings *tunings; /* held with the pipeline, so that no panel's plan changes midway */
    struct turn turn;        /* of a small product */
    struct job *job;
};

static inline struct gemm_job *gemm_of(const struct job *job)
{
    return job->payload.data;
}

static inline struct gemm_call *call_of(const struct job *job)
{
    return &gemm_of(job)->call;
}

/* The panel's problem, with resident operands as and where they lie. Other addresses are left at 0. */
struct problem gemm_place_panel(const struct job *job, const struct panel *panel,
                                uint64_t addresses[OPERAND_COUNT]);
struct plan_request gemm_plan_request(const struct job *job);
/* False if the job has failed, or has been parked until a kernel arrives. */
bool gemm_prepare(struct job *job, const struct problem *part, struct prepared_plan *prepared);
void gemm_started(struct job *job, uint64_t now);
void gemm_finish(struct job *job);

extern const struct operation gemm_operations[];
