/* The syntax of a template's expressions, from the tightest binding to the loosest. */
#include "formats/chat/template.h"

#include "base/numbers.h"

#include <ctype.h>
#include <stdlib.h>

enum { MAX_DEPTH = 64 };

/* ---- Words ---- */

static bool is_name_character(char c)
{
    return isalnum((unsigned char)c) || c == '_';
}

static void skip_space(sw_template *template)
{
    size_t n = strspn(template->at, " \t\r\n");
    template->at += n;
    template->effort -= (int64_t)n;
}

/* Whether the sign `word` at `at` is the start of something longer, such as "==" or "-%}". */
static bool goes_on(const char *word, const char *at)
{
    char next = at[strlen(word)];
    if (is_name_character(*word))
        return is_name_character(next);
    if (word[1])
        return false;
    return (strchr("=<>", *word) && next == '=') || (strchr("-%", *word) && (next == '}' || next == '%'));
}

bool sw_template_accept(sw_template *template, const char *word)
{
    skip_space(template);
    if (*template->at != *word || strncmp(template->at, word, strlen(word)) != 0 ||
        goes_on(word, template->at) || !sw_template_spend(template, strlen(word)))
        return false;
    template->at += strlen(word);
    return true;
}

void sw_template_expect(sw_template *template, const char *word)
{
    if (!sw_template_accept(template, word))
        sw_template_fail(template, "this syntax is not supported");
}

sw_term sw_template_name(sw_template *template)
{
    skip_space(template);
    const char *start = template->at;
    while (is_name_character(*template->at))
        template->at++;
    if (template->at == start)
        sw_template_fail(template, "this syntax is not supported");
    return sw_term_text(template, (sw_span){start, (size_t)(template->at - start)});
}

static const char *read_name(sw_template *template)
{
    return sw_json_text(sw_template_name(template).json).at;
}

/* ---- Operands ---- */

static sw_term read_string(sw_template *template)
{
    static const char escapes[] = "nrt\\'\"", meanings[] = "\n\r\t\\'\"";
    sw_bytes text = {0};
    char quote = *template->at++;
    while (*template->at != quote && template->error.status == SW_OK) {
        sw_span run = {template->at, strcspn(template->at, (char[]){quote, '\\', 0})};
        const char *escape = *run.at == '\\' && run.at[1] ? strchr(escapes, run.at[1]) : NULL;
        if (run.n == 0 && !escape)
            sw_template_fail(template, "a string is not closed, or has an escape that is not supported");
        template->at += escape ? 2 : run.n;
        sw_error_keep(&template->error,
                      sw_bytes_append(&text, escape ? (sw_span){&meanings[escape - escapes], 1} : run));
    }
    template->at += *template->at == quote;
    sw_term term = sw_term_text(template, SW_SPAN(text));
    free(text.at);
    return term;
}

/* The items of a list, or with `named` the arguments of namespace(), up to `closer`. */
static sw_term read_items(sw_template *template, bool named, const char *closer)
{
    sw_term items = sw_term_keep(template, named ? json_object() : json_array());
    while (template->error.status == SW_OK && !sw_template_accept(template, closer)) {
        const char *name = named ? read_name(template) : NULL;
        if (named)
            sw_template_expect(template, "=");
        sw_term item = sw_template_expression(template);
        if (item.fault || (named ? json_object_set(items.json, name, item.json)
                                 : json_array_append(items.json, item.json)) != 0)
            items.fault = item.fault ? item.fault : "an item is undefined";
        if (!sw_template_accept(template, ",")) {
            sw_template_expect(template, closer);
            break;
        }
    }
    return items;
}

/* After the opening bracket of a call. */
static sw_term read_argument(sw_template *template)
{
    sw_term arguments = read_items(template, false, ")");
    if (json_array_size(arguments.json) > 1)
        return (sw_term){.fault = "calls with several arguments are not supported"};
    return (sw_term){json_array_get(arguments.json, 0), arguments.fault};
}

static sw_term read_named(sw_template *template)
{
    const char *name = read_name(template);
    if (strcmp(name, "true") == 0 || strcmp(name, "True") == 0)
        return (sw_term){.json = json_true()};
    if (strcmp(name, "false") == 0 || strcmp(name, "False") == 0)
        return (sw_term){.json = json_false()};
    if (strcmp(name, "none") == 0 || strcmp(name, "None") == 0)
        return (sw_term){.json = json_null()};
    if (!sw_template_accept(template, "(")) {
        json_t *value = json_object_get(template->variables, name);
        return value ? sw_term_keep(template, json_incref(value)) : (sw_term){0};
    }
    if (strcmp(name, "namespace") == 0)
        return read_items(template, true, ")");
    sw_term argument = read_argument(template);
    if (strcmp(name, "raise_exception") == 0)
        return sw_term_fault(template, "it rejects this conversation", sw_json_text(argument.json).at);
    return sw_term_fault(template, "this function is not supported", name);
}

