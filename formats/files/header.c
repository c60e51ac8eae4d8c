#include "formats/files/header.h"

#include "formats/files/columns.h"

#include <strings.h>

enum { MOST_TITLES = 20 };

/* The start of a file, read in one dialect. A fault ends it, and is reported when the file is read. */
typedef struct sample {
    sw_string_view text;
    bool ended;
    sw_rows rows;
} sample;

static sample open_sample(sw_string_view start, bool ended, sw_dialect dialect)
{
    sample s = {.text = start, .ended = ended};
    sw_rows_open(&s.rows, dialect);
    return s;
}

static bool next_row(sample *s)
{
    return sw_rows_read(&s->rows, &s->text, s->ended) == SW_OK && s->rows.whole;
}

/* ---- The header's row ---- */

typedef struct candidate {
    sw_table_header header;
    size_t n_known, n_filled, n_cells;
    bool makes_record;
} candidate;

static candidate judge_row(const sw_rows *rows, sw_table_header header, const sw_read_options *options)
{
    candidate c = {header, .n_filled = sw_rows_count_filled(rows, 0), .n_cells = rows->ends.n};
    for (size_t column = 0; column < c.n_cells; column++) {
        sw_column_use use = sw_column_use_of(sw_rows_cell(rows, column), options);
        c.n_known += use != SW_COLUMN_UNKNOWN;
        c.makes_record |= use == SW_COLUMN_WHOLE;
    }
    c.makes_record |= c.n_known > 1;
    return c;
}

static bool is_better(const candidate *a, const candidate *b)
{
    if (a->n_known != b->n_known)
        return a->n_known > b->n_known;
    if (a->header.n_titles == b->header.n_titles)
        return a->n_filled > b->n_filled;
    return a->n_filled > 1 && b->n_filled <= 1 && a->n_known == 0;
}

/* A cell of data may be a word such as "text". So a row with one known name is the header only if the rows
 * above it are narrower, as titles are. */
static candidate best_row(sw_string_view start, bool ended, char delimiter, const sw_read_options *options)
{
    sw_dialect dialect = {.delimiter = delimiter};
    sample s = open_sample(start, ended, dialect);
    candidate best = {.header.dialect = dialect};
    for (size_t row = 0, widest = 0; row <= MOST_TITLES && next_row(&s); row++) {
        if (best.makes_record && row == best.header.n_titles + 1)
            best.header.is_certain |= best.n_filled > 1 && s.rows.ends.n == best.n_cells;
        if (best.n_known > 0 && best.n_filled > 1)
            break;
        candidate c = judge_row(&s.rows, (sw_table_header){dialect, .n_titles = row}, options);
        if (c.n_known == 1 && widest > 1 && widest >= c.n_filled)
            c.n_known = 0;
        c.header.is_certain = c.makes_record && c.n_known == c.n_filled && (c.n_known > 1 || row == 0);
        if (is_better(&c, &best))
            best = c;
        widest = c.n_filled > widest ? c.n_filled : widest;
    }
    sw_rows_close(&s.rows);
    return best;
}

/* ---- The dialect ---- */

/* Excel's first line "sep=;" names the delimiter. Returns 0 without one. */
static char stated_delimiter(sw_string_view start)
{
    size_t at = start.n > 0 && start.at[0] == '"';
    if (start.n < at + 6 || strncasecmp(start.at + at, "sep=", 4) != 0 || !strchr("\r\n\"", start.at[at + 5]))
        return 0;
    return start.at[at + 4];
}

/* Many programs write TSV without quoting, so that a cell may be: "No," she said. */
static bool has_stray_quote(sample s)
{
    while (next_row(&s))
        continue;
    bool stray = s.rows.stray_quote;
    sw_rows_close(&s.rows);
    return stray;
}

static bool starts_with_space(sw_string_view cell)
{
    return cell.n > 0 && cell.at[0] == ' ';
}

static bool needs_quotes(sw_string_view cell, char delimiter)
{
    const char special[] = {delimiter, '"', '\r', '\n'};
    for (size_t i = 0; i < sizeof special; i++)
        if (memchr(cell.at, special[i], cell.n))
            return true;
    return false;
}

/* Whether each cell that is not quoted has a space before it where the header has one. A quote after the
 * space ends the check, since the cells from there on may have been split within the quotes. */
static bool is_padded_like(const sw_rows *row, const sw_rows *header, char delimiter)
{
    for (size_t column = 0; column < header->ends.n && column < row->ends.n; column++) {
        sw_string_view cell = sw_rows_cell(row, column);
        if (starts_with_space(cell) && sw_string_view_starts(sw_cell_trimmed(cell), sw_string_view_of("\"")))
            break;
        if (cell.n > 0 && starts_with_space(sw_rows_cell(header, column)) && !starts_with_space(cell) &&
            !needs_quotes(cell, delimiter))
            return false;
    }
    return true;
}

static sw_padding padding_of(const sw_rows *header)
{
    if (!starts_with_space(sw_rows_cell(header, 1)))
        return SW_PADDING_NONE;
    for (size_t column = 1; column < header->ends.n; column++) {
        sw_string_view cell = sw_rows_cell(header, column);
        if (cell.n > sw_cell_trimmed(cell).n + 1)
            return SW_PADDING_ALL;
    }
    return sw_string_view_ends(sw_rows_cell(header, 0), sw_string_view_of(" ")) ? SW_PADDING_ALL
                                                                                : SW_PADDING_ONE;
}

/* A space before a cell is often data, as before a completion. It is padding only if the header has it too,
 * and then every row. */
static sw_padding find_padding(sw_string_view start, bool ended, sw_table_header found)
{
    sample header = open_sample(start, ended, found.dialect), rest = open_sample(start, ended, found.dialect);
    bool padded = true;
    for (size_t row = 0; row <= found.n_titles && padded; row++)
        padded = next_row(&header) && next_row(&rest);
    sw_padding padding = padded ? padding_of(&header.rows) : SW_PADDING_NONE;
    while (padding != SW_PADDING_NONE && padded && next_row(&rest))
        padded = is_padded_like(&rest.rows, &header.rows, found.dialect.delimiter);
    sw_rows_close(&header.rows);
    sw_rows_close(&rest.rows);
    return padded ? padding : SW_PADDING_NONE;
}

sw_table_header sw_find_table_header(sw_string_view start, bool ended, char delimiter,
                                     const sw_read_options *options)
{
    char stated = stated_delimiter(start);
    if (stated)
        delimiter = stated;
    candidate best = best_row(start, ended, delimiter, options);
    for (const char *other = ",;\t|"; *other && !stated; other++) {
        candidate c = best_row(start, ended, *other, options);
        if (is_better(&c, &best))
            best = c;
    }
    sw_table_header header = best.header;
    header.n_titles += stated && header.n_titles == 0;
    header.is_certain |= stated != 0;
    if (header.dialect.delimiter == '\t')
        header.dialect.no_quoting = has_stray_quote(open_sample(start, ended, header.dialect));
    header.dialect.padding = find_padding(start, ended, header);
    return header;
}
