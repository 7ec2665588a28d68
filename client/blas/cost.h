/* Which is quicker for a call: the program's own BLAS, or the daemon.
 *
 * Estimates start from the call's size and the count of cores, and are corrected by the time that calls of
 * the same type and about the same size really took. Safe with threads. */
#ifndef GEMMD_CLIENT_BLAS_COST_H
#define GEMMD_CLIENT_BLAS_COST_H

#include "client/blas/call.h"

/* Below this, one core finishes before a round trip to a GPU does. */
#define COST_FLOPS_MIN 4e6

enum side { SIDE_LOCAL, SIDE_DAEMON };

enum side cost_choose(const struct call *call);
void cost_observe(const struct call *call, enum side side, double seconds);

#endif
