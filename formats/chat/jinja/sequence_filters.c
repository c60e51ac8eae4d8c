/* The filters that work on sequences and dicts. */
#include "base/text.h"
#include "formats/chat/jinja/builtins.h"
#include "formats/chat/jinja/strings.h"

enum { KEEPS = 1, BY_ATTRIBUTE = 2 };

static sw_items items_of(sw_terms terms)
{
    return (sw_items){terms.at, terms.n};
}

/* Follows a filter's `attribute`: an index, or names and indices with dots between. `fallback` may be absent,
 * and otherwise replaces what is undefined. */
static sw_term follow(sw_jinja *j, sw_term item, sw_term attribute, sw_term fallback)
{
    if (!sw_term_is_given(attribute))
        return item;
    sw_items steps = {&attribute, 1};
    if (attribute.kind == SW_TERM_STRING &&
        sw_term_contains(j, attribute, sw_term_string(sw_string_view_of("."))))
        steps = items_of(
            sw_string_split(j, attribute.text, sw_term_string(sw_string_view_of(".")), -1, SW_SIDE_LEFT));
    SW_EACH (step, steps) {
        char digits[20] = "";
        int64_t index;
        if (step->kind == SW_TERM_STRING && step->text.n < sizeof digits)
            memcpy(digits, step->text.at, step->text.n);
        bool is_index = *digits >= '0' && *digits <= '9' && sw_parse_count(digits, &index);
        item = sw_term_item(j, item, is_index ? sw_term_int(index) : *step);
        if (item.kind == SW_TERM_UNDEFINED && sw_term_is_given(fallback))
            item = fallback;
    }
    return item;
}

/* What the items are compared by. Unless the filter is told otherwise, strings compare in lower case. */
static sw_items keys_of(sw_jinja *j, sw_items items, sw_term attribute, sw_term is_case_sensitive)
{
    sw_terms keys = {0};
    SW_EACH (item, items) {
        sw_term key = follow(j, *item, attribute, SW_TERM(ABSENT));
        if (key.kind == SW_TERM_STRING && !sw_term_is_true(is_case_sensitive))
            key = sw_term_string(sw_string_change_case(j, key.text, SW_CASE_LOWER));
        SW_JINJA_PUSH(j, keys, key);
    }
    return items_of(keys);
}

/* ---- One value from many ---- */

static sw_term first_or_last(sw_jinja *j, const sw_call *call)
{
    sw_items items = sw_term_items(j, call->self);
    return items.n ? items.at[call->variant == SW_SIDE_LEFT ? 0 : items.n - 1] : SW_TERM(UNDEFINED);
}

static sw_term extreme(sw_jinja *j, const sw_call *call)
{
    sw_items items = sw_term_items(j, call->self),
             keys = keys_of(j, items, call->argument[1], call->argument[0]);
    size_t best = 0;
    for (size_t i = 1; i < keys.n; i++)
        if (sw_term_order(j, keys.at[i], keys.at[best]) * call->variant > 0)
            best = i;
    return items.n ? items.at[best] : SW_TERM(UNDEFINED);
}

static sw_term sum(sw_jinja *j, const sw_call *call)
{
    sw_term total = call->argument[1].kind == SW_TERM_ABSENT ? sw_term_int(0) : call->argument[1];
    sw_items items = sw_term_items(j, call->self);
    SW_EACH (item, items)
        total = sw_term_operate(j, total, sw_string_view_of("+"),
                                follow(j, *item, call->argument[0], SW_TERM(ABSENT)));
    if (total.kind == SW_TERM_FLOAT) /* its rounding depends on Python's version */
        sw_jinja_refuse(j, "the filter 'sum' on floats");
    return total;
}

static sw_term join(sw_jinja *j, const sw_call *call)
{
    sw_bytes out = {0};
    sw_items items = sw_term_items(j, call->self);
    SW_EACH (item, items) {
        if (item > items.at && call->argument[0].kind != SW_TERM_ABSENT)
            sw_jinja_write(j, &out, sw_term_str(j, call->argument[0]));
        sw_jinja_write(j, &out, sw_term_str(j, follow(j, *item, call->argument[1], SW_TERM(ABSENT))));
    }
    return sw_term_string(SW_STRING_VIEW(out));
}

/* ---- Other orders and forms ---- */

static sw_term to_list(sw_jinja *j, const sw_call *call)
{
    return SW_TERM(LIST, .items = sw_term_items(j, call->self));
}

static sw_term to_pairs(sw_jinja *j, const sw_call *call)
{
    sw_terms pairs = {0};
    if (call->self.kind != SW_TERM_UNDEFINED)
        pairs = sw_table_pairs(j, sw_term_table(j, call->self));
    return sw_term_sequence(j, SW_TERM_GENERATOR, pairs);
}

static sw_term reverse(sw_jinja *j, const sw_call *call)
{
    const sw_term backwards[3] = {[2] = sw_term_int(-1)};
    if (call->self.kind == SW_TERM_STRING)
        return sw_term_slice(j, call->self, backwards);
    sw_term list = sw_term_slice(j, to_list(j, call), backwards);
    if (call->self.kind == SW_TERM_GENERATOR)
        return list;
    return sw_term_sequence(j, SW_TERM_GENERATOR, (sw_terms){(sw_term *)list.items.at, list.items.n, 0});
}

