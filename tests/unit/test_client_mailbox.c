/* The library's end of the mailbox, against a worker that stops at a chosen step. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/lib/requests/receive.h"
#include "client/lib/requests/send.h"
#include "client/lib/requests/wait.h"

static gemmd_client *client;
static gemmd_request *request;
static struct mailbox *box;
static struct wire worker;

static void write_nothing(const gemmd_request *written, struct writer *writer, const struct problem *sent)
{
    (void)written, (void)writer, (void)sent;
}

static struct region *known_region(size_t bytes)
{
    struct region *region = NULL;
    assert_int_equal(queue_new_region(&client->queue, bytes, &region), GEMMD_OK);
    region->connection = client->connection.number;
    return region;
}

/* A request that writes to a region waits to be sent, and the box is open. There is no daemon to reconnect
 * to. */
static int set_up(void **state)
{
    static const struct request_kind kind = {"gemm", write_nothing, NULL};
    int ends[2];
    (void)state;
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    struct channel channel = CHANNEL_CLOSED;
    assert_true(descriptor_adopt(&channel.socket, ends[0]));
    wire_init(&channel.wire, channel.socket.number);
    wire_init(&worker, ends[1]);
    client = client_new();
    client->connection.options.socket = strdup("/dev/null/gemmd.sock");
    client_adopt(client, &channel);
    client->mailbox.region = known_region(MAILBOX_BYTES);
    box = (struct mailbox *)client->mailbox.region->memory;
    box->open = 1;
    assert_int_equal(request_new(&client->queue, &kind, &request), GEMMD_OK);
    struct region *d = known_region(1);
    d->users++;
    request->host[OPERAND_D] = (struct host_operand){d->memory, 1, d, d};
    request_enqueue(request);
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    gemmd_close(client);
    wire_close(&worker);
    return 0;
}

static void (*step)(void);

static void *step_once_posted(void *unused)
{
    while (box->state != MAILBOX_POSTED)
        sched_yield();
    step();
    return unused;
}

static void post_and_meet(void (*workers_step)(void))
{
    pthread_t thread;
    step = workers_step;
    assert_int_equal(pthread_create(&thread, NULL, step_once_posted, NULL), 0);
    receive_by_mailbox(request, &(struct spin){.until = DEADLINE_NONE});
    pthread_join(thread, NULL);
}

static void answer(void)
{
    writer_reply(&worker.out, 1, GEMMD_OK);
    mailbox_write(box, &worker.out);
    box->state = MAILBOX_ANSWERED;
}

static void answer_too_much(void)
{
    memset(box->frame, 0xff, FRAME_HEADER_BYTES);
    shutdown(worker.socket, SHUT_WR); /* the client waits for this, since D is in a region */
    box->state = MAILBOX_ANSWERED;
}

static void close_box(void)
{
    box->open = 0;
}

static void take_for_the_socket(void)
{
    box->state = MAILBOX_EMPTY;
}

static int frames_on_socket(void)
{
    int count = 0;
    const msgpack_object *message;
    while (wire_receive(&worker, &message) == GEMMD_OK && message)
        count++;
    return count;
}

static void an_answer_in_the_box_needs_no_socket(void **state)
{
    (void)state;
    post_and_meet(answer);
    assert_int_equal(request->state, REQUEST_ENDED);
    assert_int_equal(request->status, GEMMD_OK);
    assert_int_equal(frames_on_socket(), 0);
}

static void a_box_that_closes_sends_the_request_by_the_socket_once(void **state)
{
    (void)state;
    post_and_meet(close_box);
    client_advance(client);
    assert_int_equal(box->state, MAILBOX_EMPTY);
    assert_int_equal(frames_on_socket(), 1);
}

static void a_request_that_was_taken_is_not_sent_again(void **state)
{
    (void)state;
    post_and_meet(take_for_the_socket);
    assert_int_equal(frames_on_socket(), 0);
    writer_reply(&worker.out, 1, GEMMD_OK);
    wire_flush(&worker);
    assert_int_equal(gemmd_wait(request, -1, NULL), GEMMD_OK);
}

