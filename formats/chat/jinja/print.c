/* Values as text: Python's str(), repr() and json.dumps(). Jansson cannot write the JSON, because its floats,
 * escapes and separators are not Python's. */
#include "formats/chat/jinja/strings.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <utf8proc.h>

static void put(sw_jinja *j, sw_bytes *out, const char *text)
{
    sw_jinja_write(j, out, sw_string_view_of(text));
}

/* ---- Numbers ---- */

/* Finds the fewest digits that read back as `value`, and returns the power of ten of the first. */
static int shortest_digits(double value, char digits[static 18])
{
    char text[40];
    for (int precision = 0; precision <= 16; precision++) {
        snprintf(text, sizeof text, "%.*e", precision, value);
        if (strtod(text, NULL) == value)
            break;
    }
    const char *at = text;
    for (; *at != 'e'; at++)
        if (isdigit((unsigned char)*at)) /* the decimal point is the locale's */
            *digits++ = *at;
    *digits = 0;
    return (int)strtol(at + 1, NULL, 10);
}

static void write_float(sw_jinja *j, sw_bytes *out, double value)
{
    static const char zeros[] = "0000000000000000";
    char digits[18];
    sw_jinja_spend(j, 500);
    int power = shortest_digits(value, digits), n = (int)strlen(digits);
    put(j, out, signbit(value) ? "-" : "");
    if (power < -4 || power >= 16)
        sw_jinja_print(j, out, "%c%s%se%+03d", *digits, n > 1 ? "." : "", digits + 1, power);
    else if (power < 0)
        sw_jinja_print(j, out, "0.%.*s%s", -power - 1, zeros, digits);
    else if (n <= power + 1)
        sw_jinja_print(j, out, "%s%.*s.0", digits, power + 1 - n, zeros);
    else
        sw_jinja_print(j, out, "%.*s.%s", power + 1, digits, digits + power + 1);
}

/* ---- Python's notation ---- */

