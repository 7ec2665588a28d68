/* Prints one JSON object, whose `clock` is when the result was there, on the monotonic clock. */
#include <dlfcn.h>
#include <stdio.h>
#include <time.h>

#include "tests/bench/first/first.h"

enum { SIDE = 1024, ELEMENTS = SIDE * SIDE, F16_ONE = 0x3c00, F16_SIDE = 0x6400 };

int main(void)
{
    static uint16_t a[ELEMENTS], b[ELEMENTS], d[ELEMENTS];
    char figures[FIGURES_BYTES] = "";
    struct timespec now;
    for (int i = 0; i < ELEMENTS; i++)
        a[i] = b[i] = F16_ONE;
    const char *failure = first_multiply(SIDE, a, b, d, figures);
    clock_gettime(CLOCK_MONOTONIC, &now);
    for (int i = 0; i < ELEMENTS && !failure; i++)
        if (d[i] != F16_SIDE)
            failure = "the result is wrong";
    if (failure)
        return fprintf(stderr, "error: %s\n", failure), 1;
    printf("{%s \"loaded_driver\": %s, \"clock\": %lld.%09ld}\n", figures,
           dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD) ? "true" : "false", (long long)now.tv_sec,
           now.tv_nsec);
    return 0;
}
