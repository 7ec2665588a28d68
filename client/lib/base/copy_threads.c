/* One pool serves the process, a copy at a time. The caller divides its copy into chunks and wakes the helper
 * threads. All of them, the caller included, then claim chunks from an atomic counter until none is left.
 *
 * A caller that finds the pool busy copies alone. Many such callers would fill every core, and the daemon's
 * worker would then lose its own for milliseconds at a time, which every user's small products wait for. So
 * only some threads may copy at once: helpers make way for callers, and further callers sleep. */
#include "client/lib/base/copy_threads.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/param.h>
#include <time.h>

#include "client/lib/base/spin.h"
#include "proto/wire/wire.h"

enum {
    THREADS_USUAL = 8, /* more gain little, and lengthen the stalls of other clients' small requests */
    THREADS_MAX = 64,
    CHUNK_BYTES = 32 << 10,
    THREAD_BYTES_MIN = 64 << 10,  /* less is copied before a polling thread has joined in */
    SHARED_BYTES_MIN = 256 << 10, /* the moves of a streamed request can be this short */
    POLL_US = 500,                /* the next move of a stream comes sooner than a thread wakes */
    IDLE_SECONDS = 2
};

struct pool {
    /* The job is read only after claiming chunks, and stays as it is until they are counted. */
    copy_threads_task *task;
    const void *context;
    int64_t bytes;
    atomic_bool busy;
    _Atomic int64_t unclaimed, unfinished; /* chunks */

    pthread_mutex_t lock; /* for starting, sleeping and leaving */
    pthread_cond_t posted, vacated;
    _Atomic int helpers, helpers_awake;
    _Atomic int callers, places; /* that are copying; for them and the helpers together */
    int helpers_wanted, helpers_max;
    atomic_bool spare_cores; /* beyond the copying threads, so that polling holds nobody up */
};

#define POOL_INIT                                                              \
    {                                                                          \
        .lock = PTHREAD_MUTEX_INITIALIZER, .posted = PTHREAD_COND_INITIALIZER, \
        .vacated = PTHREAD_COND_INITIALIZER                                    \
    }
static struct pool pool = POOL_INIT;

static int allowed_threads(int cores)
{
    const char *setting = getenv("GEMMD_COPY_THREADS");
    const long asked = setting ? strtol(setting, NULL, 10) : 0;
    if (asked > 0)
        return (int)MIN(asked, THREADS_MAX);
    return MIN(cores, THREADS_USUAL);
}

/* Shares shrink as the job does: long runs suit the memory, and short ones let all threads end together. */
static void work(void)
{
    for (int64_t left; (left = pool.unclaimed) > 0;) {
        const int64_t shares = 2 * ((int64_t)pool.helpers + 1); /* read once: helpers come and go */
        const int64_t share = howmany(left, shares);
        if (!atomic_compare_exchange_weak(&pool.unclaimed, &left, left - share))
            continue;
        const int64_t from = (howmany(pool.bytes, CHUNK_BYTES) - left) * CHUNK_BYTES;
        pool.task(pool.context, from, MIN(from + share * CHUNK_BYTES, pool.bytes));
        pool.unfinished -= share;
    }
}

static int free_places(void)
{
    return pool.places - pool.callers - pool.helpers_awake;
}

/* False after IDLE_SECONDS without work: the helper has left the pool, and must exit. */
static bool await_job(void)
{
    struct spin spin = spin_until(clock_us() + (pool.spare_cores ? POLL_US : 0));
    while (free_places() >= 0) {
        if (pool.unclaimed > 0)
            return true;
        if (!spin_again(&spin))
            break;
    }
    struct timespec limit;
    clock_gettime(CLOCK_REALTIME, &limit);
    limit.tv_sec += IDLE_SECONDS;
    pthread_mutex_lock(&pool.lock);
    pool.helpers_awake--;
    const bool stays = (pool.unclaimed > 0 && free_places() > 0) ||
                       pthread_cond_timedwait(&pool.posted, &pool.lock, &limit) == 0;
    pool.helpers_awake += stays;
    pool.helpers -= !stays;
    pthread_mutex_unlock(&pool.lock);
    return stays;
}

static void *run_helper(void *unused);

/* Starts one helper, if one is wanted. Each starts the next, so that the caller pays for only the first. They
 * block the signals that are sent to the process, which leaves those to the application's own threads. A
 * fault in the application's memory still reaches its handler. */
static void start_helper(void)
{
    pthread_mutex_lock(&pool.lock);
    const bool wanted = pool.helpers < pool.helpers_wanted;
    pool.helpers += wanted;
    pthread_mutex_unlock(&pool.lock);
    if (!wanted)
        return;
    sigset_t all, before;
    sigfillset(&all);
    sigdelset(&all, SIGSEGV);
    sigdelset(&all, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    if (pthread_create(&thread, NULL, run_helper, NULL) == 0)
        pthread_detach(thread);
    else
        pool.helpers--;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void *run_helper(void *unused)
{
    start_helper();
    pool.helpers_awake++;
    while (await_job())
        work();
    return unused;
}

static void wake_helpers(int64_t bytes)
{
    pthread_mutex_lock(&pool.lock);
    pool.helpers_wanted = (int)MIN(pool.helpers_max, bytes / THREAD_BYTES_MIN - 1);
    if (pool.callers == 1)
        pthread_cond_broadcast(&pool.posted);
    else if (free_places() > 0)
        pthread_cond_signal(&pool.posted);
    pthread_mutex_unlock(&pool.lock);
    start_helper();
}

static void share_copy(copy_threads_task *task, const void *context, int64_t bytes)
{
    if (atomic_exchange(&pool.busy, true)) {
        task(context, 0, bytes);
        return;
    }
    pool.task = task;
    pool.context = context;
    pool.bytes = bytes;
    pool.unfinished = howmany(bytes, CHUNK_BYTES);
    pool.unclaimed = howmany(bytes, CHUNK_BYTES);
    wake_helpers(bytes);
    work();
    for (struct spin spin = spin_until(DEADLINE_NONE); pool.unfinished > 0;)
        spin_again(&spin);
    pool.busy = false;
}

static void take_place(void)
{
    pthread_mutex_lock(&pool.lock);
    if (pool.helpers == 0 && pool.callers == 0) {
        const int cores = usable_cores(), threads = allowed_threads(cores);
        pool.helpers_max = threads - 1;
        pool.spare_cores = cores > threads;
        pool.places = MAX(threads, cores / 2); /* more copy no faster */
    }
    while (pool.callers >= pool.places)
        pthread_cond_wait(&pool.vacated, &pool.lock);
    pool.callers++;
    pthread_mutex_unlock(&pool.lock);
}

static void leave_place(void)
{
    pthread_mutex_lock(&pool.lock);
    pool.callers--;
    pthread_mutex_unlock(&pool.lock);
    pthread_cond_signal(&pool.vacated);
}

void copy_threads_run(copy_threads_task *task, const void *context, int64_t bytes)
{
    if (bytes < SHARED_BYTES_MIN) {
        task(context, 0, bytes);
        return;
    }
    take_place();
    share_copy(task, context, bytes);
    leave_place();
}

void copy_threads_forget(void)
{
    pool = (struct pool)POOL_INIT;
}
