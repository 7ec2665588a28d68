/* Administration of what is stored: cubins and tuning. */
#include "daemon/supervisor/admin/request.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/common/log.h"
#include "daemon/roles/maintenance.h"
#include "daemon/supervisor/devices/worker_link.h"

static void put_row(const struct cubin_row *row, void *out)
{
    put_map(out, NULL);
    put_text(out, "name", row->key.name);
    put_text(out, "target", row->key.target);
    put_text(out, "cc", row->key.cc);
    put_text(out, "compiler", row->key.compiler);
    put_text_or_nil(out, "driver", row->key.driver);
    put_int(out, "bytes", row->bytes);
    put_int(out, "created", row->created);
    put_int(out, "last_used", row->used);
    put_end(out);
}

struct list_chore {
    uint64_t request_id;
    struct writer reply;
};

static gemmd_status list_cache(struct cache *cache, void *data)
{
    struct list_chore *chore = data;
    struct writer *out = &chore->reply;
    const struct cache_summary summary = cache_summarise(cache);
    writer_begin_reply(out, chore->request_id);
    put_text_or_nil(out, "path", summary.path);
    put_text_or_nil(out, "problem", summary.problem);
    put_int(out, "bytes", summary.bytes);
    put_int(out, "limit_bytes", summary.limit_bytes);
    put_int(out, "tunings", summary.tunings);
    put_array(out, "kernels");
    return cache_list_cubins(cache, put_row, out);
}

static void on_listed(void *client, void *data, gemmd_status status)
{
    client_answer_with(client, &((struct list_chore *)data)->reply, status);
}

static void advance_list(struct client *client)
{
    static const struct chore_kind listing = {.work = list_cache, .done = on_listed};
    if (client->user->has_listing)
        return;
    const struct list_chore chore = {.request_id = client->request_id};
    client->pending.advance = client_await;
    if (chore_add_listing(client->core, &listing, client, client->user, &chore, sizeof chore) != GEMMD_OK)
        client_answer(client, GEMMD_ERROR_NO_MEMORY);
}

gemmd_status serve_cache_list(struct client *client, const msgpack_object *request)
{
    (void)request;
    client->pending = (struct pending_request){.advance = advance_list};
    return GEMMD_OK;
}

/* Maintenance. A child does it between two chores: one that lets the cache rest, and one that tells the cache
 * what came of it. A cache with no file is only this process's, so the first chore then does the work. */

struct maintenance {
    struct maintenance_task task;
    int file; /* to import; 0 for none */
    struct child *child;
};

struct outcome_chore {
    struct maintenance_task task;
    bool in_memory;
    struct maintenance_outcome outcome;
    struct writer reply;
};

static struct outcome_chore begin_outcome(const struct client *client, const struct maintenance_task *task)
{
    struct outcome_chore chore = {.task = *task, .in_memory = !*client->core->config.cache};
    writer_begin_reply(&chore.reply, client->request_id);
    if (task->kind == MAINTENANCE_VERIFY)
        put_array(&chore.reply, "set_aside");
    return chore;
}

static void end_outcome(const struct client *client, struct outcome_chore *chore)
{
    const struct maintenance_outcome *outcome = &chore->outcome;
    struct writer *out = &chore->reply;
    if (chore->task.kind == MAINTENANCE_VERIFY) {
        put_end(out);
        put_int(out, "checked", outcome->verdict.checked);
        put_int(out, "damaged", outcome->verdict.damaged);
        put_bool(out, "file_damaged", outcome->verdict.file_damaged);
    } else if (chore->task.kind == MAINTENANCE_IMPORT) {
        put_int(out, "kernels", outcome->imported.kernels);
        put_int(out, "tunings", outcome->imported.tunings);
        put_int(out, "skipped", outcome->imported.skipped);
    } else {
        log_info("user %u removed %lld kernels from the cache", client->user->uid,
                 (long long)outcome->removed.kernels);
        put_int(out, "removed", outcome->removed.kernels);
        put_int(out, "freed_bytes", outcome->removed.bytes);
    }
    if (chore->task.kind == MAINTENANCE_CLEAR)
        put_int(out, "removed_tunings", outcome->removed_tunings);
}

static gemmd_status take_outcome(struct cache *cache, void *data)
{
    struct outcome_chore *chore = data;
    struct maintenance_outcome *outcome = &chore->outcome;
    if (!chore->in_memory)
        cache_count_damage(cache, outcome->verdict.damaged + outcome->verdict.file_damaged);
    if (outcome->status != GEMMD_OK)
        return FAIL(outcome->status, "%s", outcome->message);
    if (chore->task.kind == MAINTENANCE_CLEAR)
        cache_forget_unsaved(cache);
    return GEMMD_OK;
}

