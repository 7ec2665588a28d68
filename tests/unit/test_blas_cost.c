#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "client/blas/call.h"
#include "client/blas/lapack_call.h"
#include "client/blas/lapack_submit.h"
#include "proto/count.h"

enum { CALLS = 20000 };

struct machine {
    double seconds[2];
    double change_seconds; /* added to the first call after a change of side */
    double compile_seconds;
};

/* What is learnt is kept by routine and size, so each test has its own. */
static struct work product(gemmd_type type, int64_t m, int64_t n)
{
    static const double one = 1, zero = 0;
    static const float narrow_one = 1;
    const void *alpha = type == GEMMD_F32 ? (const void *)&narrow_one : &one;
    return call_work(&(struct call){.routine = type == GEMMD_F32 ? ROUTINE_SGEMM : ROUTINE_DGEMM,
                                    .batch = 1,
                                    .type = type,
                                    .m = m,
                                    .n = n,
                                    .k = n,
                                    .alpha = alpha,
                                    .beta = &zero});
}

static struct work cube(gemmd_type type, int64_t n)
{
    return product(type, n, n);
}

static enum side choose(struct work *call)
{
    return cost_why_local(call, 0) ? SIDE_LOCAL : SIDE_DAEMON;
}

/* The time that many calls take, over the time that the quicker side alone would. */
static double regret(struct work call, struct machine machine, int calls)
{
    double total = 0, ready_at = INFINITY;
    enum side latest = SIDE_DAEMON;
    for (int i = 0; i < calls; i++) {
        enum side side = choose(&call);
        if (side == SIDE_DAEMON) {
            ready_at = fmin(ready_at, total + machine.compile_seconds);
            const double wait = cost_code_wait_seconds(&call);
            if (total + wait < ready_at) {
                cost_observe_refusal(&call, cost_no_kernel, wait);
                total += wait;
                side = SIDE_LOCAL;
            } else {
                total = fmax(total, ready_at);
            }
        }
        const double seconds = machine.seconds[side] + (side != latest ? machine.change_seconds : 0);
        cost_observe(&call, side, seconds);
        total += seconds;
        latest = side;
    }
    return total / calls / fmin(machine.seconds[SIDE_LOCAL], machine.seconds[SIDE_DAEMON]);
}

static double steady_regret(struct work call, double local_seconds, double daemon_seconds)
{
    return regret(call, (struct machine){.seconds = {local_seconds, daemon_seconds}}, CALLS);
}

static void only_the_first_call_that_lacks_a_kernel_waits_for_the_cache(void **state)
{
    (void)state;
    struct work call = cube(GEMMD_F64, 1000);
    call.routine = ROUTINE_DGEMM_BATCH_STRIDED;
    cost_observe(&call, SIDE_LOCAL, 0.07);
    assert_true(cost_code_wait_seconds(&call) > 0.01);
    cost_observe_refusal(&call, cost_no_kernel, 0.02);
    assert_int_equal(choose(&call), SIDE_DAEMON);
    assert_true(cost_code_wait_seconds(&call) < 0.003);
}

static void a_slow_host_blas_loses_even_modest_calls(void **state)
{
    (void)state;
    assert_true(steady_regret(cube(GEMMD_F64, 130), 2e-3, 1e-4) < 1.04);
}

static void a_slow_gpu_loses_even_large_calls(void **state)
{
    (void)state;
    struct work call = cube(GEMMD_F64, 8192);
    const double guess = cost_local_seconds(&call); /* follows this machine's cores */
    assert_true(steady_regret(call, guess, 5 * guess) < 1.04);
    /* A host that is far quicker than the guess loses its first calls to the daemon. */
    call.routine = ROUTINE_DGEMM_BATCH_STRIDED;
    const double quick = guess / 8.6;
    assert_true(steady_regret(call, quick, 5 * quick) < 1.04);
}

static void a_busy_spell_is_held_against_neither_side(void **state)
{
    (void)state;
    const struct work large = cube(GEMMD_F64, 2048), small = cube(GEMMD_F64, 200);
    assert_true(steady_regret(large, 0.04, 0.1) < 1.04);
    assert_true(steady_regret(large, 0.04, 0.02) < 1.15);
    assert_true(steady_regret(large, 0.04, 0.02) < 1.04);
    regret(small, (struct machine){.seconds = {1e-4, 2e-4}}, 100);
    regret(small, (struct machine){.seconds = {1e-2, 2e-4}}, 40);
    assert_true(steady_regret(small, 1e-4, 2e-4) < 1.04);
}

