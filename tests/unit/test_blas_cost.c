#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "client/blas/cost.h"

enum { CALLS = 20000 };

/* What is learnt is kept by size, so each test has a size of its own. */
static struct call cube(int64_t n)
{
    static const double one = 1, zero = 0;
    return (struct call){.type = GEMMD_F64, .m = n, .n = n, .k = n, .alpha = &one, .beta = &zero};
}

/* The time that many calls take, over the time that the quicker side alone would. */
static double regret(struct call call, double local_seconds, double daemon_seconds)
{
    double total = 0;
    for (int i = 0; i < CALLS; i++) {
        const enum side side = cost_choose(&call);
        const double seconds = side == SIDE_LOCAL ? local_seconds : daemon_seconds;
        cost_observe(&call, side, seconds);
        total += seconds;
    }
    return total / CALLS / (local_seconds < daemon_seconds ? local_seconds : daemon_seconds);
}

static void a_slow_host_blas_loses_even_modest_calls(void **state)
{
    (void)state;
    assert_true(regret(cube(130), 2e-3, 1e-4) < 1.06);
}

static void a_slow_gpu_loses_even_large_calls(void **state)
{
    (void)state;
    assert_true(regret(cube(8192), 2, 10) < 1.06);
}

static void a_busy_spell_is_not_held_against_the_daemon(void **state)
{
    (void)state;
    assert_true(regret(cube(2048), 0.04, 0.1) < 1.06);
    assert_true(regret(cube(2048), 0.04, 0.02) < 1.06);
}

static void a_thin_product_stays_on_the_host(void **state)
{
    (void)state;
    struct call call = cube(16384);
    call.m = 1;
    assert_int_equal(cost_choose(&call), SIDE_LOCAL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_slow_host_blas_loses_even_modest_calls),
        cmocka_unit_test(a_slow_gpu_loses_even_large_calls),
        cmocka_unit_test(a_busy_spell_is_not_held_against_the_daemon),
        cmocka_unit_test(a_thin_product_stays_on_the_host),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
