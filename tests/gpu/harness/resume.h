/* A GPU fault or a hang costs the process, so work is done in a child, which is replaced and carries on. */
#ifndef GEMMD_TESTS_GPU_HARNESS_RESUME_H
#define GEMMD_TESTS_GPU_HARNESS_RESUME_H

#include <stdbool.h>

enum { EXIT_REPLACE_ME = 3 };

struct progress {
    int next;     /* the item to do */
    bool running; /* it has begun; a new child that finds this set clears it */
    int signal;   /* that killed the last child: SIGALRM after a hang */
};

/* Runs `work` in one child after another, while they return EXIT_REPLACE_ME or die in the middle of an item.
 * Gives the last one's exit status. */
int resume_until_done(int (*work)(void), struct progress *progress);

#endif
