/* A hash table that forgets the plan that was used longest ago. No lock is held while the daemon is asked, so
 * a thread that waits for a compile delays no other. Plans need no daemon to run, and outlive it. */
#include "client/cublas/plans.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#define XXH_INLINE_ALL /* so that the library needs only libc */
#include <xxhash.h>

#include "client/cublas/panels.h"
#include "client/dropin/report.h"

enum { PLANS_MAX = 2048, GREETING_MS = 20 * 1000, PLAN_MS = 120 * 1000, NOWAIT_MS = 2 };
/* After a failure the daemon is left alone for this many times as long as was lost, or for the minimum. */
enum { PAUSE_FACTOR = 50 };
#define PAUSE_MIN_NS INT64_C(5000000000)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(bucket, kept_plan) buckets[PLANS_MAX];
static TAILQ_HEAD(, kept_plan) oldest_first = TAILQ_HEAD_INITIALIZER(oldest_first);
static int count;

static gemmd_client *_Atomic client;
static _Atomic int64_t paused_until_ns;
static const char *_Atomic pause_cause;

void plans_warn(void)
{
    static atomic_bool warned;
    if (!atomic_exchange(&warned, true))
        report_print("gemmd: warning: using cuBLAS for now: %s\n", gemmd_last_error());
}

/* ---- Asking the daemon ---- */

/* One client serves every GPU. It names the first, so as not to start the worker of one that is not used. */
static gemmd_status connect_once(const struct gpu_context *context)
{
    if (client)
        return GEMMD_OK;
    gemmd_options options = GEMMD_OPTIONS_INIT;
    gemmd_client *fresh, *none = NULL;
    options.device = context->uuid;
    options.timeout_ms = GREETING_MS;
    TRY(gemmd_connect(&options, &fresh));
    if (!atomic_compare_exchange_strong(&client, &none, fresh))
        gemmd_close(fresh);
    return GEMMD_OK;
}

static gemmd_status create(const struct product *product, unsigned flags, gemmd_plan **plan)
{
    gemmd_gemm gemm = {.size = sizeof gemm,
                       .m = product->m,
                       .n = product->n,
                       .k = product->k,
                       .batch = product->batch,
                       .alpha = 1,
                       .beta = product->operands[OPERAND_C].type != GEMMD_TYPE_DEFAULT,
                       .activation = product->activation,
                       .precision = product->precision,
                       .flags = product->flags | (flags & PLAN_STAND_IN ? GEMMD_ALLOW_STAND_IN : 0) |
                                (panels_copy_nothing(product) ? GEMMD_NO_COPIES : 0),
                       .kernel_wait_ms = flags & PLAN_WAIT ? 0 : NOWAIT_MS,
                       .timeout_ms = PLAN_MS};
    gemmd_operand *const operands[OPERAND_COUNT] = {&gemm.a,    &gemm.b,       &gemm.c,      &gemm.d,
                                                    &gemm.bias, &gemm.scale_a, &gemm.scale_b};
    for (int id = 0; id < GEMM_OPERAND_COUNT; id++) {
        const struct matrix *matrix = &product->operands[id];
        *operands[id] = (gemmd_operand){.type = matrix->type,
                                        .layout = matrix->layout,
                                        .ld = matrix->ld,
                                        .batch_stride = matrix->stride,
                                        .flags = matrix->flags,
                                        .alignment = matrix->alignment};
    }
    return gemmd_plan_create(client, &gemm, plan);
}

/* Succeeds with no plan where asking again would get the same refusal. */
static const char *fetch(const struct gpu_context *context, const struct product *product, unsigned flags,
                         gemmd_plan **plan)
{
    const int64_t began_ns = report_clock_ns();
    if (began_ns < paused_until_ns)
        return pause_cause;
    gemmd_status status = connect_once(context);
    if (status == GEMMD_OK) {
        status = create(product, flags, plan);
        if (status == GEMMD_OK || status == GEMMD_ERROR_INVALID || status == GEMMD_ERROR_UNSUPPORTED)
            return NULL;
        if (status == GEMMD_ERROR_NOT_READY)
            return "its kernel is being compiled";
    }
    plans_warn();
    const int64_t now_ns = report_clock_ns();
    pause_cause = status == GEMMD_ERROR_NO_DAEMON ? "no daemon" : "the daemon failed";
    paused_until_ns = now_ns + MAX(PAUSE_MIN_NS, PAUSE_FACTOR * (now_ns - began_ns));
    return pause_cause;
}

