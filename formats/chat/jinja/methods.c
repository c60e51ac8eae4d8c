/* The methods of strings, dicts, lists and loops. */
#include "formats/chat/jinja/execute.h"
#include "formats/chat/jinja/strings.h"

/* ---- Strings ---- */

static bool has_at(sw_jinja *j, sw_string_view text, sw_term part, sw_string_side side)
{
    sw_string_view wanted = sw_term_text(j, part);
    sw_jinja_spend_bytes(j, wanted.n);
    return side == SW_SIDE_LEFT ? sw_string_view_starts(text, wanted) : sw_string_view_ends(text, wanted);
}

static sw_term has_affix(sw_jinja *j, const sw_call *call)
{
    const sw_term *wanted = &call->argument[0];
    sw_items choices = wanted->kind == SW_TERM_TUPLE ? wanted->items : (sw_items){wanted, 1};
    SW_EACH (choice, choices)
        if (has_at(j, call->self.text, *choice, (sw_string_side)call->variant))
            return sw_term_bool(true);
    return sw_term_bool(false);
}

static sw_term remove_affix(sw_jinja *j, const sw_call *call)
{
    sw_string_view text = call->self.text;
    size_t n =
        has_at(j, text, call->argument[0], (sw_string_side)call->variant) ? call->argument[0].text.n : 0;
    return sw_term_string((sw_string_view){text.at + (call->variant == SW_SIDE_LEFT ? n : 0), text.n - n});
}

static sw_term strip(sw_jinja *j, const sw_call *call)
{
    return sw_term_string(
        sw_string_strip(j, call->self.text, call->argument[0], (sw_string_side)call->variant));
}

static sw_term split(sw_jinja *j, const sw_call *call)
{
    return sw_term_sequence(j, SW_TERM_LIST,
                            sw_string_split(j, call->self.text, call->argument[0],
                                            sw_call_limit(j, call->argument[1]),
                                            (sw_string_side)call->variant));
}

static sw_term split_lines(sw_jinja *j, const sw_call *call)
{
    return sw_term_sequence(j, SW_TERM_LIST, sw_string_lines(j, call->self.text));
}

static sw_term replace(sw_jinja *j, const sw_call *call)
{
    return sw_term_string(sw_string_replace(j, call->self.text, sw_term_text(j, call->argument[0]),
                                            sw_term_text(j, call->argument[1]),
                                            sw_call_limit(j, call->argument[2])));
}

static sw_term change_case(sw_jinja *j, const sw_call *call)
{
    return sw_term_string(sw_string_change_case(j, call->self.text, (sw_letter_case)call->variant));
}

static sw_term find(sw_jinja *j, const sw_call *call)
{
    sw_string_view text = call->self.text;
    size_t at = sw_string_find(j, text, sw_term_text(j, call->argument[0]), (sw_string_side)call->variant);
    return sw_term_int(at == SIZE_MAX ? -1 : (int64_t)sw_string_length(j, (sw_string_view){text.at, at}));
}

static sw_term count_in_string(sw_jinja *j, const sw_call *call)
{
    if (sw_term_text(j, call->argument[0]).n == 0)
        return sw_term_int((int64_t)sw_string_length(j, call->self.text) + 1);
    return sw_term_int((int64_t)sw_string_split(j, call->self.text, call->argument[0], -1, SW_SIDE_LEFT).n -
                       1);
}

static sw_term join(sw_jinja *j, const sw_call *call)
{
    sw_bytes out = {0};
    sw_items items = sw_term_items(j, call->argument[0]);
    SW_EACH (item, items) {
        if (item > items.at)
            sw_jinja_write(j, &out, call->self.text);
        sw_jinja_write(j, &out, sw_term_text(j, *item));
    }
    return sw_term_string(SW_STRING_VIEW(out));
}

static sw_term format(sw_jinja *j, const sw_call *call)
{
    sw_items values = {call->positional.at, call->positional.n};
    return sw_term_string(sw_string_format(j, call->self.text, values, &call->named));
}

