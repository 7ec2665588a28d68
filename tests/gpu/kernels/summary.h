/* How the cases went. */
#ifndef GEMMD_TESTS_GPU_KERNELS_SUMMARY_H
#define GEMMD_TESTS_GPU_KERNELS_SUMMARY_H

#include "tests/gpu/kernels/cases.h"

enum outcome {
    OUTCOME_NONE, /* not asked for, or not reached yet */
    OUTCOME_PASSED,
    OUTCOME_FAILED,
    OUTCOME_FAULTED,
    OUTCOME_HUNG,
    OUTCOME_SKIPPED, /* after too many faults like it, or out of time */
    OUTCOME_COUNT
};

/* Prints the counts by suite, family, schedule and type; after failures, also by kernel and by each word of
 * the kernels' names. Returns whether some cases ran and all passed. */
bool summary_print(const struct case_list *list, const unsigned char *outcomes);

#endif
