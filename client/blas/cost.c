/* Calls of one routine share a history if their operation counts lie within a factor of two, and so do their
 * operations for each byte. It holds a ratio for each side, the host and the daemon: measured time over a
 * first guess from the sizes. Calls go to the preferred side, which at first is the host. The other side gets
 * a trial of a few calls once a budget covers the cost of switching and the time that the trial may lose. The
 * budget grows by a small share of each call's time, and by what the other side would seemingly have saved. A
 * side that wins its trial becomes the preferred one.
 *
 * Threads that call at once each have a core, whereas the daemon serves them in turn. So the daemon's time is
 * multiplied by the crowd, which is the usual number of like calls in progress. */
#include "client/blas/cost.h"

#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/param.h>

#include "client/lib/base/spin.h"
#include "proto/count.h"
#include "proto/mapping.h"

/* The first guesses favour the host, so that a doubtful call stays there. */
#define HOST_BYTES_PER_SECOND 100e9
#define STAGING_BYTES_PER_SECOND 24e9
#define CORE_STAGING_BYTES_PER_SECOND 8e9
#define CORE_STAGING_BYTES 4e6 /* less gains little from more threads */
#define ROUND_TRIP_SECONDS 60e-6

/* What a change of side costs once: connecting and pinning a staging region, or waking the BLAS's threads. */
#define CONNECT_SECONDS 2e-3
#define PIN_BYTES_PER_SECOND 3e9
#define PINNED_BYTES_MAX 64e6
#define WAKE_SECONDS 20e-3

/* The share of time that goes to trials. It halves with each trial that is lost. */
#define TRIAL_SHARE 0.02
/* A side must seem this much quicker than the preferred before its savings count. */
#define CLEAR_GAIN 0.8
/* What an H200's worker takes to make its context, to compile a portable kernel and to load cuSOLVER. A call
 * waits for these if it would still end sooner than on the host. */
#define WORKER_SECONDS 0.3
#define COMPILE_SECONDS 0.35
#define LOAD_SECONDS 0.2
/* Any other call waits only as long as a running worker takes to greet it, or to read a cached kernel. */
#define SHORT_WAIT_SHARE 0.04
#define SHORT_WAIT_SECONDS_MAX 0.02
#define GREETING_SECONDS 4e-3
#define REST_SECONDS_MAX 0.25

enum { SIZE_CLASSES = 32, DENSITY_CLASSES = 12 };
enum { CALLS_AVERAGED = 8, WARM_UP_CALLS_MAX = 3, TIMED_CALLS = 5, HALVINGS_MAX = 2, OUTLIER = 4 };

/* Measured time over the first guess. Both are 1 until a call has been timed. */
struct ratio {
    double mean; /* of recent calls */
    double best; /* since the side last lost a trial, so that a busy spell does not rule the side out */
    int calls;
};

static struct history {
    struct ratio ratios[2];
    enum side preferred;
    double budget; /* seconds that the next trial may lose */
    double rest;   /* seconds on the host before the daemon is asked again */
    const char *rest_cause;
    int halvings;
    bool on_trial;
    int trial_calls, untimed_calls;
    double trial_loss;
    double crowd;
    unsigned calls_ended;
} histories[ROUTINE_COUNT][SIZE_CLASSES][DENSITY_CLASSES];

const char cost_no_worker[] = "the daemon's worker is not ready";
const char cost_no_kernel[] = "its kernel is not ready";
const char cost_no_solver[] = "the daemon's LAPACK is not loaded yet";

static struct {
    int cores, threads;
    double slowness; /* against COST_CORE_F64_FLOPS; 0 for a tuned BLAS */
} host;
static double pinned_bytes;
/* What all calls that stayed on the host would have saved. Pinning serves them all, so they pay for it
 * together. */
static double forgone_seconds;
/* It is held for less time than a thread takes to fall asleep. */
static pthread_mutex_t lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;

static void count_threads(void)
{
    static const char *const limits[] = {"OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS"};
    long asked = 0;
    for (size_t i = 0; i < COUNT(limits) && asked <= 0; i++) {
        const char *text = getenv(limits[i]);
        asked = text ? strtol(text, NULL, 10) : 0;
    }
    host.cores = usable_cores();
    host.threads = asked > 0 ? (int)MIN(asked, host.cores) : host.cores;
}

void cost_set_slow_host(double flops_per_second)
{
    pthread_mutex_lock(&lock);
    host.slowness = COST_CORE_F64_FLOPS / flops_per_second;
    pthread_mutex_unlock(&lock);
}

static double first_guess(const struct work *work, enum side side)
{
    if (side == SIDE_LOCAL)
        return work->bytes / HOST_BYTES_PER_SECOND + work->serial_seconds +
               work->core_seconds * (host.slowness > 0 ? host.slowness : 1.0 / host.threads);
    const double copiers = fmin(host.cores, fmax(work->bytes / CORE_STAGING_BYTES, 1));
    return ROUND_TRIP_SECONDS + work->gpu_seconds +
           work->bytes / fmin(copiers * CORE_STAGING_BYTES_PER_SECOND, STAGING_BYTES_PER_SECOND);
}