static bool is_printable(int32_t code)
{
    utf8proc_category_t category = utf8proc_category(code);
    return code == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

static void write_string_repr(sw_jinja *j, sw_bytes *out, sw_string_view text)
{
    char quote = memchr(text.at, '\'', text.n) && !memchr(text.at, '"', text.n) ? '"' : '\'';
    sw_jinja_write_character(j, out, quote);
    for (size_t at = 0; at < text.n; at += sw_utf8_length(text.at[at])) {
        int32_t code = sw_string_code(text, at);
        if (code == quote || code == '\\')
            sw_jinja_print(j, out, "\\%c", code);
        else if (code == '\t' || code == '\n' || code == '\r')
            sw_jinja_print(j, out, "\\%c", "tn..r"[code - '\t']);
        else if (is_printable(code))
            sw_jinja_write_character(j, out, code);
        else if (code <= 0xff)
            sw_jinja_print(j, out, "\\x%02x", (unsigned)code);
        else
            sw_jinja_print(j, out, code <= 0xffff ? "\\u%04x" : "\\U%08x", (unsigned)code);
    }
    sw_jinja_write_character(j, out, quote);
}

static void write_sequence_repr(sw_jinja *j, sw_bytes *out, sw_term term)
{
    put(j, out, term.kind == SW_TERM_LIST ? "[" : "(");
    for (size_t i = 0; i < term.items.n; i++) {
        put(j, out, i > 0 ? ", " : "");
        sw_term_write_repr(j, out, term.items.at[i]);
    }
    put(j, out, term.kind == SW_TERM_TUPLE && term.items.n == 1 ? "," : "");
    put(j, out, term.kind == SW_TERM_LIST ? "]" : ")");
}

static void write_dict_repr(sw_jinja *j, sw_bytes *out, const sw_table *table)
{
    put(j, out, "{");
    SW_EACH (entry, *table) {
        put(j, out, entry > table->at ? ", " : "");
        sw_term_write_repr(j, out, entry->key);
        put(j, out, ": ");
        sw_term_write_repr(j, out, entry->value);
    }
    put(j, out, "}");
}

void sw_term_write_repr(sw_jinja *j, sw_bytes *out, sw_term term)
{
    sw_jinja_enter(j);
    if (term.kind == SW_TERM_UNDEFINED || term.kind == SW_TERM_NONE)
        put(j, out, term.kind == SW_TERM_NONE ? "None" : "Undefined");
    else if (term.kind == SW_TERM_BOOL)
        put(j, out, term.integer ? "True" : "False");
    else if (term.kind == SW_TERM_INT)
        sw_jinja_print(j, out, "%" PRId64, term.integer);
    else if (term.kind == SW_TERM_FLOAT)
        write_float(j, out, term.real);
    else if (term.kind == SW_TERM_STRING && !term.is_markup)
        write_string_repr(j, out, term.text);
    else if (term.kind == SW_TERM_LIST || term.kind == SW_TERM_TUPLE)
        write_sequence_repr(j, out, term);
    else if (term.kind == SW_TERM_DICT)
        write_dict_repr(j, out, term.table);
    else
        sw_jinja_refuse(j, "writing %s",
                        term.is_markup ? "markup inside a list or dict" : sw_term_describe(term));
    sw_jinja_leave(j);
}

sw_string_view sw_term_str(sw_jinja *j, sw_term term)
{
    if (term.kind == SW_TERM_STRING || term.kind == SW_TERM_UNDEFINED)
        return term.kind == SW_TERM_STRING ? term.text : sw_string_view_of("");
    sw_bytes text = {0};
    sw_term_write_repr(j, &text, term);
    return SW_STRING_VIEW(text);
}

sw_term sw_term_escape(sw_jinja *j, sw_term term)
{
    static const char *const entities[][2] = {
        {"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"},
    };
    if (term.is_markup)
        return term;
    sw_string_view text = sw_term_str(j, term);
    for (size_t i = 0; i < SW_COUNT(entities); i++)
        text = sw_string_replace(j, text, sw_string_view_of(entities[i][0]),
                                 sw_string_view_of(entities[i][1]), -1);
    return SW_TERM(STRING, .is_markup = true, .text = text);
}

/* ---- JSON ---- */

typedef struct json_writer {
    sw_jinja *j;
    const sw_json_style *style;
    sw_bytes out;
    int level;
} json_writer;

static void write_json_escape(json_writer *w, int32_t code)
{
    static const char special[] = "\"\\\b\f\n\r\t", letters[] = "\"\\bfnrt";
    const char *found = code > 0 && code < 0x80 ? strchr(special, code) : NULL;
    unsigned beyond = (unsigned)code - 0x10000;
    if (found)
        sw_jinja_write(w->j, &w->out, (sw_string_view){(char[]){'\\', letters[found - special]}, 2});
    else if (code <= 0xffff)
        sw_jinja_print(w->j, &w->out, "\\u%04x", (unsigned)code);
    else
        sw_jinja_print(w->j, &w->out, "\\u%04x\\u%04x", 0xd800 + (beyond >> 10), 0xdc00 + (beyond & 0x3ff));
}

static void write_json_string(json_writer *w, sw_string_view text)
{
    size_t done = 0;
    put(w->j, &w->out, "\"");
    for (size_t at = 0; at < text.n; at += sw_utf8_length(text.at[at])) {
        unsigned char lead = (unsigned char)text.at[at];
        if (lead >= ' ' && lead != '"' && lead != '\\' && (lead <= '~' || !w->style->is_ascii))
            continue;
        sw_jinja_write(w->j, &w->out, sw_string_view_part(text, done, at));
        write_json_escape(w, sw_string_code(text, at));
        done = at + sw_utf8_length(text.at[at]);
    }
    sw_jinja_write(w->j, &w->out, sw_string_view_part(text, done, text.n));
    put(w->j, &w->out, "\"");
}

static void start_json_line(json_writer *w)
{
    if (!w->style->is_indented)
        return;
    put(w->j, &w->out, "\n");
    for (int i = 0; i < w->level; i++)
        sw_jinja_write(w->j, &w->out, w->style->indent);
}

static void write_json(json_writer *w, sw_term term);

static void write_json_member(json_writer *w, sw_term key, sw_term value)
{
    if (key.kind != SW_TERM_STRING && key.kind != SW_TERM_NONE && !sw_term_is_number(key))
        sw_term_reject(w->j, key, "a key that JSON can hold");
    write_json_string(w, key.kind == SW_TERM_STRING ? key.text : sw_term_to_json(w->j, key, w->style));
    sw_jinja_write(w->j, &w->out, w->style->colon);
    write_json(w, value);
}

static void write_json_container(json_writer *w, sw_term term)
{
    bool is_dict = term.kind == SW_TERM_DICT;
    sw_items items = sw_term_items(w->j, term);
    sw_terms sorted = {0};
    if (is_dict && w->style->sorts_keys)
        sorted = sw_terms_sort(w->j, items, items, false);
    put(w->j, &w->out, is_dict ? "{" : "[");
    w->level++;
    for (size_t i = 0; i < items.n; i++) {
        if (i > 0)
            sw_jinja_write(w->j, &w->out, w->style->comma);
        start_json_line(w);
        if (sorted.at)
            write_json_member(w, sorted.at[i], sw_term_item(w->j, term, sorted.at[i]));
        else if (is_dict)
            write_json_member(w, items.at[i], term.table->at[i].value);
        else
            write_json(w, items.at[i]);
    }
    w->level--;
    if (items.n > 0)
        start_json_line(w);
    put(w->j, &w->out, is_dict ? "}" : "]");
}

static void write_json(json_writer *w, sw_term term)
{
    sw_jinja_enter(w->j);
    if (term.kind == SW_TERM_NONE)
        put(w->j, &w->out, "null");
    else if (term.kind == SW_TERM_BOOL)
        put(w->j, &w->out, term.integer ? "true" : "false");
    else if (sw_term_is_number(term))
        sw_term_write_repr(w->j, &w->out, term);
    else if (term.kind == SW_TERM_STRING)
        write_json_string(w, term.text);
    else if (term.kind == SW_TERM_LIST || term.kind == SW_TERM_TUPLE || term.kind == SW_TERM_DICT)
        write_json_container(w, term);
    else
        sw_term_reject(w->j, term, "something that JSON can hold");
    sw_jinja_leave(w->j);
}

sw_string_view sw_term_to_json(sw_jinja *j, sw_term term, const sw_json_style *style)
{
    json_writer w = {.j = j, .style = style};
    write_json(&w, term);
    return SW_STRING_VIEW(w.out);
}
