/* Running a template's tree. */
#ifndef SW_FORMATS_CHAT_JINJA_EXECUTE_H
#define SW_FORMATS_CHAT_JINJA_EXECUTE_H

#include "formats/chat/jinja/builtins.h"
#include "formats/chat/jinja/syntax.h"

/* The variables of the top level, of one pass of a loop, or of one call of a macro. */
typedef struct sw_scope {
    sw_table variables;
    struct sw_scope *outer;
    bool is_kept;  /* a macro was defined in it, so it must not be used again after it ends */
    bool is_macro; /* it holds a macro's parameters */
} sw_scope;

/* Writes the template's text to j->text. It takes over the dict of variables. */
void sw_jinja_execute(sw_jinja *j, const sw_syntax *syntax, sw_term variables);

sw_term sw_jinja_evaluate(sw_jinja *j, const sw_node *node);

/* The text that some statements write, in a scope of their own. */
sw_term sw_jinja_capture(sw_jinja *j, const sw_node *statements);
sw_term sw_jinja_call_macro(sw_jinja *j, sw_term macro, const sw_call *call);

/* An attribute of `loop`, or else SW_TERM_ABSENT. */
sw_term sw_loop_attribute(sw_jinja *j, struct sw_loop *loop, sw_string_view name);

#endif
