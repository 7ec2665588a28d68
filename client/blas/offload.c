/* The path of a call that is not small. guest_enter puts aside the program's errno, floating-point
 * environment and cancellation state. The call is then checked against each reason to keep it on the host,
 * and sent if there is none. Once the program's state is back, the exceptions that its own BLAS would have
 * raised are raised. */
#include "client/blas/offload.h"

#include <fenv.h>
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#include "client/blas/connection.h"
#include "client/blas/own_blas.h"
#include "client/dropin/report.h"
#include "client/lib/base/guest.h"

/* The daemon is taken for frozen after ANSWER_SECONDS and twice the host's time for the call. A wait for
 * kernels is cut into attempts, so that the daemon shows in each that it is alive. */
enum { ANSWER_SECONDS = 4, KERNEL_ATTEMPT_MS = 1000, KERNEL_SECONDS_MAX = 120 };
/* With GEMMD_BLAS_MIN_FLOPS the host is never timed, and the daemon may be a CPU device on a busy core. */
#define SLOW_CORE_FACTOR 16
#define SLOW_CORE_BYTES_PER_SECOND 200e6
/* A tuned BLAS multiplies faster on one core, and the reference BLAS does not. */
#define SLOW_BLAS_FLOPS 10e9

/* Only gemmd's own program has this. */
extern const char gemmd_daemon_process __attribute__((weak, visibility("default")));

_Atomic uint64_t offload_min_terms[2];

static struct {
    bool automatic;
    double min_flops;
} settings;

static _Atomic int64_t ns_at_daemon; /* that the calls in progress are expected to take there */
/* The routines that this thread is doing locally. The reference CBLAS calls the Fortran routine, which brings
 * the same call here again. Any other routine that it calls is a call of its own. */
static _Thread_local bool in_own_blas[ROUTINE_COUNT];

/* ---- Settings ---- */

static bool open_report(void)
{
    return report_open("GEMMD_BLAS_LOG", "offloaded", "local");
}

__attribute__((constructor)) static void open_report_early(void)
{
    open_report();
}

static bool is_blank(const char *text)
{
    return !text || text[strspn(text, " \t\r\n")] == '\0';
}

static void read_min_flops(const char *text)
{
    char *end = NULL;
    const double flops = strtod(text, &end);
    if (!is_blank(end) || !isgreaterequal(flops, 0)) {
        report_print("gemmd: ignoring GEMMD_BLAS_MIN_FLOPS=\"%s\", which is not a number like 0 or 1e9\n",
                     text);
        return;
    }
    settings.min_flops = flops;
    settings.automatic = false;
}

static void start_child(void)
{
    ns_at_daemon = 0;
    connection_start_child();
    cost_start_child();
}

/* At the first call, so that a program may set the variables itself. */
static void configure(void)
{
    const char *min_flops = getenv("GEMMD_BLAS_MIN_FLOPS");
    settings.automatic = true;
    settings.min_flops = COST_FLOPS_MIN;
    if (!is_blank(min_flops))
        read_min_flops(min_flops);
    if (&gemmd_daemon_process)
        settings.min_flops = INFINITY;
    pthread_atfork(NULL, NULL, start_child);
    const uint64_t real_terms = open_report() ? 0 : (uint64_t)fmin(settings.min_flops / 2, 0x1p63);
    offload_min_terms[0] = real_terms;
    offload_min_terms[1] = real_terms / 4;
}

/* ---- The program's floating-point environment ---- */

/* The daemon rounds to nearest, and no underflow or inexact result can be deduced from its answer. */
static bool needs_host_arithmetic(void)
{
#ifdef __x86_64__ /* glibc reads the x87's settings, and a program may have changed SSE's alone */
    const unsigned masks = _MM_MASK_UNDERFLOW | _MM_MASK_INEXACT | _MM_MASK_DENORM;
    return (_mm_getcsr() & (masks | _MM_ROUND_MASK)) != (masks | _MM_ROUND_NEAREST);
#else
    return fegetround() != FE_TONEAREST || (fegetexcept() & (FE_UNDERFLOW | FE_INEXACT));
#endif
}

/* By arithmetic, as a BLAS does it: feraiseexcept uses the x87 for an overflow, and so misses SSE's traps. */
static void raise_exceptions(int exceptions)
{
    volatile float huge = 0x1p127F, zero = 0;
    if (exceptions & FE_OVERFLOW)
        huge = huge * 2;
    if (exceptions & FE_INVALID)
        zero = zero * INFINITY;
}

/* ---- Offloading. Each function returns why the call was not offloaded, or NULL if it was. ---- */

static double seconds_since(int64_t nanoseconds)
{
    return (double)(report_clock_ns() - nanoseconds) * 1e-9;
}

static int milliseconds(double seconds)
{
    return (int)fmin(1000 * seconds + 1, INT32_MAX);
}

