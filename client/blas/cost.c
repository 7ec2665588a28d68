#include "client/blas/cost.h"

#include <math.h>
#include <sched.h>
#include <stdatomic.h>

/* First guesses, kind to the host so that a doubtful call stays there. */
#define CORE_F64_FLOPS 40e9
#define HOST_BYTES_PER_SECOND 100e9
#define GPU_FLOPS 20e12
#define STAGING_BYTES_PER_SECOND 8e9
#define ROUND_TRIP_SECONDS 60e-6

/* The share of time that goes to trying the side that seems slower, in case that has changed. */
#define CURIOSITY 0.02

enum { SIZE_CLASSES = 64 };

/* Real time over the first guess; 0 until something is known. A lost update does no harm. */
static struct history {
    _Atomic double factor[2];
    _Atomic bool daemon_is_warm;
    _Atomic enum side latest;
} histories[GEMMD_CF64 - GEMMD_F32 + 1][SIZE_CLASSES];

static int core_count(void)
{
    static _Atomic int count;
    cpu_set_t allowed;
    if (count == 0)
        count = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : CPU_SETSIZE;
    return count;
}

static double first_guess(const struct call *call, enum side side)
{
    const double flops = call_flops(call), bytes = call_bytes(call);
    if (side == SIDE_DAEMON)
        return ROUND_TRIP_SECONDS + bytes / STAGING_BYTES_PER_SECOND + flops / GPU_FLOPS;
    const int lanes = call->type == GEMMD_F32 || call->type == GEMMD_CF32 ? 2 : 1;
    return bytes / HOST_BYTES_PER_SECOND + flops / (CORE_F64_FLOPS * lanes * core_count());
}

static struct history *history_of(const struct call *call)
{
    return &histories[call->type - GEMMD_F32][ilogb(call_flops(call) + 1) % SIZE_CLASSES];
}

static double factor_of(const struct history *history, enum side side)
{
    const double factor = history->factor[side];
    return factor > 0 ? factor : 1;
}

enum side cost_choose(const struct call *call)
{
    const struct history *history = history_of(call);
    const double local = first_guess(call, SIDE_LOCAL) * factor_of(history, SIDE_LOCAL);
    const double daemon = first_guess(call, SIDE_DAEMON) * factor_of(history, SIDE_DAEMON);
    return daemon < local ? SIDE_DAEMON : SIDE_LOCAL;
}

void cost_observe(const struct call *call, enum side side, double seconds)
{
    struct history *history = history_of(call);
    /* The first call of a size loads kernels and touches fresh pages, which later ones do not. */
    if (side == SIDE_DAEMON && !atomic_exchange(&history->daemon_is_warm, true))
        return;
    /* Bad news of the side in use counts only in part, because one call may just have been descheduled. */
    const double seen = seconds / first_guess(call, side), known = history->factor[side];
    const bool in_use = atomic_exchange(&history->latest, side) == side && known > 0;
    history->factor[side] = in_use && seen > known ? sqrt(seen * known) : seen;

    const enum side other = side == SIDE_LOCAL ? SIDE_DAEMON : SIDE_LOCAL;
    const double before = factor_of(history, other);
    history->factor[other] = fmax(before - CURIOSITY * seconds / first_guess(call, other), before / 2);
}
