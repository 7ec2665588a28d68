/* Ordinary memory reaches the daemon by one of three routes. Up to 8 KiB go in the frame. A few MiB are
 * packed whole into the staging region. Anything larger is streamed through that region, as the worker asks
 * for it, so that copies overlap the GPU's work and memory stays bounded. */
#include "client/lib/requests/staging.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "client/lib/base/buffer.h"
#include "client/lib/base/copy.h"
#include "client/lib/base/finite.h"
#include "client/lib/requests/dependencies.h"
#include "proto/dtype.h"
#include "proto/mapping.h"

/* Linux's numbers, which glibc has named only since 2.35 and 2.37. */
#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#endif
#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

enum {
    WHOLE_BYTES_MAX = 8 << 20,
    RING_BYTES_MAX = 32 << 20,
    STAGING_BYTES_MAX = 64 << 20,
    OPERAND_ALIGNMENT = 256
};

static bool is_copied(const gemmd_request *request, enum operand_id id)
{
    return request->host[id].bytes > 0 && !request->host[id].region;
}

static struct move whole_operand(const gemmd_request *request, enum operand_id id)
{
    const struct operand *operand = &request->problem.operands[id];
    const int64_t element = dtype_bytes(operand->type);
    return (struct move){.operand = id,
                         .width = operand_line_length(operand) * element,
                         .lines = operand_lines(operand),
                         .pitch = operand->ld * element,
                         .planes = operand->batch_stride != 0 ? request->problem.batch : 1,
                         .plane_pitch = operand->batch_stride * element};
}

static int64_t packed_bytes(const gemmd_request *request, enum operand_id id)
{
    const struct move move = whole_operand(request, id);
    return move.width * move.lines * move.planes;
}

static void copy_timed(gemmd_request *request, const struct move *move, char *operand, char *packed)
{
    const double start = clock_us();
    const bool checks = request->checks_d && move->operand == OPERAND_D && packed != request->d_copy;
    const gemmd_type checked = checks ? request->problem.operands[OPERAND_D].type : GEMMD_TYPE_DEFAULT;
    const struct move whole = whole_operand(request, move->operand);
    const struct triangle triangle = {request->part ? request->part
                                                    : symmetry_line_part(&request->problem, move->operand),
                                      dtype_bytes(request->problem.operands[move->operand].type),
                                      operand == request->d_copy ? whole.width : whole.pitch};
    request->d_not_finite |=
        !copy_triangle(move, triangle, operand, packed, request->route == ROUTE_STREAMED, checked);
    request->result.staging_us += clock_us() - start;
}

/* ---- Reserving ---- */

static void drop_region(struct staging *staging)
{
    if (staging->region)
        queue_release_region(staging->queue, staging->region);
    staging->region = NULL;
}

/* Staging takes a quarter of the daemon's limit on pinned memory, which is for all of the user's regions. */
void staging_reset(struct staging *staging)
{
    drop_region(staging);
    const int64_t pinned = staging->queue->connection->channel.welcome.pinned_bytes;
    const int64_t share = roundup(pinned / 4 + !(pinned / 4), WINDOW_BYTES_MIN);
    staging->limit = pinned > 0 ? MIN(share, STAGING_BYTES_MAX) : STAGING_BYTES_MAX;
    staging->next = 0;
    staging->contended = false;
}

bool staging_shrink(struct staging *staging)
{
    const int64_t half = (int64_t)staging->region->bytes / 2 / WINDOW_BYTES_MIN * WINDOW_BYTES_MIN;
    staging_reset(staging);
    if (half > 0)
        staging->limit = half;
    return half > 0;
}

/* Finds the oldest request in flight that has part of the staging region. False if `request` must wait for an
 * earlier one to end.
 */
static bool look_ahead(const gemmd_request *request, const gemmd_request **oldest)
{
    *oldest = NULL;
    for (const gemmd_request *earlier = TAILQ_FIRST(&request->queue->pending); earlier != request;
         earlier = TAILQ_NEXT(earlier, link)) {
        if ((earlier->route == ROUTE_STREAMED && !request->abandoned) || must_wait_for(request, earlier))
            return false;
        if (!*oldest && earlier->window.region)
            *oldest = earlier;
    }
    return true;
}

/* Huge pages come several times sooner than small ones, spare the worker its own faults, and are quicker to
 * pin and to copy. The kernel makes one only where there is a small one to start from. All of this is advice.
 */
