/* The rows of a Parquet file as records. DuckDB reads the file and writes each row as JSON. */
#include "base/error.h"
#include "formats/files/columns.h"
#include "formats/files/duckdb.h"
#include "formats/files/readers.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct parquet {
    sw_file file;
    sw_database database;
    char name[32];    /* the file's name in queries */
    sw_bytes columns; /* the arguments of struct_pack() that make a record */
    int64_t n_rows, n_visited;
    bool failed_in_row;

    const sw_read_options *options;
    sw_meter *meter;
    int64_t bytes_before; /* on the meter */
    sw_record_visitor *visit;
    void *state;
} parquet;

/* ---- The schema ---- */

static sw_status take_count(void *number, sw_string_view text)
{
    json_t *count;
    SW_TRY(sw_json_parse(text, &count, &(json_error_t){0}));
    *(int64_t *)number = json_integer_value(count);
    json_decref(count);
    return SW_OK;
}

static sw_status append_quoted(sw_bytes *query, sw_string_view name)
{
    SW_TRY(sw_bytes_append(query, sw_string_view_of("\"")));
    SW_TRY(sw_bytes_append_replacing(query, name, sw_string_view_of("\""), sw_string_view_of("\"\"")));
    return sw_bytes_append(query, sw_string_view_of("\""));
}

/* Some writers store text as binary, so that is read as text in the columns that may be learnt. In others it
 * is an image or a sound, and is not read at all. `column` is "t" or "f" for binary, and then the name. */
static sw_status select_column(void *state, sw_string_view column)
{
    parquet *p = state;
    sw_string_view name = sw_string_view_part(column, 1, column.n);
    if (p->columns.n > 0)
        SW_TRY(sw_bytes_append(&p->columns, sw_string_view_of(", ")));
    SW_TRY(append_quoted(&p->columns, name));
    SW_TRY(sw_bytes_append(&p->columns, sw_string_view_of(" := ")));
    if (column.at[0] == 't' && sw_column_use_of(name, p->options) == SW_COLUMN_UNKNOWN)
        return sw_bytes_append(&p->columns, sw_string_view_of("NULL"));
    return append_quoted(&p->columns, name);
}

/* ---- Rows ---- */

/* A struct in Parquet has every field that any row has, and null for those that this row lacks. */
static void drop_null_fields(json_t *value)
{
    const char *key;
    json_t *child;
    void *next;
    json_object_foreach_safe(value, next, key, child)
    {
        if (json_is_null(child))
            json_object_del(value, key);
        else
            drop_null_fields(child);
    }
    for (size_t i = 0; i < json_array_size(value); i++)
        drop_null_fields(json_array_get(value, i));
}

static sw_status visit_record(const parquet *p, sw_string_view text)
{
    if (text.n > SW_MAX_LINE_BYTES)
        return sw_fail(SW_ERR_FORMAT, "the record is longer than the limit of %d MiB; split it",
                       SW_MAX_LINE_MIB);
    json_error_t error;
    json_t *record, *field;
    sw_budget_start();
    SW_TRY(sw_json_parse(text, &record, &error));
    if (!record)
        return sw_fail(SW_ERR_FORMAT, "the record cannot be read: %s", error.text);
    const char *key;
    json_object_foreach (record, key, field)
        drop_null_fields(field);
    sw_status status = p->visit(p->state, record, false);
    json_decref(record);
    return status;
}

static void show_progress(parquet *p)
{
    double share = p->n_visited < p->n_rows ? (double)p->n_visited / (double)p->n_rows : 1;
    int64_t done = p->bytes_before + (int64_t)(share * (double)p->file.bytes);
    if (share == 1 || done - p->meter->done_bytes >= SW_RUN_BYTES) {
        p->meter->done_bytes = done;
        sw_meter_show(p->meter);
    }
}

static sw_status visit_row(void *state, sw_string_view text)
{
    parquet *p = state;
    p->n_visited++;
    show_progress(p);
    sw_status status = visit_record(p, text);
    p->failed_in_row = status != SW_OK;
    return status;
}

