#include "client/lib/requests/mailbox.h"

#include <sched.h>

enum { SOCKET_REQUESTS = 16 }; /* these go first, so that a short process never pays for a mailbox */

/* Nobody needs the answer: a box that was refused never opens. */
static void offer(struct client_mailbox *mailbox, struct queue *queue)
{
    static const struct request_kind kind = {"mailbox", write_region_handle, NULL};
    if (queue_new_region(queue, MAILBOX_BYTES, &mailbox->region) != GEMMD_OK)
        return;
    gemmd_request *request = queue_unawaited(queue, &kind, mailbox->region->handle);
    if (request) {
        request->region = mailbox->region;
        request->region->users++;
    }
}

void mailbox_consider(struct client_mailbox *mailbox, struct queue *queue)
{
    if (queue->connection->number && TAILQ_EMPTY(&queue->pending) &&
        mailbox->polled_requests < SOCKET_REQUESTS && ++mailbox->polled_requests == SOCKET_REQUESTS)
        offer(mailbox, queue);
}

void mailbox_reset(struct client_mailbox *mailbox, struct queue *queue)
{
    if (mailbox->region)
        queue_release_region(queue, mailbox->region);
    mailbox->region = NULL;
    mailbox->polled_requests = 0;
}

static struct mailbox *box_of(const struct client_mailbox *mailbox)
{
    return (struct mailbox *)mailbox->region->memory;
}

bool mailbox_is_open(const struct client_mailbox *mailbox)
{
    return mailbox->region && box_of(mailbox)->open;
}

bool mailbox_shares_core(const struct client_mailbox *mailbox)
{
    const uint32_t core = mailbox->region ? box_of(mailbox)->busy_core : 0;
    return core != 0 && core - 1 == (uint32_t)sched_getcpu();
}

static bool is_pending(const struct mailbox *box)
{
    const uint32_t state = box->state;
    return state == MAILBOX_TAKEN || (state == MAILBOX_POSTED && box->open);
}

gemmd_status mailbox_exchange(struct client_mailbox *mailbox, struct wire *wire, struct spin *spin,
                              const msgpack_object **reply)
{
    struct mailbox *box = box_of(mailbox);
    *reply = NULL;
    if (!mailbox_write(box, &wire->out))
        return GEMMD_OK;
    box->state = MAILBOX_POSTED;
    while (is_pending(box) && spin_again(spin))
        continue;
    const uint32_t reached = atomic_exchange(&box->state, MAILBOX_EMPTY);
    if (reached != MAILBOX_POSTED)
        writer_clear(&wire->out);
    if (reached != MAILBOX_ANSWERED)
        return GEMMD_OK;
    TRY(mailbox_read(box, wire->frame_limit, &mailbox->reply));
    TRY(frame_parse(&wire->frame, mailbox->reply.body, mailbox->reply.size));
    *reply = &wire->frame.root;
    return GEMMD_OK;
}