/* ---- The table ---- */

static void destroy(struct kept_plan *kept)
{
    gemmd_plan_destroy(kept->plan);
    free(kept);
}

/* The table counts as one user. */
void plans_release(struct kept_plan *kept)
{
    if (--kept->users == 0)
        destroy(kept);
}

static struct kept_plan *find(struct bucket *bucket, const struct gpu_context *context,
                              const struct product *product)
{
    struct kept_plan *kept = LIST_FIRST(bucket);
    while (kept && (kept->context != context || memcmp(&kept->product, product, sizeof *product) != 0))
        kept = LIST_NEXT(kept, in_bucket);
    return kept;
}

static struct kept_plan *use(struct bucket *bucket, const struct gpu_context *context,
                             const struct product *product)
{
    pthread_mutex_lock(&lock);
    struct kept_plan *kept = find(bucket, context, product);
    if (kept) {
        kept->users++;
        TAILQ_REMOVE(&oldest_first, kept, by_age);
        TAILQ_INSERT_TAIL(&oldest_first, kept, by_age);
    }
    pthread_mutex_unlock(&lock);
    return kept;
}

static void forget(struct kept_plan *kept)
{
    TAILQ_REMOVE(&oldest_first, kept, by_age);
    LIST_REMOVE(kept, in_bucket);
    count--;
    plans_release(kept);
}

/* Takes over the plan, which replaces any other for the product. NULL if there is no memory. */
static struct kept_plan *keep(struct bucket *bucket, const struct gpu_context *context,
                              const struct product *product, gemmd_plan *plan)
{
    struct kept_plan *fresh = malloc(sizeof *fresh);
    if (!fresh) {
        gemmd_plan_destroy(plan);
        return NULL;
    }
    *fresh = (struct kept_plan){context, *product, plan, .users = 2};
    pthread_mutex_lock(&lock);
    struct kept_plan *old = find(bucket, context, product);
    if (old || count == PLANS_MAX)
        forget(old ? old : TAILQ_FIRST(&oldest_first));
    LIST_INSERT_HEAD(bucket, fresh, in_bucket);
    TAILQ_INSERT_TAIL(&oldest_first, fresh, by_age);
    count++;
    pthread_mutex_unlock(&lock);
    return fresh;
}

/* A stand-in goes on serving if the daemon cannot be asked. */
static struct kept_plan *improve(struct bucket *bucket, struct kept_plan *kept)
{
    gemmd_plan *plan = NULL;
    if (!gemmd_plan_is_stand_in(kept->plan) ||
        gemmd_plan_improve(client, kept->plan, NULL, &plan) != GEMMD_OK || !plan)
        return kept;
    struct kept_plan *better = keep(bucket, kept->context, &kept->product, plan);
    if (!better)
        return kept;
    plans_release(kept);
    return better;
}

const char *plans_get(const struct gpu_context *context, const struct product *product, unsigned flags,
                      struct kept_plan **kept)
{
    struct bucket *bucket = &buckets[XXH3_64bits(product, sizeof *product) % PLANS_MAX];
    *kept = use(bucket, context, product);
    if (*kept && gemmd_plan_is_stand_in((*kept)->plan) && !(flags & PLAN_STAND_IN)) {
        plans_release(*kept);
        *kept = NULL;
    }
    if (!*kept) {
        gemmd_plan *plan = NULL;
        const char *why_not = fetch(context, product, flags, &plan);
        if (why_not)
            return why_not;
        if (!(*kept = keep(bucket, context, product, plan)))
            return "out of host memory";
    }
    *kept = improve(bucket, *kept);
    if ((*kept)->plan)
        return NULL;
    plans_release(*kept);
    return "gemmd has no plan for it";
}
