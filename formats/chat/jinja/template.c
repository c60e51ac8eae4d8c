#include "formats/chat/jinja/template.h"

#include "base/error.h"
#include "formats/chat/jinja/execute.h"
#include "formats/utf8.h"

#include <stdlib.h>

struct sw_template {
    sw_jinja parsing;      /* owns the tree's memory */
    sw_string_view source; /* while it is being parsed */
    sw_syntax syntax;
};

static void parse(sw_jinja *j, void *state)
{
    sw_template *template = state;
    sw_jinja_parse(j, template->source, &template->syntax);
}

sw_status sw_template_parse(sw_string_view source, sw_template **template)
{
    *template = NULL;
    if (source.n > SW_MAX_TEMPLATE_BYTES || sw_utf8_valid_bytes(source) < source.n ||
        (source.n > 0 && memchr(source.at, 0, source.n)))
        return sw_fail(SW_ERR_FORMAT, "a chat template must be UTF-8 text of at most %d KiB",
                       SW_MAX_TEMPLATE_BYTES / 1024);
    sw_template *parsed = calloc(1, sizeof *parsed);
    if (!parsed)
        return sw_fail_memory("a chat template");
    parsed->parsing.budget = (sw_template_budget){.steps = 50000000, .bytes = 128 * SW_MIB};
    parsed->source = sw_term_string(source).text;
    sw_status status = sw_jinja_try(&parsed->parsing, parse, parsed);
    if (status == SW_OK)
        *template = parsed;
    else
        sw_template_destroy(parsed);
    return status;
}

void sw_template_destroy(sw_template *template)
{
    if (template)
        sw_jinja_free(&template->parsing);
    free(template);
}

bool sw_template_has_generation_tags(const sw_template *template)
{
    return template->syntax.has_generation_tags;
}

bool sw_template_reads(const sw_template *template, const char *name)
{
    SW_EACH (entry, template->syntax.names_read)
        if (sw_string_view_is(entry->key.text, name))
            return true;
    return false;
}

typedef struct request {
    const sw_template *template;
    const json_t *variables;
} request;

static void render(sw_jinja *j, void *state)
{
    const request *r = state;
    sw_jinja_execute(j, &r->template->syntax, sw_term_from_json(j, r->variables));
}

static sw_status copy_out(const sw_jinja *j, sw_rendering *rendering)
{
    SW_TRY(SW_RESERVE(rendering->generated, j->generated.n, "the conversation"));
    SW_EACH (range, j->generated)
        rendering->generated.at[rendering->generated.n++] = *range;
    return sw_bytes_append(&rendering->text, sw_term_string(SW_STRING_VIEW(j->text)).text);
}

sw_status sw_template_render(const sw_template *template, const json_t *variables, int64_t date,
                             sw_template_budget *budget, sw_rendering *rendering)
{
    sw_jinja j = {.budget = *budget, .line = 1, .date = date};
    rendering->text.n = rendering->generated.n = 0;
    sw_status status = sw_jinja_try(&j, render, &(request){template, variables});
    budget->steps = j.budget.steps;
    if (status == SW_OK)
        status = copy_out(&j, rendering);
    sw_jinja_free(&j);
    return status;
}

void sw_rendering_free(sw_rendering *rendering)
{
    free(rendering->text.at);
    free(rendering->generated.at);
    *rendering = (sw_rendering){0};
}
