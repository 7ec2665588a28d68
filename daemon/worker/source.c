#include "daemon/worker/source.h"

#include <inttypes.h>

#include "daemon/worker/session.h"

static gemmd_status bind_region(const struct job *job, struct source *source, const char *name,
                                uint64_t handle, int64_t offset, bool written)
{
    void *region;
    TRY(handles_find(&job->session->regions, handle, &region));
    TRY(region_check(region, name, offset, source->bytes, written));
    source->region = region_hold(region);
    source->host = source->region->base + offset;
    return GEMMD_OK;
}

static gemmd_status bind_tensor(const struct job *job, struct source *source, uint64_t handle, bool written)
{
    void *tensor;
    TRY(handles_find(&job->session->tensors, handle, &tensor));
    source->tensor = tensor_hold(tensor);
    if (written && tensor_is_named(tensor))
        return FAIL(GEMMD_ERROR_DENIED, "D cannot be the tensor '%s': a named tensor is immutable",
                    source->tensor->info.name);
    return GEMMD_OK;
}

gemmd_status source_bind(struct job *job, enum operand_id id, const char *name, const struct place *place,
                         int64_t bytes)
{
    struct source *source = &job->sources[id];
    *source = (struct source){.kind = place->kind, .bytes = bytes};
    if (place->kind == PLACE_REGION)
        return bind_region(job, source, name, place->handle, place->offset, id == OPERAND_D);
    if (place->kind == PLACE_TENSOR)
        return bind_tensor(job, source, place->handle, id == OPERAND_D);
    if (place->kind == PLACE_STREAM)
        return GEMMD_OK;
    source->kind = PLACE_INLINE;
    if (id != OPERAND_D && bytes)
        source->host = (unsigned char *)job->body + ((const char *)place->data - job->request_body);
    return GEMMD_OK;
}

gemmd_status source_bind_window(struct job *job)
{
    bool streams = false;
    for (enum operand_id id = 0; id < OPERAND_COUNT; id++)
        streams |= job->sources[id].kind == PLACE_STREAM;
    if (!streams)
        return GEMMD_OK;
    struct window window = {0};
    TRY(window_read(job->request, &window));
    if (!window.region || window.bytes < WINDOW_BYTES_MIN)
        return FAIL(GEMMD_ERROR_INVALID, "a streamed operand needs a window of at least %d bytes",
                    WINDOW_BYTES_MIN);
    job->window = (struct source){.kind = PLACE_REGION, .bytes = window.bytes};
    return bind_region(job, &job->window, "the window", window.region, window.offset, true);
}

gemmd_status source_begin_reply(struct job *job)
{
    struct source *output = &job->sources[OPERAND_D];
    writer_begin_reply(&job->reply, job->id);
    if (output->kind != PLACE_INLINE)
        return GEMMD_OK;
    TRY(session_reserve_reply(job, output->bytes));
    output->host = put_space(&job->reply, "data", (size_t)output->bytes);
    if (!output->host)
        return FAIL(GEMMD_ERROR_NO_MEMORY, "out of memory for a reply of %" PRId64 " bytes", output->bytes);
    return GEMMD_OK;
}

struct source source_hold(const struct source *source)
{
    if (source->region)
        region_hold(source->region);
    if (source->tensor)
        tensor_hold(source->tensor);
    return *source;
}

void source_drop(struct source *source)
{
    region_drop(source->region);
    tensor_drop(source->tensor);
    *source = (struct source){0};
}

bool sources_share_memory(const struct source *first, const struct source *second, int64_t *distance)
{
    *distance = 0;
    if (!first->region || !second->region)
        return first->tensor && first->tensor == second->tensor;
    *distance = (second->host - second->region->base) - (first->host - first->region->base);
    return first->region->file == second->region->file;
}

static bool overlap(const struct source *first, const struct source *second)
{
    int64_t distance;
    return sources_share_memory(first, second, &distance) && distance < first->bytes &&
           -distance < second->bytes;
}

static bool writes_into(const struct job *writer, const struct job *other)
{
    if (writer->sources[OPERAND_D].kind == PLACE_INLINE && !writer->window.region)
        return false;
    for (enum operand_id id = 0; id < OPERAND_COUNT; id++)
        if (overlap(&writer->sources[OPERAND_D], &other->sources[id]) ||
            overlap(&writer->window, &other->sources[id]))
            return true;
    return false;
}

bool sources_conflict(const struct job *first, const struct job *second)
{
    /* Only the client knows where streamed operands are. */
    return (first->window.region && second->window.region) || writes_into(first, second) ||
           writes_into(second, first);
}
