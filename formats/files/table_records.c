/* The rows of a CSV or TSV file as records. */
#include "base/error.h"
#include "base/numbers.h"
#include "formats/files/columns.h"
#include "formats/files/header.h"
#include "formats/files/readers.h"

#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>

typedef struct table {
    sw_source *source;
    sw_string_view unread; /* the rest of the source's text */
    const sw_read_options *options;
    sw_rows rows;
    json_t *keys;          /* an array with a string for each column up to the last that has a name */
    size_t n_needed;       /* a row may end after so many cells, as the rest are unknown or optional */
    SW_LIST(size_t) known; /* the columns that mean something */
} table;

static sw_status with_line(const table *t, sw_status status)
{
    if (status == SW_OK)
        return SW_OK;
    return sw_fail(status, "'%s', line %" PRId64 ": %s", t->source->file.path, t->rows.first_line,
                   sw_last_error());
}

/* After the last row, `rows.whole` is false. */
static sw_status next_row(table *t)
{
    for (;;) {
        SW_TRY(with_line(t, sw_rows_read(&t->rows, &t->unread, t->source->ended)));
        if (t->rows.whole) /* its cells are copied, at most twice at a time */
            return with_line(t, sw_budget_take(2 * t->rows.text.n, "the row"));
        if (t->source->ended)
            return SW_OK;
        sw_bytes_drop_front(&t->source->text, t->source->text.n);
        SW_TRY(sw_source_read(t->source));
        t->unread = SW_STRING_VIEW(t->source->text);
    }
}

/* ---- The header ---- */

/* Returns NULL without memory. */
static json_t *key_of(const table *t, size_t column)
{
    sw_bytes key = {0};
    sw_status status = sw_column_append_key(&key, sw_rows_cell(&t->rows, column), t->options);
    json_t *string = status == SW_OK ? json_stringn(key.n ? key.at : "", key.n) : NULL;
    free(key.at);
    return string;
}

static sw_status refuse_repeated_key(const table *t, size_t column)
{
    const json_t *key = json_array_get(t->keys, column);
    SW_EACH (earlier, t->known)
        if (json_equal(key, json_array_get(t->keys, *earlier)))
            return sw_fail(SW_ERR_FORMAT, "the columns %zu and %zu are both named %s; rename one",
                           *earlier + 1, column + 1, sw_json_quote(key).text);
    return SW_OK;
}

static sw_status read_header(table *t)
{
    size_t n = t->rows.ends.n;
    while (n > 0 && sw_cell_trimmed(sw_rows_cell(&t->rows, n - 1)).n == 0)
        n--;
    t->n_needed = n < 2 ? n : 2; /* a lone cell is a note, or a part of a broken row */
    for (size_t column = 0; column < n; column++) {
        if (json_array_append_new(t->keys, key_of(t, column)) != 0)
            return sw_fail_memory("a table's header");
        sw_column_use use = sw_column_use_of(sw_rows_cell(&t->rows, column), t->options);
        if (use == SW_COLUMN_UNKNOWN)
            continue;
        SW_TRY(refuse_repeated_key(t, column));
        if (!SW_PUSH(t->known, column))
            return sw_fail_memory("a table's header");
        if (use > SW_COLUMN_OPTIONAL && column >= t->n_needed)
            t->n_needed = column + 1;
    }
    return SW_OK;
}

/* Files that were joined, and long printouts, have the header again. With one column it could be data. */
static bool repeats_header(const table *t)
{
    bool same = json_array_size(t->keys) > 1;
    for (size_t column = 0; same && column < json_array_size(t->keys); column++) {
        json_t *key = key_of(t, column);
        same = json_equal(key, json_array_get(t->keys, column));
        json_decref(key);
    }
    return same;
}

/* ---- Records ---- */

static sw_status check_width(const table *t)
{
    size_t n_cells = t->rows.ends.n, n_columns = json_array_size(t->keys);
    if (sw_rows_count_filled(&t->rows, n_columns) > 0)
        return sw_fail(SW_ERR_FORMAT,
                       "the row has %zu cells, but the header names %zu; put a cell that holds the delimiter "
                       "in double quotes",
                       n_cells, n_columns);
    if (n_cells < t->n_needed)
        return sw_fail(
            SW_ERR_FORMAT,
            "the row has %zu of the header's %zu cells, so it lacks %s; put a cell that holds a line "
            "break in double quotes, and remove notes that are not rows",
            n_cells, n_columns, sw_json_quote(json_array_get(t->keys, t->n_needed - 1)).text);
    return SW_OK;
}

/* A column without a name, such as the index that pandas writes, is left out. */
static sw_status fill_record(const table *t, json_t *record)
{
    for (size_t column = 0; column < json_array_size(t->keys) && column < t->rows.ends.n; column++) {
        const char *key = json_string_value(json_array_get(t->keys, column));
        sw_string_view cell = sw_rows_cell(&t->rows, column);
        if (*key && json_object_set_new_nocheck(record, key, json_stringn_nocheck(cell.at, cell.n)) != 0)
            return sw_fail_memory("a table's row");
    }
    return SW_OK;
}

static bool is_total_label(sw_string_view cell)
{
    static const char *const labels[] = {"total", "totals", "grand total", "sum"};
    cell.n -= sw_string_view_ends(cell, sw_string_view_of(":"));
    for (size_t i = 0; i < SW_COUNT(labels); i++)
        if (cell.n == strlen(labels[i]) && strncasecmp(cell.at, labels[i], cell.n) == 0)
            return true;
    return false;
}

/* A row of units or of totals has nothing in the known columns, except perhaps its label in the first. */
static bool has_nothing_to_learn(const table *t)
{
    SW_EACH (column, t->known) {
        sw_string_view cell = sw_cell_trimmed(sw_rows_cell(&t->rows, *column));
        if (cell.n > 0 && !(*column == 0 && t->known.n > 1 && is_total_label(cell)))
            return false;
    }
    return t->known.n > 0;
}

static sw_status visit_row(const table *t, sw_record_visitor *visit, void *state)
{
    SW_TRY(check_width(t));
    if (has_nothing_to_learn(t))
        return SW_OK;
    json_t *record = json_object();
    sw_status status = record ? fill_record(t, record) : sw_fail_memory("a table's row");
    if (status == SW_OK)
        status = visit(state, record, true);
    json_decref(record);
    return status;
}

static sw_status visit_rows(table *t, size_t n_titles, sw_record_visitor *visit, void *state)
{
    for (size_t row = 0;; row++) {
        SW_TRY(next_row(t));
        if (!t->rows.whole)
            return SW_OK;
        if (row == n_titles)
            SW_TRY(with_line(t, read_header(t)));
        else if (row > n_titles && !repeats_header(t))
            SW_TRY(with_line(t, visit_row(t, visit, state)));
    }
}

sw_status sw_table_records_visit(sw_source *source, char delimiter, const sw_read_options *options,
                                 sw_record_visitor *visit, void *state)
{
    if (sw_string_view_starts(SW_STRING_VIEW(source->text), sw_string_view_of("```")))
        return sw_fail(SW_ERR_FORMAT, "'%s', line 1: remove the Markdown fence around the table",
                       source->file.path);
    table t = {source, SW_STRING_VIEW(source->text), options, .keys = json_array()};
    sw_table_header header = sw_find_table_header(t.unread, source->ended, delimiter, options);
    sw_rows_open(&t.rows, header.dialect);
    sw_status status = visit_rows(&t, header.n_titles, visit, state);
    sw_rows_close(&t.rows);
    json_decref(t.keys);
    free(t.known.at);
    return status;
}
