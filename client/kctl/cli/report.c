#include "client/kctl/cli/report.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

json_t *json_text(const char *text)
{
    if (!text)
        return json_null();
    json_t *string = json_string(text);
    char *ascii = string ? NULL : strdup(text);
    for (char *at = ascii; at && *at; at++)
        *at = *at & 0x80 ? '?' : *at;
    string = ascii ? json_string(ascii) : string;
    free(ascii);
    return string ? string : json_null();
}

json_t *json_finite(double number)
{
    return isfinite(number) ? json_real(number) : json_null();
}

const char *text_at(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

double number_at(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

int64_t integer_at(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

bool true_at(const json_t *object, const char *key)
{
    return json_is_true(json_object_get(object, key));
}

struct phrase phrase(const char *format, ...)
{
    struct phrase made;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(made.text, sizeof made.text, format, arguments);
    va_end(arguments);
    return made;
}

/* At least three significant digits, without an exponent. */
static struct phrase rounded(double number, const char *unit)
{
    const int decimals = number >= 99.95 || number <= 0 ? 0 : (int)fmin(6, 2 - floor(log10(number * 1.0005)));
    return phrase("%.*f%s%s", decimals, number, *unit ? " " : "", unit);
}

struct phrase phrase_bytes(double bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    int unit = 0;
    for (; bytes >= 1024 && unit < 4; unit++)
        bytes /= 1024;
    return unit ? rounded(bytes, units[unit]) : phrase("%.0f B", bytes);
}

struct phrase phrase_time(double microseconds)
{
    const double seconds = microseconds / 1e6;
    if (seconds < 1)
        return microseconds < 1000 ? rounded(microseconds, "us") : rounded(microseconds / 1000, "ms");
    if (seconds < 120)
        return rounded(seconds, "s");
    if (seconds < 2 * 3600)
        return phrase("%.0f min", seconds / 60);
    return seconds < 48 * 3600 ? phrase("%.0f hours", seconds / 3600) : phrase("%.0f days", seconds / 86400);
}

struct phrase phrase_rate(double tflops)
{
    return tflops >= 1      ? rounded(tflops, "TFLOP/s")
           : tflops >= 1e-3 ? rounded(tflops * 1e3, "GFLOP/s")
                            : rounded(tflops * 1e6, "MFLOP/s");
}

struct phrase phrase_count(int64_t count, const char *noun)
{
    return phrase("%" PRId64 " %s%s", count, noun, count == 1 ? "" : "s");
}

struct phrase printable(const char *text)
{
    struct phrase made = phrase("%s", text);
    for (unsigned char *at = (unsigned char *)made.text; *at; at++)
        if (*at < ' ' || *at == 0x7f || (at[0] == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0))
            *at = '?';
    return made;
}

struct phrase phrase_value(const json_t *value)
{
    struct phrase made = {""};
    if (json_is_string(value))
        return printable(json_string_value(value));
    if (json_is_number(value))
        return phrase("%.15g", json_number_value(value));
    if (json_is_boolean(value))
        return phrase(json_is_true(value) ? "yes" : "no");
    for (size_t index = 0; index < json_array_size(value); index++)
        made = phrase("%s%s%s", made.text, index ? "x" : "", phrase_value(json_array_get(value, index)).text);
    return made;
}

static struct phrase cell_text(const json_t *row, const struct table_column *column)
{
    const json_t *value = json_object_get(row, column->key);
    const double number = json_number_value(value);
    if (!json_is_number(value))
        return phrase_value(value);
    switch (column->form) {
    case CELL_BYTES:
        return phrase_bytes(number);
    case CELL_TIME:
        return phrase_time(number);
    case CELL_AGE:
        return phrase("%s ago", phrase_time(fmax(1, (double)time(NULL) - number) * 1e6).text);
    default:
        return json_is_integer(value) ? phrase("%.0f", number) : rounded(number, "");
    }
}

/* `row` is NULL for the titles. */
static void print_row(const json_t *row, const struct table_column *columns, const int *widths)
{
    int owed = 0; /* blanks, printed only if something follows them */
    for (int index = 0; columns[index].title; index++) {
        if (!widths[index])
            continue;
        const struct phrase cell = row ? cell_text(row, &columns[index]) : phrase("%s", columns[index].title);
        const int padding = widths[index] - (int)strlen(cell.text);
        const int before = columns[index].form == CELL_TEXT ? 0 : padding;
        if (*cell.text)
            printf("%*s%s", owed + before, "", cell.text);
        owed = 2 + (*cell.text ? padding - before : owed + padding);
    }
    printf("\n");
}

void print_table(const json_t *rows, const struct table_column *columns)
{
    enum { COLUMNS_MAX = 24 };
    int widths[COLUMNS_MAX] = {0};
    for (int index = 0; columns[index].title; index++) {
        for (size_t row = 0; row < json_array_size(rows); row++) {
            const int length = (int)strlen(cell_text(json_array_get(rows, row), &columns[index]).text);
            widths[index] = MAX(length, widths[index]);
        }
        if (widths[index] && widths[index] < (int)strlen(columns[index].title))
            widths[index] = (int)strlen(columns[index].title);
    }
    if (json_array_size(rows))
        print_row(NULL, columns, widths);
    for (size_t row = 0; row < json_array_size(rows); row++)
        print_row(json_array_get(rows, row), columns, widths);
}

static bool bar_is_shown;

void progress_show(int64_t done, int64_t total, const char *what)
{
    static const char bar[] = "########################                        ";
    const int length = (int)(sizeof bar / 2);
    struct winsize window = {0};
    if (total <= 0 || done < 0 || done > total || ioctl(STDERR_FILENO, TIOCGWINSZ, &window) != 0)
        return;
    const struct phrase line = phrase("[%.*s] %" PRId64 "/%" PRId64 " %s", length,
                                      bar + length - done * length / total, done, total, what);
    (void)fflush(stdout);
    (void)fprintf(stderr, "\r%.*s\033[K", window.ws_col > 1 ? window.ws_col - 1 : 79,
                  printable(line.text).text);
    bar_is_shown = true;
}

void progress_clear(void)
{
    if (bar_is_shown)
        (void)fputs("\r\033[K", stderr);
    bar_is_shown = false;
}

void notice(const char *format, ...)
{
    char line[2048];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    for (char *at = line; *at; at++)
        if ((unsigned char)*at < ' ' && *at != '\n')
            *at = '?';
    progress_clear();
    (void)fflush(stdout);
    (void)fprintf(stderr, "kctl: %s\n", line);
}
