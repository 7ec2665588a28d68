/* Which is quicker for a call: the program's own BLAS, or the daemon.
 *
 * Calls of one type and about one size keep to a favourite side, at first the host. The other side gets a
 * trial when that has been paid for: by a small share of the time spent, and by what it would seemingly have
 * saved. Safe with threads. */
#ifndef GEMMD_CLIENT_BLAS_COST_H
#define GEMMD_CLIENT_BLAS_COST_H

#include "client/blas/call.h"

/* Below this, one core finishes before a round trip to a GPU does. */
#define COST_FLOPS_MIN 4e6

enum side { SIDE_LOCAL, SIDE_DAEMON };

enum side cost_choose(const struct call *call);
void cost_observe(const struct call *call, enum side side, double seconds);

/* How long the call may wait for the daemon's kernels. 0: no limit. */
int cost_kernel_wait_ms(const struct call *call);
/* The daemon did not have them by then, and `seconds` were lost. */
void cost_observe_refusal(const struct call *call, double seconds);

/* After fork. */
void cost_start_child(void);

#endif
