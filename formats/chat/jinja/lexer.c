/* A template's source, cut into text and the tokens of its tags. */
#include "base/text.h"
#include "formats/chat/jinja/strings.h"
#include "formats/chat/jinja/syntax.h"

#include <ctype.h>

static const char digits[] = "0123456789";

typedef struct lexer {
    sw_jinja *j;
    const char *start, *at, *end; /* a zero follows the source, which has none */
    SW_LIST(sw_lexeme) lexemes;
} lexer;

static void advance(lexer *l, size_t n)
{
    for (; n > 0; n--)
        l->j->line += *l->at++ == '\n';
}

/* Makes a token of the next `n` bytes. */
static void emit(lexer *l, sw_lexeme_kind kind, size_t n, sw_term constant)
{
    SW_JINJA_PUSH(l->j, l->lexemes, (sw_lexeme){kind, l->j->line, {l->at, n}, constant});
    advance(l, n);
}

static size_t space_at(const lexer *l, const char *at)
{
    return sw_utf8_leading((sw_string_view){at, (size_t)(l->end - at)}, sw_string_is_space);
}

/* ---- Constants ---- */

/* Reads from `least` to `most` digits in a base of at most 16. */
static int32_t read_code(lexer *l, const char **at, unsigned base, int least, int most)
{
    static const char hexadecimal[] = "0123456789abcdef";
    uint32_t code = 0;
    int n = 0;
    for (const char *digit; n < most && (digit = memchr(hexadecimal, tolower((unsigned char)**at), base));
         n++) {
        code = code * base + (uint32_t)(digit - hexadecimal);
        ++*at;
    }
    if (n < least || code > 0x10ffff)
        sw_jinja_fail(l->j, "a string has a malformed escape");
    return (int32_t)code;
}

/* Writes what the escape after a backslash stands for, and returns where it ends. */
static const char *unescape(lexer *l, const char *at, sw_bytes *out)
{
    static const char letters[] = "\\'\"abfnrtv", characters[] = "\\'\"\a\b\f\n\r\t\v";
    const char *letter = strchr(letters, *at);
    int32_t code = '\\'; /* which stays before a letter that makes no escape */
    if (*at == 'N' || (unsigned char)*at >= 0x80)
        sw_jinja_refuse(l->j, "the escape '\\%.*s'", (int)sw_utf8_length(*at), at);
    if (*at == '\n')
        return at + 1;
    if (letter) {
        code = (unsigned char)characters[letter - letters];
        at++;
    } else if (strchr("xuU", *at)) {
        int n = *at == 'x' ? 2 : 4 << (*at == 'U');
        at++;
        code = read_code(l, &at, 16, n, n);
    } else if (*at >= '0' && *at <= '7') {
        code = read_code(l, &at, 8, 1, 3);
    }
    sw_jinja_write_character(l->j, out, code);
    return at;
}

static void lex_string(lexer *l)
{
    sw_bytes text = {0};
    const char *at = l->at + 1;
    while (*at != *l->at) {
        if (!*at || (*at == '\\' && !at[1]))
            sw_jinja_fail(l->j, "a string has no closing quote");
        if (*at == '\\')
            at = unescape(l, at + 1, &text);
        else
            sw_jinja_write(l->j, &text, (sw_string_view){at++, 1});
    }
    emit(l, SW_LEXEME_CONSTANT, (size_t)(at + 1 - l->at), sw_term_string(SW_STRING_VIEW(text)));
}

static void lex_number(lexer *l)
{
    size_t n_whole = strspn(l->at, digits), n = n_whole;
    if (l->at[-1] != '.') { /* in `list.0.1`, both are indices */
        if (l->at[n] == '.' && isdigit((unsigned char)l->at[n + 1]))
            n += 1 + strspn(l->at + n + 1, digits);
        size_t signed_n = l->at[n] && strchr("eE", l->at[n]) ? n + 1 + !!strspn(l->at + n + 1, "+-") : n;
        if (signed_n > n && isdigit((unsigned char)l->at[signed_n]))
            n = signed_n + strspn(l->at + signed_n, digits);
    }
    char *text = memcpy(sw_jinja_allocate(l->j, n + 1), l->at, n);
    sw_term number = {.kind = n == n_whole ? SW_TERM_INT : SW_TERM_FLOAT};
    if (!(n == n_whole ? sw_parse_count(text, &number.integer) : sw_parse_real(text, &number.real)) ||
        (l->at[n] && strchr("_xXbB", l->at[n])))
        sw_jinja_refuse(l->j, "the number that starts with '%.40s'", text);
    emit(l, SW_LEXEME_CONSTANT, n, number);
}

/* ---- Tags ---- */

static bool is_in_name(char c)
{
    return c == '_' || ((unsigned char)c < 0x80 && isalnum((unsigned char)c));
}

/* The length of the end of a tag at `at` with the white space that goes with it, or 0 if there is none.
 * `sign` is the one before the brace. */
static size_t tag_end(const lexer *l, const char *at, char sign)
{
    size_t n = *at == '-' || (*at == '+' && sign != '}');
    if (at[n] != sign || at[n + 1] != '}')
        return 0;
    if (*at == '-')
        return 3 + space_at(l, at + 3);
    return n + 2 + (n == 0 && sign != '}' && at[2] == '\n');
}

