
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/supervisor/admin/request.h"
#include "kernels/emit/emit.h"
#include "proto/count.h"

static gemmd_status serve_stop(struct client *client, const msgpack_object *request)
{
    (void)request;
    char why[64];
    snprintf(why, sizeof why, "process %d of user %u asked", client->pid, client->user->uid);
    core_stop(client->core, why);
    put_int(client_reply(client), "pid", getpid());
    return GEMMD_OK;
}

/* A threaded BLAS is as slow as its slowest thread, and Linux ignores a compiler's niceness between sessions
 * and between control groups. So kernels that nobody has asked for wait until the program has ended.
 * That may be never, so the other users of a shared daemon cannot ask for it. */
static gemmd_status serve_hold_warming(struct client *client, const msgpack_object *request)
{
    (void)request;
    client->core->warming_holds += !client->holds_warming;
    client->holds_warming = true;
    if (builds_cancel_warming(client->devices->builds))
        for (int i = 0; i < client->devices->count; i++)
            client->devices->items[i]->warmed = WARMED_NOTHING;
    client_reply(client);
    return GEMMD_OK;
}

static gemmd_status put_file(const char *path, const char *text, size_t bytes, void *out)
{
    char *terminated = strndup(text, bytes);
    if (!terminated)
        return FAIL(GEMMD_ERROR_NO_MEMORY, "no memory for %s", path);
    put_text(out, path, terminated);
    free(terminated);
    return GEMMD_OK;
}

static gemmd_status serve_emit(struct client *client, const msgpack_object *request)
{
    char format[32] = "", arch[ARCH_LIST_TEXT_MAX] = "", name[256] = "", kernel[KERNEL_NAME_MAX] = "";
    struct emit_request emit = {.format = format, .arch = arch, .name = name, .kernel = kernel};
    TRY(field_text(request, "format", format, sizeof format));
    TRY(field_text(request, "arch", arch, sizeof arch));
    TRY(field_text(request, "name", name, sizeof name));
    TRY(field_text(request, "kernel", kernel, sizeof kernel));
    TRY(admin_read_problem(request, &emit.problem));
    struct writer *out = client_reply(client);
    put_map(out, "files");
    return emit_folder(&emit, put_file, out);
}

enum access { ANYBODY, PRIVILEGED };

static const struct operation {
    const char *name;
    enum access access;
    admin_handler *serve;
} operations[] = {
    {"status", ANYBODY, serve_status},
    {"metrics", ANYBODY, serve_metrics},
    {"compile", ANYBODY, serve_compile},
    {"hold_warming", PRIVILEGED, serve_hold_warming},
    {"kernels", ANYBODY, serve_kernels},
    {"emit", ANYBODY, serve_emit},
    {"cache_list", ANYBODY, serve_cache_list},
    {"cache_verify", PRIVILEGED, serve_cache_verify},
    {"cache_prune", PRIVILEGED, serve_cache_prune},
    {"cache_clear", PRIVILEGED, serve_cache_clear},
    {"cache_import", PRIVILEGED, serve_cache_import},
    {"tuning_put", PRIVILEGED, serve_tuning_put},
    {"stop", PRIVILEGED, serve_stop},
};

static gemmd_status check_allowed(const struct client *client, const struct operation *operation)
{
    const struct core *core = client->core;
    if (operation->access == PRIVILEGED && !user_is_privileged(client->user))
        return FAIL(GEMMD_ERROR_DENIED, "%s is only for root and the daemon's own user (%u), not user %u",
                    operation->name, geteuid(), client->user->uid);
    if (core->stopping && operation->serve != serve_stop)
        return FAIL(GEMMD_ERROR_NO_DAEMON, "the daemon is stopping");
    if (!core->configured && operation->serve != serve_stop && operation->serve != serve_status &&
        operation->serve != serve_metrics)
        return FAIL(GEMMD_ERROR_DEVICE, "%s", client->devices->problem);
    if (clients_unsent_bytes(client->all, client->user) > (size_t)core->config.limits.reply_bytes)
        return FAIL(GEMMD_ERROR_LIMIT,
                    "user %u has left over %" PRId64 " bytes of replies unread (the limit `reply_bytes`)",
                    client->user->uid, core->config.limits.reply_bytes);
    return GEMMD_OK;
}

gemmd_status admin_serve(struct client *client, const msgpack_object *request)
{
    char name[64] = "";
    TRY(field_require(request, "op"));
    TRY(field_text(request, "op", name, sizeof name));
    for (size_t i = 0; i < COUNT(operations); i++) {
        if (strcmp(name, operations[i].name) == 0) {
            TRY(check_allowed(client, &operations[i]));
            return operations[i].serve(client, request);
        }
    }
    return FAIL(GEMMD_ERROR_UNSUPPORTED, "'%s' is not an op of a connection whose hello says admin", name);
}
