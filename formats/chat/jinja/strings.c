#include "formats/chat/jinja/strings.h"

#include <utf8proc.h>

/* ---- Characters ---- */

bool sw_string_is_space(int32_t code)
{
    return (code >= 0x1c && code <= 0x1f) || sw_is_white_space(code);
}

int32_t sw_string_code(sw_string_view text, size_t at)
{
    int32_t code = 0;
    utf8proc_iterate((const uint8_t *)text.at + at, (utf8proc_ssize_t)(text.n - at), &code);
    return code;
}

size_t sw_string_length(sw_jinja *j, sw_string_view text)
{
    size_t length = 0;
    sw_jinja_spend_bytes(j, text.n);
    for (size_t at = 0; at < text.n; at++)
        length += !sw_utf8_continues(text.at[at]);
    return length;
}

size_t sw_string_offset(sw_jinja *j, sw_string_view text, size_t index)
{
    size_t at = 0;
    for (; index > 0 && at < text.n; index--)
        at += sw_utf8_length(text.at[at]);
    sw_jinja_spend_bytes(j, 2 * at);
    return at;
}

/* The first or the last character of a text that is not empty. */
static sw_string_view character_at(sw_string_view text, sw_string_side side)
{
    if (side == SW_SIDE_LEFT)
        return (sw_string_view){text.at, sw_utf8_length(*text.at)};
    size_t start = text.n - 1;
    while (sw_utf8_continues(text.at[start]))
        start--;
    return sw_string_view_part(text, start, text.n);
}

/* Takes `n` bytes off one side of a text, and returns them. */
static sw_string_view take(sw_string_view *text, size_t n, sw_string_side side)
{
    text->n -= n;
    if (side == SW_SIDE_RIGHT)
        return (sw_string_view){text->at + text->n, n};
    text->at += n;
    return (sw_string_view){text->at - n, n};
}

/* ---- Finding and cutting ---- */

size_t sw_string_find(sw_jinja *j, sw_string_view text, sw_string_view wanted, sw_string_side from)
{
    if (wanted.n > text.n)
        return SIZE_MAX;
    if (from == SW_SIDE_LEFT) {
        size_t at = wanted.n ? sw_string_view_find(text, 0, wanted) : 0;
        sw_jinja_spend_bytes(j, at + 4 * wanted.n);
        return at + wanted.n <= text.n ? at : SIZE_MAX;
    }
    for (size_t at = text.n - wanted.n + 1; at-- > 0;) {
        sw_jinja_spend_bytes(j, wanted.n);
        if (sw_string_view_starts(sw_string_view_part(text, at, text.n), wanted))
            return at;
    }
    return SIZE_MAX;
}

/* Takes characters off one side for as long as their being among `characters` is `wanted`. */
static sw_string_view take_while(sw_jinja *j, sw_string_view *text, sw_term characters, bool wanted,
                                 sw_string_side side)
{
    sw_string_view rest = *text;
    while (rest.n > 0) {
        sw_string_view character = character_at(rest, side);
        sw_jinja_spend(j, 1);
        bool is_among = sw_term_is_given(characters) ? sw_string_find(j, sw_term_text(j, characters),
                                                                      character, SW_SIDE_LEFT) != SIZE_MAX
                                                     : sw_string_is_space(sw_string_code(character, 0));
        if (is_among != wanted)
            break;
        take(&rest, character.n, side);
    }
    return take(text, text->n - rest.n, side);
}

sw_string_view sw_string_strip(sw_jinja *j, sw_string_view text, sw_term characters, sw_string_side sides)
{
    if (sides & SW_SIDE_LEFT)
        take_while(j, &text, characters, true, SW_SIDE_LEFT);
    if (sides & SW_SIDE_RIGHT)
        take_while(j, &text, characters, true, SW_SIDE_RIGHT);
    return text;
}

static sw_terms split_at_space(sw_jinja *j, sw_string_view text, int64_t most, sw_string_side from)
{
    sw_terms parts = {0};
    while ((text = sw_string_strip(j, text, SW_TERM(NONE), from)).n > 0) {
        sw_string_view part = (int64_t)parts.n == most ? take(&text, text.n, from)
                                                       : take_while(j, &text, SW_TERM(NONE), false, from);
        SW_JINJA_PUSH(j, parts, sw_term_string(part));
    }
    return parts;
}

