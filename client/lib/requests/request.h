/* A request as the library holds it. queue.h makes, ends and frees requests. */
#pragma once

#include "client/lib/requests/region.h"
#include "proto/error.h"
#include "proto/wire/request.h"

/* An operand in the caller's memory. */
struct host_operand {
    char *memory;
    int64_t bytes;
    struct region *region; /* through which the worker reaches it directly; NULL if the library copies it */
    struct region *within; /* that it lies in, even if it is copied, and that the request keeps mapped */
};

struct request_kind {
    const char *op; /* NULL: nothing is sent, and the request ends once its regions are known to the daemon */
    /* `sent` is the request's problem, with the strides that its operands have in their places. */
    void (*write)(const gemmd_request *request, struct writer *writer, const struct problem *sent);
    gemmd_status (*read)(gemmd_request *request, const msgpack_object *reply); /* may be NULL */
};

enum request_state { REQUEST_NEW, REQUEST_QUEUED, REQUEST_SENT, REQUEST_ENDED };
enum route { ROUTE_INLINE, ROUTE_STAGED, ROUTE_STREAMED }; /* of the operands that are copied */

struct gemmd_request {
    TAILQ_ENTRY(gemmd_request) link;
    LIST_ENTRY(gemmd_request) failed_link;
    bool in_failed;
    struct queue *queue;
    const struct request_kind *kind;
    enum request_state state;
    bool blocking;  /* the application has no handle to it */
    bool abandoned; /* nobody will wait for it, and the caller's memory is not to be touched */

    struct problem problem; /* the host memory of a tensor's upload is A, and of its download D */
    struct host_operand host[OPERAND_COUNT];
    struct place places[OPERAND_COUNT];
    struct preference preference;
    int timeout_ms;        /* for a blocking call; 0: none */
    enum line_part part;   /* of a square tensor's host memory, that is copied; the rest is not touched */
    bool keep_d;           /* the caller's D is written only at the end */
    struct region *region; /* that it needs the daemon to know, besides its operands' */
    uint64_t handle;       /* of the region or tensor that it is about */
    uint64_t connection;   /* the one that its handles belong to; 0 if any will do */
    const int *give_up;    /* an upload's; once it is not 0, nothing more of the caller's memory is sent */
    void *context;         /* the kind's own */

    uint64_t id;
    uint64_t frame_end; /* the daemon has not begun it unless this many bytes were delivered */
    int attempts;
    enum route route;
    struct window window; /* its part of the staging region */
    char *d_copy;         /* for keep_d, when streamed */
    bool d_written;
    bool checks_d, d_not_finite; /* for GEMMD_CHECK_FINITE */
    bool is_skip;                /* see request_end_unsent */

    double started;
    gemmd_result result;
    gemmd_status status; /* may be a failure before it ends: it was cancelled, or it can never run */
    char message[ERROR_MESSAGE_MAX];
};
