#include "daemon/supervisor/supervisor.h"

#include <malloc.h>
#include <pwd.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cache/upkeep.h"
#include "daemon/common/log.h"
#include "daemon/supervisor/admin/request.h"
#include "daemon/supervisor/connections/listen.h"
#include "daemon/supervisor/devices/discovery.h"
#include "daemon/supervisor/devices/health.h"
#include "daemon/supervisor/devices/workers.h"
#include "proto/count.h"

enum { LINGER_MS = 1000, MAPPED_ALLOCATION_BYTES = 128 << 10 };

static const int signal_numbers[] = {SIGTERM, SIGINT, SIGHUP};
enum { SIGNAL_COUNT = COUNT(signal_numbers) };

struct supervisor {
    struct core core;
    struct prober prober;
    struct builds builds;
    struct devices devices;
    struct discovery discovery;
    struct notifier notifier;
    struct listener listener;
    struct clients clients;
    int argc;
    char **argv;
    uv_signal_t signals[SIGNAL_COUNT];
    uv_timer_t quiet, deadline;
    uint64_t accepted_when_quiet;
    bool draining, lingering;
    int exit_status;
};

static bool workers_remain(const struct supervisor *supervisor)
{
    for (int i = 0; i < supervisor->devices.count; i++)
        if (supervisor->devices.items[i]->worker)
            return true;
    return false;
}

static gemmd_status put_cache_away(struct cache *cache, void *data)
{
    (void)data;
    const gemmd_status status = cache_save(cache, true);
    cache_rest(cache);
    return status;
}

/* The clients go last, since `kctl stop` takes the end of its connection to mean that all is released. */
static void on_cache_put_away(void *owner, void *data, gemmd_status status)
{
    (void)data;
    struct supervisor *supervisor = owner;
    if (status != GEMMD_OK)
        log_warning("the kernels that were kept in memory will be compiled again: %s", error_message());
    clients_close(&supervisor->clients);
    users_forget_idle(&supervisor->core.users);
    log_info("stopped");
}

static void stop_listening(struct supervisor *supervisor)
{
    if (!supervisor->draining)
        listener_close(&supervisor->listener);
    supervisor->draining = true;
    uv_timer_stop(&supervisor->quiet);
}

static void end_now(struct supervisor *supervisor)
{
    static const struct chore_kind ending = {.work = put_cache_away, .done = on_cache_put_away};
    stop_listening(supervisor); /* an interrupt may come in the same turn of the loop as the stop */
    supervisor->core.on_advance = NULL;
    uv_idle_stop(&supervisor->core.advance);
    uv_timer_stop(&supervisor->deadline);
    uv_timer_stop(&supervisor->discovery.retry);
    uv_timer_stop(&supervisor->notifier.watchdog);
    child_abandon(supervisor->prober.probe);
    clients_drop_busy(&supervisor->clients);
    workers_close(&supervisor->devices);
    builds_close(&supervisor->builds);
    if (chore_add(&supervisor->core, &ending, supervisor, NULL, 0) != GEMMD_OK)
        on_cache_put_away(supervisor, NULL, GEMMD_ERROR_NO_MEMORY);
}

static void on_deadline(uv_timer_t *timer)
{
    struct supervisor *supervisor = timer->data;
    if (!supervisor->lingering) {
        log_warning("giving up on the work that is left");
        supervisor->exit_status = 1;
    }
    end_now(supervisor);
}

static void advance_stopping(struct supervisor *supervisor)
{
    if (!supervisor->draining) {
        stop_listening(supervisor);
        uv_timer_start(&supervisor->deadline, on_deadline,
                       (uint64_t)supervisor->core.config.stop_seconds * 1000, 0);
        workers_drain(&supervisor->devices);
    }
    if (workers_remain(supervisor) || clients_busy(&supervisor->clients))
        return;
    if (!clients_unsent_bytes(&supervisor->clients, NULL)) {
        end_now(supervisor);
    } else if (!supervisor->lingering) {
        supervisor->lingering = true;
        uv_timer_start(&supervisor->deadline, on_deadline, LINGER_MS, 0);
    }
}

static bool is_quiet(const struct supervisor *supervisor)
{
    for (int i = 0; i < supervisor->devices.count; i++)
        if (supervisor->devices.items[i]->groups.count)
            return false;
    return LIST_EMPTY(&supervisor->core.users.list) && TAILQ_EMPTY(&supervisor->builds.queue);
}

static void on_quiet(uv_timer_t *timer)
{
    struct supervisor *supervisor = timer->data;
    core_stop(&supervisor->core, "nobody has used the daemon for a while");
}

