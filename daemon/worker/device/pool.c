#include "daemon/worker/device/pool.h"

#include "daemon/worker/device/device.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { IDLE_MAX = 256 };

/* Oldest first. */
static struct {
    struct block block;
    uint64_t since;
} * idle;
static int idle_count, idle_capacity;
static bool paused;

static struct block take_idle(int index)
{
    const struct block block = idle[index].block;
    idle_count--;
    memmove(&idle[index], &idle[index + 1], (size_t)(idle_count - index) * sizeof idle[0]);
    worker.statistics.memory_pooled_bytes -= (uint64_t)block.bytes;
    return block;
}

static void free_oldest(void)
{
    device->release(take_idle(0).address);
}

/* The newest of the tightest fits, so that surplus blocks grow old; -1 if each would waste over a quarter. */
static int best_fit(int64_t bytes)
{
    int best = -1;
    int64_t ceiling = bytes + bytes / 4;
    for (int index = 0; index < idle_count; index++) {
        if (idle[index].block.bytes >= bytes && idle[index].block.bytes <= ceiling) {
            best = index;
            ceiling = idle[index].block.bytes;
        }
    }
    return best;
}

static gemmd_status allocate(int64_t bytes, struct block *block)
{
    const struct statistics *counts = &worker.statistics;
    const int64_t room = worker.memory_bytes - (int64_t)counts->memory_used_bytes;
    if (bytes > room)
        return FAIL(GEMMD_ERROR_NO_MEMORY,
                    "out of device memory: %" PRId64 " bytes are needed, and memory_percent leaves %" PRId64,
                    bytes, MAX(room, 0));
    while (bytes + (int64_t)counts->memory_pooled_bytes > room) {
        if (paused)
            return FAIL(GEMMD_ERROR_NO_MEMORY, "out of device memory until a factorisation ends");
        free_oldest();
    }

    uint64_t address;
    gemmd_status status = device->allocate(bytes, &address);
    if (status == GEMMD_ERROR_NO_MEMORY && idle_count && !paused) {
        pool_trim(0);
        status = device->allocate(bytes, &address);
    }
    if (status != GEMMD_OK)
        return FAIL(status, "cannot allocate %" PRId64 " bytes of device memory: %s", bytes, error_message());
    *block = (struct block){address, bytes};
    return GEMMD_OK;
}

gemmd_status pool_take(int64_t bytes, struct block *block)
{
    *block = (struct block){0};
    if (!bytes)
        return GEMMD_OK;
    const int index = best_fit(bytes);
    if (index >= 0)
        *block = take_idle(index);
    else
        TRY(allocate(bytes, block));
    worker.statistics.memory_used_bytes += (uint64_t)block->bytes;
    return GEMMD_OK;
}

static void release(struct block *block)
{
    if (block->bytes)
        device->release(block->address);
    worker.statistics.memory_used_bytes -= (uint64_t)block->bytes;
    *block = (struct block){0};
}

static bool has_place(void)
{
    while (!paused && idle_count >= IDLE_MAX)
        free_oldest();
    void *grown = idle_count < idle_capacity ? NULL : reallocarray(idle, idle_count + IDLE_MAX, sizeof *idle);
    if (grown) {
        idle = grown;
        idle_capacity = idle_count + IDLE_MAX;
    }
    return idle_count < idle_capacity;
}

void pool_give(struct block *block)
{
    if (!block->bytes || !has_place()) {
        release(block);
        return;
    }
    idle[idle_count].block = *block;
    idle[idle_count++].since = uv_hrtime();
    worker.statistics.memory_used_bytes -= (uint64_t)block->bytes;
    worker.statistics.memory_pooled_bytes += (uint64_t)block->bytes;
    *block = (struct block){0};
    worker_schedule_trim();
}

void pool_discard(struct block *block)
{
    (paused ? pool_give : release)(block);
}

bool pool_trim(uint64_t age)
{
    while (!paused && idle_count && uv_hrtime() - idle[0].since >= age)
        free_oldest();
    return idle_count > 0;
}

void pool_pause_freeing(bool pause)
{
    paused = pause;
}

bool pool_freeing_is_paused(void)
{
    return paused;
}
