#include "formats/files/rows.h"

#include "base/error.h"
#include "formats/files/columns.h"
#include "formats/source.h"

#include <stdlib.h>

static int is_never_space(unsigned char byte)
{
    (void)byte;
    return 0;
}

static int is_space(unsigned char byte)
{
    return byte == ' ';
}

void sw_rows_open(sw_rows *rows, sw_dialect dialect)
{
    enum { NOT_IN_UTF8 = 0xff };
    *rows = (sw_rows){.dialect = dialect, .first_line = 1, .line = 1};
    csv_init(&rows->parser, CSV_STRICT | CSV_STRICT_FINI);
    csv_set_realloc_func(&rows->parser, sw_resize_in_place);
    csv_set_delim(&rows->parser, (unsigned char)dialect.delimiter);
    csv_set_quote(&rows->parser, dialect.no_quoting ? NOT_IN_UTF8 : '"');
    csv_set_space_func(&rows->parser, dialect.padding == SW_PADDING_ALL ? is_space : is_never_space);
}

void sw_rows_close(sw_rows *rows)
{
    csv_free(&rows->parser);
    free(rows->text.at);
    free(rows->ends.at);
}

sw_string_view sw_rows_cell(const sw_rows *rows, size_t column)
{
    if (column >= rows->ends.n)
        return sw_string_view_of("");
    return sw_string_view_part(SW_STRING_VIEW(rows->text), column ? rows->ends.at[column - 1] : 0,
                               rows->ends.at[column]);
}

size_t sw_rows_count_filled(const sw_rows *rows, size_t first)
{
    size_t n = 0;
    for (size_t column = first; column < rows->ends.n; column++)
        n += sw_cell_trimmed(sw_rows_cell(rows, column)).n > 0;
    return n;
}

/* ---- Parsing ---- */

static void end_cell(void *cell, size_t n, void *state)
{
    sw_rows *rows = state;
    if (rows->out_of_memory || rows->ends.n > SW_MAX_COLUMNS)
        return;
    sw_status status = sw_bytes_append(&rows->text, (sw_string_view){n ? cell : "", n});
    if (status == SW_OK && !SW_PUSH(rows->ends, rows->text.n))
        status = sw_fail_memory("a table's row");
    rows->out_of_memory = status != SW_OK;
}

static void end_row(int last_byte, void *state)
{
    (void)last_byte;
    ((sw_rows *)state)->whole = true;
}

static void start_row(sw_rows *rows)
{
    rows->text.n = rows->ends.n = rows->row_bytes = 0;
    rows->whole = false;
    sw_budget_start();
}

/* Only the strict mode notices a quote that is not closed where it should be. It also refuses a quote within
 * a cell that is not quoted, such as 5" nail, so those bytes are given to the lenient mode. */
static sw_status parse(sw_rows *rows, sw_string_view text)
{
    struct csv_parser *parser = &rows->parser;
    csv_set_blk_size(parser, csv_get_buffer_size(parser) + 1024); /* by default it grows by a constant */
    size_t done = 0;
    while ((done += csv_parse(parser, text.at + done, text.n - done, end_cell, end_row, rows)) < text.n) {
        if (csv_error(parser) != CSV_EPARSE)
            return sw_fail_memory("a table's row");
        rows->stray_quote = parser->quoted;
        if (rows->stray_quote)
            return sw_fail(SW_ERR_FORMAT,
                           "a quoted cell goes on after its closing quote; quote the whole cell, and write "
                           "each quote within it as \"\"");
        unsigned char strict = (unsigned char)csv_get_opts(parser);
        csv_set_opts(parser, 0);
        done += csv_parse(parser, text.at + done, 1, end_cell, end_row, rows);
        csv_set_opts(parser, strict);
    }
    return SW_OK;
}

/* libcsv would drop all of a cell's spaces or none, so it gets a cell at a time, less its first space. */
static sw_status parse_less_one_space(sw_rows *rows, sw_string_view text)
{
    for (size_t at = 0, end; at < text.n; at = end) {
        at += rows->after_delimiter && text.at[at] == ' ';
        end = sw_string_view_find(text, at, (sw_string_view){&rows->dialect.delimiter, 1});
        end += end < text.n;
        size_t n_cells = rows->ends.n;
        SW_TRY(parse(rows, sw_string_view_part(text, at, end)));
        rows->after_delimiter = rows->ends.n > n_cells && !rows->whole;
    }
    return SW_OK;
}

/* libcsv gets a line at a time, so that it stops at the end of a row and the lines can be counted. */
static sw_status parse_line(sw_rows *rows, sw_string_view *text)
{
    size_t n = 0;
    while (n < text->n && text->at[n] != '\n' && text->at[n] != '\r')
        n++;
    if (rows->row_bytes == 0)
        rows->first_line = rows->line;
    bool blank = n == 0 && rows->row_bytes == 0;
    if (n < text->n) {
        rows->line += !(n == 0 && rows->after_return && text->at[0] == '\n');
        n++;
    }
    rows->after_return = text->at[n - 1] == '\r';
    rows->row_bytes += blank ? 0 : n;
    sw_string_view line = sw_string_view_part(*text, 0, n);
    *text = sw_string_view_part(*text, n, text->n);
    if (rows->row_bytes > SW_MAX_LINE_BYTES)
        return sw_fail(SW_ERR_FORMAT,
                       "the row is longer than the limit of %d MiB, or has a quote that is never closed",
                       SW_MAX_LINE_MIB);
    SW_TRY(sw_budget_take(n, "the row")); /* for libcsv's buffer */
    return rows->dialect.padding == SW_PADDING_ONE ? parse_less_one_space(rows, line) : parse(rows, line);
}

static sw_status check_row(sw_rows *rows)
{
    if (rows->out_of_memory) /* end_cell() has left the message */
        return SW_ERR_MEMORY;
    if (rows->ends.n > SW_MAX_COLUMNS)
        return sw_fail(SW_ERR_FORMAT, "the row has more cells than the limit of %d", SW_MAX_COLUMNS);
    if (rows->whole && sw_rows_count_filled(rows, 0) == 0)
        start_row(rows);
    return SW_OK;
}

sw_status sw_rows_read(sw_rows *rows, sw_string_view *text, bool ended)
{
    if (rows->whole)
        start_row(rows);
    while (text->n > 0 && !rows->whole) {
        SW_TRY(parse_line(rows, text));
        SW_TRY(check_row(rows));
    }
    if (rows->whole || !ended)
        return SW_OK;
    if (csv_fini(&rows->parser, end_cell, end_row, rows) != 0)
        return sw_fail(SW_ERR_FORMAT, "a quote is never closed, or the file is cut short");
    return check_row(rows);
}
