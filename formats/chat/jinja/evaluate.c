/* Expressions. */
#include "formats/chat/jinja/execute.h"

static sw_term look_up(sw_jinja *j, sw_string_view name)
{
    for (const sw_scope *scope = j->scope; scope; scope = scope->outer) {
        const sw_term *value = sw_table_find(j, &scope->variables, sw_term_string(name));
        if (value)
            return *value;
        if (scope->is_macro && sw_string_view_is_among(name, "varargs kwargs"))
            sw_jinja_refuse(j, "'%.*s' in a macro", SW_QUOTED(name));
    }
    if (sw_string_view_is(name, "self"))
        sw_jinja_refuse(j, "'self'");
    return sw_jinja_has_function(name) ? SW_TERM(FUNCTION, .text = name) : SW_TERM(UNDEFINED, .text = name);
}

static sw_term evaluate_sequence(sw_jinja *j, sw_term_kind kind, const sw_node *chain)
{
    sw_terms items = {0};
    for (const sw_node *item = chain; item; item = item->next)
        SW_JINJA_PUSH(j, items, sw_jinja_evaluate(j, item));
    return sw_term_sequence(j, kind, items);
}

static sw_term evaluate_dict(sw_jinja *j, const sw_node *chain)
{
    sw_term dict = sw_term_empty_dict(j);
    for (const sw_node *entry = chain; entry; entry = entry->next->next) {
        sw_term key = sw_jinja_evaluate(j, entry);
        sw_table_set(j, dict.table, key, sw_jinja_evaluate(j, entry->next));
    }
    return dict;
}

static sw_term evaluate_slice(sw_jinja *j, sw_term owner, const sw_node *node)
{
    sw_term bounds[3] = {0};
    for (size_t i = 0; i < SW_COUNT(bounds); i++)
        if (node->part[i + 1])
            bounds[i] = sw_jinja_evaluate(j, node->part[i + 1]);
    return sw_term_slice(j, owner, bounds);
}

/* ---- Calls ---- */

static void add_argument(sw_jinja *j, sw_call *call, sw_string_view name, sw_term value)
{
    if (name.n == 0) {
        SW_JINJA_PUSH(j, call->positional, value);
    } else if (sw_string_view_is(name, "*")) {
        sw_items items = sw_term_items(j, value);
        SW_EACH (item, items)
            SW_JINJA_PUSH(j, call->positional, *item);
    } else if (sw_string_view_is(name, "**")) {
        const sw_table *table = sw_term_table(j, value);
        SW_EACH (entry, *table)
            sw_table_set(j, &call->named, sw_term_string(sw_term_text(j, entry->key)), entry->value);
    } else {
        sw_table_set(j, &call->named, sw_term_string(name), value);
    }
}

/* A call, a filter or a test. */
static sw_term evaluate_call(sw_jinja *j, const sw_node *node)
{
    const sw_node *first = node->part[0];
    bool has_owner = node->kind == SW_NODE_CALL && first->kind == SW_NODE_ATTRIBUTE;
    sw_term few[4];
    sw_call call = {.name = node->name, .positional = {few, 0, SW_COUNT(few)}};
    call.self = sw_jinja_evaluate(j, has_owner ? first->part[0] : first);
    sw_term callee = has_owner ? sw_term_attribute(j, call.self, first->name) : call.self;
    for (const sw_node *argument = node->part[1]; argument; argument = argument->next)
        add_argument(j, &call, argument->name, sw_jinja_evaluate(j, argument->part[0]));
    j->line = node->line;
    if (node->kind == SW_NODE_FILTER)
        return sw_jinja_filter(j, &call);
    if (node->kind == SW_NODE_TEST)
        return sw_term_bool(sw_jinja_test(j, &call));
    if (callee.kind == SW_TERM_MACRO)
        return sw_jinja_call_macro(j, callee, &call);
    if (callee.kind != SW_TERM_FUNCTION && callee.kind != SW_TERM_METHOD)
        sw_term_reject(j, callee, "something to call");
    call.name = callee.text;
    if (callee.kind == SW_TERM_FUNCTION)
        return sw_jinja_function(j, &call);
    if (!has_owner || call.self.kind == SW_TERM_NAMESPACE || callee.text.at != first->name.at)
        sw_jinja_refuse(j, "calling the method '%.*s' apart from its owner", SW_QUOTED(call.name));
    return sw_jinja_method(j, &call);
}

