/* Finds a table's header, and from it how the table is written. */
#ifndef SW_FORMATS_FILES_HEADER_H
#define SW_FORMATS_FILES_HEADER_H

#include "formats/files/kind.h"
#include "formats/files/rows.h"

typedef struct sw_table_header {
    sw_dialect dialect;
    size_t n_titles; /* the rows before it, among them Excel's "sep=;" */
    bool is_certain; /* its names and the row below it would hardly occur in prose */
} sw_table_header;

/* `start` is the start of the file's text, and all of it if `ended`. `delimiter` is the one that the file's
 * name suggests. Where no row has a known name, the header is the first that has several cells. */
sw_table_header sw_find_table_header(sw_string_view start, bool ended, char delimiter,
                                     const sw_read_options *options);

#endif