static struct patience patience_for(const struct work *work)
{
    const double slow_seconds = (work->core_seconds + work->serial_seconds) * SLOW_CORE_FACTOR +
                                work->bytes / SLOW_CORE_BYTES_PER_SECOND;
    if (!settings.automatic)
        return (struct patience){.answer_ms = milliseconds(ANSWER_SECONDS + 2 * slow_seconds)};
    return (struct patience){.compile_later = true,
                             .estimate_ms = milliseconds(cost_slack_seconds(work) + work->gpu_seconds),
                             .answer_ms = milliseconds(ANSWER_SECONDS + 2 * cost_local_seconds(work))};
}

static const char *send_call(const struct offer *offer, gemmd_client *client, double own_share,
                             struct outcome *outcome)
{
    const struct work *work = &offer->work;
    const double wait =
        fmin(settings.automatic ? cost_code_wait_seconds(work) : INFINITY, KERNEL_SECONDS_MAX);
    struct patience patience = patience_for(work);
    const int64_t began_ns = report_clock_ns();
    gemmd_status status;
    int64_t attempt_ns;
    double left = wait;
    do {
        attempt_ns = report_clock_ns();
        patience.kernel_ms = MIN(milliseconds(left), KERNEL_ATTEMPT_MS);
        status = offer->kind->submit(offer->call, client, patience, outcome);
        left = wait - seconds_since(began_ns);
    } while (status == GEMMD_ERROR_NOT_READY && patience.kernel_ms == KERNEL_ATTEMPT_MS && left > 0);
    if (status == GEMMD_ERROR_NOT_READY && settings.automatic)
        outcome->why_not = work->needs_solver ? cost_no_solver : cost_no_kernel;
    if (outcome->why_not) {
        cost_observe_refusal(work, outcome->why_not, seconds_since(began_ns));
        return outcome->why_not;
    }
    if (status != GEMMD_OK)
        return connection_failed(status, seconds_since(began_ns));
    connection_worked();
    cost_observe(work, SIDE_DAEMON, (seconds_since(attempt_ns) - outcome->compile_seconds) * own_share);
    return NULL;
}

/* A program that makes one large call has only the first guess, which is a hundred times too short for the
 * reference BLAS. */
static void measure_host(const struct offer *offer)
{
    static atomic_bool measured;
    if (!offer->own || measured || atomic_exchange(&measured, true))
        return;
    const double speed = own_blas_speed(offer->own);
    if (speed > 0 && speed < SLOW_BLAS_FLOPS)
        cost_set_slow_host(speed);
}

static const char *offload_if_quicker(struct offer *offer, struct outcome *outcome)
{
    measure_host(offer);
    offer->timed = true;
    const char *why_not = cost_why_local(&offer->work, (double)ns_at_daemon * 1e-9);
    if (why_not)
        return why_not;
    const int64_t own_ns = (int64_t)(1e9 * cost_daemon_seconds(&offer->work)) + 1;
    const int64_t all_ns = atomic_fetch_add(&ns_at_daemon, own_ns) + own_ns;
    gemmd_client *client = connection_get(&offer->work, &why_not);
    why_not = client ? send_call(offer, client, (double)own_ns / (double)all_ns, outcome) : why_not;
    ns_at_daemon -= own_ns;
    return why_not;
}

static const char *offload(struct offer *offer, bool needs_host, struct outcome *outcome)
{
    if (offer->work.flops < settings.min_flops)
        return "too small";
    if (needs_host)
        return "the rounding mode or a trap needs the host";
    const char *why_not = offer->kind->obstacle ? offer->kind->obstacle(offer->call) : NULL;
    if (why_not || settings.automatic)
        return why_not ? why_not : offload_if_quicker(offer, outcome);
    gemmd_client *client = connection_get(NULL, &why_not);
    return client ? send_call(offer, client, 1, outcome) : why_not;
}

static void count(const struct offer *offer)
{
    const struct report_key key = {
        routine_name(offer->routine), offer->why_local, offer->m, offer->n, offer->k, offer->batch};
    report_call(&key, report_clock_ns() - offer->arrived_ns);
}

bool offload_try(struct offer *offer)
{
    static pthread_once_t configured = PTHREAD_ONCE_INIT;
    if (in_own_blas[offer->routine])
        return false;
    offer->arrived_ns = report_clock_ns();
    const bool needs_host = needs_host_arithmetic();
    struct outcome outcome = {0};
    guest_enter();
    pthread_once(&configured, configure);
    offer->work = offer->kind->measure(offer->call);
    offer->work.routine = offer->routine;
    offer->why_local = offload(offer, needs_host, &outcome);
    guest_leave();
    if (offer->why_local) {
        in_own_blas[offer->routine] = true;
        offer->began_ns = report_clock_ns();
        return false;
    }
    count(offer);
    raise_exceptions(outcome.exceptions);
    return true;
}

void offload_local_done(const struct offer *offer)
{
    if (!offer->why_local)
        return;
    in_own_blas[offer->routine] = false;
    count(offer);
    if (offer->timed) {
        guest_enter();
        cost_observe(&offer->work, SIDE_LOCAL, seconds_since(offer->began_ns));
        guest_leave();
    }
}
