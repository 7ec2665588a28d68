#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "daemon/worker/device/device.h"
#include "daemon/worker/device/pool.h"

enum { BLOCKS = 1000, BYTES = 64 };

static int allocated, released;

static gemmd_status allocate(int64_t bytes, uint64_t *address)
{
    *address = (uint64_t)(++allocated * bytes);
    return GEMMD_OK;
}

static void release(uint64_t address)
{
    (void)address;
    released++;
}

static void on_trim(uv_timer_t *timer)
{
    (void)timer;
}

static void nothing_is_freed_during_a_pause_and_everything_after_it(void **state)
{
    (void)state;
    static struct block blocks[BLOCKS];
    static const struct worker_events events = {.trim = on_trim};
    static const struct device counting = {.allocate = allocate, .release = release};
    assert_int_equal(worker_open_loop(&events), GEMMD_OK);
    device = &counting;
    worker.memory_bytes = (int64_t)BLOCKS * BYTES;
    for (int i = 0; i < BLOCKS; i++)
        assert_int_equal(pool_take(BYTES, &blocks[i]), GEMMD_OK);
    pool_pause_freeing(true);
    for (int i = 0; i < BLOCKS; i++)
        (i % 2 ? pool_give : pool_discard)(&blocks[i]);
    assert_true(pool_trim(0));
    assert_int_equal(pool_take(worker.memory_bytes, &blocks[0]), GEMMD_ERROR_NO_MEMORY);
    assert_int_equal(pool_take(BYTES, &blocks[0]), GEMMD_OK);
    pool_give(&blocks[0]);
    assert_int_equal(released, 0);

    pool_pause_freeing(false);
    assert_int_equal(pool_take(worker.memory_bytes, &blocks[0]), GEMMD_OK);
    assert_int_equal(released, BLOCKS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nothing_is_freed_during_a_pause_and_everything_after_it)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
