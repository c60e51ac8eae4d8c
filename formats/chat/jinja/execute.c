/* Statements, with their scopes, loops and macros. */
#include "formats/chat/jinja/execute.h"

typedef enum flow { GOES_ON, BREAKS, CONTINUES } flow;

static flow run_statements(sw_jinja *j, const sw_node *statements);

/* ---- Scopes ---- */

/* Returns the scope that was current, to be given to leave_scope(). */
static sw_scope *enter_scope(sw_jinja *j, sw_scope *outer)
{
    sw_scope *before = j->scope, *scope = j->spare_scopes;
    if (scope)
        j->spare_scopes = scope->outer;
    else
        scope = sw_jinja_allocate(j, sizeof *scope);
    *scope = (sw_scope){.variables = {scope->variables.at, 0, scope->variables.capacity}, .outer = outer};
    j->scope = scope;
    return before;
}

static void leave_scope(sw_jinja *j, sw_scope *before)
{
    if (!j->scope->is_kept) {
        j->scope->outer = j->spare_scopes;
        j->spare_scopes = j->scope;
    }
    j->scope = before;
}

static flow run_in_scope(sw_jinja *j, const sw_node *statements)
{
    sw_scope *before = enter_scope(j, j->scope);
    flow result = run_statements(j, statements);
    leave_scope(j, before);
    return result;
}

static void define(sw_jinja *j, sw_string_view name, sw_term value)
{
    sw_table_set(j, &j->scope->variables, sw_term_string(name), value);
}

static void assign(sw_jinja *j, const sw_node *target, sw_term value)
{
    if (target->kind == SW_NODE_VARIABLE) {
        define(j, target->name, value);
    } else if (target->kind == SW_NODE_ATTRIBUTE) {
        sw_term owner = sw_jinja_evaluate(j, target->part[0]);
        if (owner.kind != SW_TERM_NAMESPACE)
            sw_term_reject(j, owner, "a namespace");
        sw_namespace_set(j, owner, target->name, value);
    } else {
        sw_items items = sw_term_items(j, value);
        const sw_node *part = target->part[0];
        size_t i = 0;
        sw_jinja_enter(j);
        for (; part && i < items.n; part = part->next)
            assign(j, part, items.at[i++]);
        sw_jinja_leave(j);
        if (part || i < items.n)
            sw_jinja_fail(j, "%zu values are unpacked into another number of names", items.n);
    }
}

/* ---- Loops ----
 * A loop's condition is tried on an item only when that item is needed, as the passes before it may change a
 * namespace that the condition reads. */

typedef struct sw_loop {
    const sw_node *node;
    sw_scope *scope; /* around the loop; NULL once it has ended */
    sw_items items;
    size_t n_tried; /* of the items, by the condition */
    sw_terms passed;
    size_t index;
} sw_loop;

/* The items to visit, of which it finds at least `wanted` if there are so many. */
static sw_items find_items(sw_jinja *j, sw_loop *loop, size_t wanted)
{
    const sw_node *condition = loop->node->part[2];
    if (!loop->scope)
        sw_jinja_refuse(j, "using 'loop' after its loop has ended");
    if (!condition)
        return loop->items;
    while (loop->passed.n < wanted && loop->n_tried < loop->items.n) {
        sw_term item = loop->items.at[loop->n_tried++];
        sw_scope *before = enter_scope(j, loop->scope);
        assign(j, loop->node->part[0], item);
        if (sw_term_is_true(sw_jinja_evaluate(j, condition)))
            SW_JINJA_PUSH(j, loop->passed, item);
        leave_scope(j, before);
    }
    return (sw_items){loop->passed.at, loop->passed.n};
}

sw_term sw_loop_attribute(sw_jinja *j, sw_loop *loop, sw_string_view name)
{
    size_t index = loop->index;
    bool counts_from_one = !sw_string_view_ends(name, sw_string_view_of("0"));
    if (sw_string_view_is_among(name, "index0 index"))
        return sw_term_int((int64_t)index + counts_from_one);
    if (sw_string_view_is(name, "first"))
        return sw_term_bool(index == 0);
    if (sw_string_view_is(name, "last"))
        return sw_term_bool(find_items(j, loop, index + 2).n == index + 1);
    if (sw_string_view_is_among(name, "previtem nextitem")) {
        size_t other = sw_string_view_is(name, "nextitem") ? index + 1 : index - 1;
        sw_items items = find_items(j, loop, other + 1);
        return other < items.n ? items.at[other] : SW_TERM(ABSENT);
    }
    if (sw_string_view_is(name, "length"))
        return sw_term_int((int64_t)find_items(j, loop, SIZE_MAX).n);
    if (sw_string_view_is_among(name, "revindex0 revindex"))
        return sw_term_int((int64_t)(find_items(j, loop, SIZE_MAX).n - index) - !counts_from_one);
    return sw_string_view_is_among(name, "depth0 depth") ? sw_term_int(counts_from_one) : SW_TERM(ABSENT);
}

