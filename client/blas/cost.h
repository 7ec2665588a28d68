/* Learns which is quicker for a call: the program's own BLAS, or the daemon. Safe with threads. */
#pragma once

#include <stdbool.h>

#include "client/blas/routines.h"

/* Below this, one core finishes before a round trip to a GPU does. */
#define COST_FLOPS_MIN 4e6

/* The speeds of a product, for first guesses. */
#define COST_CORE_F64_FLOPS 32e9
#define COST_GPU_FLOPS 20e12

/* What a call asks for. */
struct work {
    enum routine routine;
    double flops;
    double bytes;                     /* that cross to the daemon and back */
    double operand_bytes;             /* as the worker counts them towards pinning */
    double core_seconds, gpu_seconds; /* first guesses at the arithmetic, on one core and on a GPU */
    double serial_seconds;            /* more time on the host, which threads do not shorten */
    bool needs_solver;                /* the daemon's LAPACK, and no kernel */
    unsigned calls_ended;             /* set by cost_why_local: like calls that ended before this one began */
};

enum side { SIDE_LOCAL, SIDE_DAEMON };

/* For the first guesses: the program's BLAS has no threads, and multiplies at this speed. */
void cost_set_slow_host(double flops_per_second);

/* NULL if the call should go to the daemon, where other threads' calls will take `seconds_ahead`. */
const char *cost_why_local(struct work *work, double seconds_ahead);
/* Three of its answers. */
extern const char cost_no_worker[], cost_no_kernel[], cost_no_solver[];

void cost_observe(const struct work *work, enum side side, double seconds);

double cost_local_seconds(const struct work *work);
/* Once its turn has come. */
double cost_daemon_seconds(const struct work *work);
/* The time that the call can lose, and still end sooner than on the host. */
double cost_slack_seconds(const struct work *work);
/* How long the call may wait for a worker to start, and then for its kernels or its LAPACK. */
double cost_worker_wait_seconds(const struct work *work);
double cost_code_wait_seconds(const struct work *work);
/* The daemon did not do the call, as when its kernels were not ready by then, and `seconds` were lost. */
void cost_observe_refusal(const struct work *work, const char *cause, double seconds);

/* After fork. */
void cost_start_child(void);
