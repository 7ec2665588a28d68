#include "daemon/worker/bundle.h"

#include "daemon/worker/gemm.h"

/* A kernel writes this much across the bus sooner than a copy starts. */
enum { DIRECT_OUTPUT_BYTES_MAX = 32 << 10 };

struct runs {
    struct shuttle_run runs[MERGE_JOBS_MAX * OPERAND_COUNT];
    int count;
};

static void lay_out_operand(struct bundle *bundle, enum operand_id id)
{
    const bool on_host = source_is_on_host(&bundle->jobs[0]->sources[id]);
    bundle->offsets[id] = bundle->bytes;
    bundle->sizes[id] = on_host ? operand_compact(&bundle->problem.operands[id], bundle->problem.batch) : 0;
    bundle->bytes += bundle->sizes[id];
}

void bundle_lay_out(struct bundle *bundle)
{
    bundle->problem = merge_problem(bundle->jobs, bundle->count);
    bundle->bytes = 0;
    for (enum operand_id id = 0; id < OPERAND_COUNT; id++)
        if (id != OPERAND_D)
            lay_out_operand(bundle, id);
    lay_out_operand(bundle, OPERAND_D);
}

/* The first job brings the operands that all have in common. */
static int bringers(const struct bundle *bundle, enum operand_id id)
{
    return merge_stacks(&bundle->problem, id) ? bundle->count : 1;
}

/* Where the share of a job whose rows start at `row` lies in the berth. */
static struct shape berth_shape(const struct bundle *bundle, const struct job *job, enum operand_id id,
                                int64_t row)
{
    struct shape shape = operand_shape(&job->part.operands[id], job->part.batch);
    shape.offset = bundle->offsets[id] + row * (id == OPERAND_SCALE_A ? (int64_t)sizeof(float) : shape.pitch);
    return shape;
}

static void stage(const struct bundle *bundle, const struct berth *berth, const struct job *job,
                  enum operand_id id, int64_t row)
{
    transfer_staged(id != OPERAND_D, job->sources[id].host,
                    operand_shape(&job->problem.operands[id], job->problem.batch), berth->staging,
                    berth_shape(bundle, job, id, row));
}

static bool is_one_run(const struct shape *shape, int64_t bytes)
{
    return shape->width * shape->lines * shape->planes == bytes &&
           (shape->lines == 1 || shape->pitch == shape->width) &&
           (shape->planes == 1 || shape->plane_pitch == shape->width * shape->lines);
}

/* Adds a run for each job's share of the operand, unless the device cannot reach one of them as it lies. */
static bool reach(const struct bundle *bundle, const struct berth *berth, enum operand_id id,
                  struct runs *runs)
{
    const int count = bringers(bundle, id);
    int64_t row = 0;
    for (int index = 0; index < count; index++) {
        const struct job *job = bundle->jobs[index];
        const struct source *source = &job->sources[id];
        if (!source->region || source->region->pinning != PINNED)
            return false;
        const struct shape host = operand_shape(&job->problem.operands[id], job->problem.batch);
        const struct shape held = berth_shape(bundle, job, id, row);
        const uint64_t theirs = source->region->address + (uint64_t)(source->host - source->region->base);
        const uint64_t ours = berth->memory + (uint64_t)held.offset, bytes = (uint64_t)source->bytes;
        if (!is_one_run(&host, source->bytes) || !is_one_run(&held, source->bytes) ||
            (theirs | ours | bytes) % SHUTTLE_CHUNK)
            return false;
        runs->runs[runs->count + index] = id == OPERAND_D ? (struct shuttle_run){theirs, ours, bytes}
                                                          : (struct shuttle_run){ours, theirs, bytes};
        row += job->part.m;
    }
    runs->count += count;
    return true;
}

static bool can_shuttle(const struct bundle *bundle)
{
    const struct wishes wishes = gemm_wishes(bundle->jobs[0]);
    for (enum operand_id id = 0; id < OPERAND_COUNT; id++) {
        const struct region *region = bundle->jobs[0]->sources[id].region;
        if (region && region->pinning == PINNED)
            return device->can_shuttle(&wishes);
    }
    return false;
}

static gemmd_status copy_range(const struct berth *berth, bool upload, int64_t offset, int64_t bytes)
{
    const struct copy copy = {
        upload, berth->staging + offset, berth->memory + (uint64_t)offset, bytes, 1, bytes, bytes};
    return bytes ? device->copy(berth->lane, &copy) : GEMMD_OK;
}

static gemmd_status bring_in(const struct bundle *bundle, const struct berth *berth, bool shuttle,
                             struct runs *runs)
{
    runs->count = 0;
    for (enum operand_id id = 0; id < OPERAND_COUNT; id++) {
        if (id == OPERAND_D || !bundle->sizes[id] || (shuttle && reach(bundle, berth, id, runs)))
            continue;
        int64_t row = 0;
        for (int index = 0; index < bringers(bundle, id); row += bundle->jobs[index++]->part.m)
            stage(bundle, berth, bundle->jobs[index], id, row);
        const uint64_t offset = (uint64_t)bundle->offsets[id];
        runs->runs[runs->count++] = (struct shuttle_run){
            berth->memory + offset, berth->staging_address + offset, (uint64_t)bundle->sizes[id]};
    }
    worker.statistics.uploaded_bytes += (uint64_t)bundle->offsets[OPERAND_D];
    return shuttle ? device->shuttle(berth->lane, true, runs->runs, runs->count)
                   : copy_range(berth, true, 0, bundle->offsets[OPERAND_D]);
}

gemmd_status bundle_launch(struct bundle *bundle, const struct berth *berth, const struct routine *routine)
{
    static struct runs runs;
    const bool shuttle = can_shuttle(bundle);
    TRY(bring_in(bundle, berth, shuttle, &runs));

    uint64_t addresses[OPERAND_COUNT];
    for (enum operand_id id = 0; id < OPERAND_COUNT; id++) {
        const struct tensor *tensor = bundle->jobs[0]->sources[id].tensor;
        addresses[id] = tensor ? tensor->block.address : berth->memory + (uint64_t)bundle->offsets[id];
    }
    const int64_t offset = bundle->offsets[OPERAND_D], bytes = bundle->sizes[OPERAND_D];
    runs.count = 0;
    bundle->output_is_staged = bytes && !(shuttle && reach(bundle, berth, OPERAND_D, &runs));
    const bool direct =
        bytes && bytes <= DIRECT_OUTPUT_BYTES_MAX &&
        (bundle->output_is_staged || (runs.count == 1 && runs.runs[0].to % CUT_ALIGNMENT == 0));
    if (direct)
        addresses[OPERAND_D] =
            bundle->output_is_staged ? berth->staging_address + (uint64_t)offset : runs.runs[0].to;
    worker.statistics.downloaded_bytes += (uint64_t)bytes;
    TRY(lane_run(berth->lane, routine, &bundle->problem, addresses));
    if (direct)
        return GEMMD_OK;
    return runs.count ? device->shuttle(berth->lane, false, runs.runs, runs.count)
                      : copy_range(berth, false, offset, bytes);
}

void bundle_deliver(const struct bundle *bundle, const struct berth *berth, const struct job *job,
                    int64_t row)
{
    if (bundle->output_is_staged)
        stage(bundle, berth, job, OPERAND_D, row);
}
