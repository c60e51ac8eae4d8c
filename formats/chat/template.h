/* The part of Jinja that chat templates use for plain conversations, with transformers' settings.
 *
 * A template is interpreted straight from its source. Branches that are not taken are skipped unread, so what
 * a template does for tools or images matters only to a conversation that has them. What is reached and is
 * not implemented is refused by name. */
#ifndef SW_FORMATS_CHAT_TEMPLATE_H
#define SW_FORMATS_CHAT_TEMPLATE_H

#include "base/error.h"
#include "formats/json.h"
#include "formats/utf8.h"

/* Appends to `out`, and may change `variables`, an object. `effort` bounds the time and the memory: about one
 * unit for each byte that is read or made. */
sw_status sw_template_render(const char *source, json_t *variables, int64_t effort, sw_bytes *out);

/* ---- Shared by the interpreter's parts ---- */

typedef struct sw_template {
    const char *at;
    bool starts_line; /* whether the text after the latest tag does */
    json_t *variables;
    json_t *made; /* an array that owns every value until the end */
    int64_t effort;
    int depth;
    sw_error error; /* once set, the parsers only unwind */
} sw_template;

/* Expressions have no effects, so both sides of "and", "or" and "if" are evaluated. What goes wrong on the
 * way is a value, which fails the template only if it is used. */
typedef struct sw_term {
    json_t *json;      /* NULL for Jinja's undefined */
    const char *fault; /* NULL unless it went wrong */
} sw_term;

void sw_template_fail(sw_template *template, const char *reason);

/* False once the template has failed, as it does when the effort runs out. */
bool sw_template_spend(sw_template *template, size_t effort);

/* Each skips white space first. A word or sign is taken only if it is there whole; a name may be empty. */
bool sw_template_accept(sw_template *template, const char *word);
void sw_template_expect(sw_template *template, const char *word);
sw_term sw_template_name(sw_template *template);
sw_term sw_template_expression(sw_template *template);

sw_term sw_term_keep(sw_template *template, json_t *json); /* takes the reference */
sw_term sw_term_text(sw_template *template, sw_span text);
sw_term sw_term_fault(sw_template *template, const char *what, const char *name);

sw_term sw_term_to_text(sw_template *template, sw_term term);
sw_term sw_term_operate(sw_template *template, sw_term left, const char *operation, sw_term right);
sw_term sw_term_item(sw_template *template, sw_term term, sw_term key);
sw_term sw_term_slice(sw_template *template, sw_term term, const sw_term bounds[3]);
sw_term sw_term_test(sw_template *template, sw_term term, const char *name);

/* A filter or a method, with one argument or none. */
sw_term sw_term_call(sw_template *template, sw_term term, const char *name, sw_term argument);

#endif
