/* Everything that can be refused is settled before the first launch: the cut into panels, each panel's plan,
 * and the workspace. The caller's workspace is used if it is large enough, and otherwise the stream's own.
 *
 * A graph may be replayed on any stream at any time, so it never gets a stream's workspace. It may use the
 * caller's as cuBLAS would, but not for copies of A and B: PyTorch gives all of its graphs one workspace, and
 * programs replay them side by side, which works because cuBLAS leaves it alone in large products. */
#include "client/cublas/offload.h"

#include <stdatomic.h>
#include <string.h>
#include <sys/param.h>

#include "client/cublas/abi.h"
#include "client/cublas/panels.h"
#include "client/cublas/plans.h"
#include "client/cublas/settings.h"
#include "client/dropin/report.h"
#include "client/lib/base/guest.h"

enum { WORKSPACE_ALIGNMENT = 256, CUT_ATTEMPTS = 4, RUN_PLANS_MAX = 32, FIRST_CC_WITH_FP8 = 89 };

static const char *const not_quicker = "gemmd would be no quicker";
static atomic_bool has_used_cuda, is_child_of_cuda_user;

/* CUDA does not work in such a child, whose locks may also be held by threads that it lacks. */
static void start_child(void)
{
    is_child_of_cuda_user = has_used_cuda;
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, start_child);
}

const char *offload_check_mode(void)
{
    if (settings_get()->mode == MODE_OFF)
        return "GEMMD_CUBLAS is off";
    return is_child_of_cuda_user ? "the process was forked after it had used CUDA" : NULL;
}

static bool is_wanted(const struct product *product, enum gpu_kind gpu)
{
    return settings_get()->mode == MODE_ALWAYS || rule_wins(product, gpu);
}

const char *offload_check_gain(const struct call *call)
{
    return is_wanted(&call->product, GPU_MEASURED) || rule_goes_via_s8(&call->product, GPU_SLOW_F64)
               ? NULL
               : not_quicker;
}

struct run {
    struct call *call;
    struct gpu_context *context;
    size_t callers_bytes, limit_bytes, needed_bytes; /* of workspace */
    bool is_captured;
    struct panels panels;
    int plan_count;
    struct kept_plan *plans[RUN_PLANS_MAX]; /* one for each shape and alignment of panel */
};

static const char *inspect_stream(struct run *run)
{
    const struct call *call = run->call;
    CUstreamCaptureStatus capture;
    CUcontext owner;
    if (CUDA_RAW(cuStreamIsCapturing, call->stream, &capture) != CUDA_SUCCESS ||
        capture == CU_STREAM_CAPTURE_STATUS_INVALIDATED)
        return "the stream cannot be used";
    run->is_captured = capture == CU_STREAM_CAPTURE_STATUS_ACTIVE;
    /* A green context's stream has fewer SMs than the current context's plans expect. */
    if (!run->is_captured && CUDA_RAW(cuStreamGetCtx, call->stream, &owner) == CUDA_SUCCESS &&
        owner != run->context->handle)
        return "the stream is another context's";
    const bool usable = call->workspace && (uintptr_t)call->workspace % WORKSPACE_ALIGNMENT == 0;
    run->callers_bytes = usable ? call->workspace_bytes : 0;
    run->limit_bytes = MAX(MIN(run->callers_bytes, WORKSPACE_LARGE_BYTES),
                           run->is_captured ? 0 : workspace_available(run->context, call->stream));
    return NULL;
}

static const gemmd_plan *plan_for(const struct run *run, const struct product *product)
{
    for (int i = 0; i < run->plan_count; i++)
        if (memcmp(&run->plans[i]->product, product, sizeof *product) == 0)
            return run->plans[i]->plan;
    return NULL;
}

static void release_plans(struct run *run)
{
    while (run->plan_count > 0)
        plans_release(run->plans[--run->plan_count]);
}

/* Lists each shape and alignment of panel once. 0 if there are too many. */
static int list_panels(const struct run *run, struct product products[RUN_PLANS_MAX])
{
    int count = 0;
    for (int64_t index = 0; index < run->panels.count; index++) {
        struct call panel;
        panels_get(run->call, &run->panels, index, &panel);
        int at = 0;
        while (at < count && memcmp(&products[at], &panel.product, sizeof panel.product) != 0)
            at++;
        if (at == RUN_PLANS_MAX)
            return 0;
        if (at == count)
            products[count++] = panel.product;
    }
    return count;
}

static const char *fetch_plans(struct run *run)
{
    struct product products[RUN_PLANS_MAX];
    struct kept_plan *kept;
    const int count = list_panels(run, products);
    if (count == 0)
        return "its panels are too unlike";
    if (!is_wanted(&products[0], run->context->kind))
        return "panels that fit the workspace would be no quicker";
    const unsigned stand_in = run->is_captured ? 0 : PLAN_STAND_IN; /* a graph would keep it for good */
    const unsigned wait = settings_get()->mode == MODE_NOWAIT ? 0 : PLAN_WAIT;
    /* Ask for all before waiting for the first, so that their kernels are compiled side by side. */
    for (int i = 1; i < count; i++)
        if (!plans_get(run->context, &products[i], stand_in, &kept))
            plans_release(kept);
    release_plans(run);
    run->needed_bytes = 0;
    for (int i = 0; i < count; i++) {
        const char *why_not = plans_get(run->context, &products[i], stand_in | wait, &kept);
        if (why_not)
            return why_not;
        run->plans[run->plan_count++] = kept;
        run->needed_bytes = MAX(run->needed_bytes, gemmd_plan_workspace_size(kept->plan));
    }
    return NULL;
}

