#include "client/lib/requests/wait.h"

#include <string.h>
#include <sys/param.h>

#include "client/lib/base/arguments.h"
#include "client/lib/requests/receive.h"
#include "client/lib/requests/send.h"

enum {
    POLL_US = 500,
    RELEASE_PATIENCE_MS = 1000,
    YIELD_PAUSE_FACTOR = 100, /* so that slow yields take a hundredth of the time */
    YIELD_PAUSE_US_MAX = 1000000,
    MOVE_PAUSE_US = 1000,
    POLL_CORES_MIN = 2 /* on one, polling only takes time from the worker */
};

static bool has_cores_to_poll(void)
{
    static _Atomic int cores;
    if (cores == 0)
        cores = usable_cores();
    return cores >= POLL_CORES_MIN;
}

/* Only the sleeper reads while it sleeps: the socket must not be closed under it. */
static bool advance(gemmd_client *client, double deadline)
{
    const bool busy = client->queue.sent_count > 0 || client->queue.adding.id ||
                      wire_unsent(&client->connection.channel.wire) > 0;
    const bool received = busy && !client->monitor.sleeping && receive_replies(client, deadline);
    send_queued(client);
    return received;
}

static void sleep_until(gemmd_client *client, double deadline)
{
    struct connection *connection = &client->connection;
    if (connection->opening)
        deadline = MIN(deadline, channel_next_step(&connection->channel));
    else if (!client->monitor.sleeping && !connection_has_socket(connection))
        return; /* the next advance deals with the loss */
    notifier_update(&client->notifier, &client->queue);
    monitor_sleep(&client->monitor, &connection->channel.wire, deadline);
    connection->checked = false;
}

static bool only_releases_are_left(const gemmd_client *client)
{
    return (client->queue.unsent || wire_unsent(&client->connection.channel.wire) > 0) &&
           client->queue.awaited_count == 0 && client->connection.number;
}

static void finish_releases(gemmd_client *client)
{
    for (double deadline = 0; only_releases_are_left(client) && !client->stalled;) {
        if (advance(client, 0) || deadline == 0)
            deadline = deadline_after(RELEASE_PATIENCE_MS);
        else if (clock_us() < deadline)
            sleep_until(client, deadline);
        else
            client->stalled = true;
    }
}

/* Replies are read only if something waits for them, which spares most submissions a system call. */
void client_advance(gemmd_client *client)
{
    send_queued(client);
    if (client->queue.unsent || wire_unsent(&client->connection.channel.wire) > 0)
        advance(client, 0);
    finish_releases(client);
}

/* Without the lock, since the application's function may block. */
static void report_compile(gemmd_client *client)
{
    const gemmd_options *options = &client->connection.options;
    char name[KERNEL_NAME_MAX];
    memcpy(name, client->compiling, sizeof name);
    client->compiling[0] = '\0';
    pthread_mutex_unlock(&client->monitor.lock);
    if (options->on_compile)
        options->on_compile(name, options->context);
    pthread_mutex_lock(&client->monitor.lock);
    client->connection.checked = false;
}

/* A busy worker never yields, so a client on its core is hardly served. Where every core has a poller, the
 * kernel sees no reason to move either of them. */
static void avoid_workers_core(gemmd_client *client, double now)
{
    if (now >= client->polling.move_after && mailbox_is_open(&client->mailbox) &&
        mailbox_shares_core(&client->mailbox)) {
        leave_core();
        client->polling.move_after = now + MOVE_PAUSE_US;
    }
}

/* Yielding to another poller costs little, but a thread that computes keeps the core for milliseconds. So
 * after a slow yield, polling stops yielding for a while, unless the thread that wants this core is the
 * worker. */
static struct spin begin_polling(gemmd_client *client)
{
    const double now = clock_us();
    avoid_workers_core(client, now);
    struct spin spin = spin_until(now + POLL_US);
    if (now < client->polling.yield_after && !mailbox_shares_core(&client->mailbox))
        spin.yield_at = DEADLINE_NONE;
    return spin;
}

static void end_polling(gemmd_client *client, const struct spin *spin)
{
    const double now = clock_us();
    client->polling.pays = now < spin->until && has_cores_to_poll();
    if (spin->longest_yield > POLL_US && !mailbox_shares_core(&client->mailbox))
        client->polling.yield_after = now + MIN(spin->longest_yield * YIELD_PAUSE_FACTOR, YIELD_PAUSE_US_MAX);
}