static double price_of_change(const struct work *work, enum side to, double own_budget)
{
    const double unpinned = fmax(fmin(work->bytes, PINNED_BYTES_MAX) - pinned_bytes, 0);
    return to == SIDE_LOCAL
               ? WAKE_SECONDS
               : CONNECT_SECONDS +
                     fmax(unpinned / PIN_BYTES_PER_SECOND - fmax(forgone_seconds - own_budget, 0), 0);
}

static struct history *lock_history(const struct work *work)
{
    const int density = MIN(ilogb(work->flops / (work->bytes + 1) + 1), DENSITY_CLASSES - 1);
    struct history *history = &histories[work->routine][ilogb(work->flops + 1) % SIZE_CLASSES][density];
    pthread_mutex_lock(&lock);
    if (!host.cores)
        count_threads();
    if (history->crowd == 0) {
        history->ratios[SIDE_LOCAL] = history->ratios[SIDE_DAEMON] = (struct ratio){.mean = 1, .best = 1};
        history->crowd = 1;
    }
    return history;
}

static double crowd_on(const struct history *history, enum side side)
{
    return side == SIDE_DAEMON ? history->crowd : 1;
}

static enum side other_side(const struct history *history)
{
    return history->preferred == SIDE_LOCAL ? SIDE_DAEMON : SIDE_LOCAL;
}

static double usual_seconds(const struct history *history, const struct work *work, enum side side)
{
    return history->ratios[side].mean * first_guess(work, side) * crowd_on(history, side);
}

static double other_side_seconds(const struct history *history, const struct work *work)
{
    const enum side side = other_side(history);
    return history->ratios[side].best * first_guess(work, side) * crowd_on(history, side);
}

static double saving(const struct history *history, const struct work *work, double preferred_seconds)
{
    return fmax(CLEAR_GAIN * preferred_seconds - other_side_seconds(history, work), 0);
}

/* A trial's first call wakes threads and touches fresh pages, which later ones do not. The daemon is also
 * slow up to the call that pins the staging region, but a trial of small calls cannot afford to wait for
 * that. */
static int warm_up_calls(const struct work *work, enum side side)
{
    const bool pins = side == SIDE_DAEMON && WARM_UP_CALLS_MAX * work->operand_bytes > UNPINNED_BYTES_MAX;
    return pins ? (int)(UNPINNED_BYTES_MAX / work->operand_bytes) + 1 : 1;
}

/* A trial times at least one call. */
static bool trial_is_paid_for(const struct history *history, const struct work *work)
{
    const double usual = usual_seconds(history, work, history->preferred);
    const int calls = warm_up_calls(work, other_side(history)) + 1;
    const double risk = calls * fmax(other_side_seconds(history, work) - usual, 0);
    if (history->preferred == SIDE_LOCAL && history->crowd >= 2 && risk > 0)
        return false; /* a trial would also take a core from one of the threads, for the worker */
    return history->budget + saving(history, work, usual) >=
           price_of_change(work, other_side(history), fmax(history->budget, 0)) + risk;
}

static bool queue_is_slower(const struct history *history, const struct work *work, double seconds_ahead)
{
    return seconds_ahead > 0 && seconds_ahead + usual_seconds(history, work, SIDE_DAEMON) / history->crowd >
                                    CLEAR_GAIN * usual_seconds(history, work, SIDE_LOCAL);
}

const char *cost_why_local(struct work *work, double seconds_ahead)
{
    struct history *history = lock_history(work);
    work->calls_ended = history->calls_ended;
    if (!history->on_trial ||
        history->trial_calls == 0) { /* one that has yet to time a call may be dropped */
        history->on_trial = trial_is_paid_for(history, work);
        history->trial_calls = 0;
        history->untimed_calls = warm_up_calls(work, other_side(history));
        history->trial_loss = 0;
    }
    const char *why = NULL;
    if ((history->on_trial ? other_side(history) : history->preferred) == SIDE_LOCAL)
        why = history->on_trial ? "the host is being timed" : "no gain is expected";
    else if (history->rest > 0)
        why = history->rest_cause;
    else if (queue_is_slower(history, work, seconds_ahead))
        why = "other threads are using the daemon";
    pthread_mutex_unlock(&lock);
    return why;
}

static void add_sample(struct ratio *ratio, double seen)
{
    if (ratio->calls == 0 || (ratio->calls < CALLS_AVERAGED && seen < ratio->mean / OUTLIER))
        *ratio = (struct ratio){.mean = seen, .best = seen};
    ratio->calls += ratio->calls < CALLS_AVERAGED;
    ratio->mean += (fmin(seen, OUTLIER * ratio->mean) - ratio->mean) / ratio->calls;
    ratio->best = fmin(ratio->best, seen);
}

