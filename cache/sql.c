#include "cache/sql.h"

#include <stdarg.h>
#include <string.h>
#include <time.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

static int bind_next(sqlite3_stmt *statement, int index, char type, va_list *values)
{
    switch (type) {
    case 't':
        return sqlite3_bind_text(statement, index, va_arg(*values, const char *), -1, SQLITE_STATIC);
    case 'i':
        return sqlite3_bind_int(statement, index, va_arg(*values, int));
    case 'l':
        return sqlite3_bind_int64(statement, index, va_arg(*values, int64_t));
    case 'd':
        return sqlite3_bind_double(statement, index, va_arg(*values, double));
    default: {
        const void *data = va_arg(*values, const void *);
        return sqlite3_bind_blob64(statement, index, data, va_arg(*values, size_t), SQLITE_STATIC);
    }
    }
}

int sql_each(sqlite3 *db, sql_row *on_row, void *context, const char *sql, const char *types, ...)
{
    sqlite3_stmt *statement = NULL;
    int result = sqlite3_prepare_v2(db, sql, -1, &statement, NULL);
    va_list values;
    va_start(values, types);
    for (int i = 0; result == SQLITE_OK && types[i]; i++)
        result = bind_next(statement, i + 1, types[i], &values);
    va_end(values);
    while (result == SQLITE_OK && (result = sqlite3_step(statement)) == SQLITE_ROW)
        result = on_row ? on_row(statement, context) : SQLITE_OK;
    sqlite3_finalize(statement);
    return result == SQLITE_DONE ? SQLITE_OK : result;
}

int sql_end(sqlite3 *db, int result)
{
    if (result == SQLITE_OK)
        result = sql_run(db, "COMMIT", "");
    /* A full disk may have rolled it back already. */
    if (!sqlite3_get_autocommit(db))
        sql_run(db, "ROLLBACK", "");
    return result;
}

int sql_integers(sqlite3_stmt *row, void *array)
{
    for (int i = 0; i < sqlite3_column_count(row); i++)
        ((int64_t *)array)[i] = sqlite3_column_int64(row, i);
    return SQLITE_OK;
}

const char *sql_text(sqlite3_stmt *row, int column)
{
    const unsigned char *text = sqlite3_column_text(row, column);
    return text ? (const char *)text : "";
}

int64_t sql_checksum(const char *const *texts, const void *data, size_t bytes)
{
    uint64_t sum = 0;
    for (; *texts; texts++)
        sum = XXH64(*texts, strlen(*texts) + 1, sum);
    return (int64_t)(data ? XXH64(data, bytes, sum) : sum);
}

int64_t sql_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * INT64_C(1000000) + now.tv_nsec / 1000;
}