static void cold_kernels_and_costly_changes_slow_no_size(void **state)
{
    (void)state;
    for (int64_t n = 128; n <= 8192; n += n / 2) {
        const struct work call = cube(GEMMD_F32, n);
        const double local = call.flops / 100e9;
        const struct machine machine = {{local, 3 * local}, .change_seconds = 0.01, .compile_seconds = 0.5};
        assert_true(regret(call, machine, (int)fmax(2 / local, 200)) < 1.06);
    }
}

/* The daemon is slower than the host up to the call that pins, and quicker after it. */
static void assert_daemon_wins_despite_pinning(struct work call, double local, int pinning_call)
{
    const int kept = pinning_call + 6; /* past the trial's end, and before the host is timed again */
    int offloaded = 0;
    for (int i = 0; i < 1000 && offloaded < kept; i++) {
        const enum side side = choose(&call);
        offloaded += side == SIDE_DAEMON;
        const double daemon = offloaded <= pinning_call ? 3 * local : local / 2;
        cost_observe(&call, side, side == SIDE_DAEMON ? daemon : local);
        if (offloaded > 0) /* from the first trial on */
            assert_int_equal(side, SIDE_DAEMON);
    }
    assert_int_equal(offloaded, kept);
}

/* Earlier calls, even larger ones, do not show that the region is pinned. */
static void the_daemon_is_not_judged_by_the_call_that_pins_its_staging(void **state)
{
    static const struct {
        enum routine routine;
        int64_t n;
        float beta;
        int pinning_call;
    } cases[] = {{ROUTINE_CGEMM, 512, 0, 3},
                 {ROUTINE_ZGEMM, 512, 1, 3},
                 {ROUTINE_CGEMM, 768, 0, 2},
                 {ROUTINE_ZGEMM, 720, 1, 2},
                 {ROUTINE_CSYMM, 512, 0, 3}};
    (void)state;
    for (size_t c = 0; c < COUNT(cases); c++) {
        struct work call =
            call_work(&(struct call){.routine = cases[c].routine, /* for a history of its own */
                                     .batch = 1,
                                     .type = GEMMD_F32,
                                     .m = cases[c].n,
                                     .n = cases[c].n,
                                     .k = cases[c].n,
                                     .alpha = &(float){1},
                                     .beta = &cases[c].beta});
        assert_daemon_wins_despite_pinning(call, call.flops / 500e9, cases[c].pinning_call);
    }
}

/* The matrix goes up and comes down, and both ways count in full, even for a triangle. */
static void the_daemon_is_not_judged_by_the_factorisation_that_pins(void **state)
{
    static const struct {
        enum routine routine;
        int kind;
        int64_t n;
        int pinning_call;
    } cases[] = {{ROUTINE_DGETRF, GEMMD_GETRF, 480, 3},
                 {ROUTINE_DGETRF, GEMMD_GETRF, 700, 2},
                 {ROUTINE_DPOTRF, GEMMD_POTRF, 480, 3},
                 {ROUTINE_DPOTRI, GEMMD_POTRI, 560, 2}};
    (void)state;
    for (size_t c = 0; c < COUNT(cases); c++) {
        struct work call = lapack_offer_kind.measure(&(struct lapack_call){
            .kind = cases[c].kind,
            .type = GEMMD_F64,
            .request = {
                .routine = cases[c].kind, .type = GEMMD_F64, .uplo = 'L', .m = cases[c].n, .n = cases[c].n}});
        call.routine = cases[c].routine;
        assert_daemon_wins_despite_pinning(call, 1.5 * cost_local_seconds(&call), cases[c].pinning_call);
    }
}

static void a_few_small_calls_never_meet_the_daemon(void **state)
{
    (void)state;
    struct work call = cube(GEMMD_F64, 165);
    for (int i = 0; i < 100; i++) {
        assert_int_equal(choose(&call), SIDE_LOCAL);
        cost_observe(&call, SIDE_LOCAL, i == 0 ? 0.015 : 60e-6);
    }
}

static void a_huge_call_goes_at_once_and_waits_for_its_kernel(void **state)
{
    (void)state;
    struct work call = cube(GEMMD_F64, 65536);
    assert_int_equal(choose(&call), SIDE_DAEMON);
    assert_true(cost_code_wait_seconds(&call) > 2 && cost_worker_wait_seconds(&call) > 2);
    assert_true(cost_code_wait_seconds(&call) < cost_local_seconds(&call));
}

static void a_thin_product_stays_on_the_host(void **state)
{
    (void)state;
    struct work call = product(GEMMD_F64, 1, 16384);
    assert_int_equal(choose(&call), SIDE_LOCAL);
}

