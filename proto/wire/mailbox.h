/* One frame's room in shared memory, through which a lone request and its reply pass while both ends poll.
 *
 * Nobody is ever woken through it. A client that stops polling, or sees that the worker has, sets the state
 * to MAILBOX_EMPTY, learns from the old state how far the request got, and goes on by the socket. */
#pragma once

#include <stdatomic.h>

#include "proto/wire/message.h"

enum {
    MAILBOX_BYTES = 16 << 10,
    MAILBOX_FRAME_OFFSET = 64,
    MAILBOX_FRAME_BYTES = MAILBOX_BYTES - MAILBOX_FRAME_OFFSET,
    MAILBOX_BODY_BYTES = MAILBOX_FRAME_BYTES - FRAME_HEADER_BYTES
};

enum mailbox_state { MAILBOX_EMPTY, MAILBOX_POSTED, MAILBOX_TAKEN, MAILBOX_ANSWERED };

struct mailbox {
    _Atomic uint32_t state;
    _Atomic uint32_t open;      /* not 0 while the worker polls it */
    _Atomic uint32_t busy_core; /* at its last reply: 1 + its core if it had other boxes open, else 0 */
    _Alignas(MAILBOX_FRAME_OFFSET) unsigned char frame[MAILBOX_FRAME_BYTES];
};

/* False if the state was not `from`. */
bool mailbox_change(struct mailbox *box, enum mailbox_state from, enum mailbox_state to);
/* Copies the writer's one frame in. False if it does not fit. */
bool mailbox_write(struct mailbox *box, const struct writer *writer);

/* A body that the other end can no longer change. */
struct mailbox_frame {
    size_t size;
    unsigned char body[MAILBOX_BODY_BYTES];
};

/* Copies the frame out. `limit` is as a wire's frame_limit. */
gemmd_status mailbox_read(const struct mailbox *box, size_t limit, struct mailbox_frame *copy);
