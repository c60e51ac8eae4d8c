/* Text, tags and statements. */
#include "formats/chat/template.h"

#include "base/numbers.h"

enum { MAX_NESTING = 32 };

void sw_template_fail(sw_template *template, const char *reason)
{
    if (template->error.status == SW_OK)
        sw_error_keep(&template->error,
                      sw_fail(SW_ERR_UNSUPPORTED, "the chat template stops before '%.*s': %s",
                              (int)sw_utf8_valid_bytes((sw_span){template->at, strnlen(template->at, 40)}),
                              template->at, reason));
}

bool sw_template_spend(sw_template *template, size_t effort)
{
    template->effort -= (int64_t)effort;
    if (template->effort < 0)
        sw_template_fail(template, "it takes too much time or memory");
    return template->error.status == SW_OK;
}

static sw_term evaluate(sw_template *template)
{
    sw_term term = sw_template_expression(template);
    if (term.fault)
        sw_template_fail(template, term.fault);
    return term;
}

static void emit(sw_template *template, sw_span text, sw_bytes *out)
{
    if (sw_template_spend(template, text.n) && out)
        sw_error_keep(&template->error, sw_bytes_append(out, text));
}

/* ---- Tags ----
 * Below, a NULL `out` means a branch that is not taken. */

/* Emits the text up to the next tag and opens that. Returns its kind, '{', '%' or '#', or 0 at the end. */
static char open_tag(sw_template *template, sw_bytes *out)
{
    const char *text = template->at, *tag = text;
    while (*(tag = strchrnul(tag, '{')) && !(tag[1] && strchr("{%#", tag[1])))
        tag++;
    const char *end = tag, *indent = tag;
    while (indent > text && (indent[-1] == ' ' || indent[-1] == '\t'))
        indent--;
    if (!*tag)
        end -= end > text && end[-1] == '\n';
    else if (tag[2] == '-')
        end -= sw_utf8_trailing((sw_span){text, (size_t)(tag - text)}, sw_is_white_space);
    else if (tag[1] != '{' && tag[2] != '+' && (indent > text ? indent[-1] == '\n' : template->starts_line))
        end = indent;
    emit(template, (sw_span){text, (size_t)(end - text)}, out);
    template->at = *tag ? tag + 2 + (tag[2] == '-' || tag[2] == '+') : tag;
    if (!*tag || !sw_template_spend(template, (size_t)(tag - end) + 2))
        return 0;
    return tag[1];
}

static const char *closer_of(char kind)
{
    if (kind == '{')
        return "}}";
    return kind == '%' ? "%}" : "#}";
}

static void close_tag(sw_template *template, char kind)
{
    bool strips = sw_template_accept(template, kind == '{' ? "-}}" : "-%}") ||
                  (kind == '#' && sw_template_accept(template, "-#}"));
    if (!strips)
        sw_template_expect(template, closer_of(kind));
    const char *after = template->at;
    template->at += strips ? strspn(after, " \t\n\r\f\v") : kind != '{' && *after == '\n';
    template->starts_line = template->at > after &&template->at[-1] == '\n';
    sw_template_spend(template, (size_t)(template->at - after));
}

static void skip_tag(sw_template *template, char kind)
{
    const char *at = template->at;
    for (char quote = 0; *at && (quote || strncmp(at + (*at == '-'), closer_of(kind), 2) != 0); at++) {
        if (quote && *at == '\\' && at[1])
            at++;
        else if (*at == quote)
            quote = 0;
        else if (!quote && kind != '#' && (*at == '\'' || *at == '"'))
            quote = *at;
    }
    sw_template_spend(template, (size_t)(at - template->at));
    template->at = at;
    close_tag(template, kind);
}

/* ---- Statements ---- */

static void run_block(sw_template *template, sw_bytes *out);

static void run_if(sw_template *template, sw_bytes *out)
{
    bool settled = !out;
    do {
        bool taken = !settled && sw_json_is_truthy(evaluate(template).json);
        (settled ? skip_tag : close_tag)(template, '%');
        run_block(template, taken ? out : NULL);
        settled |= taken;
    } while (sw_template_accept(template, "elif"));
    if (sw_template_accept(template, "else")) {
        close_tag(template, '%');
        run_block(template, settled ? NULL : out);
    }
    sw_template_expect(template, "endif");
    close_tag(template, '%');
}

static void assign(sw_template *template, json_t *object, const char *name, json_t *value)
{
    if (!value)
        json_object_del(object, name);
    else if (json_object_set(object, name, value) != 0)
        sw_error_keep(&template->error, sw_fail_memory("a chat template"));
}

