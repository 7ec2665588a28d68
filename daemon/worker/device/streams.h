/* Tells the loop when work on the device has finished, and decides whose work goes on the three bulk streams
 * next.
 *
 * Work that a CUDA stream has been given cannot be reordered, so the upload, download and compute streams are
 * kept two or three items deep, and everything else waits here, where users take turns. While small products
 * are about, the streams are kept shallower still, and the compute stream leaves them gaps: a persistent
 * kernel holds every SM until it ends, whatever the priority of the stream that waits. */
#pragma once

#include "daemon/worker/base/turns.h"
#include "daemon/worker/device/device.h"

struct event {
    STAILQ_ENTRY(event) link;
    uint64_t mark;
    void (*reached)(struct event *event);
};

void streams_open(int count);

/* Calls `reached` from the loop once the stream's work so far is done. Memory that the work touches must be
 * kept until then, even if queueing the work failed half-way. */
void stream_record(int stream, struct event *event, void (*reached)(struct event *event));
/* Events that have not been reached. */
int stream_depth(int stream);

/* A job's place in the queue for a bulk stream. */
struct stream_turn {
    struct turn turn;
    bool granted;
    void (*resume)(void *context);
    void *context;
};

/* Whether one item may be put on the stream now. If not, `resume` is called from the loop when it may, and
 * asking again then succeeds. `cost` is bytes, or a panel's share of the most work that one may have. Use
 * turn_leave before the turn is freed. */
bool stream_take_turn(int stream, struct stream_turn *turn, struct user *user, double cost);
/* Whether a small product has run lately, so that the next would notice long copies. */
bool streams_expect_small(void);

/* Grows the stream's one workspace, if need be. A refusal leaves what is held. */
gemmd_status stream_reserve_workspace(int stream, int64_t bytes);
/* So much of it stays for a product that has started, however long that waits. A negative amount lets go. */
void stream_hold_workspace(int stream, int64_t bytes);
/* Queues a product, to be followed by an event. */
gemmd_status stream_run(int stream, const struct prepared_plan *prepared, const struct problem *problem,
                        const uint64_t addresses[OPERAND_COUNT]);

/* Aborts the worker if the device has failed or hangs. */
void streams_poll(void);
bool streams_busy(void);
/* Frees workspaces that have been idle for `age` nanoseconds, but for what is held. Returns whether any are
 * left. */
bool streams_trim(uint64_t age);