static void on_outcome(void *client, void *data, gemmd_status status)
{
    struct outcome_chore *chore = data;
    if (client && status == GEMMD_OK)
        end_outcome(client, chore);
    client_answer_with(client, &chore->reply, status);
}

/* Changed tuning is queued for the workers before the client is answered. */
static void conclude(struct client *client, struct outcome_chore *chore)
{
    static const struct chore_kind concluding = {take_outcome, on_outcome, .outlives_owner = true};
    const struct devices *devices = client->devices;
    const bool retunes = chore->task.tuning || chore->task.kind == MAINTENANCE_IMPORT;
    for (int i = 0; retunes && i < devices->count; i++)
        if (devices->items[i]->link)
            worker_link_tunings(devices->items[i]);
    if (chore_add(client->core, &concluding, client, chore, sizeof *chore) != GEMMD_OK)
        on_outcome(client, chore, GEMMD_ERROR_NO_MEMORY);
}

static void on_maintained(void *owner, const struct child_end *end)
{
    struct client *client = owner;
    struct maintenance *maintenance = client->pending.state;
    struct outcome_chore chore = begin_outcome(client, &maintenance->task);
    maintenance->child = NULL;
    const gemmd_status status =
        end->violent
            ? FAIL(GEMMD_ERROR_SYSTEM, "the cache's maintenance %s", end->how)
            : maintenance_decode(end->output, end->output_bytes, put_row, &chore.reply, &chore.outcome);
    chore.outcome.status = status;
    snprintf(chore.outcome.message, sizeof chore.outcome.message, "%s", error_message());
    conclude(client, &chore);
}

static gemmd_status prepare(struct cache *cache, void *data)
{
    struct outcome_chore *chore = data;
    cache_rest(cache);
    return chore->in_memory ? maintenance_run(cache, &chore->task, put_row, &chore->reply, &chore->outcome)
                            : GEMMD_OK;
}

static gemmd_status start_child(struct client *client)
{
    struct maintenance *maintenance = client->pending.state;
    struct role_command command;
    maintenance_command(client->core->config.cache, &maintenance->task, &command);
    const struct child_task child = {.argv = command.argv,
                                     .link = maintenance->file,
                                     .output_max = MAINTENANCE_OUTPUT_MAX,
                                     .ended = on_maintained,
                                     .owner = client};
    return child_start(&client->core->loop, &child, &maintenance->child);
}

static void on_prepared(void *client, void *data, gemmd_status status)
{
    struct outcome_chore *chore = data;
    if (client && status == GEMMD_OK && chore->in_memory)
        conclude(client, chore);
    else if (client && status == GEMMD_OK && (status = start_child(client)) == GEMMD_OK)
        writer_free(&chore->reply);
    else
        client_answer_with(client, &chore->reply, status);
}

/* A child whose client has gone is killed, which loses nothing: each of its changes is one transaction. */
static void release_maintenance(struct client *client)
{
    struct maintenance *maintenance = client->pending.state;
    child_abandon(maintenance->child);
    if (maintenance->file)
        close(maintenance->file);
    free(maintenance);
}

static gemmd_status maintain(struct client *client, struct maintenance_task task)
{
    static const struct chore_kind preparing = {.work = prepare, .done = on_prepared};
    struct maintenance *maintenance = calloc(1, sizeof *maintenance);
    if (!maintenance)
        return FAIL(GEMMD_ERROR_NO_MEMORY, "no memory for the request");
    task.limit_bytes = client->core->config.cache_bytes;
    maintenance->task = task;
    client->pending = (struct pending_request){client_await, release_maintenance, maintenance, 0};
    struct outcome_chore chore = begin_outcome(client, &task);
    const gemmd_status status = chore_add(client->core, &preparing, client, &chore, sizeof chore);
    if (status != GEMMD_OK)
        writer_free(&chore.reply);
    return status;
}

gemmd_status serve_cache_verify(struct client *client, const msgpack_object *request)
{
    (void)request;
    return maintain(client, (struct maintenance_task){.kind = MAINTENANCE_VERIFY});
}

