/* The objects of a JSON Lines file or of a JSON array, one at a time. */
#ifndef SW_FORMATS_TEXT_RECORDS_H
#define SW_FORMATS_TEXT_RECORDS_H

#include "formats/files/source.h"
#include "formats/json.h"

enum { SW_MAX_RECORD_NESTING = 128 };

/* It may change the record. */
typedef sw_status sw_record_visitor(void *state, json_t *record);

/* Every failure, the visitor's included, names the file and the line. With `by_line`, a record ends with its
 * line, unless it is in an array or its opening brace stands alone, as it does when indented. */
sw_status sw_records_visit(sw_source *source, bool by_line, sw_record_visitor *visit, void *state);

#endif
