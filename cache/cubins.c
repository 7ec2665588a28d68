#include "cache/cubins.h"

#include <stdlib.h>
#include <string.h>

#include "cache/db.h"

#define KEY_COLUMNS "name, target, cc, compiler, driver, source"
#define KEY_VALUES(key) (key)->name, (key)->target, (key)->cc, (key)->compiler, (key)->driver, (key)->source
#define SELECT_ROWS "SELECT " KEY_COLUMNS ", id, bytes, created, used FROM cubins "
#define SELECT_WHOLE_ROWS "SELECT " KEY_COLUMNS ", id, bytes, created, used, checksum, cubin FROM cubins "

enum { COLUMN_ID = 6, COLUMN_BYTES, COLUMN_CREATED, COLUMN_USED, COLUMN_CHECKSUM, COLUMN_CUBIN };
enum { MEMORY_LIMIT_BYTES = 64 << 20, DAMAGED_ROWS_KEPT = 16, MICROSECONDS = 1000000 };

static struct cubin_row read_row(sqlite3_stmt *row)
{
    return (struct cubin_row){
        .key = {sql_text(row, 0), sql_text(row, 1), sql_text(row, 2), sql_text(row, 3), sql_text(row, 4),
                sql_text(row, 5)},
        .bytes = sqlite3_column_int64(row, COLUMN_BYTES),
        .created = sqlite3_column_int64(row, COLUMN_CREATED) / MICROSECONDS,
        .used = sqlite3_column_int64(row, COLUMN_USED) / MICROSECONDS,
    };
}

/* Of the key too, so that a sound cubin under another's key counts as damage. */
static int64_t checksum(const struct cubin_key *key, const void *data, size_t bytes)
{
    return sql_checksum((const char *const[]){KEY_VALUES(key), NULL}, data, bytes);
}

/* Running out of memory makes a column read as empty, which must not be taken for damage. */
static int judge_row(sqlite3_stmt *row, cubin_test *test, bool *sound)
{
    const struct cubin_row stored = read_row(row);
    const void *data = sqlite3_column_blob(row, COLUMN_CUBIN);
    const int bytes = sqlite3_column_bytes(row, COLUMN_CUBIN);
    if (sqlite3_errcode(sqlite3_db_handle(row)) == SQLITE_NOMEM)
        return SQLITE_NOMEM;
    *sound = data && bytes == stored.bytes &&
             checksum(&stored.key, data, (size_t)bytes) == sqlite3_column_int64(row, COLUMN_CHECKSUM) &&
             (!test || test(&stored.key, data, (size_t)bytes));
    return SQLITE_OK;
}

static int delete_row(sqlite3 *db, int64_t id)
{
    return sql_run(db, "DELETE FROM cubins WHERE id = ?", "l", id);
}

static int set_row_aside(sqlite3 *db, int64_t id)
{
    SQL_TRY(sql_run(db,
                    "INSERT INTO damaged_cubins SELECT NULL, " KEY_COLUMNS
                    ", ?, checksum, cubin FROM cubins WHERE id = ?",
                    "ll", sql_now(), id));
    SQL_TRY(sql_run(db, "DELETE FROM damaged_cubins WHERE id <= (SELECT max(id) FROM damaged_cubins) - ?",
                    "i", DAMAGED_ROWS_KEPT));
    return delete_row(db, id);
}

struct lookup {
    const struct cubin_key *key;
    cubin_test *test;
    bool present, sound;
    int64_t id;
    void *data;
    size_t bytes;
};

static int take_row(sqlite3_stmt *row, void *context)
{
    struct lookup *lookup = context;
    SQL_TRY(judge_row(row, lookup->test, &lookup->sound));
    const struct cubin_row stored = read_row(row);
    /* A damaged index could lead to another key's row. */
    if (checksum(&stored.key, NULL, 0) != checksum(lookup->key, NULL, 0) || lookup->data)
        return SQLITE_CORRUPT;
    lookup->present = true;
    lookup->id = sqlite3_column_int64(row, COLUMN_ID);
    lookup->bytes = (size_t)stored.bytes;
    if (lookup->sound && (lookup->data = malloc(lookup->bytes)))
        memcpy(lookup->data, sqlite3_column_blob(row, COLUMN_CUBIN), lookup->bytes);
    return SQLITE_OK;
}

static int find_row(sqlite3 *db, void *context)
{
    struct lookup *lookup = context;
    lookup->present = false;
    return sql_each(db, take_row, lookup, SELECT_WHOLE_ROWS "WHERE (" KEY_COLUMNS ") = (?, ?, ?, ?, ?, ?)",
                    "tttttt", KEY_VALUES(lookup->key));
}