static void d_is_undefined_if_the_worker_dies_having_taken_the_request(void **state)
{
    (void)state;
    post_and_meet(take_for_the_socket);
    wire_close(&worker);
    assert_int_equal(gemmd_wait(request, -1, NULL), GEMMD_ERROR_UNDEFINED);
}

static void d_is_untouched_if_the_worker_died_with_its_box_open(void **state)
{
    (void)state;
    wire_close(&worker);
    receive_by_mailbox(request, &(struct spin){0});
    assert_int_equal(request->state, REQUEST_SENT);
    assert_int_equal(gemmd_wait(request, -1, NULL), GEMMD_ERROR_NO_DAEMON);
}

static void an_answer_that_overruns_the_box_ends_the_connection(void **state)
{
    (void)state;
    post_and_meet(answer_too_much);
    assert_int_equal(gemmd_wait(request, -1, NULL), GEMMD_ERROR_UNDEFINED);
    assert_non_null(strstr(gemmd_last_error(), "mailbox's limit"));
    assert_null(client->mailbox.region);
}

static void a_request_behind_another_is_not_posted(void **state)
{
    (void)state;
    gemmd_request *second;
    send_queued(client);
    assert_int_equal(request_new(&client->queue, request->kind, &second), GEMMD_OK);
    request_enqueue(second);
    receive_by_mailbox(second, &(struct spin){0});
    assert_int_equal(second->state, REQUEST_QUEUED);
}

static void the_workers_core_is_recognised(void **state)
{
    (void)state;
    const int core = sched_getcpu();
    cpu_set_t before, only;
    CPU_ZERO(&only);
    CPU_SET(core, &only);
    assert_int_equal(sched_getaffinity(0, sizeof before, &before), 0);
    assert_int_equal(sched_setaffinity(0, sizeof only, &only), 0);
    for (int said = 0; said < core + 3; said++) {
        box->busy_core = (uint32_t)said;
        assert_int_equal(mailbox_shares_core(&client->mailbox), said == core + 1);
    }
    sched_setaffinity(0, sizeof before, &before);
}

/* In a child, since a filter cannot be taken off. Its status is what leave_core gave, or 2. */
static int leave_core_in_child(bool filtered)
{
    struct sock_filter rules[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
                                  BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_sched_setaffinity, 0, 1),
                                  BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL),
                                  BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    const struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
    const pid_t child = fork();
    if (child == 0) {
        cpu_set_t before, after;
        if (filtered &&
            (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter)))
            _exit(2);
        sched_getaffinity(0, sizeof before, &before);
        const bool left = leave_core();
        sched_getaffinity(0, sizeof after, &after);
        _exit(CPU_EQUAL(&before, &after) ? left : 2);
    }
    int status = 0;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFEXITED(status));
    return WEXITSTATUS(status);
}

static void leaving_a_core_keeps_the_affinity_and_trips_no_filter(void **state)
{
    (void)state;
    assert_int_equal(leave_core_in_child(false), usable_cores() > 1 && prctl(PR_GET_SECCOMP) <= 0);
    assert_int_equal(leave_core_in_child(true), false);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {TEST(an_answer_in_the_box_needs_no_socket),
                                       TEST(a_box_that_closes_sends_the_request_by_the_socket_once),
                                       TEST(a_request_that_was_taken_is_not_sent_again),
                                       TEST(d_is_undefined_if_the_worker_dies_having_taken_the_request),
                                       TEST(d_is_untouched_if_the_worker_died_with_its_box_open),
                                       TEST(an_answer_that_overruns_the_box_ends_the_connection),
                                       TEST(a_request_behind_another_is_not_posted),
                                       TEST(the_workers_core_is_recognised),
                                       TEST(leaving_a_core_keeps_the_affinity_and_trips_no_filter)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
