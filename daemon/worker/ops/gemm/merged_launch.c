#include "daemon/worker/ops/gemm/merged_launch.h"

#include "daemon/worker/device/streams.h"

/* A kernel writes this much across the bus sooner than a copy starts. */
enum { DIRECT_OUTPUT_BYTES_MAX = 32 << 10 };

struct runs {
    struct shuttle_run runs[MERGE_JOBS_MAX * OPERAND_COUNT];
    int count;
};

static void lay_out_operand(struct merged_launch *merged, enum operand_id id)
{
    const bool on_host = binding_is_on_host(&merged->jobs[0]->bindings[id]);
    merged->offsets[id] = merged->bytes;
    merged->sizes[id] = on_host ? operand_compact(&merged->problem.operands[id], merged->problem.batch) : 0;
    merged->bytes += merged->sizes[id];
}

void merged_launch_lay_out(struct merged_launch *merged)
{
    merged->problem = merge_problem(merged->jobs, merged->count);
    merged->bytes = 0;
    for (enum operand_id id = 0; id < OPERAND_COUNT; id++)
        if (id != OPERAND_D)
            lay_out_operand(merged, id);
    lay_out_operand(merged, OPERAND_D);
}

/* How many jobs have a share of the operand. The first supplies those that are common to all. */
static int contributors(const struct merged_launch *merged, enum operand_id id)
{
    return operand_spans(&merged->problem, id, AXIS_M) ? merged->count : 1;
}

/* Where the share of a job whose rows start at `row` lies in the buffer. */
static struct strided_bytes buffer_strided(const struct merged_launch *merged, const struct job *job,
                                           enum operand_id id, int64_t row)
{
    struct strided_bytes shape = operand_strided(&call_of(job)->part.operands[id], call_of(job)->part.batch);
    const bool vector = operand_is_vector(&merged->problem, id);
    shape.offset =
        merged->offsets[id] + row * (vector ? dtype_bytes(merged->problem.operands[id].type) : shape.pitch);
    return shape;
}

static void stage(const struct merged_launch *merged, const struct stream_buffer *buffer,
                  const struct job *job, enum operand_id id, int64_t row)
{
    strided_copy(id != OPERAND_D, job->bindings[id].host,
                 operand_strided(&call_of(job)->problem.operands[id], call_of(job)->problem.batch),
                 buffer->staging, buffer_strided(merged, job, id, row));
}

static bool is_one_run(const struct strided_bytes *shape, int64_t bytes)
{
    return shape->width * shape->lines * shape->planes == bytes &&
           (shape->lines == 1 || shape->pitch == shape->width) &&
           (shape->planes == 1 || shape->plane_pitch == shape->width * shape->lines);
}

/* Adds a run for each job's share of the operand, unless the device cannot reach one of them as it lies. */
static bool add_shuttle_runs(const struct merged_launch *merged, const struct stream_buffer *buffer,
                             enum operand_id id, struct runs *runs)
{
    const int count = contributors(merged, id);
    int64_t row = 0;
    for (int index = 0; index < count; index++) {
        const struct job *job = merged->jobs[index];
        const struct binding *binding = &job->bindings[id];
        if (!binding->region || binding->region->pinning != PINNED)
            return false;
        const struct strided_bytes host =
            operand_strided(&call_of(job)->problem.operands[id], call_of(job)->problem.batch);
        const struct strided_bytes on_device = buffer_strided(merged, job, id, row);
        const uint64_t theirs = binding->region->address + (uint64_t)(binding->host - binding->region->base);
        const uint64_t ours = buffer->memory + (uint64_t)on_device.offset, bytes = (uint64_t)binding->bytes;
        if (!is_one_run(&host, binding->bytes) || !is_one_run(&on_device, binding->bytes) ||
            (theirs | ours | bytes) % SHUTTLE_CHUNK)
            return false;
        runs->runs[runs->count + index] = id == OPERAND_D ? (struct shuttle_run){theirs, ours, bytes}
                                                          : (struct shuttle_run){ours, theirs, bytes};
        row += call_of(job)->part.m;
    }
    runs->count += count;
    return true;
}

