#include "daemon/supervisor/devices/worker_link.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/common/log.h"
#include "kernels/plan/stand_ins.h"
#include "proto/count.h"

enum { COMMON_KERNELS_MAX = 128 }; /* the likeliest come first */

static struct link_settings settings_of(const struct config *config)
{
    return (struct link_settings){config->limits, config->worker, (int)config->log_level, config->warm};
}

void worker_link_setup(struct device *device)
{
    struct link_message message = {.kind = LINK_SETUP};
    struct link_setup *setup = &message.setup;
    setup->cpu = device->identity.cpu;
    setup->exclusive = device->exclusive;
    snprintf(setup->uuid_text, sizeof setup->uuid_text, "%s", device->identity.uuid);
    snprintf(setup->label, sizeof setup->label, "%s", device->identity.label);
    snprintf(setup->name, sizeof setup->name, "%s", device->name);
    if (!setup->cpu)
        setup->gpu = (struct gpu){.cc = device->gpu.cc,
                                  .target_sm = device->toolchain.target.sm,
                                  .features = device->toolchain.features,
                                  .sm_count = device->gpu.sm_count};
    memcpy(setup->trusted, device->core->trusted, sizeof setup->trusted);
    setup->settings = settings_of(&device->core->config);
    link_send(device->link, &message, LINK_NO_TAIL);
}

void worker_link_settings(struct device *device)
{
    const struct link_message message = {.kind = LINK_RELOAD, .settings = settings_of(&device->core->config)};
    link_send(device->link, &message, LINK_NO_TAIL);
}

struct device_scope device_scope(const struct device *device)
{
    struct device_scope scope = {.sm_count = device->gpu.sm_count, .target = device->target};
    memcpy(scope.name, device->name, sizeof scope.name);
    memcpy(scope.compiler, device->toolchain.compiler, sizeof scope.compiler);
    return scope;
}

struct tuning_scope device_scope_key(const struct device_scope *scope)
{
    return (struct tuning_scope){scope->name, scope->sm_count, scope->target.text, scope->compiler};
}

struct link_tuning worker_link_tuning_of(const struct tuning_row *row)
{
    struct link_tuning tuning = {
        .choice = {.slices = row->slices, .raster = (gemmd_raster)row->raster, .swizzle = row->swizzle}};
    snprintf(tuning.key, sizeof tuning.key, "%s", row->problem);
    snprintf(tuning.choice.kernel, sizeof tuning.choice.kernel, "%s", row->kernel);
    return tuning;
}

void worker_link_tuning(struct device *device, const struct link_tuning *tuning)
{
    link_send(device->link, &(struct link_message){.kind = LINK_TUNING, .tuning = *tuning}, LINK_NO_TAIL);
}

struct tunings_chore {
    struct device_scope scope;
    char *tunings; /* an array of struct link_tuning */
    size_t bytes;
};

static void collect_tuning(const struct tuning_row *row, void *stream)
{
    const struct link_tuning tuning = worker_link_tuning_of(row);
    fwrite(&tuning, sizeof tuning, 1, stream);
}

static gemmd_status read_tunings(struct cache *cache, void *data)
{
    struct tunings_chore *chore = data;
    const struct tuning_scope scope = device_scope_key(&chore->scope);
    FILE *stream = open_memstream(&chore->tunings, &chore->bytes);
    const gemmd_status status = stream ? cache_list_tuning(cache, &scope, collect_tuning, stream) : GEMMD_OK;
    const bool whole = stream && !ferror(stream);
    return stream && fclose(stream) == 0 && whole ? status : FAIL(GEMMD_ERROR_NO_MEMORY, "out of memory");
}

static void send_tunings(void *owner, void *data, gemmd_status status)
{
    struct device *device = owner;
    const struct tunings_chore *chore = data;
    if (device) {
        if (status != GEMMD_OK)
            log_warning("%s goes without its stored tuning: %s", device->identity.label, error_message());
        link_send(device->link, &(struct link_message){.kind = LINK_TUNINGS_BEGIN}, LINK_NO_TAIL);
        for (size_t i = 0; chore->tunings && i < chore->bytes / sizeof(struct link_tuning); i++)
            worker_link_tuning(device, (const struct link_tuning *)chore->tunings + i);
        link_send(device->link, &(struct link_message){.kind = LINK_TUNINGS_END}, LINK_NO_TAIL);
        device->has_tunings = true;
    }
    free(chore->tunings);
}

