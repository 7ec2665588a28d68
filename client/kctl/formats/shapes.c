#include "client/kctl/formats/shapes.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/kctl/formats/file.h"
#include "client/kctl/formats/rows.h"
#include "proto/count.h"
#include "proto/dtype.h"
#include "proto/error.h"

/* In the order that they are applied: a type in a or b overrides the type column. */
enum column {
    COLUMN_M,
    COLUMN_N,
    COLUMN_K,
    COLUMN_BATCH,
    COLUMN_TYPE,
    COLUMN_A,
    COLUMN_B,
    COLUMN_C,
    COLUMN_D,
    COLUMN_ALPHA,
    COLUMN_BETA,
    COLUMN_BIAS,
    COLUMN_ACTIVATION,
    COLUMN_PRECISION,
    COLUMN_GROUP,
    COLUMN_COUNT
};

/* Compared in lower case, with letters and digits alone. */
static const char *const column_names[COLUMN_COUNT][5] = {
    {"m"},
    {"n"},
    {"k"},
    {"batch", "batchcount", "batchsize", "batches"},
    {"type", "dtype", "datatype"},
    {"a", "layouta", "alayout"},
    {"b", "layoutb", "blayout"},
    {"c", "layoutc", "clayout"},
    {"d", "layoutd", "dlayout"},
    {"alpha"},
    {"beta"},
    {"bias"},
    {"activation"},
    {"precision"},
    {"group"},
};

struct table {
    struct row_cursor cursor;
    char delimiter;
    int width;
    int position[COLUMN_COUNT]; /* -1 where the column is absent */
    struct row row;
};

static int find_column(const char *cell)
{
    char name[VALUE_TEXT_MAX] = "";
    for (size_t length = 0; *cell; cell++)
        if (isalnum((unsigned char)*cell))
            name[length++] = (char)tolower((unsigned char)*cell);
    for (int column = 0; column < COLUMN_COUNT; column++)
        for (const char *const *known = column_names[column]; *known; known++)
            if (strcmp(*known, name) == 0)
                return column;
    return -1;
}

static bool is_header(const struct row *row)
{
    const unsigned needed = 1U << COLUMN_M | 1U << COLUMN_N | 1U << COLUMN_K;
    unsigned seen = 0;
    for (int at = 0; at < row->count; at++) {
        const int column = find_column(row->cells[at]);
        seen |= column < 0 ? 0 : 1U << column;
    }
    return (seen & needed) == needed;
}

static int filled_width(const struct row *row)
{
    int width = row->count;
    while (width > 0 && !row->cells[width - 1][0])
        width--;
    return width;
}

static bool is_bare_shape(const struct row *row)
{
    const int width = filled_width(row);
    for (int at = 0; at < width; at++)
        if (!row->cells[at][0] || row->cells[at][strspn(row->cells[at], "0123456789")])
            return false;
    return width == 3 || width == 4;
}

/* Finds the first line that `matches` under some delimiter. The cursor stays at its start. */
static bool find_line(struct table *table, const char *text, const char *delimiters,
                      bool (*matches)(const struct row *))
{
    enum { LINES_SEARCHED = 100 };
    for (int line = 1; *text && line <= LINES_SEARCHED; line++) {
        for (const char *delimiter = delimiters; *delimiter; delimiter++) {
            struct row_cursor probe = table->cursor = (struct row_cursor){text, line};
            table->delimiter = *delimiter;
            if (rows_next(&probe, *delimiter, &table->row) == GEMMD_OK && matches(&table->row))
                return true;
        }
        text = strchrnul(text, '\n');
        text += *text != '\0';
    }
    return false;
}

static gemmd_status use_header(struct table *table, struct shape_list *list)
{
    table->width = filled_width(&table->row);
    for (int at = 0; at < table->width; at++) {
        const char *name = table->row.cells[at];
        const int column = find_column(name);
        const size_t used = strlen(list->ignored);
        if (column >= 0 && table->position[column] >= 0)
            return FAIL(GEMMD_ERROR_INVALID, "line %d: two columns give %s", table->row.line,
                        column_names[column][0]);
        if (column >= 0)
            table->position[column] = at;
        else if (*name)
            (void)snprintf(list->ignored + used, sizeof list->ignored - used, "%s%s", used ? ", " : "", name);
    }
    return GEMMD_OK;
}

static bool has_letters_before(const char *text, const char *end)
{
    for (; text < end; text++)
        if (isalpha((unsigned char)*text))
            return true;
    return false;
}

/* Bare numbers are often a list pasted from a program. */
static gemmd_status blank_brackets_and_comments(char *text)
{
    int line = 1;
    for (bool comment = false, closed = false; *text; line += *text++ == '\n') {
        comment = *text == '#' || (comment && *text != '\n');
        closed = strchr("])}", *text) || (closed && *text != '\n');
        if (comment || strchr("[](){}", *text))
            *text = ' ';
        else if (closed && isdigit((unsigned char)*text))
            return FAIL(GEMMD_ERROR_INVALID, "line %d: write one shape to a line", line);
    }
    return GEMMD_OK;
}