bool request_await(gemmd_request *request, double deadline)
{
    gemmd_client *client = client_of(request);
    struct spin spin = begin_polling(client);
    const bool waits = request->state != REQUEST_ENDED;
    if (request->blocking && client->polling.pays)
        receive_by_mailbox(request, &spin);
    while (request->state != REQUEST_ENDED) {
        const bool received = advance(client, deadline);
        if (client->compiling[0]) {
            report_compile(client);
            continue;
        }
        if (request->state == REQUEST_ENDED)
            break;
        if (clock_us() >= deadline)
            return false;
        if (client->monitor.sleeping ||
            (!received && !(client->polling.pays && client->queue.awaited_count == 1 && spin_again(&spin))))
            sleep_until(client, deadline);
    }
    if (waits)
        end_polling(client, &spin);
    return true;
}

static void write_acknowledged(const gemmd_request *request, struct writer *writer,
                               const struct problem *sent)
{
    (void)sent;
    put_uint(writer, "request", request->handle);
}

/* Lets the application try again with a product that failed to add to a tensor, and left it untouched. */
static void acknowledge(gemmd_request *request)
{
    static const struct request_kind kind = {"acknowledge", write_acknowledged, NULL};
    if (request->places[OPERAND_C].kind == PLACE_TENSOR && request->places[OPERAND_D].kind == PLACE_TENSOR &&
        request->connection == request->queue->connection->number)
        queue_unawaited(request->queue, &kind, request->id);
}

gemmd_status request_collect(gemmd_request *request, gemmd_result *result)
{
    if (request->status != GEMMD_OK)
        acknowledge(request);
    finish_releases(client_of(request));
    /* From gemmd_wait, a timeout would mean that the request is still pending. */
    const gemmd_status status = request->status == GEMMD_ERROR_TIMEOUT ? GEMMD_ERROR_DEVICE : request->status;
    if (status != GEMMD_OK)
        error_format("%s", request->message);
    else if (result)
        struct_give(result, &request->result, sizeof request->result);
    request_free(request);
    return status;
}

/* The cancel may reach the worker too late, and the caller may change the region before the worker reads it.
 */
static bool makes_tensor_from_region(const gemmd_request *request)
{
    for (int id = 0; id < OPERAND_COUNT; id++)
        if (request->host[id].region)
            return request->places[OPERAND_D].kind == PLACE_TENSOR;
    return false;
}

void request_cancel(gemmd_request *request)
{
    gemmd_client *client = client_of(request);
    if (request->state != REQUEST_ENDED) {
        request_mark_cancelled(request);
        client->stalled =
            true; /* the worker may be frozen, and the releases that follow must not wait for it */
    }
    if (request->state == REQUEST_SENT) {
        writer_begin_request(&client->connection.channel.wire.out, request->id, "cancel");
        send_frame(client); /* without the notice, the request merely runs to its end */
        if (request->host[OPERAND_D].region ||
            (makes_tensor_from_region(request) && !request_disown_tensor(request)))
            request_await(request, DEADLINE_NONE);
    }
    request_abandon(request);
    send_queued(client);
}

gemmd_status request_run(gemmd_request *request, gemmd_result *result)
{
    gemmd_client *client = client_of(request);
    request->blocking = true;
    if (client->polling.pays)
        mailbox_consider(&client->mailbox, &client->queue);
    request_enqueue(request);
    return request_finish(request, result);
}

void request_start(gemmd_request *request)
{
    request->blocking = true;
    request_enqueue(request);
    client_advance(client_of(request));
}

gemmd_status request_finish(gemmd_request *request, gemmd_result *result)
{
    const int timeout_ms = request->timeout_ms;
    if (request_await(request, timeout_ms > 0 ? request->started + timeout_ms * 1e3 : DEADLINE_NONE))
        return request_collect(request, result);
    request_cancel(request);
    return FAIL(GEMMD_ERROR_TIMEOUT, "the daemon did not finish the request within its timeout_ms, %d",
                timeout_ms);
}

gemmd_status client_connect(gemmd_client *client)
{
    static const struct request_kind nothing = {NULL, NULL, NULL};
    gemmd_request *request;
    if (client->connection.number)
        return GEMMD_OK;
    TRY(request_new(&client->queue, &nothing, &request));
    return request_run(request, NULL);
}
