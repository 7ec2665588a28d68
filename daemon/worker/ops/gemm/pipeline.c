#include "daemon/worker/ops/gemm/pipeline.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/worker/job/memory_turns.h"
#include "daemon/worker/job/transfer.h"
#include "daemon/worker/ops/gemm/rings.h"

enum { PIPELINE_PANELS_AHEAD = 2 };

struct launched_panel {
    struct event event;
    struct job *job;
};

struct pipeline {
    struct ring rings[OPERAND_COUNT];                   /* zeroed for an operand that is resident or unused */
    int64_t offsets[OPERAND_COUNT], sums_offset, bytes; /* in `memory` */
    struct block memory;
    struct memory_turn memory_turn;
    struct stream_turn compute_turn;
    double panel_cost;
    struct transfers transfers;

    int64_t upload_panel; /* with upload_operand, the next part to go up */
    enum operand_id upload_operand;
    int64_t computed; /* panels */
    struct launched_panel panels[PIPELINE_PANELS_AHEAD];
    struct stopwatch computing;
};

static const int64_t NEEDED_BYTES_MAX = INT64_C(4) << 30, AMPLE_BYTES_MAX = INT64_C(16) << 30;

struct budgets pipeline_budgets(void)
{
    /* The rest is for tensors, workspaces and other products. */
    const int64_t share = MIN(resource_limit(RESOURCE_DEVICE) / 2, worker.memory_bytes / 4);
    return (struct budgets){MIN(NEEDED_BYTES_MAX, share), device->is_gpu ? MIN(AMPLE_BYTES_MAX, share) : 0};
}

/* Ordinary panels were cut so that their buffers overlap within the budget. */
static enum buffering least_buffering(const struct job *job)
{
    return call_of(job)->tiling.is_long ? BUFFERING_SINGLE : BUFFERING_OVERLAPS;
}

static void lay_out_rings(struct job *job, enum buffering buffering)
{
    struct pipeline *pipeline = gemm_of(job)->pipeline;
    pipeline->bytes = 0;
    for (enum operand_id id = 0; id < OPERAND_COUNT; id++) {
        if (!binding_is_on_host(&job->bindings[id]))
            continue;
        pipeline->rings[id] = ring_make(&call_of(job)->tiling, &call_of(job)->problem, id, buffering);
        pipeline->offsets[id] = pipeline->bytes;
        pipeline->bytes += pipeline->rings[id].buffers * pipeline->rings[id].buffer_bytes;
    }
    pipeline->sums_offset = pipeline->bytes;
    pipeline->bytes += tiling_sums_bytes(&call_of(job)->tiling, &call_of(job)->problem);
}

/* Nobody waits for these, and nothing fails for want of them. */
static bool take_spare_buffers(struct job *job, enum buffering buffering)
{
    struct pipeline *pipeline = gemm_of(job)->pipeline;
    if (memory_turn_has_rivals(&pipeline->memory_turn) ||
        rings_bytes(&call_of(job)->tiling, &call_of(job)->problem, buffering) > pipeline_budgets().ample)
        return false;
    lay_out_rings(job, buffering);
    return pipeline->bytes > pipeline->memory_turn.bytes &&
           user_has_room(job->connection->user, RESOURCE_DEVICE,
                         pipeline->bytes + pipeline->memory_turn.workspace_bytes) &&
           pool_take(pipeline->bytes, &pipeline->memory) == GEMMD_OK;
}

static gemmd_status take_buffers(struct job *job)
{
    for (enum buffering buffering = BUFFERING_KEEPS; buffering < least_buffering(job); buffering++)
        if (take_spare_buffers(job, buffering))
            return GEMMD_OK;
    lay_out_rings(job, least_buffering(job));
    return pool_take(gemm_of(job)->pipeline->bytes, &gemm_of(job)->pipeline->memory);
}

/* All products share the compute stream's workspace, and each is charged for what it uses of it. */
static gemmd_status take_memory(struct job *job)
{
    struct pipeline *pipeline = gemm_of(job)->pipeline;
    const int64_t workspace_bytes = pipeline->memory_turn.workspace_bytes;
    TRY(user_check(job->connection->user, RESOURCE_DEVICE, pipeline->memory_turn.bytes));
    TRY(stream_reserve_workspace(STREAM_COMPUTE, workspace_bytes));
    TRY(take_buffers(job));
    stream_hold_workspace(STREAM_COMPUTE, workspace_bytes);
    working_memory_charge(job->connection->user, pipeline->bytes + workspace_bytes);
    return GEMMD_OK;
}

static uint64_t buffer_address(const struct pipeline *pipeline, enum operand_id id, int64_t panel)
{
    const struct ring *ring = &pipeline->rings[id];
    return pipeline->memory.address +
           (uint64_t)(pipeline->offsets[id] + ring_part(ring, panel) % ring->buffers * ring->buffer_bytes);
}

