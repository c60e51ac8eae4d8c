#include "formats/text/fields.h"

#include "base/error.h"
#include "base/numbers.h"
#include "base/random.h"
#include "base/text.h"
#include "formats/utf8.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

static const sw_refusal preference = {.reason = "is part of a preference pair, and DPO is not supported"},
                        rating = {"marks an answer as good or bad, and only records where it is true can be "
                                  "learnt; remove the others",
                                  .spares_documents = true, .allows_true_or_one = true},
                        weight = {"weighs the record, and only a weight of 1 is supported",
                                  .allows_true_or_one = true},
                        mask = {.reason = "chooses the tokens to learn, which is not supported"},
                        labels = {"chooses or judges the tokens to learn, which is not supported",
                                  .spares_documents = true},
                        media = {"adds something other than text, which is not supported",
                                 .spares_documents = true},
                        functions = {"is the older form of \"tools\", which is not supported; rename it",
                                     .spares_documents = true};

/* The refused ones are those of TRL, axolotl, LlamaFactory, ms-swift, NeMo and OpenAI's format. */
static const struct {
    const char *name;
    const sw_refusal *refusal;
} table[SW_MAX_FIELDS] = {
    [SW_FIELD_TEXT] = {"text", NULL},
    [SW_FIELD_PROMPT] = {"prompt", NULL},
    [SW_FIELD_COMPLETION] = {"completion", NULL},
    [SW_FIELD_MESSAGES] = {"messages", NULL},
    [SW_FIELD_CONVERSATIONS] = {"conversations", NULL},
    [SW_FIELD_INSTRUCTION] = {"instruction", NULL},
    [SW_FIELD_OUTPUT] = {"output", NULL},
    [SW_FIELD_RESPONSE] = {"response", NULL},
    [SW_FIELD_INPUT] = {"input", NULL},
    [SW_FIELD_CONTEXT] = {"context", NULL},
    [SW_FIELD_HISTORY] = {"history", NULL},
    [SW_FIELD_SYSTEM] = {"system", NULL},
    [SW_FIELD_TOOLS] = {"tools", NULL},
    [SW_FIELD_KWARGS] = {"chat_template_kwargs", NULL},
    [SW_FIELD_CHOSEN] = {"chosen", &preference},
    [SW_FIELD_REJECTED] = {"rejected", &preference},
    {"rejected_response", &preference},
    {"rejected_messages", &preference},
    {"non_preferred_output", &preference},
    {"label", &rating},
    {"kto_tag", &rating},
    {"weight", &weight},
    {"sample_weight", &weight},
    {"loss_weight", &weight},
    {"loss_scale", &weight},
    {"mask", &mask},
    {"loss_mask", &mask},
    {"completion_mask", &mask},
    {"assistant_masks", &mask},
    {"labels", &labels},
    {"image", &media},
    {"images", &media},
    {"video", &media},
    {"videos", &media},
    {"audio", &media},
    {"audios", &media},
    {"functions", &functions},
};

const char *sw_field_name(sw_field field)
{
    return table[field].name;
}

const sw_refusal *sw_field_refusal(sw_field field)
{
    return table[field].refusal;
}

/* ---- Other names ---- */

/* The place past the last field, if none has that name. */
static sw_field field_named(const char *name)
{
    sw_field field = 0;
    while (table[field].name && strcmp(table[field].name, name) != 0)
        field++;
    return field;
}

static char *trim(char *text)
{
    while (isspace((unsigned char)*text))
        text++;
    for (size_t n = strlen(text); n > 0 && isspace((unsigned char)text[n - 1]); n--)
        text[n - 1] = '\0';
    return text;
}

static sw_status fail_unknown(const char *name)
{
    char known[256] = "";
    for (sw_field field = 0; field < SW_FIELD_CHOSEN; field++)
        sw_append(known, sizeof known, "%s%s", field ? ", " : "", table[field].name);
    return sw_fail(SW_ERR_SETTING,
                   "--fields: there is no field '%s'. Write FIELD=NAME, where NAME is the one in your files "
                   "and FIELD is one of %s",
                   name, known);
}

static sw_status parse_pair(sw_fields *fields, char *pair)
{
    const char *usual = trim(strsep(&pair, "="));
    if (!pair)
        return sw_fail(SW_ERR_SETTING, "--fields: '%s' is not FIELD=NAME, such as prompt=question", usual);
    const char *name = trim(pair);
    sw_field field = field_named(usual);
    if (!table[field].name)
        return fail_unknown(usual);
    if (fields->given[field])
        return sw_fail(SW_ERR_SETTING, "--fields: '%s' is given twice", usual);
    fields->given[field] = name;
    if (*name) {
        fields->names[fields->n_names++] = name;
        fields->is_taken[field_named(name)] = true;
    }
    return SW_OK;
}

sw_status sw_fields_parse(sw_fields *fields, const char *text)
{
    *fields = (sw_fields){0};
    if (!text || !*text)
        return SW_OK;
    fields->text = strdup(text);
    if (!fields->text)
        return sw_fail_memory("the names of fields");
    for (char *rest = fields->text; rest;)
        SW_TRY(parse_pair(fields, strsep(&rest, ",")));
    return SW_OK;
}

void sw_fields_free(sw_fields *fields)
{
    free(fields->text);
}

uint64_t sw_fields_digest(const sw_fields *fields, uint64_t digest)
{
    for (sw_field field = 0; table[field].name; field++)
        if (fields->given[field])
            digest = sw_random_named(sw_random(digest, field), fields->given[field]);
    return digest;
}

const char *sw_fields_key(const sw_fields *fields, const json_t *record, sw_field field)
{
    const char *given = fields->given[field], *usual = table[field].name;
    if (given && !*given)
        return NULL;
    if (given && json_object_get(record, given))
        return given;
    return !fields->is_taken[field] && json_object_get(record, usual) ? usual : NULL;
}

/* ---- Fields that go unused ---- */

void sw_unused_add(sw_unused *unused, const char *prefix, const char *name)
{
    char whole[SW_UNUSED_NAME_BYTES] = "";
    sw_append(whole, sizeof whole, "%s%.*s", prefix, SW_UNUSED_NAME_BYTES, name);
    whole[sw_utf8_valid_bytes(sw_string_view_of(whole))] = '\0';
    for (size_t i = 0; i < SW_MAX_UNUSED; i++) {
        if (!*unused->names[i])
            memcpy(unused->names[i], whole, sizeof whole);
        if (strcmp(unused->names[i], whole) == 0)
            return;
    }
    unused->has_more = true;
}

void sw_unused_merge(sw_unused *unused, const sw_unused *more)
{
    for (size_t i = 0; i < SW_MAX_UNUSED && *more->names[i]; i++)
        sw_unused_add(unused, "", more->names[i]);
    unused->has_more |= more->has_more;
}

void sw_unused_format(const sw_unused *unused, char *text, size_t capacity)
{
    *text = '\0';
    for (size_t i = 0; i < SW_MAX_UNUSED && *unused->names[i]; i++)
        sw_append(text, capacity, "%s\"%s\"", i ? ", " : "", unused->names[i]);
    if (unused->has_more)
        sw_append(text, capacity, " and more");
}
