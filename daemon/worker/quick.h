/* Small products: one copy in, one launch and at most one copy out, through memory that is set aside at the
 * start. Those that are waiting on the same resident weights are stacked, and share a launch. */
#ifndef GEMMD_DAEMON_WORKER_QUICK_H
#define GEMMD_DAEMON_WORKER_QUICK_H

#include "daemon/worker/job.h"

gemmd_status quick_open(int lane_count);
/* For a product that has been cut. */
bool quick_suits(struct job *job);
void quick_start(struct job *job);
/* Starts launches ahead of their turn. For when all that has arrived has been read, so that they are full. */
void quick_overlap(void);

#endif