static void prepare_pages(const struct region *region)
{
    const size_t huge = region->bytes / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES;
    for (size_t at = 0; at < huge; at += HUGE_PAGE_BYTES)
        region->memory[at] = 0;
    madvise(region->memory, huge, MADV_COLLAPSE);
    /* One call faults small pages in sooner than one thread does, but not sooner than several. */
    if (region->bytes <= WHOLE_BYTES_MAX)
        madvise(region->memory, region->bytes, MADV_POPULATE_READ);
}

/* Grows the idle staging region. The daemon removes the old region only after this request, so for a moment
 * both count against the user's limit. */
static gemmd_status make_room(struct staging *staging, int64_t bytes)
{
    const int64_t size = staging->region ? (int64_t)staging->region->bytes : 0;
    const bool roomy = !staging->contended || size >= MIN(RING_BYTES_MAX, staging->limit);
    staging->contended = false;
    staging->next = 0;
    if (size >= bytes && (roomy || size == 0))
        return GEMMD_OK;
    const int64_t wanted =
        MIN(roundup(bytes > 2 * size ? bytes : 2 * size, WINDOW_BYTES_MIN), staging->limit);
    drop_region(staging);
    TRY(queue_new_region(staging->queue, (size_t)wanted, &staging->region));
    prepare_pages(staging->region);
    return GEMMD_OK;
}

/* -1 if there is no room behind the requests in flight. */
static int64_t ring_offset(const struct staging *staging, int64_t oldest, int64_t bytes)
{
    if (staging->next <= oldest)
        return staging->next + bytes <= oldest ? staging->next : -1;
    if (staging->next + bytes <= (int64_t)staging->region->bytes)
        return staging->next;
    return bytes <= oldest ? 0 : -1;
}

static gemmd_status allocate_d_copy(gemmd_request *request)
{
    if (!request->keep_d || !is_copied(request, OPERAND_D) || request->d_copy)
        return GEMMD_OK;
    const size_t bytes = (size_t)packed_bytes(request, OPERAND_D);
    request->d_copy = buffer_allocate(bytes);
    if (!request->d_copy)
        return FAIL(GEMMD_ERROR_NO_MEMORY, "out of memory for a copy of D, of %zu bytes", bytes);
    return GEMMD_OK;
}

static enum route choose_route(const struct staging *staging, int64_t bytes)
{
    const int64_t frame = staging->queue->connection->channel.welcome.frame_bytes;
    if (bytes <= INLINE_BYTES && (frame == 0 || bytes <= frame / 2))
        return ROUTE_INLINE;
    return bytes <= MIN(WHOLE_BYTES_MAX, staging->limit) ? ROUTE_STAGED : ROUTE_STREAMED;
}

static gemmd_status reserve(struct staging *staging, gemmd_request *request, bool *ready)
{
    int64_t bytes = 0;
    for (int id = 0; id < OPERAND_COUNT; id++)
        bytes += is_copied(request, id) ? roundup(packed_bytes(request, id), OPERAND_ALIGNMENT) : 0;
    request->route = choose_route(staging, bytes);
    request->window = (struct window){0};
    const gemmd_request *oldest;
    *ready =
        look_ahead(request, &oldest) && (request->route != ROUTE_STREAMED || staging->queue->sent_count == 0);
    if (!*ready || request->route == ROUTE_INLINE)
        return GEMMD_OK;
    if (request->route == ROUTE_STREAMED) {
        TRY(allocate_d_copy(request));
        bytes = MIN(roundup(bytes, WINDOW_BYTES_MIN), staging->limit);
    }
    if (!oldest)
        TRY(make_room(staging, bytes));
    const int64_t offset = oldest ? ring_offset(staging, oldest->window.offset, bytes) : 0;
    *ready = offset >= 0 && !(oldest && staging->contended);
    if (*ready)
        request->window = (struct window){staging->region->handle, offset, bytes};
    else
        staging->contended = (int64_t)staging->region->bytes < MIN(RING_BYTES_MAX, staging->limit);
    return GEMMD_OK;
}

gemmd_status staging_reserve(struct staging *staging, gemmd_request *request, bool *ready)
{
    if (staging->region && !queue_can_share(staging->queue, staging->region))
        drop_region(staging);
    const gemmd_status status = reserve(staging, request, ready);
    if (status != GEMMD_ERROR_LIMIT || region_bytes_max() < WINDOW_BYTES_MIN)
        return status;
    /* Any operand can be streamed through the largest region that the process may make. */
    staging->limit =
        (int64_t)(MIN(region_bytes_max(), (uint64_t)staging->limit) / WINDOW_BYTES_MIN * WINDOW_BYTES_MIN);
    return reserve(staging, request, ready);
}

/* ---- Copying ---- */

