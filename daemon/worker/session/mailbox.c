#include "daemon/worker/session/mailbox.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "proto/wire/mailbox.h"

enum { CORE_KEPT_NANOSECONDS = 500000 };
enum { CACHE_LINE = 64, USUAL_FRAME_BYTES = 4 * CACHE_LINE, SHORT_REQUEST_BYTES = 512 };

/* A client that loops sends one request again and again, and parsing is half of the time to take it. */
struct parsed_request {
    size_t size; /* 0 unless `frame` is of `body` */
    struct frame frame;
    unsigned char body[SHORT_REQUEST_BYTES];
};

static LIST_HEAD(, session_mailbox) open_boxes;

static struct mailbox *box_of(const struct session_mailbox *mailbox)
{
    return (struct mailbox *)mailbox->connection->mailbox->base;
}

/* Asking is a system call on some kernels, gVisor among them, and then costs more than the reply does. */
static uint32_t recent_core(uint64_t now)
{
    static uint64_t asked_at;
    static uint32_t core;
    if (now - asked_at > CORE_KEPT_NANOSECONDS) {
        asked_at = now;
        core = (uint32_t)sched_getcpu();
    }
    return core;
}

static void open_box(struct session_mailbox *mailbox)
{
    const uint64_t now = uv_hrtime();
    if (!mailbox->open_until) {
        LIST_INSERT_HEAD(&open_boxes, mailbox, among_open);
        box_of(mailbox)->open = 1;
        worker_poll_soon();
    }
    const bool alone = LIST_FIRST(&open_boxes) == mailbox && !LIST_NEXT(mailbox, among_open);
    const uint32_t core = alone ? 0 : recent_core(now) + 1;
    if (box_of(mailbox)->busy_core != core) /* a store takes the cache line from a client that polls it */
        atomic_store_explicit(&box_of(mailbox)->busy_core, core, memory_order_relaxed);
    mailbox->open_until = now + (uint64_t)settings()->poll_microseconds * 1000;
}

static void close_box(struct session_mailbox *mailbox)
{
    LIST_REMOVE(mailbox, among_open);
    box_of(mailbox)->open = 0;
    mailbox->open_until = 0;
}

void mailbox_detach(struct session_mailbox *mailbox)
{
    if (mailbox->open_until)
        close_box(mailbox);
    if (mailbox->last)
        frame_free(&mailbox->last->frame);
    free(mailbox->last);
    mailbox->last = NULL;
    region_drop(mailbox->connection->mailbox);
    mailbox->connection->mailbox = NULL;
}

bool mailbox_answer(struct session_mailbox *mailbox, const struct writer *reply, bool last)
{
    if (!mailbox->connection->mailbox)
        return false;
    /* First, so that a client who sees this reply finds the box open for its next request. */
    if (last && settings()->poll_microseconds && !worker.draining)
        open_box(mailbox);
    if (!mailbox->owes_reply)
        return false;
    mailbox->owes_reply = false;
    const bool fits = mailbox_write(box_of(mailbox), reply);
    return mailbox_change(box_of(mailbox), MAILBOX_TAKEN, fits ? MAILBOX_ANSWERED : MAILBOX_EMPTY) && fits;
}

static gemmd_status parse(struct session_mailbox *mailbox, const struct mailbox_frame *posted,
                          struct arrival *arrival)
{
    static struct frame frame = {.value_limit = FRAME_REQUEST_VALUES_MAX};
    const size_t size = posted->size;
    const bool is_short = size > 0 && size <= SHORT_REQUEST_BYTES;
    if (is_short && !mailbox->last)
        mailbox->last = calloc(1, sizeof *mailbox->last);
    struct parsed_request *last = is_short ? mailbox->last : NULL;
    arrival->message = last ? &last->frame.root : &frame.root;
    arrival->body = last ? last->body : posted->body;
    arrival->size = size;
    if (!last)
        return frame_parse(&frame, posted->body, size);
    if (last->size == size && frame_renumber(&last->frame, last->body, posted->body, size))
        return GEMMD_OK;
    last->size = 0;
    memcpy(last->body, posted->body, size);
    TRY(frame_parse(&last->frame, last->body, size));
    last->size = size;
    return GEMMD_OK;
}

bool mailbox_take(struct session_mailbox *mailbox, size_t frame_limit, struct arrival *arrival)
{
    static struct mailbox_frame posted;
    struct mailbox *box = box_of(mailbox);
    if (box->state != MAILBOX_POSTED)
        return false;
    /* Each line comes from the client's core, so they are all asked for at once. */
    for (int at = 0; at < USUAL_FRAME_BYTES; at += CACHE_LINE)
        __builtin_prefetch(box->frame + at);
    if (!mailbox_change(box, MAILBOX_POSTED, MAILBOX_TAKEN))
        return false;
    mailbox->owes_reply = true;
    worker.statistics.mailbox_requests++;
    worker_poll_soon();
    *arrival = (struct arrival){.status = mailbox_read(box, frame_limit, &posted), .position = UINT64_MAX};
    if (arrival->status == GEMMD_OK)
        arrival->status = parse(mailbox, &posted, arrival);
    return true;
}

/* Connections end only in their sockets' events, so nothing here takes another box off the list. */
bool mailboxes_poll(bool (*take)(struct session_mailbox *mailbox))
{
    const uint64_t now = uv_hrtime();
    for (struct session_mailbox *mailbox = LIST_FIRST(&open_boxes), *next; mailbox; mailbox = next) {
        if ((next = LIST_NEXT(mailbox, among_open)))
            __builtin_prefetch(box_of(next));
        if (worker.draining || (!take(mailbox) && now > mailbox->open_until))
            close_box(mailbox);
    }
    return !LIST_EMPTY(&open_boxes);
}
