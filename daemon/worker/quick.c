#include "daemon/worker/quick.h"

#include <string.h>

#include "daemon/worker/gemm.h"
#include "daemon/worker/merge.h"
#include "proto/dtype.h"

enum {
    LONE_BYTES_MAX = 256 << 10,    /* past this, copying on the loop costs more than the pipeline does */
    MERGEABLE_BYTES_MAX = 1 << 20, /* unless it saves a pass over the weights */
    DIRECT_OUTPUT_BYTES_MAX =
        32 << 10, /* a kernel writes this much across the bus sooner than a copy starts */
    LANE_BYTES_MAX = 8 << 20
};
static const double WORK_MAX = 0x1p35; /* a twentieth of a millisecond */

/* Products that are launched together, and where they lie in a lane's memory. D comes last. */
struct bundle {
    struct job *jobs[MERGE_JOBS_MAX];
    int count;
    struct problem problem;
    int64_t offsets[OPERAND_COUNT], bytes;
    const struct tensor *weights; /* if others could have joined */
    uint64_t launched_at;
};

struct quick_lane {
    struct marker marker;
    bool busy;
    unsigned char *staging;
    uint64_t staging_address, memory;
    struct bundle bundle;
};

static struct quick_lane lanes[QUICK_LANES_MAX];
static int lane_count;
static int64_t lane_bytes;
static struct job_queue waiting = TAILQ_HEAD_INITIALIZER(waiting);

static void dispatch(void);

gemmd_status quick_open(int count)
{
    lane_count = count;
    lane_bytes = MIN(settings()->staging_bytes / count, LANE_BYTES_MAX) / CUT_ALIGNMENT * CUT_ALIGNMENT;
    unsigned char *staging;
    uint64_t staging_address, memory;
    TRY(device->allocate_staging(count * lane_bytes, &staging, &staging_address));
    TRY(device->allocate(count * lane_bytes, &memory));
    for (int index = 0; index < count; index++) {
        lanes[index].staging = staging + index * lane_bytes;
        lanes[index].staging_address = staging_address + (uint64_t)(index * lane_bytes);
        lanes[index].memory = memory + (uint64_t)(index * lane_bytes);
    }
    return GEMMD_OK;
}

static void lay_out(struct bundle *bundle)
{
    static const enum operand_id order[OPERAND_COUNT] = {
        OPERAND_A, OPERAND_B, OPERAND_C, OPERAND_BIAS, OPERAND_SCALE_A, OPERAND_SCALE_B, OPERAND_D};
    bundle->problem = merge_problem(bundle->jobs, bundle->count);
    bundle->bytes = 0;
    for (int index = 0; index < OPERAND_COUNT; index++) {
        const enum operand_id id = order[index];
        bundle->offsets[id] = bundle->bytes;
        if (source_is_on_host(&bundle->jobs[0]->sources[id]))
            bundle->bytes += operand_compact(&bundle->problem.operands[id], bundle->problem.batch);
    }
}

bool quick_suits(struct job *job)
{
    if (job->cut.steps > 1 || job->window.region || cut_step_work(&job->cut, &job->problem) > WORK_MAX)
        return false;
    uint64_t addresses[OPERAND_COUNT];
    const struct step whole = cut_step(&job->cut, 0);
    job->part = gemm_place_step(job, &whole, addresses);
    job->weights = merge_weights(job);
    struct bundle alone;
    alone.jobs[0] = job;
    alone.count = 1;
    lay_out(&alone);
    return alone.bytes <= MIN(job->weights ? MERGEABLE_BYTES_MAX : LONE_BYTES_MAX, lane_bytes);
}

/* Copies one job's share of an operand, which starts at row `row` of the bundle. */
static void stage(const struct bundle *bundle, unsigned char *staging, const struct job *job,
                  enum operand_id id, int64_t row)
{
    struct shape staged = operand_shape(&job->part.operands[id], job->part.batch);
    staged.offset =
        bundle->offsets[id] + row * (id == OPERAND_SCALE_A ? dtype_bytes(GEMMD_F32) : staged.pitch);
    transfer_staged(id != OPERAND_D, job->sources[id].host,
                    operand_shape(&job->problem.operands[id], job->problem.batch), staging, staged);
}

