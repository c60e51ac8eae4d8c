/* The parser of expressions, from the tightest binding to the loosest. */
#include "formats/chat/jinja/syntax.h"

/* ---- Tokens ---- */

sw_node *sw_parser_node(sw_parser *p, sw_node_kind kind)
{
    p->j->line = p->at->line;
    sw_node *node = sw_jinja_allocate(p->j, sizeof *node);
    node->kind = kind;
    node->line = p->at->line;
    return node;
}

static sw_node *make(sw_parser *p, sw_node_kind kind, sw_string_view name, sw_node *first)
{
    sw_node *node = sw_parser_node(p, kind);
    node->name = name;
    node->part[0] = first;
    return node;
}

/* Whether the token is one of some words, which spaces separate. */
static bool is_word(const sw_lexeme *token, const char *words)
{
    return token->kind != SW_LEXEME_TEXT && token->kind != SW_LEXEME_CONSTANT &&
           sw_string_view_is_among(token->text, words);
}

bool sw_parser_accept(sw_parser *p, const char *word)
{
    bool is_there = is_word(p->at, word);
    p->at += is_there;
    return is_there;
}

void sw_parser_fail(sw_parser *p, const char *wanted)
{
    p->j->line = p->at->line;
    if (p->at->kind == SW_LEXEME_END)
        sw_jinja_fail(p->j, "the template ends where %s should come", wanted);
    sw_jinja_fail(p->j, "'%.*s' stands where %s should", SW_QUOTED(p->at->text), wanted);
}

void sw_parser_expect(sw_parser *p, const char *word)
{
    if (!sw_parser_accept(p, word))
        sw_parser_fail(p, word);
}

sw_string_view sw_parser_name(sw_parser *p)
{
    if (p->at->kind != SW_LEXEME_NAME)
        sw_parser_fail(p, "a name");
    return p->at++->text;
}

void sw_parser_mention(sw_parser *p, sw_string_view name, bool sets)
{
    sw_term key = sw_term_string(name);
    if (!sets)
        sw_table_set(p->j, &p->syntax->names_read, key, SW_TERM(NONE));
    if (p->n_scopes == 0 && !sw_table_find(p->j, &p->syntax->top_level_names, key))
        sw_table_set(p->j, &p->syntax->top_level_names, key, sw_term_bool(sets && p->n_branches == 0));
}

/* Whether another item comes before the closing bracket, which it takes otherwise. */
static bool has_next_item(sw_parser *p, const sw_node *items_so_far, const char *closing)
{
    if (items_so_far && !sw_parser_accept(p, ",")) {
        sw_parser_expect(p, closing);
        return false;
    }
    return !sw_parser_accept(p, closing);
}

/* ---- Single values ---- */

static sw_node *parse_constant(sw_parser *p)
{
    sw_node *node = sw_parser_node(p, SW_NODE_CONSTANT);
    node->constant = p->at++->constant;
    while (node->constant.kind == SW_TERM_STRING && p->at->kind == SW_LEXEME_CONSTANT &&
           p->at->constant.kind == SW_TERM_STRING)
        node->constant = sw_term_operate(p->j, node->constant, sw_string_view_of("+"), p->at++->constant);
    node->constant.storage = NULL; /* renderings must not extend the template's memory */
    return node;
}

static sw_node *parse_name(sw_parser *p)
{
    sw_node *node = sw_parser_node(p, SW_NODE_CONSTANT);
    node->name = p->at++->text;
    if (sw_string_view_is_among(node->name, "true True false False")) {
        node->constant = sw_term_bool(sw_string_view_is_among(node->name, "true True"));
    } else if (sw_string_view_is_among(node->name, "none None")) {
        node->constant = SW_TERM(NONE);
    } else {
        node->kind = SW_NODE_VARIABLE;
        sw_parser_mention(p, node->name, false);
    }
    return node;
}

