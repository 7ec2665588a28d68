#include "daemon/worker/device/cuda/cold.h"

#include <stdlib.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

/* With this many speculative kernels awaited, guessing stops; and then requests wait for their own. */
enum { GUESSES_MAX = 64, IMPROVEMENTS_MAX = 256 };
enum { COVERS_AT_ONCE = 2, COVERS_REMEMBERED = 256 };

struct guessing {
    uv_work_t work;
    struct problem problem;
    struct gpu gpu;
    struct cover cover;
};

static int guessings;

/* Off the loop, since it plans some hundreds of problems. */
static void find_cover(uv_work_t *work)
{
    struct guessing *guessing = CONTAINER_OF(work, struct guessing, work);
    stand_ins_cover(&guessing->problem, &guessing->gpu, &guessing->cover);
}

static void guess_kernel(const char *name)
{
    if (kernels_speculative() < GUESSES_MAX && !worker.draining)
        kernels_guess(name);
}

static void ask_for_cover(uv_work_t *work, int status)
{
    (void)status;
    struct guessing *guessing = CONTAINER_OF(work, struct guessing, work);
    for (int i = 0; i < guessing->cover.count; i++)
        guess_kernel(guessing->cover.names[i]);
    free(guessing);
    guessings--;
}

static void guess(const struct problem *problem, const struct gpu *gpu)
{
    static uint64_t covered[COVERS_REMEMBERED];
    struct problem_key key;
    stand_ins_cover_key(problem, &key);
    const uint64_t hash = XXH3_64bits(&key, sizeof key);
    uint64_t *remembered = &covered[hash % COVERS_REMEMBERED];
    if (*remembered == hash || guessings == COVERS_AT_ONCE || kernels_speculative() >= GUESSES_MAX)
        return;
    struct guessing *guessing = malloc(sizeof *guessing);
    if (!guessing)
        return;
    *guessing = (struct guessing){.problem = *problem, .gpu = *gpu};
    *remembered = hash;
    guessings++;
    uv_queue_work(worker.loop, &guessing->work, find_cover, ask_for_cover);
}

/* Ahead of the cover, which takes a while to work out. Whichever plan is loaded first ends the wait. */
static void guess_retrace(const struct problem *problem, const struct gpu *gpu, const struct best_plan *best)
{
    static struct plan plan;
    if (stand_in_retrace(problem, gpu, best, &plan))
        for (uint32_t index = 0; index < plan.launch_count; index++)
            guess_kernel(plan.launches[index].kernel);
}

static bool is_uncached(const struct plan *plan, struct kernel *const *kernels)
{
    for (uint32_t index = 0; index < plan->launch_count; index++)
        if (kernels[index]->state == KERNEL_AWAITED && kernels[index]->uncached)
            return true;
    return false;
}

/* A product that has started may have written D, so it ends on a stand-in if its best kernel fails. */
static bool needs_stand_in(gemmd_status status, const struct plan_request *request, const struct plan *plan,
                           struct kernel *const *kernels)
{
    return status == STATUS_PENDING ? is_uncached(plan, kernels) : status != GEMMD_OK && request->started;
}

/* A new request waits for a kernel that has failed, so that the failure is reported, and not retried behind
 * every request. */
static bool can_use_stand_in(const struct plan_request *request, const struct plan *plan)
{
    bool missing = false;
    for (uint32_t index = 0; index < plan->launch_count; index++) {
        const struct kernel *kernel = kernels_find(plan->launches[index].kernel);
        if (kernel && kernel_has_failed(kernel))
            return request->started;
        missing |= !kernel || kernel->state != KERNEL_LOADED;
    }
    return missing && kernels_speculative() < IMPROVEMENTS_MAX;
}

static bool find_stand_in(const struct problem *problem, const struct gpu *gpu, const struct best_plan *best,
                          struct plan *plan)
{
    for (int coming_too = 0; coming_too <= 1; coming_too++) {
        const char *const *names;
        const int count = kernels_names(coming_too, &names);
        if (stand_in_find(problem, gpu, best, names, count, plan))
            return true;
    }
    return false;
}

/* Only the best plan's kernels are put off. The portable one is wanted now. */
static gemmd_status require_or_portable(const struct problem *problem, const struct gpu *gpu,
                                        const struct plan_request *request, const struct best_plan *best,
                                        const struct plan **ready, struct kernel *kernels[PLAN_LAUNCHES_MAX])
{
    static struct plan portable;
    const gemmd_status status = kernels_require_all(&best->plan, request, false, kernels);
    if (!needs_stand_in(status, request, &best->plan, kernels))
        return status;
    struct plan_request at_once = *request;
    at_once.preference = NULL;
    /* The best kernel could arrive between a block and its mirror image, which must have the same bits. */
    const bool has_image = problem->symmetry == SYMMETRY_BELOW || problem->symmetry == SYMMETRY_ABOVE;
    if (problem->op == OP_GEMM && !request->preference->kernel[0] && !has_image &&
        stand_in_portable(problem, gpu, best, &portable))
        *ready = &portable;
    return kernels_require_all(*ready, &at_once, false, kernels);
}

gemmd_status cold_require(const struct problem *problem, const struct gpu *gpu,
                          const struct plan_request *request, const struct best_plan *best,
                          bool allow_stand_in, const struct plan **ready,
                          struct kernel *kernels[PLAN_LAUNCHES_MAX])
{
    static struct plan stand_in;
    const struct preference *preference = request->preference;
    *ready = &best->plan;
    if (preference->compile_later && allow_stand_in)
        return require_or_portable(problem, gpu, request, best, ready, kernels);
    /* A product may have started on a stand-in before a reload. */
    const bool is_warming = worker.setup.settings.warm || request->started;
    if (!is_warming || request->background || preference->kernel[0] || problem->op != OP_GEMM)
        return kernels_require_all(&best->plan, request, false, kernels);
    const bool has_stand_in = allow_stand_in && can_use_stand_in(request, &best->plan) &&
                              find_stand_in(problem, gpu, best, &stand_in);
    gemmd_status status = kernels_require_all(&best->plan, request, has_stand_in, kernels);
    /* A kernel in the cache arrives within milliseconds, so a warm node never uses stand-ins. */
    if (!needs_stand_in(status, request, &best->plan, kernels))
        return status;
    if (status == STATUS_PENDING && !preference->compile_later && !problem->symmetry)
        guess(problem, gpu);
    if (has_stand_in) {
        *ready = &stand_in;
        status = kernels_require_all(&stand_in, request, false, kernels);
    }
    if (status == STATUS_PENDING && allow_stand_in)
        guess_retrace(problem, gpu, best);
    return status;
}