gemmd_status serve_cache_prune(struct client *client, const msgpack_object *request)
{
    struct maintenance_task task = {.kind = MAINTENANCE_PRUNE};
    bool stale = true;
    TRY(field_bool(request, "stale", &stale));
    TRY(field_int(request, "max_bytes", 0, INT64_MAX, &task.max_bytes));
    TRY(field_int(request, "unused_seconds", 0, INT32_MAX, &task.unused_seconds));
    if (field(request, "max_bytes") && task.max_bytes == 0)
        task.max_bytes = 1; /* which no kernel fits in, where 0 would mean no bound */
    task.stale = stale;
    return maintain(client, task);
}

gemmd_status serve_cache_clear(struct client *client, const msgpack_object *request)
{
    bool tuning = false;
    TRY(field_bool(request, "tuning", &tuning));
    return maintain(client, (struct maintenance_task){.kind = MAINTENANCE_CLEAR, .tuning = tuning});
}

gemmd_status serve_cache_import(struct client *client, const msgpack_object *request)
{
    (void)request;
    struct stat found;
    const int file = wire_take_descriptor(peer_wire(client->peer));
    if (file < 0)
        return FAIL(GEMMD_ERROR_INVALID, "cache_import needs the descriptor of a file");
    const gemmd_status status = fstat(file, &found) == 0 && S_ISREG(found.st_mode)
                                    ? maintain(client, (struct maintenance_task){.kind = MAINTENANCE_IMPORT})
                                    : FAIL(GEMMD_ERROR_INVALID, "only a regular file can be imported");
    if (status == GEMMD_OK)
        ((struct maintenance *)client->pending.state)->file = file;
    else
        close(file);
    return status;
}

/* Tuning. */

/* Only a choice that can run the problem is stored. */
static gemmd_status read_choice(const msgpack_object *request, const struct problem *problem,
                                const struct gpu *gpu, struct preference *choice)
{
    const msgpack_object *map = NULL;
    TRY(field_map(request, "choice", &map));
    TRY(field_require(map, "kernel"));
    TRY(preference_read(map, choice));
    struct candidate checked;
    return planner_choose(problem, gpu, choice, &checked);
}

struct tuning_chore {
    const struct devices *devices;
    struct device_scope scope;
    struct link_tuning tuning;
    double microseconds;
};

static gemmd_status store_tuning(struct cache *cache, void *data)
{
    const struct tuning_chore *chore = data;
    const struct preference *choice = &chore->tuning.choice;
    const struct tuning_scope scope = device_scope_key(&chore->scope);
    const struct tuning_row row = {chore->tuning.key,   choice->kernel,  choice->slices,
                                   (int)choice->raster, choice->swizzle, chore->microseconds};
    return cache_put_tuning(cache, &scope, &row);
}

static bool same_scope(struct device_scope a, struct device_scope b)
{
    return strcmp(a.name, b.name) == 0 && a.sm_count == b.sm_count &&
           strcmp(a.target.text, b.target.text) == 0 && strcmp(a.compiler, b.compiler) == 0;
}

static void on_tuning_stored(void *client, void *data, gemmd_status status)
{
    const struct tuning_chore *chore = data;
    for (int i = 0; status == GEMMD_OK && i < chore->devices->count; i++) {
        struct device *device = chore->devices->items[i];
        if (device->link && same_scope(chore->scope, device_scope(device)))
            worker_link_tuning(device, &chore->tuning);
    }
    if (client && status == GEMMD_OK)
        put_text(client_reply(client), "key", chore->tuning.key);
    if (client)
        client_answer(client, status);
}

gemmd_status serve_tuning_put(struct client *client, const msgpack_object *request)
{
    static const struct chore_kind storing = {.work = store_tuning, .done = on_tuning_stored};
    struct tuning_chore chore = {.devices = client->devices};
    const struct device *tuned;
    struct problem problem;
    struct preference choice;
    char key[TUNING_KEY_MAX];
    TRY(admin_read_gpu(client->devices, request, &tuned));
    TRY(admin_read_problem(request, &problem));
    TRY(read_choice(request, &problem, &tuned->gpu, &choice));
    TRY(field_double(request, "microseconds", &chore.microseconds));
    planner_tuning_key(&problem, key);
    chore.scope = device_scope(tuned);
    chore.tuning = worker_link_tuning_of(
        &(struct tuning_row){key, choice.kernel, choice.slices, (int)choice.raster, choice.swizzle, 0});
    client->pending = (struct pending_request){.advance = client_await};
    return chore_add(client->core, &storing, client, &chore, sizeof chore);
}
