/* A frame is a 4-byte little-endian length, then that many bytes holding one msgpack map. */
#pragma once

#include <msgpack.h>
#include <stdbool.h>

#include "proto/gemmd.h"

enum {
    PROTOCOL_VERSION = 1,
    FRAME_HEADER_BYTES = 4,
    FRAME_BYTES_MAX = 64 << 20, /* of the body; a daemon may be configured to take less */
    FRAME_HELLO_BYTES_MAX = 16 << 10,
    FRAME_DEPTH_MAX = 16,
    /* Keys count too. A value of one byte takes 24 once parsed, and keys are searched one by one, so the
     * daemon takes few. A reply may list all that a device holds. */
    FRAME_REQUEST_VALUES_MAX = 1 << 10,
    FRAME_ADMIN_VALUES_MAX = 1 << 15,
    FRAME_VALUES_MAX = 1 << 24
};

/* A parsed body. Its strings and bytes point into the body. Start from all zeros; once a frame has been used,
 * parsing a small body into it allocates nothing. */
struct frame {
    msgpack_object root; /* a map */
    msgpack_zone *zone;
    size_t value_limit; /* 0 for FRAME_VALUES_MAX */
};

uint32_t frame_length(const unsigned char header[FRAME_HEADER_BYTES]);
/* Checks depth and every count against the bytes that are there before msgpack-c allocates for them. */
gemmd_status frame_parse(struct frame *frame, const void *body, size_t size);
/* For a frame that was parsed from `parsed`, and another body of that size: if they differ only in the number
 * of a leading "id", makes both the frame and `parsed` those of the other body, with no parsing. */
bool frame_renumber(struct frame *frame, unsigned char *parsed, const unsigned char *body, size_t size);
void frame_free(struct frame *frame);
