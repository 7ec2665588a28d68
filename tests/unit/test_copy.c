/* The library's copies, whole and streamed, at every alignment and shared among threads. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "client/lib/base/copy.h"
#include "client/lib/base/copy_threads.h"
#include "client/lib/base/spin.h"

enum { BYTES = 3 << 20, CALLERS = 3, ROUNDS = 40 };

struct caller {
    unsigned seed;
    int wrong;
    char source[BYTES], target[BYTES], expected[BYTES];
};

static struct move random_move(unsigned *seed)
{
    struct move move = {.operand = rand_r(seed) % 2 ? OPERAND_A : OPERAND_D,
                        .offset = rand_r(seed) % 128,
                        .window_offset = rand_r(seed) % 128,
                        .width = 40 + rand_r(seed) % (64 << rand_r(seed) % 12),
                        .planes = 1 + rand_r(seed) % 3};
    move.pitch = move.width + rand_r(seed) % 3;
    move.lines = 1 + rand_r(seed) % ((BYTES - 256) / move.planes / move.pitch);
    move.plane_pitch = move.lines * move.pitch + rand_r(seed) % 2;
    return move;
}

static void copy_plainly(const struct move *move, const char *source, char *target)
{
    for (int64_t at = 0; at < move->planes * move->lines; at++) {
        const int64_t packed = move->window_offset + at * move->width;
        const int64_t strided =
            move->offset + at / move->lines * move->plane_pitch + at % move->lines * move->pitch;
        const bool out = move->operand == OPERAND_D;
        memcpy(target + (out ? strided : packed), source + (out ? packed : strided), (size_t)move->width);
    }
}

static void *copy_some(void *context)
{
    struct caller *caller = context;
    for (int at = 0; at < BYTES; at++)
        caller->source[at] = (char)(rand_r(&caller->seed) >> 8);
    for (int round = 0; round < ROUNDS; round++) {
        const struct move move = random_move(&caller->seed);
        const bool out = move.operand == OPERAND_D;
        copy_plainly(&move, caller->source, caller->expected);
        copy_move(&move, out ? caller->target : caller->source, out ? caller->source : caller->target,
                  round % 4 != 0, GEMMD_TYPE_DEFAULT);
        caller->wrong += memcmp(caller->target, caller->expected, BYTES) != 0;
    }
    return NULL;
}

static void every_byte_is_copied_and_no_other(void **state)
{
    static struct caller callers[CALLERS];
    pthread_t threads[CALLERS];
    (void)state;
    for (unsigned i = 0; i < CALLERS; i++) {
        callers[i].seed = i;
        assert_int_equal(pthread_create(&threads[i], NULL, copy_some, &callers[i]), 0);
    }
    for (int i = 0; i < CALLERS; i++) {
        pthread_join(threads[i], NULL);
        assert_int_equal(callers[i].wrong, 0);
    }
}

static atomic_int whole_copies;
static atomic_long copied_bytes;
static atomic_bool crowded;

/* Only a caller that copies alone is given the whole range. */
static void pretend_to_copy(const void *places, int64_t from, int64_t to)
{
    const bool whole = to - from == BYTES;
    const int before = atomic_fetch_add(&whole_copies, whole);
    if (before + whole > *(const int *)places)
        crowded = true;
    usleep(whole ? 5000 : 500);
    atomic_fetch_sub(&whole_copies, whole);
    copied_bytes += to - from;
}

static void *call_once(void *places)
{
    copy_threads_run(pretend_to_copy, places, BYTES);
    return NULL;
}

static void many_callers_leave_cores_free(void **state)
{
    enum { CROWD = 64 };
    pthread_t threads[CROWD];
    int places = MAX(6, usable_cores() / 2);
    (void)state;
    for (int i = 0; i < CROWD; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, call_once, &places), 0);
    for (int i = 0; i < CROWD; i++)
        pthread_join(threads[i], NULL);
    assert_false(crowded);
    assert_int_equal(copied_bytes, (long)CROWD * BYTES);
}

static void note_a_part(const void *bytes, int64_t from, int64_t to)
{
    copied_bytes += to - from < *(const int64_t *)bytes ? to - from : 0;
}

/* The least streamed request has slots of 512 KiB, and whole lines may fill just over half of one. */
static void the_least_streamed_move_is_shared(void **state)
{
    const int64_t bytes = 257 << 10;
    (void)state;
    copied_bytes = 0;
    copy_threads_run(note_a_part, &bytes, bytes);
    assert_int_equal(copied_bytes, bytes);
}

int main(void)
{
    setenv("GEMMD_COPY_THREADS", "6", 1);
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_byte_is_copied_and_no_other),
                                       cmocka_unit_test(many_callers_leave_cores_free),
                                       cmocka_unit_test(the_least_streamed_move_is_shared)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
