/* The reader of each format of records. sw_records_visit() chooses among them and states their contract. */
#ifndef SW_FORMATS_FILES_READERS_H
#define SW_FORMATS_FILES_READERS_H

#include "formats/files/records.h"
#include "formats/source.h"

/* With `by_line`, a record ends with its line, unless it is in an array or its opening brace stands alone, as
 * it does when indented. */
sw_status sw_json_records_visit(sw_source *source, bool by_line, sw_record_visitor *visit, void *state);

/* `delimiter` is the one that the file's name suggests. The header may show another. */
sw_status sw_table_records_visit(sw_source *source, char delimiter, const sw_read_options *options,
                                 sw_record_visitor *visit, void *state);

sw_status sw_parquet_records_visit(const char *path, const sw_read_options *options, sw_meter *meter,
                                   sw_record_visitor *visit, void *state);

#endif
