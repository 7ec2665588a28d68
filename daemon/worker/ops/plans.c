#include "daemon/worker/ops/operations.h"

#include <limits.h>

#include "daemon/worker/device/cuda/plan_cache.h"
#include "daemon/worker/job/kernel_wait.h"
#include "proto/dtype.h"

struct plan_job {
    struct problem problem;
    struct preference preference;
    char kernel[KERNEL_NAME_MAX]; /* that it may wait for */
    struct kernel_wait wait;
};

static struct plan_request plan_request_of(const struct job *job)
{
    return (struct plan_request){.preference = &((struct plan_job *)job->payload.data)->preference,
                                 .tunings = tunings_current(),
                                 .uid = job->connection->user->uid,
                                 .since = job->received_at};
}

static gemmd_status require_gpu(void)
{
    if (!device->is_gpu)
        return FAIL(GEMMD_ERROR_UNSUPPORTED, "the CPU device has no kernels or plans: this needs a GPU");
    return GEMMD_OK;
}

static gemmd_status read_clusters(const msgpack_object *request, struct gpu *gpu, bool *given)
{
    const msgpack_object *items = NULL;
    size_t count = 0;
    TRY(field_array(request, "active_clusters", GPU_CLUSTER_MAX + 1, &items, &count));
    *given = count > 0;
    for (size_t size = 1; *given && size <= GPU_CLUSTER_MAX; size++) {
        int64_t active = 0;
        if (size < count)
            TRY(value_int(&items[size], "active_clusters", 0, INT_MAX, &active));
        gpu->active_clusters[size] = (int)MIN(active, gpu->active_clusters[size]);
    }
    return GEMMD_OK;
}

/* The client's context may have fewer SMs than the worker's, but never more. */
static gemmd_status read_problem(struct job *job, struct gpu *gpu)
{
    struct plan_job *asked = job->payload.data;
    TRY(require_gpu());
    TRY(problem_read(job->request, request_op(job->request), &asked->problem));
    TRY(problem_validate(&asked->problem));
    TRY(preference_read(job->request, &asked->preference));
    *gpu = worker.setup.gpu;
    bool clusters_given;
    int sm_count = gpu->sm_count;
    TRY(field_int32(job->request, "sm_count", 1, INT_MAX, &sm_count));
    TRY(read_clusters(job->request, gpu, &clusters_given));
    gpu->sm_count = MIN(sm_count, gpu->sm_count);
    for (int size = 1; !clusters_given && size <= GPU_CLUSTER_MAX; size++)
        gpu->active_clusters[size] = MIN(gpu->active_clusters[size], gpu->sm_count / size);
    return GEMMD_OK;
}

static gemmd_status try_plan(struct job *job)
{
    static struct best_plan best;
    const struct plan *plan;
    struct plan_job *asked = job->payload.data;
    struct gpu gpu;
    struct kernel *kernels[PLAN_LAUNCHES_MAX];
    bool allow_stand_in = false;
    int format = PLAN_FORMAT;
    TRY(field_int32(job->request, "format", 0, INT_MAX, &format));
    if (format < PLAN_FORMAT)
        return FAIL(GEMMD_ERROR_UNSUPPORTED, "the client runs plans of format %d, and this daemon's are %d",
                    format, PLAN_FORMAT);
    TRY(read_problem(job, &gpu));
    TRY(field_bool(job->request, "allow_stand_in", &allow_stand_in));
    const struct plan_request request = plan_request_of(job);
    TRY(plan_afresh(&asked->problem, &gpu, &request, &best));
    snprintf(asked->kernel, sizeof asked->kernel, "%s", best.plan.kernel);
    TRY(cold_require(&asked->problem, &gpu, &request, &best, allow_stand_in, &plan, kernels));

    gemmd_result result = GEMMD_RESULT_INIT;
    snprintf(result.device, sizeof result.device, "%s", worker.setup.label);
    snprintf(result.kernel, sizeof result.kernel, "%s", plan->kernel);
    result.cache = kernels_outcome(kernels, plan->launch_count, job->received_at);
    result.merged = 1;
    result.total_us = microseconds_since(job->received_at);
    result.compile_us = result.cache == GEMMD_CACHE_MISS ? result.total_us : 0;
    writer_begin_reply(&job->reply, job->id);
    result_write(&job->reply, &result);
    put_bool(&job->reply, "stand_in", plan != &best.plan);
    int64_t panel[AXIS_COUNT];
    if (planner_panel(&asked->problem, &gpu, &asked->preference, &best.candidate, panel)) {
        put_int(&job->reply, "panel_batch", panel[AXIS_BATCH]);
        put_int(&job->reply, "panel_m", panel[AXIS_M]);
        put_int(&job->reply, "panel_n", panel[AXIS_N]);
    }
    put_map(&job->reply, "plan");
    plan_write(&job->reply, plan);
    worker.statistics.plans_served++;
    return GEMMD_OK;
}

