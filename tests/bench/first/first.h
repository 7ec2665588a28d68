/* A whole program that wants one f16 product of ones, as soon as it can. Each way is a program of its own,
 * so that neither pays to load the other's libraries. */
#ifndef GEMMD_TESTS_BENCH_FIRST_FIRST_H
#define GEMMD_TESTS_BENCH_FIRST_FIRST_H

#include <stdint.h>

/* Returns NULL, or why it failed. `figures` receives JSON members, each followed by a comma. */
enum { FIGURES_BYTES = 256 };
const char *first_multiply(int side, const uint16_t *a, const uint16_t *b, uint16_t *d,
                           char figures[FIGURES_BYTES]);

#endif
