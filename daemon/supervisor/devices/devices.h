/* The node's devices, as data. workers.h starts and watches the process that serves each. */
#pragma once

#include "daemon/common/device_names.h"
#include "daemon/supervisor/compile/builds.h"

enum device_state {
    DEVICE_UNUSABLE, /* no compiler suits it, or its workers keep failing to start: clients are refused */
    DEVICE_IDLE,     /* taken on demand, and nobody wants it now */
    DEVICE_STARTING,
    DEVICE_READY,
    DEVICE_UNRESPONSIVE, /* its worker is late with a report, but not yet taken for hung */
    DEVICE_RESTARTING
};

/* A set of users' names: those of one worker's tensors, or the groups that it has claimed. */
struct tensor_names {
    void *tree;
    int64_t count;
};

/* False for want of memory. */
bool tensor_names_add(struct tensor_names *names, uid_t uid, const char *name, bool shared);
void tensor_names_remove(struct tensor_names *names, uid_t uid, const char *name);
void tensor_names_clear(struct tensor_names *names);
bool tensor_names_has(const struct tensor_names *names, uid_t uid, const char *name, bool must_be_shared);

struct device {
    struct core *core;
    struct devices *all;
    int slot; /* in all->items */
    struct device_identity identity;
    char name[GEMMD_NAME_BYTES];
    struct toolchain toolchain;
    struct target_text target;
    struct gpu gpu; /* complete once a worker has been ready */
    bool enabled, exclusive;
    enum { WARMED_NOTHING, WARMED_BLAS, WARMED_COMMON } warmed;
    int awaited; /* by connections that were routed here while it was idle or starting */
    enum device_state state;
    char problem[ERROR_MESSAGE_MAX + 64];
    int failed_starts; /* in a row */
    uint64_t restarts;
    uv_timer_t release; /* runs while a GPU that is taken on demand is unused */
    uv_timer_t timer;   /* by state: for the start, the next ping, the exit or the restart */

    /* Of the present worker. */
    struct child *worker;
    struct peer *link;
    uint64_t started_ms;
    bool was_ready, leaving;
    bool has_tunings; /* until then it gets no connections, whose bits would change when they came */
    int64_t connections;
    struct tensor_names tensors, groups;
    LIST_HEAD(, waiting_claim) claims; /* that have not been answered */
    struct statistics statistics;
    bool pinged;
    int silent_seconds;
    uint64_t pinged_round, reported_round;
};

struct devices {
    struct core *core;
    struct prober *prober;
    struct builds *builds;
    struct selection selection;
    struct arch_list arch;
    struct device *items[DEVICES_MAX];
    int count;
    bool known;                      /* the first probe has ended, or none is needed */
    char problem[ERROR_MESSAGE_MAX]; /* why a GPU that was asked for is not among them; or empty */
    uint64_t report_round;           /* raised to have every worker report afresh */
};

/* Finds the device, or adds it as unusable. */
gemmd_status devices_get(struct devices *devices, const struct device_identity *identity,
                         struct device **device);

const char *device_state_name(enum device_state state);
/* Why it does not serve; NULL if it does, is idle, or is starting after no failure. */
const char *device_problem(const struct device *device);
/* Whether it has a worker only while it is wanted: a GPU that admits one process, or any GPU of a daemon that
 * exits when idle, as one that was started for a user does. */
bool device_is_on_demand(const struct device *device);
/* Whether its worker has been ready, and is not known to be lost. */
bool device_is_serving(const struct device *device);
