#include "client/blas/connection.h"

#include <math.h>
#include <pthread.h>
#include <stdatomic.h>

#include "client/dropin/report.h"
#include "proto/error.h"

/* After a failure the daemon is left alone for twice the time that was lost, and twice as long again for each
 * further failure in a row, within these limits. */
enum { PAUSE_DOUBLINGS_MAX = 6, PAUSE_SECONDS_MAX = 300 };
enum { GREETING_MS = 4000, LAPACK_ASK_MS = 20, CPU_DEVICE_PAUSE_SECONDS = 60 };

static pthread_mutex_t connecting = PTHREAD_MUTEX_INITIALIZER;
static gemmd_client *_Atomic client;
/* A connection that has been asked for, and an empty product that ends once a worker has taken it. */
static struct attempt {
    gemmd_client *client;
    gemmd_request *request;
    double seconds_lost;
} attempt;
static _Atomic int64_t paused_until_ns;
static const char *_Atomic pause_cause;
static atomic_int failures;
static atomic_bool warned;

static const char *start_pause(const char *cause, double seconds)
{
    pause_cause = cause;
    paused_until_ns = report_clock_ns() + (int64_t)(seconds * 1e9);
    return cause;
}

static bool is_paused(void)
{
    return report_clock_ns() < paused_until_ns;
}

static const char *cause_of(gemmd_status status)
{
    switch (status) {
    case GEMMD_ERROR_NO_DAEMON:
        return "no daemon";
    case GEMMD_ERROR_DENIED:
        return "the daemon is not trusted, or denies this user";
    case GEMMD_ERROR_TIMEOUT:
        return "the daemon did not answer in time";
    case GEMMD_ERROR_NO_MEMORY:
        return "out of memory";
    default:
        return "the daemon failed";
    }
}

const char *connection_failed(gemmd_status status, double seconds_lost)
{
    const char *message = gemmd_last_error();
    if (!atomic_exchange(&warned, true))
        report_print("gemmd: warning: using the program's own BLAS for now: %s\n",
                     *message && status != GEMMD_ERROR_TIMEOUT ? message : cause_of(status));
    if (failures < PAUSE_DOUBLINGS_MAX)
        failures++;
    return start_pause(cause_of(status), fmin(ldexp(seconds_lost, failures), PAUSE_SECONDS_MAX));
}

void connection_worked(void)
{
    failures = 0;
}

static gemmd_status await_worker(const struct work *work)
{
    const gemmd_operand none = {.type = GEMMD_F64};
    if (!attempt.request)
        TRY(gemmd_submit(attempt.client,
                         &(gemmd_gemm){.size = sizeof(gemmd_gemm), .a = none, .b = none, .d = none},
                         &attempt.request));
    const double seconds = fmin(cost_worker_wait_seconds(work), GREETING_MS * 1e-3);
    const gemmd_status status = gemmd_wait(attempt.request, (int)ceil(seconds * 1e3), NULL);
    attempt.request = status == GEMMD_ERROR_TIMEOUT ? attempt.request : NULL;
    return status;
}

/* Most programs that multiply also factorise, so the worker begins to load its LAPACK. A NaN ends the call
 * before any data moves. */
static void ask_for_lapack(gemmd_client *connected)
{
    const gemmd_lapack_call call = {sizeof call,
                                    GEMMD_POTRF,
                                    GEMMD_F64,
                                    .uplo = 'L',
                                    .n = 1,
                                    .arrays = {{&(double){NAN}, 1}},
                                    .kernel_wait_ms = 1,
                                    .timeout_ms = LAPACK_ASK_MS};
    (void)gemmd_lapack(connected, &call, &(int32_t){0});
}

static void connect_now(const struct work *work)
{
    const int64_t began_ns = report_clock_ns();
    const gemmd_options options = {
        .size = sizeof options, .flags = GEMMD_CONNECT_LATER, .timeout_ms = GREETING_MS};
    gemmd_connection_info info = GEMMD_CONNECTION_INFO_INIT;
    gemmd_status status = attempt.client ? GEMMD_OK : gemmd_connect(&options, &attempt.client);
    if (status == GEMMD_OK && work)
        status = await_worker(work);
    if (status == GEMMD_OK)
        status = gemmd_describe(attempt.client, &info);
    const double seconds = (double)(report_clock_ns() - began_ns) * 1e-9;
    attempt.seconds_lost += seconds;
    if (attempt.request) {
        cost_observe_refusal(work, cost_no_worker, seconds);
        return;
    }
    if (status != GEMMD_OK)
        connection_failed(status, attempt.seconds_lost);
    else if (work && !info.is_gpu) /* the CPU device has the program's own cores, and copies besides */
        start_pause("the daemon has no GPU", CPU_DEVICE_PAUSE_SECONDS);
    else
        client = attempt.client;
    if (!client)
        gemmd_close(attempt.client);
    else if (work && !work->needs_solver)
        ask_for_lapack(client);
    attempt = (struct attempt){0};
}

gemmd_client *connection_get(const struct work *work, const char **why_not)
{
    if (!client && !is_paused() && (work ? pthread_mutex_trylock : pthread_mutex_lock)(&connecting) == 0) {
        if (!client && !is_paused())
            connect_now(work);
        pthread_mutex_unlock(&connecting);
    }
    const bool paused = is_paused();
    *why_not = paused || !work ? pause_cause : cost_no_worker;
    return paused ? NULL : client;
}

/* The thread that held the lock does not exist in the child. libgemmd makes the child a new connection. */
void connection_start_child(void)
{
    connecting = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    attempt = (struct attempt){0};
}
