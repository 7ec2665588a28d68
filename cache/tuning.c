#include "cache/tuning.h"

#include <stdio.h>
#include <string.h>

#include "cache/db.h"

#define SCOPE_VALUES(scope) (scope)->device, (scope)->sm_count, (scope)->target, (scope)->compiler

struct task {
    const struct tuning_scope *scope;
    const struct tuning_row *row;
    tuning_visitor *visit;
    void *context;
};

static int64_t checksum(const struct tuning_scope *scope, const struct tuning_row *row)
{
    char numbers[64];
    snprintf(numbers, sizeof numbers, "%d %d %d %d", scope->sm_count, row->slices, row->raster, row->swizzle);
    const char *const texts[] = {scope->device, scope->target, scope->compiler, row->problem, row->kernel,
                                 numbers,       NULL};
    return sql_checksum(texts, NULL, 0);
}

/* A replaced row gets a new rowid, so the least are the oldest. */
static int insert_row(sqlite3 *db, void *context)
{
    const struct task *task = context;
    const struct tuning_row *row = task->row;
    SQL_TRY(sql_run(db, "REPLACE INTO tuning VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", "tittttiiidll",
                    SCOPE_VALUES(task->scope), row->problem, row->kernel, row->slices, row->raster,
                    row->swizzle, row->microseconds, sql_now(), checksum(task->scope, row)));
    return sql_run(db,
                   "DELETE FROM tuning WHERE rowid IN (SELECT rowid FROM tuning ORDER BY rowid"
                   " LIMIT max(0, (SELECT count(*) FROM tuning) - ?))",
                   "i", TUNING_ROWS_MAX);
}

gemmd_status cache_put_tuning(struct cache *cache, const struct tuning_scope *scope,
                              const struct tuning_row *row)
{
    if (strlen(row->problem) >= TUNING_TEXT_MAX || strlen(row->kernel) >= TUNING_TEXT_MAX)
        return FAIL(GEMMD_ERROR_LIMIT, "a tuning result's texts must be shorter than %d bytes",
                    TUNING_TEXT_MAX);
    if (!(row->microseconds >= 0))
        return FAIL(GEMMD_ERROR_INVALID, "a tuning result cannot have taken %g microseconds",
                    row->microseconds);
    return db_transact(cache, cache->path[0] ? DB_FILE : DB_MEMORY, DB_WRITE, insert_row,
                       &(struct task){.scope = scope, .row = row});
}

static int show_row(sqlite3_stmt *stored, void *context)
{
    const struct task *task = context;
    const struct tuning_row row = {
        .problem = sql_text(stored, 0),
        .kernel = sql_text(stored, 1),
        .slices = sqlite3_column_int(stored, 2),
        .raster = sqlite3_column_int(stored, 3),
        .swizzle = sqlite3_column_int(stored, 4),
        .microseconds = sqlite3_column_double(stored, 5),
    };
    if (checksum(task->scope, &row) == sqlite3_column_int64(stored, 6))
        task->visit(&row, task->context);
    return SQLITE_OK;
}

static int list_rows(sqlite3 *db, void *context)
{
    const struct task *task = context;
    return sql_each(db, show_row, context,
                    "SELECT problem, kernel, slices, raster, swizzle, microseconds, checksum FROM tuning"
                    " WHERE (device, sm_count, target, compiler) = (?, ?, ?, ?) ORDER BY problem",
                    "titt", SCOPE_VALUES(task->scope));
}

gemmd_status cache_list_tuning(struct cache *cache, const struct tuning_scope *scope, tuning_visitor *visit,
                               void *context)
{
    return db_transact_all(cache, DB_READ, list_rows,
                           &(struct task){.scope = scope, .visit = visit, .context = context});
}

static int delete_rows(sqlite3 *db, void *removed)
{
    SQL_TRY(sql_run(db, "DELETE FROM tuning", ""));
    *(int64_t *)removed += sqlite3_changes(db);
    return SQLITE_OK;
}

gemmd_status cache_clear_tuning(struct cache *cache, int64_t *removed)
{
    *removed = 0;
    return db_transact_all(cache, DB_WRITE, delete_rows, removed);
}
