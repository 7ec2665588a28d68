#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "daemon/worker/device/pool.h"
#include "daemon/worker/device/streams.h"

enum { MEMORY = 1000, HELD = 400, LARGER = 700 };

static bool crowded; /* another program takes whatever is freed */

static gemmd_status allocate(int64_t bytes, uint64_t *address)
{
    *address = (uint64_t)bytes;
    return crowded ? GEMMD_ERROR_NO_MEMORY : GEMMD_OK;
}

static void release(uint64_t address)
{
    (void)address;
}

static gemmd_status record(int stream, uint64_t *mark)
{
    *mark = (uint64_t)stream;
    return GEMMD_OK;
}

static gemmd_status query(int stream, uint64_t mark)
{
    (void)stream;
    (void)mark;
    return GEMMD_OK;
}

static void on_trim(uv_timer_t *timer)
{
    (void)timer;
}

static void on_reached(struct event *event)
{
    (void)event;
}

static int open_worker(void **state)
{
    (void)state;
    static const struct worker_events events = {.trim = on_trim};
    static const struct device instant = {
        .allocate = allocate, .release = release, .record = record, .query = query};
    device = &instant;
    worker.memory_bytes = MEMORY;
    streams_open(STREAM_SMALL);
    return worker_open_loop(&events) != GEMMD_OK;
}

static void drain(void)
{
    while (stream_depth(STREAM_COMPUTE))
        streams_poll();
}

static int let_go(void **state)
{
    (void)state;
    drain();
    crowded = false;
    pool_pause_freeing(false);
    stream_hold_workspace(STREAM_COMPUTE, -HELD);
    return streams_trim(0) || pool_trim(0) || worker.statistics.memory_used_bytes;
}

static void hold_part_of(int64_t bytes)
{
    assert_int_equal(stream_reserve_workspace(STREAM_COMPUTE, bytes), GEMMD_OK);
    stream_hold_workspace(STREAM_COMPUTE, HELD);
}

/* With no room for a new block, only a workspace that is still there will do. */
static void assert_is_held(void)
{
    worker.memory_bytes = 0;
    const uint64_t used = worker.statistics.memory_used_bytes;
    const gemmd_status status = stream_reserve_workspace(STREAM_COMPUTE, HELD);
    worker.memory_bytes = MEMORY;
    assert_int_equal(status, GEMMD_OK);
    assert_int_equal(worker.statistics.memory_used_bytes, used);
}

static void a_busy_workspace_outlives_refusals_to_grow(void **state)
{
    (void)state;
    static struct event panel;
    hold_part_of(HELD);
    stream_record(STREAM_COMPUTE, &panel, on_reached);
    for (int attempt = 0; attempt < 3; attempt++)
        assert_int_equal(stream_reserve_workspace(STREAM_COMPUTE, LARGER), GEMMD_ERROR_NO_MEMORY);
    assert_is_held();
    drain();
    assert_int_equal(stream_reserve_workspace(STREAM_COMPUTE, LARGER), GEMMD_ERROR_NO_MEMORY);
    stream_hold_workspace(STREAM_COMPUTE, -HELD);
    hold_part_of(LARGER);
    assert_int_equal(worker.statistics.memory_used_bytes, LARGER);
}

static void an_idle_workspace_outlives_a_refusal_on_a_crowded_gpu(void **state)
{
    (void)state;
    hold_part_of(HELD);
    crowded = true;
    assert_int_equal(stream_reserve_workspace(STREAM_COMPUTE, MEMORY - HELD), GEMMD_ERROR_NO_MEMORY);
    assert_is_held();
    crowded = false;
    assert_int_equal(stream_reserve_workspace(STREAM_COMPUTE, MEMORY - HELD), GEMMD_OK);
    assert_int_equal(worker.statistics.memory_used_bytes, MEMORY - HELD);
}

static void a_workspace_that_nobody_holds_makes_room_for_a_larger_one(void **state)
{
    (void)state;
    assert_int_equal(stream_reserve_workspace(STREAM_COMPUTE, HELD), GEMMD_OK);
    hold_part_of(LARGER);
    assert_int_equal(worker.statistics.memory_used_bytes, LARGER);
}

static void an_outgrown_workspace_stays_until_its_kernels_end(void **state)
{
    (void)state;
    static struct event panel;
    hold_part_of(HELD);
    stream_record(STREAM_COMPUTE, &panel, on_reached);
    assert_int_equal(stream_reserve_workspace(STREAM_COMPUTE, MEMORY - HELD), GEMMD_OK);
    assert_int_equal(worker.statistics.memory_used_bytes, MEMORY);
    drain();
    assert_int_equal(worker.statistics.memory_used_bytes, MEMORY - HELD);
}

static void a_refusal_to_grow_during_a_pause_keeps_what_is_held(void **state)
{
    (void)state;
    hold_part_of(LARGER);
    pool_pause_freeing(true);
    assert_int_equal(stream_reserve_workspace(STREAM_COMPUTE, MEMORY), GEMMD_ERROR_NO_MEMORY);
    assert_is_held();
}

static void a_trim_during_a_pause_keeps_what_is_held(void **state)
{
    (void)state;
    hold_part_of(MEMORY - HELD);
    pool_pause_freeing(true);
    assert_true(streams_trim(0));
    assert_is_held();
    pool_pause_freeing(false);
    assert_true(streams_trim(0));
    assert_int_equal(worker.statistics.memory_used_bytes, HELD);
}

static void a_trim_on_a_crowded_gpu_keeps_what_is_held(void **state)
{
    (void)state;
    hold_part_of(MEMORY - HELD);
    crowded = true;
    assert_true(streams_trim(0));
    assert_is_held();
    crowded = false;
    assert_true(streams_trim(0));
    assert_int_equal(worker.statistics.memory_used_bytes, HELD);
}

static void a_trim_with_no_room_for_both_blocks_keeps_the_larger(void **state)
{
    (void)state;
    hold_part_of(LARGER);
    assert_true(streams_trim(0));
    assert_is_held();
    assert_int_equal(worker.statistics.memory_used_bytes, LARGER);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(a_busy_workspace_outlives_refusals_to_grow, let_go),
        cmocka_unit_test_teardown(an_idle_workspace_outlives_a_refusal_on_a_crowded_gpu, let_go),
        cmocka_unit_test_teardown(a_workspace_that_nobody_holds_makes_room_for_a_larger_one, let_go),
        cmocka_unit_test_teardown(an_outgrown_workspace_stays_until_its_kernels_end, let_go),
        cmocka_unit_test_teardown(a_refusal_to_grow_during_a_pause_keeps_what_is_held, let_go),
        cmocka_unit_test_teardown(a_trim_during_a_pause_keeps_what_is_held, let_go),
        cmocka_unit_test_teardown(a_trim_on_a_crowded_gpu_keeps_what_is_held, let_go),
        cmocka_unit_test_teardown(a_trim_with_no_room_for_both_blocks_keeps_the_larger, let_go)};
    return cmocka_run_group_tests(tests, open_worker, NULL);
}