/* DuckDB's limit does not cover the elements of lists, of which a few bytes of the file can stand for
 * millions. It holds those of 2,048 rows at once, which are taken to have up to four times their share of a
 * group's. */
static sw_status check_lists(const parquet *p)
{
    enum { ELEMENT_BYTES = 48 };
    char query[384];
    snprintf(
        query, sizeof query,
        "SELECT coalesce(least(max(n), 1e15), 0)::BIGINT::VARCHAR FROM (SELECT sum(greatest(num_values - "
        "row_group_num_rows, 0) * least(1, 4 * 2048 / greatest(row_group_num_rows, 1))) AS n "
        "FROM parquet_metadata('%s') GROUP BY row_group_id)",
        p->name);
    int64_t n_elements = 0;
    SW_TRY(sw_database_query(&p->database, query, take_count, &n_elements));
    return sw_budget_take((size_t)n_elements * ELEMENT_BYTES, "a row group with such long lists");
}

static sw_status read_rows(parquet *p)
{
    char query[256];
    SW_TRY(check_lists(p));
    snprintf(query, sizeof query, "SELECT count(*)::VARCHAR FROM read_parquet('%s')", p->name);
    SW_TRY(sw_database_query(&p->database, query, take_count, &p->n_rows));
    snprintf(query, sizeof query,
             "SELECT if(contains(column_type, 'BLOB'), 't', 'f') || column_name "
             "FROM (DESCRIBE FROM read_parquet('%s'))",
             p->name);
    SW_TRY(sw_database_query(&p->database, query, select_column, p));

    char *rows_query;
    if (asprintf(&rows_query,
                 "SELECT to_json(struct_pack(%s)) FROM read_parquet('%s', binary_as_string = true)",
                 p->columns.at, p->name) < 0)
        return sw_fail_memory("a query");
    sw_status status = sw_database_query(&p->database, rows_query, visit_row, p);
    free(rows_query);
    SW_TRY(status);
    if (p->n_visited != p->n_rows)
        return sw_fail(SW_ERR_FORMAT, "it gave %" PRId64 " of its %" PRId64 " rows", p->n_visited, p->n_rows);
    if (p->n_rows == 0)
        show_progress(p);
    return SW_OK;
}

/* ---- The file ---- */

static sw_status check_ends(const sw_file *file)
{
    char first[4] = "", last[4] = "";
    if (file->bytes >= 8) {
        SW_TRY(sw_file_read(file, 0, sizeof first, first));
        SW_TRY(sw_file_read(file, file->bytes - 4, sizeof last, last));
    }
    if (memcmp(first, "PAR1", 4) != 0)
        return sw_fail(SW_ERR_FORMAT, "'%s' is not a Parquet file, or is an encrypted one", file->path);
    if (memcmp(last, "PAR1", 4) != 0)
        return sw_fail(SW_ERR_FORMAT, "'%s' is a Parquet file that is cut short; copy or write it again",
                       file->path);
    return SW_OK;
}

static sw_status read_file(parquet *p, const char *path)
{
    SW_TRY(sw_file_open(&p->file, path));
    SW_TRY(check_ends(&p->file));
    /* DuckDB would take a path for a pattern, an address, or the values of columns. */
    snprintf(p->name, sizeof p->name, "/proc/self/fd/%d", p->file.descriptor);
    sw_status status = sw_database_open(&p->database);
    if (status == SW_OK)
        status = read_rows(p);
    if (p->failed_in_row)
        return sw_fail(status, "'%s', row %" PRId64 ": %s", path, p->n_visited, sw_last_error());
    return status == SW_OK ? SW_OK : sw_fail(status, "cannot read '%s': %s", path, sw_last_error());
}

sw_status sw_parquet_records_visit(const char *path, const sw_read_options *options, sw_meter *meter,
                                   sw_record_visitor *visit, void *state)
{
    parquet p = {.options = options,
                 .meter = meter,
                 .bytes_before = meter->done_bytes,
                 .visit = visit,
                 .state = state};
    sw_status status = read_file(&p, path);
    sw_database_close(&p.database);
    sw_file_close(&p.file);
    free(p.columns.at);
    return status;
}
