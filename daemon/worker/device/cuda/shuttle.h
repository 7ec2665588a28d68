/* A small product between two launches of the kernel `shuttle`, which bring its inputs from pinned memory and
 * take its result back.
 *
 * The runs lie in a table in pinned memory, so the three launches are the same whichever clients take part,
 * and can be replayed as one graph. The last launch says that it has ended by flags in pinned memory, which
 * the loop sees sooner than an event, and without calling the driver. */
#pragma once

#include "daemon/worker/device/cuda/plan_cache.h"

gemmd_status shuttle_open(int stream_count);
/* Asks for the kernel if it is missing. */
bool shuttle_is_loaded(const struct plan_request *request);
/* `index` numbers the stream. Its previous trip must have been seen to end. */
gemmd_status shuttle_launch(int index, CUstream stream, const struct loaded_plan *product,
                            const struct launch_arguments *arguments, const struct shuttle_trip *trip);
/* True once after a launch that ends with flags. shuttle_query then stands for an event. */
bool shuttle_take_flags(int index);
gemmd_status shuttle_query(int index, CUstream stream);
