/* cmocka, a folder for each test, and a few things that tests of files and messages need. */
#ifndef GEMMD_TESTS_UNIT_SCRATCH_H
#define GEMMD_TESTS_UNIT_SCRATCH_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <string.h>

#include "proto/count.h"

#define assert_mentions(text, words)                                 \
    do {                                                             \
        if (!strstr(text, words))                                    \
            fail_msg("\"%s\" does not mention \"%s\"", text, words); \
    } while (0)

/* The test runs with a new, empty folder as its working directory. */
#define scratch_test(test) cmocka_unit_test_setup_teardown(test, scratch_enter, scratch_leave)
int scratch_enter(void **state);
int scratch_leave(void **state);

/* Makes the file's folders too. */
void scratch_write(const char *path, const char *text);
char *scratch_read(const char *path, size_t *bytes); /* from malloc, with a terminator */

#endif
