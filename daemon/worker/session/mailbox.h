/* The worker's end of proto/wire/mailbox.h. A connection's box is open for a while after each answer, so idle
 * connections cost nothing, and the worker does not sleep while any is open. Nothing in a box is trusted. */
#pragma once

#include "daemon/worker/session/admission.h"

struct session_mailbox {
    LIST_ENTRY(session_mailbox) among_open;
    struct connection *connection; /* which has the region */
    uint64_t open_until;           /* 0 while it is closed */
    bool owes_reply;               /* to the connection's oldest request */
    struct parsed_request *last;   /* NULL until a short request has been taken */
};

void mailbox_detach(struct session_mailbox *mailbox);

/* For every reply; `last` if no other is owed. False if the reply is to go by the socket. */
bool mailbox_answer(struct session_mailbox *mailbox, const struct writer *reply, bool last);
/* False if nothing has been posted. The arrival lasts until the next call. */
bool mailbox_take(struct session_mailbox *mailbox, size_t frame_limit, struct arrival *arrival);
/* Calls `take` for each open box, and closes those that stay empty. Returns whether any is still open. */
bool mailboxes_poll(bool (*take)(struct session_mailbox *mailbox));
