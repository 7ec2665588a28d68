/* Waiting for requests: in the library, or in the application's own event loop. */
#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <unistd.h>

#include "client/lib/client.h"

enum {
    POLL_US = 500,
    YIELD_PAUSE_FACTOR = 100, /* so that slow yields take a hundredth of the time */
    YIELD_PAUSE_US_MAX = 1000000,
    POLL_CORES_MIN = 2 /* on one, polling only takes time from the worker */
};

void sleeper_wake(gemmd_client *client)
{
    if (client->sleeping)
        eventfd_write(client->wake, 1);
}

static bool has_cores_to_poll(void)
{
    static _Atomic int cores;
    if (cores == 0)
        cores = usable_cores();
    return cores >= POLL_CORES_MIN;
}

static void sleep_on_socket(gemmd_client *client, double deadline)
{
    const struct wire *wire = &client->channel.wire;
    struct pollfd watched[] = {
        {.fd = wire->socket, .events = wire_unsent(wire) > 0 ? POLLIN | POLLOUT : POLLIN},
        {.fd = client->wake, .events = POLLIN}};
    client->sleeping = true;
    client_unlock(client);
    poll(watched, 2, deadline_left_ms(deadline));
    client_lock(client);
    client->sleeping = false;
    eventfd_t count;
    if (watched[1].revents)
        eventfd_read(client->wake, &count);
    pthread_cond_broadcast(&client->changed); /* another thread may have to take over */
}

static void sleep_behind_another(gemmd_client *client, double deadline)
{
    descriptor_update(client);
    if (deadline == DEADLINE_NONE) {
        pthread_cond_wait(&client->changed, &client->lock);
        return;
    }
    const int64_t us = (int64_t)deadline + 1;
    const struct timespec until = {us / 1000000, us % 1000000 * 1000};
    pthread_cond_timedwait(&client->changed, &client->lock, &until);
}

/* Only the sleeper reads while it sleeps: the socket must not be closed under it. */
static bool advance(gemmd_client *client, double deadline)
{
    const bool busy = client->sent_count > 0 || client->adding.id;
    const bool received = busy && !client->sleeping && queue_receive(client, deadline);
    queue_send(client);
    return received;
}

void queue_nudge(gemmd_client *client)
{
    advance(client, 0);
}

/* Another poller soon gives the core back, but a thread that computes keeps it for milliseconds. That is
 * worth it only if the thread is the worker, with other clients to serve. */
static struct spin begin_polling(const gemmd_client *client)
{
    const double now = clock_us();
    struct spin spin = spin_until(now + POLL_US);
    if (now < client->yield_after && !posting_shares_core(client))
        spin.yield_at = DEADLINE_NONE;
    return spin;
}

static void end_polling(gemmd_client *client, const struct spin *spin)
{
    const double now = clock_us();
    client->polling_pays = now < spin->until && has_cores_to_poll();
    if (spin->longest_yield > POLL_US && !posting_shares_core(client))
        client->yield_after = now + MIN(spin->longest_yield * YIELD_PAUSE_FACTOR, YIELD_PAUSE_US_MAX);
}

/* Waking costs as much as a small product. So a lone request is polled for before sleeping, for as long as
 * such requests have been quick. */
static gemmd_status await(gemmd_request *request, double deadline, gemmd_result *result)
{
    gemmd_client *client = request->client;
    struct spin spin = begin_polling(client);
    const bool waits = request->state != REQUEST_ENDED;
    if (request->blocking && client->polling_pays)
        queue_post(request, &spin);
    while (request->state != REQUEST_ENDED) {
        const bool received = advance(client, deadline);
        if (request->state == REQUEST_ENDED)
            break;
        if (clock_us() >= deadline)
            return FAIL(GEMMD_ERROR_TIMEOUT, "the request has not finished yet");
        if (client->sleeping)
            sleep_behind_another(client, deadline);
        else if (!received && !(client->polling_pays && client->awaited_count == 1 && spin_again(&spin)))
            sleep_on_socket(client, deadline);
    }
    if (waits)
        end_polling(client, &spin);
    const gemmd_status status = request->status;
    if (status != GEMMD_OK)
        error_format("%s", request->message);
    else if (result)
        struct_give(result, &request->result, sizeof request->result);
    request_free(request);
    return status;
}