static sw_node *parse_list_or_dict(sw_parser *p, sw_node_kind kind, const char *closing)
{
    sw_node *node = sw_parser_node(p, kind), **link = &node->part[0];
    while (has_next_item(p, node->part[0], closing)) {
        *link = sw_parse_expression(p);
        link = &(*link)->next;
        if (kind == SW_NODE_DICT) {
            sw_parser_expect(p, ":");
            *link = sw_parse_expression(p);
            link = &(*link)->next;
        }
    }
    return node;
}

static sw_node *parse_primary(sw_parser *p)
{
    if (p->at->kind == SW_LEXEME_CONSTANT)
        return parse_constant(p);
    if (p->at->kind == SW_LEXEME_NAME)
        return parse_name(p);
    if (sw_parser_accept(p, "["))
        return parse_list_or_dict(p, SW_NODE_LIST, "]");
    if (sw_parser_accept(p, "{"))
        return parse_list_or_dict(p, SW_NODE_DICT, "}");
    if (!sw_parser_accept(p, "("))
        sw_parser_fail(p, "an expression");
    sw_node *node = is_word(p->at, ")") ? sw_parser_node(p, SW_NODE_TUPLE) : sw_parse_tuple(p, true);
    sw_parser_expect(p, ")");
    return node;
}

/* ---- What follows a value ---- */

/* After the opening parenthesis. */
static sw_node *parse_arguments(sw_parser *p)
{
    sw_node *first = NULL;
    for (sw_node **link = &first; has_next_item(p, first, ")"); link = &(*link)->next) {
        *link = sw_parser_node(p, SW_NODE_ARGUMENT);
        bool is_named = p->at->kind == SW_LEXEME_NAME && is_word(p->at + 1, "=");
        if (is_named || is_word(p->at, "* **")) {
            (*link)->name = p->at->text;
            p->at += 1 + is_named;
        }
        (*link)->part[0] = sw_parse_expression(p);
    }
    return first;
}

/* After the opening bracket. */
static sw_node *parse_subscript(sw_parser *p, sw_node *owner)
{
    sw_node *node = make(p, SW_NODE_ITEM, (sw_string_view){0}, owner);
    if (!is_word(p->at, ":"))
        node->part[1] = sw_parse_expression(p);
    for (size_t i = 2; i <= 3 && sw_parser_accept(p, ":"); i++) {
        node->kind = SW_NODE_SLICE;
        if (!is_word(p->at, ": ]"))
            node->part[i] = sw_parse_expression(p);
    }
    sw_parser_expect(p, "]");
    return node;
}

static sw_node *parse_postfix(sw_parser *p)
{
    for (sw_node *node = parse_primary(p);;) {
        if (sw_parser_accept(p, "(")) {
            node = make(p, SW_NODE_CALL, (sw_string_view){0}, node);
            node->part[1] = parse_arguments(p);
        } else if (sw_parser_accept(p, "[")) {
            node = parse_subscript(p, node);
        } else if (!sw_parser_accept(p, ".")) {
            return node;
        } else if (p->at->constant.kind == SW_TERM_INT) {
            node = make(p, SW_NODE_ITEM, (sw_string_view){0}, node);
            node->part[1] = parse_constant(p);
        } else {
            node = make(p, SW_NODE_ATTRIBUTE, sw_parser_name(p), node);
        }
    }
}

sw_node *sw_parse_filter(sw_parser *p, sw_node *input)
{
    sw_node *node = make(p, SW_NODE_FILTER, sw_parser_name(p), input);
    if (sw_parser_accept(p, "("))
        node->part[1] = parse_arguments(p);
    return node;
}

/* After `is`. One argument may follow without parentheses. */
static sw_node *parse_test(sw_parser *p, sw_node *input)
{
    bool is_negated = sw_parser_accept(p, "not");
    sw_node *node = make(p, SW_NODE_TEST, sw_parser_name(p), input);
    if (sw_parser_accept(p, "("))
        node->part[1] = parse_arguments(p);
    else if (p->at->kind == SW_LEXEME_CONSTANT || is_word(p->at, "[ {") ||
             (p->at->kind == SW_LEXEME_NAME && !is_word(p->at, "else or and")))
        node->part[1] = make(p, SW_NODE_ARGUMENT, (sw_string_view){0}, parse_postfix(p));
    return is_negated ? make(p, SW_NODE_UNARY, sw_string_view_of("not"), node) : node;
}

