/* Small products that are launched together, and the memory that they go through.
 *
 * Operands in pinned regions are gathered and scattered by a kernel, in one launch for all the products. The
 * rest are copied through staging by the loop. */
#ifndef GEMMD_DAEMON_WORKER_BUNDLE_H
#define GEMMD_DAEMON_WORKER_BUNDLE_H

#include "daemon/worker/merge.h"

/* A lane's pinned staging, and device memory of the same size and layout. */
struct berth {
    int lane;
    unsigned char *staging;
    uint64_t staging_address, memory;
};

struct bundle {
    struct job *jobs[MERGE_JOBS_MAX];
    int count;
    struct problem problem;
    int64_t offsets[OPERAND_COUNT], sizes[OPERAND_COUNT], bytes; /* in the berth; D comes last */
    bool output_is_staged;
};

/* From `jobs` and `count`. */
void bundle_lay_out(struct bundle *bundle);
/* Queues the inputs' way in, the product, and D's way out. */
gemmd_status bundle_launch(struct bundle *bundle, const struct berth *berth, const struct routine *routine);
/* Once that is done: completes the D of the job whose rows start at `row`. */
void bundle_deliver(const struct bundle *bundle, const struct berth *berth, const struct job *job,
                    int64_t row);

#endif
