/* A request's life: sending, receiving, and what becomes of it when the connection is lost. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/lib/client.h"

enum {
    IN_FLIGHT_MAX = 64,
    SPARE_MAX = 64,
    /* A delivery counts twice. A request that has seen two workers die may be what kills them. */
    ATTEMPTS_MAX = 4
};

gemmd_status request_new(gemmd_client *client, const struct request_kind *kind, gemmd_request **request)
{
    gemmd_request *fresh = TAILQ_FIRST(&client->spare);
    if (fresh) {
        TAILQ_REMOVE(&client->spare, fresh, link);
        client->spare_count--;
    } else if (!(fresh = malloc(sizeof *fresh))) {
        return FAIL(GEMMD_ERROR_NO_MEMORY, "out of memory for a request");
    }
    *fresh = (gemmd_request){.client = client, .kind = kind, .started = clock_us()};
    *request = fresh;
    return GEMMD_OK;
}

static void let_go_of_memory(gemmd_request *request)
{
    for (int id = 0; id < OPERAND_COUNT; id++) {
        if (request->host[id].region)
            region_release(request->client, request->host[id].region);
        request->host[id].region = NULL;
    }
    free(request->held_d);
    request->held_d = NULL;
}

void request_free(gemmd_request *request)
{
    gemmd_client *client = request->client;
    if (request->state == REQUEST_ENDED)
        TAILQ_REMOVE(&client->ended, request, link);
    let_go_of_memory(request);
    if (client->spare_count == SPARE_MAX) {
        free(request);
        return;
    }
    TAILQ_INSERT_HEAD(&client->spare, request, link);
    client->spare_count++;
}

void request_enqueue(gemmd_request *request)
{
    gemmd_client *client = request->client;
    request->state = REQUEST_QUEUED;
    TAILQ_INSERT_TAIL(&client->queue, request, link);
    client->awaited_count += !request->abandoned;
    if (!client->unsent)
        client->unsent = request;
}

void request_end(gemmd_request *request, gemmd_status status)
{
    gemmd_client *client = request->client;
    /* gemmd_wait keeps the timeout for a request that goes on. */
    request->status = status == GEMMD_ERROR_TIMEOUT ? GEMMD_ERROR_DEVICE : status;
    if (status != GEMMD_OK)
        snprintf(request->message, sizeof request->message, "%s", error_message());
    request->result.total_us = clock_us() - request->started;
    client->sent_count -= request->state == REQUEST_SENT;
    client->awaited_count -= !request->abandoned;
    if (client->unsent == request)
        client->unsent = TAILQ_NEXT(request, link);
    TAILQ_REMOVE(&client->queue, request, link);
    TAILQ_INSERT_TAIL(&client->ended, request, link);
    request->state = REQUEST_ENDED;
    let_go_of_memory(request);
    if (request->abandoned)
        request_free(request);
    pthread_cond_broadcast(&client->changed);
    sleeper_wake(client);
}

void request_abandon(gemmd_request *request)
{
    if (request->state == REQUEST_QUEUED)
        request_end(request, GEMMD_OK);
    if (request->state == REQUEST_ENDED) {
        request_free(request);
        return;
    }
    request->abandoned = true;
    request->client->awaited_count--;
}

/* ---- Sending ---- */

static gemmd_status finish_frame(gemmd_client *client)
{
    struct wire *wire = &client->channel.wire;
    const size_t before = wire_unsent(wire);
    TRY(writer_finish(&wire->out));
    client->bytes_written += wire_unsent(wire) - before;
    return GEMMD_OK;
}

/* A failure is left for the receiving side to find, after whatever the daemon said last. */
static void flush(gemmd_client *client)
{
    wire_flush(&client->channel.wire);
    if (wire_unsent(&client->channel.wire) > 0)
        sleeper_wake(client);
}

static gemmd_status send_frame(gemmd_client *client)
{
    TRY(finish_frame(client));
    flush(client);
    return GEMMD_OK;
}

/* Clears `*ready` if the daemon has yet to hear of the region. */
static gemmd_status introduce(gemmd_client *client, struct region *region, bool *ready)
{
    if (!*ready || !region || region->connection == client->connection)
        return GEMMD_OK;
    *ready = false;
    struct writer *writer = channel_begin(&client->channel, "region_add");
    put_uint(writer, "region", region->handle);
    put_uint(writer, "bytes", region->bytes);
    TRY(wire_attach(&client->channel.wire, region->descriptor));
    const gemmd_status status = send_frame(client);
    if (status != GEMMD_OK) {
        wire_detach(&client->channel.wire);
        return status;
    }
    region->users++;
    client->adding.region = region;
    client->adding.id = client->channel.last_id;
    return GEMMD_OK;
}