static void advance_quiet(struct supervisor *supervisor)
{
    const bool visited = supervisor->accepted_when_quiet != supervisor->clients.accepted;
    supervisor->accepted_when_quiet = supervisor->clients.accepted;
    if (!supervisor->core.config.idle_exit_seconds || !is_quiet(supervisor))
        uv_timer_stop(&supervisor->quiet);
    else if (visited || !uv_is_active((uv_handle_t *)&supervisor->quiet))
        uv_timer_start(&supervisor->quiet, on_quiet,
                       (uint64_t)supervisor->core.config.idle_exit_seconds * 1000, 0);
}

static void on_advance(uv_idle_t *idle)
{
    struct supervisor *supervisor = idle->data;
    uv_idle_stop(idle);
    discovery_advance(&supervisor->discovery);
    /* Workers come before clients: a worker announces a tensor before the reply that makes a client look for
     * it. */
    workers_advance(&supervisor->devices);
    clients_advance(&supervisor->clients);
    workers_follow_demand(&supervisor->devices);
    builds_advance(&supervisor->builds);
    users_forget_idle(&supervisor->core.users);
    notifier_advance(&supervisor->notifier, &supervisor->devices);
    if (supervisor->core.stopping)
        advance_stopping(supervisor);
    else
        advance_quiet(supervisor);
}

/* Opens the cache and looks for devices. */
static gemmd_status configure(struct supervisor *supervisor)
{
    struct core *core = &supervisor->core;
    const struct config *config = &core->config;
    TRY(selection_parse(config->devices, &supervisor->devices.selection));
    TRY(arch_list_parse(config->arch, &supervisor->devices.arch));
    TRY(chores_open_cache(core));
    if (core->configured)
        discovery_start(&supervisor->discovery);
    return GEMMD_OK;
}

static void note_mistake(struct supervisor *supervisor)
{
    struct devices *devices = &supervisor->devices;
    snprintf(devices->problem, sizeof devices->problem,
             "the daemon's settings have a mistake: %.800s; correct it, and run `systemctl reload gemmd`",
             error_message());
    devices->known = true;
    log_error("%s", devices->problem);
    core_changed(&supervisor->core);
}

static void keep_until_restart(const char *key, char *fresh, const char *running)
{
    if (strcmp(fresh, running) != 0)
        log_warning("the new value of %s needs a restart", key);
    memcpy(fresh, running, CONFIG_TEXT_MAX);
}

static void note_if_worker_must_restart(const char *key, int64_t fresh, int64_t running)
{
    if (fresh != running)
        log_warning("the new value of %s needs a restart to reach the workers that are running", key);
}

static gemmd_status set_cache_limit(struct cache *cache, void *bytes)
{
    cache_set_limit(cache, *(const int64_t *)bytes);
    return GEMMD_OK;
}

static void apply_changes(struct supervisor *supervisor, struct config *fresh)
{
    static const struct chore_kind limiting = {.work = set_cache_limit};
    struct config *running = &supervisor->core.config;
    keep_until_restart("cache", fresh->cache, running->cache);
    keep_until_restart("devices", fresh->devices, running->devices);
    keep_until_restart("arch", fresh->arch, running->arch);
    keep_until_restart("nvrtc", fresh->nvrtc, running->nvrtc);
    note_if_worker_must_restart("staging_bytes", fresh->worker.staging_bytes, running->worker.staging_bytes);
    note_if_worker_must_restart("streams", fresh->worker.streams, running->worker.streams);
    note_if_worker_must_restart("cpu_threads", fresh->worker.cpu_threads, running->worker.cpu_threads);
    *running = *fresh;
    if (chore_add(&supervisor->core, &limiting, NULL, &running->cache_bytes, sizeof running->cache_bytes) !=
        GEMMD_OK)
        log_warning("cache_bytes stays as it was: %s", error_message());
    if (!running->warm)
        builds_cancel_warming(&supervisor->builds);
    workers_reload(&supervisor->devices);
    if (health_of(&supervisor->devices) != HEALTH_READY)
        prober_request(&supervisor->prober, false);
}

static void reload(struct supervisor *supervisor)
{
    struct core *core = &supervisor->core;
    struct config fresh;
    enum config_action action;
    if (config_load(supervisor->argc, supervisor->argv, &fresh, &action) != GEMMD_OK ||
        config_check(&fresh) != GEMMD_OK) {
        log_error("not reloaded: %s", error_message());
        if (!core->configured)
            note_mistake(supervisor);
        return;
    }
    listener_apply(&supervisor->listener, &fresh);
    log_set_level((enum log_level)fresh.log_level);
    if (core->configured) {
        apply_changes(supervisor, &fresh);
    } else {
        core->config = fresh;
        core->configured = true;
        if (configure(supervisor) != GEMMD_OK)
            core_stop(core, error_message());
    }
    uv_timer_stop(&supervisor->quiet);
    core_changed(core);
    log_info("reloaded the settings");
}

