#include "daemon/worker/memory/regions.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "daemon/common/log.h"
#include "daemon/worker/device/device.h"
#include "proto/mapping.h"

/* Touching a mapping past its file's end raises SIGBUS, so the size counts only once the seal is seen. Huge
 * pages can raise it at any time, if their owner punches a hole. */
static gemmd_status check_file(int descriptor, int64_t bytes, struct stat *file)
{
    struct statfs system;
    const int seals = fcntl(descriptor, F_GET_SEALS);
    if (seals < 0 || fstatfs(descriptor, &system) != 0 || system.f_type != TMPFS_MAGIC)
        return FAIL(GEMMD_ERROR_INVALID, "a region must be a memfd of ordinary pages");
    if (!(seals & F_SEAL_SHRINK))
        return FAIL(GEMMD_ERROR_INVALID, "a region's memfd must be sealed with F_SEAL_SHRINK");
    if (fstat(descriptor, file) != 0)
        return FAIL(GEMMD_ERROR_SYSTEM, "cannot read a region's size: %s", strerror(errno));
    if (file->st_size < bytes)
        return FAIL(GEMMD_ERROR_INVALID, "the region is declared as %" PRId64 " bytes, but its memfd has %jd",
                    bytes, (intmax_t)file->st_size);
    return GEMMD_OK;
}

static gemmd_status map(struct region *region, int descriptor)
{
    const size_t bytes = (size_t)region->bytes;
    void *base = map_shared(descriptor, bytes, PROT_READ | PROT_WRITE);
    region->writable = base != MAP_FAILED;
    if (!region->writable && (errno == EPERM || errno == EACCES))
        base = map_shared(descriptor, bytes, PROT_READ);
    if (base == MAP_FAILED)
        return FAIL(errno == ENOMEM ? GEMMD_ERROR_NO_MEMORY : GEMMD_ERROR_INVALID,
                    "cannot map a region of %zu bytes: %s", bytes, strerror(errno));
    madvise(base, bytes, MADV_DONTDUMP);
    region->base = base;
    region->pinning = device->pin && region->writable ? UNPINNED : UNPINNABLE;
    return GEMMD_OK;
}

static void account(const struct region *region, int sign)
{
    user_charge(region->user, RESOURCE_REGIONS, sign);
    user_charge(region->user, RESOURCE_PINNED, sign * region->bytes);
    worker.statistics.regions += (uint64_t)sign;
    worker.statistics.pinned_bytes += (uint64_t)(sign * region->bytes);
}

gemmd_status region_map(struct user *user, int descriptor, int64_t bytes, struct region **mapped)
{
    struct stat file;
    TRY(check_file(descriptor, bytes, &file));
    TRY(user_check(user, RESOURCE_REGIONS, 1));
    TRY(user_check(user, RESOURCE_PINNED, bytes));
    struct region *region = malloc(sizeof *region);
    if (!region)
        return FAIL(GEMMD_ERROR_NO_MEMORY, "out of memory for a region");
    *region = (struct region){.bytes = bytes, .file = file.st_ino, .references = 1, .work.data = region};
    const gemmd_status status = map(region, descriptor);
    if (status != GEMMD_OK) {
        free(region);
        return status;
    }
    region->user = user_hold(user);
    account(region, 1);
    *mapped = region;
    return GEMMD_OK;
}

struct region *region_hold(struct region *region)
{
    region->references++;
    return region;
}

static void unmap(uv_work_t *work)
{
    const struct region *region = work->data;
    if (region->pinning == PINNED)
        device->unpin(region->base);
    munmap(region->base, (size_t)region->bytes);
}

static void on_unmapped(uv_work_t *work, int status)
{
    (void)status;
    free(work->data);
}

void region_drop(struct region *region)
{
    if (!region || --region->references)
        return;
    account(region, -1);
    user_drop(region->user);
    if (region->pinning == PINNED || region->bytes > UNPINNED_BYTES_MAX) {
        uv_queue_work(worker.loop, &region->work, unmap, on_unmapped);
    } else {
        unmap(&region->work);
        free(region);
    }
}

gemmd_status region_check(const struct region *region, const char *what, int64_t offset, int64_t bytes,
                          bool written)
{
    if (offset < 0 || offset > region->bytes || bytes > region->bytes - offset)
        return FAIL(GEMMD_ERROR_INVALID,
                    "%s needs %" PRId64 " bytes at offset %" PRId64
                    ", past the end of its region of %" PRId64,
                    what, bytes, offset, region->bytes);
    if (written && !region->writable)
        return FAIL(GEMMD_ERROR_INVALID, "%s is written, but its region is read-only", what);
    return GEMMD_OK;
}

static void pin(uv_work_t *work)
{
    struct region *region = work->data;
    region->pin_status = device->pin(region->base, (size_t)region->bytes, &region->address);
    if (region->pin_status != GEMMD_OK)
        log_warning("a region of %" PRId64 " bytes stays pageable, and so slower: %s", region->bytes,
                    error_message());
}

static void on_pinned(uv_work_t *work, int status)
{
    (void)status;
    struct region *region = work->data;
    region->pinning = region->pin_status == GEMMD_OK ? PINNED : UNPINNABLE;
    region_drop(region);
    worker_wake_jobs();
}

void region_expect(struct region *region, int64_t bytes)
{
    if (region->pinning != UNPINNED)
        return;
    region->bytes_moved += bytes;
    if (region->bytes_moved <= UNPINNED_BYTES_MAX)
        return;
    region->pinning = PINNING;
    uv_queue_work(worker.loop, &region_hold(region)->work, pin, on_pinned);
}