static void a_routine_is_not_judged_by_anothers_times(void **state)
{
    (void)state;
    struct work gemm = cube(GEMMD_F64, 500);
    struct work syrk = gemm;
    syrk.routine = ROUTINE_DSYRK;
    assert_true(steady_regret(gemm, 0.05, 1e-3) < 1.1);
    assert_int_equal(choose(&gemm), SIDE_DAEMON);
    assert_true(cost_local_seconds(&gemm) > 0.025 && cost_local_seconds(&syrk) < 0.01);
}

static void threads_queue_for_the_daemon_only_while_that_is_quicker(void **state)
{
    (void)state;
    struct work call = cube(GEMMD_F64, 400);
    regret(call, (struct machine){.seconds = {4e-3, 1e-3}}, 50);
    for (int i = 0; i < 30; i++) {
        assert_non_null(cost_why_local(&call, 15e-3));
        cost_observe(&call, SIDE_LOCAL, 4e-3);
    }
    assert_null(cost_why_local(&call, 0));
    assert_null(cost_why_local(&call, 2e-3));
    assert_non_null(cost_why_local(&call, 3e-3));
    assert_non_null(cost_why_local(&call, 15e-3));
}

static void a_modest_call_waits_for_no_worker_compiler_or_library(void **state)
{
    (void)state;
    struct work call = cube(GEMMD_F64, 1200);
    for (int solver = 0; solver <= 1; solver++) {
        call.needs_solver = solver;
        call.routine = ROUTINE_DTRSM;
        assert_true(cost_worker_wait_seconds(&call) + cost_code_wait_seconds(&call) < 0.05);
    }
}

static void a_thin_product_is_not_judged_by_a_square_ones_times(void **state)
{
    (void)state;
    struct work square = cube(GEMMD_F64, 1024), thin = product(GEMMD_F64, 4, 16384);
    square.routine = thin.routine = ROUTINE_DSYMM;
    assert_true(square.flops == thin.flops && steady_regret(square, 0.05, 2e-3) < 1.1);
    assert_int_equal(choose(&square), SIDE_DAEMON);
    assert_int_equal(choose(&thin), SIDE_LOCAL);
}

/* The number of calls that go to a daemon which would be quicker for one thread alone. */
static int offloaded_by_threads(enum routine routine, int threads)
{
    struct work calls[16];
    enum side sides[16];
    int offloaded = 0;
    for (int i = 0; i < CALLS; i++) {
        struct work *call = &calls[i % threads];
        if (i >= threads)
            cost_observe(call, sides[i % threads], sides[i % threads] == SIDE_LOCAL ? 1e-3 : 3e-4);
        *call = cube(GEMMD_F64, 220);
        call->routine = routine;
        offloaded += (sides[i % threads] = choose(call)) == SIDE_DAEMON;
    }
    return offloaded;
}

static void many_threads_keep_their_small_calls_on_their_own_cores(void **state)
{
    (void)state;
    assert_true(offloaded_by_threads(ROUTINE_DTRMM, 1) > CALLS / 2);
    assert_int_equal(offloaded_by_threads(ROUTINE_DSYR2K, 16), 0);
}

/* It runs last, because the host's speed is the whole process's. */
static void a_slow_blas_gives_up_its_first_modest_call(void **state)
{
    (void)state;
    struct work call = cube(GEMMD_F64, 300);
    call.routine = ROUTINE_ZSYMM;
    assert_int_equal(choose(&call), SIDE_LOCAL);
    cost_set_slow_host(2e9);
    assert_int_equal(choose(&call), SIDE_DAEMON);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_daemon_is_not_judged_by_the_call_that_pins_its_staging),
        cmocka_unit_test(the_daemon_is_not_judged_by_the_factorisation_that_pins),
        cmocka_unit_test(only_the_first_call_that_lacks_a_kernel_waits_for_the_cache),
        cmocka_unit_test(a_slow_host_blas_loses_even_modest_calls),
        cmocka_unit_test(a_slow_gpu_loses_even_large_calls),
        cmocka_unit_test(a_busy_spell_is_held_against_neither_side),
        cmocka_unit_test(cold_kernels_and_costly_changes_slow_no_size),
        cmocka_unit_test(a_few_small_calls_never_meet_the_daemon),
        cmocka_unit_test(a_huge_call_goes_at_once_and_waits_for_its_kernel),
        cmocka_unit_test(a_thin_product_stays_on_the_host),
        cmocka_unit_test(a_routine_is_not_judged_by_anothers_times),
        cmocka_unit_test(threads_queue_for_the_daemon_only_while_that_is_quicker),
        cmocka_unit_test(a_modest_call_waits_for_no_worker_compiler_or_library),
        cmocka_unit_test(a_thin_product_is_not_judged_by_a_square_ones_times),
        cmocka_unit_test(many_threads_keep_their_small_calls_on_their_own_cores),
        cmocka_unit_test(a_slow_blas_gives_up_its_first_modest_call),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
