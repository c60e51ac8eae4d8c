/* Decides what a data file holds. */
#ifndef SW_FORMATS_FILES_KIND_H
#define SW_FORMATS_FILES_KIND_H

#include <shardweave/status.h>

typedef enum sw_data_kind {
    SW_DATA_TOKENS,
    SW_DATA_TEXT,
    SW_DATA_JSON_LINES, /* this and those after it hold records */
    SW_DATA_JSON,
    SW_DATA_CSV,
    SW_DATA_TSV,
    SW_DATA_PARQUET
} sw_data_kind;

/* What the user has said about the files. A zeroed one says nothing. */
typedef struct sw_read_options {
    const char *format; /* of files whose names do not say: text, jsonl, json, csv, tsv or parquet */

    /* The names that the user's files have for the usual fields, such as "question" for "prompt". They help
     * to find a table's header, and to tell records from prose. */
    const char *const *names;
    size_t n_names;
} sw_read_options;

/* The extension decides, in any letter case and before any ".gz" or ".zst". For other names, a token file or
 * a Parquet file is known by its first bytes, and the rest have `options->format`. Without that they are
 * plain text, unless they start like records: those are refused, as are known formats that cannot be read.
 * `options` may be NULL. */
sw_status sw_data_kind_of(const char *path, const sw_read_options *options, sw_data_kind *kind);

/* Returns SW_DATA_TEXT for a name that does not say. The file is not opened. */
sw_data_kind sw_data_kind_by_name(const char *path);

#endif