gemmd_status request_run(gemmd_request *request, gemmd_result *result)
{
    request->blocking = true;
    if (request->client->polling_pays)
        posting_consider(request->client);
    request_enqueue(request);
    return await(request, DEADLINE_NONE, result);
}

void queue_release(gemmd_client *client, const struct request_kind *kind, uint64_t handle)
{
    gemmd_request *request;
    if (request_new(client, kind, &request) != GEMMD_OK)
        return; /* the daemon frees it with the connection */
    request->handle = handle;
    request->connection = client->connection;
    request->abandoned = true;
    request_enqueue(request);
}

gemmd_status gemmd_wait(gemmd_request *request, int timeout_ms, gemmd_result *result)
{
    REQUIRE(request);
    const gemmd_status usable = result_check(result);
    gemmd_client *client = request->client;
    client_lock(client);
    const gemmd_status status =
        await(request, deadline_after(timeout_ms), usable == GEMMD_OK ? result : NULL);
    client_unlock(client);
    return status == GEMMD_OK ? result_check(result) : status;
}

void gemmd_cancel(gemmd_request *request)
{
    if (!request)
        return;
    gemmd_client *client = request->client;
    client_lock(client);
    request_abandon(request);
    if (client->connection)
        queue_send(client);
    client_unlock(client);
}

/* ---- The descriptor: an epoll set of the socket, while it matters, and an eventfd for work in hand ---- */

static uint32_t socket_events(const gemmd_client *client)
{
    if (!client->connection || client->awaited_count == 0)
        return 0;
    return wire_unsent(&client->channel.wire) > 0 ? EPOLLIN | EPOLLOUT : EPOLLIN;
}

void descriptor_update(gemmd_client *client)
{
    if (client->epoll < 0)
        return;
    struct epoll_event event = {.events = socket_events(client)};
    const int change = client->watched == 0 ? EPOLL_CTL_ADD
                       : event.events == 0  ? EPOLL_CTL_DEL
                                            : EPOLL_CTL_MOD;
    if (event.events != client->watched &&
        epoll_ctl(client->epoll, change, client->channel.wire.socket, &event) == 0)
        client->watched = event.events;
    const bool unwatched = event.events != client->watched || !client->connection;
    const bool ready = !TAILQ_EMPTY(&client->ended) ||
                       (client->awaited_count > 0 && (unwatched || wire_unread(&client->channel.wire) > 0));
    eventfd_t count;
    if (ready && !client->is_ready)
        eventfd_write(client->ready, 1);
    if (!ready && client->is_ready)
        eventfd_read(client->ready, &count);
    client->is_ready = ready;
}

static gemmd_status make_descriptor(gemmd_client *client)
{
    struct epoll_event readable = {.events = EPOLLIN};
    if (client->ready < 0)
        client->ready = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    const int epoll = client->ready < 0 ? -1 : epoll_create1(EPOLL_CLOEXEC);
    if (epoll >= 0 && epoll_ctl(epoll, EPOLL_CTL_ADD, client->ready, &readable) == 0) {
        client->epoll = epoll;
        return GEMMD_OK;
    }
    error_format("cannot make a descriptor to poll: %s", strerror(errno));
    if (epoll >= 0)
        close(epoll);
    return GEMMD_ERROR_SYSTEM;
}

gemmd_status gemmd_descriptor(gemmd_client *client, int *descriptor)
{
    REQUIRE(client);
    REQUIRE(descriptor);
    client_lock(client);
    const gemmd_status status = client->epoll < 0 ? make_descriptor(client) : GEMMD_OK;
    *descriptor = client->epoll;
    client_unlock(client);
    return status;
}
