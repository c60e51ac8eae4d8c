/* The filters that work on one value. */
#include "base/text.h"
#include "formats/chat/jinja/builtins.h"
#include "formats/chat/jinja/strings.h"

#include <math.h>

/* ---- Any value ---- */

static sw_term or_default(sw_jinja *j, const sw_call *call)
{
    (void)j;
    if (call->self.kind != SW_TERM_UNDEFINED &&
        (!sw_term_is_true(call->argument[1]) || sw_term_is_true(call->self)))
        return call->self;
    return call->argument[0].kind == SW_TERM_ABSENT ? sw_term_string(sw_string_view_of(""))
                                                    : call->argument[0];
}

static sw_term length(sw_jinja *j, const sw_call *call)
{
    return sw_term_int((int64_t)sw_term_length(j, call->self));
}

static sw_term to_string(sw_jinja *j, const sw_call *call)
{
    sw_term string = sw_term_string(sw_term_str(j, call->self));
    string.is_markup = call->self.is_markup || call->variant;
    return string;
}

static sw_term escape(sw_jinja *j, const sw_call *call)
{
    return sw_term_escape(j, call->self);
}

/* An indent is a string, or a number of spaces. */
static sw_string_view indent_of(sw_jinja *j, sw_term width)
{
    if (width.kind == SW_TERM_STRING)
        return width.text;
    sw_term n = sw_term_int(sw_term_integer(j, width));
    return sw_term_operate(j, sw_term_string(sw_string_view_of(" ")), sw_string_view_of("*"), n).text;
}

static sw_term to_json(sw_jinja *j, const sw_call *call)
{
    sw_term indent = call->argument[1], separators = call->argument[2];
    sw_json_style style = {.is_ascii = sw_term_is_true(call->argument[0]),
                           .is_indented = sw_term_is_given(indent),
                           .sorts_keys = sw_term_is_true(call->argument[3]),
                           .comma = sw_string_view_of(sw_term_is_given(indent) ? "," : ", "),
                           .colon = sw_string_view_of(": ")};
    if (style.is_indented)
        style.indent = indent_of(j, indent);
    if (sw_term_is_given(separators)) {
        if (!sw_term_is_indexed(separators) || separators.items.n != 2)
            sw_term_reject(j, separators, "a pair of separators");
        style.comma = sw_term_text(j, separators.items.at[0]);
        style.colon = sw_term_text(j, separators.items.at[1]);
    }
    return sw_term_string(sw_term_to_json(j, call->self, &style));
}

/* ---- Text ---- */

static sw_term trim(sw_jinja *j, const sw_call *call)
{
    sw_term string = to_string(j, call);
    string.text = sw_string_strip(j, string.text, call->argument[0], SW_SIDE_BOTH);
    return string;
}

static sw_term change_case(sw_jinja *j, const sw_call *call)
{
    return sw_term_string(
        sw_string_change_case(j, sw_term_str(j, call->self), (sw_letter_case)call->variant));
}

static sw_term replace(sw_jinja *j, const sw_call *call)
{
    return sw_term_string(sw_string_replace(j, sw_term_str(j, call->self), sw_term_str(j, call->argument[0]),
                                            sw_term_str(j, call->argument[1]),
                                            sw_call_limit(j, call->argument[2])));
}

static sw_term format(sw_jinja *j, const sw_call *call)
{
    if (call->named.n > 0)
        sw_jinja_refuse(j, "the filter 'format' with named arguments");
    sw_items values = {call->positional.at, call->positional.n};
    return sw_term_string(sw_string_interpolate(j, sw_term_str(j, call->self), values));
}

static sw_term indent(sw_jinja *j, const sw_call *call)
{
    sw_string_view margin =
        indent_of(j, call->argument[0].kind == SW_TERM_ABSENT ? sw_term_int(4) : call->argument[0]);
    bool indents_first = sw_term_is_true(call->argument[1]),
         indents_blank = sw_term_is_true(call->argument[2]);
    sw_bytes text = {0}, out = {0};
    sw_jinja_write(j, &text, sw_term_text(j, call->self));
    sw_jinja_write(j, &text, sw_string_view_of("\n"));
    sw_terms lines = sw_string_lines(j, SW_STRING_VIEW(text));
    SW_EACH (line, lines) {
        if (line > lines.at)
            sw_jinja_write(j, &out, sw_string_view_of("\n"));
        if (line == lines.at ? indents_first : indents_blank || line->text.n > 0)
            sw_jinja_write(j, &out, margin);
        sw_jinja_write(j, &out, line->text);
    }
    return sw_term_string(SW_STRING_VIEW(out));
}

/* ---- Numbers ---- */