static gemmd_status prepare(gemmd_request *request, bool *ready)
{
    gemmd_client *client = request->client;
    if (request->connection && request->connection != client->connection)
        return FAIL(GEMMD_ERROR_NOT_FOUND, "the tensor was lost with its connection: the daemon's worker has "
                                           "restarted, or the process has forked; create or open it again");
    *ready = true;
    for (int id = 0; id < OPERAND_COUNT; id++)
        TRY(introduce(client, request->host[id].region, ready));
    if (*ready)
        TRY(staging_reserve(request, ready));
    return introduce(client, request->window.region ? client->staging.region : NULL, ready);
}

/* Leaves its frame in the wire. */
static gemmd_status compose(gemmd_request *request)
{
    gemmd_client *client = request->client;
    struct problem sent = request->problem;
    staging_fill(request, &sent);
    struct writer *writer = channel_begin(&client->channel, request->kind->op);
    request->kind->write(request, writer, &sent);
    if (request->route == ROUTE_STREAMED)
        window_write(writer, &request->window);
    TRY(finish_frame(client));
    request->id = client->channel.last_id;
    request->frame_end = client->bytes_written;
    request->state = REQUEST_SENT;
    client->sent_count++;
    client->unsent = TAILQ_NEXT(request, link);
    return GEMMD_OK;
}

/* The daemon's limit is for all of the user's connections, so this one takes half at most. */
static bool may_send(const gemmd_client *client)
{
    const int64_t limit = client->connection ? client->channel.welcome.requests : 0;
    return client->unsent && !client->adding.id && client->sent_count < IN_FLIGHT_MAX &&
           (limit == 0 || client->sent_count == 0 || client->sent_count < limit / 2);
}

static void fail_to_reconnect(gemmd_client *client, gemmd_status status)
{
    char reason[ERROR_MESSAGE_MAX];
    snprintf(reason, sizeof reason, "%s", error_message());
    while (client->unsent) {
        const bool accepted = client->unsent->attempts > 1;
        error_format("%s%s", accepted ? "the daemon went away during the request: " : "", reason);
        request_end(client->unsent, accepted ? GEMMD_ERROR_DISCONNECTED : status);
    }
}

void queue_send(gemmd_client *client)
{
    while (may_send(client)) {
        gemmd_request *request = client->unsent;
        gemmd_status status = request->connection ? GEMMD_OK : client_connect(client);
        if (status != GEMMD_OK) {
            fail_to_reconnect(client, status);
            return;
        }
        bool ready = false;
        status = prepare(request, &ready);
        if (status == GEMMD_OK && !ready)
            return;
        if (status == GEMMD_OK && request->kind->op)
            status = compose(request);
        if (request->state == REQUEST_SENT)
            flush(client);
        else
            request_end(request, status);
    }
}

/* ---- Losing the connection ---- */

static bool may_have_written(const gemmd_request *request, uint64_t bytes_delivered)
{
    const bool direct = request->places[OPERAND_D].kind == PLACE_TENSOR || request->host[OPERAND_D].region;
    return request->d_written ||
           (direct && request->state == REQUEST_SENT && request->frame_end <= bytes_delivered);
}

/* Any request may depend on another's D, so none is sent again unless all can be. */
static bool all_can_be_resent(const gemmd_client *client, uint64_t bytes_delivered)
{
    for (gemmd_request *request = TAILQ_FIRST(&client->queue); request; request = TAILQ_NEXT(request, link)) {
        if (may_have_written(request, bytes_delivered)) /* a cancelled one too */
            return false;
        if (!request->abandoned &&
            (request->attempts >= ATTEMPTS_MAX || (request->connection && request->host[OPERAND_D].memory)))
            return false;
    }
    return true;
}

static void count_attempts(gemmd_client *client, uint64_t bytes_delivered)
{
    gemmd_request *request = TAILQ_FIRST(&client->queue);
    for (; request != client->unsent; request = TAILQ_NEXT(request, link))
        request->attempts += request->frame_end <= bytes_delivered ? 2 : 1;
    if (request && client->adding.id)
        request->attempts++;
}

static void connection_lost(gemmd_client *client, gemmd_status cause)
{
    char reason[ERROR_MESSAGE_MAX];
    snprintf(reason, sizeof reason, "%s", error_message());
    const uint64_t delivered = client->bytes_written - wire_unsent(&client->channel.wire);
    count_attempts(client, delivered);
    const bool resend = cause == GEMMD_ERROR_DISCONNECTED && all_can_be_resent(client, delivered);
    client_disconnect(client);
    for (gemmd_request *request = TAILQ_FIRST(&client->queue), *next; request; request = next) {
        next = TAILQ_NEXT(request, link);
        if (may_have_written(request, delivered))
            request_end(request, FAIL(GEMMD_ERROR_UNDEFINED, "lost the daemon (%s); D is undefined", reason));
        else if (!resend || request->abandoned || request->connection)
            request_end(request, FAIL(cause, "lost the daemon (%s)%s", reason,
                                      request->connection ? ", and the tensors that it held" : ""));
        else
            request->state = REQUEST_QUEUED;
    }
    client->sent_count = 0;
    client->unsent = TAILQ_FIRST(&client->queue);
}