static sw_term read_primary(sw_template *template)
{
    if (sw_template_accept(template, "(")) {
        sw_term inner = sw_template_expression(template);
        sw_template_expect(template, ")");
        return inner;
    }
    if (sw_template_accept(template, "["))
        return read_items(template, false, "]");
    const char *start = template->at;
    if (*start == '\'' || *start == '"')
        return read_string(template);
    if (!isdigit((unsigned char)start[*start == '-']))
        return read_named(template);
    char *end;
    json_int_t number = strtoll(start, &end, 10);
    template->at = end;
    sw_template_spend(template, (size_t)(end - start));
    return sw_term_keep(template, json_integer(number));
}

/* After the opening bracket. */
static sw_term read_subscript(sw_template *template, sw_term term)
{
    sw_term bounds[3] = {{0}};
    size_t n = 0;
    do {
        skip_space(template);
        if (*template->at != ':' && *template->at != ']')
            bounds[n] = sw_template_expression(template);
    } while (++n < 3 && sw_template_accept(template, ":"));
    sw_template_expect(template, "]");
    return n == 1 ? sw_term_item(template, term, bounds[0]) : sw_term_slice(template, term, bounds);
}

static sw_term negate(sw_term term)
{
    return (sw_term){json_boolean(!sw_json_is_truthy(term.json)), term.fault};
}

static sw_term read_operand(sw_template *template)
{
    sw_term term = read_primary(template);
    for (;;) {
        if (sw_template_accept(template, "[")) {
            term = read_subscript(template, term);
        } else if (sw_template_accept(template, ".")) {
            sw_term name = sw_template_name(template);
            term = sw_template_accept(template, "(")
                       ? sw_term_call(template, term, sw_json_text(name.json).at, read_argument(template))
                       : sw_term_item(template, term, name);
        } else if (sw_template_accept(template, "|")) {
            const char *name = read_name(template);
            sw_term argument = sw_template_accept(template, "(") ? read_argument(template) : (sw_term){0};
            term = sw_term_call(template, term, name, argument);
        } else if (sw_template_accept(template, "is")) {
            bool negated = sw_template_accept(template, "not");
            term = sw_term_test(template, term, read_name(template));
            term = negated ? negate(term) : term;
        } else {
            return term;
        }
    }
}

/* ---- Operators ---- */

enum { COMPARISONS = 3 };

/* NULL unless an operator of this level comes next. */
static const char *accept_operator(sw_template *template, int level)
{
    static const struct {
        const char *sign;
        int level;
    } operators[] = {{"%", 0},  {"~", 1},  {"+", 2}, {"-", 2}, {"==", 3}, {"!=", 3},
                     {"<=", 3}, {">=", 3}, {"<", 3}, {">", 3}, {"in", 3}, {"not", 3}};
    for (size_t i = 0; i < SW_COUNT(operators); i++)
        if (operators[i].level == level && sw_template_accept(template, operators[i].sign))
            return operators[i].sign;
    return NULL;
}

static sw_term read_level(sw_template *template, int level)
{
    if (level < 0)
        return read_operand(template);
    sw_term left = read_level(template, level - 1);
    for (const char *sign; (sign = accept_operator(template, level));) {
        bool negated = strcmp(sign, "not") == 0;
        if (negated)
            sw_template_expect(template, "in");
        left = sw_term_operate(template, left, negated ? "in" : sign, read_level(template, level - 1));
        if (level == COMPARISONS) /* a chain of them means something else, and is left to be refused */
            return negated ? negate(left) : left;
    }
    return left;
}

static sw_term read_negation(sw_template *template)
{
    size_t n = 0;
    while (sw_template_accept(template, "not"))
        n++;
    sw_term term = read_level(template, COMPARISONS);
    while (n-- > 0)
        term = negate(term);
    return term;
}

static sw_term read_logic(sw_template *template, bool is_or)
{
    sw_term left = is_or ? read_logic(template, false) : read_negation(template);
    while (sw_template_accept(template, is_or ? "or" : "and")) {
        sw_term right = is_or ? read_logic(template, false) : read_negation(template);
        if (!left.fault && sw_json_is_truthy(left.json) != is_or)
            left = right;
    }
    return left;
}

sw_term sw_template_expression(sw_template *template)
{
    if (template->depth >= MAX_DEPTH)
        sw_template_fail(template, "it is nested too deeply");
    if (template->error.status != SW_OK)
        return (sw_term){0};
    template->depth++;
    sw_term term = read_logic(template, true);
    if (sw_template_accept(template, "if")) {
        sw_term condition = read_logic(template, true), otherwise = {0};
        if (sw_template_accept(template, "else"))
            otherwise = sw_template_expression(template);
        else if (strncmp(template->at + (*template->at == '-'), "%}", 2) == 0)
            sw_template_fail(template, "an if without an else is not supported in a statement");
        if (condition.fault || !sw_json_is_truthy(condition.json))
            term = condition.fault ? condition : otherwise;
    }
    template->depth--;
    return term;
}
