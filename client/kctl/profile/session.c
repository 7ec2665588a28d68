#include "client/kctl/profile/session.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "client/kctl/commands/problem_flags.h"

const struct flag session_flags[] = {
    {"warmup-iterations", "N", "Launches of each kernel before any is timed. Default: 10.", 0},
    {"profiling-iterations", "N",
     "Timed launches of each kernel, at least. Default: as many as some 20 ms hold.", 0},
    {"workspace-count", "N", "Copies of the operands to rotate through. Default: enough to overflow L2.", 0},
    {"constant-b", NULL, "Declare B constant, as resident weights are.", 0},
    {0}};

static gemmd_status read_settings(const struct call *call, struct session *session)
{
    struct timing_rules *rules = &session->rules;
    *rules = (struct timing_rules){.warm_up_jobs = 10, .rounds = 9, .turn_microseconds = 2000};
    session->verifying = true;
    TRY(distribution_from_flags(call, &session->distribution));
    TRY(flag_boolean(call, "verification-enabled", &session->verifying));
    TRY(flag_integer(call, "max-sms", 1, INT16_MAX, &session->max_sms));
    TRY(flag_integer(call, "warmup-iterations", 0, 1000000, &rules->warm_up_jobs));
    TRY(flag_integer(call, "profiling-iterations", 0, 1000000, &rules->jobs));
    TRY(flag_integer(call, "workspace-count", 0, TIMING_SETS_MAX, &rules->sets));
    session->timing = rules->jobs || !flag_text(call, "profiling-iterations");
    if (rules->jobs && rules->jobs < rules->rounds)
        rules->rounds = rules->jobs;
    return GEMMD_OK;
}

static gemmd_status find_gpu(struct session *session)
{
    int count = 0;
    if (driver_open(NULL) != GEMMD_OK)
        return FAIL(GEMMD_ERROR_DEVICE, "kernels are timed in this process, which cannot use CUDA: %s",
                    error_message());
    TRY(CUDA(cuDeviceGetCount, &count));
    for (int index = 0; index < count; index++) {
        CUuuid uuid;
        char text[DEVICE_ID_MAX];
        TRY(CUDA(cuDeviceGet, &session->device, index));
        TRY(CUDA(cuDeviceGetUuid, &uuid, session->device));
        uuid_format((const unsigned char *)uuid.bytes, text);
        if (strcmp(text, session->connection.uuid) == 0)
            return GEMMD_OK;
    }
    return FAIL(GEMMD_ERROR_DEVICE,
                "this process cannot see the daemon's %s (%s): check CUDA_VISIBLE_DEVICES",
                session->connection.device, session->connection.uuid);
}

static gemmd_status enter_gpu(struct session *session)
{
    TRY(find_gpu(session));
    TRY(CUDA(cuDevicePrimaryCtxRetain, &session->context, session->device));
    TRY(CUDA(cuCtxSetCurrent, session->context));
    TRY(CUDA(cuDeviceGetAttribute, &session->l2_bytes, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, session->device));
    return CUDA(cuStreamCreate, &session->stream, CU_STREAM_NON_BLOCKING);
}

gemmd_status session_open(const struct call *call, struct session *session)
{
    gemmd_options options = daemon_options(call, true);
    session->call = call;
    TRY(read_settings(call, session));
    TRY(daemon_connect(&options, &session->client, &session->connection));
    if (!session->connection.is_gpu)
        return GEMMD_OK;
    options.device = session->connection.uuid;
    TRY(daemon_open(&options, false, &session->worker));
    session->has_worker = true;
    return enter_gpu(session);
}

void session_close(struct session *session)
{
    if (session->has_worker)
        channel_close(&session->worker);
    gemmd_close(session->client);
    if (session->stream)
        (void)CUDA_RAW(cuStreamDestroy, session->stream);
    if (session->context)
        (void)CUDA_RAW(cuDevicePrimaryCtxRelease, session->device);
}

