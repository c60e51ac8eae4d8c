/* JSON files as people save them, on top of Jansson. */
#ifndef SW_FORMATS_JSON_H
#define SW_FORMATS_JSON_H

#include "formats/bytes.h"

#include <jansson.h>

/* Reads a file that holds one object, in UTF-8, or in UTF-16 or UTF-32 with a byte-order mark. A key given
 * twice is refused. */
sw_status sw_json_load(const char *path, json_t **object);

/* Parses any value as Python writes it, or gives NULL and sets `error`; it fails only for lack of memory. NaN
 * and Infinity become null, and an integer of more than 64 bits becomes a real, but they are refused within
 * "tools", "tool_calls" and "chat_template_kwargs". Strings may hold U+0000. A key given twice is refused. */
sw_status sw_json_parse(sw_string_view text, json_t **value, json_error_t *error);

/* NULL if the field is absent or null. */
const json_t *sw_json_field(const json_t *object, const char *field);

/* A string's bytes, with a zero after them. Any other value gives none. */
sw_string_view sw_json_text(const json_t *value);

/* As Python has it: there, and not null, false, zero or empty. */
bool sw_json_is_truthy(const json_t *value);

/* Whether the field is that string. */
bool sw_json_has(const json_t *object, const char *field, const char *text);

/* Any value as a string to free, with numbers that read back as they are; NULL without memory. */
char *sw_json_dump(const json_t *value, size_t jansson_flags);

/* A value as JSON, shortened for a message. */
typedef struct sw_json_excerpt {
    char text[72];
} sw_json_excerpt;

sw_json_excerpt sw_json_quote(const json_t *value);

/* ---- Within the memory budget ---- */

/* As json_loadb(). It fails only for lack of memory. */
sw_status sw_json_load_bytes(sw_string_view text, size_t jansson_flags, json_t **value, json_error_t *error);

/* At least the memory that a value takes, with all that it holds. */
size_t sw_json_weight(const json_t *value);

/* As json_deep_copy(), for a value that is not NULL. */
sw_status sw_json_copy(const json_t *value, json_t **copy);

/* The length of the string whose opening quote is at `at`, with both quotes. */
size_t sw_json_string_bytes(sw_string_view text, size_t at);

#endif
