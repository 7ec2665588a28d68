/* A LAPACK routine works on tensors, so the ordinary requests move its arrays, and count them against their
 * user. The request takes its input tensors away from the connection, and gives it the outputs under new
 * handles only if all went well. No later request can therefore read a half-made result.
 *
 * The device's library blocks, so it is called on one of libuv's threads, for one job at a time: to open it,
 * to measure a job's workspace, and to run the job. Users take turns. A routine that has begun cannot be
 * stopped, so a job whose estimate is too long is refused, and a cancelled one is answered at its end. */
#include "daemon/worker/ops/lapack/lapack.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "daemon/worker/device/device.h"
#include "daemon/worker/device/solver.h"
#include "proto/wire/lapack.h"

/* A GPU is taken to hang after this many times the longest estimate, and kernel_seconds besides. */
enum { HANG_FACTOR = 10 };

struct lapack_job {
    struct solver_task task;
    const msgpack_object *outputs;
    struct block workspace;
    int wait_ms, estimate_max_ms;
};

/* A call off the loop, and what came of it. */
struct call_off_loop {
    uv_work_t work;
    gemmd_status status;
    char message[ERROR_MESSAGE_MAX];
};

static enum { UNOPENED, OPENING, OPENED } library;
static struct call_off_loop opening, solving;
static uv_timer_t watchdog;
static struct job_queue waiting = TAILQ_HEAD_INITIALIZER(waiting);
static struct job *running;
static uint64_t running_since;

static struct lapack_job *payload_of(const struct job *job)
{
    return job->payload.data;
}

static const struct solver *solver(void)
{
    return device->is_gpu ? &cuda_solver : &cpu_solver;
}

static void keep_outcome(struct call_off_loop *call, gemmd_status status)
{
    call->status = status;
    snprintf(call->message, sizeof call->message, "%s", error_message());
}

static gemmd_status outcome_of(const struct call_off_loop *call)
{
    return call->status == GEMMD_OK ? GEMMD_OK : FAIL(call->status, "%s", call->message);
}

/* ---- Opening the library ---- */

static void open_off_loop(uv_work_t *work)
{
    (void)work;
    keep_outcome(&opening, solver()->open());
}

static void on_opened(uv_work_t *work, int status)
{
    (void)work, (void)status;
    library = OPENED;
    worker_wake_jobs();
}

static gemmd_status accept_call(struct job *job)
{
    TRY(lapack_read(job->request, &payload_of(job)->task.call));
    TRY(field_int32(job->request, "kernel_wait_ms", 0, INT32_MAX, &payload_of(job)->wait_ms));
    TRY(field_int32(job->request, "estimate_max_ms", 0, INT32_MAX, &payload_of(job)->estimate_max_ms));
    if (library == UNOPENED) {
        library = OPENING;
        uv_timer_init(worker.loop, &watchdog);
        uv_queue_work(worker.loop, &opening.work, open_off_loop, on_opened);
    }
    return GEMMD_OK;
}

/* A routine that has overrun its estimate is expected to take as long again as it is late. */
static double queue_seconds(void)
{
    if (!running)
        return 0;
    double seconds =
        fabs(solver()->seconds(&payload_of(running)->task.call) - microseconds_since(running_since) * 1e-6);
    const struct job *job;
    TAILQ_FOREACH (job, &waiting, in_queue)
        seconds += solver()->seconds(&payload_of(job)->task.call);
    return seconds;
}

static gemmd_status check_library(const struct job *job)
{
    const gemmd_lapack_call *call = &payload_of(job)->task.call;
    const int wait_ms = payload_of(job)->wait_ms;
    if (library != OPENED)
        return !wait_ms || microseconds_since(job->received_at) < wait_ms * 1e3
                   ? STATUS_PENDING
                   : FAIL(GEMMD_ERROR_NOT_READY, "the device's LAPACK is still being loaded");
    TRY(outcome_of(&opening));
    const double seconds = solver()->seconds(call);
    if (seconds > LAPACK_SECONDS_MAX)
        return FAIL(GEMMD_ERROR_LIMIT, "this %s would take about %.0f s, which is past the limit of %d s",
                    lapack_name(call), seconds, LAPACK_SECONDS_MAX);
    const int most_ms = payload_of(job)->estimate_max_ms;
    const double ms = most_ms ? 1e3 * (queue_seconds() + seconds) : 0;
    if (ms > most_ms)
        return FAIL(GEMMD_ERROR_LIMIT,
                    "this %s and the routines ahead would take about %.0f ms, and estimate_max_ms is %d",
                    lapack_name(call), ms, most_ms);
    return GEMMD_OK;
}

