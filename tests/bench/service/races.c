/* One caller at a time, timed by the host's clock, in shuffled turns. */
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "kernels/launch/random.h"
#include "kernels/launch/timing.h"
#include "tests/bench/service/service.h"

enum { SAMPLES_MAX = 4096, SMALL_SIDE = 64 };

struct runner {
    void (*call)(struct runner *);
    struct product product;
    gemmd_client *client;
    gemmd_gemm gemm;
    gemmd_result result;
    struct own_gpu own;
    const gemmd_plan *plan;
    gemmd_arguments arguments;
    double samples[SAMPLES_MAX];
    int sample_count;
};

static void call_daemon(struct runner *runner)
{
    must(gemmd_multiply(runner->client, &runner->gemm, &runner->result));
}

static void launch_rival(struct runner *runner)
{
    must(rival_launch(&runner->own.rival, 0, runner->own.operands, runner->own.stream));
}

static void call_rival(struct runner *runner)
{
    own_gpu_upload(&runner->own, OPERAND_A);
    own_gpu_upload(&runner->own, OPERAND_B);
    launch_rival(runner);
    own_gpu_download(&runner->own);
}

static struct runner *new_runner(void (*call)(struct runner *), struct product product, gemmd_client *client)
{
    struct runner *runner = reallocate(NULL, 1, sizeof *runner);
    *runner = (struct runner){call, product, client, product_gemm(&product), .result = GEMMD_RESULT_INIT};
    if (call != call_daemon)
        own_gpu_create(&runner->product, &runner->own);
    return runner;
}

static void sample(struct runner *runner)
{
    const double start = seconds_now();
    runner->call(runner);
    if (runner->sample_count < SAMPLES_MAX)
        runner->samples[runner->sample_count++] = (seconds_now() - start) * 1e6;
}

/* The rival may be NULL. A turn is many calls where they are short, since the GPU is slow to change process.
 */
static void race(struct runner *ours, struct runner *theirs, int rounds, int calls)
{
    static uint64_t random;
    struct runner *const runners[2] = {ours, theirs};
    for (int round = 0; round < rounds; round++) {
        const int first = (int)(random_next(&random) % 2);
        for (int turn = 0; turn < 2; turn++) {
            struct runner *runner = runners[(first + turn) % 2];
            for (int i = 0; runner && i < calls; i++)
                sample(runner);
            if (runner && runner->own.stream)
                must(CUDA(cuStreamSynchronize, runner->own.stream));
        }
    }
}

static double median(struct runner *runner)
{
    return runner ? timing_median(runner->samples, runner->sample_count) : NAN;
}

static void race_from_host(const char *work, gemmd_type type, int side, enum memory our_memory,
                           enum memory their_memory)
{
    const bool small = side == SMALL_SIDE;
    gemmd_client *client = connect_client();
    struct runner *ours =
        new_runner(call_daemon, random_product(type, side, side, side, our_memory, client), client);
    struct runner *theirs = NULL;
    call_daemon(ours);
    verify_all(&ours->product, "our");
    if (service.rivals) {
        theirs = new_runner(call_rival, random_product(type, side, side, side, their_memory, NULL), NULL);
        call_rival(theirs);
        verify_rows(&theirs->product, "the rival's");
    }
    race(ours, theirs, small ? 10 : 5, small ? (int)ceil(400 * service.brief) : 1);
    print_row(work, median(ours), median(theirs), &ours->result, "");
    gemmd_close(client);
    free(ours);
    free(theirs);
}

void part_transfers(void)
{
    if (service.rivals)
        must(rival_open_gpu());
    race_from_host("bf16_regions", GEMMD_BF16, service.side, MEMORY_REGION, MEMORY_PINNED);
    race_from_host("f64_regions", GEMMD_F64, service.side, MEMORY_REGION, MEMORY_PINNED);
    race_from_host("bf16_heap", GEMMD_BF16, service.side, MEMORY_HEAP, MEMORY_HEAP);
    race_from_host("f64_heap", GEMMD_F64, service.side, MEMORY_HEAP, MEMORY_HEAP);
}

void part_small(void)
{
    if (service.rivals)
        must(rival_open_gpu());
    race_from_host("small_regions", GEMMD_F32, SMALL_SIDE, MEMORY_REGION, MEMORY_PINNED);
    race_from_host("small_heap", GEMMD_F32, SMALL_SIDE, MEMORY_HEAP, MEMORY_PINNED);
}