static void describe_packed(struct operand *operand)
{
    operand->ld = operand_line_length(operand);
    if (operand->batch_stride != 0)
        operand->batch_stride = operand->ld * operand_lines(operand);
}

void staging_fill(struct staging *staging, gemmd_request *request, struct problem *sent)
{
    const struct window *window = &request->window;
    char *space = window->region ? staging->region->memory : staging->inline_data;
    int64_t at = window->offset;
    if (window->region)
        staging->next = window->offset + window->bytes;
    for (int id = 0; id < OPERAND_COUNT; id++) {
        if (!is_copied(request, id))
            continue;
        if (request->route != ROUTE_STREAMED || (id == OPERAND_D && request->d_copy))
            describe_packed(&sent->operands[id]);
        const int64_t bytes = packed_bytes(request, id);
        const struct move move = whole_operand(request, id);
        if (request->route == ROUTE_STREAMED) {
            request->places[id] = (struct place){.kind = PLACE_STREAM};
            continue;
        }
        if (id == OPERAND_B && symmetry_is_square(sent)) {
            request->places[id] = request->places[OPERAND_A];
            continue;
        }
        if (request->route == ROUTE_STAGED)
            request->places[id] =
                (struct place){.kind = PLACE_REGION, .handle = window->region, .offset = at};
        else
            request->places[id] = (struct place){.kind = id == OPERAND_D ? PLACE_NONE : PLACE_INLINE,
                                                 .data = space + at,
                                                 .size = (size_t)bytes};
        if (id != OPERAND_D)
            copy_timed(request, &move, request->host[id].memory, space + at);
        at += roundup(bytes, OPERAND_ALIGNMENT);
    }
}

gemmd_status staging_move(struct staging *staging, gemmd_request *request, const msgpack_object *notice)
{
    struct move move;
    TRY(move_read(notice, &move));
    if (request->abandoned)
        return GEMMD_OK;
    if (request->places[move.operand].kind != PLACE_STREAM)
        return FAIL(GEMMD_ERROR_PROTOCOL, "the daemon asked to move %s, which is not streamed",
                    operand_name(move.operand));
    const struct host_operand *host = &request->host[move.operand];
    const bool held = move.operand == OPERAND_D && request->d_copy;
    TRY(move_validate(&move, held ? packed_bytes(request, OPERAND_D) : host->bytes, request->window.bytes));
    request->d_written |= move.operand == OPERAND_D && !held;
    copy_timed(request, &move, held ? request->d_copy : host->memory,
               staging->region->memory + request->window.offset);
    return GEMMD_OK;
}

static bool packed_d_is_finite(const gemmd_request *request, const char *packed)
{
    const struct operand *d = &request->problem.operands[OPERAND_D];
    const enum line_part part = symmetry_line_part(&request->problem, OPERAND_D);
    if (part == LINE_WHOLE)
        return all_finite(packed, packed_bytes(request, OPERAND_D), d->type);
    const int64_t n = d->rows, element = dtype_bytes(d->type);
    for (int64_t line = 0; line < n; line++) {
        const int64_t first = part == LINE_TO_DIAGONAL ? 0 : line,
                      end = part == LINE_TO_DIAGONAL ? line + 1 : n;
        if (!all_finite(packed + (line * n + first) * element, (end - first) * element, d->type))
            return false;
    }
    return true;
}

gemmd_status staging_deliver(struct staging *staging, gemmd_request *request, const msgpack_object *reply)
{
    if (!is_copied(request, OPERAND_D))
        return GEMMD_OK;
    const void *packed = request->d_copy;
    if (request->route == ROUTE_STAGED)
        packed = staging->region->memory + request->places[OPERAND_D].offset;
    if (request->route == ROUTE_INLINE) {
        size_t size = 0;
        if (field_bytes(reply, "data", &packed, &size) != GEMMD_OK ||
            (int64_t)size != packed_bytes(request, OPERAND_D))
            return FAIL(GEMMD_ERROR_PROTOCOL, "the reply has %zu bytes of data, which is not the size of D",
                        size);
    }
    const struct move move = whole_operand(request, OPERAND_D);
    if (request->checks_d && request->keep_d && request->route != ROUTE_STREAMED)
        request->d_not_finite = !packed_d_is_finite(request, packed);
    if (packed && !(request->keep_d && request->d_not_finite))
        copy_timed(request, &move, request->host[OPERAND_D].memory, (char *)packed);
    return request->d_not_finite ? FAIL(GEMMD_ERROR_NOT_FINITE, "the result holds Inf or NaN") : GEMMD_OK;
}
