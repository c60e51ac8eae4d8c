/* The filters, tests, methods and functions that a template can call. */
#ifndef SW_FORMATS_CHAT_JINJA_BUILTINS_H
#define SW_FORMATS_CHAT_JINJA_BUILTINS_H

#include "formats/chat/jinja/term.h"

typedef struct sw_call {
    sw_string_view name;
    sw_term self; /* the input of a filter or test, or the owner of a method */
    sw_terms positional;
    sw_table named;

    /* Set from the builtin's row */
    sw_term argument[4]; /* in the order of its parameters; SW_TERM_ABSENT where left out */
    int variant;
} sw_call;

/* A row of a table, which ends with a zeroed one. */
typedef struct sw_builtin {
    const char *name;
    sw_term (*run)(sw_jinja *j, const sw_call *call);
    const char *parameters; /* Python's names, with spaces between; NULL if `run` takes any arguments */
    size_t n_required;
    int variant; /* tells apart the rows that share a function */
} sw_builtin;

/* Runs the table's row of the call's name, or refuses the call as a `kind` of builtin, such as "filter". */
sw_term sw_builtin_run(sw_jinja *j, const sw_builtin *table, const char *kind, sw_call *call);
const sw_builtin *sw_builtin_find(const sw_builtin *table, sw_string_view name);

sw_term sw_jinja_filter(sw_jinja *j, sw_call *call);
bool sw_jinja_test(sw_jinja *j, sw_call *call);
sw_term sw_jinja_method(sw_jinja *j, sw_call *call);
sw_term sw_jinja_function(sw_jinja *j, sw_call *call);
bool sw_jinja_has_function(sw_string_view name);

/* Those that work on sequences and dicts, which sw_jinja_filter() falls back on. */
extern const sw_builtin sw_sequence_filters[];

void sw_namespace_set(sw_jinja *j, sw_term namespace, sw_string_view name, sw_term value);

/* An integer argument that is -1 if it is left out or none. */
static inline int64_t sw_call_limit(sw_jinja *j, sw_term argument)
{
    return sw_term_is_given(argument) ? sw_term_integer(j, argument) : -1;
}

#endif
