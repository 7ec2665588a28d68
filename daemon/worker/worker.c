/* A worker's life: setting up, talking to the supervisor, polling and sleeping, and leaving.
 *
 * One libuv loop does everything. Sockets wake it as usual, but CUDA events and mailboxes have no descriptor,
 * so on_poll asks them on every turn of the loop for as long as something is likely to happen. The worker
 * leaves by _exit, because the driver and OpenBLAS have threads that an exit handler might wait on for ever.
 */
#include <poll.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "daemon/common/log.h"
#include "daemon/worker/device/cuda/kernels.h"
#include "daemon/worker/device/cuda/plan_cache.h"
#include "daemon/worker/device/pool.h"
#include "daemon/worker/device/streams.h"
#include "daemon/worker/device/tunings.h"
#include "daemon/worker/job/memory_turns.h"
#include "daemon/worker/memory/claims.h"
#include "daemon/worker/ops/gemm/small.h"
#include "daemon/worker/session/session.h"

enum {
    GPU_SPIN_NANOSECONDS =
        1000000, /* longer than a panel takes, so that a pipeline's stages follow at once */
    NAP_NANOSECONDS_MAX = 1000000
};

static int64_t device_total;
static bool ready;

/* Sleeps until a socket is ready, or for a small part of the time waited so far. Asking the driver for a
 * wake-up instead would cost every small product 20 microseconds. */
static void nap(uint64_t waited)
{
    const struct timespec time = {.tv_nsec = (long)MIN(waited / 16, NAP_NANOSECONDS_MAX)};
    ppoll(&(struct pollfd){.fd = uv_backend_fd(worker.loop), .events = POLLIN}, 1, &time, NULL);
}

static void try_to_get_ready(void)
{
    const gemmd_status status = device->describe(&worker.setup.gpu);
    if (status == STATUS_PENDING)
        return;
    if (status != GEMMD_OK)
        worker_abort();
    ready = true;
    link_send(worker.link, &(struct link_message){.kind = LINK_READY, .ready = worker.setup.gpu},
              LINK_NO_TAIL);
}

static void on_poll(uv_idle_t *handle)
{
    const bool boxes_open = mailboxes_poll(session_take_posted);
    small_overlap();
    streams_poll();
    if (worker.wake_jobs) {
        worker.wake_jobs = false;
        if (!ready)
            try_to_get_ready();
        jobs_resume_parked();
        memory_turns_grant();
    }
    if (worker.draining && !sessions_open())
        _exit(EXIT_SUCCESS);

    const uint64_t quiet = uv_hrtime() - worker.active_at;
    if (quiet <= (uint64_t)settings()->poll_microseconds * 1000 || worker.wake_jobs || boxes_open)
        return;
    if (!streams_busy())
        uv_idle_stop(handle);
    else if (!device->is_gpu || quiet > GPU_SPIN_NANOSECONDS)
        nap(quiet);
}

static void on_trim(uv_timer_t *timer)
{
    const uint64_t age = (uint64_t)settings()->trim_seconds * NANOSECONDS;
    const bool workspaces = streams_trim(age);
    const bool pooled = pool_trim(age);
    const bool waiting = jobs_are_parked() || memory_turns_waiting();
    if (waiting)
        worker_wake_jobs();
    if (!streams_busy() && !pool_freeing_is_paused())
        plan_cache_shed();
    if (!workspaces && !pooled && !waiting)
        uv_timer_stop(timer);
}

static void apply_settings(const struct link_settings *given)
{
    worker.setup.settings = *given;
    worker.memory_bytes = device_total / 100 * settings()->memory_percent;
    log_set_level((enum log_level)given->log_level);
}

static void set_up(const struct link_setup *setup)
{
    worker.setup = *setup;
    log_open(setup->label, (enum log_level)setup->settings.log_level);
    device = setup->cpu ? &cpu_device : &cuda_device;
    const int small_streams = (int)MAX(1, MIN(settings()->streams, SMALL_STREAMS_MAX));
    streams_open(STREAM_SMALL + small_streams);
    if (device->open(setup, STREAM_SMALL + small_streams, &device_total) != GEMMD_OK ||
        (!worker.plans_only && small_open(small_streams) != GEMMD_OK))
        worker_abort();
    worker.statistics.memory_total_bytes = (uint64_t)device_total;
    apply_settings(&setup->settings);
    try_to_get_ready();
}

static void on_link_message(void *owner, const msgpack_object *frame)
{
    (void)owner;
    struct link_message message;
    struct link_tail tail;
    if (link_parse(frame, &message, &tail) != GEMMD_OK)
        worker_abort();
    switch (message.kind) {
    case LINK_SETUP:
        set_up(&message.setup);
        break;
    case LINK_RELOAD:
        apply_settings(&message.settings);
        sessions_reconsider();
        worker_wake_jobs();
        break;
    case LINK_TUNING:
        tunings_put(&message.tuning);
        break;
    case LINK_TUNINGS_BEGIN:
        tunings_begin_anew();
        break;
    case LINK_TUNINGS_END:
        tunings_replace();
        break;
    case LINK_CONNECTION:
        /* A core would hold that user's operands, and a piped handler ignores RLIMIT_CORE. */
        if (message.connection.uid != geteuid())
            prctl(PR_SET_DUMPABLE, 0);
        session_open(&message.connection, wire_take_descriptor(peer_wire(worker.link)));
        break;
    case LINK_CUBIN:
        kernels_receive(&message.cubin, tail);
        break;
    case LINK_CLAIMED:
        claims_answered(&message.claim);
        break;
    case LINK_PING:
        link_send(worker.link, &(struct link_message){.kind = LINK_REPORT},
                  (struct link_tail){&worker.statistics, sizeof worker.statistics});
        break;
    case LINK_DRAIN:
        worker.draining = true;
        sessions_reconsider();
        worker_poll_soon();
        break;
    default:
        log_warning("ignored a message of kind %d from the supervisor", message.kind);
    }
}

static void on_link_ended(void *owner, gemmd_status why)
{
    (void)owner;
    _exit(why == GEMMD_ERROR_DISCONNECTED ? EXIT_SUCCESS : EXIT_FAILURE);
}

int worker_main(void)
{
    static const struct worker_events loop_events = {on_poll, on_trim, sessions_fail};
    static const struct peer_events link_events = {.message = on_link_message, .ended = on_link_ended};
    if (worker_open_loop(&loop_events) == GEMMD_OK &&
        peer_open(worker.loop, LINK_FD, &link_events, NULL, &worker.link) == GEMMD_OK)
        uv_run(worker.loop, UV_RUN_DEFAULT);
    else
        log_error("%s", error_message());
    return EXIT_FAILURE;
}
