/* Device memory, kept for reuse while it is busy and given back to the driver once it is not.
 * A block holds whatever its last user left: overwrite or clear all that a client can read back. */
#pragma once

#include "daemon/worker/base/state.h"

/* All zero for none. */
struct block {
    uint64_t address;
    int64_t bytes;
};

/* The block may be somewhat larger than asked, and is none for 0 bytes. */
gemmd_status pool_take(int64_t bytes, struct block *block);
/* For a block that the device has finished with. Both leave it as none; the second keeps it from the pool. */
void pool_give(struct block *block);
void pool_discard(struct block *block);

/* Frees blocks that have been idle for `age` nanoseconds. Returns whether any are left. */
bool pool_trim(uint64_t age);

/* The driver's free waits for all queued work, which during a factorisation would stop the loop for seconds.
 * While paused, the pool keeps every block, and refuses a request that it could only meet by freeing some. */
void pool_pause_freeing(bool pause);
bool pool_freeing_is_paused(void);
