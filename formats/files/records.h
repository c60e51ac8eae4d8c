/* The records of a file in any format, one at a time, as JSON objects. */
#ifndef SW_FORMATS_FILES_RECORDS_H
#define SW_FORMATS_FILES_RECORDS_H

#include "formats/files/kind.h"
#include "formats/json.h"
#include "formats/meter.h"

enum { SW_MAX_RECORD_NESTING = 128 };

/* The visitor may change the record. Integers are JSON integers, and NaN is null.
 *
 * `from_table` is true for CSV and TSV. Then every value is a string, "" for an empty cell, and
 * sw_json_parse() reads a cell that holds JSON. The keys are the header's names, trimmed and in lower case,
 * except that one of the options' `names` is spelt as it is there. */
typedef sw_status sw_record_visitor(void *state, json_t *record, bool from_table);

/* Stops at the first failure and returns its status. Every message, the visitor's included, names the file
 * and the line or row. `meter` counts the file's bytes. `options` may be NULL. */
sw_status sw_records_visit(const char *path, sw_data_kind kind, const sw_read_options *options,
                           sw_meter *meter, sw_record_visitor *visit, void *state);

#endif
