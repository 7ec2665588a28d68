#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cmocka.h>

#include "kernels/plan/planner.h"
#include "proto/error.h"
#include "proto/wire/request.h"
#include "proto/wire/wire.h"

#define OK(call) assert_int_equal(call, GEMMD_OK)

static struct wire sender, receiver;

static int connect_pair(void **state)
{
    (void)state;
    int ends[2] = {-1, -1};
    const int result = socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    wire_init(&sender, ends[0]);
    wire_init(&receiver, ends[1]);
    return result;
}

static int close_pair(void **state)
{
    (void)state;
    wire_close(&sender);
    wire_close(&receiver);
    return 0;
}

static const msgpack_object *next_message(void)
{
    const msgpack_object *message = NULL;
    while (!message) {
        OK(wire_flush(&sender));
        OK(wire_receive(&receiver, &message));
    }
    return message;
}

/* Each descriptor is a file whose size is its frame's id. */
static void descriptors_stay_with_their_frames_when_the_socket_is_full(void **state)
{
    (void)state;
    enum { FRAMES = 30, BYTES = 100000 };
    for (int id = 1; id <= FRAMES; id++) {
        writer_begin_request(&sender.out, id, "test");
        memset(put_space(&sender.out, "data", BYTES), id, BYTES);
        if (id % 2) {
            const int file = memfd_create("test", 0);
            assert_int_equal(ftruncate(file, id), 0);
            OK(wire_attach(&sender, file));
            close(file);
        }
        OK(writer_finish(&sender.out));
    }
    for (int id = 1; id <= FRAMES; id++) {
        const msgpack_object *data = field(next_message(), "data");
        assert_true(data->via.bin.size == BYTES && data->via.bin.ptr[0] == id &&
                    data->via.bin.ptr[BYTES - 1] == id);
        if (id % 2) {
            const int file = wire_take_descriptor(&receiver);
            assert_int_equal(lseek(file, 0, SEEK_END), id);
            close(file);
        }
    }
}

static void a_claimed_length_reserves_nothing(void **state)
{
    (void)state;
    const msgpack_object *message;
    assert_int_equal(write(sender.socket, "\xff\xff\xff\x03 half", 9), 9);
    assert_int_equal(wire_await(&receiver, 0, &message), GEMMD_ERROR_TIMEOUT);
    assert_in_range(receiver.in_capacity, 9, 64 << 10);
}

static void the_start_of_a_frame_does_not_keep_the_last_one_s_buffer(void **state)
{
    (void)state;
    enum { BYTES = 4 << 20 };
    writer_begin_request(&sender.out, 1, "test");
    memset(put_space(&sender.out, "data", BYTES), 0, BYTES);
    OK(writer_finish(&sender.out));
    next_message();
    const msgpack_object *message;
    assert_int_equal(write(sender.socket, "\x01\x00", 2), 2);
    OK(wire_receive(&receiver, &message));
    wire_trim(&receiver);
    assert_in_range(receiver.in_capacity, 2, 64 << 10);
    assert_int_equal(write(sender.socket, "\x00\x00\x80", 3), 3);
    assert_int_equal(next_message()->via.map.size, 0);
}

static void a_closed_peer_is_heard_out_and_raises_no_signal(void **state)
{
    (void)state;
    const msgpack_object *message;
    OK(writer_reply(&sender.out, 0, FAIL(GEMMD_ERROR_LIMIT, "caf\xc3\xa9 \xff\xed\xa0\x80 \xc3")));
    OK(wire_flush(&sender));
    wire_close(&sender);
    OK(writer_reply(&receiver.out, 1, GEMMD_OK));
    OK(wire_await(&receiver, -1, &message));
    assert_int_equal(reply_status(message), GEMMD_ERROR_LIMIT);
    assert_string_equal(error_message(), "caf\xc3\xa9 ???? ?");
    assert_int_equal(wire_await(&receiver, -1, &message), GEMMD_ERROR_DISCONNECTED);
}

static void a_failed_frame_leaves_its_neighbours_whole(void **state)
{
    (void)state;
    OK(writer_reply(&sender.out, 1, GEMMD_OK));
    writer_begin_reply(&sender.out, 2);
    assert_null(put_space(&sender.out, "data", FRAME_BYTES_MAX + 1));
    assert_int_equal(writer_finish(&sender.out), GEMMD_ERROR_LIMIT);
    OK(writer_reply(&sender.out, 3, GEMMD_OK));
    assert_int_equal(field(next_message(), "id")->via.u64, 1);
    assert_int_equal(field(next_message(), "id")->via.u64, 3);
}

