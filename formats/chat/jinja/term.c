/* Making values, and what can be asked of any value. */
#include "formats/chat/jinja/term.h"

#include "formats/chat/jinja/strings.h"

/* ---- Making them ---- */

sw_term sw_term_sequence(sw_jinja *j, sw_term_kind kind, sw_terms items)
{
    sw_term term = {.kind = kind, .items = {items.at, items.n}};
    if (kind == SW_TERM_GENERATOR)
        term.is_used = sw_jinja_allocate(j, sizeof *term.is_used);
    return term;
}

sw_term sw_term_empty_dict(sw_jinja *j)
{
    return SW_TERM(DICT, .table = sw_jinja_allocate(j, sizeof(sw_table)));
}

static sw_term list_from_json(sw_jinja *j, const json_t *array)
{
    size_t n = json_array_size(array);
    sw_term *items = sw_jinja_allocate(j, n * sizeof *items);
    for (size_t i = 0; i < n; i++)
        items[i] = sw_term_from_json(j, json_array_get(array, i));
    return SW_TERM(LIST, .items = {items, n});
}

static sw_term dict_from_json(sw_jinja *j, const json_t *object)
{
    sw_term dict = sw_term_empty_dict(j);
    dict.table->capacity = json_object_size(object);
    dict.table->at = sw_jinja_allocate(j, dict.table->capacity * sizeof *dict.table->at);
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)object, key, value) {
        sw_string_view name = sw_string_view_of(key);
        sw_jinja_spend_bytes(j, name.n);
        SW_JINJA_PUSH(j, *dict.table, (sw_table_entry){sw_term_string(name), sw_term_from_json(j, value)});
    }
    return dict;
}

sw_term sw_term_from_json(sw_jinja *j, const json_t *json)
{
    sw_term term = SW_TERM(NONE);
    sw_jinja_enter(j);
    if (json_is_object(json))
        term = dict_from_json(j, json);
    else if (json_is_array(json))
        term = list_from_json(j, json);
    else if (json_is_string(json))
        term = sw_term_string(sw_json_text(json));
    else if (json_is_integer(json))
        term = sw_term_int(json_integer_value(json));
    else if (json_is_real(json))
        term = SW_TERM(FLOAT, .real = json_real_value(json));
    else if (json_is_boolean(json))
        term = sw_term_bool(json_is_true(json));
    sw_jinja_leave(j);
    return term;
}

/* ---- Tables ---- */

sw_term *sw_table_find(sw_jinja *j, const sw_table *table, sw_term key)
{
    sw_jinja_spend(j, 1 + table->n / 4);
    SW_EACH (entry, *table) {
        bool differs = key.kind == SW_TERM_STRING &&
                       (entry->key.kind != SW_TERM_STRING || entry->key.text.n != key.text.n);
        if (!differs && sw_term_equals(j, entry->key, key))
            return &entry->value;
    }
    return NULL;
}

void sw_table_set(sw_jinja *j, sw_table *table, sw_term key, sw_term value)
{
    if (key.kind == SW_TERM_LIST || key.kind == SW_TERM_DICT)
        sw_jinja_fail(j, "%s cannot be a key", sw_term_describe(key));
    sw_term *found = sw_table_find(j, table, key);
    if (found)
        *found = value;
    else
        SW_JINJA_PUSH(j, *table, (sw_table_entry){key, value});
}

sw_terms sw_table_pairs(sw_jinja *j, const sw_table *table)
{
    sw_terms pairs = {0};
    SW_EACH (entry, *table) {
        sw_term *pair = sw_jinja_allocate(j, 2 * sizeof *pair);
        pair[0] = entry->key;
        pair[1] = entry->value;
        SW_JINJA_PUSH(j, pairs, SW_TERM(TUPLE, .items = {pair, 2}));
    }
    return pairs;
}

/* ---- Asking about them ---- */