static sw_terms split_at(sw_jinja *j, sw_string_view text, sw_string_view separator, int64_t most,
                         sw_string_side from)
{
    sw_terms parts = {0};
    if (separator.n == 0)
        sw_jinja_fail(j, "a string cannot be split at an empty separator");
    for (size_t at;
         (int64_t)parts.n != most && (at = sw_string_find(j, text, separator, from)) != SIZE_MAX;) {
        size_t n = from == SW_SIDE_LEFT ? at : text.n - at - separator.n;
        SW_JINJA_PUSH(j, parts, sw_term_string(take(&text, n, from)));
        take(&text, separator.n, from);
    }
    SW_JINJA_PUSH(j, parts, sw_term_string(text));
    return parts;
}

sw_terms sw_string_split(sw_jinja *j, sw_string_view text, sw_term separator, int64_t most,
                         sw_string_side from)
{
    sw_terms parts = sw_term_is_given(separator) ? split_at(j, text, sw_term_text(j, separator), most, from)
                                                 : split_at_space(j, text, most, from);
    for (size_t i = 0; from == SW_SIDE_RIGHT && i < parts.n / 2; i++) {
        sw_term first = parts.at[i];
        parts.at[i] = parts.at[parts.n - 1 - i];
        parts.at[parts.n - 1 - i] = first;
    }
    return parts;
}

sw_terms sw_string_lines(sw_jinja *j, sw_string_view text)
{
    sw_term breaks = sw_term_string(sw_string_view_of("\n\r\v\f\x1c\x1d\x1e\xc2\x85\u2028\u2029"));
    sw_terms lines = {0};
    while (text.n > 0) {
        SW_JINJA_PUSH(j, lines, sw_term_string(take_while(j, &text, breaks, false, SW_SIDE_LEFT)));
        if (text.n > 0)
            take(&text, sw_string_view_starts(text, sw_string_view_of("\r\n")) ? 2 : sw_utf8_length(*text.at),
                 SW_SIDE_LEFT);
    }
    return lines;
}

sw_string_view sw_string_replace(sw_jinja *j, sw_string_view text, sw_string_view from, sw_string_view to,
                                 int64_t most)
{
    sw_bytes out = {0};
    int64_t n = 0;
    for (size_t at; n != most && (at = sw_string_find(j, text, from, SW_SIDE_LEFT)) != SIZE_MAX;) {
        n++;
        sw_jinja_write(j, &out, take(&text, at, SW_SIDE_LEFT));
        sw_jinja_write(j, &out, to);
        take(&text, from.n, SW_SIDE_LEFT);
        if (text.n == 0 && from.n == 0)
            break;
        if (from.n == 0) /* an empty string occurs before each character, and at the end */
            sw_jinja_write(j, &out, take(&text, sw_utf8_length(*text.at), SW_SIDE_LEFT));
    }
    if (n == 0)
        return text;
    sw_jinja_write(j, &out, text);
    return SW_STRING_VIEW(out);
}

/* ---- Letter case ---- */

/* utf8proc maps one character to one. Python's result is longer for a few, or depends on their neighbours. */
static bool has_special_case(int32_t code, bool raises)
{
    enum { CAPITAL_DOTTED_I = 0x130, CAPITAL_SIGMA = 0x3a3 };
    int32_t folded[4];
    if (!raises)
        return code == CAPITAL_DOTTED_I || code == CAPITAL_SIGMA;
    return code != CAPITAL_DOTTED_I &&
           utf8proc_decompose_char(code, folded, SW_COUNT(folded), UTF8PROC_CASEFOLD, NULL) > 1;
}

static bool starts_word(int32_t before, sw_letter_case to)
{
    if (to == SW_CASE_TITLE_FILTER)
        return sw_string_is_space(before) || (before > 0 && before < 0x80 && strchr("-({[<", before));
    utf8proc_category_t category = utf8proc_category(before);
    return to == SW_CASE_TITLE_METHOD && (category < UTF8PROC_CATEGORY_LU || category > UTF8PROC_CATEGORY_LT);
}

