#include "daemon/supervisor/devices/workers.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/common/log.h"
#include "daemon/supervisor/devices/claims.h"
#include "daemon/supervisor/devices/worker_link.h"

enum {
    PING_MS = 1000,
    LATE_SECONDS = 2,
    EXIT_GRACE_MS = 700, /* for a worker that has given up, to send its last answers and free the GPU */
    RELEASE_GRACE_MS = 5000,
    EXCLUSIVE_RELEASE_MS = 200,
    BACKOFF_FIRST_MS = 50,
    BACKOFF_MOST_MS = 30000,
    SHORT_LIFE_MS = 1000,
    FAILED_STARTS_TO_REFUSE = 3
};

static void start_worker(struct device *device);

static void set_state(struct device *device, enum device_state state, const char *problem)
{
    device->state = state;
    if (problem)
        snprintf(device->problem, sizeof device->problem, "%s: %s", device->identity.label, problem);
    core_changed(device->core);
}

static void send_bare(struct device *device, enum link_kind kind)
{
    link_send(device->link, &(struct link_message){.kind = kind}, LINK_NO_TAIL);
}

/* The end of a worker. */

static void count_connections(struct device *device, struct user *user, int change)
{
    user->on_device[device->slot] += change;
    user->connections += change;
    device->connections += change;
}

static void forget_worker(struct device *device)
{
    child_abandon(device->worker);
    peer_close(device->link);
    device->worker = NULL;
    device->link = NULL;
    uv_timer_stop(&device->timer);
    uv_timer_stop(&device->release);
    builds_cancel(device->all->builds, device);
    struct user *user;
    LIST_FOREACH (user, &device->core->users.list, next)
        count_connections(device, user, -user->on_device[device->slot]);
    tensor_names_clear(&device->tensors);
    claims_forget(device);
    device->statistics = (struct statistics){0};
    core_changed(device->core);
}

static void on_restart(uv_timer_t *timer)
{
    struct device *device = timer->data;
    device->restarts++;
    start_worker(device);
}

static uint64_t backoff_ms(const struct device *device)
{
    if (device->was_ready)
        return uv_now(&device->core->loop) - device->started_ms < SHORT_LIFE_MS ? BACKOFF_FIRST_MS : 0;
    const uint64_t delay = (uint64_t)BACKOFF_FIRST_MS << MIN(device->failed_starts, 16);
    return MIN(delay, BACKOFF_MOST_MS);
}

/* `why` is NULL where the worker has said why itself. */
static void replace_worker(struct device *device, const char *why)
{
    if (device->state == DEVICE_IDLE) {
        forget_worker(device);
        return;
    }
    device->failed_starts = device->was_ready ? 0 : device->failed_starts + 1;
    const bool hopeless = device->failed_starts >= FAILED_STARTS_TO_REFUSE;
    set_state(device, hopeless ? DEVICE_UNUSABLE : DEVICE_RESTARTING, why);
    if (!device->core->stopping)
        log_error("%s%s", device->problem, device->tensors.count ? "; its named tensors are lost" : "");
    forget_worker(device);
    if (device->core->stopping)
        return;
    uv_timer_start(&device->timer, on_restart, backoff_ms(device), 0);
    if (device->failed_starts == FAILED_STARTS_TO_REFUSE && !device->identity.cpu)
        prober_request(device->all->prober, false); /* the driver may have been changed */
}

static void on_slow_exit(uv_timer_t *timer)
{
    replace_worker(timer->data, NULL);
}

static void await_exit(struct device *device, const char *why)
{
    set_state(device, device->state == DEVICE_UNUSABLE ? DEVICE_UNUSABLE : DEVICE_RESTARTING, why);
    uv_timer_start(&device->timer, on_slow_exit, EXIT_GRACE_MS, 0);
}

static void on_link_ended(void *owner, gemmd_status why)
{
    struct device *device = owner;
    peer_close(device->link);
    device->link = NULL;
    builds_cancel(device->all->builds, device);
    if (device->leaving || device->state == DEVICE_IDLE)
        return;
    await_exit(device, why == GEMMD_ERROR_DISCONNECTED ? "its worker went away" : error_message());
    if (device->core->stopping)
        uv_timer_stop(&device->timer);
}

static void on_worker_ended(void *owner, const struct child_end *end)
{
    struct device *device = owner;
    device->worker = NULL;
    if (device->link)
        peer_poll(device->link);
    char why[128];
    snprintf(why, sizeof why, "its worker %s", end->how);
    if (device->core->stopping && end->violent)
        log_error("%s: %s", device->identity.label, why);
    replace_worker(device, device->leaving ? NULL : why);
}

/* A worker's life. */

static void ping(struct device *device)
{
    device->pinged = true;
    device->pinged_round = device->all->report_round;
    send_bare(device, LINK_PING);
}

