#include "daemon/worker/device/streams.h"

#include <inttypes.h>
#include <stdlib.h>

#include "daemon/worker/device/pool.h"

enum {
    EXPECT_SMALL_NANOSECONDS = 250000000,
    SMALL_RETURNS_NANOSECONDS = 50000, /* within which a client that loops sends its next request */
    GAP_NANOSECONDS_MAX = 1000000,
    COPY_GAP_NANOSECONDS = 10000
};
/* Each is several milliseconds of a Hopper GPU. */
static const double CREDIT_BYTES = 0x1p29, CREDIT_PANELS = 16;

struct stream {
    STAILQ_HEAD(, event) events;
    int depth;
    uint64_t moved_at; /* when it last started, or reached an event */
    struct block workspace;
    int64_t held_bytes;
    uint64_t last_item_nanoseconds;
    struct turn_queue turns; /* of a bulk stream */
};

/* An outgrown workspace, which queued kernels may still use. */
struct outgrown {
    struct event event;
    struct block block;
};

static struct stream streams[STREAMS_MAX];
static int stream_count, total_depth, small_depth;
static uint64_t small_moved_at;

void streams_open(int count)
{
    stream_count = count;
    for (int stream = 0; stream < count; stream++)
        STAILQ_INIT(&streams[stream].events);
    turn_queue_init(&streams[STREAM_UPLOAD].turns, TURN_UPLOAD, CREDIT_BYTES);
    turn_queue_init(&streams[STREAM_DOWNLOAD].turns, TURN_DOWNLOAD, CREDIT_BYTES);
    turn_queue_init(&streams[STREAM_COMPUTE].turns, TURN_COMPUTE, CREDIT_PANELS);
}

void stream_record(int stream, struct event *event, void (*reached)(struct event *event))
{
    /* With no event there is no knowing when memory is safe to reuse. */
    if (device->record(stream, &event->mark) != GEMMD_OK)
        worker_abort();
    event->reached = reached;
    if (streams[stream].depth++ == 0)
        streams[stream].moved_at = uv_hrtime();
    total_depth++;
    small_depth += stream >= STREAM_SMALL;
    STAILQ_INSERT_TAIL(&streams[stream].events, event, link);
    worker_poll_soon();
}

int stream_depth(int stream)
{
    return streams[stream].depth;
}

bool streams_busy(void)
{
    return total_depth > 0 || !TAILQ_EMPTY(&streams[STREAM_COMPUTE].turns.waiting);
}

bool streams_expect_small(void)
{
    return small_depth || (small_moved_at && uv_hrtime() - small_moved_at < EXPECT_SMALL_NANOSECONDS);
}

/* After a panel, small products may have the SMs for as long as it took, if they keep coming. */
static bool leaves_gap(const struct stream *stream)
{
    const uint64_t now = uv_hrtime();
    return (small_depth || now - small_moved_at < SMALL_RETURNS_NANOSECONDS) &&
           now - stream->moved_at < MIN(stream->last_item_nanoseconds, GAP_NANOSECONDS_MAX);
}

/* Two panels, or three copies, keep the device busy while the loop is elsewhere. */
static bool has_room(int index)
{
    const struct stream *stream = &streams[index];
    const bool yields = device->is_gpu && streams_expect_small();
    /* A copy engine stays with one stream until that runs dry, which a busy user's never would. */
    if (index != STREAM_COMPUTE && yields && small_depth)
        return !stream->depth && uv_hrtime() - stream->moved_at > COPY_GAP_NANOSECONDS;
    if (index != STREAM_COMPUTE)
        return stream->depth < (yields ? 2 : 3);
    return yields ? !stream->depth && !leaves_gap(stream) : stream->depth < 2;
}

bool stream_take_turn(int stream, struct stream_turn *turn, struct user *user, double cost)
{
    struct turn_queue *turns = &streams[stream].turns;
    if (turn->granted) {
        turn->granted = false;
        return true;
    }
    if (!turn->turn.queue)
        turn_join(turns, &turn->turn, user, cost);
    if (TAILQ_FIRST(&turns->waiting) != &turn->turn || !has_room(stream)) {
        worker_poll_soon();
        return false;
    }
    turn_serve(&turn->turn);
    return true;
}

static void grant_turns(int stream)
{
    struct turn *first;
    while ((first = TAILQ_FIRST(&streams[stream].turns.waiting)) && has_room(stream)) {
        struct stream_turn *turn = CONTAINER_OF(first, struct stream_turn, turn);
        turn_serve(first);
        turn->granted = true;
        turn->resume(turn->context);
    }
}

