#include "client/kctl/formats/rows.h"

#include <stdlib.h>
#include <string.h>

#include "proto/error.h"

/* Names and numbers are ASCII, so other characters only need to stay distinct from it. */
static size_t narrow_utf16(const unsigned char *bytes, size_t size, bool big_endian, char *text)
{
    size_t length = 0;
    for (size_t at = 0; at + 1 < size; at += 2) {
        const unsigned unit = bytes[at + big_endian] | (unsigned)bytes[at + !big_endian] << 8;
        if (unit != 0xfeff)
            text[length++] = (char)(unit < 0x80 ? unit : unit == 0xa0 || unit == 0x202f ? ' ' : '?');
    }
    return length;
}

static void unify_lines(char *text)
{
    char *out = text;
    for (const char *in = text; *in; in++) {
        if (strncmp(in, "\xef\xbb\xbf", 3) == 0)
            in += 2; /* anywhere, since files get joined */
        else if (*in == '\r' && in[1] != '\n')
            *out++ = '\n';
        else if (*in != '\r' && *in != '\x1a')
            *out++ = *in;
    }
    *out = '\0';
}

gemmd_status rows_decode(const void *bytes, size_t size, char **text)
{
    const unsigned char *in = bytes;
    if (size >= 4 && (memcmp(in, "PK\3\4", 4) == 0 || memcmp(in, "\xd0\xcf\x11\xe0", 4) == 0))
        return FAIL(GEMMD_ERROR_INVALID, "this is a workbook or an archive: save the sheet as CSV");
    char *out = calloc(size + 1, 1);
    if (!out)
        return FAIL(GEMMD_ERROR_NO_MEMORY, "no memory for %zu bytes of text", size);
    const bool little = size >= 2 && ((in[0] == 0xff && in[1] == 0xfe) || (in[0] && !in[1]));
    const bool big = size >= 2 && ((in[0] == 0xfe && in[1] == 0xff) || (!in[0] && in[1]));
    if (little || big)
        size = narrow_utf16(in, size, big, out);
    else if (size)
        memcpy(out, in, size);
    if (strlen(out) != size) {
        free(out);
        return FAIL(GEMMD_ERROR_INVALID, "this is not a text file: it holds a zero byte");
    }
    unify_lines(out);
    *text = out;
    return GEMMD_OK;
}

struct cell {
    char text[VALUE_TEXT_MAX];
    size_t length;
    bool shortened;
};

static void append(struct cell *cell, char character)
{
    if (cell->length + 1 < sizeof cell->text)
        cell->text[cell->length++] = character;
    else if (character != ' ')
        cell->shortened = true;
}

static gemmd_status read_quoted(struct row_cursor *cursor, struct cell *cell)
{
    for (cursor->at++; cursor->at[0] != '"' || cursor->at[1] == '"'; cursor->at++) {
        if (!*cursor->at)
            return FAIL(GEMMD_ERROR_INVALID, "a quotation mark is never closed");
        cursor->line += *cursor->at == '\n';
        cursor->at += *cursor->at == '"';
        append(cell, *cursor->at);
    }
    cursor->at++;
    return GEMMD_OK;
}

static bool ends_cell(char character, char delimiter)
{
    return !character || character == '\n' || character == delimiter ||
           (delimiter == ' ' && character == '\t');
}

gemmd_status rows_next(struct row_cursor *cursor, char delimiter, struct row *row)
{
    row->line = cursor->line;
    row->count = 0;
    for (bool more = true; more;) {
        struct cell cell = {0};
        cursor->at += strspn(cursor->at, delimiter == '\t' ? " " : " \t");
        if (*cursor->at == '"')
            TRY(read_quoted(cursor, &cell));
        for (; !ends_cell(*cursor->at, delimiter); cursor->at++)
            append(&cell, *cursor->at);
        if (row->count < ROW_CELLS_MAX) {
            row->shortened[row->count] = cell.shortened;
            TRY(value_trim(cell.text, cell.length, row->cells[row->count++]));
        } else if (cell.length) {
            return FAIL(GEMMD_ERROR_LIMIT, "there are more than %d columns", ROW_CELLS_MAX);
        }
        more = *cursor->at && *cursor->at != '\n';
        cursor->at += *cursor->at != '\0';
    }
    cursor->line++;
    return GEMMD_OK;
}
