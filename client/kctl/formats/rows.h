/* Delimited text as spreadsheets and editors save it. No I/O. */
#ifndef GEMMD_KCTL_ROWS_H
#define GEMMD_KCTL_ROWS_H

#include "client/kctl/formats/values.h"

enum { ROW_CELLS_MAX = 64 };

/* Cells are unquoted and trimmed. */
struct row {
    int line; /* where it begins, from 1 */
    int count;
    char cells[ROW_CELLS_MAX][VALUE_TEXT_MAX];
    bool shortened[ROW_CELLS_MAX]; /* the cell was longer than its room */
};

struct row_cursor {
    const char *at;
    int line;
};

/* UTF-8 or UTF-16, with any line ends, as a string with "\n" ends and no byte-order mark. The caller frees
 * it. */
gemmd_status rows_decode(const void *bytes, size_t size, char **text);

/* Reads one row and moves past it. The delimiter ' ' stands for any run of blanks. */
gemmd_status rows_next(struct row_cursor *cursor, char delimiter, struct row *row);

#endif
