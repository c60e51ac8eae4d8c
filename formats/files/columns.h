/* The names of columns that mean something for training. They tell a table's header from its other rows. */
#ifndef SW_FORMATS_FILES_COLUMNS_H
#define SW_FORMATS_FILES_COLUMNS_H

#include "formats/bytes.h"
#include "formats/files/kind.h"

typedef enum sw_column_use {
    SW_COLUMN_UNKNOWN,
    SW_COLUMN_OPTIONAL, /* it may be empty, as "system" */
    SW_COLUMN_PART,     /* it makes a record together with others, as "prompt" */
    SW_COLUMN_WHOLE     /* it can be a record by itself, as "text" */
} sw_column_use;

/* Letter case and the white space around `name` do not count. `options` may be NULL. */
sw_column_use sw_column_use_of(sw_string_view name, const sw_read_options *options);

/* Appends the key that the column has in records. */
sw_status sw_column_append_key(sw_bytes *key, sw_string_view name, const sw_read_options *options);

/* Drops the white space around a cell, and the byte-order mark that joined files leave before one. */
sw_string_view sw_cell_trimmed(sw_string_view cell);

#endif
