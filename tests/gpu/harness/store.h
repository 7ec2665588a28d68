/* Compiled kernels, in a folder. A program says which it wants, has them built on all cores, then loads them.
 */
#ifndef GEMMD_TESTS_GPU_HARNESS_STORE_H
#define GEMMD_TESTS_GPU_HARNESS_STORE_H

#include "kernels/launch/launch.h"

/* Settles on the folder, which forked children then share. A temporary one goes when this process exits. */
void store_open(void);

void store_want(const char *kernel);
/* A kernel outside the catalogue, whose source is `prelude` and then `text`. */
void store_want_text(const char *kernel, const char *prelude, const char *text);

/* Builds what is wanted and not yet in the folder. A kernel that fails is reported by store_load. */
void store_build(void);

/* Loads it once. */
gemmd_status store_load(const char *kernel, CUfunction *function);

#endif