static gemmd_status find_columns(struct table *table, char *text, struct shape_list *list)
{
    for (int column = 0; column < COLUMN_COUNT; column++)
        table->position[column] = -1;
    /* Blanks come last, so that a title such as "sizes m n k" does not pass for the header of a CSV file. */
    if (find_line(table, text, "\t,;|", is_header) || find_line(table, text, " ", is_header))
        return use_header(table, list);
    TRY(blank_brackets_and_comments(text));
    /* Words above bare numbers may be a header with other names, in another order. */
    if (!find_line(table, text, "\t,;| x", is_bare_shape) || has_letters_before(text, table->cursor.at))
        return FAIL(GEMMD_ERROR_INVALID, "no header names the columns m, n and k");
    table->cursor = (struct row_cursor){text, 1};
    table->width = COLUMN_BATCH + 1;
    for (int column = 0; column < table->width; column++)
        table->position[column] = column;
    return GEMMD_OK;
}

static size_t separator_at(const char *text)
{
    if (*text && strchr(",. '_", *text))
        return 1;
    if (strncmp(text, "\xc2\xa0", 2) == 0)
        return 2;
    return strncmp(text, "\xe2\x80\xaf", 3) == 0 || strncmp(text, "\xe2\x80\x99", 3) == 0 ? 3 : 0;
}

/* "4.096E+03" has all of its digits; "4.10E+03" has lost one. */
static gemmd_status parse_scientific(const char *text, const char *exponent, int64_t *value)
{
    int64_t power;
    double number;
    if (value_integer(exponent + 1, 0, 9, &power) != GEMMD_OK || value_real(text, &number) != GEMMD_OK ||
        (power && exponent - text - 2 < power) || number != floor(number))
        return FAIL(GEMMD_ERROR_INVALID, "'%s' may have been rounded: write all of its digits", text);
    char digits[VALUE_TEXT_MAX];
    (void)snprintf(digits, sizeof digits, "%.0f", number);
    return value_integer(digits, 1, PROBLEM_EXTENT_MAX, value);
}

/* A whole number as a spreadsheet shows it: "4096", "4,096", "4 096" or "4096.0". */
static gemmd_status parse_extent(const char *text, char delimiter, int64_t *value)
{
    static const char decimal[] = "0123456789";
    char digits[VALUE_TEXT_MAX] = "";
    size_t length = strspn(text, decimal);
    const char *at = text + length;
    if (length == 1 && strchr(".eE", *at) && strpbrk(at, "eE"))
        return parse_scientific(text, strpbrk(at, "eE"), value);
    const bool may_group = length >= 1 && length <= 3 && *text != '0';
    if (may_group && (strcmp(at, ".000") == 0 || (strcmp(at, ",000") == 0 && delimiter == ';')))
        return FAIL(GEMMD_ERROR_INVALID, "'%s' could be thousands or decimals: write digits alone", text);
    memcpy(digits, text, length);
    for (size_t gap; may_group && (gap = separator_at(at)) && strspn(at + gap, decimal) == 3; at += gap + 3) {
        memcpy(digits + length, at + gap, 3);
        length += 3;
    }
    if (length && (*at == '.' || *at == ','))
        at += 1 + strspn(at + 1, "0");
    return value_integer(*at ? text : digits, 1, PROBLEM_EXTENT_MAX, value);
}

static gemmd_status parse_scalar(char *text, char delimiter, double value[2])
{
    char *comma = strchr(text, ',');
    if (comma && delimiter != ',')
        *comma = '.';
    return value_scalar(text, value);
}

static gemmd_status apply(struct shape *shape, enum column column, char *text, char delimiter, bool *bias)
{
    struct problem *problem = &shape->problem;
    int64_t *const extents[] = {&problem->m, &problem->n, &problem->k, &problem->batch};
    if (column <= COLUMN_BATCH)
        return parse_extent(text, delimiter, extents[column]);
    switch (column) {
    case COLUMN_TYPE:
        TRY(value_operand(text, problem, OPERAND_A));
        return value_operand(text, problem, OPERAND_B);
    case COLUMN_ALPHA:
        return parse_scalar(text, delimiter, problem->alpha);
    case COLUMN_BETA:
        return parse_scalar(text, delimiter, problem->beta);
    case COLUMN_BIAS:
        return value_boolean(text, bias);
    case COLUMN_ACTIVATION:
        return activation_parse(text, &problem->activation);
    case COLUMN_PRECISION:
        return precision_parse(text, &problem->precision);
    case COLUMN_GROUP:
        (void)snprintf(shape->group, sizeof shape->group, "%s", text);
        return GEMMD_OK;
    default:
        return value_operand(text, problem, (enum operand_id)(OPERAND_A + column - COLUMN_A));
    }
}

static char *cell_of(struct table *table, enum column column)
{
    const int at = table->position[column];
    return at >= 0 && at < table->row.count && table->row.cells[at][0] ? table->row.cells[at] : NULL;
}