/* Silence is counted in ticks, not by the clock, so that a suspended machine does not look like a hang. */
static void on_tick(uv_timer_t *timer)
{
    struct device *device = timer->data;
    if (!device->pinged) {
        if (device->connections)
            ping(device);
        else
            uv_timer_stop(timer);
        return;
    }
    const int seconds = ++device->silent_seconds;
    error_format("its worker has not answered for %d s", seconds);
    if (seconds > device->core->config.hang_seconds)
        replace_worker(device, error_message());
    else if (seconds >= LATE_SECONDS)
        set_state(device, DEVICE_UNRESPONSIVE, error_message());
}

static void start_ticking(struct device *device)
{
    if (!uv_is_active((uv_handle_t *)&device->timer))
        uv_timer_start(&device->timer, on_tick, PING_MS, PING_MS);
}

static void take_report(struct device *device, struct link_tail tail)
{
    if (tail.size == sizeof device->statistics)
        memcpy(&device->statistics, tail.bytes, tail.size);
    device->pinged = false;
    device->silent_seconds = 0;
    device->reported_round = device->pinged_round;
    if (device->state == DEVICE_UNRESPONSIVE)
        set_state(device, DEVICE_READY, NULL);
}

static void become_ready(struct device *device, const struct gpu *gpu)
{
    uv_timer_stop(&device->timer);
    device->gpu = *gpu;
    device->was_ready = true;
    set_state(device, DEVICE_READY, NULL);
    log_info("%s is ready: %s, worker %d", device->identity.label, device->name,
             device->worker ? child_pid(device->worker) : 0);
}

static void take_failure(struct device *device, struct link_tail tail)
{
    error_format("%.*s", (int)tail.size, tail.size ? (const char *)tail.bytes : "");
    device->leaving = true;
    await_exit(device, error_message());
}

static void take_closed(struct device *device, const struct link_connection *connection)
{
    struct user *user = users_get(&device->core->users, connection->uid);
    if (user && user->on_device[device->slot])
        count_connections(device, user, -1);
    if (device->worker)
        child_close_kept(device->worker, connection->kept);
}

static void on_link_message(void *owner, const msgpack_object *frame)
{
    struct device *device = owner;
    struct link_message message;
    struct link_tail tail;
    const gemmd_status status = link_parse(frame, &message, &tail);
    if (status != GEMMD_OK)
        peer_fail(device->link, status);
    else if (device->state == DEVICE_IDLE)
        return;
    else if (message.kind == LINK_READY && !device->leaving)
        become_ready(device, &message.ready);
    else if (message.kind == LINK_FAILED)
        take_failure(device, tail);
    else if (message.kind == LINK_CUBIN_WANTED)
        worker_link_cubin(device, &message.wanted);
    else if (message.kind == LINK_CLOSED)
        take_closed(device, &message.connection);
    else if (message.kind == LINK_TENSOR_ADDED)
        tensor_names_add(&device->tensors, message.tensor.uid, message.tensor.name, message.tensor.shared);
    else if (message.kind == LINK_TENSOR_REMOVED)
        tensor_names_remove(&device->tensors, message.tensor.uid, message.tensor.name);
    else if (message.kind == LINK_CLAIM)
        claims_receive(device, &message.claim);
    else if (message.kind == LINK_UNCLAIM)
        claims_give_up(device, &message.claim);
    else if (message.kind == LINK_REPORT)
        take_report(device, tail);
    core_changed(device->core);
}

static void on_link_drained(void *owner)
{
    const struct device *device = owner;
    core_changed(device->core);
}

gemmd_status device_hand_over(struct device *device, int socket, struct user *user,
                              struct link_connection connection)
{
    if ((connection.kept = child_keep(device->worker, socket)) < 0)
        return FAIL(GEMMD_ERROR_SYSTEM, "the daemon cannot take another connection: %s", strerror(errno));
    const gemmd_status status = wire_attach(peer_wire(device->link), socket);
    if (status != GEMMD_OK) {
        child_close_kept(device->worker, connection.kept);
        return status;
    }
    link_send(device->link, &(struct link_message){.kind = LINK_CONNECTION, .connection = connection},
              LINK_NO_TAIL);
    uv_timer_stop(&device->release);
    count_connections(device, user, 1);
    start_ticking(device);
    return GEMMD_OK;
}

/* The start of a worker. */

static gemmd_status spawn_worker(struct device *device)
{
    static const struct peer_events events = {
        .message = on_link_message, .drained = on_link_drained, .ended = on_link_ended};
    uv_loop_t *loop = &device->core->loop;
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return FAIL(GEMMD_ERROR_SYSTEM, "cannot make a link to a worker: %s", strerror(errno));
    char *argv[] = {"gemmd", WORKER_ROLE, device->identity.label, NULL};
    const struct child_task task = {.argv = argv, .link = ends[1], .ended = on_worker_ended, .owner = device};
    gemmd_status status = peer_open(loop, ends[0], &events, device, &device->link);
    if (status == GEMMD_OK)
        status = child_start(loop, &task, &device->worker);
    close(ends[1]);
    return status;
}

