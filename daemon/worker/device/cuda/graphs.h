/* Launches that keep coming back, replayed as CUDA graphs: the driver takes as long to launch a graph as to
 * launch one of its kernels. */
#pragma once

#include "kernels/launch/launch.h"

enum { GRAPH_KEY_BYTES_MAX = 256 };

/* Has the effect of `enqueue`, which must queue the same work whenever the key's bytes are the same. */
gemmd_status graphs_launch(CUstream stream, const void *key, size_t key_bytes,
                           gemmd_status (*enqueue)(const void *context), const void *context);
/* Before kernels are unloaded. */
void graphs_forget(void);