static void release_outgrown(struct event *event)
{
    struct outgrown *outgrown = CONTAINER_OF(event, struct outgrown, event);
    pool_give(&outgrown->block);
    free(outgrown);
}

/* Queued kernels still use the old block, so giving it up first would free nothing. */
static gemmd_status grow_busy_workspace(int stream, int64_t bytes)
{
    struct block larger;
    TRY(pool_take(bytes, &larger));
    struct outgrown *outgrown = malloc(sizeof *outgrown);
    if (!outgrown) {
        pool_give(&larger);
        return FAIL(GEMMD_ERROR_NO_MEMORY, "out of memory for a workspace");
    }
    outgrown->block = streams[stream].workspace;
    streams[stream].workspace = larger;
    stream_record(stream, &outgrown->event, release_outgrown);
    return GEMMD_OK;
}

/* The old block goes only once its successor is in hand, since another program may take what is freed. */
static gemmd_status replace_workspace(struct block *workspace, int64_t bytes, void (*release)(struct block *))
{
    struct block successor;
    TRY(pool_take(bytes, &successor));
    release(workspace);
    *workspace = successor;
    return GEMMD_OK;
}

gemmd_status stream_reserve_workspace(int stream, int64_t bytes)
{
    struct block *workspace = &streams[stream].workspace;
    if (bytes <= workspace->bytes)
        return GEMMD_OK;
    worker_schedule_trim();
    if (workspace->bytes && streams[stream].depth)
        return grow_busy_workspace(stream, bytes);
    if (!streams[stream].held_bytes) /* no product counts on it, so it may make room */
        pool_give(workspace);
    return replace_workspace(workspace, bytes, pool_give);
}

void stream_hold_workspace(int stream, int64_t bytes)
{
    streams[stream].held_bytes += bytes;
}

gemmd_status stream_run(int stream, const struct prepared_plan *prepared, const struct problem *problem,
                        const uint64_t addresses[OPERAND_COUNT])
{
    TRY(stream_reserve_workspace(stream, (int64_t)prepared->workspace_bytes));
    TRY(device->run(stream, prepared, problem, addresses, streams[stream].workspace.address));
    worker.statistics.launches++;
    return GEMMD_OK;
}

/* Panels are cut to take milliseconds of a GPU at most. The CPU may fairly take any time. */
static void check_for_hang(const struct stream *stream)
{
    const int64_t seconds = settings()->kernel_seconds;
    if (!device->is_gpu || !seconds || uv_hrtime() - stream->moved_at < (uint64_t)seconds * NANOSECONDS)
        return;
    error_format("the GPU hangs: it has made no progress for %" PRId64 " s", seconds);
    worker_abort();
}

/* One event at a turn, so that a stream that refills itself cannot keep the loop from its sockets. */
static void poll_stream(int index)
{
    struct stream *stream = &streams[index];
    struct event *event = STAILQ_FIRST(&stream->events);
    const gemmd_status status = device->query(index, event->mark);
    if (status == STATUS_PENDING) {
        check_for_hang(stream);
        return;
    }
    if (status != GEMMD_OK)
        worker_abort();
    STAILQ_REMOVE_HEAD(&stream->events, link);
    stream->depth--;
    total_depth--;
    const uint64_t now = uv_hrtime();
    stream->last_item_nanoseconds = now - stream->moved_at;
    stream->moved_at = now;
    if (index >= STREAM_SMALL) {
        small_depth--;
        small_moved_at = now;
    }
    event->reached(event);
    worker_poll_soon();
}

void streams_poll(void)
{
    for (int stream = 0; total_depth && stream < stream_count; stream++)
        if (streams[stream].depth)
            poll_stream(stream);
    for (int stream = 0; stream < STREAM_SMALL; stream++)
        grant_turns(stream);
}

bool streams_trim(uint64_t age)
{
    bool left = false;
    for (struct stream *stream = streams; stream < streams + stream_count; stream++) {
        const bool may_shrink = !stream->depth && !(stream->held_bytes && pool_freeing_is_paused());
        /* The pool's blocks may be a quarter larger than what was asked for. If the smaller block is refused,
         * a later trim tries again. */
        if (may_shrink && uv_hrtime() - stream->moved_at >= age &&
            stream->workspace.bytes > stream->held_bytes + stream->held_bytes / 4)
            (void)replace_workspace(&stream->workspace, stream->held_bytes, pool_discard);
        left |= stream->workspace.bytes > 0;
    }
    return left;
}