static void begin_transfer(struct job *job, struct flow *flow, enum operand_id id, int64_t index)
{
    struct panel panel = tiling_panel(&call_of(job)->tiling, index);
    panel.opens = panel.closes = true; /* the operands themselves, and not the sums that stand in for them */
    const struct problem part = panel_problem(&panel, &call_of(job)->problem);
    struct strided_bytes resident = operand_strided(&part.operands[id], part.batch);
    resident.offset = (int64_t)buffer_address(gemm_of(job)->pipeline, id, index);
    const struct problem *problem = &call_of(job)->problem;
    const bool on_diagonal = panel.start[AXIS_M] == panel.start[AXIS_N];
    const struct strided_bytes host = panel_strided(&panel, problem, id);
    if (on_diagonal && symmetry_line_part(problem, id) != LINE_WHOLE)
        flow_begin_triangle(flow, &job->bindings[id], id, host, resident, symmetry_line_part(problem, id));
    else
        flow_begin(flow, &job->bindings[id], id, host, resident);
}

static void upload(struct job *job)
{
    struct pipeline *pipeline = gemm_of(job)->pipeline;
    while (flow_advance(&job->transfers->up) && pipeline->upload_panel < call_of(job)->tiling.panels) {
        const enum operand_id id = pipeline->upload_operand;
        const struct ring *ring = &pipeline->rings[id];
        const int64_t panel = pipeline->upload_panel;
        if (id != OPERAND_D && ring->buffers && ring_is_first_reader(ring, panel)) {
            if (pipeline->computed < ring_panels_before(ring, ring_part(ring, panel)))
                return; /* an earlier panel still reads the buffer */
            begin_transfer(job, &job->transfers->up, id, panel);
        }
        pipeline->upload_operand = (id + 1) % OPERAND_COUNT;
        pipeline->upload_panel += pipeline->upload_operand == 0;
    }
}

static bool panel_is_ready(const struct job *job, int64_t panel)
{
    const struct ring *rings = gemm_of(job)->pipeline->rings, *output = &rings[OPERAND_D];
    int64_t uploads = 0;
    for (enum operand_id id = 0; id < OPERAND_COUNT; id++)
        if (id != OPERAND_D && rings[id].buffers)
            uploads += ring_parts_until(&rings[id], panel);
    return job->transfers->up.ended >= uploads &&
           (!output->buffers || job->transfers->down.ended > panel / output->period - output->buffers);
}

static struct problem place_panel(const struct job *job, int64_t index, uint64_t addresses[OPERAND_COUNT])
{
    const struct pipeline *pipeline = gemm_of(job)->pipeline;
    const struct panel panel = tiling_panel(&call_of(job)->tiling, index);
    struct problem part = gemm_place_panel(job, &panel, addresses);
    for (enum operand_id id = 0; id < OPERAND_COUNT; id++)
        if (pipeline->rings[id].buffers)
            addresses[id] = buffer_address(pipeline, id, index);
    if (symmetry_is_square(&part))
        addresses[OPERAND_B] = addresses[OPERAND_A];
    const uint64_t sums = pipeline->memory.address + (uint64_t)pipeline->sums_offset;
    if (!panel.opens)
        addresses[OPERAND_C] = sums;
    if (!panel.closes)
        addresses[OPERAND_D] = sums;
    return part;
}

static void on_computed(struct event *event)
{
    struct job *job = CONTAINER_OF(event, struct launched_panel, event)->job;
    gemm_of(job)->pipeline->computed++;
    stopwatch_stop(&gemm_of(job)->pipeline->computing);
    job->resume(job);
}

static bool may_launch(const struct job *job)
{
    const struct gemm_job *gemm = gemm_of(job);
    const struct tiling *tiling = &gemm->call.tiling;
    struct pipeline *pipeline = gemm->pipeline;
    const int ahead = tiling->is_long ? 1 : PIPELINE_PANELS_AHEAD; /* others wait for all that is queued */
    return job->status == GEMMD_OK && gemm->launched < tiling->panels &&
           pipeline->computing.running < ahead && panel_is_ready(job, gemm->launched) &&
           stream_take_turn(STREAM_COMPUTE, &pipeline->compute_turn, job->connection->user,
                            pipeline->panel_cost);
}

static void compute(struct job *job)
{
    struct pipeline *pipeline = gemm_of(job)->pipeline;
    while (may_launch(job)) {
        uint64_t addresses[OPERAND_COUNT];
        struct prepared_plan prepared;
        const struct problem part = place_panel(job, gemm_of(job)->launched, addresses);
        if (!gemm_prepare(job, &part, &prepared))
            return;
        job_check(job, stream_run(STREAM_COMPUTE, &prepared, &part, addresses));
        struct launched_panel *panel = &pipeline->panels[gemm_of(job)->launched++ % PIPELINE_PANELS_AHEAD];
        panel->job = job;
        stopwatch_start(&pipeline->computing);
        stream_record(STREAM_COMPUTE, &panel->event, on_computed);
    }
}

