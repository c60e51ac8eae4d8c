/* What Python does with strings, on valid UTF-8. Lengths and indices count characters. */
#ifndef SW_FORMATS_CHAT_JINJA_STRINGS_H
#define SW_FORMATS_CHAT_JINJA_STRINGS_H

#include "formats/chat/jinja/term.h"
#include "formats/utf8.h"

typedef enum sw_string_side { SW_SIDE_LEFT = 1, SW_SIDE_RIGHT = 2, SW_SIDE_BOTH = 3 } sw_string_side;

typedef enum sw_letter_case {
    SW_CASE_LOWER,
    SW_CASE_UPPER,
    SW_CASE_CAPITALIZE,
    SW_CASE_TITLE_METHOD, /* Python's: a word starts after anything that is not a letter */
    SW_CASE_TITLE_FILTER, /* Jinja's: a word starts after white space, a hyphen or an opening bracket */
} sw_letter_case;

/* Python's white space, which has four more characters than Unicode's. */
bool sw_string_is_space(int32_t code);

/* The character that starts at a byte. */
int32_t sw_string_code(sw_string_view text, size_t at);

size_t sw_string_length(sw_jinja *j, sw_string_view text);

/* The byte at which a character starts; text.n if there are not so many. */
size_t sw_string_offset(sw_jinja *j, sw_string_view text, size_t index);

/* The byte at which `wanted` occurs first, or last from the right; SIZE_MAX if it does not. */
size_t sw_string_find(sw_jinja *j, sw_string_view text, sw_string_view wanted, sw_string_side from);

/* Without `characters` or `separator`, these two go by white space. A negative `most` is no limit. */
sw_string_view sw_string_strip(sw_jinja *j, sw_string_view text, sw_term characters, sw_string_side sides);
sw_terms sw_string_split(sw_jinja *j, sw_string_view text, sw_term separator, int64_t most,
                         sw_string_side from);

sw_terms sw_string_lines(sw_jinja *j, sw_string_view text);
sw_string_view sw_string_replace(sw_jinja *j, sw_string_view text, sw_string_view from, sw_string_view to,
                                 int64_t most);
sw_string_view sw_string_change_case(sw_jinja *j, sw_string_view text, sw_letter_case to);

/* Python's `format % values`, and format.format(...), each with plain fields only. */
sw_string_view sw_string_interpolate(sw_jinja *j, sw_string_view format, sw_items values);
sw_string_view sw_string_format(sw_jinja *j, sw_string_view format, sw_items values, const sw_table *named);

#endif
