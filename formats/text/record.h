/* Reads a record of any known shape as a document, a prompt with its completion, or a conversation. */
#ifndef SW_FORMATS_TEXT_RECORD_H
#define SW_FORMATS_TEXT_RECORD_H

#include "formats/text/fields.h"

/* The caller sets the first group. Reading a record adds to the second. */
typedef struct sw_record_reader {
    const sw_fields *fields;
    bool has_template; /* without one, an instruction is a prompt and its answer a completion */
    bool from_table;   /* every value is a string */

    sw_unused unused;
    bool has_met_record, has_met_name[SW_FIRST_OPTIONAL_FIELD]; /* of the names that the user gave */
} sw_record_reader;

typedef struct sw_record {
    enum { SW_RECORD_DOCUMENT, SW_RECORD_COMPLETION, SW_RECORD_CONVERSATION } kind;

    sw_bytes text;       /* a document, or a prompt and its completion joined */
    size_t prompt_bytes; /* among those */

    json_t *messages, *tools, *kwargs; /* as in sw_conversation; the last two belong to the JSON object */
    size_t first_learnt;
} sw_record;

/* It changes `object`, which must outlive the record. Free the record whatever the result. */
sw_status sw_record_read(sw_record_reader *reader, json_t *object, sw_record *record);
void sw_record_free(sw_record *record);

/* After the last record: fails if no record had a name that the user gave for a text or an answer. */
sw_status sw_record_reader_check_names(const sw_record_reader *reader);

#endif
