/* A template's tokens, and the tree that is parsed from them. */
#ifndef SW_FORMATS_CHAT_JINJA_SYNTAX_H
#define SW_FORMATS_CHAT_JINJA_SYNTAX_H

#include "formats/chat/jinja/term.h"

/* ---- Tokens (lexer.c) ---- */

typedef enum sw_lexeme_kind {
    SW_LEXEME_END,
    SW_LEXEME_TEXT,
    SW_LEXEME_NAME,
    SW_LEXEME_CONSTANT,
    SW_LEXEME_SIGN,     /* an operator or a bracket */
    SW_LEXEME_TAG_EDGE, /* {{, }}, {% or %} */
} sw_lexeme_kind;

typedef struct sw_lexeme {
    sw_lexeme_kind kind;
    int line;
    sw_string_view text;
    sw_term constant;
} sw_lexeme;

/* The last token is SW_LEXEME_END. White space control is applied here, and comments are dropped. */
const sw_lexeme *sw_jinja_lex(sw_jinja *j, sw_string_view source);

/* ---- The tree ---- */

/* The comments list a node's parts. A part in brackets may be NULL, and one with an ellipsis is a chain. */
typedef enum sw_node_kind {
    SW_NODE_CONSTANT,
    SW_NODE_VARIABLE,    /* name */
    SW_NODE_LIST,        /* items... */
    SW_NODE_TUPLE,       /* items... */
    SW_NODE_DICT,        /* keys and values in turn... */
    SW_NODE_ATTRIBUTE,   /* name; owner */
    SW_NODE_ITEM,        /* owner, key */
    SW_NODE_SLICE,       /* owner, [start], [stop], [step] */
    SW_NODE_CALL,        /* callee, arguments... */
    SW_NODE_FILTER,      /* name; input, arguments... */
    SW_NODE_TEST,        /* name; input, arguments... */
    SW_NODE_ARGUMENT,    /* name, which may be empty, "*" or "**"; value. A parameter's value may be NULL. */
    SW_NODE_UNARY,       /* name; operand */
    SW_NODE_BINARY,      /* name; left, right */
    SW_NODE_AND,         /* left, right */
    SW_NODE_OR,          /* left, right */
    SW_NODE_COMPARISON,  /* first, arguments whose names are the signs... */
    SW_NODE_CONDITIONAL, /* condition, value, [other value] */
    SW_NODE_CAPTURE,     /* statements..., whose text is the value */

    SW_NODE_WRITE,      /* value */
    SW_NODE_IF,         /* branches... */
    SW_NODE_BRANCH,     /* [condition], statements... */
    SW_NODE_FOR,        /* target, items, [condition], statements..., statements after `else`... */
    SW_NODE_SET,        /* target, value */
    SW_NODE_MACRO,      /* name; parameters..., statements... */
    SW_NODE_GENERATION, /* statements... */
    SW_NODE_BREAK,
    SW_NODE_CONTINUE,
} sw_node_kind;

typedef struct sw_node {
    sw_node_kind kind;
    int line;
    sw_string_view name;
    sw_term constant;
    struct sw_node *part[5];
    struct sw_node *next; /* in a chain */
} sw_node;

typedef struct sw_syntax {
    const sw_node *statements;
    bool has_generation_tags;
    sw_table names_read;

    /* The names that the top level mentions, each with whether the first mention sets it whatever happens.
     * Jinja hides such a variable of the caller's from the start, even from a macro or loop that runs
     * earlier. */
    sw_table top_level_names;
} sw_syntax;

void sw_jinja_parse(sw_jinja *j, sw_string_view source, sw_syntax *syntax);

/* ---- Shared by the parsers of expressions and statements ---- */

typedef struct sw_parser {
    sw_jinja *j;
    const sw_lexeme *at;
    sw_syntax *syntax;
    int n_scopes, n_branches; /* that enclose the token */
    bool is_in_loop;
} sw_parser;

sw_node *sw_parser_node(sw_parser *p, sw_node_kind kind);

/* A word is a name, a sign or the edge of a tag. The first two take the token only if it is that word. */
bool sw_parser_accept(sw_parser *p, const char *word);
void sw_parser_expect(sw_parser *p, const char *word);
_Noreturn void sw_parser_fail(sw_parser *p, const char *wanted);
sw_string_view sw_parser_name(sw_parser *p);

/* Notes that a variable is read, or set. */
void sw_parser_mention(sw_parser *p, sw_string_view name, bool sets);

sw_node *sw_parse_expression(sw_parser *p);

/* An expression, or several with commas between them. Without `takes_if`, it ends before an `if`. */
sw_node *sw_parse_tuple(sw_parser *p, bool takes_if);

/* One filter after its bar. */
sw_node *sw_parse_filter(sw_parser *p, sw_node *input);

#endif
