/* Sealed memfds. Each keeps its descriptor, so that a new connection can be told of it. */
#include <errno.h>
#include <fcntl.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "client/lib/client.h"
#include "proto/mapping.h"

/* Regions never overlap, so one that overlaps the key is the match. */
static int compare_addresses(const void *left, const void *right)
{
    const struct region *a = left, *b = right;
    return ((uintptr_t)a->memory >= (uintptr_t)b->memory + b->bytes) -
           ((uintptr_t)b->memory >= (uintptr_t)a->memory + a->bytes);
}

static struct region *find(gemmd_client *client, const void *address)
{
    const struct region key = {.memory = (char *)address, .bytes = 1};
    struct region **found = tfind(&key, &client->region_tree, compare_addresses);
    return found ? *found : NULL;
}

struct region *region_holding(gemmd_client *client, const void *address)
{
    struct region *region = find(client, address);
    return region && region->descriptor >= 0 ? region : NULL;
}

static gemmd_status map_sealed(struct region *region)
{
    region->descriptor = memfd_create("gemmd", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    void *memory = MAP_FAILED;
    if (region->descriptor >= 0 && ftruncate(region->descriptor, (off_t)region->bytes) == 0 &&
        fcntl(region->descriptor, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0)
        memory = map_shared(region->descriptor, region->bytes, PROT_READ | PROT_WRITE);
    if (memory == MAP_FAILED)
        return FAIL(errno == ENOMEM ? GEMMD_ERROR_NO_MEMORY : GEMMD_ERROR_SYSTEM,
                    "cannot make a shared region of %zu bytes: %s", region->bytes, strerror(errno));
    region->memory = memory;
    return GEMMD_OK;
}

void region_destroy(gemmd_client *client, struct region *region)
{
    LIST_REMOVE(region, link);
    if (region->memory) {
        tdelete(region, &client->region_tree, compare_addresses);
        munmap(region->memory, region->bytes);
    }
    if (region->descriptor >= 0)
        close(region->descriptor);
    free(region);
}

gemmd_status region_new(gemmd_client *client, size_t bytes, struct region **region)
{
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    struct region *fresh = malloc(sizeof *fresh);
    if (!fresh)
        return FAIL(GEMMD_ERROR_NO_MEMORY, "out of memory for a region");
    *fresh = (struct region){
        .bytes = bytes ? roundup(bytes, page) : page, .handle = ++client->last_handle, .users = 1};
    LIST_INSERT_HEAD(&client->regions, fresh, link);
    gemmd_status status = map_sealed(fresh);
    if (status == GEMMD_OK && !tsearch(fresh, &client->region_tree, compare_addresses))
        status = FAIL(GEMMD_ERROR_NO_MEMORY, "out of memory for a region");
    if (status == GEMMD_OK)
        *region = fresh;
    else
        region_destroy(client, fresh);
    return status;
}

static void write_handle(const gemmd_request *request, struct writer *writer, const struct problem *sent)
{
    (void)sent;
    put_uint(writer, "region", request->handle);
}

void region_release(gemmd_client *client, struct region *region)
{
    static const struct request_kind remove = {"region_remove", write_handle, NULL};
    if (--region->users > 0)
        return;
    if (client->connection && region->connection == client->connection)
        queue_release(client, &remove, region->handle);
    region_destroy(client, region);
}

/* The child can still read it, and its writes no longer reach the parent. */
void region_make_private(struct region *region)
{
    if (region->descriptor < 0)
        return;
    const int flags = MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE;
    if (mmap(region->memory, region->bytes, PROT_READ | PROT_WRITE, flags, region->descriptor, 0) ==
        MAP_FAILED)
        mprotect(region->memory, region->bytes, PROT_READ);
    close(region->descriptor);
    region->descriptor = -1;
}

/* Tells the daemon at once, so that a limit is met here and pinning is not charged to the first product. */
static gemmd_status allocate(gemmd_client *client, size_t bytes, void **memory)
{
    static const struct request_kind introduction = {NULL, NULL, NULL};
    struct region *region;
    gemmd_request *request;
    TRY(region_new(client, bytes, &region));
    gemmd_status status = request_new(client, &introduction, &request);
    if (status == GEMMD_OK) {
        request->host[OPERAND_A].region = region;
        region->users++;
        status = request_run(request, NULL);
    }
    if (status != GEMMD_OK) {
        region_release(client, region);
        return status;
    }
    region->owned = true;
    *memory = region->memory;
    return GEMMD_OK;
}

gemmd_status gemmd_alloc(gemmd_client *client, size_t bytes, void **memory)
{
    REQUIRE(client);
    REQUIRE(memory);
    *memory = NULL;
    if (bytes > PROBLEM_OPERAND_BYTES_MAX)
        return FAIL(GEMMD_ERROR_LIMIT, "a region of %zu bytes is past the limit of 1 TiB", bytes);
    client_lock(client);
    const gemmd_status status = allocate(client, bytes, memory);
    client_unlock(client);
    return status;
}

gemmd_status gemmd_free(gemmd_client *client, void *memory)
{
    REQUIRE(client);
    if (!memory)
        return GEMMD_OK;
    client_lock(client);
    struct region *region = find(client, memory);
    const bool known = region && region->owned && region->memory == memory;
    if (known) {
        region->owned = false;
        region_release(client, region);
        queue_nudge(client);
    }
    client_unlock(client);
    return known ? GEMMD_OK : FAIL(GEMMD_ERROR_NOT_FOUND, "%p is not from this client's gemmd_alloc", memory);
}
