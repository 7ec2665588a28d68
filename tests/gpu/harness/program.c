#include "tests/gpu/harness/program.h"

#include <limits.h>
#include <stdio.h>
#include <sys/mman.h>
#include <time.h>

void exit_with_error(void)
{
    fflush(stdout);
    fprintf(stderr, "error: %s\n", error_message());
    exit(1);
}

void *allocate_shared(size_t bytes)
{
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        abort();
    return memory;
}

void *reallocate(void *old, size_t count, size_t size)
{
    void *memory = reallocarray(old, count ? count : 1, size);
    if (!memory)
        abort();
    return memory;
}

double seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

int option_number(const char *text, int least)
{
    char *end = NULL;
    const long number = strtol(text, &end, 10);
    if (end != text && !*end && number >= least && number <= INT_MAX)
        return (int)number;
    fprintf(stderr, "error: '%s' is not a whole number from %d up\n", text, least);
    exit(2);
}
