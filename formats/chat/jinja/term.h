/* The values that a template computes with, which behave as Python's do. Only a namespace ever changes. */
#ifndef SW_FORMATS_CHAT_JINJA_TERM_H
#define SW_FORMATS_CHAT_JINJA_TERM_H

#include "formats/chat/jinja/run.h"

typedef enum sw_term_kind {
    SW_TERM_ABSENT, /* an argument that was left out, which a template never sees */
    SW_TERM_UNDEFINED,
    SW_TERM_NONE,
    SW_TERM_BOOL,
    SW_TERM_INT,
    SW_TERM_FLOAT,
    SW_TERM_STRING,
    SW_TERM_LIST,
    SW_TERM_TUPLE,
    SW_TERM_RANGE,
    SW_TERM_VIEW,      /* what a dict's keys(), values() and items() give */
    SW_TERM_GENERATOR, /* what select, map and their like give; it is always true and has no length */
    SW_TERM_DICT,
    SW_TERM_NAMESPACE,
    SW_TERM_LOOP,
    SW_TERM_MACRO,
    SW_TERM_FUNCTION,
    SW_TERM_METHOD, /* one that is named without being called */
} sw_term_kind;

typedef struct sw_term sw_term;
typedef SW_LIST(sw_term) sw_terms;

typedef struct sw_items {
    const sw_term *at;
    size_t n;
} sw_items;

struct sw_term {
    sw_term_kind kind;
    bool is_markup; /* a string that went through `safe` or `escape` */
    union {
        int64_t integer; /* also of a bool */
        double real;
        sw_string_view text; /* valid UTF-8; also the name of a function, a method or what is undefined */
        sw_items items;      /* from a list to a generator */
        struct sw_table *table;
        struct sw_loop *loop;
        const struct sw_node *macro;
    };
    union {
        sw_bytes *storage;      /* of a string or list that `+` made, and that the next `+` may extend */
        bool *is_used;          /* of a generator */
        struct sw_scope *scope; /* in which a macro was defined */
    };
};

typedef struct sw_table_entry {
    sw_term key, value;
} sw_table_entry;

/* Keeps the order of insertion. */
typedef struct sw_table {
    sw_table_entry *at;
    size_t n, capacity;
} sw_table;

/* ---- Making them ---- */

#define SW_TERM(of_kind, ...) ((sw_term){.kind = SW_TERM_##of_kind, __VA_ARGS__})

static inline sw_term sw_term_bool(bool value)
{
    return SW_TERM(BOOL, .integer = value);
}

static inline sw_term sw_term_int(int64_t value)
{
    return SW_TERM(INT, .integer = value);
}

static inline sw_term sw_term_string(sw_string_view text)
{
    return SW_TERM(STRING, .text = {text.n ? text.at : "", text.n});
}

/* Of any kind from a list to a generator. It shares the items. */
sw_term sw_term_sequence(sw_jinja *j, sw_term_kind kind, sw_terms items);
sw_term sw_term_empty_dict(sw_jinja *j);

/* It shares the JSON's strings. */
sw_term sw_term_from_json(sw_jinja *j, const json_t *json);

/* NULL if the key is not there. */
sw_term *sw_table_find(sw_jinja *j, const sw_table *table, sw_term key);
void sw_table_set(sw_jinja *j, sw_table *table, sw_term key, sw_term value);

/* The entries as tuples of key and value. */
sw_terms sw_table_pairs(sw_jinja *j, const sw_table *table);

/* ---- Asking about them ---- */

static inline bool sw_term_is_whole(sw_term term)
{
    return term.kind == SW_TERM_BOOL || term.kind == SW_TERM_INT;
}

static inline bool sw_term_is_number(sw_term term)
{
    return sw_term_is_whole(term) || term.kind == SW_TERM_FLOAT;
}

/* Whether it is a list, a tuple or a range, which can be indexed. */
static inline bool sw_term_is_indexed(sw_term term)
{
    return term.kind >= SW_TERM_LIST && term.kind <= SW_TERM_RANGE;
}

/* Whether an argument has a value other than none. */
static inline bool sw_term_is_given(sw_term term)
{
    return term.kind != SW_TERM_ABSENT && term.kind != SW_TERM_NONE;
}

/* Its kind for a message, such as "a list". */
const char *sw_term_describe(sw_term term);

/* Fails because the term is not `wanted`, such as "a string". */
_Noreturn void sw_term_reject(sw_jinja *j, sw_term term, const char *wanted);

/* Each fails if the term is of another kind. */
sw_string_view sw_term_text(sw_jinja *j, sw_term term);
int64_t sw_term_integer(sw_jinja *j, sw_term term);
double sw_term_real(sw_jinja *j, sw_term term);
const sw_table *sw_term_table(sw_jinja *j, sw_term term);

bool sw_term_is_true(sw_term term);
size_t sw_term_length(sw_jinja *j, sw_term term);

/* What a loop over the term visits. */
sw_items sw_term_items(sw_jinja *j, sw_term term);

/* ---- Operators (operators.c) ---- */

bool sw_term_equals(sw_jinja *j, sw_term a, sw_term b);
bool sw_term_contains(sw_jinja *j, sw_term whole, sw_term part);

/* Negative, zero or positive, as `a` is less than, equal to or greater than `b`. */
int sw_term_order(sw_jinja *j, sw_term a, sw_term b);

/* Any arithmetic operator, comparison, `~` or `in`, as a template spells it. */
sw_term sw_term_operate(sw_jinja *j, sw_term a, sw_string_view sign, sw_term b);

/* A stable sort of `items` by the `keys` that stand at the same indices. */
sw_terms sw_terms_sort(sw_jinja *j, sw_items items, sw_items keys, bool descends);

/* ---- Subscripts (subscripts.c) ---- */

sw_term sw_term_attribute(sw_jinja *j, sw_term term, sw_string_view name);
sw_term sw_term_item(sw_jinja *j, sw_term term, sw_term key);
sw_term sw_term_slice(sw_jinja *j, sw_term term, const sw_term bounds[3]);

/* ---- As text (print.c) ---- */

/* Python's str(), and its repr(). */
sw_string_view sw_term_str(sw_jinja *j, sw_term term);
void sw_term_write_repr(sw_jinja *j, sw_bytes *out, sw_term term);

/* The text with HTML's special characters escaped, unless it is markup already. */
sw_term sw_term_escape(sw_jinja *j, sw_term term);

/* The arguments of Python's json.dumps(). */
typedef struct sw_json_style {
    bool is_ascii, is_indented, sorts_keys;
    sw_string_view indent, comma, colon;
} sw_json_style;

sw_string_view sw_term_to_json(sw_jinja *j, sw_term term, const sw_json_style *style);

#endif