/* Stream priorities do not order a copy engine's work, so beside large copies staging is shuttled too. */
static bool can_shuttle(const struct merged_launch *merged)
{
    bool pays = device->shuttle && (stream_depth(STREAM_UPLOAD) || stream_depth(STREAM_DOWNLOAD));
    for (enum operand_id id = 0; id < OPERAND_COUNT; id++) {
        const struct region *region = merged->jobs[0]->bindings[id].region;
        pays |= region && region->pinning == PINNED;
    }
    const struct plan_request request = gemm_plan_request(merged->jobs[0]);
    return pays && device->can_shuttle(&request);
}

static gemmd_status copy_range(const struct stream_buffer *buffer, bool upload, int64_t offset, int64_t bytes)
{
    const struct copy copy = {
        upload, buffer->staging + offset, buffer->memory + (uint64_t)offset, bytes, 1, bytes, bytes};
    return bytes ? device->copy(buffer->stream, &copy) : GEMMD_OK;
}

static gemmd_status upload_inputs(const struct merged_launch *merged, const struct stream_buffer *buffer,
                                  bool shuttle, struct runs *runs)
{
    runs->count = 0;
    for (enum operand_id id = 0; id < OPERAND_COUNT; id++) {
        if (id == OPERAND_D || !merged->sizes[id] || (shuttle && add_shuttle_runs(merged, buffer, id, runs)))
            continue;
        int64_t row = 0;
        for (int index = 0; index < contributors(merged, id); row += call_of(merged->jobs[index++])->part.m)
            stage(merged, buffer, merged->jobs[index], id, row);
        const uint64_t offset = (uint64_t)merged->offsets[id];
        runs->runs[runs->count++] = (struct shuttle_run){
            buffer->memory + offset, buffer->staging_address + offset, (uint64_t)merged->sizes[id]};
    }
    worker.statistics.uploaded_bytes += (uint64_t)merged->offsets[OPERAND_D];
    return shuttle ? device->shuttle(buffer->stream, true, runs->runs, runs->count)
                   : copy_range(buffer, true, 0, merged->offsets[OPERAND_D]);
}

gemmd_status merged_launch_queue(struct merged_launch *merged, const struct stream_buffer *buffer,
                                 const struct prepared_plan *prepared)
{
    static struct runs runs;
    const bool shuttle = can_shuttle(merged);
    TRY(upload_inputs(merged, buffer, shuttle, &runs));

    uint64_t addresses[OPERAND_COUNT];
    for (enum operand_id id = 0; id < OPERAND_COUNT; id++) {
        const struct tensor *tensor = merged->jobs[0]->bindings[id].tensor;
        addresses[id] = tensor ? tensor->address : buffer->memory + (uint64_t)merged->offsets[id];
    }
    const int64_t offset = merged->offsets[OPERAND_D], bytes = merged->sizes[OPERAND_D];
    runs.count = 0;
    merged->output_is_staged = bytes && !(shuttle && add_shuttle_runs(merged, buffer, OPERAND_D, &runs));
    const bool direct =
        bytes && bytes <= DIRECT_OUTPUT_BYTES_MAX &&
        (merged->output_is_staged || (runs.count == 1 && runs.runs[0].to % BUFFER_ALIGNMENT == 0));
    if (direct)
        addresses[OPERAND_D] =
            merged->output_is_staged ? buffer->staging_address + (uint64_t)offset : runs.runs[0].to;
    worker.statistics.downloaded_bytes += (uint64_t)bytes;
    TRY(stream_run(buffer->stream, prepared, &merged->problem, addresses));
    if (direct)
        return GEMMD_OK;
    if (shuttle && merged->output_is_staged)
        runs.runs[runs.count++] = (struct shuttle_run){buffer->staging_address + (uint64_t)offset,
                                                       buffer->memory + (uint64_t)offset, (uint64_t)bytes};
    return runs.count ? device->shuttle(buffer->stream, false, runs.runs, runs.count)
                      : copy_range(buffer, false, offset, bytes);
}

void merged_launch_deliver(const struct merged_launch *merged, const struct stream_buffer *buffer,
                           const struct job *job, int64_t row)
{
    if (merged->output_is_staged)
        stage(merged, buffer, job, OPERAND_D, row);
}
