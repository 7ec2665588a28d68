#include "client/lib/copy.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>

#include "proto/wire.h"

enum {
    THREADS_USUAL = 8, /* more gain little: memory is the limit */
    THREADS_MAX = 64,
    CHUNK_BYTES = 128 << 10,
    SHARED_BYTES_MIN = 1 << 20,
    POLL_US = 500, /* the next move of a stream comes sooner than a thread wakes */
    IDLE_SECONDS = 2
};

struct job {
    struct move move;
    char *operand, *packed;
    int64_t bytes, claimed;
    _Atomic int64_t copied;
};

/* Helpers take one job at a time. A thread that finds them busy copies alone. */
struct pool {
    pthread_mutex_t lock;
    pthread_cond_t posted;
    struct job *_Atomic job; /* NULL once all of it is claimed */
    int helpers;
    bool spare_cores; /* beyond the copying threads, so that polling holds nobody up */
};

#define POOL_INIT                                                                         \
    {                                                                                     \
        .lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP, .posted = PTHREAD_COND_INITIALIZER \
    }
static struct pool pool = POOL_INIT;

int usable_cores(void)
{
    cpu_set_t cores;
    return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : THREADS_MAX;
}

static int wanted_threads(void)
{
    const char *setting = getenv("GEMMD_COPY_THREADS");
    const long asked = setting ? strtol(setting, NULL, 10) : 0;
    if (asked > 0)
        return asked < THREADS_MAX ? (int)asked : THREADS_MAX;
    const int cores = usable_cores();
    return MIN(cores, THREADS_USUAL);
}

/* `from` and `to` count packed bytes. */
static void copy_range(const struct job *job, int64_t from, int64_t to)
{
    const struct move *move = &job->move;
    int64_t skip = from % move->width, line = from / move->width % move->lines,
            plane = from / move->width / move->lines;
    while (from < to) {
        char *strided = job->operand + plane * move->plane_pitch + line * move->pitch + skip;
        const int64_t bytes = move->width - skip < to - from ? move->width - skip : to - from;
        if (move->operand == OPERAND_D)
            memcpy(strided, job->packed + from, (size_t)bytes);
        else
            memcpy(job->packed + from, strided, (size_t)bytes);
        from += bytes;
        skip = 0;
        if (++line == move->lines) {
            line = 0;
            plane++;
        }
    }
}

/* Called, and returns, with the lock held. The job lasts until its last chunk is counted. */
static void copy_chunk(struct job *job)
{
    const int64_t from = job->claimed, to = from + CHUNK_BYTES < job->bytes ? from + CHUNK_BYTES : job->bytes;
    job->claimed = to;
    if (to == job->bytes)
        pool.job = NULL;
    pthread_mutex_unlock(&pool.lock);
    copy_range(job, from, to);
    job->copied += to - from;
    pthread_mutex_lock(&pool.lock);
}

/* With the lock held. False after a quiet while. */
static bool await_job(void)
{
    const double until = clock_us() + (pool.spare_cores ? POLL_US : 0);
    pthread_mutex_unlock(&pool.lock);
    while (!pool.job && clock_us() < until)
        continue;
    struct timespec limit;
    clock_gettime(CLOCK_REALTIME, &limit);
    limit.tv_sec += IDLE_SECONDS;
    pthread_mutex_lock(&pool.lock);
    return pool.job || pthread_cond_timedwait(&pool.posted, &pool.lock, &limit) == 0;
}

static void *help(void *unused)
{
    pthread_mutex_lock(&pool.lock);
    do {
        while (pool.job)
            copy_chunk(pool.job);
    } while (await_job());
    pool.helpers--;
    pthread_mutex_unlock(&pool.lock);
    return unused;
}

/* They block every signal, which leaves the application's signals to its own threads. */
static void start_helpers(void)
{
    const int wanted = wanted_threads() - 1;
    pool.spare_cores = usable_cores() > wanted + 1;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    for (; pool.helpers < wanted && pthread_create(&thread, NULL, help, NULL) == 0; pool.helpers++)
        pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static bool copy_with_helpers(struct job *job)
{
    pthread_mutex_lock(&pool.lock);
    const bool free = !pool.job;
    if (free) {
        if (pool.helpers == 0)
            start_helpers();
        pool.job = job;
        pthread_cond_broadcast(&pool.posted);
        while (job->claimed < job->bytes)
            copy_chunk(job);
    }
    pthread_mutex_unlock(&pool.lock);
    while (free && job->copied < job->bytes)
        sched_yield();
    return free;
}

static void join_adjacent_lines(struct move *move)
{
    if (move->pitch == move->width) {
        move->width *= move->lines;
        move->lines = 1;
    }
    if (move->lines == 1 && move->plane_pitch == move->width) {
        move->width *= move->planes;
        move->planes = 1;
    }
}

void copy_move(const struct move *move, char *operand, char *packed)
{
    struct job job = {.move = *move, .bytes = move->width * move->lines * move->planes};
    if (job.bytes == 0)
        return;
    job.operand = operand + move->offset;
    job.packed = packed + move->window_offset;
    join_adjacent_lines(&job.move);
    if (job.bytes < SHARED_BYTES_MIN || !copy_with_helpers(&job))
        copy_range(&job, 0, job.bytes);
}

void copy_forget_threads(void)
{
    pool = (struct pool)POOL_INIT;
}
