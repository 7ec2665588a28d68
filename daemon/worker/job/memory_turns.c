#include "daemon/worker/job/memory_turns.h"

#include "daemon/worker/device/streams.h"

/* Nobody waits for products that have all been still for this long: a stopped client never gives its buffers
 * back. */
static const uint64_t STALL_SECONDS = 10;

static TAILQ_HEAD(, memory_turn) waiting = TAILQ_HEAD_INITIALIZER(waiting);
static int64_t working_bytes;
static uint64_t moved_at;

void working_memory_moves(void)
{
    moved_at = uv_hrtime();
}

void working_memory_charge(struct user *user, int64_t bytes)
{
    user_charge(user, RESOURCE_DEVICE, bytes);
    user->working_bytes += bytes;
    working_bytes += bytes;
    working_memory_moves();
    if (bytes < 0)
        worker_wake_jobs();
}

bool working_memory_will_return(void)
{
    return pool_freeing_is_paused() ||
           (working_bytes &&
            (uv_hrtime() - moved_at < STALL_SECONDS * NANOSECONDS || stream_depth(STREAM_COMPUTE)));
}

static bool waits_for_own_limit(const struct memory_turn *turn)
{
    const struct user *user = turn->job->connection->user;
    return user->working_bytes &&
           !user_has_room(user, RESOURCE_DEVICE, turn->bytes + turn->workspace_bytes) &&
           user_has_room(user, RESOURCE_DEVICE, turn->bytes - user->working_bytes);
}

static struct memory_turn *next_turn(void)
{
    const bool will_return = working_memory_will_return();
    struct memory_turn *turn, *next = NULL;
    TAILQ_FOREACH (turn, &waiting, link) {
        const struct user *user = turn->job->connection->user;
        if (next && user->memory_granted_at >= next->job->connection->user->memory_granted_at)
            continue;
        if (!(will_return || user->small_workspace_bytes) || !waits_for_own_limit(turn))
            next = turn;
    }
    return next;
}

/* False if the job has to wait for the device's memory. */
static bool try_turn(struct memory_turn *turn)
{
    gemmd_status status = turn->take(turn->job);
    const int64_t lasting = (int64_t)worker.statistics.memory_used_bytes - working_bytes;
    if (status == GEMMD_ERROR_NO_MEMORY && working_memory_will_return() &&
        lasting + turn->bytes <= worker.memory_bytes)
        return false;
    if (status == GEMMD_ERROR_NO_MEMORY) {
        streams_trim(0); /* an idle workspace is charged to nobody, and so should be in nobody's way */
        status = turn->take(turn->job);
    }
    turn->taken = job_check(turn->job, status);
    turn->job->connection->user->memory_granted_at = uv_hrtime();
    return true;
}

bool memory_turn_take(struct memory_turn *turn)
{
    if (turn->taken || turn->waiting || turn->job->status != GEMMD_OK)
        return turn->taken;
    const bool is_next = !turn->bytes || (TAILQ_EMPTY(&waiting) && !waits_for_own_limit(turn));
    if (is_next && try_turn(turn))
        return turn->taken;
    turn->waiting = true;
    TAILQ_INSERT_TAIL(&waiting, turn, link);
    worker_wake_jobs();
    worker_schedule_trim();
    return false;
}

void memory_turn_leave(struct memory_turn *turn)
{
    if (!turn->waiting)
        return;
    TAILQ_REMOVE(&waiting, turn, link);
    turn->waiting = false;
    worker_wake_jobs();
}

bool memory_turns_waiting(void)
{
    return !TAILQ_EMPTY(&waiting);
}

bool memory_turn_has_rivals(const struct memory_turn *turn)
{
    const struct memory_turn *other;
    TAILQ_FOREACH (other, &waiting, link)
        if (other != turn &&
            (other->job->connection->user == turn->job->connection->user || !waits_for_own_limit(other)))
            return true;
    return false;
}

void memory_turns_grant(void)
{
    struct memory_turn *turn;
    while ((turn = next_turn()) && try_turn(turn)) {
        memory_turn_leave(turn);
        turn->job->resume(turn->job);
    }
}