/* Whichever byte changes, a frame that is renumbered must be what parsing would have given. */
static void only_a_new_id_spares_parsing(void **state)
{
    (void)state;
    static const uint64_t ids[] = {5, 200, 60000, 1 << 20, UINT64_C(1) << 40};
    static const int id_bytes[] = {0, 1, 2, 4, 8};
    struct frame kept = {0}, fresh = {0};
    for (size_t i = 0; i < sizeof ids / sizeof *ids; i++) {
        writer_clear(&sender.out);
        writer_begin_request(&sender.out, ids[i], "gemm");
        put_int(&sender.out, "m", 300);
        OK(writer_finish(&sender.out));
        const size_t size = sender.out.finished - FRAME_HEADER_BYTES;
        int spared = 0;
        for (size_t at = 0; at < size; at++) {
            unsigned char parsed[64], body[64];
            memcpy(parsed, memcpy(body, sender.out.data + FRAME_HEADER_BYTES, size), size);
            body[at] ^= 1;
            OK(frame_parse(&kept, parsed, size));
            if (!frame_renumber(&kept, parsed, body, size))
                continue;
            OK(frame_parse(&fresh, body, size));
            assert_true(msgpack_object_equal(kept.root, fresh.root));
            assert_memory_equal(parsed, body, size);
            spared++;
        }
        assert_int_equal(spared, id_bytes[i]);
    }
    frame_free(&kept);
    frame_free(&fresh);
}

static struct problem random_problem(unsigned *seed)
{
    const int64_t extents[] = {0, 1, 7, 64, 200, 1023, 4096, 50257};
    struct problem problem = problem_make(GEMMD_F16 + rand_r(seed) % GEMMD_S32, extents[rand_r(seed) % 8],
                                          extents[rand_r(seed) % 8], extents[rand_r(seed) % 8]);
    problem.batch = 1 + rand_r(seed) % 2;
    problem.beta[0] = rand_r(seed) % 2;
    problem.operands[OPERAND_C].type = problem.operands[OPERAND_D].type;
    for (int id = OPERAND_A; id <= OPERAND_D; id++) {
        struct operand *operand = &problem.operands[id];
        operand->layout = rand_r(seed) % 2;
        operand->ld = operand_line_length(operand) + rand_r(seed) % 3 * 8;
        operand->batch_stride =
            id == OPERAND_D || rand_r(seed) % 2 ? operand->ld * operand_lines(operand) : 0;
        operand->alignment = 8 << rand_r(seed) % 6;
    }
    OK(problem_validate(&problem));
    return problem;
}

static void the_planner_s_plans_cross_the_wire_and_pass_its_checks(void **state)
{
    (void)state;
    const struct gpu gpus[] = {gpu_nominal(90, FEATURE_MMA_F16 | FEATURE_MMA | FEATURE_WGMMA),
                               gpu_nominal(80, FEATURE_MMA_F16 | FEATURE_MMA),
                               gpu_nominal(75, FEATURE_MMA_F16)};
    static struct plan sent, received;
    for (unsigned trial = 0, seed = 1; trial < 3000; trial++) {
        const struct problem problem = random_problem(&seed);
        struct candidate chosen;
        memset(&sent, 0, sizeof sent);
        OK(planner_choose(&problem, &gpus[trial % 3], NULL, &chosen));
        OK(planner_lay_out(&problem, &gpus[trial % 3], &chosen.choice, &sent));
        writer_begin(&sender.out);
        plan_write(&sender.out, &sent);
        OK(writer_finish(&sender.out));
        OK(plan_read(next_message(), &received));
        assert_memory_equal(&received, &sent, sizeof sent);
        if (plan_validate(&received, &problem) != GEMMD_OK)
            fail_msg("trial %u, %s: %s", trial, sent.kernel, error_message());
    }
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, connect_pair, close_pair)
    const struct CMUnitTest tests[] = {TEST(descriptors_stay_with_their_frames_when_the_socket_is_full),
                                       TEST(a_claimed_length_reserves_nothing),
                                       TEST(the_start_of_a_frame_does_not_keep_the_last_one_s_buffer),
                                       TEST(a_closed_peer_is_heard_out_and_raises_no_signal),
                                       TEST(a_failed_frame_leaves_its_neighbours_whole),
                                       TEST(only_a_new_id_spares_parsing),
                                       TEST(the_planner_s_plans_cross_the_wire_and_pass_its_checks)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