/* What a pass sets is gone after it. */
static void run_pass(sw_template *template, const char *name, const json_t *items, size_t i, sw_bytes *out)
{
    json_t *outer = template->variables;
    json_int_t index = (json_int_t)i, n = (json_int_t)json_array_size(items);
    json_t *loop =
        json_pack("{sIsIsIsIsIsbsbsO*sO*}", "index0", index, "index", index + 1, "revindex0", n - index - 1,
                  "revindex", n - index, "length", n, "first", i == 0, "last", index == n - 1, "previtem",
                  json_array_get(items, i - 1), "nextitem", json_array_get(items, i + 1));
    template->variables = json_copy(outer);
    assign(template, template->variables, "loop", sw_term_keep(template, loop).json);
    assign(template, template->variables, name, json_array_get(items, i));
    if (sw_template_spend(template, 1024 + 64 * json_object_size(outer)))
        run_block(template, out);
    json_decref(template->variables);
    template->variables = outer;
}

static void run_for(sw_template *template, sw_bytes *out)
{
    sw_term name = {0}, items = {0};
    if (out) {
        name = sw_template_name(template);
        sw_template_expect(template, "in");
        items = evaluate(template);
        if (items.json && !json_is_array(items.json))
            sw_template_fail(template, "only loops over lists are supported");
    }
    (out ? close_tag : skip_tag)(template, '%');
    const char *body = template->at;
    bool starts_line = template->starts_line;
    size_t n = json_array_size(items.json);
    for (size_t i = 0; i < n && template->error.status == SW_OK; i++) {
        template->at = body;
        template->starts_line = starts_line;
        run_pass(template, sw_json_text(name.json).at, items.json, i, out);
    }
    if (n == 0)
        run_block(template, NULL);
    sw_template_expect(template, "endfor");
    close_tag(template, '%');
}

static void run_set(sw_template *template)
{
    json_t *owner = template->variables;
    sw_term name = sw_template_name(template);
    if (sw_template_accept(template, ".")) {
        owner = json_object_get(owner, sw_json_text(name.json).at);
        name = sw_template_name(template);
    }
    sw_template_expect(template, "=");
    json_t *value = evaluate(template).json;
    /* A namespace that could hold others could hold itself. */
    if (!json_is_object(owner) ||
        (owner != template->variables && (json_is_object(value) || json_is_array(value))))
        sw_template_fail(template, "only plain values can be set, in a namespace");
    else
        assign(template, owner, sw_json_text(name.json).at, value);
    close_tag(template, '%');
}

/* False at a word that ends or divides a block, which is left to be read. */
static bool run_statement(sw_template *template, sw_bytes *out)
{
    static const char *const ends[] = {"elif", "else", "endif", "endfor"};
    const char *start = template->at;
    for (size_t i = 0; i < SW_COUNT(ends); i++)
        if (sw_template_accept(template, ends[i])) {
            template->at = start;
            return false;
        }
    if (sw_template_accept(template, "if"))
        run_if(template, out);
    else if (sw_template_accept(template, "for"))
        run_for(template, out);
    else if (!out || sw_template_accept(template, "generation") ||
             sw_template_accept(template, "endgeneration"))
        skip_tag(template, '%');
    else if (sw_template_accept(template, "set"))
        run_set(template);
    else
        sw_template_fail(template, "only the statements if, for and set are supported");
    return true;
}

static void run_block(sw_template *template, sw_bytes *out)
{
    if (++template->depth > MAX_NESTING)
        sw_template_fail(template, "it is nested too deeply");
    for (char kind; (kind = open_tag(template, out));) {
        if (kind == '%') {
            if (!run_statement(template, out))
                break;
        } else if (kind == '{' && out) {
            sw_term text = sw_term_to_text(template, sw_template_expression(template));
            if (text.fault)
                sw_template_fail(template, text.fault);
            emit(template, sw_json_text(text.json), out);
            close_tag(template, kind);
        } else {
            skip_tag(template, kind);
        }
    }
    template->depth--;
}

sw_status sw_template_render(const char *source, json_t *variables, int64_t effort, sw_bytes *out)
{
    sw_template template = {
        .at = source, .starts_line = true, .variables = variables, .made = json_array(), .effort = effort};
    run_block(&template, out);
    if (*template.at)
        sw_template_fail(&template, "no block is open");
    json_decref(template.made);
    return sw_error_raise(&template.error);
}
