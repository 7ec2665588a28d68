#include "daemon/worker/lanes.h"

#include <inttypes.h>
#include <stdlib.h>

#include "daemon/worker/pool.h"

struct lane {
    STAILQ_HEAD(, marker) markers;
    int depth;
    uint64_t moved_at; /* when it last started, or reached a marker */
    struct block workspace;
};

/* An outgrown workspace, which queued kernels may still use. */
struct outgrown {
    struct marker marker;
    struct block block;
};

static struct lane lanes[LANES_MAX];
static int lane_count, total_depth;

void lanes_open(int count)
{
    lane_count = count;
    for (int lane = 0; lane < count; lane++)
        STAILQ_INIT(&lanes[lane].markers);
}

void lane_mark(int lane, struct marker *marker, void (*reached)(struct marker *marker))
{
    /* With no mark there is no knowing when memory is safe to reuse. */
    if (device->mark(lane, &marker->mark) != GEMMD_OK)
        worker_abort();
    marker->reached = reached;
    if (lanes[lane].depth++ == 0)
        lanes[lane].moved_at = uv_hrtime();
    total_depth++;
    STAILQ_INSERT_TAIL(&lanes[lane].markers, marker, link);
    worker_stir();
}

int lane_depth(int lane)
{
    return lanes[lane].depth;
}

bool lanes_busy(void)
{
    return total_depth > 0;
}

static void release_outgrown(struct marker *marker)
{
    struct outgrown *outgrown = CONTAINER_OF(marker, struct outgrown, marker);
    pool_give(&outgrown->block);
    free(outgrown);
}

static gemmd_status grow_workspace(int lane, int64_t bytes)
{
    struct block *workspace = &lanes[lane].workspace;
    if (workspace->bytes && lanes[lane].depth) {
        struct outgrown *outgrown = malloc(sizeof *outgrown);
        if (!outgrown)
            return FAIL(GEMMD_ERROR_NO_MEMORY, "out of memory for a workspace");
        outgrown->block = *workspace;
        *workspace = (struct block){0};
        lane_mark(lane, &outgrown->marker, release_outgrown);
    }
    pool_give(workspace);
    worker_keep_house();
    return pool_take(bytes, workspace);
}

gemmd_status lane_run(int lane, const struct routine *routine, const struct problem *problem,
                      const uint64_t addresses[OPERAND_COUNT])
{
    if ((int64_t)routine->workspace_bytes > lanes[lane].workspace.bytes)
        TRY(grow_workspace(lane, (int64_t)routine->workspace_bytes));
    TRY(device->run(lane, routine, problem, addresses, lanes[lane].workspace.address));
    worker.statistics.launches++;
    return GEMMD_OK;
}

/* Steps are cut to take about a millisecond of a GPU. The CPU may fairly take any time. */
static void check_for_hang(const struct lane *lane)
{
    const int64_t seconds = settings()->kernel_seconds;
    if (!device->is_gpu || !seconds || uv_hrtime() - lane->moved_at < (uint64_t)seconds * NANOSECONDS)
        return;
    error_format("the GPU hangs: it has made no progress for %" PRId64 " s", seconds);
    worker_abort();
}

/* One marker at a turn, so that a lane that refills itself cannot keep the loop from its sockets. */
static void poll_lane(int index)
{
    struct lane *lane = &lanes[index];
    struct marker *marker = STAILQ_FIRST(&lane->markers);
    const gemmd_status status = device->reached(index, marker->mark);
    if (status == GEMMD_ERROR_TIMEOUT) {
        check_for_hang(lane);
        return;
    }
    if (status != GEMMD_OK)
        worker_abort();
    STAILQ_REMOVE_HEAD(&lane->markers, link);
    lane->depth--;
    total_depth--;
    lane->moved_at = uv_hrtime();
    marker->reached(marker);
    worker_stir();
}

void lanes_poll(void)
{
    for (int lane = 0; total_depth && lane < lane_count; lane++)
        if (lanes[lane].depth)
            poll_lane(lane);
}

bool lanes_trim(uint64_t age)
{
    bool left = false;
    for (struct lane *lane = lanes; lane < lanes + lane_count; lane++) {
        if (!lane->depth && uv_hrtime() - lane->moved_at >= age)
            pool_discard(&lane->workspace);
        left |= lane->workspace.bytes > 0;
    }
    return left;
}
