/* Each operand in host memory goes round a ring of device buffers, one part of it in each. Parts are numbered
 * in the order in which they go up. How many buffers there are changes the time, and never the bits. Pure. */
#pragma once

#include "daemon/worker/ops/gemm/tiling.h"

/* From the most memory to the least. */
enum buffering {
    BUFFERING_KEEPS,    /* a part of A or B that later panels read again stays until they have */
    BUFFERING_OVERLAPS, /* such a part goes up again; copies still overlap arithmetic */
    BUFFERING_SINGLE
};

/* For `span` panels in a row, `cycle` parts are read in rotation, each by `period` panels in a row. */
struct ring {
    int64_t period, cycle, span;
    int64_t buffers; /* 0 for an operand that has no ring */
    int64_t buffer_bytes;
};

struct ring ring_make(const struct tiling *tiling, const struct problem *problem, enum operand_id id,
                      enum buffering buffering);
/* Of every operand's ring, and the sums. */
int64_t rings_bytes(const struct tiling *tiling, const struct problem *problem, enum buffering buffering);

int64_t ring_part(const struct ring *ring, int64_t panel);
/* How many parts this panel and those before it read. */
int64_t ring_parts_until(const struct ring *ring, int64_t panel);
bool ring_is_first_reader(const struct ring *ring, int64_t panel);
/* How many panels must have been computed before this part may go into its buffer. */
int64_t ring_panels_before(const struct ring *ring, int64_t part);
