#include "daemon/worker/quick.h"

#include <string.h>

#include "daemon/worker/bundle.h"
#include "daemon/worker/gemm.h"

enum {
    LONE_BYTES_MAX = 256 << 10,    /* past this, copying on the loop costs more than the pipeline does */
    MERGEABLE_BYTES_MAX = 1 << 20, /* unless it saves a pass over the weights */
    LANE_BYTES_MAX = 8 << 20
};
static const double WORK_MAX = 0x1p35; /* a twentieth of a millisecond */

struct quick_lane {
    struct marker marker;
    bool busy;
    const struct tensor *weights; /* while it reads them, if others could have joined */
    int crowd;  /* requests that take turns on those weights; 0 until the launch before has ended */
    int admits; /* how many of them may be launched before this launch has ended */
    uint64_t launched_at;
    struct berth berth;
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
        const uint64_t offset = (uint64_t)(index * lane_bytes);
        lanes[index].berth =
            (struct berth){LANE_QUICK + index, staging + offset, staging_address + offset, memory + offset};
    }
    return GEMMD_OK;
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
    bundle_lay_out(&alone);
    return alone.bytes <= MIN(job->weights ? MERGEABLE_BYTES_MAX : LONE_BYTES_MAX, lane_bytes);
}

static void deliver_outputs(struct quick_lane *lane)
{
    const struct bundle *bundle = &lane->bundle;
    const double computed = microseconds_since(lane->launched_at);
    int64_t row = 0;
    for (int index = 0; index < bundle->count; index++) {
        struct job *job = bundle->jobs[index];
        if (job->status == GEMMD_OK)
            bundle_deliver(bundle, &lane->berth, job, row);
        row += job->part.m;
        job->result.compute_us = computed;
        job->result.merged = bundle->count;
        gemm_finish(job);
    }
}

static int count_waiting(const struct tensor *weights)
{
    int count = 0;
    for (const struct job *job = TAILQ_FIRST(&waiting); job && count < MERGE_JOBS_MAX;
         job = TAILQ_NEXT(job, in_queue))
        count += job->weights == weights;
    return count;
}

/* Clients that are about to be answered tend to come straight back. */
static void count_crowd(const struct tensor *weights, const struct quick_lane *ended)
{
    for (struct quick_lane *lane = lanes; weights && lane < lanes + lane_count; lane++) {
        if (lane->weights != weights)
            continue;
        const int seen = ended->bundle.count + lane->bundle.count + count_waiting(weights);
        lane->crowd = MAX(seen, ended->crowd - 1); /* some may be on their way back */
    }
}

static void on_done(struct marker *marker)
{
    struct quick_lane *lane = CONTAINER_OF(marker, struct quick_lane, marker);
    /* Those that waited for these weights start on another lane, and run while the replies are written. */
    const struct tensor *weights = lane->weights;
    lane->weights = NULL;
    dispatch();
    count_crowd(weights, lane);
    deliver_outputs(lane);
    lane->busy = false;
    dispatch();
}

static void launch(struct quick_lane *lane, const struct routine *routine)
{
    struct bundle *bundle = &lane->bundle;
    lane->busy = true;
    lane->crowd = 0;
    lane->admits = 0;
    lane->launched_at = uv_hrtime();
    const gemmd_status status = bundle_launch(bundle, &lane->berth, routine);
    lane_mark(lane->berth.lane, &lane->marker, on_done);
    for (int index = 0; index < bundle->count; index++) {
        struct job *job = bundle->jobs[index];
        job_dequeue(job);
        job->resume = NULL; /* from here, only on_done moves it along */
        job_check(job, status);
        gemm_started(job, lane->launched_at);
        memcpy(job->result.kernel, routine->kernel, strlen(routine->kernel) + 1);
        job->result.cache = MAX(job->result.cache, GEMMD_CACHE_HIT * device->is_gpu);
    }
}

/* Whether the job, alone, would add its terms in this order. */
static bool sums_as(const struct job *job, uint64_t summation)
{
    struct routine routine;
    const struct wishes wishes = gemm_wishes(job);
    return device->prepare(&job->part, &wishes, &routine) == GEMMD_OK && routine.summation == summation;
}

/* How many requests a launch on these weights may have now. A launch reads all the weights, however few rows
 * it has, so those that come meanwhile wait and share the next. Nothing waits for weights that are idle. */
static int places_on(const struct tensor *weights)
{
    int places = MERGE_JOBS_MAX;
    for (const struct quick_lane *lane = lanes; weights && lane < lanes + lane_count; lane++)
        if (lane->busy && lane->weights == weights)
            places = MIN(places, lane->admits);
    return places;
}

static void gather(struct bundle *bundle, uint64_t summation)
{
    const struct job *leader = bundle->jobs[0];
    const int places = places_on(leader->weights);
    int64_t rows = leader->part.m;
    for (struct job *job = TAILQ_NEXT(leader, in_queue); job && bundle->count < places;
         job = TAILQ_NEXT(job, in_queue)) {
        if (job->weights == leader->weights && rows + job->part.m <= MERGE_ROWS_MAX &&
            merge_matches(leader, job) && (job->part.m == leader->part.m || sums_as(job, summation))) {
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
        bundle_lay_out(bundle);
        if (bundle->bytes <= lane_bytes && device->prepare(&bundle->problem, &wishes, routine) == GEMMD_OK)
            return;
    }
}

/* False if the leader has failed, or waits for a kernel. */
static bool fill(struct quick_lane *lane, struct job *leader, struct routine *routine)
{
    struct bundle *bundle = &lane->bundle;
    if (!gemm_prepare(leader, &leader->part, routine))
        return false;
    bundle->jobs[0] = leader;
    bundle->count = 1;
    lane->weights = routine->summation ? leader->weights : NULL;
    if (lane->weights && TAILQ_NEXT(leader, in_queue)) {
        const uint64_t summation = routine->summation;
        gather(bundle, summation);
        settle(bundle, summation, routine);
        if (bundle->count > 1)
            return true;
        if (!gemm_prepare(leader, &leader->part, routine))
            return false;
    }
    bundle_lay_out(bundle);
    return true;
}

static struct job *next_leader(void)
{
    struct job *job = TAILQ_FIRST(&waiting);
    while (job && places_on(job->weights) == 0)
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
            if (fill(&lanes[index], leader, &routine))
                launch(&lanes[index], &routine);
            else if (leader->status != GEMMD_OK)
                gemm_finish(leader);
        }
        if (!lanes[index].busy)
            return;
    }
}

/* A crowd does best in two halves, each queued while the other runs, so that the device waits neither for a
 * launch nor for the clients. */
void quick_overlap(void)
{
    for (struct quick_lane *lane = lanes; !TAILQ_EMPTY(&waiting) && lane < lanes + lane_count; lane++) {
        if (!lane->weights || !lane->crowd || lane->admits)
            continue;
        const int ready = count_waiting(lane->weights);
        if (ready < MIN(lane->crowd / 2, MERGE_JOBS_MAX))
            continue;
        /* Taking more would leave the other half too small ever to go early. */
        const int half = (MAX(lane->crowd, lane->bundle.count + ready) + 1) / 2;
        lane->admits = ready < MERGE_JOBS_MAX ? half : MERGE_JOBS_MAX;
        dispatch();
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
    transfers_expect(job);
    resume(job);
}