static void lex_word(lexer *l, int *n_open)
{
    size_t n = 0;
    while (is_in_name(l->at[n]))
        n++;
    if (isdigit((unsigned char)*l->at)) {
        lex_number(l);
    } else if (n > 0) {
        emit(l, SW_LEXEME_NAME, n, SW_TERM(ABSENT));
    } else if (*l->at == '\'' || *l->at == '"') {
        lex_string(l);
    } else if (strchr("+-*/%~[](){}=!<>.:|,", *l->at)) {
        *n_open += !!strchr("[({", *l->at) - !!strchr("])}", *l->at);
        n = sw_string_view_is_among((sw_string_view){l->at, 2}, "// ** == != <= >=") ? 2 : 1;
        emit(l, SW_LEXEME_SIGN, n, SW_TERM(ABSENT));
    } else {
        sw_jinja_fail(l->j, "'%.*s' has no meaning in a tag", (int)sw_utf8_length(*l->at), l->at);
    }
}

static void emit_edge(lexer *l, const char *edge, size_t n)
{
    emit(l, SW_LEXEME_TAG_EDGE, n, SW_TERM(ABSENT));
    l->lexemes.at[l->lexemes.n - 1].text = sw_string_view_of(edge);
}

static size_t tag_start(const char *at)
{
    return 2U + (at[2] == '-' || at[2] == '+');
}

static void lex_tag(lexer *l)
{
    bool writes = l->at[1] == '{';
    emit_edge(l, writes ? "{{" : "{%", tag_start(l->at));
    for (int n_open = 0;; lex_word(l, &n_open)) {
        advance(l, space_at(l, l->at));
        size_t n = n_open > 0 ? 0 : tag_end(l, l->at, writes ? '}' : '%');
        if (n > 0) {
            emit_edge(l, writes ? "}}" : "%}", n);
            return;
        }
        if (!*l->at)
            sw_jinja_fail(l->j, "a tag is not closed");
    }
}

static void skip_comment(lexer *l)
{
    advance(l, tag_start(l->at));
    size_t n;
    while (!(n = tag_end(l, l->at, '#'))) {
        if (!*l->at)
            sw_jinja_fail(l->j, "a comment is not closed");
        advance(l, 1);
    }
    advance(l, n);
}

/* The length of a statement at `at` that is this one word, or 0 if there is none. */
static size_t bare_statement(const lexer *l, const char *at, const char *word)
{
    if (at[0] != '{' || at[1] != '%')
        return 0;
    size_t n = tag_start(at);
    n += space_at(l, at + n);
    if (strncmp(at + n, word, strlen(word)) != 0)
        return 0;
    n += strlen(word);
    n += space_at(l, at + n);
    size_t n_end = tag_end(l, at + n, '%');
    return n_end ? n + n_end : 0;
}

/* ---- Text ---- */

/* Makes a token of the text before a tag, without the white space that the tag strips. */
static void lex_text(lexer *l, const char *tag)
{
    sw_string_view text = {l->at, (size_t)(tag - l->at)};
    size_t n = text.n;
    if (*tag && tag[2] == '-') {
        n -= sw_utf8_trailing(text, sw_string_is_space);
    } else if (*tag && tag[2] != '+' && tag[1] != '{') {
        const char *newline = memrchr(text.at, '\n', text.n), *line = newline ? newline + 1 : text.at;
        if ((line == l->start || line[-1] == '\n') && line + space_at(l, line) == tag)
            n = (size_t)(line - text.at);
    }
    if (n > 0)
        emit(l, SW_LEXEME_TEXT, n, sw_term_string((sw_string_view){text.at, n}));
    advance(l, text.n - n);
}

static void lex_raw(lexer *l, size_t n_opening)
{
    /* A newline after this tag alone is kept. */
    advance(l, n_opening - (strncmp(l->at + n_opening - 3, "%}\n", 3) == 0 && l->at[n_opening - 4] != '-'));
    const char *tag = l->at;
    while (!bare_statement(l, tag, "endraw"))
        if (!*tag++)
            sw_jinja_fail(l->j, "'raw' has no 'endraw'");
    lex_text(l, tag);
    advance(l, bare_statement(l, tag, "endraw"));
}

/* Jinja reads every line end as a newline, and drops the last. */
static lexer start_lexer(sw_jinja *j, sw_string_view source)
{
    source = sw_string_replace(j, source, sw_string_view_of("\r\n"), sw_string_view_of("\n"), -1);
    source = sw_string_replace(j, source, sw_string_view_of("\r"), sw_string_view_of("\n"), -1);
    source.n -= sw_string_view_ends(source, sw_string_view_of("\n"));
    sw_bytes copy = {0};
    sw_jinja_write(j, &copy, source);
    sw_jinja_write(j, &copy, (sw_string_view){"", 1});
    return (lexer){.j = j, .start = copy.at, .at = copy.at, .end = copy.at + source.n};
}

const sw_lexeme *sw_jinja_lex(sw_jinja *j, sw_string_view source)
{
    j->line = 1;
    lexer l = start_lexer(j, source);
    for (;;) {
        const char *tag = l.at;
        while (*(tag = strchrnul(tag, '{')) && !(tag[1] && strchr("{%#", tag[1])))
            tag++;
        lex_text(&l, tag);
        if (!*tag)
            break;
        size_t n_raw = bare_statement(&l, tag, "raw");
        if (n_raw > 0)
            lex_raw(&l, n_raw);
        else if (tag[1] == '#')
            skip_comment(&l);
        else
            lex_tag(&l);
    }
    emit(&l, SW_LEXEME_END, 0, SW_TERM(ABSENT));
    return l.lexemes.at;
}
