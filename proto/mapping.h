/* Mapping a region's memfd so that its huge pages, if it has any, are mapped whole. */
#pragma once

#include <stddef.h>

enum { HUGE_PAGE_BYTES = 2 << 20 };

/* A worker pins a region once more than this has moved through it. Pinning takes milliseconds, in which this
 * much can be copied without it, so a short process never pays. */
enum { UNPINNED_BYTES_MAX = 8 << 20 };

/* As mmap with MAP_SHARED, from the file's start. */
void *map_shared(int descriptor, size_t bytes, int protection);