/* The number that a string spells, or SW_TERM_ABSENT if Python finds none. */
static sw_term parse_number(sw_jinja *j, sw_string_view text)
{
    text = sw_string_strip(j, text, SW_TERM(NONE), SW_SIDE_BOTH);
    char *spelling = memcpy(sw_jinja_allocate(j, text.n + 1), text.at, text.n);
    const char *magnitude = spelling + (*spelling == '-' || *spelling == '+');
    sw_term number = SW_TERM(INT);
    bool is_plain = strspn(spelling, "0123456789+-.eE") == text.n && !strspn(magnitude, "+-");
    if (is_plain && sw_parse_count(magnitude, &number.integer))
        return sw_term_int(*spelling == '-' ? -number.integer : number.integer);
    if (is_plain && sw_parse_real(magnitude, &number.real))
        return SW_TERM(FLOAT, .real = *spelling == '-' ? -number.real : number.real);

    /* Python also reads underscores, other scripts' digits, and what is not finite. */
    size_t n_numeric = 0;
    for (size_t at = 0; at < text.n; at++)
        n_numeric += (unsigned char)text.at[at] >= 0x80 || strchr("0123456789+-.eE_", text.at[at]);
    if ((n_numeric == text.n && strspn(spelling, "+-.eE_") < text.n) || strcasecmp(magnitude, "nan") == 0 ||
        strcasecmp(magnitude, "inf") == 0 || strcasecmp(magnitude, "infinity") == 0)
        sw_jinja_refuse(j, "reading '%.*s' as a number", SW_QUOTED(text));
    return SW_TERM(ABSENT);
}

static sw_term to_number(sw_jinja *j, const sw_call *call)
{
    sw_term number = call->self.kind == SW_TERM_STRING ? parse_number(j, call->self.text) : call->self;
    if (number.kind == SW_TERM_UNDEFINED)
        sw_term_reject(j, number, "a number");
    if (!sw_term_is_number(number) && call->argument[0].kind != SW_TERM_ABSENT)
        return call->argument[0];
    if (!sw_term_is_number(number))
        number = sw_term_int(0);
    if (call->variant == SW_TERM_FLOAT)
        return SW_TERM(FLOAT, .real = sw_term_real(j, number));
    if (number.kind == SW_TERM_FLOAT && fabs(number.real) >= 0x1p63)
        sw_jinja_refuse(j, "an integer of over 64 bits");
    return sw_term_int(number.kind == SW_TERM_FLOAT ? (int64_t)number.real : number.integer);
}

static sw_term absolute(sw_jinja *j, const sw_call *call)
{
    if (call->self.kind == SW_TERM_FLOAT)
        return SW_TERM(FLOAT, .real = fabs(call->self.real));
    int64_t sign = sw_term_integer(j, call->self) < 0 ? -1 : 1;
    return sw_term_operate(j, sw_term_int(sign), sw_string_view_of("*"), call->self);
}

static const sw_builtin filters[] = {
    {"default", or_default, "default_value boolean", 0, 0},
    {"d", or_default, "default_value boolean", 0, 0},
    {"length", length, "", 0, 0},
    {"count", length, "", 0, 0},
    {"string", to_string, "", 0, false},
    {"safe", to_string, "", 0, true},
    {"escape", escape, "", 0, 0},
    {"e", escape, "", 0, 0},
    {"tojson", to_json, "ensure_ascii indent separators sort_keys", 0, 0},
    {"trim", trim, "chars", 0, false},
    {"lower", change_case, "", 0, SW_CASE_LOWER},
    {"upper", change_case, "", 0, SW_CASE_UPPER},
    {"capitalize", change_case, "", 0, SW_CASE_CAPITALIZE},
    {"title", change_case, "", 0, SW_CASE_TITLE_FILTER},
    {"replace", replace, "old new count", 2, 0},
    {"format", format, NULL, 0, 0},
    {"indent", indent, "width first blank", 0, 0},
    {"int", to_number, "default", 0, SW_TERM_INT},
    {"float", to_number, "default", 0, SW_TERM_FLOAT},
    {"abs", absolute, "", 0, 0},
    {0},
};

sw_term sw_jinja_filter(sw_jinja *j, sw_call *call)
{
    /* Other filters would have to say whether their result is markup still. */
    if (call->self.is_markup &&
        !sw_string_view_is_among(call->name,
                                 "default d length count string safe escape e tojson trim replace"))
        sw_jinja_refuse(j, "the filter '%.*s' on a string marked as safe", SW_QUOTED(call->name));
    return sw_builtin_run(j, sw_builtin_find(filters, call->name) ? filters : sw_sequence_filters, "filter",
                          call);
}
