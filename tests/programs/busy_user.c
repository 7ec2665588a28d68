/* Adds 1 to one number, product after product, until its input ends. The sum shows whether a request was
 * lost, or ran twice. Prints each status that it met.
 *
 * "region" keeps the number in one; "threads" has several share the client; "forks" has children use it too;
 * "mixed" makes every other request through the descriptor; "pauses" lets the worker fall asleep now and
 * then. */
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/wait.h>

#include "tests/programs/check.h"

enum { ROUND = 64, THREADS = 3, PAUSE_US_MAX = 300 };

static gemmd_client *client;
static char **words;
static _Atomic uint64_t statuses;

static bool is_readable(int descriptor, int timeout_ms)
{
    return poll(&(struct pollfd){.fd = descriptor, .events = POLLIN}, 1, timeout_ms) == 1;
}

static gemmd_status multiply_through_descriptor(const gemmd_gemm *gemm)
{
    gemmd_request *request;
    int descriptor;
    OK(gemmd_descriptor(client, &descriptor));
    OK(gemmd_submit(client, gemm, &request));
    gemmd_status status;
    do
        CHECK(is_readable(descriptor, 60000));
    while ((status = gemmd_wait(request, 0, NULL)) == GEMMD_ERROR_TIMEOUT);
    return status;
}

static void add_one(double *sum, bool blocking)
{
    static const double one = 1;
    gemmd_gemm gemm = GEMMD_GEMM_INIT;
    gemm.m = gemm.n = gemm.k = 1, gemm.beta = 1;
    gemm.a = gemm.b = (gemmd_operand){.data = &one, .type = GEMMD_F64};
    gemm.c.data = gemm.d.data = sum;
    const double before = *sum;
    const gemmd_status status =
        blocking ? gemmd_multiply(client, &gemm, NULL) : multiply_through_descriptor(&gemm);
    CHECK(status == GEMMD_ERROR_UNDEFINED || *sum == before + (status == GEMMD_OK));
    statuses |= UINT64_C(1) << status;
}

static void add_a_round(double *sum, unsigned *seed)
{
    for (int i = 0; i < ROUND; i++) {
        add_one(sum, !asked(words, "mixed") || i % 2);
        if (asked(words, "pauses") && i % 2)
            usleep(rand_r(seed) % PAUSE_US_MAX);
    }
}

/* Both go on at once, so a mailbox that they shared would mix their requests. */
static void add_beside_a_child(double *sum, unsigned *seed)
{
    const pid_t child = fork();
    if (child == 0) {
        double own = -1000;
        add_a_round(&own, seed);
        _exit(own != ROUND - 1000);
    }
    add_a_round(sum, seed);
    int status = -1;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void *keep_adding(void *unused)
{
    unsigned seed = 1;
    double own = 0;
    void *sum = &own;
    if (asked(words, "region"))
        OK(gemmd_alloc(client, sizeof own, &sum));
    for (bool last = false; !last;) {
        last = is_readable(STDIN_FILENO, 0);
        (asked(words, "forks") ? add_beside_a_child : add_a_round)(sum, &seed);
    }
    return unused;
}

int main(int argc, char **argv)
{
    (void)argc;
    words = argv + 1;
    OK(gemmd_connect(NULL, &client));
    pthread_t threads[THREADS];
    const int others = asked(words, "threads") ? THREADS : 0;
    for (int i = 0; i < others; i++)
        CHECK(pthread_create(&threads[i], NULL, keep_adding, NULL) == 0);
    keep_adding(NULL);
    for (int i = 0; i < others; i++)
        pthread_join(threads[i], NULL);
    for (int status = 0; status < 64; status++)
        if (statuses >> status & 1)
            puts(gemmd_status_name((gemmd_status)status));
    gemmd_close(client);
    return 0;
}