/* Whether the job may go on. If not, it has finished, or is parked until `resume` is called. */
static bool await_library(struct job *job, void (*resume)(struct job *job))
{
    const gemmd_status status = job->status == GEMMD_OK ? check_library(job) : GEMMD_OK;
    job->resume = resume;
    if (status == STATUS_PENDING) {
        job_park(job);
        if (payload_of(job)->wait_ms)
            worker_wake_within((uint64_t)payload_of(job)->wait_ms);
        return false;
    }
    if (job_check(job, status))
        return true;
    job_finish(job);
    return false;
}

static void start_prepare(struct job *job)
{
    if (await_library(job, start_prepare))
        job_finish(job);
}

/* ---- Arrays ---- */

static gemmd_status take_input(struct job *job, int index, const msgpack_object *map,
                               struct lapack_array array)
{
    void *taken;
    TRY(handles_take(&job->connection->tensors, map, &taken));
    struct tensor *tensor = taken;
    job->bindings[index] = (struct binding){.kind = PLACE_TENSOR, .tensor = tensor};
    user_charge(job->connection->user, RESOURCE_TENSORS, -(int64_t)tensor_is_named(tensor));
    /* LAPACK uses even some of its inputs as scratch. */
    if (tensor_is_named(tensor) || tensor->base != tensor || tensor->references > 1)
        return FAIL(GEMMD_ERROR_DENIED, "input %d must be an anonymous tensor that is no view and has none",
                    index);
    const gemmd_tensor_info *info = &tensor->info;
    if (info->type != array.type || info->layout != GEMMD_COLUMN_MAJOR || info->batch != 1 ||
        info->rows != array.rows || info->columns != array.columns)
        return FAIL(GEMMD_ERROR_INVALID,
                    "input %d must be one column-major matrix of %s, %" PRId64 " x %" PRId64, index,
                    dtype_name(array.type), array.rows, array.columns);
    return GEMMD_OK;
}

static gemmd_status create_output(struct job *job, int index, struct lapack_array array)
{
    gemmd_tensor_info info = lapack_tensor_info(array);
    TRY(tensor_info_validate(&info));
    TRY(tensor_create(job->connection->user, &info, &job->bindings[index].tensor));
    job->bindings[index].kind = PLACE_TENSOR;
    return tensor_allocate(job->bindings[index].tensor);
}

static gemmd_status read_list(const struct job *job, const char *key, const msgpack_object **items)
{
    size_t count;
    TRY(field_array(job->request, key, GEMMD_LAPACK_ARRAYS, items, &count));
    bool are_maps = count == GEMMD_LAPACK_ARRAYS;
    for (size_t index = 0; index < count; index++)
        are_maps &= (*items)[index].type == MSGPACK_OBJECT_MAP;
    return are_maps ? GEMMD_OK : FAIL(GEMMD_ERROR_INVALID, "'%s' must be %d maps", key, GEMMD_LAPACK_ARRAYS);
}

static gemmd_status accept_run(struct job *job)
{
    struct lapack_job *payload = payload_of(job);
    gemmd_lapack_call *call = &payload->task.call;
    const msgpack_object *inputs;
    TRY(accept_call(job));
    TRY(read_list(job, "inputs", &inputs));
    TRY(read_list(job, "outputs", &payload->outputs));
    for (int index = 0; index < GEMMD_LAPACK_ARRAYS; index++) {
        const struct lapack_array array = lapack_array(call, index);
        if ((!array.read && field(&inputs[index], "tensor")) ||
            (!array.written && field(&payload->outputs[index], "tensor")))
            return FAIL(GEMMD_ERROR_INVALID, "this %s does not use array %d so", lapack_name(call), index);
        call->arrays[index].ld = 1;
        if (array.written)
            TRY(handles_read_new(&job->connection->tensors, &payload->outputs[index], &(uint64_t){0}));
        if (!array.rows)
            continue;
        TRY(array.read ? take_input(job, index, &inputs[index], array) : create_output(job, index, array));
        call->arrays[index].data = host_pointer(job->bindings[index].tensor->address);
        call->arrays[index].ld = job->bindings[index].tensor->shape.matrix.ld;
    }
    return GEMMD_OK;
}

