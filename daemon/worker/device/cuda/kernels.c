#include "daemon/worker/device/cuda/kernels.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

/* A kernel takes a few hundred kilobytes of each memory. The catalogue, with its epilogues, has no end in
 * practice, but real users need some dozens. */
enum { KERNELS_KEPT = 1024, KERNELS_MAX = 4096 };
enum { POSTPONE_MS = 5000 }; /* by then a short program has ended, and a long one hardly notices a compile */

static void *tree; /* a kernel starts with its name, so either serves as a key */
static int count, awaited, speculative;
static TAILQ_HEAD(, kernel) failed = TAILQ_HEAD_INITIALIZER(failed); /* oldest first */
static TAILQ_HEAD(, kernel) postponed = TAILQ_HEAD_INITIALIZER(postponed);

CUcontext cuda_context;

gemmd_status cuda_enter(void)
{
    return CUDA(cuCtxSetCurrent, cuda_context);
}

static int compare(const void *left, const void *right)
{
    return strcmp(left, right);
}

struct kernel *kernels_find(const char *name)
{
    struct kernel **node = tfind(name, &tree, compare);
    return node ? *node : NULL;
}

static gemmd_status add(const char *name, struct kernel **added)
{
    struct kernel *oldest = TAILQ_FIRST(&failed);
    if (count >= KERNELS_KEPT && oldest) {
        TAILQ_REMOVE(&failed, oldest, among_failed);
        tdelete(oldest, &tree, compare);
        free(oldest);
        count--;
    }
    if (count == KERNELS_MAX)
        return FAIL(GEMMD_ERROR_LIMIT, "%d different kernels are in use on this device", KERNELS_MAX);
    struct kernel *kernel = calloc(1, sizeof *kernel);
    if (kernel)
        snprintf(kernel->name, sizeof kernel->name, "%s", name);
    if (!kernel || !tsearch(kernel, &tree, compare)) {
        free(kernel);
        return FAIL(GEMMD_ERROR_NO_MEMORY, "out of memory for the kernel %s", name);
    }
    kernel->state = KERNEL_FAILED; /* with a settled_at of 0, so the first request asks for it */
    TAILQ_INSERT_TAIL(&failed, kernel, among_failed);
    count++;
    *added = kernel;
    return GEMMD_OK;
}

static void send_wanted(const struct kernel *kernel, uid_t uid)
{
    struct link_message message = {
        .kind = LINK_CUBIN_WANTED,
        .wanted = {.uid = uid, .urgency = kernel->urgency, .cached_only = kernel->cached_only}};
    memcpy(message.wanted.kernel, kernel->name, sizeof kernel->name);
    link_send(worker.link, &message, LINK_NO_TAIL);
}

static bool can_wait(const struct plan_request *request)
{
    return request->preference && request->preference->compile_later;
}

static bool is_speculative(const struct kernel *kernel)
{
    return kernel->urgency >= URGENCY_GUESS;
}

static void ask(struct kernel *kernel, const struct plan_request *request, enum urgency urgency)
{
    TAILQ_REMOVE(&failed, kernel, among_failed);
    kernel->state = KERNEL_AWAITED;
    kernel->asker = request->uid;
    kernel->cached_only = kernel->can_wait = can_wait(request);
    kernel->urgency = urgency;
    kernel->uncached = false;
    awaited++;
    speculative += is_speculative(kernel);
    send_wanted(kernel, request->uid);
}

/* Asking again moves the compile up the supervisor's queue. Of the two answers, the second is ignored. */
static void promote(struct kernel *kernel, const struct plan_request *request, enum urgency urgency)
{
    if (is_speculative(kernel))
        kernel->asker = request->uid;
    speculative -= is_speculative(kernel);
    kernel->urgency = urgency;
    speculative += is_speculative(kernel);
    if (!kernel->cached_only && !kernel->image)
        send_wanted(kernel, request->uid);
}

static void compile_postponed(struct kernel *kernel)
{
    TAILQ_REMOVE(&postponed, kernel, among_postponed);
    kernel->postponed = kernel->cached_only = false;
    send_wanted(kernel, kernel->asker);
}

static void compile_all_postponed(uv_timer_t *timer)
{
    (void)timer;
    while (!TAILQ_EMPTY(&postponed))
        compile_postponed(TAILQ_FIRST(&postponed));
}

static void postpone(struct kernel *kernel)
{
    static uv_timer_t timer;
    if (!timer.loop) {
        uv_timer_init(worker.loop, &timer);
        uv_unref((uv_handle_t *)&timer);
    }
    if (TAILQ_EMPTY(&postponed))
        uv_timer_start(&timer, compile_all_postponed, POSTPONE_MS, 0);
    TAILQ_INSERT_TAIL(&postponed, kernel, among_postponed);
    kernel->postponed = true;
    if (!kernel->can_wait)
        compile_postponed(kernel);
}

static gemmd_status require(const char *name, const struct plan_request *request, enum urgency urgency,
                            struct kernel **found)
{
    struct kernel *kernel = kernels_find(name);
    if (!kernel)
        TRY(add(name, &kernel));
    *found = kernel;
    if (kernel->state == KERNEL_FAILED) {
        const bool anothers_limit = kernel->status == GEMMD_ERROR_LIMIT && kernel->asker != request->uid;
        if (kernel->settled_at > request->since && !anothers_limit)
            return FAIL(kernel->status, "%s", kernel->message);
        ask(kernel, request, urgency);
    }
    if (kernel->state == KERNEL_AWAITED && urgency < kernel->urgency &&
        (kernel->cached_only || !can_wait(request)))
        promote(kernel, request, urgency);
    kernel->can_wait &= can_wait(request);
    if (kernel->postponed && !kernel->can_wait)
        compile_postponed(kernel);
    return kernel->state == KERNEL_LOADED ? GEMMD_OK : STATUS_PENDING;
}

