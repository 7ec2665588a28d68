/* For programs that use libgemmd under a test's eye. A failed check ends the program with status 1. */
#ifndef GEMMD_TESTS_PROGRAMS_CHECK_H
#define GEMMD_TESTS_PROGRAMS_CHECK_H

#include <gemmd.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static inline void check(bool holds, const char *what, int line)
{
    if (!holds) {
        fprintf(stderr, "line %d: %s\nlast error: %s\n", line, what, gemmd_last_error());
        _exit(1);
    }
}
#define CHECK(condition) check(condition, #condition, __LINE__)
#define OK(call) CHECK((call) == GEMMD_OK)
#define REFUSED(call, status, words) CHECK((call) == (status) && strstr(gemmd_last_error(), words))

static inline bool asked(char **words, const char *word)
{
    while (*words && strcmp(*words, word) != 0)
        words++;
    return *words != NULL;
}

static inline void pause_if_asked(char **words)
{
    if (asked(words, "pause"))
        CHECK(puts("ready") >= 0 && fflush(stdout) == 0 && getchar() != EOF);
}

#endif