static gemmd_status publish(struct job *job)
{
    const struct lapack_job *payload = payload_of(job);
    if (payload->task.info < 0)
        return FAIL(GEMMD_ERROR_INVALID, "the device's %s refused its argument %d",
                    lapack_name(&payload->task.call), -payload->task.info);
    for (int index = 0; index < GEMMD_LAPACK_ARRAYS && payload->task.info == 0; index++) {
        uint64_t handle;
        if (!lapack_array(&payload->task.call, index).written)
            continue;
        TRY(handles_read_new(&job->connection->tensors, &payload->outputs[index], &handle));
        TRY(handles_add(&job->connection->tensors, handle, job->bindings[index].tensor));
        tensor_hold(job->bindings[index].tensor);
    }
    writer_begin_reply(&job->reply, job->id);
    put_int(&job->reply, "info", payload->task.info);
    return GEMMD_OK;
}

/* ---- Running ---- */

static gemmd_status take_workspace(struct job *job)
{
    struct lapack_job *payload = payload_of(job);
    TRY(user_check(job->connection->user, RESOURCE_DEVICE, payload->task.workspace_bytes));
    TRY(pool_take(payload->task.workspace_bytes, &payload->workspace));
    job_charge(job, RESOURCE_DEVICE, payload->task.workspace_bytes);
    payload->task.workspace = (char *)host_pointer(payload->workspace.address);
    return GEMMD_OK;
}

static void solve_off_loop(uv_work_t *work)
{
    keep_outcome(&solving, solver()->run(work->data));
}

static void on_hang(uv_timer_t *timer)
{
    (void)timer;
    error_format("the GPU hangs in %s", lapack_name(&payload_of(running)->task.call));
    worker_abort();
}

static void run_next(void);

static void on_solved(uv_work_t *work, int status)
{
    (void)status;
    struct job *job = running;
    struct lapack_job *payload = payload_of(job);
    if (solving.status != GEMMD_OK && device->health() != GEMMD_OK)
        worker_abort();
    if (job_check(job, outcome_of(&solving)) && !payload->task.workspace &&
        job_check(job, take_workspace(job))) {
        pool_pause_freeing(true);
        uv_queue_work(worker.loop, work, solve_off_loop, on_solved);
        return;
    }
    uv_timer_stop(&watchdog);
    pool_give(&payload->workspace);
    pool_pause_freeing(false);
    if (job->status == GEMMD_OK)
        job_check(job, publish(job));
    running = NULL;
    job_finish(job);
    run_next();
    worker_wake_jobs();
}

/* Users are served in a circle, by uid, and each user's jobs in their order. */
static void run_next(void)
{
    static uid_t first_uid;
    if (running || TAILQ_EMPTY(&waiting))
        return;
    struct job *job;
    running = TAILQ_FIRST(&waiting);
    TAILQ_FOREACH (job, &waiting, in_queue)
        if (job->connection->user->uid - first_uid < running->connection->user->uid - first_uid)
            running = job;
    first_uid = running->connection->user->uid + 1;
    job_dequeue(running);
    running_since = uv_hrtime();
    if (device->is_gpu && settings()->kernel_seconds)
        uv_timer_start(&watchdog, on_hang,
                       1000 * (uint64_t)(settings()->kernel_seconds + HANG_FACTOR * LAPACK_SECONDS_MAX), 0);
    solving.work.data = &payload_of(running)->task;
    uv_queue_work(worker.loop, &solving.work, solve_off_loop, on_solved);
}

static void leave_if_failed(struct job *job)
{
    if (job->status != GEMMD_OK && job != running)
        job_finish(job);
}

static void start_run(struct job *job)
{
    if (!await_library(job, start_run))
        return;
    job->resume = leave_if_failed;
    job_enqueue(job, &waiting);
    run_next();
}

const struct operation lapack_operations[] = {
    {"lapack_prepare", accept_call, start_prepare, .payload_bytes = sizeof(struct lapack_job)},
    {"lapack", accept_run, start_run, .payload_bytes = sizeof(struct lapack_job)},
    {0}};
