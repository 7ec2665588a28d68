#include "proto/wire/mailbox.h"

#include <string.h>
#include <sys/param.h>

#include "proto/error.h"

_Static_assert(sizeof(struct mailbox) == MAILBOX_BYTES, "the layout is part of the protocol");

bool mailbox_change(struct mailbox *box, enum mailbox_state from, enum mailbox_state to)
{
    uint32_t expected = from;
    return atomic_compare_exchange_strong(&box->state, &expected, to);
}

bool mailbox_write(struct mailbox *box, const struct writer *writer)
{
    if (writer->finished == 0 || writer->finished > sizeof box->frame)
        return false;
    memcpy(box->frame, writer->data, writer->finished);
    return true;
}

gemmd_status mailbox_read(const struct mailbox *box, size_t limit, struct mailbox_frame *copy)
{
    /* Volatile, so that the length that is checked is the one that is used. */
    const volatile unsigned char *shared = box->frame;
    const unsigned char header[FRAME_HEADER_BYTES] = {shared[0], shared[1], shared[2], shared[3]};
    const size_t size = frame_length(header), most = MIN(limit, sizeof copy->body);
    if (size > most)
        return FAIL(GEMMD_ERROR_LIMIT, "a frame of %zu bytes is past the mailbox's limit of %zu", size, most);
    copy->size = size;
    memcpy(copy->body, box->frame + FRAME_HEADER_BYTES, size);
    return GEMMD_OK;
}
