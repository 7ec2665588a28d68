/* Runs a cut product: uploads for later steps and downloads of earlier ones overlap the arithmetic.
 * Each operand that is not resident goes round a few buffers, all reserved before anything moves. */
#ifndef GEMMD_DAEMON_WORKER_PIPELINE_H
#define GEMMD_DAEMON_WORKER_PIPELINE_H

#include "daemon/worker/transfer.h"

enum { PIPELINE_STEPS_AHEAD = 2 };

struct ring {
    int64_t offset, buffer_bytes; /* in the pipeline's memory */
    int64_t period;               /* steps for which one part is used */
    int buffers;                  /* 0 for an operand that is resident or unused */
};

struct launched_step {
    struct marker marker;
    struct job *job;
};

struct pipeline {
    struct ring rings[OPERAND_COUNT];
    int64_t sums_offset, bytes;
    struct block memory;
    bool started;

    int64_t upload_step; /* with upload_operand, the next part to go up */
    enum operand_id upload_operand;
    int64_t launched, computed; /* steps */
    struct launched_step steps[PIPELINE_STEPS_AHEAD];
    struct stopwatch computing;
};

/* The device memory that a product is cut to fit. Follows the configuration, never the load. */
int64_t pipeline_budget(void);

void pipeline_start(struct job *job);

#endif