static const sw_builtin string_methods[] = {
    {"startswith", has_affix, "prefix", 1, SW_SIDE_LEFT},
    {"endswith", has_affix, "suffix", 1, SW_SIDE_RIGHT},
    {"removeprefix", remove_affix, "prefix", 1, SW_SIDE_LEFT},
    {"removesuffix", remove_affix, "suffix", 1, SW_SIDE_RIGHT},
    {"strip", strip, "chars", 0, SW_SIDE_BOTH},
    {"lstrip", strip, "chars", 0, SW_SIDE_LEFT},
    {"rstrip", strip, "chars", 0, SW_SIDE_RIGHT},
    {"split", split, "sep maxsplit", 0, SW_SIDE_LEFT},
    {"rsplit", split, "sep maxsplit", 0, SW_SIDE_RIGHT},
    {"splitlines", split_lines, "", 0, 0},
    {"replace", replace, "old new count", 2, 0},
    {"lower", change_case, "", 0, SW_CASE_LOWER},
    {"upper", change_case, "", 0, SW_CASE_UPPER},
    {"capitalize", change_case, "", 0, SW_CASE_CAPITALIZE},
    {"title", change_case, "", 0, SW_CASE_TITLE_METHOD},
    {"find", find, "sub", 1, SW_SIDE_LEFT},
    {"rfind", find, "sub", 1, SW_SIDE_RIGHT},
    {"count", count_in_string, "sub", 1, 0},
    {"join", join, "iterable", 1, 0},
    {"format", format, NULL, 0, 0},
    {0},
};

/* ---- Dicts ---- */

static sw_term get(sw_jinja *j, const sw_call *call)
{
    const sw_term *value = sw_table_find(j, call->self.table, call->argument[0]);
    if (value)
        return *value;
    return call->argument[1].kind == SW_TERM_ABSENT ? SW_TERM(NONE) : call->argument[1];
}

static sw_term view_items(sw_jinja *j, const sw_call *call)
{
    return sw_term_sequence(j, SW_TERM_VIEW, sw_table_pairs(j, call->self.table));
}

static sw_term view_keys(sw_jinja *j, const sw_call *call)
{
    return SW_TERM(VIEW, .items = sw_term_items(j, call->self));
}

static sw_term view_values(sw_jinja *j, const sw_call *call)
{
    sw_terms values = {0};
    SW_EACH (entry, *call->self.table)
        SW_JINJA_PUSH(j, values, entry->value);
    return sw_term_sequence(j, SW_TERM_VIEW, values);
}

static const sw_builtin dict_methods[] = {
    {"get", get, "key default", 1, 0},
    {"items", view_items, "", 0, 0},
    {"keys", view_keys, "", 0, 0},
    {"values", view_values, "", 0, 0},
    {0},
};

/* ---- Lists and loops ---- */

static sw_term count_in_list(sw_jinja *j, const sw_call *call)
{
    int64_t n = 0;
    SW_EACH (item, call->self.items)
        n += sw_term_equals(j, *item, call->argument[0]);
    return sw_term_int(n);
}

static sw_term index_in_list(sw_jinja *j, const sw_call *call)
{
    SW_EACH (item, call->self.items)
        if (sw_term_equals(j, *item, call->argument[0]))
            return sw_term_int(item - call->self.items.at);
    sw_jinja_fail(j, "'index' looks for a value that is not in the list");
}

static sw_term cycle(sw_jinja *j, const sw_call *call)
{
    if (call->positional.n == 0)
        sw_jinja_fail(j, "'cycle' needs values");
    size_t index = (size_t)sw_loop_attribute(j, call->self.loop, sw_string_view_of("index0")).integer;
    return call->positional.at[index % call->positional.n];
}

static const sw_builtin list_methods[] = {
    {"count", count_in_list, "value", 1, 0},
    {"index", index_in_list, "value", 1, 0},
    {0},
};

static const sw_builtin loop_methods[] = {{"cycle", cycle, NULL, 0, 0}, {0}};

sw_term sw_jinja_method(sw_jinja *j, sw_call *call)
{
    if (call->self.kind == SW_TERM_STRING)
        return sw_builtin_run(j, string_methods, "string method", call);
    if (call->self.kind == SW_TERM_DICT)
        return sw_builtin_run(j, dict_methods, "dict method", call);
    if (call->self.kind == SW_TERM_LOOP)
        return sw_builtin_run(j, loop_methods, "loop method", call);
    return sw_builtin_run(j, list_methods, "list method", call);
}