static gemmd_status parse_row(struct table *table, struct shape *shape)
{
    if (filled_width(&table->row) > table->width)
        return FAIL(GEMMD_ERROR_INVALID, "there are %d cells for %d columns", filled_width(&table->row),
                    table->width);
    bool bias = shape->problem.operands[OPERAND_BIAS].columns > 0;
    for (enum column column = 0; column < COLUMN_COUNT; column++) {
        const char *name = column_names[column][0];
        char *text = cell_of(table, column);
        if (!text && column <= COLUMN_K)
            return FAIL(GEMMD_ERROR_INVALID, "%s is missing", name);
        if (text && column != COLUMN_GROUP && table->row.shortened[table->position[column]])
            return FAIL(GEMMD_ERROR_INVALID, "%s is longer than %d characters", name, VALUE_TEXT_MAX - 1);
        if (text && apply(shape, column, text, table->delimiter, &bias) != GEMMD_OK)
            return FAIL(GEMMD_ERROR_INVALID, "%s: %s", name, error_message());
    }
    shape->problem.operands[OPERAND_BIAS].columns = bias;
    return value_complete(&shape->problem);
}

static bool is_total(const struct row *row)
{
    static const char *const labels[] = {"total", "totals", "grand total", "subtotal",
                                         "sum",   "mean",   "average"};
    const size_t length = strcspn(row->cells[0], ":");
    for (size_t index = 0; index < COUNT(labels); index++)
        if (strlen(labels[index]) == length && strncasecmp(row->cells[0], labels[index], length) == 0)
            return true;
    return false;
}

/* Empty rows, totals, Markdown's rules, notes beside the table, and the header, wherever it is repeated. */
static bool holds_no_shape(struct table *table)
{
    bool digits = false, extents = false;
    for (int at = 0; at < table->row.count; at++)
        digits = digits || strpbrk(table->row.cells[at], "0123456789");
    for (enum column column = COLUMN_M; column <= COLUMN_K; column++) {
        const char *text = cell_of(table, column);
        extents = extents || (text && text[strspn(text, "-:=")]);
    }
    return is_header(&table->row) || is_total(&table->row) ||
           (!digits && (!extents || filled_width(&table->row) == 1));
}

static gemmd_status read_row(struct table *table, const struct problem *defaults, struct shape_list *list)
{
    const char *start = table->cursor.at + strspn(table->cursor.at, " \t");
    if (*start == '#') {
        const char *end = strchrnul(start, '\n');
        table->cursor = (struct row_cursor){end + (*end != '\0'), table->cursor.line + 1};
        return GEMMD_OK;
    }
    TRY(rows_next(&table->cursor, table->delimiter, &table->row));
    if (holds_no_shape(table))
        return GEMMD_OK;
    if (list->count == SHAPES_MAX)
        return FAIL(GEMMD_ERROR_LIMIT, "there are more than %d shapes", SHAPES_MAX);
    if ((list->count & (list->count - 1)) == 0) {
        struct shape *grown = reallocarray(list->shapes, 2 * (size_t)list->count + 1, sizeof *grown);
        if (!grown)
            return FAIL(GEMMD_ERROR_NO_MEMORY, "no memory for the shapes");
        list->shapes = grown;
    }
    struct shape *shape = &list->shapes[list->count++];
    *shape = (struct shape){.line = table->row.line, .problem = defaults ? *defaults : value_blank_problem()};
    return parse_row(table, shape);
}

static gemmd_status parse_text(char *text, const struct problem *defaults, struct shape_list *list)
{
    struct table table;
    if (!text[strspn(text, " \t\n")])
        return FAIL(GEMMD_ERROR_INVALID, "the file is empty");
    TRY(find_columns(&table, text, list));
    while (*table.cursor.at) {
        const gemmd_status status = read_row(&table, defaults, list);
        if (status != GEMMD_OK)
            return FAIL(status, "line %d: %s", table.row.line, error_message());
    }
    return list->count ? GEMMD_OK : FAIL(GEMMD_ERROR_INVALID, "there are no shapes under the header");
}

gemmd_status shapes_parse(const void *bytes, size_t size, const struct problem *defaults,
                          struct shape_list *list)
{
    *list = (struct shape_list){0};
    char *text;
    TRY(rows_decode(bytes, size, &text));
    const gemmd_status status = parse_text(text, defaults, list);
    free(text);
    if (status != GEMMD_OK)
        shapes_free(list);
    return status;
}

gemmd_status shapes_read(const char *path, const struct problem *defaults, struct shape_list *list)
{
    struct file_bytes file;
    *list = (struct shape_list){0};
    TRY(file_load(path, SHAPES_FILE_BYTES_MAX, &file));
    const gemmd_status status = shapes_parse(file.data, file.size, defaults, list);
    file_release(&file);
    return status == GEMMD_OK ? GEMMD_OK : FAIL(status, "%s: %s", path, error_message());
}

void shapes_free(struct shape_list *list)
{
    free(list->shapes);
    *list = (struct shape_list){0};
}