/* ---- Receiving ---- */

static bool needs_region(const gemmd_request *request, const struct region *region)
{
    bool needs = request->window.region == region->handle;
    for (int id = 0; id < OPERAND_COUNT; id++)
        needs = needs || request->host[id].region == region;
    return needs;
}

static void region_added(gemmd_client *client, gemmd_status status)
{
    struct region *region = client->adding.region;
    client->adding.id = 0;
    if (status == GEMMD_OK)
        region->connection = client->connection;
    const bool smaller = status != GEMMD_OK && region == client->staging.region && staging_shrink(client);
    if (status != GEMMD_OK && !smaller && client->unsent && needs_region(client->unsent, region))
        request_end(client->unsent, status);
    region_release(client, region);
}

static gemmd_status take_reply(gemmd_request *request, const msgpack_object *reply)
{
    const gemmd_status status = reply_status(reply);
    if (status != GEMMD_OK && request->d_written)
        return FAIL(status, "%s; D is undefined", error_message());
    if (status != GEMMD_OK || request->abandoned)
        return status;
    if (request->kind->read)
        TRY(request->kind->read(request, reply));
    return staging_deliver(request, reply);
}

/* A failure here is the connection's. */
static gemmd_status dispatch(gemmd_client *client, const msgpack_object *message)
{
    uint64_t id = 0;
    TRY(field_uint(message, "id", &id));
    const bool reply = field(message, "status") != NULL;
    if (id == 0)
        return reply ? reply_status(message) : GEMMD_OK;
    /* A worker that is about to close says so of requests that it never began. They are then sent again. */
    const bool declined = value_is(field(message, "status"), status_name(GEMMD_ERROR_DISCONNECTED));
    if (reply && id == client->adding.id) {
        if (!declined)
            region_added(client, reply_status(message));
        return GEMMD_OK;
    }
    gemmd_request *request = TAILQ_FIRST(&client->queue);
    while (request != client->unsent && request->id != id)
        request = TAILQ_NEXT(request, link);
    if (request == client->unsent)
        return FAIL(GEMMD_ERROR_PROTOCOL, "a message about request %llu, which is not in flight",
                    (unsigned long long)id);
    if (declined) {
        request->frame_end = UINT64_MAX;
    } else if (reply) {
        request_end(request, take_reply(request, message));
    } else if (value_is(field(message, "op"), "move")) {
        TRY(staging_move(request, message));
        writer_begin_request(&client->channel.wire.out, id, "moved");
        return send_frame(client);
    }
    return GEMMD_OK;
}

bool queue_receive(gemmd_client *client, double deadline)
{
    struct wire *wire = &client->channel.wire;
    if (!client->connection)
        return false;
    const gemmd_status flushed = wire_flush(wire);
    bool any = false;
    do {
        const msgpack_object *message;
        gemmd_status status = wire_receive(wire, &message);
        if (status == GEMMD_OK)
            status = message ? dispatch(client, message) : flushed;
        if (status != GEMMD_OK) {
            connection_lost(client, status);
            return true;
        }
        if (!message)
            break;
        any = true;
    } while (wire_unread(wire) > 0 && clock_us() < deadline);
    return any;
}

/* ---- Both at once, through the mailbox ---- */

static bool may_post(const gemmd_request *request)
{
    const gemmd_client *client = request->client;
    return posting_is_open(client) && request->kind->op && TAILQ_FIRST(&client->queue) == request &&
           !client->adding.id && !client->sleeping && client->channel.wire.out.finished == 0;
}

/* A request that cannot be prepared or composed stays unsent, and queue_send then deals with it. */
void queue_post(gemmd_request *request, struct spin *spin)
{
    gemmd_client *client = request->client;
    bool ready = false;
    if (!may_post(request) || prepare(request, &ready) != GEMMD_OK || !ready ||
        request->route == ROUTE_STREAMED || compose(request) != GEMMD_OK)
        return;
    const msgpack_object *reply;
    gemmd_status status = posting_exchange(client, spin, &reply);
    if (status == GEMMD_OK && reply)
        status = dispatch(client, reply);
    if (status == GEMMD_OK)
        flush(client);
    else
        connection_lost(client, status);
}
