/* The private channel between the supervisor and a worker, which finds its end at LINK_FD.
 *
 * Both ends run the same executable, so a message is a plain struct, followed for some kinds by a tail of
 * bytes. A worker exits when the link closes. */
#pragma once

#include <sys/types.h>

#include "daemon/common/peer.h"
#include "daemon/common/settings.h"
#include "daemon/common/statistics.h"
#include "kernels/plan/planner.h"
#include "proto/error.h"
#include "proto/wire/request.h"

enum { LINK_FD = 3, LINK_NAME_MAX = 256, TRUSTED_OWNERS = 3 };

enum link_kind {
    /* To the worker. */
    LINK_SETUP,         /* setup. Always first; stored tunings follow it, before any connection. */
    LINK_RELOAD,        /* settings */
    LINK_TUNING,        /* tuning: add or replace one */
    LINK_TUNINGS_BEGIN, /* the tunings that follow will replace all others */
    LINK_TUNINGS_END,   /* and do so now */
    LINK_CONNECTION,    /* connection, with its socket (wire_take_descriptor); the worker answers the hello */
    LINK_CUBIN,         /* cubin; the tail is the image (PTX with its terminator), or the failure's message */
    LINK_CLAIMED,       /* claim, as received, with `holder` filled in if it is refused */
    LINK_PING,          /* answer at once, from the loop, with LINK_REPORT */
    LINK_DRAIN,         /* read no more requests, finish and answer those accepted, then exit with 0 */

    /* To the supervisor. */
    LINK_READY,          /* ready: the device can serve. Cubins may be asked for before this. */
    LINK_FAILED,         /* the tail says why the device cannot start or go on; the worker then exits */
    LINK_CUBIN_WANTED,   /* wanted. Each gets exactly one final LINK_CUBIN, in any order. */
    LINK_CLOSED,         /* connection, as received: once for each, even one that could not be taken */
    LINK_CLAIM,          /* claim: asks to be the one worker that has this user's names of this group */
    LINK_UNCLAIM,        /* claim: gives it up, granted or not yet answered */
    LINK_TENSOR_ADDED,   /* tensor. Sent before the client's reply, so that its next connection finds it. */
    LINK_TENSOR_REMOVED, /* tensor */
    LINK_REPORT,         /* the tail is a struct statistics */
    LINK_KIND_COUNT
};

struct link_settings {
    struct limits limits;
    struct worker_settings worker;
    int log_level;
    bool warm;
};

struct link_setup {
    bool cpu;
    bool exclusive;                /* the GPU admits one process at a time */
    char uuid_text[DEVICE_ID_MAX]; /* "GPU-..."; empty for the CPU */
    char label[32];                /* "gpu0" or "cpu": how replies name the device */
    char name[LINK_NAME_MAX];      /* "NVIDIA H100 80GB HBM3" */
    struct gpu gpu;                /* without active_clusters, which the worker asks the driver for */
    uid_t trusted[TRUSTED_OWNERS]; /* whose shared tensors are found without naming them, in this order */
    struct link_settings settings;
};

struct link_tuning {
    char key[TUNING_KEY_MAX];
    struct preference choice;
};

struct link_connection {
    uint64_t id;
    uint64_t hello_id; /* of the request, which has been read and checked */
    uid_t uid;
    int kept;        /* the supervisor's own descriptor of the socket */
    bool privileged; /* root, or the daemon's own user */
};

/* Why a kernel is compiled, most urgent first. From URGENCY_GUESS on nobody waits for it, so it counts
 * against no user's limit, and its compiler is niced. */
enum urgency {
    URGENCY_REQUEST,     /* a product waits; it never queues behind the other kinds */
    URGENCY_AHEAD,       /* `kctl compile`, and merging */
    URGENCY_GUESS,       /* a product may soon have to wait for it */
    URGENCY_IMPROVEMENT, /* a stand-in serves meanwhile */
    URGENCY_WARMING,     /* the common kernels */
    URGENCY_COUNT
};

struct link_wanted {
    char kernel[KERNEL_NAME_MAX];
    uid_t uid; /* whose limit a compile counts against */
    enum urgency urgency;
    bool cached_only; /* a miss is answered with GEMMD_ERROR_NOT_FOUND */
};

struct link_cubin {
    char kernel[KERNEL_NAME_MAX];
    gemmd_status status;
    bool hit;    /* false if it had to be compiled */
    bool queued; /* not final: the cache lacks it, and its compile has been queued */
};

struct link_tensor {
    uid_t uid;
    bool shared;
    char name[LINK_NAME_MAX];
};

struct link_claim {
    uint64_t serial; /* tells a late answer from that to a new claim of the same group */
    uid_t uid;
    char group[LINK_NAME_MAX]; /* see tensor_group_length */
    char holder[32];           /* the label of the device that has it, or LINK_NO_MEMORY */
};
#define LINK_NO_MEMORY "-"

struct link_message {
    enum link_kind kind;
    union {
        struct link_setup setup;
        struct link_settings settings;
        struct gpu ready; /* complete */
        struct link_tuning tuning;
        struct link_connection connection;
        struct link_wanted wanted;
        struct link_cubin cubin;
        struct link_tensor tensor;
        struct link_claim claim;
    };
};

/* A tail that is text includes its terminator. */
struct link_tail {
    const void *bytes;
    size_t size;
};
#define LINK_NO_TAIL ((struct link_tail){NULL, 0})

/* A message that cannot be queued ends the link, since neither end can go on after losing one. */
void link_send(struct peer *link, const struct link_message *message, struct link_tail tail);

/* The tail points into the frame, and has no alignment. */
gemmd_status link_parse(const msgpack_object *frame, struct link_message *message, struct link_tail *tail);

/* `gemmd worker`. main has ignored SIGPIPE, SIGHUP, SIGINT and SIGTERM (the supervisor decides when a
 * worker stops), and has tied the process's life to the supervisor's. */
#define WORKER_ROLE "worker"
int worker_main(void);

/* For tsearch, on structs that begin with a uid. */
static inline int compare_uids(const void *left, const void *right)
{
    const uid_t a = *(const uid_t *)left, b = *(const uid_t *)right;
    return (a > b) - (a < b);
}