gemmd_status session_candidates(struct session *session, const struct problem *problem, json_t **entries,
                                json_t **model)
{
    struct writer *request = channel_begin(&session->worker, "candidates");
    json_t *reply;
    problem_write(request, problem, NULL);
    preference_write(request, &(struct preference){.max_sms = session->max_sms});
    TRY(daemon_ask(&session->worker, &reply));
    *entries = json_incref(json_object_get(reply, "candidates"));
    EACH (entry, json_object_get(reply, "candidates")) {
        json_object_set(entry, "estimated_microseconds", json_object_get(entry, "microseconds"));
        json_object_del(entry, "microseconds");
    }
    if (model)
        *model = json_incref(json_object_get(reply, "chosen"));
    json_decref(reply);
    return GEMMD_OK;
}

void session_note_kernels(const json_t *entries, json_t *names)
{
    EACH (entry, entries)
        if (!*text_at(entry, "refusal"))
            json_object_set_new(names, text_at(entry, "kernel"), json_true());
}

/* A kernel that fails here fails again when its plan is made, and is reported then. */
gemmd_status session_compile(struct session *session, json_t *names)
{
    enum { NAMES_IN_A_REQUEST = 1024 };
    for (void *at = json_object_iter(names); at;) {
        json_t *list = json_array(), *reply;
        for (int count = 0; at && count < NAMES_IN_A_REQUEST; at = json_object_iter_next(names, at), count++)
            json_array_append_new(list, json_string(json_object_iter_key(at)));
        TRY(daemon_administer(session->call, false, "compile",
                              json_pack("{s:s, s:o, s:b}", "device", session->connection.device, "names",
                                        list, "progress", true),
                              &reply));
        json_decref(reply);
    }
    return GEMMD_OK;
}

struct preference entry_preference(const json_t *entry)
{
    struct preference preference = {.slices = (int)integer_at(entry, "slices"),
                                    .swizzle = (int)integer_at(entry, "swizzle")};
    (void)snprintf(preference.kernel, sizeof preference.kernel, "%s", text_at(entry, "kernel"));
    (void)value_raster(text_at(entry, "raster"), &preference.raster); /* absent is auto */
    return preference;
}

bool entry_has_run(const json_t *entry)
{
    return strcmp(text_at(entry, "status"), "passed") == 0 ||
           strcmp(text_at(entry, "status"), "not_verified") == 0;
}

void entry_set_status(json_t *entry, const char *status, const char *reason)
{
    json_object_set_new(entry, "status", json_string(status));
    json_object_set_new(entry, "reason", json_text(reason));
    json_object_del(entry, "refusal");
}

struct ranked {
    double key;
    size_t index;
    json_t *entry;
};

static int compare_ranked(const void *left, const void *right)
{
    const struct ranked *a = left, *b = right;
    return a->key != b->key ? (a->key > b->key) - (a->key < b->key)
                            : (a->index > b->index) - (a->index < b->index);
}

void entries_sort(json_t *entries, const char *key, bool descending)
{
    const size_t count = json_array_size(entries);
    struct ranked *ranks = calloc(count + 1, sizeof *ranks);
    if (!ranks)
        return;
    for (size_t index = 0; index < count; index++) {
        json_t *entry = json_incref(json_array_get(entries, index));
        const double value = descending ? -number_at(entry, key) : number_at(entry, key);
        ranks[index] =
            (struct ranked){json_is_number(json_object_get(entry, key)) ? value : INFINITY, index, entry};
    }
    qsort(ranks, count, sizeof *ranks, compare_ranked);
    for (size_t index = 0; index < count; index++)
        json_array_set_new(entries, index, ranks[index].entry);
    free(ranks);
}

double problem_traffic(const struct problem *problem)
{
    double bytes = 0;
    for (enum operand_id id = 0; id < OPERAND_COUNT; id++)
        bytes += (double)problem_operand_bytes(problem, id);
    return bytes;
}
