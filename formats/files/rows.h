/* Splits the text of a CSV or TSV file into rows of cells, with libcsv. */
#ifndef SW_FORMATS_FILES_ROWS_H
#define SW_FORMATS_FILES_ROWS_H

#include "formats/bytes.h"

#include <csv.h>

enum { SW_MAX_COLUMNS = 16384 }; /* as in Excel */

/* Which spaces are not part of a cell: none, one after each delimiter, or all those around it. */
typedef enum sw_padding { SW_PADDING_NONE, SW_PADDING_ONE, SW_PADDING_ALL } sw_padding;

typedef struct sw_dialect {
    char delimiter;
    bool no_quoting; /* quotes are ordinary characters */
    sw_padding padding;
} sw_dialect;

typedef struct sw_rows {
    sw_bytes text;        /* the latest row's cells, end to end */
    SW_LIST(size_t) ends; /* of each cell in `text` */
    int64_t first_line;   /* of that row, from 1 */
    bool whole;           /* the row is complete; the next call starts another */
    bool stray_quote;     /* the failure was a quoted cell that goes on after its closing quote */

    sw_dialect dialect;
    struct csv_parser parser;
    int64_t line;
    size_t row_bytes;
    bool after_return, after_delimiter, out_of_memory;
} sw_rows;

void sw_rows_open(sw_rows *rows, sw_dialect dialect);
void sw_rows_close(sw_rows *rows);

/* Takes text from the front of `text`, up to the end of a row, and then sets `whole`. Rows without text are
 * passed over. `ended` says that no more text follows. A failure's message names neither file nor line. */
sw_status sw_rows_read(sw_rows *rows, sw_string_view *text, bool ended);

/* Returns an empty cell beyond the row's end. */
sw_string_view sw_rows_cell(const sw_rows *rows, size_t column);

/* Counts the cells that hold more than white space, from the column `first` on. */
size_t sw_rows_count_filled(const sw_rows *rows, size_t first);

#endif