static void on_signal(uv_signal_t *signal, int number)
{
    struct supervisor *supervisor = signal->data;
    if (!supervisor->core.on_advance)
        return;
    if (number == SIGHUP && !supervisor->core.stopping)
        reload(supervisor);
    else if (supervisor->core.stopping && number == SIGINT)
        on_deadline(&supervisor->deadline);
    else if (number != SIGHUP)
        core_stop(&supervisor->core, strsignal(number));
}

static gemmd_status start_loop(struct supervisor *supervisor)
{
    uv_loop_t *loop = &supervisor->core.loop;
    int error = uv_loop_init(loop);
    for (int i = 0; i < SIGNAL_COUNT && !error; i++) {
        uv_signal_t *signal = &supervisor->signals[i];
        if (!(error = uv_signal_init(loop, signal)))
            error = uv_signal_start(signal, on_signal, signal_numbers[i]);
        signal->data = supervisor;
        uv_unref((uv_handle_t *)signal);
    }
    if (error)
        return FAIL(GEMMD_ERROR_SYSTEM, "cannot start the event loop: %s", uv_strerror(error));
    uv_idle_init(loop, &supervisor->core.advance);
    uv_timer_init(loop, &supervisor->core.cache_timer);
    uv_unref((uv_handle_t *)&supervisor->core.cache_timer);
    supervisor->core.cache_timer.data = &supervisor->core;
    uv_timer_init(loop, &supervisor->discovery.retry);
    supervisor->discovery.retry.data = &supervisor->prober;
    uv_timer_init(loop, &supervisor->quiet);
    uv_timer_init(loop, &supervisor->deadline);
    supervisor->core.advance.data = supervisor->quiet.data = supervisor->deadline.data = supervisor;
    return GEMMD_OK;
}

static gemmd_status start(struct supervisor *supervisor)
{
    struct core *core = &supervisor->core;
    const struct passwd *service = getpwnam("gemmd");
    core->trusted[1] = service ? service->pw_uid : 0;
    core->trusted[2] = geteuid();
    core->on_advance = on_advance;
    supervisor->prober.core = core;
    supervisor->discovery.devices = &supervisor->devices;
    supervisor->builds = (struct builds){.core = core, .prober = &supervisor->prober};
    supervisor->devices =
        (struct devices){.core = core, .prober = &supervisor->prober, .builds = &supervisor->builds};
    supervisor->clients =
        (struct clients){.core = core, .devices = &supervisor->devices, .serve = admin_serve};
    TAILQ_INIT(&core->chores);
    TAILQ_INIT(&supervisor->clients.list);
    TAILQ_INIT(&supervisor->builds.queue);
    TRY(start_loop(supervisor));
    if (!core->configured)
        note_mistake(supervisor);
    supervisor->listener = (struct listener){.accepted = clients_accept, .owner = &supervisor->clients};
    TRY(listener_open(&supervisor->listener, &core->loop, &core->config));
    const gemmd_status status = configure(supervisor);
    if (status != GEMMD_OK) {
        listener_close(&supervisor->listener);
        return status;
    }
    log_info("version " GEMMD_VERSION ", listening on %s", core->config.socket);
    core->started_ms = uv_now(&core->loop);
    notifier_open(&supervisor->notifier, &core->loop);
    core_changed(core);
    return GEMMD_OK;
}

int supervisor_run(const struct config *config, int argc, char **argv)
{
    static struct supervisor supervisor;
    if ((supervisor.core.configured = config != NULL))
        supervisor.core.config = *config;
    else
        settings_defaults(&supervisor.core.config);
    supervisor.argc = argc;
    supervisor.argv = argv;
    log_set_level((enum log_level)supervisor.core.config.log_level);
    /* Left to itself, glibc raises this after the first large reply, and then keeps such memory. */
    mallopt(M_MMAP_THRESHOLD, MAPPED_ALLOCATION_BYTES);
    mallopt(M_ARENA_MAX, 1); /* or each thread that runs a chore would keep memory of its own */
    if (start(&supervisor) != GEMMD_OK) {
        log_error("%s", error_message());
        return 1;
    }
    uv_run(&supervisor.core.loop, UV_RUN_DEFAULT);
    cache_close(supervisor.core.cache);
    return supervisor.exit_status;
}
