#include "formats/tokenizer/pattern.h"

#include "base/error.h"
#include "base/numbers.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <ctype.h>
#include <pcre2.h>
#include <stdlib.h>

struct sw_pattern {
    pcre2_code *code;
    pcre2_match_data *match;
    const size_t *ends;
    bool compiled; /* to machine code */
};

/* PCRE2's own \s also takes U+180E. */
#define WHITE_SPACE "\\t-\\r\\x{85}\\p{Z}"

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

/* The length of the escape at `at`, or 0 unless it means the same to both libraries. */
static size_t escape_length(const char *at, bool in_class)
{
    if ((at[1] == 'p' || at[1] == 'P') && at[2] == '{' && strchr(at, '}'))
        return (size_t)(strchr(at, '}') - at) + 1;
    return ispunct((unsigned char)at[1]) || (at[1] && strchr(in_class ? "sdrntf " : "sSdrntf ", at[1])) ? 2
                                                                                                        : 0;
}

/* Likewise for any other item. */
static size_t item_length(const char *at, bool in_class)
{
    if (*at == '\\')
        return escape_length(at, in_class);
    if (in_class)
        return *at != '[' && !starts_with(at, "&&");
    if (starts_with(at, "(?"))
        return starts_with(at, "(?i:") || (at[2] && strchr(":!=", at[2])) ? 2 : 0;
    static const char *const unlike[] = {"^", "$", ".", "(*", "{,", "}+", "}?", "[]", "[^]"};
    for (size_t i = 0; i < SW_COUNT(unlike); i++)
        if (starts_with(at, unlike[i]))
            return 0;
    return 1;
}

static sw_status translate(const char *source, sw_bytes *translated)
{
    bool in_class = false;
    SW_TRY(sw_bytes_append(translated, sw_string_view_of("")));
    for (const char *at = source; *at;) {
        sw_string_view item = {at, item_length(at, in_class)};
        if (item.n == 0)
            return sw_fail(SW_ERR_UNSUPPORTED, "its syntax at byte %td is not supported", at - source);
        in_class = in_class ? *at != ']' : *at == '[';
        at += item.n;
        if (starts_with(item.at, "\\s"))
            item = sw_string_view_of(in_class ? WHITE_SPACE : "[" WHITE_SPACE "]");
        else if (starts_with(item.at, "\\S"))
            item = sw_string_view_of("[^" WHITE_SPACE "]");
        SW_TRY(sw_bytes_append(translated, item));
    }
    return SW_OK;
}

static sw_status fail_pcre2(const char *doing, int code)
{
    PCRE2_UCHAR reason[128] = "";
    pcre2_get_error_message(code, reason, sizeof reason);
    return sw_fail(SW_ERR_FORMAT, "%s: %s", doing, (const char *)reason);
}

static sw_status compile(sw_pattern *pattern, sw_string_view source)
{
    int error;
    size_t offset;
    pattern->code =
        pcre2_compile((PCRE2_SPTR)source.at, source.n, PCRE2_UTF | PCRE2_UCP, &error, &offset, NULL);
    if (!pattern->code)
        return fail_pcre2("it does not compile", error);
    uint32_t matches_nothing = 0;
    pcre2_pattern_info(pattern->code, PCRE2_INFO_MATCHEMPTY, &matches_nothing);
    if (matches_nothing)
        return sw_fail(SW_ERR_UNSUPPORTED, "it can match an empty text");
    pattern->compiled = pcre2_jit_compile(pattern->code, PCRE2_JIT_COMPLETE) == 0;
    pattern->match = pcre2_match_data_create(1, NULL);
    if (!pattern->match)
        return sw_fail_memory("a pattern");
    pattern->ends = pcre2_get_ovector_pointer(pattern->match);
    return SW_OK;
}

sw_status sw_pattern_create(const char *source, sw_pattern **pattern)
{
    *pattern = calloc(1, sizeof **pattern);
    if (!*pattern)
        return sw_fail_memory("a pattern");
    sw_bytes translated = {0};
    sw_status status = translate(source, &translated);
    if (status == SW_OK)
        status = compile(*pattern, SW_STRING_VIEW(translated));
    free(translated.at);
    return status;
}

void sw_pattern_destroy(sw_pattern *pattern)
{
    if (!pattern)
        return;
    pcre2_match_data_free(pattern->match);
    pcre2_code_free(pattern->code);
    free(pattern);
}

sw_status sw_pattern_find(sw_pattern *pattern, sw_string_view text, size_t from, size_t *begin, size_t *end)
{
    int result = (pattern->compiled ? pcre2_jit_match : pcre2_match)(
        pattern->code, (PCRE2_SPTR)text.at, text.n, from, PCRE2_NO_UTF_CHECK, pattern->match, NULL);
    *begin = result < 0 ? text.n : pattern->ends[0];
    *end = result < 0 ? text.n : pattern->ends[1];
    if (result >= 0 || result == PCRE2_ERROR_NOMATCH)
        return SW_OK;
    return fail_pcre2("the tokenizer's pattern gave up on this text", result);
}