/* Only a plan knows what it needs besides the copies of A and B, so a cut may have to be tried again. */
static const char *cut(struct run *run)
{
    int64_t bytes = run->is_captured ? 0 : (int64_t)run->limit_bytes / 8 * 7;
    const struct product *whole = &run->call->product;
    if (panels_may_be_one(whole, bytes)) {
        run->panels = (struct panels){whole->m, whole->n, whole->k, whole->batch, 1};
        const char *why_not = fetch_plans(run);
        if (why_not || run->needed_bytes <= run->limit_bytes)
            return why_not;
    }
    for (int attempt = 0; attempt < CUT_ATTEMPTS; attempt++, bytes = bytes / 3 * 2) {
        if (!panels_choose(whole, bytes, &run->panels))
            break;
        if (run->panels.count > 1 && panels_may_overlap(run->call))
            return "D may overlap an input";
        const char *why_not = fetch_plans(run);
        if (why_not || run->needed_bytes <= run->limit_bytes)
            return why_not;
    }
    return run->is_captured ? "it needs a workspace that a graph cannot have"
                            : "the stream has too little workspace";
}

static gemmd_status launch_panel(const struct run *run, int64_t index, void *workspace)
{
    struct call panel;
    panels_get(run->call, &run->panels, index, &panel);
    const gemmd_arguments arguments = {.size = sizeof arguments,
                                       .a = panel.addresses[OPERAND_A],
                                       .b = panel.addresses[OPERAND_B],
                                       .c = panel.addresses[OPERAND_C],
                                       .d = (void *)panel.addresses[OPERAND_D],
                                       .bias = panel.addresses[OPERAND_BIAS],
                                       .scale_a = panel.addresses[OPERAND_SCALE_A],
                                       .scale_b = panel.addresses[OPERAND_SCALE_B],
                                       .alpha = panel.alpha[0],
                                       .alpha_imag = panel.alpha[1],
                                       .beta = panel.beta[0],
                                       .beta_imag = panel.beta[1],
                                       .workspace = workspace,
                                       .workspace_bytes = run->needed_bytes,
                                       .stream = panel.stream};
    return gemmd_plan_launch(plan_for(run, &panel.product), &arguments);
}

static const char *launch_panels(const struct run *run, void *workspace, int *status)
{
    *status = CUBLAS_STATUS_SUCCESS;
    for (int64_t index = 0; index < run->panels.count; index++) {
        const gemmd_status launched = launch_panel(run, index, workspace);
        if (launched == GEMMD_OK)
            continue;
        if (index == 0 && launched == GEMMD_ERROR_INVALID) /* nothing was queued */
            return "an address is null or misaligned, or D overlaps an input";
        plans_warn();
        /* cuBLAS can start again, unless C has perhaps been written over. */
        if (run->call->addresses[OPERAND_C] != run->call->addresses[OPERAND_D])
            return "a launch failed";
        *status = CUBLAS_STATUS_EXECUTION_FAILED;
        break;
    }
    return NULL;
}

static const char *run_call(struct run *run, int *status)
{
    const struct call *call = run->call;
    const char *why_not = context_current(&run->context);
    if (why_not)
        return why_not;
    if (!is_wanted(&call->product, run->context->kind))
        return "gemmd is not known to be quicker on this GPU";
    if (call->product.operands[OPERAND_A].type == GEMMD_E4M3 && run->context->cc < FIRST_CC_WITH_FP8)
        return "the GPU has no fp8";
    const bool takes_all = settings_get()->mode == MODE_ALWAYS; /* so tests reach this method on any GPU */
    if (rule_goes_via_s8(&call->product, takes_all ? GPU_SLOW_F64 : run->context->kind))
        run->call->product.precision = GEMMD_PRECISION_DEFAULT;
    if ((why_not = inspect_stream(run)) || (why_not = cut(run)))
        return why_not;
    if (run->needed_bytes <= run->callers_bytes)
        return launch_panels(run, run->needed_bytes ? call->workspace : NULL, status);
    struct workspace *workspace = workspace_take(run->context, run->needed_bytes, call->stream);
    if (!workspace)
        return "no GPU memory for a workspace";
    why_not = launch_panels(run, device_pointer(workspace->address), status);
    workspace_give_back(workspace, call->stream);
    return why_not;
}

const char *offload_run(struct call *call, int *status)
{
    if (!has_used_cuda)
        has_used_cuda = true;
    guest_enter();
    struct run run = {.call = call};
    const char *why_not = run_call(&run, status);
    release_plans(&run);
    guest_leave();
    return why_not;
}

int64_t offload_report_begin(void)
{
    return settings_get()->logs ? report_clock_ns() : 0;
}

void offload_report_end(int64_t began_ns, const char *routine, const struct given *given, const char *why_not)
{
    if (began_ns)
        report_call(&(struct report_key){routine, why_not, given->m, given->n, given->k, given->batch},
                    report_clock_ns() - began_ns);
}
