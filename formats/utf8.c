#include "formats/utf8.h"

#include "base/error.h"

#include <stdlib.h>
#include <utf8proc.h>

/* ---- Validity ---- */

sw_utf8_validity sw_utf8_judge(sw_string_view text, size_t *length)
{
    const unsigned char *byte = (const unsigned char *)text.at;
    *length = 1;
    if (byte[0] < 0x80)
        return SW_UTF8_WHOLE;
    if (byte[0] < 0xc2 || byte[0] > 0xf4)
        return SW_UTF8_INVALID;

    /* The second byte's range rules out overlong forms, surrogates and what lies beyond U+10FFFF. */
    unsigned low = 0x80, high = 0xbf;
    if (byte[0] == 0xe0 || byte[0] == 0xf0)
        low = byte[0] == 0xe0 ? 0xa0 : 0x90;
    if (byte[0] == 0xed || byte[0] == 0xf4)
        high = byte[0] == 0xed ? 0x9f : 0x8f;
    for (size_t whole = sw_utf8_length(text.at[0]); *length < whole; ++*length, low = 0x80, high = 0xbf) {
        if (*length == text.n)
            return SW_UTF8_CUT_SHORT;
        if (byte[*length] < low || byte[*length] > high)
            return SW_UTF8_INVALID;
    }
    return SW_UTF8_WHOLE;
}

size_t sw_utf8_valid_bytes(sw_string_view text)
{
    size_t done = 0;
    for (size_t length; done < text.n; done += length) {
        length = 1;
        if ((unsigned char)text.at[done] >= 0x80 &&
            sw_utf8_judge(sw_string_view_part(text, done, text.n), &length) != SW_UTF8_WHOLE)
            break;
    }
    return done;
}

/* ---- Classes ---- */

/* Negative if no character starts there. */
static int32_t code_at(sw_string_view text, size_t at)
{
    int32_t code = -1;
    utf8proc_iterate((const uint8_t *)text.at + at, (utf8proc_ssize_t)(text.n - at), &code);
    return code;
}

size_t sw_utf8_leading(sw_string_view text, sw_character_test *test)
{
    size_t n = 0;
    for (int32_t code; n < text.n && (code = code_at(text, n)) >= 0 && test(code);)
        n += sw_utf8_length(text.at[n]);
    return n;
}

size_t sw_utf8_trailing(sw_string_view text, sw_character_test *test)
{
    size_t end = text.n;
    while (end > 0) {
        size_t start = end - 1;
        while (start > 0 && sw_utf8_continues(text.at[start]))
            start--;
        int32_t code = code_at(text, start);
        if (code < 0 || !test(code))
            break;
        end = start;
    }
    return text.n - end;
}

bool sw_is_white_space(int32_t code)
{
    utf8proc_category_t category = utf8proc_category(code);
    return (code >= '\t' && code <= '\r') || code == 0x85 || category == UTF8PROC_CATEGORY_ZS ||
           category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
}

/* ---- Normalisation ---- */

typedef SW_LIST(int32_t) code_list;

static int combining_class(int32_t code)
{
    return utf8proc_get_property(code)->combining_class;
}

/* A stable counting sort. utf8proc's own ordering takes quadratic time on a long run of marks. */
static sw_status sort_marks(int32_t *marks, size_t n)
{
    size_t place[257] = {0};
    SW_TRY(sw_budget_take(n * sizeof *marks, "the text"));
    int32_t *sorted = malloc(n * sizeof *sorted);
    if (!sorted)
        return sw_fail_memory("text");
    for (size_t i = 0; i < n; i++)
        place[combining_class(marks[i]) + 1]++;
    for (size_t c = 1; c < 256; c++)
        place[c] += place[c - 1];
    for (size_t i = 0; i < n; i++)
        sorted[place[combining_class(marks[i])]++] = marks[i];
    memcpy(marks, sorted, n * sizeof *marks);
    free(sorted);
    return SW_OK;
}

static sw_status decompose(sw_string_view text, code_list *codes)
{
    enum { LONGEST = 8 };
    codes->n = 0;
    for (size_t at = 0; at < text.n; at += sw_utf8_length(text.at[at])) {
        SW_TRY(SW_RESERVE(*codes, codes->n + LONGEST + 1, "the text"));
        codes->n += (size_t)utf8proc_decompose_char(code_at(text, at), codes->at + codes->n, LONGEST,
                                                    UTF8PROC_DECOMPOSE, NULL);
    }
    for (size_t begin = 0, end; begin < codes->n; begin = end + 1) {
        for (end = begin; end < codes->n && combining_class(codes->at[end]) != 0;)
            end++;
        if (end - begin > 1)
            SW_TRY(sort_marks(codes->at + begin, end - begin));
    }
    return SW_OK;
}

/* Whether NFC leaves this character alone and joins it to nothing before it. U+11A7 is listed because older
 * releases of utf8proc take it for an empty final consonant and drop it. */
static bool is_inert(int32_t code)
{
    return code < 0x300 || code == 0x11a7 || (code >= 0x4e00 && code <= 0x9fff);
}

static bool may_change(int32_t code)
{
    return !is_inert(code);
}

static sw_status append_nfc(sw_bytes *bytes, sw_string_view text, code_list *codes)
{
    for (;;) {
        size_t begin = sw_utf8_leading(text, is_inert);
        if (begin == text.n)
            return sw_bytes_append(bytes, text);
        size_t end = begin + sw_utf8_leading(sw_string_view_part(text, begin, text.n), may_change);
        while (begin > 0 && sw_utf8_continues(text.at[--begin])) /* marks may join the character before */
            continue;
        SW_TRY(sw_bytes_append(bytes, sw_string_view_part(text, 0, begin)));
        SW_TRY(decompose(sw_string_view_part(text, begin, end), codes));
        utf8proc_ssize_t n =
            utf8proc_reencode(codes->at, (utf8proc_ssize_t)codes->n, UTF8PROC_COMPOSE | UTF8PROC_STABLE);
        if (n < 0)
            return sw_fail(SW_ERR_RUNTIME, "cannot normalise text: %s", utf8proc_errmsg(n));
        SW_TRY(sw_bytes_append(bytes, (sw_string_view){(const char *)codes->at, (size_t)n}));
        text = sw_string_view_part(text, end, text.n);
    }
}

sw_status sw_utf8_append_nfc(sw_bytes *bytes, sw_string_view text)
{
    enum { USUAL_CODES = 64 };
    code_list codes = {malloc(USUAL_CODES * sizeof *codes.at), 0, USUAL_CODES};
    if (!codes.at)
        return sw_fail_memory("text");
    sw_status status = append_nfc(bytes, text, &codes);
    free(codes.at);
    return status;
}
