#include "daemon/worker/device/cuda/plan_cache.h"

#include <string.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "kernels/families/table.h"
#include "kernels/plan/layers/layers.h"

enum { SETS = 64, WAYS = 4 };

/* Everything that a plan depends on, with no padding, so that it can be hashed and compared as bytes. */
struct key {
    struct problem_key problem;
    int64_t preference[4];
    uint64_t summation, tunings_version;
    const struct preference *tuned;
    char kernel[KERNEL_NAME_MAX];
};

struct remembered {
    struct key key;
    bool impossible; /* no kernel has the summation that was asked for */
    bool loaded;     /* the best plan is, so that no stand-in is needed */
    struct best_plan best;
    struct kernel *kernels[PLAN_LAUNCHES_MAX];
    struct loaded_plan detail;
};

/* Apart from the entries, whose pages are touched only once they are used. 0 is an empty way. */
static uint64_t hashes[SETS][WAYS], used_at[SETS][WAYS], uses;
static struct remembered entries[SETS][WAYS];

void plan_cache_shed(void)
{
    if (!kernels_shed())
        return;
    memset(hashes, 0, sizeof hashes);
    memset(used_at, 0, sizeof used_at);
}

/* Whether operands are resident must not change the choice, or it could change the bits. */
static struct problem without_constants(const struct problem *problem)
{
    struct problem plain = *problem;
    for (enum operand_id id = 0; id < OPERAND_COUNT; id++)
        plain.operands[id].constant = false;
    return plain;
}

static const struct preference *find_tuning(const struct problem *problem, const struct plan_request *request)
{
    const struct preference *preference = request->preference;
    if (!request->tunings || !problem || preference->ignore_tuning || preference->kernel[0] ||
        preference->slices || preference->raster || preference->swizzle)
        return NULL;
    char key[TUNING_KEY_MAX];
    const struct problem plain = without_constants(problem);
    planner_tuning_key(&plain, key);
    return tunings_find(request->tunings, key);
}

gemmd_status plan_afresh(const struct problem *problem, const struct gpu *gpu,
                         const struct plan_request *request, struct best_plan *best)
{
    if (problem->op != OP_GEMM) { /* it has no tunings, and shares its order of summation with nothing */
        best->candidate = (struct candidate){.choice = *request->preference};
        return layers_lay_out(problem, gpu, request->preference, &best->plan);
    }
    const struct problem plain = without_constants(problem);
    struct preference wanted = *request->preference;
    wanted.summation = request->summation;
    const struct preference *tuned = find_tuning(problem, request);
    if (!tuned)
        tuned = find_tuning(request->whole, request);
    struct preference advice = tuned ? *tuned : wanted;
    advice.max_sms = wanted.max_sms;
    advice.no_copies = wanted.no_copies;
    advice.summation = wanted.summation;
    struct candidate *chosen = &best->candidate;
    /* A tuning is advice: one that cannot run this problem is passed over. */
    if (!tuned || planner_choose(&plain, gpu, &advice, chosen) != GEMMD_OK ||
        (wanted.summation && chosen->summation != wanted.summation))
        TRY(planner_choose(&plain, gpu, &wanted, chosen));
    return planner_lay_out(problem, gpu, &chosen->choice, &best->plan);
}

static void make_key(const struct problem *problem, const struct plan_request *request, struct key *key)
{
    const struct preference *preference = request->preference;
    problem_key(problem, KEY_PLAN, &key->problem);
    key->preference[0] = preference->slices;
    key->preference[1] = preference->swizzle;
    key->preference[2] = preference->max_sms;
    key->preference[3] =
        8 * preference->raster + 4 * request->is_long + 2 * preference->no_copies + preference->ignore_tuning;
    key->summation = request->summation;
    key->tunings_version = tunings_version(request->tunings);
    key->tuned = find_tuning(request->whole, request);
    strncpy(key->kernel, preference->kernel, sizeof key->kernel); /* pads with zeros */
}

static struct gpu gpu_for(const struct plan_request *request)
{
    return request->is_long ? gpu_with_spare_sms(worker.setup.gpu) : worker.setup.gpu;
}

static gemmd_status fill(struct remembered *entry, const struct problem *problem,
                         const struct plan_request *request)
{
    const struct gpu gpu = gpu_for(request);
    const gemmd_status status = plan_afresh(problem, &gpu, request, &entry->best);
    /* A launch that started early would wait on the spared SMs. */
    for (int index = 0; request->is_long && index < PLAN_LAUNCHES_MAX; index++)
        entry->best.plan.launches[index].dependent = false;
    entry->loaded = false;
    entry->impossible = status != GEMMD_OK && request->summation;
    return entry->impossible ? GEMMD_OK : status;
}

static gemmd_status find(const struct problem *problem, const struct plan_request *request,
                         struct remembered **entry)
{
    struct key key;
    make_key(problem, request, &key);
    const uint64_t hash = XXH3_64bits(&key, sizeof key) | 1, set = hash / 2 % SETS;
    int way = 0, oldest = 0;
    for (; way < WAYS; way++) {
        if (hashes[set][way] == hash &&
            memcmp((const char *)&entries[set][way].key, (const char *)&key, sizeof key) == 0)
            break;
        if (used_at[set][way] < used_at[set][oldest])
            oldest = way;
    }
    if (way == WAYS) {
        way = oldest;
        hashes[set][way] = 0;
        TRY(fill(&entries[set][way], problem, request));
        entries[set][way].key = key;
        hashes[set][way] = hash;
    }
    used_at[set][way] = ++uses;
    *entry = &entries[set][way];
    return GEMMD_OK;
}

gemmd_status plan_cache_estimate(const struct problem *problem, const struct plan_request *request,
                                 struct estimate *estimate)
{
    struct remembered *entry;
    struct kernel_spec spec;
    TRY(find(problem, request, &entry));
    TRY(spec_parse(entry->best.plan.kernel, &spec));
    *estimate = (struct estimate){entry->best.candidate.microseconds, entry->best.plan.workspace_bytes,
                                  spec.via == GEMMD_S8};
    return GEMMD_OK;
}

gemmd_status plan_cache_prepare(const struct problem *problem, const struct plan_request *request,
                                struct prepared_plan *prepared)
{
    struct remembered *entry;
    TRY(find(problem, request, &entry));
    if (entry->impossible)
        return FAIL(GEMMD_ERROR_UNSUPPORTED, "no kernel keeps that order of summation");
    if (!entry->loaded) {
        const struct gpu gpu = gpu_for(request);
        prepared->kernel = entry->best.plan.kernel;
        TRY(cold_require(problem, &gpu, request, &entry->best, true, &entry->detail.plan, entry->kernels));
        for (uint32_t index = 0; index < entry->detail.plan->launch_count; index++)
            entry->detail.functions[index] = entry->kernels[index]->loaded.function;
        entry->loaded = entry->detail.plan == &entry->best.plan;
    }
    const struct plan *plan = entry->detail.plan;
    *prepared =
        (struct prepared_plan){.kernel = plan->kernel,
                               .cache = kernels_outcome(entry->kernels, plan->launch_count, request->since),
                               .workspace_bytes = plan->workspace_bytes,
                               .summation = entry->best.candidate.summation,
                               .detail = &entry->detail};
    return GEMMD_OK;
}