static sw_term sort(sw_jinja *j, const sw_call *call)
{
    sw_term attribute = call->argument[2];
    if (attribute.kind == SW_TERM_STRING &&
        sw_term_contains(j, attribute, sw_term_string(sw_string_view_of(","))))
        sw_jinja_refuse(j, "the filter 'sort' by several attributes");
    sw_items items = sw_term_items(j, call->self), keys = keys_of(j, items, attribute, call->argument[1]);

    /* Jinja puts each key in a list, so keys that have no order may still be equal. */
    sw_terms lists = {0};
    SW_EACH (key, keys)
        SW_JINJA_PUSH(j, lists, SW_TERM(LIST, .items = {key, 1}));
    return sw_term_sequence(j, SW_TERM_LIST,
                            sw_terms_sort(j, items, items_of(lists), sw_term_is_true(call->argument[0])));
}

static sw_term sort_dict(sw_jinja *j, const sw_call *call)
{
    sw_string_view by = call->argument[1].kind == SW_TERM_ABSENT ? sw_string_view_of("key")
                                                                 : sw_term_text(j, call->argument[1]);
    if (!sw_string_view_is_among(by, "key value"))
        sw_jinja_fail(j, "'dictsort' sorts by key or by value, not by '%.*s'", SW_QUOTED(by));
    sw_items pairs = items_of(sw_table_pairs(j, sw_term_table(j, call->self)));
    sw_items keys = keys_of(j, pairs, sw_term_int(sw_string_view_is(by, "value")), call->argument[0]);
    return sw_term_sequence(j, SW_TERM_LIST,
                            sw_terms_sort(j, pairs, keys, sw_term_is_true(call->argument[2])));
}

static sw_term unique(sw_jinja *j, const sw_call *call)
{
    sw_items items = sw_term_items(j, call->self),
             keys = keys_of(j, items, call->argument[1], call->argument[0]);
    sw_terms firsts = {0};
    sw_table seen = {0};
    for (size_t i = 0; i < keys.n; i++) {
        sw_table_set(j, &seen, keys.at[i], SW_TERM(NONE));
        if (seen.n > firsts.n)
            SW_JINJA_PUSH(j, firsts, items.at[i]);
    }
    return sw_term_sequence(j, SW_TERM_GENERATOR, firsts);
}

/* ---- Those that apply another filter or a test ---- */

/* These filters take anything false, such as none, for an empty sequence. */
static sw_items items_if_true(sw_jinja *j, sw_term term)
{
    return sw_term_is_true(term) ? sw_term_items(j, term) : (sw_items){0};
}

/* The call whose name is the outer call's argument at `index`, with the arguments after that. */
static sw_call inner_call(sw_jinja *j, const sw_call *outer, size_t index, sw_term self)
{
    size_t n = outer->positional.n - index - 1;
    return (sw_call){.name = sw_term_text(j, outer->positional.at[index]),
                     .self = self,
                     .positional = {outer->positional.at + index + 1, n, n},
                     .named = outer->named};
}

static sw_term map(sw_jinja *j, const sw_call *call)
{
    const sw_term *attribute = sw_table_find(j, &call->named, sw_term_string(sw_string_view_of("attribute")));
    const sw_term *fallback = sw_table_find(j, &call->named, sw_term_string(sw_string_view_of("default")));
    if (call->positional.n == 0 && (!attribute || call->named.n > 1U + !!fallback))
        sw_jinja_fail(j, "'map' takes the name of a filter, or an attribute and a default");
    sw_terms results = {0};
    sw_items items = items_if_true(j, call->self);
    SW_EACH (item, items) {
        if (call->positional.n == 0) {
            SW_JINJA_PUSH(j, results, follow(j, *item, *attribute, fallback ? *fallback : SW_TERM(ABSENT)));
        } else {
            sw_call filter = inner_call(j, call, 0, *item);
            SW_JINJA_PUSH(j, results, sw_jinja_filter(j, &filter));
        }
    }
    return sw_term_sequence(j, SW_TERM_GENERATOR, results);
}

static sw_term choose(sw_jinja *j, const sw_call *call)
{
    size_t test_index = call->variant & BY_ATTRIBUTE ? 1 : 0;
    if (call->positional.n < test_index)
        sw_jinja_fail(j, "'%.*s' needs the name of an attribute", SW_QUOTED(call->name));
    sw_terms chosen = {0};
    sw_items items = items_if_true(j, call->self);
    SW_EACH (item, items) {
        sw_jinja_spend(j, 1);
        sw_term value = test_index ? follow(j, *item, call->positional.at[0], SW_TERM(ABSENT)) : *item;
        bool passes = sw_term_is_true(value);
        if (call->positional.n > test_index) {
            sw_call test = inner_call(j, call, test_index, value);
            passes = sw_jinja_test(j, &test);
        }
        if (passes == !!(call->variant & KEEPS))
            SW_JINJA_PUSH(j, chosen, *item);
    }
    return sw_term_sequence(j, SW_TERM_GENERATOR, chosen);
}

const sw_builtin sw_sequence_filters[] = {
    {"first", first_or_last, "", 0, SW_SIDE_LEFT},
    {"last", first_or_last, "", 0, SW_SIDE_RIGHT},
    {"min", extreme, "case_sensitive attribute", 0, -1},
    {"max", extreme, "case_sensitive attribute", 0, 1},
    {"sum", sum, "attribute start", 0, 0},
    {"join", join, "d attribute", 0, 0},
    {"list", to_list, "", 0, 0},
    {"items", to_pairs, "", 0, 0},
    {"reverse", reverse, "", 0, 0},
    {"sort", sort, "reverse case_sensitive attribute", 0, 0},
    {"dictsort", sort_dict, "case_sensitive by reverse", 0, 0},
    {"unique", unique, "case_sensitive attribute", 0, 0},
    {"map", map, NULL, 0, 0},
    {"select", choose, NULL, 0, KEEPS},
    {"reject", choose, NULL, 0, 0},
    {"selectattr", choose, NULL, 0, BY_ATTRIBUTE | KEEPS},
    {"rejectattr", choose, NULL, 0, BY_ATTRIBUTE},
    {0},
};
