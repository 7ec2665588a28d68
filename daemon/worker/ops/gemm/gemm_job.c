#include "daemon/worker/ops/gemm/gemm_job.h"

#include <inttypes.h>
#include <string.h>

#include "proto/dtype.h"

enum { WORKSPACE_ALLOWANCE_BYTES = 256 << 20 };

struct problem gemm_place_panel(const struct job *job, const struct panel *panel,
                                uint64_t addresses[OPERAND_COUNT])
{
    struct problem part = panel_problem(panel, &call_of(job)->problem);
    for (enum operand_id id = 0; id < OPERAND_COUNT; id++) {
        const struct tensor *tensor = job->bindings[id].tensor;
        struct operand *operand = &part.operands[id];
        addresses[id] = 0;
        if (!tensor || !operand->type || (id == OPERAND_C && !panel->opens) ||
            (id == OPERAND_D && !panel->closes))
            continue;
        const int64_t offset = panel_strided(panel, &call_of(job)->problem, id).offset;
        addresses[id] = tensor->address + (uint64_t)offset;
        operand->ld = call_of(job)->problem.operands[id].ld;
        operand->batch_stride = part.batch > 1 ? call_of(job)->problem.operands[id].batch_stride : 0;
        operand->alignment = address_alignment(addresses[id]);
        /* A job starts only after those that write its tensors have been seen to end. */
        operand->constant = operand_info(&part, id)->role == ROLE_FACTOR;
    }
    return part;
}

struct plan_request gemm_plan_request(const struct job *job)
{
    return (struct plan_request){.preference = &call_of(job)->preference,
                                 .tunings =
                                     gemm_of(job)->pipeline ? gemm_of(job)->tunings : tunings_current(),
                                 .whole = call_of(job)->tiling.panels > 1 ? &call_of(job)->problem : NULL,
                                 .uid = job->connection->user->uid,
                                 .since = job->received_at,
                                 .started = job->started,
                                 .is_long = call_of(job)->tiling.is_long};
}

/* A user's only product may pass device_bytes by its workspace, but not by just any size. */
static gemmd_status check_workspace(const struct prepared_plan *prepared)
{
    const int64_t most = MAX(resource_limit(RESOURCE_DEVICE), WORKSPACE_ALLOWANCE_BYTES);
    if (prepared->workspace_bytes <= (uint64_t)most)
        return GEMMD_OK;
    return FAIL(GEMMD_ERROR_LIMIT,
                "%s needs a workspace of %" PRIu64 " bytes, and the limit device_bytes allows %" PRId64,
                prepared->kernel, prepared->workspace_bytes, most);
}

bool gemm_prepare(struct job *job, const struct problem *part, struct prepared_plan *prepared)
{
    const struct plan_request request = gemm_plan_request(job);
    const gemmd_status status = device->prepare(part, &request, prepared);
    if (status == STATUS_PENDING) {
        /* A product that has started may have written D, so it waits however long it takes. */
        job_await_kernel(job, &gemm_of(job)->kernel_wait, prepared->kernel,
                         job->started ? 0 : call_of(job)->preference.kernel_wait_ms, call_of(job)->progress);
        return false;
    }
    /* A product that has started holds its workspace, and keeps it under a lower limit. */
    if (!job_check(job, status == GEMMD_OK && !job->started ? check_workspace(prepared) : status))
        return false;
    /* The reply names the kernel of the first panel, which is the typical one. */
    if (!gemm_of(job)->launched)
        memcpy(gemm_of(job)->result.kernel, prepared->kernel, strlen(prepared->kernel) + 1);
    gemm_of(job)->result.cache = MAX(gemm_of(job)->result.cache, prepared->cache);
    if (job->started)
        kernel_wait_stop(&gemm_of(job)->kernel_wait);
    return true;
}

void gemm_started(struct job *job, uint64_t now)
{
    kernel_wait_stop(&gemm_of(job)->kernel_wait);
    job->started = true;
    const uint64_t waited = now - job->received_at;
    gemm_of(job)->result.queue_us = MAX((double)waited / 1000 - gemm_of(job)->kernel_wait.microseconds, 0);
    histogram_add(&worker.statistics.queue_seconds, waited);
}

static void count_product(const struct job *job)
{
    const struct problem *problem = &call_of(job)->problem;
    const uint64_t per_term = dtype_is_complex(problem->operands[OPERAND_A].type) ? 8 : 2;
    worker.statistics.products++;
    worker.statistics.merged_products += gemm_of(job)->result.merged > 1;
    worker.statistics.flops += (uint64_t)((double)per_term * problem_products(problem, problem->batch)) *
                               (uint64_t)problem->m * (uint64_t)problem->n * (uint64_t)problem->k;
    histogram_add(&worker.statistics.product_seconds, uv_hrtime() - job->received_at);
}

void gemm_finish(struct job *job)
{
    if (job->status == GEMMD_OK) {
        count_product(job);
        memcpy(gemm_of(job)->result.device, worker.setup.label, sizeof worker.setup.label);
        if (!gemm_of(job)->result.kernel[0])
            memcpy(gemm_of(job)->result.kernel, "none", sizeof "none");
        gemm_of(job)->result.compile_us = gemm_of(job)->kernel_wait.microseconds;
        gemm_of(job)->result.total_us = microseconds_since(job->received_at);
        result_write(&job->reply, &gemm_of(job)->result);
    }
    job_finish(job);
}