static void on_slow_start(uv_timer_t *timer)
{
    struct device *device = timer->data;
    error_format("its worker was not ready after %" PRId64 " s", device->core->config.start_seconds);
    replace_worker(device, error_message());
}

static void start_worker(struct device *device)
{
    device->was_ready = device->leaving = device->pinged = false;
    device->has_tunings = device->identity.cpu;
    device->silent_seconds = 0;
    device->started_ms = uv_now(&device->core->loop);
    if (spawn_worker(device) != GEMMD_OK) {
        replace_worker(device, error_message());
        return;
    }
    worker_link_setup(device);
    worker_link_tunings(device);
    uv_timer_start(&device->timer, on_slow_start, (uint64_t)device->core->config.start_seconds * 1000, 0);
}

/* The next worker starts only after this one has exited, since the GPU may admit one process at a time. */
static void on_unused(uv_timer_t *timer)
{
    struct device *device = timer->data;
    if (device->state != DEVICE_READY || device->core->stopping)
        return;
    log_info("%s is not in use, and is let go", device->identity.label);
    set_state(device, DEVICE_IDLE, NULL);
    send_bare(device, LINK_DRAIN);
    uv_timer_start(&device->timer, on_slow_exit, RELEASE_GRACE_MS, 0);
}

static void follow_demand(struct device *device)
{
    const bool wanted =
        !device_is_on_demand(device) || device->awaited || device->connections || device->groups.count;
    if (wanted && device->state == DEVICE_IDLE && !device->worker) {
        set_state(device, DEVICE_STARTING, NULL);
        start_worker(device);
    }
    if (wanted || device->state != DEVICE_READY)
        uv_timer_stop(&device->release);
    else if (!uv_is_active((uv_handle_t *)&device->release))
        uv_timer_start(&device->release, on_unused,
                       device->exclusive ? EXCLUSIVE_RELEASE_MS
                                         : (uint64_t)device->core->config.release_seconds * 1000,
                       0);
}

static void change_toolchain(struct device *device, const struct toolchain *toolchain)
{
    const bool same_plans = target_equal(toolchain->target, device->toolchain.target) &&
                            toolchain->features == device->toolchain.features;
    const bool same_code = device->enabled && compiler_same_key(toolchain, &device->toolchain);
    device->toolchain = *toolchain;
    device->target = target_name(toolchain->target);
    if (same_code)
        return;
    log_info("%s: %s", device->identity.label, toolchain->reason);
    device->warmed = WARMED_NOTHING;
    if (device->worker && !same_plans)
        replace_worker(device, "its compiler was replaced by one that builds other kernels");
    else if (device->link)
        worker_link_tunings(device);
}

void device_enable(struct device *device, const struct toolchain *toolchain)
{
    if (toolchain)
        change_toolchain(device, toolchain);
    if (device->enabled || device->core->stopping)
        return;
    device->enabled = true;
    set_state(device, DEVICE_IDLE, NULL);
    follow_demand(device);
}

void device_disable(struct device *device, const char *why)
{
    if (device->enabled) {
        log_warning("%s goes on with the kernels that are cached: %s", device->identity.label, why);
        return;
    }
    if (!strstr(device->problem, why))
        log_error("%s (%s) is unusable: %s", device->identity.label, device->name, why);
    set_state(device, DEVICE_UNUSABLE, why);
}

/* All devices. */

void workers_advance(struct devices *devices)
{
    for (int i = 0; i < devices->count; i++) {
        struct device *device = devices->items[i];
        if (device->link)
            peer_poll(device->link);
        if (device_is_serving(device) && !device->pinged && device->reported_round < devices->report_round) {
            ping(device);
            start_ticking(device);
        }
        worker_link_warm_kernels(device);
    }
    claims_advance(devices);
}

void workers_follow_demand(struct devices *devices)
{
    for (int i = 0; i < devices->count && !devices->core->stopping; i++)
        follow_demand(devices->items[i]);
}

void workers_reload(struct devices *devices)
{
    for (int i = 0; i < devices->count; i++) {
        struct device *device = devices->items[i];
        uv_timer_stop(&device->release);
        device->warmed = devices->core->config.warm ? device->warmed : WARMED_NOTHING;
        if (device->link)
            worker_link_settings(device);
    }
}

void workers_drain(struct devices *devices)
{
    for (int i = 0; i < devices->count; i++) {
        struct device *device = devices->items[i];
        if (device_is_serving(device))
            send_bare(device, LINK_DRAIN);
        else
            forget_worker(device);
    }
}

void workers_close(struct devices *devices)
{
    for (int i = 0; i < devices->count; i++)
        forget_worker(devices->items[i]);
}