/* Should another process have replaced the row since it was read, this costs it one compile at worst. */
static int settle_row(sqlite3 *db, void *context)
{
    const struct lookup *lookup = context;
    if (!lookup->sound)
        return set_row_aside(db, lookup->id);
    return sql_run(db, "UPDATE cubins SET used = ? WHERE id = ?", "ll", sql_now(), lookup->id);
}

bool cache_get_cubin(struct cache *cache, const struct cubin_key *key, cubin_test *test, void **data,
                     size_t *bytes)
{
    struct lookup lookup = {.key = key, .test = test};
    for (enum db_store store = 0; store < DB_STORES && !lookup.data; store++) {
        lookup.present = false;
        if (db_transact(cache, store, DB_READ, find_row, &lookup) != GEMMD_OK || !lookup.present)
            continue;
        db_transact(cache, store, DB_WRITE_IF_FREE, settle_row, &lookup);
        if (!lookup.sound) {
            cache->damaged++;
            db_warn(cache, "the cached %s for %s is damaged, and will be built again", key->name,
                    key->target);
        }
    }
    ++*(lookup.data ? &cache->hits : &cache->misses);
    *data = lookup.data;
    *bytes = lookup.data ? lookup.bytes : 0;
    return lookup.data != NULL;
}

static int evict(sqlite3 *db, int64_t limit_bytes)
{
    return sql_run(
        db,
        "DELETE FROM cubins WHERE id IN (SELECT id FROM"
        " (SELECT id, total(bytes) OVER (ORDER BY used DESC ROWS UNBOUNDED PRECEDING) AS newer FROM cubins"
        "  WHERE (SELECT total(bytes) FROM cubins) > ?1) WHERE newer > ?1)",
        "l", limit_bytes);
}

struct insertion {
    const struct cubin_key *key;
    const void *data;
    size_t bytes;
    int64_t limit_bytes, evicted;
};

/* Room is made first, so that the new row stays even if the clock has gone back. */
static int insert_row(sqlite3 *db, void *context)
{
    struct insertion *row = context;
    const int64_t now = sql_now(), bytes = (int64_t)row->bytes;
    SQL_TRY(sql_run(db, "DELETE FROM cubins WHERE (" KEY_COLUMNS ") = (?, ?, ?, ?, ?, ?)", "tttttt",
                    KEY_VALUES(row->key)));
    SQL_TRY(evict(db, row->limit_bytes - bytes));
    row->evicted = sqlite3_changes(db);
    return sql_run(db, "INSERT INTO cubins VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", "ttttttllllb",
                   KEY_VALUES(row->key), bytes, now, now, checksum(row->key, row->data, row->bytes),
                   row->data, row->bytes);
}

gemmd_status cache_put_cubin(struct cache *cache, const struct cubin_key *key, const void *data, size_t bytes)
{
    struct insertion row = {key, data, bytes, cache->options.limit_bytes, 0};
    if (bytes == 0 || bytes > (size_t)row.limit_bytes)
        return FAIL(GEMMD_ERROR_LIMIT, "a cubin of %zu bytes does not fit a cache of %lld", bytes,
                    (long long)row.limit_bytes);
    if (db_transact(cache, DB_FILE, DB_WRITE, insert_row, &row) != GEMMD_OK) {
        if (row.limit_bytes > MEMORY_LIMIT_BYTES)
            row.limit_bytes = MEMORY_LIMIT_BYTES;
        TRY(db_transact(cache, DB_MEMORY, DB_WRITE, insert_row, &row));
    }
    cache->evicted += row.evicted;
    return GEMMD_OK;
}

struct walk {
    cubin_visitor *visit;
    void *context;
    cubin_test *test;
    struct cache_verdict verdict;
};

static int show_row(sqlite3_stmt *row, void *context)
{
    const struct walk *walk = context;
    const struct cubin_row stored = read_row(row);
    if (walk->visit)
        walk->visit(&stored, walk->context);
    return SQLITE_OK;
}

static int list_rows(sqlite3 *db, void *walk)
{
    return sql_each(db, show_row, walk, SELECT_ROWS "ORDER BY " KEY_COLUMNS, "");
}

gemmd_status cache_list_cubins(struct cache *cache, cubin_visitor *visit, void *context)
{
    return db_transact_all(cache, DB_READ, list_rows, &(struct walk){.visit = visit, .context = context});
}

static int judge_structure(sqlite3_stmt *row, void *context)
{
    (void)context;
    const unsigned char *finding = sqlite3_column_text(row, 0);
    if (!finding)
        return SQLITE_NOMEM;
    return strcmp((const char *)finding, "ok") == 0 ? SQLITE_OK : SQLITE_CORRUPT;
}