const char *sw_term_describe(sw_term term)
{
    static const char *const kinds[] = {
        [SW_TERM_ABSENT] = "nothing",
        [SW_TERM_UNDEFINED] = "an undefined value",
        [SW_TERM_NONE] = "none",
        [SW_TERM_BOOL] = "a boolean",
        [SW_TERM_INT] = "an integer",
        [SW_TERM_FLOAT] = "a float",
        [SW_TERM_STRING] = "a string",
        [SW_TERM_LIST] = "a list",
        [SW_TERM_TUPLE] = "a tuple",
        [SW_TERM_RANGE] = "a range",
        [SW_TERM_VIEW] = "a view of a dict",
        [SW_TERM_GENERATOR] = "a generator",
        [SW_TERM_DICT] = "a dict",
        [SW_TERM_NAMESPACE] = "a namespace",
        [SW_TERM_LOOP] = "a loop",
        [SW_TERM_MACRO] = "a macro",
        [SW_TERM_FUNCTION] = "a function",
        [SW_TERM_METHOD] = "a method",
    };
    return kinds[term.kind];
}

void sw_term_reject(sw_jinja *j, sw_term term, const char *wanted)
{
    if (term.kind == SW_TERM_UNDEFINED && term.text.n > 0)
        sw_jinja_fail(j, "'%.*s' is undefined, where %s is needed", SW_QUOTED(term.text), wanted);
    sw_jinja_fail(j, "%s is needed, not %s", wanted, sw_term_describe(term));
}

sw_string_view sw_term_text(sw_jinja *j, sw_term term)
{
    if (term.kind != SW_TERM_STRING)
        sw_term_reject(j, term, "a string");
    return term.text;
}

int64_t sw_term_integer(sw_jinja *j, sw_term term)
{
    if (!sw_term_is_whole(term))
        sw_term_reject(j, term, "an integer");
    return term.integer;
}

double sw_term_real(sw_jinja *j, sw_term term)
{
    const int64_t most_exact = INT64_C(1) << 53;
    if (term.kind == SW_TERM_FLOAT)
        return term.real;
    if (!sw_term_is_whole(term))
        sw_term_reject(j, term, "a number");
    if (term.integer > most_exact || term.integer < -most_exact)
        sw_jinja_refuse(j, "using an integer of over 53 bits as a float");
    return (double)term.integer;
}

const sw_table *sw_term_table(sw_jinja *j, sw_term term)
{
    if (term.kind != SW_TERM_DICT)
        sw_term_reject(j, term, "a dict");
    return term.table;
}

bool sw_term_is_true(sw_term term)
{
    if (sw_term_is_number(term))
        return term.kind == SW_TERM_FLOAT ? term.real != 0 : term.integer != 0;
    if (term.kind == SW_TERM_STRING)
        return term.text.n > 0;
    if (sw_term_is_indexed(term) || term.kind == SW_TERM_VIEW)
        return term.items.n > 0;
    return term.kind == SW_TERM_DICT ? term.table->n > 0 : term.kind > SW_TERM_NONE;
}

size_t sw_term_length(sw_jinja *j, sw_term term)
{
    if (term.kind == SW_TERM_UNDEFINED)
        return 0;
    if (term.kind == SW_TERM_STRING)
        return sw_string_length(j, term.text);
    if (term.kind == SW_TERM_DICT)
        return term.table->n;
    if (!sw_term_is_indexed(term) && term.kind != SW_TERM_VIEW)
        sw_term_reject(j, term, "something with a length");
    return term.items.n;
}

sw_items sw_term_items(sw_jinja *j, sw_term term)
{
    if (term.kind == SW_TERM_GENERATOR) {
        if (*term.is_used)
            sw_jinja_refuse(j, "reading a generator twice");
        *term.is_used = true;
    }
    if (term.kind >= SW_TERM_LIST && term.kind <= SW_TERM_GENERATOR)
        return term.items;
    sw_terms items = {0};
    if (term.kind == SW_TERM_DICT) {
        SW_EACH (entry, *term.table)
            SW_JINJA_PUSH(j, items, entry->key);
    } else if (term.kind == SW_TERM_STRING) {
        for (size_t at = 0, n; at < term.text.n; at += n) {
            n = sw_utf8_length(term.text.at[at]);
            SW_JINJA_PUSH(j, items, sw_term_string((sw_string_view){term.text.at + at, n}));
        }
    } else if (term.kind != SW_TERM_UNDEFINED) {
        sw_term_reject(j, term, "something to loop over");
    }
    return (sw_items){items.at, items.n};
}
