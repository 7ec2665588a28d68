#include "proto/wire/frame.h"

#include <string.h>

#include "proto/error.h"

enum { ZONE_BYTES = 16 << 10 }; /* holds any ordinary request */

uint32_t frame_length(const unsigned char header[FRAME_HEADER_BYTES])
{
    return header[0] | (uint32_t)header[1] << 8 | (uint32_t)header[2] << 16 | (uint32_t)header[3] << 24;
}

/* What follows a value's first byte: a big-endian number, then that many bytes or items, and `fixed` bytes.
 */
struct shape {
    unsigned char number_bytes, fixed, items_each;
};

enum { FIRST_SHAPED = 0xc0, NEVER_USED = 0xc1 };
static const struct shape shapes[] = {
    {0, 0, 0}, {0, 0, 0}, {0, 0, 0}, {0, 0, 0},             /* nil, never used, false, true */
    {1, 0, 0}, {2, 0, 0}, {4, 0, 0},                        /* bin */
    {1, 1, 0}, {2, 1, 0}, {4, 1, 0},                        /* ext */
    {0, 4, 0}, {0, 8, 0},                                   /* float */
    {0, 1, 0}, {0, 2, 0}, {0, 4, 0}, {0, 8, 0},             /* uint */
    {0, 1, 0}, {0, 2, 0}, {0, 4, 0}, {0, 8, 0},             /* int */
    {0, 2, 0}, {0, 3, 0}, {0, 5, 0}, {0, 9, 0}, {0, 17, 0}, /* fixext */
    {1, 0, 0}, {2, 0, 0}, {4, 0, 0},                        /* str */
    {2, 0, 1}, {4, 0, 1},                                   /* array */
    {2, 0, 2}, {4, 0, 2}                                    /* map */
};

struct scan {
    const unsigned char *at, *end;
    uint64_t values;
};

/* Steps over a value, or over a container's header, and says how many items follow. */
static gemmd_status scan_value(struct scan *scan, uint64_t *items)
{
    if (scan->at == scan->end)
        return FAIL(GEMMD_ERROR_PROTOCOL, "malformed frame: it is truncated");
    const unsigned char first = *scan->at++;
    if (first == NEVER_USED)
        return FAIL(GEMMD_ERROR_PROTOCOL, "malformed frame: 0xc1 is not msgpack");
    struct shape shape = {0, 0, 0};
    uint64_t number = 0;
    if (first >= FIRST_SHAPED && first < 0xe0) {
        shape = shapes[first - FIRST_SHAPED];
    } else if (first >= 0x80 && first < FIRST_SHAPED) { /* fixmap, fixarray, fixstr */
        shape.items_each = first < 0x90 ? 2 : first < 0xa0;
        number = first & (shape.items_each ? 0x0f : 0x1f);
    }
    if (shape.number_bytes > scan->end - scan->at)
        return FAIL(GEMMD_ERROR_PROTOCOL, "malformed frame: it is truncated");
    for (int i = 0; i < shape.number_bytes; i++)
        number = number << 8 | *scan->at++;
    *items = number * shape.items_each;
    const uint64_t bytes = shape.items_each ? 0 : number + shape.fixed,
                   left = (uint64_t)(scan->end - scan->at);
    if (bytes + *items > left)
        return FAIL(GEMMD_ERROR_PROTOCOL,
                    "malformed frame: it is truncated: a value claims %llu %s, with %llu bytes left",
                    (unsigned long long)(bytes + *items), *items ? "elements" : "bytes",
                    (unsigned long long)left);
    scan->at += bytes;
    return GEMMD_OK;
}

static gemmd_status scan_body(const unsigned char *body, size_t size, size_t value_limit)
{
    struct scan scan = {body, body + size, 0};
    uint64_t left[FRAME_DEPTH_MAX + 1] = {1};
    for (int depth = 0; depth >= 0;) {
        uint64_t items = 0;
        TRY(scan_value(&scan, &items));
        left[depth]--;
        scan.values += items;
        if (scan.values > value_limit)
            return FAIL(GEMMD_ERROR_LIMIT, "the frame holds more than %zu elements", value_limit);
        if (items > 0 && depth == FRAME_DEPTH_MAX)
            return FAIL(GEMMD_ERROR_LIMIT, "the frame is nested more than %d deep", FRAME_DEPTH_MAX);
        if (items > 0)
            left[++depth] = items;
        while (depth >= 0 && left[depth] == 0)
            depth--;
    }
    if (scan.at != scan.end)
        return FAIL(GEMMD_ERROR_PROTOCOL, "malformed frame: %td bytes follow its value", scan.end - scan.at);
    return GEMMD_OK;
}

gemmd_status frame_parse(struct frame *frame, const void *body, size_t size)
{
    if (size == 0)
        return FAIL(GEMMD_ERROR_PROTOCOL, "malformed frame: it is empty");
    TRY(scan_body(body, size, frame->value_limit ? frame->value_limit : FRAME_VALUES_MAX));
    if (frame->zone)
        msgpack_zone_clear(frame->zone);
    else
        frame->zone = msgpack_zone_new(ZONE_BYTES);
    if (!frame->zone || msgpack_unpack(body, size, NULL, frame->zone, &frame->root) != MSGPACK_UNPACK_SUCCESS)
        return FAIL(GEMMD_ERROR_NO_MEMORY, "out of memory for a frame of %zu bytes", size);
    if (frame->root.type != MSGPACK_OBJECT_MAP)
        return FAIL(GEMMD_ERROR_PROTOCOL, "malformed frame: it does not hold a map");
    return GEMMD_OK;
}

bool frame_renumber(struct frame *frame, unsigned char *parsed, const unsigned char *body, size_t size)
{
    enum { UINT8 = 0xcc, UINT64 = 0xcf };
    msgpack_object_kv *id = frame->root.via.map.ptr;
    if (!frame->root.via.map.size || id->key.type != MSGPACK_OBJECT_STR || id->key.via.str.size != 2 ||
        memcmp(id->key.via.str.ptr, "id", 2) != 0)
        return false;
    const size_t tag = (size_t)((const unsigned char *)id->key.via.str.ptr + 2 - parsed);
    if (parsed[tag] < UINT8 || parsed[tag] > UINT64)
        return false;
    const size_t end = tag + 1 + shapes[parsed[tag] - FIRST_SHAPED].fixed;
    if (memcmp(parsed, body, tag + 1) != 0 || memcmp(parsed + end, body + end, size - end) != 0)
        return false;
    id->val.via.u64 = 0;
    for (size_t at = tag + 1; at < end; at++)
        id->val.via.u64 = id->val.via.u64 << 8 | (parsed[at] = body[at]);
    return true;
}

void frame_free(struct frame *frame)
{
    if (frame->zone)
        msgpack_zone_free(frame->zone);
    frame->zone = NULL;
}