static enum urgency urgency_of(const struct plan_request *request)
{
    return request->background ? URGENCY_AHEAD : URGENCY_REQUEST;
}

gemmd_status kernels_require(const char *name, const struct plan_request *request, struct kernel **found)
{
    return require(name, request, urgency_of(request), found);
}

gemmd_status kernels_require_all(const struct plan *plan, const struct plan_request *request,
                                 bool has_stand_in, struct kernel *kernels[PLAN_LAUNCHES_MAX])
{
    const enum urgency urgency = has_stand_in ? URGENCY_IMPROVEMENT : urgency_of(request);
    gemmd_status all = GEMMD_OK;
    for (uint32_t index = 0; index < plan->launch_count; index++) {
        const gemmd_status status = require(plan->launches[index].kernel, request, urgency, &kernels[index]);
        if (status == STATUS_PENDING)
            all = status;
        else
            TRY(status);
    }
    return all;
}

void kernels_guess(const char *name)
{
    struct kernel *kernel;
    if (count < KERNELS_KEPT && !kernels_find(name) && add(name, &kernel) == GEMMD_OK)
        ask(kernel, &(struct plan_request){0}, URGENCY_GUESS);
}

int kernels_speculative(void)
{
    return speculative;
}

struct naming {
    bool coming_too;
    int count;
    const char *names[KERNELS_MAX];
};

static void name_kernel(const void *node, VISIT visit, void *context)
{
    struct naming *naming = context;
    const struct kernel *kernel = *(const struct kernel *const *)node;
    const bool coming = kernel->state == KERNEL_AWAITED && kernel->urgency < URGENCY_IMPROVEMENT;
    const bool wanted = kernel->state == KERNEL_LOADED || (coming && naming->coming_too);
    if (wanted && (visit == postorder || visit == leaf))
        naming->names[naming->count++] = kernel->name;
}

int kernels_names(bool coming_too, const char *const **names)
{
    static struct naming naming;
    naming.coming_too = coming_too;
    naming.count = 0;
    twalk_r(tree, name_kernel, &naming);
    *names = naming.names;
    return naming.count;
}

gemmd_cache kernels_outcome(struct kernel *const *kernels, uint32_t kernel_count, uint64_t since)
{
    for (uint32_t index = 0; index < kernel_count; index++)
        if (kernels[index]->compiled && kernels[index]->settled_at > since)
            return GEMMD_CACHE_MISS;
    return kernel_count ? GEMMD_CACHE_HIT : GEMMD_CACHE_NONE;
}

static void keep_status(struct kernel *kernel, gemmd_status status)
{
    kernel->status = status;
    snprintf(kernel->message, sizeof kernel->message, "%s", status == GEMMD_OK ? "" : error_message());
}

/* Off the loop: loading takes milliseconds, and may wait for running kernels. */
static void load(uv_work_t *work)
{
    struct kernel *kernel = CONTAINER_OF(work, struct kernel, work);
    if (worker.plans_only) { /* clients load it themselves */
        keep_status(kernel, GEMMD_OK);
        return;
    }
    const gemmd_status status = cuda_enter();
    keep_status(kernel,
                status == GEMMD_OK ? launch_load(kernel->name, kernel->image, &kernel->loaded) : status);
}

static void settle(uv_work_t *work, int status)
{
    (void)status;
    struct kernel *kernel = CONTAINER_OF(work, struct kernel, work);
    kernel->state = kernel->status == GEMMD_OK ? KERNEL_LOADED : KERNEL_FAILED;
    kernel->settled_at = uv_hrtime();
    worker.statistics.kernels_loaded += kernel->state == KERNEL_LOADED;
    if (kernel->state == KERNEL_FAILED) {
        free(kernel->image);
        kernel->image = NULL;
        TAILQ_INSERT_TAIL(&failed, kernel, among_failed);
    }
    awaited--;
    speculative -= is_speculative(kernel);
    if (device->health() != GEMMD_OK)
        worker_abort();
    worker_schedule_trim();
    worker_wake_jobs();
}

void kernels_receive(const struct link_cubin *cubin, struct link_tail tail)
{
    struct kernel *kernel = kernels_find(cubin->kernel);
    if (!kernel || kernel->state != KERNEL_AWAITED || kernel->image)
        return;
    const bool postpones = cubin->status == GEMMD_ERROR_NOT_FOUND && kernel->cached_only;
    if (postpones || cubin->queued) {
        kernel->uncached = true;
        if (postpones)
            postpone(kernel);
        worker_wake_jobs(); /* which may now take stand-ins */
        return;
    }
    if (cubin->status == GEMMD_OK && (kernel->image = malloc(tail.size))) {
        memcpy(kernel->image, tail.bytes, tail.size);
        kernel->image_bytes = tail.size;
        kernel->compiled = !cubin->hit;
        uv_queue_work(worker.loop, &kernel->work, load, settle);
        return;
    }
    keep_status(kernel, cubin->status == GEMMD_OK
                            ? FAIL(GEMMD_ERROR_NO_MEMORY, "out of memory for the kernel %s", kernel->name)
                            : FAIL(cubin->status, "%.*s", (int)tail.size, (const char *)tail.bytes));
    settle(&kernel->work, 0);
}

static void destroy(void *node)
{
    struct kernel *kernel = node;
    launch_unload(&kernel->loaded);
    free(kernel->image);
    free(kernel);
}

bool kernels_shed(void)
{
    if (count <= KERNELS_KEPT || awaited)
        return false;
    tdestroy(tree, destroy);
    tree = NULL;
    TAILQ_INIT(&failed);
    count = 0;
    worker.statistics.kernels_loaded = 0;
    return true;
}