static gemmd_status try_kernel(struct job *job)
{
    struct plan_job *asked = job->payload.data;
    char *name = asked->kernel;
    struct kernel *kernel;
    const struct plan_request request = plan_request_of(job);
    TRY(require_gpu());
    TRY(field_require(job->request, "name"));
    TRY(field_text(job->request, "name", name, sizeof asked->kernel));
    TRY(field_int32(job->request, "kernel_wait_ms", 0, INT_MAX, &asked->preference.kernel_wait_ms));
    TRY(kernel_fits(name, &worker.setup.gpu));
    TRY(kernels_require(name, &request, &kernel));
    writer_begin_reply(&job->reply, job->id);
    put_text(&job->reply, "cache", cache_outcome_name(kernels_outcome(&kernel, 1, job->received_at)));
    put_bytes(&job->reply, "cubin", kernel->image, kernel->image_bytes);
    return GEMMD_OK;
}

static void attempt(struct job *job, gemmd_status (*try_now)(struct job *job))
{
    struct plan_job *asked = job->payload.data;
    bool progress = false;
    const gemmd_status status =
        job_check(job, field_bool(job->request, "progress", &progress)) ? try_now(job) : job->status;
    if (status == STATUS_PENDING)
        job_await_kernel(job, &asked->wait, asked->kernel, asked->preference.kernel_wait_ms, progress);
    else
        job_check(job, status);
    if (status != STATUS_PENDING || job->status != GEMMD_OK)
        job_finish(job);
}

static void serve_plan(struct job *job)
{
    job->resume = serve_plan;
    attempt(job, try_plan);
}

static void serve_kernel(struct job *job)
{
    job->resume = serve_kernel;
    attempt(job, try_kernel);
}

static void put_ints(struct writer *reply, const char *key, const int *values, int count)
{
    put_array(reply, key);
    for (int index = 0; index < count; index++)
        put_int(reply, NULL, values[index]);
    put_end(reply);
}

static void put_candidate(struct writer *reply, const char *key, const struct candidate *candidate,
                          const char *refusal)
{
    struct kernel_info info;
    put_map(reply, key);
    put_text(reply, "kernel", candidate->choice.kernel);
    put_int(reply, "slices", candidate->choice.slices);
    put_text(reply, "raster", raster_name((gemmd_raster)candidate->choice.raster));
    put_int(reply, "swizzle", candidate->choice.swizzle);
    put_double(reply, "microseconds", candidate->microseconds);
    if (refusal)
        put_text(reply, "refusal", refusal);
    if (kernel_describe(candidate->choice.kernel, &info) == GEMMD_OK) {
        put_text(reply, "family", info.family);
        put_text(reply, "schedule", info.schedule);
        put_ints(reply, "tile", info.tile, 3);
        put_ints(reply, "cluster", info.cluster, 2);
        put_int(reply, "stages", info.stages);
        put_int(reply, "split", info.split);
    }
    put_end(reply);
}

static void list_candidate(const struct candidate *candidate, const char *refusal, void *reply)
{
    put_candidate(reply, NULL, candidate, refusal);
}

static gemmd_status serve_candidates(struct job *job)
{
    const struct plan_job *asked = job->payload.data;
    struct gpu gpu;
    struct candidate chosen;
    TRY(read_problem(job, &gpu));
    const struct preference bounds = {.max_sms = asked->preference.max_sms,
                                      .no_copies = asked->preference.no_copies};
    writer_begin_reply(&job->reply, job->id);
    if (planner_choose(&asked->problem, &gpu, &bounds, &chosen) == GEMMD_OK)
        put_candidate(&job->reply, "chosen", &chosen, NULL);
    put_array(&job->reply, "candidates");
    planner_candidates(&asked->problem, &gpu, &bounds, list_candidate, &job->reply);
    return GEMMD_OK;
}

const struct operation plan_operations[] = {
    {"plan", .start = serve_plan, sizeof(struct plan_job), .needs_no_context = true},
    {"gemm_triangle_plan", .start = serve_plan, sizeof(struct plan_job), .needs_no_context = true},
    {"gated_gemm_plan", .start = serve_plan, sizeof(struct plan_job), .needs_no_context = true},
    {"grouped_gemm_plan", .start = serve_plan, sizeof(struct plan_job), .needs_no_context = true},
    {"experts_plan", .start = serve_plan, sizeof(struct plan_job), .needs_no_context = true},
    {"gate_plan", .start = serve_plan, sizeof(struct plan_job), .needs_no_context = true},
    {"gate_gradient_plan", .start = serve_plan, sizeof(struct plan_job), .needs_no_context = true},
    {"combine_plan", .start = serve_plan, sizeof(struct plan_job), .needs_no_context = true},
    {"kernel", .start = serve_kernel, sizeof(struct plan_job), .needs_no_context = true},
    {"candidates", serve_candidates, .payload_bytes = sizeof(struct plan_job), .needs_no_context = true},
    {0}};
