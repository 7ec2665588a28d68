/* The argument of sm90.cu. Compiles as C and as CUDA. */
#ifndef GEMMD_SM90_PARAMS_H
#define GEMMD_SM90_PARAMS_H

#include "kernels/common/params.h"

/* A deferred store writes this many columns at a time, and then lets some steps of the next tile pass, while
 * TMA empties the staging memory. */
enum { DEFERRED_PIECE_COLUMNS = 64, DEFERRED_PIECE_STEPS = 4 };
#define DEFERRED_STEPS_NEEDED(columns) ((columns) / DEFERRED_PIECE_COLUMNS * DEFERRED_PIECE_STEPS + 2)

/* A tile's successor is claimed this many steps before its last load, and posted halfway from there. */
enum { CLAIM_LEAD_STEPS = 8, MAILBOX_BYTES = 16, COUNTER_MAX = 0xffff };

/* The maps have rank 3: the contiguous dimension, the other, and the batch. */
struct operand_maps {
    struct encoded_map whole;
    struct encoded_map edge; /* for a k-major operand that ends within a box: with a box that ends there */
};

struct sm90_params {
    struct operand_maps x, y; /* instead of gemm.x and gemm.y */
    struct encoded_map out_map;
    struct gemm_params gemm;
    bool out_mapped;               /* else rows of Out are copied one by one, at any alignment */
    bool x_read_once, y_read_once; /* so it should be the first to leave L2 */
    bool claiming;                 /* clusters claim their tiles; else they keep the schedule's order */
    /* While the previous kernel runs: */
    unsigned char early;            /* enum early_operand: may be read into the first stages */
    unsigned char prefetched_steps; /* of operands that are read once, after those stages, go to L2 */
    unsigned char warmed_steps;     /* of operands that blocks share, from the first, go to L2 */
    unsigned char trigger_steps;    /* if not 0, the next launch is triggered this far from the last load */
    union {
        unsigned long long partials; /* for stream-K */
        unsigned long long table;    /* of groups.h, in a grouped kernel */
    };
    unsigned long long counters;           /* for stream-K */
    unsigned long long claims;             /* the counter from which clusters claim tiles */
    unsigned long long nonce;              /* tags all counters */
    unsigned long long flags, x_witnesses; /* of split.h, in a raw kernel */
};

#endif