static flow run_for(sw_jinja *j, const sw_node *node)
{
    sw_loop *loop = sw_jinja_allocate(j, sizeof *loop);
    *loop = (sw_loop){node, j->scope, .items = sw_term_items(j, sw_jinja_evaluate(j, node->part[1]))};
    bool has_finished_a_pass = false;
    flow result = GOES_ON;
    for (size_t i = 0; result != BREAKS; i++) {
        sw_items items = find_items(j, loop, i + 1);
        if (i >= items.n)
            break;
        loop->index = i;
        sw_scope *before = enter_scope(j, j->scope);
        define(j, sw_string_view_of("loop"), SW_TERM(LOOP, .loop = loop));
        assign(j, node->part[0], items.at[i]);
        result = run_statements(j, node->part[3]);
        leave_scope(j, before);
        has_finished_a_pass |= result == GOES_ON;
    }
    loop->scope = NULL;
    /* Jinja also runs `else` if `break` or `continue` cut every pass short. */
    return has_finished_a_pass ? GOES_ON : run_in_scope(j, node->part[4]);
}

/* ---- Macros ---- */

sw_term sw_jinja_capture(sw_jinja *j, const sw_node *statements)
{
    sw_bytes text = {0}, *out = j->out;
    j->out = &text;
    run_in_scope(j, statements);
    j->out = out;
    return sw_term_string(SW_STRING_VIEW(text));
}

static void define_macro(sw_jinja *j, const sw_node *node)
{
    for (sw_scope *scope = j->scope; scope && !scope->is_kept; scope = scope->outer)
        scope->is_kept = true;
    define(j, node->name, SW_TERM(MACRO, .macro = node, .scope = j->scope));
}

/* The argument for the parameter at an index, or NULL. */
static const sw_term *find_argument(sw_jinja *j, const sw_call *call, size_t index, const sw_node *parameter)
{
    return index < call->positional.n ? &call->positional.at[index]
                                      : sw_table_find(j, &call->named, sw_term_string(parameter->name));
}

sw_term sw_jinja_call_macro(sw_jinja *j, sw_term macro, const sw_call *call)
{
    const sw_node *parameters = macro.macro->part[0];
    sw_scope *before = enter_scope(j, macro.scope);
    j->scope->is_macro = true;
    size_t index = 0, n_taken = 0;
    for (const sw_node *parameter = parameters; parameter; parameter = parameter->next) {
        const sw_term *argument = find_argument(j, call, index++, parameter);
        define(j, parameter->name, argument ? *argument : SW_TERM(UNDEFINED, .text = parameter->name));
        n_taken += argument != NULL;
    }
    if (n_taken != call->positional.n + call->named.n)
        sw_jinja_refuse(j, "calling the macro '%.*s' with arguments that it does not name",
                        SW_QUOTED(macro.macro->name));
    index = 0;
    for (const sw_node *parameter = parameters; parameter; parameter = parameter->next)
        if (!find_argument(j, call, index++, parameter) && parameter->part[0])
            define(j, parameter->name, sw_jinja_evaluate(j, parameter->part[0]));
    sw_term text = sw_jinja_capture(j, macro.macro->part[1]);
    leave_scope(j, before);
    return text;
}

/* ---- Statements ---- */

static flow run_if(sw_jinja *j, const sw_node *node)
{
    for (const sw_node *branch = node->part[0]; branch; branch = branch->next)
        if (!branch->part[0] || sw_term_is_true(sw_jinja_evaluate(j, branch->part[0])))
            return run_statements(j, branch->part[1]);
    return GOES_ON;
}

/* transformers puts the marks of such a tag in the wrong place if its text is not written straight out. */
static void run_generation(sw_jinja *j, const sw_node *node)
{
    if (j->out != &j->text)
        sw_jinja_refuse(j, "'generation' inside a macro, a 'set', a 'filter' or another 'generation'");
    size_t begin = j->text.n;
    sw_jinja_write(j, j->out, sw_jinja_capture(j, node->part[0]).text);
    SW_JINJA_PUSH(j, j->generated, (sw_byte_range){begin, j->text.n});
}

static flow run_statement(sw_jinja *j, const sw_node *node)
{
    j->line = node->line;
    switch (node->kind) {
    case SW_NODE_IF:
        return run_if(j, node);
    case SW_NODE_FOR:
        return run_for(j, node);
    case SW_NODE_BREAK:
        return BREAKS;
    case SW_NODE_CONTINUE:
        return CONTINUES;
    case SW_NODE_SET:
        assign(j, node->part[0], sw_jinja_evaluate(j, node->part[1]));
        break;
    case SW_NODE_MACRO:
        define_macro(j, node);
        break;
    case SW_NODE_GENERATION:
        run_generation(j, node);
        break;
    default:
        sw_jinja_write(j, j->out, sw_term_str(j, sw_jinja_evaluate(j, node->part[0])));
    }
    return GOES_ON;
}

static flow run_statements(sw_jinja *j, const sw_node *statements)
{
    flow result = GOES_ON;
    sw_jinja_enter(j);
    for (const sw_node *node = statements; node && result == GOES_ON; node = node->next)
        result = run_statement(j, node);
    sw_jinja_leave(j);
    return result;
}

void sw_jinja_execute(sw_jinja *j, const sw_syntax *syntax, sw_term variables)
{
    enter_scope(j, NULL);
    j->scope->variables = *sw_term_table(j, variables);
    SW_EACH (name, syntax->top_level_names)
        if (sw_term_is_true(name->value))
            define(j, name->key.text, SW_TERM(UNDEFINED, .text = name->key.text));
    j->out = &j->text;
    run_statements(j, syntax->statements);
}