static void stage_inputs(struct quick_lane *lane)
{
    const struct bundle *bundle = &lane->bundle;
    int64_t row = 0;
    for (int index = 0; index < bundle->count; index++) {
        struct job *job = bundle->jobs[index];
        gemm_started(job);
        const uint64_t start = uv_hrtime();
        for (enum operand_id id = 0; id < OPERAND_COUNT; id++)
            if (id != OPERAND_D && source_is_on_host(&job->sources[id]) &&
                (index == 0 || merge_stacks(&job->part, id)))
                stage(bundle, lane->staging, job, id, row);
        job->result.upload_us = microseconds_since(start);
        row += job->part.m;
    }
}

static void deliver_outputs(struct quick_lane *lane)
{
    const struct bundle *bundle = &lane->bundle;
    const double computed = microseconds_since(bundle->launched_at);
    int64_t row = 0;
    for (int index = 0; index < bundle->count; index++) {
        struct job *job = bundle->jobs[index];
        const uint64_t start = uv_hrtime();
        if (job->status == GEMMD_OK && source_is_on_host(&job->sources[OPERAND_D]))
            stage(bundle, lane->staging, job, OPERAND_D, row);
        row += job->part.m;
        job->result.compute_us = computed;
        job->result.download_us = microseconds_since(start);
        job->result.merged = bundle->count;
        gemm_finish(job);
    }
}

static void on_done(struct marker *marker)
{
    struct quick_lane *lane = CONTAINER_OF(marker, struct quick_lane, marker);
    /* Those that waited for these weights start on another lane, and run while the replies are written. */
    lane->bundle.weights = NULL;
    dispatch();
    deliver_outputs(lane);
    lane->busy = false;
    dispatch();
}

static gemmd_status copy_range(const struct quick_lane *lane, bool upload, int64_t from, int64_t to)
{
    if (from == to)
        return GEMMD_OK;
    return device->copy(LANE_QUICK + (int)(lane - lanes),
                        &(struct copy){upload, lane->staging + from, lane->memory + (uint64_t)from, to - from,
                                       1, to - from, to - from});
}

static gemmd_status enqueue(const struct quick_lane *lane, const struct routine *routine)
{
    const struct bundle *bundle = &lane->bundle;
    const int64_t output = bundle->offsets[OPERAND_D];
    const bool direct = bundle->bytes - output <= DIRECT_OUTPUT_BYTES_MAX;
    uint64_t addresses[OPERAND_COUNT];
    for (enum operand_id id = 0; id < OPERAND_COUNT; id++) {
        const struct tensor *tensor = bundle->jobs[0]->sources[id].tensor;
        const uint64_t base = id == OPERAND_D && direct ? lane->staging_address : lane->memory;
        addresses[id] = tensor ? tensor->block.address : base + (uint64_t)bundle->offsets[id];
    }
    worker.statistics.uploaded_bytes += (uint64_t)output;
    worker.statistics.downloaded_bytes += (uint64_t)(bundle->bytes - output);
    TRY(copy_range(lane, true, 0, output));
    TRY(lane_run(LANE_QUICK + (int)(lane - lanes), routine, &bundle->problem, addresses));
    return direct ? GEMMD_OK : copy_range(lane, false, output, bundle->bytes);
}

static void launch(struct quick_lane *lane, const struct routine *routine)
{
    struct bundle *bundle = &lane->bundle;
    lane->busy = true;
    stage_inputs(lane);
    bundle->launched_at = uv_hrtime();
    const gemmd_status status = enqueue(lane, routine);
    for (int index = 0; index < bundle->count; index++) {
        struct job *job = bundle->jobs[index];
        job_dequeue(job);
        job->resume = NULL; /* from here, only on_done moves it along */
        job_check(job, status);
        memcpy(job->result.kernel, routine->kernel, strlen(routine->kernel) + 1);
        job->result.cache = MAX(job->result.cache, GEMMD_CACHE_HIT * device->is_gpu);
    }
    lane_mark(LANE_QUICK + (int)(lane - lanes), &lane->marker, on_done);
}

