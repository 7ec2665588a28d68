#include "daemon/worker/pipeline.h"

#include "daemon/worker/gemm.h"
#include "daemon/worker/session.h"

static const int64_t BUDGET_MAX = INT64_C(4) << 30;
/* Products wait for each other's memory, unless those that hold it have stopped: their clients may have. */
static const uint64_t STALL_SECONDS = 10;

static int holding_memory;
static uint64_t progress_at;

int64_t pipeline_budget(void)
{
    /* The rest is for tensors, workspaces and other products. */
    return MIN(BUDGET_MAX, MIN(resource_limit(RESOURCE_DEVICE) / 2, worker.memory_bytes / 4));
}

static void lay_out_rings(struct job *job)
{
    struct pipeline *pipeline = &job->pipeline;
    for (enum operand_id id = 0; id < OPERAND_COUNT; id++) {
        struct ring *ring = &pipeline->rings[id];
        ring->period = cut_period(&job->cut, &job->problem, id);
        if (!source_is_on_host(&job->sources[id]))
            continue;
        ring->offset = pipeline->bytes;
        ring->buffers = cut_buffers(&job->cut, &job->problem, id);
        ring->buffer_bytes = cut_buffer_bytes(&job->cut, &job->problem, id);
        pipeline->bytes += ring->buffers * ring->buffer_bytes;
    }
    pipeline->sums_offset = pipeline->bytes;
    pipeline->bytes += cut_sums_bytes(&job->cut, &job->problem);
}

static void account(struct job *job, int sign)
{
    struct user *user = job->session->user;
    user_charge(user, RESOURCE_DEVICE, sign * job->pipeline.bytes);
    user->working_bytes += sign * job->pipeline.bytes;
    holding_memory += sign;
    progress_at = uv_hrtime();
}

/* GEMMD_ERROR_TIMEOUT where other products will give back what is missing. */
static gemmd_status reserve_memory(struct job *job)
{
    const struct user *user = job->session->user;
    const int64_t bytes = job->pipeline.bytes;
    const bool moving = uv_hrtime() - progress_at < STALL_SECONDS * NANOSECONDS || lane_depth(LANE_COMPUTE);
    gemmd_status status = user_check(user, RESOURCE_DEVICE, bytes);
    if (status != GEMMD_OK) {
        const int64_t lasting = user->held[RESOURCE_DEVICE] - user->working_bytes;
        return moving && lasting + bytes <= resource_limit(RESOURCE_DEVICE) ? GEMMD_ERROR_TIMEOUT : status;
    }
    status = pool_take(bytes, &job->pipeline.memory);
    if (status == GEMMD_OK)
        account(job, 1);
    return status == GEMMD_ERROR_NO_MEMORY && moving && holding_memory ? GEMMD_ERROR_TIMEOUT : status;
}

static uint64_t buffer_address(const struct pipeline *pipeline, enum operand_id id, int64_t step)
{
    const struct ring *ring = &pipeline->rings[id];
    return pipeline->memory.address +
           (uint64_t)(ring->offset + step / ring->period % ring->buffers * ring->buffer_bytes);
}

static void begin_transfer(struct job *job, struct flow *flow, enum operand_id id, int64_t index)
{
    struct step step = cut_step(&job->cut, index);
    step.opens = step.closes = true; /* the operands themselves, and not the sums that stand in for them */
    const struct problem part = step_problem(&step, &job->problem);
    struct shape resident = operand_shape(&part.operands[id], part.batch);
    resident.offset = (int64_t)buffer_address(&job->pipeline, id, index);
    flow_begin(flow, id, step_shape(&step, &job->problem, id), resident);
}

static void upload(struct job *job)
{
    struct pipeline *pipeline = &job->pipeline;
    while (flow_advance(&job->transfers.up) && pipeline->upload_step < job->cut.steps) {
        const enum operand_id id = pipeline->upload_operand;
        const struct ring *ring = &pipeline->rings[id];
        const int64_t step = pipeline->upload_step;
        if (id != OPERAND_D && ring->buffers && step % ring->period == 0) {
            if (pipeline->computed < step - (ring->buffers - 1) * ring->period)
                return; /* an earlier step still reads the buffer */
            begin_transfer(job, &job->transfers.up, id, step);
        }
        pipeline->upload_operand = (id + 1) % OPERAND_COUNT;
        pipeline->upload_step += pipeline->upload_operand == 0;
    }
}

static bool step_is_ready(const struct job *job, int64_t step)
{
    const struct ring *rings = job->pipeline.rings, *output = &rings[OPERAND_D];
    int64_t uploads = 0;
    for (enum operand_id id = 0; id < OPERAND_COUNT; id++)
        if (id != OPERAND_D && rings[id].buffers)
            uploads += step / rings[id].period + 1;
    return job->transfers.up.ended >= uploads &&
           (!output->buffers || job->transfers.down.ended > step / output->period - output->buffers);
}

