/* Small needs of the test programs and benchmarks. These exit, saying why, where others return a failure. */
#ifndef GEMMD_TESTS_GPU_HARNESS_PROGRAM_H
#define GEMMD_TESTS_GPU_HARNESS_PROGRAM_H

#include <stdlib.h>

#include "proto/error.h"

_Noreturn void exit_with_error(void);

static inline void must(gemmd_status status)
{
    if (status != GEMMD_OK)
        exit_with_error();
}

void *reallocate(void *old, size_t count, size_t size);
void *allocate_shared(size_t bytes); /* zeroed, and common to forked children */

/* The exit status is 2 unless the text is a whole number from `least` up. */
int option_number(const char *text, int least);

double seconds_now(void);

/* Makes room at the end of an array that began as NULL, and gives the place. */
#define APPEND(items, count)                                                                   \
    ((items) = ((count) & ((count)-1))                                                         \
                   ? (items)                                                                   \
                   : reallocate(items, 2 * (size_t)(count) + 1, sizeof(__typeof__(*(items)))), \
     &(items)[(count)++])

#endif