/* Whether the job, alone, would add its terms in this order. */
static bool sums_as(const struct job *job, uint64_t summation)
{
    struct routine routine;
    const struct wishes wishes = gemm_wishes(job);
    return device->prepare(&job->part, &wishes, &routine) == GEMMD_OK && routine.summation == summation;
}

static void gather(struct bundle *bundle, uint64_t summation)
{
    const struct job *leader = bundle->jobs[0];
    int64_t rows = leader->part.m;
    for (struct job *job = TAILQ_NEXT(leader, in_queue); job && bundle->count < MERGE_JOBS_MAX;
         job = TAILQ_NEXT(job, in_queue)) {
        if (job->weights == bundle->weights && rows + job->part.m <= MERGE_ROWS_MAX &&
            merge_matches(leader, job) && sums_as(job, summation)) {
            bundle->jobs[bundle->count++] = job;
            rows += job->part.m;
        }
    }
}

/* Sheds jobs until the rest fit, and have a loaded kernel that keeps their order of summation. Nobody waits
 * for a kernel that only merging needs. */
static void settle(struct bundle *bundle, uint64_t summation, struct routine *routine)
{
    struct wishes wishes = gemm_wishes(bundle->jobs[0]);
    wishes.summation = summation;
    wishes.background = true;
    wishes.since = 0;
    for (; bundle->count > 1; bundle->count /= 2) {
        lay_out(bundle);
        if (bundle->bytes <= lane_bytes && device->prepare(&bundle->problem, &wishes, routine) == GEMMD_OK)
            return;
    }
}

/* False if the leader has failed, or waits for a kernel. */
static bool fill(struct bundle *bundle, struct job *leader, struct routine *routine)
{
    if (!gemm_prepare(leader, &leader->part, routine))
        return false;
    bundle->jobs[0] = leader;
    bundle->count = 1;
    bundle->weights = routine->summation ? leader->weights : NULL;
    if (bundle->weights && TAILQ_NEXT(leader, in_queue)) {
        const uint64_t summation = routine->summation;
        gather(bundle, summation);
        settle(bundle, summation, routine);
        if (bundle->count > 1)
            return true;
        if (!gemm_prepare(leader, &leader->part, routine))
            return false;
    }
    lay_out(bundle);
    return true;
}

/* A launch reads all the weights, however few rows it has. So while one runs, a second follows only if it is
 * as full, and a third never. Nothing waits for weights that are idle. */
static bool should_wait(const struct job *job)
{
    const struct tensor *weights = job->weights;
    int launches = 0, running = 0, queued = 0;
    for (int index = 0; weights && index < lane_count; index++) {
        if (lanes[index].busy && lanes[index].bundle.weights == weights) {
            launches++;
            running += lanes[index].bundle.count;
        }
    }
    for (; launches == 1 && job && queued < running; job = TAILQ_NEXT(job, in_queue))
        queued += job->weights == weights;
    return launches > 1 || queued < running;
}

static struct job *next_leader(void)
{
    struct job *job = TAILQ_FIRST(&waiting);
    while (job && should_wait(job))
        job = TAILQ_NEXT(job, in_queue);
    return job;
}

/* Finishing a failed job may start its connection's next, which comes back here, and so each turn starts
 * afresh. */
static void dispatch(void)
{
    for (int index = 0; index < lane_count; index++) {
        struct job *leader;
        while (!lanes[index].busy && (leader = next_leader())) {
            struct routine routine;
            if (fill(&lanes[index].bundle, leader, &routine))
                launch(&lanes[index], &routine);
            else if (leader->status != GEMMD_OK)
                gemm_finish(leader);
        }
        if (!lanes[index].busy)
            return;
    }
}

static void resume(struct job *job)
{
    if (job->status == GEMMD_OK) {
        job_enqueue(job, &waiting);
        dispatch();
    } else {
        gemm_finish(job);
    }
}

void quick_start(struct job *job)
{
    job->resume = resume;
    resume(job);
}
