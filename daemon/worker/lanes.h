/* Tells the loop when work on the device has finished, and gives each lane a workspace of its own. */
#ifndef GEMMD_DAEMON_WORKER_LANES_H
#define GEMMD_DAEMON_WORKER_LANES_H

#include "daemon/worker/worker.h"

struct marker {
    STAILQ_ENTRY(marker) link;
    uint64_t mark;
    void (*reached)(struct marker *marker);
};

void lanes_open(int count);

/* Calls `reached` from the loop once the lane's work so far is done. Memory that the work touches must be
 * kept until then, even if queueing the work failed half-way. */
void lane_mark(int lane, struct marker *marker, void (*reached)(struct marker *marker));
/* Markers that have not been reached. */
int lane_depth(int lane);

/* Queues a product, to be followed by a marker. */
gemmd_status lane_run(int lane, const struct routine *routine, const struct problem *problem,
                      const uint64_t addresses[OPERAND_COUNT]);

/* Aborts the worker if the device has failed or hangs. */
void lanes_poll(void);
bool lanes_busy(void);
/* Frees workspaces that have been idle for `age` nanoseconds. Returns whether any are left. */
bool lanes_trim(uint64_t age);

#endif