/* Applies any number of these operators to what `parse_operand` reads after them. */
static sw_node *parse_prefixed(sw_parser *p, const char *signs, sw_node *(*parse_operand)(sw_parser *p))
{
    sw_node *node, **link = &node;
    for (; is_word(p->at, signs); link = &(*link)->part[0])
        *link = make(p, SW_NODE_UNARY, p->at++->text, NULL);
    *link = parse_operand(p);
    return node;
}

static sw_node *parse_filtered(sw_parser *p)
{
    for (sw_node *node = parse_prefixed(p, "- +", parse_postfix);;) {
        if (sw_parser_accept(p, "|"))
            node = sw_parse_filter(p, node);
        else if (sw_parser_accept(p, "is"))
            node = parse_test(p, node);
        else
            return node;
    }
}

/* ---- Operators ---- */

static sw_node *parse_arithmetic(sw_parser *p, size_t level)
{
    static const char *const levels[] = {"+ -", "~", "* / // %", "**"};
    if (level == SW_COUNT(levels))
        return parse_filtered(p);
    sw_node *node = parse_arithmetic(p, level + 1);
    while (is_word(p->at, levels[level])) {
        node = make(p, SW_NODE_BINARY, p->at++->text, node);
        node->part[1] = parse_arithmetic(p, level + 1);
    }
    return node;
}

static sw_node *parse_comparison(sw_parser *p)
{
    sw_node *first = parse_arithmetic(p, 0), *others = NULL;
    for (sw_node **link = &others;; link = &(*link)->next) {
        bool is_not_in = is_word(p->at, "not") && is_word(p->at + 1, "in");
        if (!is_not_in && !is_word(p->at, "== != < <= > >= in"))
            break;
        *link = make(p, SW_NODE_ARGUMENT, is_not_in ? sw_string_view_of("not in") : p->at->text, NULL);
        p->at += 1 + is_not_in;
        (*link)->part[0] = parse_arithmetic(p, 0);
    }
    if (!others)
        return first;
    sw_node *node = make(p, SW_NODE_COMPARISON, (sw_string_view){0}, first);
    node->part[1] = others;
    return node;
}

static sw_node *parse_logic(sw_parser *p, sw_node_kind kind)
{
    sw_node *node = NULL;
    do {
        sw_node *operand =
            kind == SW_NODE_OR ? parse_logic(p, SW_NODE_AND) : parse_prefixed(p, "not", parse_comparison);
        if (node) {
            node = make(p, kind, (sw_string_view){0}, node);
            node->part[1] = operand;
        } else {
            node = operand;
        }
    } while (sw_parser_accept(p, kind == SW_NODE_OR ? "or" : "and"));
    return node;
}

static sw_node *parse_conditional(sw_parser *p, bool takes_if)
{
    /* This recursion takes more of the stack than others, so it counts twice. */
    sw_jinja_enter(p->j);
    sw_jinja_enter(p->j);
    sw_node *node = parse_logic(p, SW_NODE_OR);
    while (takes_if && sw_parser_accept(p, "if")) {
        sw_node *value = node;
        node = make(p, SW_NODE_CONDITIONAL, (sw_string_view){0}, parse_logic(p, SW_NODE_OR));
        node->part[1] = value;
        if (sw_parser_accept(p, "else"))
            node->part[2] = sw_parse_expression(p);
    }
    sw_jinja_leave(p->j);
    sw_jinja_leave(p->j);
    return node;
}

sw_node *sw_parse_expression(sw_parser *p)
{
    return parse_conditional(p, true);
}

sw_node *sw_parse_tuple(sw_parser *p, bool takes_if)
{
    sw_node *first = parse_conditional(p, takes_if);
    if (!is_word(p->at, ","))
        return first;
    for (sw_node *last = first; sw_parser_accept(p, ",") && !is_word(p->at, ") }} %}"); last = last->next)
        last->next = parse_conditional(p, takes_if);
    return make(p, SW_NODE_TUPLE, (sw_string_view){0}, first);
}