sw_string_view sw_string_change_case(sw_jinja *j, sw_string_view text, sw_letter_case to)
{
    enum { SHARP_S = 0xdf };
    sw_bytes out = {0};
    int32_t before = 0;
    for (size_t at = 0; at < text.n; at += sw_utf8_length(text.at[at])) {
        int32_t code = sw_string_code(text, at);
        bool raises = to == SW_CASE_UPPER || (to != SW_CASE_LOWER && (at == 0 || starts_word(before, to)));
        bool is_title = to == SW_CASE_CAPITALIZE || to == SW_CASE_TITLE_METHOD;
        if (raises && code == SHARP_S)
            sw_jinja_write(j, &out, sw_string_view_of(is_title ? "Ss" : "SS"));
        else if (has_special_case(code, raises))
            sw_jinja_refuse(j, "changing the case of U+%04X", (unsigned)code);
        else if (raises)
            sw_jinja_write_character(j, &out, is_title ? utf8proc_totitle(code) : utf8proc_toupper(code));
        else
            sw_jinja_write_character(j, &out, utf8proc_tolower(code));
        before = code;
    }
    return SW_STRING_VIEW(out);
}

/* ---- Formatting ---- */

/* Writes the format up to the next of some `signs`, and returns that, or 0 at the end. A doubled sign stands
 * for itself. */
static char write_until_field(sw_jinja *j, sw_bytes *out, sw_string_view *format, const char *signs)
{
    for (;;) {
        sw_jinja_write(j, out,
                       take_while(j, format, sw_term_string(sw_string_view_of(signs)), false, SW_SIDE_LEFT));
        if (format->n == 0)
            return 0;
        char sign = *take(format, 1, SW_SIDE_LEFT).at;
        if (format->n == 0 || *format->at != sign)
            return sign;
        sw_jinja_write(j, out, take(format, 1, SW_SIDE_LEFT));
    }
}

sw_string_view sw_string_interpolate(sw_jinja *j, sw_string_view format, sw_items values)
{
    sw_bytes out = {0};
    size_t n = 0;
    while (write_until_field(j, &out, &format, "%")) {
        if (format.n == 0 || n == values.n)
            sw_jinja_fail(j, "a format has a field without a value");
        sw_string_view letter = take(&format, sw_utf8_length(*format.at), SW_SIDE_LEFT);
        sw_term value = values.at[n++];
        if (!sw_string_view_is(letter, "s") && !(sw_string_view_is(letter, "d") && value.kind == SW_TERM_INT))
            sw_jinja_refuse(j, "the format '%%%.*s' for %s", SW_QUOTED(letter), sw_term_describe(value));
        sw_jinja_write(j, &out, sw_term_str(j, value));
    }
    if (n < values.n)
        sw_jinja_fail(j, "a format has more values than fields");
    return SW_STRING_VIEW(out);
}

sw_string_view sw_string_format(sw_jinja *j, sw_string_view format, sw_items values, const sw_table *named)
{
    sw_bytes out = {0};
    size_t n = 0;
    for (char sign; (sign = write_until_field(j, &out, &format, "{}"));) {
        size_t end = sw_string_find(j, format, sw_string_view_of("}"), SW_SIDE_LEFT);
        if (sign != '{' || end == SIZE_MAX)
            sw_jinja_fail(j, "a format has a brace without its partner");
        sw_string_view field = take(&format, end, SW_SIDE_LEFT);
        take(&format, 1, SW_SIDE_LEFT);
        size_t index = field.n == 0 ? n++ : (size_t)(*field.at - '0');
        bool is_numbered = field.n <= 1 && index < values.n && (field.n == 0 || index <= 9);
        const sw_term *value =
            is_numbered ? &values.at[index] : sw_table_find(j, named, sw_term_string(field));
        if (!value)
            sw_jinja_refuse(j, "the format '{%.*s}' with these values", SW_QUOTED(field));
        sw_jinja_write(j, &out, sw_term_str(j, *value));
    }
    return SW_STRING_VIEW(out);
}