void worker_link_tunings(struct device *device)
{
    static const struct chore_kind reading = {.work = read_tunings, .done = send_tunings};
    struct tunings_chore chore = {.scope = device_scope(device)};
    if (!device->identity.cpu && chore_add(device->core, &reading, device, &chore, sizeof chore) != GEMMD_OK)
        send_tunings(device, &chore, GEMMD_ERROR_NO_MEMORY);
}

static void send_queued(void *owner, const char *kernel)
{
    const struct device *device = owner;
    struct link_message notice = {.kind = LINK_CUBIN, .cubin.queued = true};
    snprintf(notice.cubin.kernel, sizeof notice.cubin.kernel, "%s", kernel);
    link_send(device->link, &notice, LINK_NO_TAIL);
}

static void send_cubin(void *owner, size_t tag, const struct build_result *result)
{
    (void)tag;
    struct device *device = owner;
    struct link_message message = {.kind = LINK_CUBIN,
                                   .cubin = {.status = result->status, .hit = result->hit}};
    snprintf(message.cubin.kernel, sizeof message.cubin.kernel, "%s", result->kernel);
    if (result->status == GEMMD_OK)
        link_send(device->link, &message, (struct link_tail){result->cubin->data, result->cubin->bytes});
    else
        link_send(device->link, &message, (struct link_tail){error_message(), strlen(error_message()) + 1});
}

void worker_link_cubin(struct device *device, const struct link_wanted *wanted)
{
    const bool charged = device->was_ready && wanted->urgency < URGENCY_GUESS;
    const struct build_order order = {.toolchain = &device->toolchain,
                                      .kernel = wanted->kernel,
                                      .urgency = wanted->urgency,
                                      .user = charged ? users_get(&device->core->users, wanted->uid) : NULL,
                                      .cached_only = wanted->cached_only,
                                      .done = send_cubin,
                                      .queued = send_queued,
                                      .owner = device};
    builds_order(device->all->builds, &order);
}

struct common_kernels {
    uv_work_t work;
    struct device *device;
    struct gpu gpu;
    size_t count;
    char names[COMMON_KERNELS_MAX][KERNEL_NAME_MAX];
};

static void keep_name(const char *name, void *context)
{
    struct common_kernels *common = context;
    if (common->count < COMMON_KERNELS_MAX)
        snprintf(common->names[common->count++], KERNEL_NAME_MAX, "%s", name);
}

/* Off the loop, since it plans some hundreds of problems, just as the first clients are being let in. */
static void list_common(uv_work_t *work)
{
    struct common_kernels *common = work->data;
    catalogue_list(&common->gpu, CATALOGUE_COMMON, keep_name, common);
}

static void order_common(uv_work_t *work, int status)
{
    (void)status;
    struct common_kernels *common = work->data;
    struct device *device = common->device;
    if (device->warmed == WARMED_COMMON && device->core->warming_holds)
        device->warmed = WARMED_BLAS;
    for (size_t i = 0; i < common->count && device->warmed == WARMED_COMMON && !device->core->stopping; i++)
        builds_order(device->all->builds, &(struct build_order){.toolchain = &device->toolchain,
                                                                .kernel = common->names[i],
                                                                .urgency = URGENCY_WARMING});
    core_changed(device->core);
    free(common);
}

static void warm_common(struct device *device)
{
    struct common_kernels *common = malloc(sizeof *common);
    if (!common)
        return;
    *common = (struct common_kernels){.work.data = common, .device = device, .gpu = device->gpu};
    uv_queue_work(&device->core->loop, &common->work, list_common, order_common);
}

/* A program under `kctl exec` spends its first moments on one thread, importing and reading. The two kernels
 * that its first DGEMM would wait for are compiled then, even before the GPU has a worker. */
void worker_link_warm_kernels(struct device *device)
{
    const bool held = device->core->warming_holds, ready = device->state == DEVICE_READY;
    if (device->identity.cpu || !device->enabled || !device->core->config.warm || (!held && !ready))
        return;
    for (size_t i = 0; device->warmed == WARMED_NOTHING && i < COUNT(stand_ins_for_blas); i++)
        builds_order(device->all->builds, &(struct build_order){.toolchain = &device->toolchain,
                                                                .kernel = stand_ins_for_blas[i],
                                                                .urgency = URGENCY_GUESS});
    if (device->warmed != WARMED_COMMON && !held)
        warm_common(device);
    device->warmed = held && device->warmed != WARMED_COMMON ? WARMED_BLAS : WARMED_COMMON;
}
