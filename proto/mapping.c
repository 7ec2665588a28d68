#include "proto/mapping.h"

#include <errno.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

/* The kernel aligns a memfd's mapping only where huge pages are its default, so room is reserved and trimmed.
 */
void *map_shared(int descriptor, size_t bytes, int protection)
{
    if (bytes < HUGE_PAGE_BYTES)
        return mmap(NULL, bytes, protection, MAP_SHARED, descriptor, 0);
    const size_t page = (size_t)sysconf(_SC_PAGESIZE), length = roundup(bytes, page);
    char *room = mmap(NULL, length + HUGE_PAGE_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (room == MAP_FAILED)
        return MAP_FAILED;
    const size_t before = -(uintptr_t)room % HUGE_PAGE_BYTES;
    void *memory = mmap(room + before, length, protection, MAP_SHARED | MAP_FIXED, descriptor, 0);
    if (memory == MAP_FAILED) {
        const int error = errno;
        munmap(room, length + HUGE_PAGE_BYTES);
        errno = error;
        return MAP_FAILED;
    }
    if (before > 0)
        munmap(room, before);
    munmap(room + before + length, HUGE_PAGE_BYTES - before);
    return memory;
}
