/* How far a result may be from the true one. */
#ifndef GEMMD_TESTS_GPU_HARNESS_TOLERANCE_H
#define GEMMD_TESTS_GPU_HARNESS_TOLERANCE_H

#include "proto/problem.h"
#include "tests/gpu/harness/oracle_job.h"

/* The more that is known of the inputs, the tighter the bound. */
enum inputs {
    INPUTS_SIGNED, /* random signs and like sizes, so that errors mostly cancel */
    INPUTS_ANY,
    INPUTS_WHOLE /* so small that every sum is exact, in any order */
};

struct tolerance tolerance_for(const struct problem *problem, enum inputs inputs);

#endif
