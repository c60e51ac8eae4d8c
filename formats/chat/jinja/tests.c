/* The tests that follow `is`. */
#include "formats/chat/jinja/builtins.h"

#define KIND(name) (1 << SW_TERM_##name)

enum {
    NUMBERS = KIND(BOOL) | KIND(INT) | KIND(FLOAT),
    /* To Jinja, a sequence is what has a length and takes subscripts. */
    SEQUENCES = KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(RANGE) | KIND(DICT),
    ITERABLES = SEQUENCES | KIND(VIEW) | KIND(GENERATOR) | KIND(LOOP),
    CALLABLES = KIND(UNDEFINED) | KIND(LOOP) | KIND(MACRO) | KIND(FUNCTION) | KIND(METHOD),
};

enum { EQUAL, UNEQUAL, LESS, AT_MOST, GREATER, AT_LEAST, AMONG };

static sw_term has_kind(sw_jinja *j, const sw_call *call)
{
    (void)j;
    return sw_term_bool(call->variant & (1 << call->self.kind));
}

static sw_term is_boolean(sw_jinja *j, const sw_call *call)
{
    (void)j;
    return sw_term_bool(call->self.kind == SW_TERM_BOOL && call->self.integer == call->variant);
}

static sw_term compares(sw_jinja *j, const sw_call *call)
{
    static const char *const signs[] = {[EQUAL] = "==",  [UNEQUAL] = "!=",  [LESS] = "<",  [AT_MOST] = "<=",
                                        [GREATER] = ">", [AT_LEAST] = ">=", [AMONG] = "in"};
    return sw_term_operate(j, call->self, sw_string_view_of(signs[call->variant]), call->argument[0]);
}

static sw_term has_remainder(sw_jinja *j, const sw_call *call)
{
    sw_term divisor = call->argument[0].kind == SW_TERM_ABSENT ? sw_term_int(2) : call->argument[0];
    sw_term remainder = sw_term_operate(j, call->self, sw_string_view_of("%"), divisor);
    return sw_term_bool(sw_term_equals(j, remainder, sw_term_int(call->variant)));
}

/* Whether other equal values are one object is up to Python. */
static sw_term is_same(sw_jinja *j, const sw_call *call)
{
    sw_term a = call->self, b = call->argument[0];
    if (a.kind != b.kind || !sw_term_equals(j, a, b))
        return sw_term_bool(false);
    if (a.kind != SW_TERM_NONE && a.kind != SW_TERM_BOOL)
        sw_jinja_refuse(j, "the test 'sameas' on %s", sw_term_describe(a));
    return sw_term_bool(true);
}

static const sw_builtin tests[] = {
    {"defined", has_kind, "", 0, ~KIND(UNDEFINED)},
    {"undefined", has_kind, "", 0, KIND(UNDEFINED)},
    {"none", has_kind, "", 0, KIND(NONE)},
    {"string", has_kind, "", 0, KIND(STRING)},
    {"mapping", has_kind, "", 0, KIND(DICT)},
    {"boolean", has_kind, "", 0, KIND(BOOL)},
    {"integer", has_kind, "", 0, KIND(INT)},
    {"float", has_kind, "", 0, KIND(FLOAT)},
    {"number", has_kind, "", 0, NUMBERS},
    {"sequence", has_kind, "", 0, SEQUENCES},
    {"iterable", has_kind, "", 0, ITERABLES},
    {"callable", has_kind, "", 0, CALLABLES},
    {"true", is_boolean, "", 0, true},
    {"false", is_boolean, "", 0, false},
    {"sameas", is_same, "other", 1, 0},
    {"even", has_remainder, "", 0, 0},
    {"odd", has_remainder, "", 0, 1},
    {"divisibleby", has_remainder, "num", 1, 0},
    {"in", compares, "seq", 1, AMONG},
    {"==", compares, "b", 1, EQUAL},
    {"eq", compares, "b", 1, EQUAL},
    {"equalto", compares, "b", 1, EQUAL},
    {"!=", compares, "b", 1, UNEQUAL},
    {"ne", compares, "b", 1, UNEQUAL},
    {"<", compares, "b", 1, LESS},
    {"lt", compares, "b", 1, LESS},
    {"lessthan", compares, "b", 1, LESS},
    {"<=", compares, "b", 1, AT_MOST},
    {"le", compares, "b", 1, AT_MOST},
    {">", compares, "b", 1, GREATER},
    {"gt", compares, "b", 1, GREATER},
    {"greaterthan", compares, "b", 1, GREATER},
    {">=", compares, "b", 1, AT_LEAST},
    {"ge", compares, "b", 1, AT_LEAST},
    {0},
};

bool sw_jinja_test(sw_jinja *j, sw_call *call)
{
    return sw_term_is_true(sw_builtin_run(j, tests, "test", call));
}