static void observe_trial(struct history *history, const struct work *work, double seconds)
{
    const enum side side = other_side(history);
    struct ratio *ratio = &history->ratios[side];
    const double to_beat = usual_seconds(history, work, history->preferred);
    history->trial_loss += seconds * crowd_on(history, side) - to_beat;
    const int timed_calls = ++history->trial_calls - history->untimed_calls;
    if (timed_calls <= 0) {
        ratio->calls = 0;
        return;
    }
    add_sample(ratio, seconds / first_guess(work, side));
    if (usual_seconds(history, work, side) >= to_beat) {
        ratio->best = ratio->mean;
        history->halvings += history->halvings < HALVINGS_MAX;
    } else if (timed_calls >= TIMED_CALLS) {
        history->preferred = side;
        history->halvings = 0;
    } else {
        return;
    }
    history->on_trial = false;
    history->budget = fmin(-history->trial_loss, 0);
}

static void observe_preferred(struct history *history, const struct work *work, double seconds)
{
    struct ratio *ratio = &history->ratios[history->preferred];
    const double guess = first_guess(work, history->preferred);
    if (ratio->calls == 0 && seconds > guess)
        seconds = fmax(seconds - WAKE_SECONDS, guess);
    add_sample(ratio, seconds / guess);
    const double saved =
        saving(history, work, fmin(seconds, ratio->mean * guess) * crowd_on(history, history->preferred));
    history->budget += ldexp(TRIAL_SHARE * seconds, -history->halvings) + saved;
    forgone_seconds += history->preferred == SIDE_LOCAL ? saved : 0;
}

static double slack(const struct history *history, const struct work *work)
{
    return fmax(
        CLEAR_GAIN * usual_seconds(history, work, SIDE_LOCAL) - usual_seconds(history, work, SIDE_DAEMON), 0);
}

static bool is_awaited(const char *cause)
{
    return cause == cost_no_worker || cause == cost_no_kernel || cause == cost_no_solver;
}

void cost_observe(const struct work *work, enum side side, double seconds)
{
    if (work->flops < COST_FLOPS_MIN || seconds <= 0)
        return;
    struct history *history = lock_history(work);
    const unsigned crowd = ++history->calls_ended - work->calls_ended;
    history->crowd += (crowd - history->crowd) / fmin(fmax(history->calls_ended, 1), CALLS_AVERAGED);
    if (side == SIDE_DAEMON)
        pinned_bytes = fmax(pinned_bytes, work->bytes);
    history->rest = fmax(history->rest - seconds, 0);
    if (side == history->preferred)
        observe_preferred(history, work, seconds);
    else if (history->on_trial)
        observe_trial(history, work, seconds);
    else if (side == SIDE_LOCAL) /* as when other threads had the daemon */
        add_sample(&history->ratios[side], seconds / first_guess(work, side));
    pthread_mutex_unlock(&lock);
}

double cost_local_seconds(const struct work *work)
{
    const double local = usual_seconds(lock_history(work), work, SIDE_LOCAL);
    pthread_mutex_unlock(&lock);
    return local;
}

double cost_daemon_seconds(const struct work *work)
{
    const double seconds = lock_history(work)->ratios[SIDE_DAEMON].mean * first_guess(work, SIDE_DAEMON);
    pthread_mutex_unlock(&lock);
    return seconds;
}

double cost_slack_seconds(const struct work *work)
{
    const double seconds = slack(lock_history(work), work);
    pthread_mutex_unlock(&lock);
    return seconds;
}

static double wait_for(const struct work *work, double expected_seconds)
{
    const double seconds = cost_slack_seconds(work);
    return seconds >= expected_seconds
               ? seconds
               : fmin(SHORT_WAIT_SHARE * cost_local_seconds(work), SHORT_WAIT_SECONDS_MAX);
}

/* A new worker has no LAPACK loaded, but finds its kernels in the cache. */
double cost_worker_wait_seconds(const struct work *work)
{
    return GREETING_SECONDS + wait_for(work, WORKER_SECONDS + (work->needs_solver ? LOAD_SECONDS : 0));
}

/* A kernel is most often in the cache, so the first call that lacks one stakes half of its saving on that. */
double cost_code_wait_seconds(const struct work *work)
{
    const struct history *history = lock_history(work);
    const bool hopes = !work->needs_solver && history->rest_cause != cost_no_kernel;
    const double stake = hopes ? fmin(slack(history, work) / 2, SHORT_WAIT_SECONDS_MAX) : 0;
    pthread_mutex_unlock(&lock);
    return fmax(stake, wait_for(work, work->needs_solver ? LOAD_SECONDS : COMPILE_SECONDS));
}

void cost_observe_refusal(const struct work *work, const char *cause, double seconds)
{
    struct history *history = lock_history(work);
    const double rest = seconds / SHORT_WAIT_SHARE;
    if (cause != cost_no_kernel || history->rest_cause == cause)
        history->rest = is_awaited(cause) ? fmin(rest, fmax(REST_SECONDS_MAX, OUTLIER * seconds)) : rest;
    history->rest_cause = cause;
    pthread_mutex_unlock(&lock);
}

void cost_start_child(void)
{
    lock = (pthread_mutex_t)PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
}