static int verify_row(sqlite3_stmt *row, void *context)
{
    struct walk *walk = context;
    bool sound = false;
    SQL_TRY(judge_row(row, walk->test, &sound));
    walk->verdict.checked++;
    walk->verdict.damaged += !sound;
    return sound ? SQLITE_OK : show_row(row, walk);
}

static int verify_rows(sqlite3 *db, void *walk)
{
    SQL_TRY(sql_each(db, judge_structure, NULL, "PRAGMA integrity_check(1)", ""));
    return sql_each(db, verify_row, walk, SELECT_WHOLE_ROWS, "");
}

static int repair_row(sqlite3_stmt *row, void *context)
{
    bool sound = false;
    SQL_TRY(judge_row(row, ((const struct walk *)context)->test, &sound));
    return sound ? SQLITE_OK : set_row_aside(sqlite3_db_handle(row), sqlite3_column_int64(row, COLUMN_ID));
}

static int repair_rows(sqlite3 *db, void *walk)
{
    return sql_each(db, repair_row, walk, SELECT_WHOLE_ROWS, "");
}

/* Reading comes first, so that a read-only cache can be verified and a sound one is never locked. */
gemmd_status cache_verify(struct cache *cache, cubin_test *test, cubin_visitor *damaged, void *context,
                          struct cache_verdict *verdict)
{
    struct walk walk = {.visit = damaged, .context = context, .test = test};
    const int64_t files_damaged = cache->files_damaged;
    const gemmd_status status = db_transact_all(cache, DB_READ, verify_rows, &walk);
    if (walk.verdict.damaged)
        db_transact_all(cache, DB_WRITE, repair_rows, &walk);
    cache->damaged += walk.verdict.damaged;
    *verdict = walk.verdict;
    verdict->file_damaged = cache->files_damaged > files_damaged;
    return status;
}

struct removal {
    struct cache_pruning pruning;
    bool everything;
    struct cache_removed removed;
};

static int delete_if_stale(sqlite3_stmt *row, void *context)
{
    const struct cache_pruning *pruning = context;
    const struct cubin_row stored = read_row(row);
    if (!pruning->stale(&stored.key))
        return SQLITE_OK;
    return delete_row(sqlite3_db_handle(row), sqlite3_column_int64(row, COLUMN_ID));
}

static int delete_rows(sqlite3 *db, struct removal *removal)
{
    struct cache_pruning *pruning = &removal->pruning;
    const int64_t now = sql_now();
    SQL_TRY(sql_run(db, "DELETE FROM damaged_cubins", ""));
    if (removal->everything)
        return sqlite3_exec(db, "DELETE FROM cubins; DELETE FROM compilers", NULL, NULL, NULL);
    if (pruning->stale)
        SQL_TRY(sql_each(db, delete_if_stale, pruning, SELECT_ROWS, ""));
    if (pruning->unused_seconds > 0 && pruning->unused_seconds < now / MICROSECONDS)
        SQL_TRY(sql_run(db, "DELETE FROM cubins WHERE used < ?", "l",
                        now - pruning->unused_seconds * MICROSECONDS));
    return evict(db, pruning->max_bytes);
}

static int delete_and_count(sqlite3 *db, void *context)
{
    static const char totals[] = "SELECT count(*), total(bytes) FROM cubins";
    struct removal *removal = context;
    int64_t before[2] = {0}, after[2] = {0};
    SQL_TRY(sql_each(db, sql_integers, before, totals, ""));
    SQL_TRY(delete_rows(db, removal));
    SQL_TRY(sql_each(db, sql_integers, after, totals, ""));
    removal->removed.kernels += before[0] - after[0];
    removal->removed.bytes += before[1] - after[1];
    return SQLITE_OK;
}

static gemmd_status remove_rows(struct cache *cache, struct removal removal, struct cache_removed *removed)
{
    *removed = (struct cache_removed){0};
    db_shrink(cache); /* on a full disk, the log's space is what lets the removal be written */
    TRY(db_transact_all(cache, DB_WRITE, delete_and_count, &removal));
    db_shrink(cache);
    *removed = removal.removed;
    return GEMMD_OK;
}

gemmd_status cache_prune(struct cache *cache, const struct cache_pruning *pruning,
                         struct cache_removed *removed)
{
    struct removal removal = {.pruning = *pruning};
    if (pruning->max_bytes <= 0 || pruning->max_bytes > cache->options.limit_bytes)
        removal.pruning.max_bytes = cache->options.limit_bytes;
    return remove_rows(cache, removal, removed);
}

gemmd_status cache_clear(struct cache *cache, struct cache_removed *removed)
{
    return remove_rows(cache, (struct removal){.everything = true}, removed);
}
