/* The parser of statements. Each function starts after its statement's first word and ends before the last
 * `%}`. */
#include "formats/chat/jinja/syntax.h"

static sw_node *parse_statement(sw_parser *p);

/* Reads statements up to a tag that starts with one of the words in `ends`, and stops before that word.
 * Without words it reads to the template's end. */
static sw_node *parse_statements(sw_parser *p, const char *ends)
{
    sw_node *first = NULL;
    sw_jinja_enter(p->j);
    for (sw_node **link = &first; p->at->kind != SW_LEXEME_END || *ends; link = &(*link)->next) {
        if (p->at->kind == SW_LEXEME_TEXT) {
            *link = sw_parser_node(p, SW_NODE_WRITE);
            (*link)->part[0] = sw_parser_node(p, SW_NODE_CONSTANT);
            (*link)->part[0]->constant = p->at++->constant;
        } else if (sw_parser_accept(p, "{{")) {
            *link = sw_parser_node(p, SW_NODE_WRITE);
            (*link)->part[0] = sw_parse_tuple(p, true);
            sw_parser_expect(p, "}}");
        } else if (!sw_parser_accept(p, "{%")) {
            sw_parser_fail(p, strrchr(ends, ' ') ? strrchr(ends, ' ') + 1 : ends);
        } else if (sw_string_view_is_among(p->at->text, ends)) {
            break;
        } else {
            *link = parse_statement(p);
            sw_parser_expect(p, "%}");
        }
    }
    sw_jinja_leave(p->j);
    return first;
}

/* Ends the opening tag and reads what the block holds. */
static sw_node *parse_body(sw_parser *p, const char *ends)
{
    sw_parser_accept(p, ":");
    sw_parser_expect(p, "%}");
    return parse_statements(p, ends);
}

/* A body whose variables are its own. */
static sw_node *parse_scope(sw_parser *p, const char *ends, bool is_in_loop)
{
    bool was_in_loop = p->is_in_loop;
    p->is_in_loop = is_in_loop;
    p->n_scopes++;
    sw_node *body = parse_body(p, ends);
    p->n_scopes--;
    p->is_in_loop = was_in_loop;
    return body;
}

/* What `for` and `set` assign to: a variable, an attribute of a namespace, or a tuple of such. */
static sw_node *parse_target(sw_parser *p)
{
    sw_node *tuple = sw_parser_node(p, SW_NODE_TUPLE), **link = &tuple->part[0];
    sw_jinja_enter(p->j);
    do {
        if (sw_parser_accept(p, "(")) {
            *link = parse_target(p);
            sw_parser_expect(p, ")");
        } else {
            sw_node *variable = *link = sw_parser_node(p, SW_NODE_VARIABLE);
            variable->name = sw_parser_name(p);
            if (sw_parser_accept(p, ".")) {
                *link = sw_parser_node(p, SW_NODE_ATTRIBUTE);
                (*link)->name = sw_parser_name(p);
                (*link)->part[0] = variable;
            }
        }
        link = &(*link)->next;
    } while (sw_parser_accept(p, ","));
    sw_jinja_leave(p->j);
    return tuple->part[0]->next ? tuple : tuple->part[0];
}

static void mention_target(sw_parser *p, const sw_node *target)
{
    if (target->kind == SW_NODE_VARIABLE)
        sw_parser_mention(p, target->name, true);
    for (const sw_node *part = target->part[0]; target->kind == SW_NODE_TUPLE && part; part = part->next)
        mention_target(p, part);
}

static sw_node *parse_if(sw_parser *p)
{
    sw_node *node = sw_parser_node(p, SW_NODE_IF), **link = &node->part[0];
    p->n_branches++;
    do {
        *link = sw_parser_node(p, SW_NODE_BRANCH);
        (*link)->part[0] = sw_parse_tuple(p, false);
        (*link)->part[1] = parse_body(p, "elif else endif");
        link = &(*link)->next;
    } while (sw_parser_accept(p, "elif"));
    if (sw_parser_accept(p, "else")) {
        *link = sw_parser_node(p, SW_NODE_BRANCH);
        (*link)->part[1] = parse_body(p, "endif");
    }
    p->n_branches--;
    sw_parser_expect(p, "endif");
    return node;
}