static void download(struct job *job)
{
    const struct ring *ring = &gemm_of(job)->pipeline->rings[OPERAND_D];
    struct flow *flow = &job->transfers->down;
    while (ring->buffers && flow_advance(flow) &&
           gemm_of(job)->pipeline->computed >= (flow->begun + 1) * ring->period)
        begin_transfer(job, flow, OPERAND_D, flow->begun * ring->period);
}

static bool panel_kernel_is_ready(struct job *job, const struct panel *panel)
{
    uint64_t addresses[OPERAND_COUNT];
    struct prepared_plan prepared;
    const struct problem part = gemm_place_panel(job, panel, addresses);
    if (!gemm_prepare(job, &part, &prepared))
        return false;
    struct memory_turn *turn = &gemm_of(job)->pipeline->memory_turn;
    turn->workspace_bytes = MAX(turn->workspace_bytes, (int64_t)prepared.workspace_bytes);
    return true;
}

/* Waits for all kernels together, and learns their workspace, before holding memory or touching D. */
static bool kernels_are_ready(struct job *job)
{
    struct panel samples[TILING_SAMPLES_MAX];
    bool ready = true;
    for (int sample = tiling_samples(&call_of(job)->tiling, samples) - 1; sample >= 0; sample--)
        ready &= panel_kernel_is_ready(job, &samples[sample]);
    return ready;
}

static void try_to_start(struct job *job)
{
    struct memory_turn *turn = &gemm_of(job)->pipeline->memory_turn;
    if (!turn->waiting && !turn->taken) {
        if (!kernels_are_ready(job))
            return;
        kernel_wait_stop(&gemm_of(job)->kernel_wait);
        if (!transfers_can_start(job)) {
            job_park(job);
            return;
        }
    }
    if (memory_turn_take(turn))
        gemm_started(job, uv_hrtime());
}

static bool is_over(const struct job *job)
{
    const struct pipeline *pipeline = gemm_of(job)->pipeline;
    const struct ring *output = &pipeline->rings[OPERAND_D];
    if (job->status != GEMMD_OK)
        return !pipeline->computing.running && !transfers_on_device(job);
    return pipeline->computed == call_of(job)->tiling.panels &&
           (!output->buffers || job->transfers->down.ended == call_of(job)->tiling.panels / output->period);
}

static void finish(struct job *job)
{
    struct pipeline *pipeline = gemm_of(job)->pipeline;
    memory_turn_leave(&pipeline->memory_turn);
    turn_leave(&pipeline->compute_turn.turn);
    transfers_close(job);
    pool_give(&pipeline->memory);
    if (pipeline->memory_turn.taken) {
        stream_hold_workspace(STREAM_COMPUTE, -pipeline->memory_turn.workspace_bytes);
        working_memory_charge(job->connection->user,
                              -pipeline->bytes - pipeline->memory_turn.workspace_bytes);
    }
    gemm_of(job)->result.upload_us = (double)job->transfers->up.on_device.nanoseconds / 1000;
    gemm_of(job)->result.compute_us = (double)pipeline->computing.nanoseconds / 1000;
    gemm_of(job)->result.download_us = (double)job->transfers->down.on_device.nanoseconds / 1000;
    tunings_release(gemm_of(job)->tunings);
    free(pipeline);
    gemm_finish(job);
}

static void resume(struct job *job)
{
    if (!job->started && job->status == GEMMD_OK)
        try_to_start(job);
    if (job->started && job->status == GEMMD_OK) {
        if (!gemm_of(job)->kernel_wait.since)
            working_memory_moves();
        download(job);
        compute(job);
        upload(job);
    }
    if (is_over(job))
        finish(job);
}

void pipeline_start(struct job *job)
{
    struct pipeline *pipeline = gemm_of(job)->pipeline = calloc(1, sizeof *pipeline);
    if (!pipeline) {
        job_check(job, FAIL(GEMMD_ERROR_NO_MEMORY, "out of memory for a product"));
        gemm_finish(job);
        return;
    }
    /* A reply's bytes must all be written, but only one triangle of them will be downloaded. */
    if (symmetry_is_triangle(&call_of(job)->problem) && job->output->kind == PLACE_INLINE)
        memset(job->output->host, 0, (size_t)job->output->bytes);
    job->resume = resume;
    gemm_of(job)->tunings = tunings_hold();
    lay_out_rings(job, least_buffering(job));
    const struct gemm_call *call = call_of(job);
    pipeline->memory_turn = (struct memory_turn){job, pipeline->bytes, .take = take_memory};
    pipeline->compute_turn = job_stream_turn(job);
    pipeline->panel_cost =
        tiling_panel_work(&call->tiling, &call->problem) / device->pace(&call->problem).panel_work;
    transfers_open(job, &pipeline->transfers);
    resume(job);
}
