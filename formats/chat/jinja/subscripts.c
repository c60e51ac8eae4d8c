/* Attributes, items and slices. Jinja takes `a.b` for Python's attribute if there is one, and else for the
 * item; `a['b']` tries them in the other order. */
#include "formats/chat/jinja/execute.h"
#include "formats/chat/jinja/strings.h"

/* The public attributes of Python's types. The sandbox hides those that would change a value. */
static const struct {
    sw_term_kind kind;
    const char *methods, *hidden, *unsupported;
} attributes[] = {
    {SW_TERM_DICT, "get items keys values copy fromkeys", "clear pop popitem setdefault update", ""},
    {SW_TERM_STRING,
     "split strip lstrip rstrip startswith endswith replace capitalize casefold center count encode "
     "expandtabs "
     "find format format_map index isalnum isalpha isascii isdecimal isdigit isidentifier islower isnumeric "
     "isprintable isspace istitle isupper join ljust lower maketrans partition removeprefix removesuffix "
     "rfind "
     "rindex rjust rpartition rsplit splitlines swapcase title translate upper zfill",
     "", ""},
    {SW_TERM_LIST, "copy count index", "", ""},
    {SW_TERM_TUPLE, "count index", "", ""},
    {SW_TERM_RANGE, "count index", "", "start stop step"},
    {SW_TERM_LOOP, "cycle changed", "", ""},
};

static const char number_attributes[] = "real imag numerator denominator conjugate bit_length bit_count "
                                        "as_integer_ratio is_integer to_bytes from_bytes hex fromhex";

/* Python's attribute, or else SW_TERM_ABSENT. */
static sw_term find_attribute(sw_jinja *j, sw_term term, sw_string_view name)
{
    if (term.kind == SW_TERM_NAMESPACE) {
        const sw_term *value = sw_table_find(j, term.table, sw_term_string(name));
        return value ? *value : SW_TERM(ABSENT);
    }
    bool is_supported = !sw_string_view_starts(name, sw_string_view_of("__")) && !term.is_markup &&
                        !(sw_term_is_number(term) && sw_string_view_is_among(name, number_attributes)) &&
                        term.kind != SW_TERM_VIEW && term.kind != SW_TERM_GENERATOR &&
                        term.kind < SW_TERM_MACRO;
    for (size_t i = 0; i < SW_COUNT(attributes) && is_supported; i++) {
        if (attributes[i].kind != term.kind)
            continue;
        sw_jinja_spend_bytes(j, strlen(attributes[i].methods));
        if (sw_string_view_is_among(name, attributes[i].methods))
            return SW_TERM(METHOD, .text = name);
        if (sw_string_view_is_among(name, attributes[i].hidden))
            return SW_TERM(UNDEFINED, .text = name);
        is_supported = !sw_string_view_is_among(name, attributes[i].unsupported);
    }
    if (!is_supported)
        sw_jinja_refuse(j, "the attribute '%.*s' of %s", SW_QUOTED(name),
                        term.is_markup ? "a string marked as safe" : sw_term_describe(term));
    return term.kind == SW_TERM_LOOP ? sw_loop_attribute(j, term.loop, name) : SW_TERM(ABSENT);
}

/* Python's item, or else SW_TERM_ABSENT. */
static sw_term find_item(sw_jinja *j, sw_term term, sw_term key)
{
    if (term.kind == SW_TERM_UNDEFINED)
        sw_term_reject(j, term, "something with items");
    if (term.kind == SW_TERM_DICT) {
        const sw_term *value = sw_table_find(j, term.table, key);
        return value ? *value : SW_TERM(ABSENT);
    }
    if (!sw_term_is_whole(key) || !(sw_term_is_indexed(term) || term.kind == SW_TERM_STRING))
        return SW_TERM(ABSENT);
    int64_t index = key.integer < 0 ? key.integer + (int64_t)sw_term_length(j, term) : key.integer;
    if (index < 0)
        return SW_TERM(ABSENT);
    if (term.kind != SW_TERM_STRING)
        return (size_t)index < term.items.n ? term.items.at[index] : SW_TERM(ABSENT);
    size_t at = sw_string_offset(j, term.text, (size_t)index);
    if (at == term.text.n)
        return SW_TERM(ABSENT);
    term.text = (sw_string_view){term.text.at + at, sw_utf8_length(term.text.at[at])};
    return term;
}

sw_term sw_term_attribute(sw_jinja *j, sw_term term, sw_string_view name)
{
    sw_term found = find_attribute(j, term, name);
    if (found.kind == SW_TERM_ABSENT)
        found = find_item(j, term, sw_term_string(name));
    return found.kind == SW_TERM_ABSENT ? SW_TERM(UNDEFINED, .text = name) : found;
}

sw_term sw_term_item(sw_jinja *j, sw_term term, sw_term key)
{
    sw_term found = find_item(j, term, key);
    if (found.kind != SW_TERM_ABSENT)
        return found;
    return key.kind == SW_TERM_STRING ? sw_term_attribute(j, term, key.text) : SW_TERM(UNDEFINED);
}

/* A slice's start or stop among `n` items. Going backwards, -1 stands for the place before the first. */
static int64_t place_bound(sw_jinja *j, sw_term bound, int64_t n, bool is_backwards, bool is_start)
{
    int64_t lowest = is_backwards ? -1 : 0, highest = lowest + n;
    if (!sw_term_is_given(bound))
        return is_start == is_backwards ? highest : lowest;
    int64_t index = sw_term_integer(j, bound);
    return index < 0 ? sw_max(index + n, lowest) : sw_min(index, highest);
}

sw_term sw_term_slice(sw_jinja *j, sw_term term, const sw_term bounds[3])
{
    bool is_string = term.kind == SW_TERM_STRING;
    if (!is_string && !sw_term_is_indexed(term))
        sw_term_reject(j, term, "a string or a list");
    int64_t n = (int64_t)sw_term_length(j, term);
    int64_t step = sw_term_is_given(bounds[2]) ? sw_term_integer(j, bounds[2]) : 1;
    if (step == 0)
        sw_jinja_fail(j, "a slice's step is zero");
    step = sw_min(step, n + 1);
    int64_t start = place_bound(j, bounds[0], n, step < 0, true);
    int64_t stop = place_bound(j, bounds[1], n, step < 0, false);
    if (step == 1 && is_string) {
        size_t begin = sw_string_offset(j, term.text, (size_t)start);
        term.text = sw_string_view_part(term.text, begin, sw_string_offset(j, term.text, (size_t)stop));
        return term;
    }
    if (step == 1 && start < stop) {
        term.items = (sw_items){term.items.at + start, (size_t)(stop - start)};
        return term;
    }
    sw_items items = sw_term_items(j, term);
    sw_terms chosen = {0};
    sw_bytes text = {0};
    for (int64_t i = start; step > 0 ? i < stop : i > stop; i += sw_max(step, -n - 1))
        if (is_string)
            sw_jinja_write(j, &text, items.at[i].text);
        else
            SW_JINJA_PUSH(j, chosen, items.at[i]);
    if (!is_string)
        return sw_term_sequence(j, term.kind, chosen);
    term.text = sw_term_string(SW_STRING_VIEW(text)).text;
    return term;
}