static sw_node *parse_for(sw_parser *p)
{
    sw_node *node = sw_parser_node(p, SW_NODE_FOR);
    node->part[0] = parse_target(p);
    sw_parser_expect(p, "in");
    node->part[1] = sw_parse_tuple(p, false);
    p->n_scopes++;
    if (sw_parser_accept(p, "if"))
        node->part[2] = sw_parse_expression(p);
    p->n_scopes--;
    if (sw_parser_accept(p, "recursive"))
        sw_jinja_refuse(p->j, "a recursive loop");
    node->part[3] = parse_scope(p, "else endfor", true);
    if (sw_parser_accept(p, "else"))
        node->part[4] = parse_scope(p, "endfor", p->is_in_loop);
    sw_parser_expect(p, "endfor");
    return node;
}

/* A block's text as a value, after any filters. */
static sw_node *parse_capture(sw_parser *p, bool starts_with_filter, const char *end)
{
    sw_node *capture = sw_parser_node(p, SW_NODE_CAPTURE), *value = capture;
    if (starts_with_filter)
        value = sw_parse_filter(p, value);
    while (sw_parser_accept(p, "|"))
        value = sw_parse_filter(p, value);
    capture->part[0] = parse_scope(p, end, false);
    sw_parser_expect(p, end);
    return value;
}

static sw_node *parse_set(sw_parser *p)
{
    sw_node *node = sw_parser_node(p, SW_NODE_SET);
    node->part[0] = parse_target(p);
    node->part[1] = sw_parser_accept(p, "=") ? sw_parse_tuple(p, true) : parse_capture(p, false, "endset");
    mention_target(p, node->part[0]);
    return node;
}

static sw_node *parse_filter_block(sw_parser *p)
{
    sw_node *node = sw_parser_node(p, SW_NODE_WRITE);
    node->part[0] = parse_capture(p, true, "endfilter");
    return node;
}

static sw_node *parse_macro(sw_parser *p)
{
    sw_node *node = sw_parser_node(p, SW_NODE_MACRO);
    node->name = sw_parser_name(p);
    sw_parser_mention(p, node->name, true);
    sw_parser_expect(p, "(");
    p->n_scopes++;
    for (sw_node **link = &node->part[0]; !sw_parser_accept(p, ")"); link = &(*link)->next) {
        if (node->part[0])
            sw_parser_expect(p, ",");
        *link = sw_parser_node(p, SW_NODE_ARGUMENT);
        (*link)->name = sw_parser_name(p);
        if (sw_parser_accept(p, "="))
            (*link)->part[0] = sw_parse_expression(p);
    }
    p->n_scopes--;
    node->part[1] = parse_scope(p, "endmacro", false);
    sw_parser_expect(p, "endmacro");
    return node;
}

static sw_node *parse_generation(sw_parser *p)
{
    sw_node *node = sw_parser_node(p, SW_NODE_GENERATION);
    p->syntax->has_generation_tags = true;
    node->part[0] = parse_scope(p, "endgeneration", false);
    sw_parser_expect(p, "endgeneration");
    return node;
}

static sw_node *parse_statement(sw_parser *p)
{
    static const struct {
        const char *word;
        sw_node *(*parse)(sw_parser *p);
    } statements[] = {
        {"if", parse_if},       {"for", parse_for},
        {"set", parse_set},     {"filter", parse_filter_block},
        {"macro", parse_macro}, {"generation", parse_generation},
    };
    p->j->line = p->at->line;
    sw_string_view word = sw_parser_name(p);
    for (size_t i = 0; i < SW_COUNT(statements); i++)
        if (sw_string_view_is(word, statements[i].word))
            return statements[i].parse(p);
    if (sw_string_view_is_among(word, "break continue") && p->is_in_loop)
        return sw_parser_node(p, sw_string_view_is(word, "break") ? SW_NODE_BREAK : SW_NODE_CONTINUE);
    if (sw_string_view_is_among(word, "break continue elif else") ||
        sw_string_view_starts(word, sw_string_view_of("end")))
        sw_jinja_fail(p->j, "'%.*s' does not belong in this block", SW_QUOTED(word));
    sw_jinja_refuse(p->j, "the statement '%.*s'", SW_QUOTED(word));
}

void sw_jinja_parse(sw_jinja *j, sw_string_view source, sw_syntax *syntax)
{
    sw_parser p = {.j = j, .at = sw_jinja_lex(j, source), .syntax = syntax};
    syntax->statements = parse_statements(&p, "");
}