static struct problem place_step(const struct job *job, int64_t index, uint64_t addresses[OPERAND_COUNT])
{
    const struct pipeline *pipeline = &job->pipeline;
    const struct step step = cut_step(&job->cut, index);
    struct problem part = gemm_place_step(job, &step, addresses);
    for (enum operand_id id = 0; id < OPERAND_COUNT; id++)
        if (pipeline->rings[id].buffers)
            addresses[id] = buffer_address(pipeline, id, index);
    const uint64_t sums = pipeline->memory.address + (uint64_t)pipeline->sums_offset;
    if (!step.opens)
        addresses[OPERAND_C] = sums;
    if (!step.closes)
        addresses[OPERAND_D] = sums;
    return part;
}

static void on_computed(struct marker *marker)
{
    struct job *job = CONTAINER_OF(marker, struct launched_step, marker)->job;
    job->pipeline.computed++;
    stopwatch_stop(&job->pipeline.computing);
    job->resume(job);
}

/* As with pieces, every job may have one step on the lane, however deep that is. */
static bool may_launch(const struct job *job)
{
    const struct pipeline *pipeline = &job->pipeline;
    return job->status == GEMMD_OK && pipeline->launched < job->cut.steps &&
           (!pipeline->computing.running || lane_depth(LANE_COMPUTE) < PIPELINE_STEPS_AHEAD) &&
           step_is_ready(job, pipeline->launched);
}

static void compute(struct job *job)
{
    struct pipeline *pipeline = &job->pipeline;
    while (may_launch(job)) {
        uint64_t addresses[OPERAND_COUNT];
        struct routine routine;
        const struct problem part = place_step(job, pipeline->launched, addresses);
        if (!gemm_prepare(job, &part, &routine))
            return;
        job_check(job, lane_run(LANE_COMPUTE, &routine, &part, addresses));
        struct launched_step *step = &pipeline->steps[pipeline->launched++ % PIPELINE_STEPS_AHEAD];
        step->job = job;
        stopwatch_start(&pipeline->computing);
        lane_mark(LANE_COMPUTE, &step->marker, on_computed);
    }
}

static void download(struct job *job)
{
    const struct ring *ring = &job->pipeline.rings[OPERAND_D];
    struct flow *flow = &job->transfers.down;
    while (ring->buffers && flow_advance(flow) && job->pipeline.computed >= (flow->begun + 1) * ring->period)
        begin_transfer(job, flow, OPERAND_D, flow->begun * ring->period);
}

/* Waits for the kernels of the first and last steps together, and before holding memory or touching D. */
static bool kernels_are_ready(struct job *job)
{
    uint64_t addresses[OPERAND_COUNT];
    struct routine routine;
    const struct step first = cut_step(&job->cut, 0), last = cut_step(&job->cut, job->cut.steps - 1);
    const struct problem first_part = gemm_place_step(job, &first, addresses);
    const struct problem last_part = gemm_place_step(job, &last, addresses);
    const bool first_is_ready = gemm_prepare(job, &first_part, &routine);
    return (job->cut.steps == 1 || gemm_prepare(job, &last_part, &routine)) && first_is_ready;
}

static bool try_to_start(struct job *job)
{
    if (!kernels_are_ready(job))
        return false;
    const gemmd_status status = transfers_can_start(job) ? reserve_memory(job) : GEMMD_ERROR_TIMEOUT;
    if (status == GEMMD_ERROR_TIMEOUT)
        job_park(job);
    else if (job_check(job, status))
        gemm_started(job, uv_hrtime());
    return status == GEMMD_OK;
}

static bool is_over(const struct job *job)
{
    const struct pipeline *pipeline = &job->pipeline;
    const struct ring *output = &pipeline->rings[OPERAND_D];
    if (job->status != GEMMD_OK)
        return !pipeline->computing.running && !transfers_on_device(job);
    return pipeline->computed == job->cut.steps &&
           (!output->buffers || job->transfers.down.ended == job->cut.steps / output->period);
}

static void finish(struct job *job)
{
    struct pipeline *pipeline = &job->pipeline;
    if (pipeline->started) {
        account(job, -1);
        pool_give(&pipeline->memory);
        jobs_wake();
    }
    job->result.upload_us = (double)job->transfers.up.on_device.nanoseconds / 1000;
    job->result.compute_us = (double)pipeline->computing.nanoseconds / 1000;
    job->result.download_us = (double)job->transfers.down.on_device.nanoseconds / 1000;
    gemm_finish(job);
}

static void resume(struct job *job)
{
    struct pipeline *pipeline = &job->pipeline;
    if (!pipeline->started && job->status == GEMMD_OK)
        pipeline->started = try_to_start(job);
    if (pipeline->started && job->status == GEMMD_OK) {
        if (!job->compiling_since)
            progress_at = uv_hrtime();
        download(job);
        compute(job);
        upload(job);
    }
    if (is_over(job))
        finish(job);
}

void pipeline_start(struct job *job)
{
    job->resume = resume;
    job->pipeline = (struct pipeline){0};
    lay_out_rings(job);
    transfers_open(job);
    resume(job);
}
