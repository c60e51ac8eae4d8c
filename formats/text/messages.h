/* Brings messages and tools, as datasets store them, into the form that chat templates expect. */
#ifndef SW_FORMATS_TEXT_MESSAGES_H
#define SW_FORMATS_TEXT_MESSAGES_H

#include "formats/json.h"

/* Appends a message of plain text to a list. */
sw_status sw_messages_add(json_t *messages, const char *role, sw_string_view content);

/* Appends the messages of the record's field `name`, each with a known `role` in lower case, a `content` of
 * text, and a `weight` of 0 or 1 if it has any kind of mask. It changes and shares those in `given`. */
sw_status sw_messages_add_list(json_t *messages, json_t *given, const char *name);

/* Arrow gives each object of a column all the keys that any has, with null for those that it lacked. This
 * says whether a list of messages shows that, as it does after the `datasets` library has saved it as JSON.
 */
bool sw_messages_have_arrow_nulls(const json_t *given);

/* Removes the keys whose value is null, at any depth. The second is for the schemas of tools, and keeps a
 * null where it is data, as in `"default": null`. */
void sw_remove_nulls(json_t *value);
void sw_remove_schema_nulls(json_t *value);

/* Gives a copy of the messages in which tool calls' arguments that are strings of JSON have been parsed, or
 * NULL if there are none. */
sw_status sw_messages_parse_arguments(const json_t *messages, json_t **parsed);

#endif
