#include "daemon/worker/device/cuda/graphs.h"

#include <string.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "daemon/worker/device/pool.h"

/* Making a graph costs as much as some tens of launches, so a key must first be seen that often. */
enum { SLOTS = 256, SIGHTINGS_TO_CAPTURE = 64 };

static struct slot {
    unsigned char key[GRAPH_KEY_BYTES_MAX];
    int sightings;
    CUgraphExec graph;
} slots[SLOTS];

static void empty(struct slot *slot)
{
    if (slot->graph)
        (void)CUDA_RAW(cuGraphExecDestroy, slot->graph);
    *slot = (struct slot){0};
}

void graphs_forget(void)
{
    for (struct slot *slot = slots; slot < slots + SLOTS; slot++)
        empty(slot);
}

/* NULL on any failure: the plain launch that follows either works or says what is wrong. */
static CUgraphExec capture(CUstream stream, gemmd_status (*enqueue)(const void *context), const void *context)
{
    CUgraph graph = NULL;
    CUgraphExec runnable = NULL;
    if (CUDA_RAW(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_RELAXED) != CUDA_SUCCESS)
        return NULL;
    const gemmd_status status = enqueue(context);
    if (CUDA_RAW(cuStreamEndCapture, stream, &graph) != CUDA_SUCCESS)
        return NULL;
    if (status != GEMMD_OK || CUDA_RAW(cuGraphInstantiateWithFlags, &runnable, graph, 0) != CUDA_SUCCESS)
        runnable = NULL;
    (void)CUDA_RAW(cuGraphDestroy, graph);
    return runnable;
}

gemmd_status graphs_launch(CUstream stream, const void *key, size_t key_bytes,
                           gemmd_status (*enqueue)(const void *context), const void *context)
{
    struct slot *slot = &slots[XXH3_64bits(key, key_bytes) % SLOTS];
    if (memcmp(slot->key, key, key_bytes) != 0) {
        /* A rare key takes the slot only once it has outnumbered the one that is there. */
        if (slot->sightings > 1) {
            slot->sightings--;
            return enqueue(context);
        }
        empty(slot);
        memcpy(slot->key, key, key_bytes);
    }
    /* A factorisation's thread may wait for the whole context, which fails while a stream is captured. */
    const bool counts = slot->sightings < SIGHTINGS_TO_CAPTURE && (slot->graph || !pool_freeing_is_paused());
    if (counts && ++slot->sightings == SIGHTINGS_TO_CAPTURE && !slot->graph)
        slot->graph = capture(stream, enqueue, context);
    return slot->graph ? CUDA(cuGraphLaunch, slot->graph, stream) : enqueue(context);
}
