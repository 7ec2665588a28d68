/* Frames, and the descriptors that come with them, over a Unix socket on a libuv loop. Never blocks.
 *
 * Events come from the loop or from channel_poll, and from no other call. Any function here may be called
 * from an event. */
#ifndef GEMMD_DAEMON_CHANNEL_H
#define GEMMD_DAEMON_CHANNEL_H

#include <stdbool.h>
#include <sys/uio.h>
#include <uv.h>

#include "proto/gemmd.h"

enum { CHANNEL_DESCRIPTORS_MAX = 8 };

struct channel;

/* Valid during the event. To keep a descriptor, replace it by -1; the rest are closed. */
struct channel_frame {
    const unsigned char *bytes; /* the body, without its length */
    size_t size;
    int descriptors[CHANNEL_DESCRIPTORS_MAX];
    int descriptor_count;
};

enum admission {
    ADMIT,
    ADMIT_LATER, /* pauses the channel; asked again after channel_resume */
    ADMIT_START  /* the frame event gets only the first CHANNEL_START_BYTES, enough to answer with an error */
};
enum { CHANNEL_START_BYTES = 256 };

struct channel_events {
    /* Optional. Asked when a frame's length is known, before memory is taken for its body. */
    enum admission (*admit)(void *owner, size_t size);
    void (*frame)(void *owner, struct channel_frame *frame);
    /* Optional. Bytes that had to be queued have all been written. */
    void (*drained)(void *owner);
    /* The last event: GEMMD_OK if the peer hung up, else with error_message(). The owner must still call
     * channel_close, then or later; until it does, sends are dropped. */
    void (*ended)(void *owner, gemmd_status why);
};

/* Takes the socket, even on failure. */
gemmd_status channel_open(uv_loop_t *loop, int socket, const struct channel_events *events, void *owner,
                          struct channel **channel);

/* No more events; what is queued is dropped. Accepts NULL. */
void channel_close(struct channel *channel);

/* Until called again with false, reads no byte past the current frame, so that channel_detach loses none. */
void channel_read_exactly(struct channel *channel, bool exactly);

/* Closes the channel, but returns its socket open. */
int channel_detach(struct channel *channel);

/* Sends `parts`, which hold whole frames with their lengths. Writes what the socket takes, without
 * allocating, and queues a copy of the rest. `descriptor` is -1, or is given away. A failure ends the
 * channel. */
void channel_send(struct channel *channel, const struct iovec *parts, int part_count, int descriptor);
size_t channel_queued_bytes(const struct channel *channel);

/* While paused no frame is delivered, but a peer that has gone still ends the channel. */
void channel_pause(struct channel *channel);
void channel_resume(struct channel *channel);

/* Reads and delivers now, without waiting for the loop. Does nothing inside one of this channel's events. */
void channel_poll(struct channel *channel);

/* In a frame event: takes the memory of frame->bytes, to be released with free(), so that they stay valid.
 * Returns NULL for a small frame, which shares the channel's buffer: copy what is needed. */
void *channel_take_frame(struct channel *channel);

#endif
