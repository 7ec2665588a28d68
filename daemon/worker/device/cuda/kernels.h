/* The kernels that this worker has loaded, or has asked the supervisor for. */
#pragma once

#include "daemon/worker/device/device.h"
#include "kernels/launch/launch.h"

enum kernel_state { KERNEL_AWAITED, KERNEL_LOADED, KERNEL_FAILED };

struct kernel {
    char name[KERNEL_NAME_MAX];
    enum kernel_state state;
    uid_t asker;
    /* While it is awaited: */
    enum urgency urgency; /* the greatest that it was asked for with */
    bool uncached;        /* the supervisor has said that the cache lacks it */
    bool can_wait;        /* every request for it has said `compile_later` */
    bool cached_only;     /* the supervisor was asked only to look in the cache */
    bool postponed;       /* it was not there, and no compile has been asked for yet */
    bool compiled;        /* rather than found in the cache */
    uint64_t settled_at;  /* when it was loaded, or failed */
    struct loaded_kernel loaded;
    void *image; /* kept for clients that launch it themselves */
    size_t image_bytes;
    gemmd_status status;
    char message[ERROR_MESSAGE_MAX];
    uv_work_t work;
    TAILQ_ENTRY(kernel) among_failed, among_postponed;
};

/* True while it is being tried again, too. */
static inline bool kernel_has_failed(const struct kernel *kernel)
{
    return kernel->state != KERNEL_LOADED && kernel->settled_at;
}

/* Gives the kernel if it is loaded. Otherwise asks for it and gives STATUS_PENDING, unless that has been
 * tried, and has failed, since the request came. `name` must be in the catalogue. */
gemmd_status kernels_require(const char *name, const struct plan_request *request, struct kernel **found);
/* All of a plan's, at once. They are less urgent where a stand-in can serve meanwhile. */
gemmd_status kernels_require_all(const struct plan *plan, const struct plan_request *request,
                                 bool has_stand_in, struct kernel *kernels[PLAN_LAUNCHES_MAX]);
/* Asks for a kernel that nobody has asked for yet, at no user's cost. */
void kernels_guess(const char *name);
/* How many are still awaited, of those guessed and those that have a stand-in. */
int kernels_speculative(void);

/* NULL if it has never been asked for. */
struct kernel *kernels_find(const char *name);
/* The names of those that are loaded, and perhaps of those that are coming ahead of the improvements. Valid
 * until the next call of any function here. */
int kernels_names(bool coming_too, const char *const **names);

/* Whether a request that came at `since` had to wait for a compiler. */
gemmd_cache kernels_outcome(struct kernel *const *kernels, uint32_t kernel_count, uint64_t since);

void kernels_receive(const struct link_cubin *cubin, struct link_tail tail);

/* Unloads them all if there are very many, and says so. Only while the device is idle. */
bool kernels_shed(void);

/* The worker's one context, which cuda_enter makes current on any thread. */
extern CUcontext cuda_context;
gemmd_status cuda_enter(void);
