#include "client/blas/cost.h"

#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

/* First guesses, kind to the host so that a doubtful call stays there. */
#define CORE_F64_FLOPS 40e9
#define HOST_BYTES_PER_SECOND 100e9
#define GPU_FLOPS 20e12
#define STAGING_BYTES_PER_SECOND 8e9
#define ROUND_TRIP_SECONDS 60e-6

/* What a change of side costs once: connecting and pinning a staging region, or waking the BLAS's threads. */
#define CONNECT_SECONDS 2e-3
#define PIN_BYTES_PER_SECOND 1e9
#define PINNED_BYTES_MAX 64e6
#define WAKE_SECONDS 20e-3

/* The share of time that goes to trying the side that seems slower. It halves with each trial that is lost.
 */
#define CURIOSITY 0.02
/* A side must seem this much quicker than the favourite before its savings count. */
#define CLEAR_GAIN 0.8
/* The share of time that may go to waiting for kernels, unless one call on the host outlasts a compile. */
#define KERNEL_WAIT_SHARE 0.04
#define COMPILE_SECONDS 2.0
#define REST_SECONDS_MAX 0.25

enum { SIZE_CLASSES = 64, CALLS_AVERAGED = 8, TRIAL_CALLS = 6, HALVINGS_MAX = 2, OUTLIER = 4 };

/* Real time over the first guess. Both are 1 until a call has been timed. */
struct pace {
    double mean; /* of recent calls */
    double hope; /* the best, since the side last lost a trial: a slow spell is not held against it */
    int calls;
};

static struct history {
    struct pace paces[2];
    enum side favourite;
    double credit; /* seconds that the next trial may lose */
    double rest;   /* seconds on the host before the daemon is asked again */
    int halvings;
    bool on_trial;
    int trial_calls;
    double trial_loss;
} histories[GEMMD_CF64 - GEMMD_F32 + 1][SIZE_CLASSES];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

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

static double price_of_change(const struct call *call, enum side to)
{
    return to == SIDE_LOCAL
               ? WAKE_SECONDS
               : CONNECT_SECONDS + fmin(call_bytes(call), PINNED_BYTES_MAX) / PIN_BYTES_PER_SECOND;
}

static struct history *lock_history(const struct call *call)
{
    struct history *history = &histories[call->type - GEMMD_F32][ilogb(call_flops(call) + 1) % SIZE_CLASSES];
    pthread_mutex_lock(&lock);
    if (history->paces[SIDE_LOCAL].mean == 0)
        history->paces[SIDE_LOCAL] = history->paces[SIDE_DAEMON] = (struct pace){.mean = 1, .hope = 1};
    return history;
}

static enum side challenger(const struct history *history)
{
    return history->favourite == SIDE_LOCAL ? SIDE_DAEMON : SIDE_LOCAL;
}

static double usual_seconds(const struct history *history, const struct call *call, enum side side)
{
    return history->paces[side].mean * first_guess(call, side);
}

static double challengers_seconds(const struct history *history, const struct call *call)
{
    return history->paces[challenger(history)].hope * first_guess(call, challenger(history));
}

static double saving(const struct history *history, const struct call *call, double favourites_seconds)
{
    return fmax(CLEAR_GAIN * favourites_seconds - challengers_seconds(history, call), 0);
}

/* A trial takes at least two calls. */
static bool trial_is_paid_for(const struct history *history, const struct call *call)
{
    const double usual = usual_seconds(history, call, history->favourite);
    const double risk = 2 * fmax(challengers_seconds(history, call) - usual, 0);
    return history->credit + saving(history, call, usual) >=
           price_of_change(call, challenger(history)) + risk;
}

enum side cost_choose(const struct call *call)
{
    struct history *history = lock_history(call);
    if (!history->on_trial && trial_is_paid_for(history, call)) {
        history->on_trial = true;
        history->trial_calls = 0;
        history->trial_loss = 0;
    }
    enum side side = history->on_trial ? challenger(history) : history->favourite;
    if (history->rest > 0)
        side = SIDE_LOCAL;
    pthread_mutex_unlock(&lock);
    return side;
}

static void add_sample(struct pace *pace, double seen)
{
    if (pace->calls == 0 || (pace->calls < CALLS_AVERAGED && seen < pace->mean / OUTLIER))
        *pace = (struct pace){.mean = seen, .hope = seen};
    pace->calls += pace->calls < CALLS_AVERAGED;
    pace->mean += (fmin(seen, OUTLIER * pace->mean) - pace->mean) / pace->calls;
    pace->hope = fmin(pace->hope, seen);
}

static void observe_trial(struct history *history, const struct call *call, double seconds)
{
    const enum side side = challenger(history);
    struct pace *pace = &history->paces[side];
    const double to_beat = usual_seconds(history, call, history->favourite);
    history->trial_loss += seconds - to_beat;
    /* The first call wakes threads and touches fresh pages, which later ones do not. */
    if (++history->trial_calls == 1) {
        pace->calls = 0;
        return;
    }
    add_sample(pace, seconds / first_guess(call, side));
    if (usual_seconds(history, call, side) >= to_beat) {
        pace->hope = pace->mean;
        history->halvings += history->halvings < HALVINGS_MAX;
    } else if (history->trial_calls >= TRIAL_CALLS) {
        history->favourite = side;
        history->halvings = 0;
    } else {
        return;
    }
    history->on_trial = false;
    history->credit = fmin(-history->trial_loss, 0);
}

static void observe_favourite(struct history *history, const struct call *call, double seconds)
{
    struct pace *pace = &history->paces[history->favourite];
    const double guess = first_guess(call, history->favourite);
    if (pace->calls == 0 && seconds > guess)
        seconds = fmax(seconds - WAKE_SECONDS, guess);
    add_sample(pace, seconds / guess);
    history->credit += ldexp(CURIOSITY * seconds, -history->halvings) +
                       saving(history, call, fmin(seconds, pace->mean * guess));
}

void cost_observe(const struct call *call, enum side side, double seconds)
{
    if (call_flops(call) < COST_FLOPS_MIN || seconds <= 0)
        return;
    struct history *history = lock_history(call);
    history->rest = fmax(history->rest - seconds, 0);
    if (side == history->favourite)
        observe_favourite(history, call, seconds);
    else if (history->on_trial)
        observe_trial(history, call, seconds);
    pthread_mutex_unlock(&lock);
}

int cost_kernel_wait_ms(const struct call *call)
{
    const double local = usual_seconds(lock_history(call), call, SIDE_LOCAL);
    pthread_mutex_unlock(&lock);
    return local > COMPILE_SECONDS ? 0 : (int)(KERNEL_WAIT_SHARE * local * 1000) + 1;
}

void cost_observe_refusal(const struct call *call, double seconds)
{
    lock_history(call)->rest = fmin(seconds / KERNEL_WAIT_SHARE, REST_SECONDS_MAX);
    pthread_mutex_unlock(&lock);
}

void cost_start_child(void)
{
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}
