#include "client/lib/client.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "client/lib/crew.h"
#include "proto/count.h"

/* Every client, so that a forked child can let go of what is its parent's. */
static LIST_HEAD(, gemmd_client) clients;
static pthread_mutex_t clients_lock = PTHREAD_MUTEX_INITIALIZER;

void client_lock(gemmd_client *client)
{
    pthread_mutex_lock(&client->lock);
}

void client_unlock(gemmd_client *client)
{
    descriptor_update(client);
    pthread_mutex_unlock(&client->lock);
}

uint64_t connection_number(void)
{
    static _Atomic uint64_t last;
    return ++last;
}

void client_adopt(gemmd_client *client, const struct channel *channel)
{
    client->channel = *channel;
    client->connection = connection_number();
    client->started_daemon |= channel->started_daemon;
    client->bytes_written = 0;
    staging_reset(client);
}

gemmd_status client_connect(gemmd_client *client)
{
    if (client->connection)
        return GEMMD_OK;
    if (client->wake < 0 && (client->wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
        return FAIL(GEMMD_ERROR_SYSTEM, "cannot make an eventfd: %s", strerror(errno));
    struct channel channel;
    TRY(channel_open(&channel, &client->options, false));
    client_adopt(client, &channel);
    return GEMMD_OK;
}

/* The staging region and the mailbox go too: the old worker may yet write to them. */
void client_disconnect(gemmd_client *client)
{
    client->connection = 0;
    descriptor_update(client);
    channel_close(&client->channel);
    staging_reset(client);
    posting_reset(client);
    if (client->adding.id)
        region_release(client, client->adding.region);
    client->adding.id = 0;
}

static void init_locks(gemmd_client *client)
{
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&client->changed, &monotonic);
    pthread_condattr_destroy(&monotonic);
    pthread_mutex_init(&client->lock, NULL);
    pthread_mutex_init(&client->planner_lock, NULL);
}

static void close_descriptors(gemmd_client *client)
{
    int *const descriptors[] = {&client->wake, &client->epoll, &client->ready};
    for (size_t i = 0; i < COUNT(descriptors); i++) {
        if (*descriptors[i] >= 0)
            close(*descriptors[i]);
        *descriptors[i] = -1;
    }
    client->watched = 0;
    client->is_ready = false;
}

/* ---- Forks ---- */

static void before_fork(void)
{
    pthread_mutex_lock(&clients_lock);
    for (gemmd_client *client = LIST_FIRST(&clients); client; client = LIST_NEXT(client, link))
        pthread_mutex_lock(&client->lock);
}

static void after_fork_in_parent(void)
{
    for (gemmd_client *client = LIST_FIRST(&clients); client; client = LIST_NEXT(client, link))
        pthread_mutex_unlock(&client->lock);
    pthread_mutex_unlock(&clients_lock);
}

static void leave_parent(gemmd_client *client)
{
    init_locks(client);
    client->sleeping = false;
    close_descriptors(client);
    client_disconnect(client);
    while (!TAILQ_EMPTY(&client->queue))
        request_end(TAILQ_FIRST(&client->queue),
                    FAIL(GEMMD_ERROR_DISCONNECTED, "the request is the parent process's"));
    for (gemmd_request *request = TAILQ_FIRST(&client->ended), *next; request; request = next) {
        next = TAILQ_NEXT(request, link);
        if (request->blocking) /* its thread is not here */
            request_free(request);
    }
    for (struct region *region = LIST_FIRST(&client->regions); region; region = LIST_NEXT(region, link))
        region_make_private(region);
    /* Another thread may have been using the planner's buffers, so they are not freed. */
    if (client->planner_connection)
        close(client->planner.wire.socket);
    client->planner_connection = 0;
}

static void after_fork_in_child(void)
{
    crew_forget();
    for (gemmd_client *client = LIST_FIRST(&clients); client; client = LIST_NEXT(client, link))
        leave_parent(client);
    pthread_mutex_init(&clients_lock, NULL);
}

static void watch_forks(void)
{
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

/* ---- Opening and closing ---- */

static bool duplicate(const char **copy, const char *text)
{
    *copy = text ? strdup(text) : NULL;
    return *copy || !text;
}

static bool keep_options(gemmd_options *kept, const gemmd_options *given)
{
    *kept = GEMMD_OPTIONS_INIT;
    kept->flags = given->flags;
    kept->timeout_ms = given->timeout_ms;
    size_t count = 0;
    while (given->daemon_arguments && given->daemon_arguments[count])
        count++;
    const char **arguments = calloc(count + 1, sizeof *arguments);
    kept->daemon_arguments = arguments;
    bool kept_all = arguments != NULL;
    for (size_t i = 0; i < count && kept_all; i++)
        kept_all = duplicate(&arguments[i], given->daemon_arguments[i]);
    return kept_all && duplicate(&kept->socket, given->socket) && duplicate(&kept->device, given->device) &&
           duplicate(&kept->tensor, given->tensor) && duplicate(&kept->daemon, given->daemon);
}

static void free_options(gemmd_options *options)
{
    for (const char *const *argument = options->daemon_arguments; argument && *argument; argument++)
        free((void *)*argument);
    free((void *)options->daemon_arguments);
    free((void *)options->socket);
    free((void *)options->device);
    free((void *)options->tensor);
    free((void *)options->daemon);
}

gemmd_client *client_new(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    gemmd_client *client = calloc(1, sizeof *client);
    if (!client)
        return NULL;
    init_locks(client);
    client->wake = client->epoll = client->ready = client->channel.wire.socket = -1;
    TAILQ_INIT(&client->queue);
    TAILQ_INIT(&client->ended);
    TAILQ_INIT(&client->spare);
    pthread_mutex_lock(&clients_lock);
    LIST_INSERT_HEAD(&clients, client, link);
    pthread_mutex_unlock(&clients_lock);
    return client;
}

gemmd_status gemmd_connect(const gemmd_options *options, gemmd_client **client)
{
    REQUIRE(client);
    *client = NULL;
    gemmd_options given = GEMMD_OPTIONS_INIT;
    if (options)
        TRY(struct_take(&given, sizeof given, options, SIZE_THROUGH(gemmd_options, timeout_ms),
                        "gemmd_options"));
    if (given.flags & ~(uint32_t)GEMMD_AUTOSTART)
        return FAIL(GEMMD_ERROR_UNSUPPORTED, "unknown flags 0x%x in the gemmd_options", given.flags);
    gemmd_client *fresh = client_new();
    if (!fresh || !keep_options(&fresh->options, &given)) {
        gemmd_close(fresh);
        return FAIL(GEMMD_ERROR_NO_MEMORY, "out of memory for a client");
    }
    client_lock(fresh);
    const gemmd_status status = client_connect(fresh);
    client_unlock(fresh);
    if (status == GEMMD_OK)
        *client = fresh;
    else
        gemmd_close(fresh);
    return status;
}

static void free_requests(struct request_list *list)
{
    for (gemmd_request *request = TAILQ_FIRST(list), *next; request; request = next) {
        next = TAILQ_NEXT(request, link);
        free(request->held_d);
        free(request);
    }
}

void gemmd_close(gemmd_client *client)
{
    if (!client)
        return;
    pthread_mutex_lock(&clients_lock);
    LIST_REMOVE(client, link);
    close_descriptors(client);
    channel_close(&client->channel);
    if (client->planner_connection)
        channel_close(&client->planner);
    while (!LIST_EMPTY(&client->regions))
        region_destroy(client, LIST_FIRST(&client->regions));
    pthread_mutex_unlock(&clients_lock);
    free_requests(&client->queue);
    free_requests(&client->ended);
    free_requests(&client->spare);
    for (gemmd_tensor *tensor = LIST_FIRST(&client->tensors), *next; tensor; tensor = next) {
        next = LIST_NEXT(tensor, link);
        free(tensor);
    }
    free_options(&client->options);
    free(client);
}

gemmd_status gemmd_describe(gemmd_client *client, gemmd_connection_info *info)
{
    REQUIRE(client);
    TRY(struct_check(info, SIZE_THROUGH(gemmd_connection_info, started_daemon), "gemmd_connection_info"));
    gemmd_connection_info ours = GEMMD_CONNECTION_INFO_INIT;
    client_lock(client);
    const gemmd_status status = client_connect(client);
    const struct welcome *welcome = &client->channel.welcome;
    snprintf(ours.socket, sizeof ours.socket, "%s", client->channel.address.sun_path);
    snprintf(ours.device, sizeof ours.device, "%s", welcome->device);
    snprintf(ours.name, sizeof ours.name, "%s", welcome->name);
    snprintf(ours.uuid, sizeof ours.uuid, "%s", welcome->uuid);
    ours.is_gpu = welcome->gpu;
    ours.started_daemon = client->started_daemon;
    client_unlock(client);
    if (status == GEMMD_OK)
        struct_give(info, &ours, sizeof ours);
    return status;
}