/* ---- Operators ---- */

static sw_term evaluate_unary(sw_jinja *j, sw_string_view sign, sw_term operand)
{
    if (sw_string_view_is(sign, "not"))
        return sw_term_bool(!sw_term_is_true(operand));
    if (!sw_term_is_number(operand))
        sw_term_reject(j, operand, "a number");
    return sw_term_operate(j, sw_term_int(sw_string_view_is(sign, "-") ? -1 : 1), sw_string_view_of("*"),
                           operand);
}

static sw_term evaluate_comparison(sw_jinja *j, sw_term left, const sw_node *chain)
{
    for (const sw_node *link = chain; link; link = link->next) {
        sw_term right = sw_jinja_evaluate(j, link->part[0]);
        if (!sw_term_is_true(sw_term_operate(j, left, link->name, right)))
            return sw_term_bool(false);
        left = right;
    }
    return sw_term_bool(true);
}

/* A node whose first part has been evaluated. */
static sw_term evaluate_rest(sw_jinja *j, const sw_node *node, sw_term first)
{
    switch (node->kind) {
    case SW_NODE_ATTRIBUTE:
        return sw_term_attribute(j, first, node->name);
    case SW_NODE_ITEM:
        return sw_term_item(j, first, sw_jinja_evaluate(j, node->part[1]));
    case SW_NODE_SLICE:
        return evaluate_slice(j, first, node);
    case SW_NODE_UNARY:
        return evaluate_unary(j, node->name, first);
    case SW_NODE_BINARY:
        return sw_term_operate(j, first, node->name, sw_jinja_evaluate(j, node->part[1]));
    case SW_NODE_COMPARISON:
        return evaluate_comparison(j, first, node->part[1]);
    case SW_NODE_CONDITIONAL: {
        const sw_node *chosen = node->part[sw_term_is_true(first) ? 1 : 2];
        return chosen ? sw_jinja_evaluate(j, chosen) : SW_TERM(UNDEFINED);
    }
    default: /* `and` and `or` */
        return sw_term_is_true(first) == (node->kind == SW_NODE_OR) ? first
                                                                    : sw_jinja_evaluate(j, node->part[1]);
    }
}

static sw_term evaluate_node(sw_jinja *j, const sw_node *node)
{
    switch (node->kind) {
    case SW_NODE_CONSTANT:
        return node->constant;
    case SW_NODE_VARIABLE:
        return look_up(j, node->name);
    case SW_NODE_LIST:
        return evaluate_sequence(j, SW_TERM_LIST, node->part[0]);
    case SW_NODE_TUPLE:
        return evaluate_sequence(j, SW_TERM_TUPLE, node->part[0]);
    case SW_NODE_DICT:
        return evaluate_dict(j, node->part[0]);
    case SW_NODE_CAPTURE:
        return sw_jinja_capture(j, node->part[0]);
    case SW_NODE_CALL:
    case SW_NODE_FILTER:
    case SW_NODE_TEST:
        return evaluate_call(j, node);
    default:
        return evaluate_rest(j, node, sw_jinja_evaluate(j, node->part[0]));
    }
}

sw_term sw_jinja_evaluate(sw_jinja *j, const sw_node *node)
{
    j->line = node->line;
    sw_jinja_enter(j);
    sw_term value = evaluate_node(j, node);
    sw_jinja_leave(j);
    return value;
}