static atomic_bool large_should_stop;

static void *repeat_large(void *runner)
{
    do
        sample(runner);
    while (!large_should_stop);
    return NULL;
}

/* The small products are spaced out. Back to back, many quick ones would hide each stall. */
static void time_small_beside(const char *work, gemmd_type type, int side)
{
    gemmd_client *large_client = connect_client(), *client = connect_client();
    struct runner *large =
        new_runner(call_daemon, random_product(type, side, side, side, MEMORY_HEAP, NULL), large_client);
    struct runner *small =
        new_runner(call_daemon,
                   random_product(GEMMD_F32, SMALL_SIDE, SMALL_SIDE, SMALL_SIDE, MEMORY_HEAP, NULL), client);
    call_daemon(large);
    call_daemon(small);
    product_poison(&small->product);
    pthread_t thread;
    if (pthread_create(&thread, NULL, repeat_large, large) != 0)
        abort();
    for (const double end = seconds_now() + 2 * service.brief; seconds_now() < end || !small->sample_count;
         usleep(1000))
        sample(small);
    large_should_stop = true;
    pthread_join(thread, NULL);
    verify_rows(&large->product, "the large");
    verify_all(&small->product, "the small");

    char note[160];
    const double middle = median(small); /* which sorts them */
    snprintf(note, sizeof note, "%d small products, median %.0f, most %.0f us; %d large, of %.0f ms",
             small->sample_count, middle, small->samples[small->sample_count - 1], large->sample_count,
             median(large) / 1e3);
    print_row(work, small->samples[small->sample_count * 99 / 100], NAN, NULL, note);
    free(large);
    free(small);
}

void part_beside_large(void)
{
    time_small_beside("beside_large", GEMMD_BF16, 2 * service.side);
}

void part_beside_long(void)
{
    time_small_beside("beside_long", GEMMD_CF64, service.side);
}

static void launch_plan_of(struct runner *runner)
{
    must(gemmd_plan_launch(runner->plan, &runner->arguments));
}

static void serve_plan(struct runner *runner)
{
    gemmd_plan *plan = NULL;
    CUdeviceptr workspace = 0;
    runner->gemm.a.data = runner->gemm.b.data = runner->gemm.d.data = NULL;
    must(gemmd_plan_create(runner->client, &runner->gemm, &plan));
    must(gemmd_plan_describe(plan, &runner->result));
    must(CUDA(cuMemAlloc, &workspace, gemmd_plan_workspace_size(plan) + 1));
    runner->plan = plan;
    runner->arguments = GEMMD_ARGUMENTS_INIT;
    runner->arguments.a = device_pointer(runner->own.operands[OPERAND_A]);
    runner->arguments.b = device_pointer(runner->own.operands[OPERAND_B]);
    runner->arguments.d = device_pointer(runner->own.operands[OPERAND_D]);
    runner->arguments.workspace = device_pointer(workspace);
    runner->arguments.workspace_bytes = gemmd_plan_workspace_size(plan);
    runner->arguments.stream = runner->own.stream;
}

static void check_launch(struct runner *runner, const char *whose)
{
    own_gpu_upload(&runner->own, OPERAND_A);
    own_gpu_upload(&runner->own, OPERAND_B);
    runner->call(runner);
    own_gpu_download(&runner->own);
    verify_all(&runner->product, whose);
}

/* A turn is too short to fill the GPU's queue, so no call waits. */
static void race_launches(const char *work, gemmd_type type, int64_t m, int64_t side)
{
    gemmd_client *client = connect_client();
    struct runner *ours =
        new_runner(launch_plan_of, random_product(type, m, side, side, MEMORY_HEAP, NULL), client);
    struct runner *theirs =
        service.rivals
            ? new_runner(launch_rival, random_product(type, m, side, side, MEMORY_HEAP, NULL), NULL)
            : NULL;
    serve_plan(ours);
    check_launch(ours, "our");
    if (theirs)
        check_launch(theirs, "the rival's");
    race(ours, theirs, 15, (int)ceil(200 * service.brief));
    print_row(work, median(ours), median(theirs), NULL, ours->result.kernel);
    gemmd_close(client);
    free(ours);
    free(theirs);
}

void part_launch(void)
{
    must(rival_open_gpu());
    race_launches("launch_square", GEMMD_F16, service.side / 8, service.side / 8);
    race_launches("launch_decode", GEMMD_BF16, 16, service.side / 2);
}
