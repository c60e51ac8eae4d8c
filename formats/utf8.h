/* UTF-8: whether bytes are valid, which characters they hold, and their normal form. */
#ifndef SW_FORMATS_UTF8_H
#define SW_FORMATS_UTF8_H

#include "formats/bytes.h"

typedef enum sw_utf8_validity { SW_UTF8_WHOLE, SW_UTF8_CUT_SHORT, SW_UTF8_INVALID } sw_utf8_validity;

/* Judges the first character of a text that is not empty. `length` counts the bytes that could belong to it,
 * at least one. */
sw_utf8_validity sw_utf8_judge(sw_string_view text, size_t *length);

/* The length of the longest start of `text` that is valid. */
size_t sw_utf8_valid_bytes(sw_string_view text);

/* Of valid text: the length of the character that starts with `lead`. */
static inline size_t sw_utf8_length(char lead)
{
    unsigned char byte = (unsigned char)lead;
    return 1U + (byte >= 0xc0) + (byte >= 0xe0) + (byte >= 0xf0);
}

static inline bool sw_utf8_continues(char byte)
{
    return ((unsigned char)byte & 0xc0) == 0x80;
}

/* The bytes at either end of a text for whose characters `test` holds. */
typedef bool sw_character_test(int32_t code);
size_t sw_utf8_leading(sw_string_view text, sw_character_test *test);
size_t sw_utf8_trailing(sw_string_view text, sw_character_test *test);

/* Unicode's White_Space. */
bool sw_is_white_space(int32_t code);

/* Appends the NFC form of valid text. */
sw_status sw_utf8_append_nfc(sw_bytes *bytes, sw_string_view text);

#endif
