#include "formats/text/record.h"

#include "base/error.h"
#include "base/numbers.h"
#include "base/text.h"
#include "formats/text/messages.h"

#include <stdlib.h>
#include <strings.h>

/* One record while it is read. */
typedef struct record_reader {
    sw_record_reader *reader;
    json_t *object;
    sw_record *record;
    const char *keys[SW_MAX_FIELDS]; /* NULL for a field that the record lacks */
    bool is_used[SW_MAX_FIELDS];
    bool has_arrow_nulls;
} record_reader;

/* ---- Values ---- */

/* NULL if the field is absent or null. */
static json_t *value_of(const record_reader *r, sw_field field)
{
    json_t *value = r->keys[field] ? json_object_get(r->object, r->keys[field]) : NULL;
    return json_is_null(value) ? NULL : value;
}

static bool is_empty(const json_t *value)
{
    return !json_is_number(value) && !json_is_boolean(value) && !sw_json_is_truthy(value);
}

/* An empty list may be stored as a string. */
static bool has_content(const record_reader *r, sw_field field)
{
    const json_t *value = value_of(r, field);
    return !is_empty(value) && !sw_string_view_equals(sw_json_text(value), sw_string_view_of("[]"));
}

static sw_status fail_type(const record_reader *r, sw_field field, const char *wanted)
{
    return sw_fail(SW_ERR_FORMAT, "the field \"%s\" is %s; it must be %s", r->keys[field],
                   sw_json_quote(value_of(r, field)).text, wanted);
}

/* A field that is absent is an empty text. */
static sw_status take_text(record_reader *r, sw_field field, sw_string_view *text)
{
    const json_t *value = value_of(r, field);
    r->is_used[field] = true;
    *text = sw_json_text(value);
    return !value || json_is_string(value) ? SW_OK : fail_type(r, field, "a string");
}

/* Takes a list or an object, which may be stored as a string of JSON. An empty one is NULL. */
static sw_status take_json(record_reader *r, sw_field field, json_type type, const char *wanted,
                           json_t **value)
{
    r->is_used[field] = true;
    *value = value_of(r, field);
    if (json_string_length(*value) > 0) {
        json_error_t error;
        json_t *parsed;
        SW_TRY(sw_json_parse(sw_json_text(*value), &parsed, &error));
        if (!parsed)
            return sw_fail(SW_ERR_FORMAT, "the field \"%s\" must be %s, but its text %s is not JSON: %s",
                           r->keys[field], wanted, sw_json_quote(*value).text, error.text);
        if (json_object_set_new(r->object, r->keys[field], parsed) != 0)
            return sw_fail_memory("a record");
        *value = parsed;
    } else if (r->has_arrow_nulls && field == SW_FIELD_TOOLS) {
        sw_remove_nulls(*value);
    }
    if (is_empty(*value))
        *value = NULL;
    return !*value || json_typeof(*value) == type ? SW_OK : fail_type(r, field, wanted);
}

/* ---- Fields that cannot be honoured ---- */

static sw_status refuse(const record_reader *r, sw_field field, const char *reason)
{
    return sw_fail(SW_ERR_UNSUPPORTED,
                   "the field \"%s\" %s. To train as if it were not there, give --fields %s=", r->keys[field],
                   reason, sw_field_name(field));
}

static bool is_true_or_one(const json_t *value)
{
    const char *text = json_is_string(value) ? json_string_value(value) : "";
    double number = json_number_value(value);
    return json_is_true(value) || strcasecmp(text, "true") == 0 ||
           ((!*text || sw_parse_real(text, &number)) && number == 1);
}

static sw_status refuse_other_training(record_reader *r, bool is_document)
{
    /* Whoever has picked one answer of a pair, or turned it off, has decided about the other too. */
    const sw_fields *fields = r->reader->fields;
    bool has_picked = false;
    for (sw_field field = SW_FIELD_CHOSEN; field <= SW_FIELD_REJECTED; field++)
        has_picked |= fields->is_taken[field] || (fields->given[field] && !*fields->given[field]);

    for (sw_field field = has_picked ? SW_FIELD_REJECTED + 1 : SW_FIELD_CHOSEN; sw_field_name(field);
         field++) {
        const sw_refusal *refusal = sw_field_refusal(field);
        if (!has_content(r, field) || (is_document && refusal->spares_documents))
            continue;
        if (field <= SW_FIELD_REJECTED)
            return sw_fail(
                SW_ERR_UNSUPPORTED,
                "the fields \"chosen\" and \"rejected\" are a preference pair, and DPO is not "
                "supported. To learn the chosen answers alone, give --fields completion=chosen, or "
                "messages=chosen if that holds the whole conversation");
        if (!refusal->allows_true_or_one || !is_true_or_one(value_of(r, field)))
            return refuse(r, field, refusal->reason);
        r->is_used[field] = true;
    }
    return SW_OK;
}

/* ---- Conversations ---- */

static bool starts_with_system(const json_t *messages, sw_string_view system)
{
    const json_t *first = json_array_get(messages, 0);
    return sw_json_has(first, "role", "system") &&
           sw_string_view_equals(sw_json_text(json_object_get(first, "content")), system);
}

static sw_status add_system(record_reader *r)
{
    sw_record *record = r->record;
    sw_string_view system;
    SW_TRY(take_text(r, SW_FIELD_SYSTEM, &system));
    if (system.n == 0 || starts_with_system(record->messages, system))
        return SW_OK;
    json_t *rest = record->messages;
    record->messages = json_array();
    record->first_learnt++;
    sw_status status = sw_messages_add(record->messages, "system", system);
    if (status == SW_OK && json_array_extend(record->messages, rest) != 0)
        status = sw_fail_memory("a conversation");
    json_decref(rest);
    return status;
}

/* A list of tools may hold each as a string of JSON. */
static sw_status take_tools(record_reader *r)
{
    json_t **tools = &r->record->tools;
    SW_TRY(take_json(r, SW_FIELD_TOOLS, JSON_ARRAY, "a list of tools", tools));
    for (size_t i = 0; i < json_array_size(*tools); i++) {
        json_t *tool = json_array_get(*tools, i);
        json_error_t error;
        if (json_is_string(tool)) {
            SW_TRY(sw_json_parse(sw_json_text(tool), &tool, &error));
            json_array_set_new(*tools, i, tool);
        }
        if (!json_is_object(json_array_get(*tools, i)))
            return fail_type(r, SW_FIELD_TOOLS, "a list of objects");
    }
    sw_remove_schema_nulls(*tools);
    return SW_OK;
}

/* Adds what a record says of its conversation beside the messages. */
static sw_status finish_conversation(record_reader *r)
{
    r->record->kind = SW_RECORD_CONVERSATION;
    SW_TRY(add_system(r));
    SW_TRY(take_tools(r));
    SW_TRY(take_json(r, SW_FIELD_KWARGS, JSON_OBJECT, "an object", &r->record->kwargs));
    sw_remove_nulls(r->record->kwargs);
    return SW_OK;
}

static sw_status add_messages(record_reader *r, sw_field field)
{
    json_t *given;
    SW_TRY(take_json(r, field, JSON_ARRAY, "a list of messages", &given));
    if (!given)
        return field == SW_FIELD_PROMPT ? SW_OK : fail_type(r, field, "a list of at least one message");
    r->has_arrow_nulls |= sw_messages_have_arrow_nulls(given);
    if (r->has_arrow_nulls)
        sw_remove_nulls(given);
    return sw_messages_add_list(r->record->messages, given, r->keys[field]);
}

static sw_status read_messages(record_reader *r, sw_field field)
{
    SW_TRY(add_messages(r, field));
    return finish_conversation(r);
}

/* ---- Documents, prompts and completions ---- */

static sw_status append_text(record_reader *r, sw_field field)
{
    sw_string_view text;
    SW_TRY(take_text(r, field, &text));
    return sw_bytes_append(&r->record->text, text);
}

static sw_status read_document(record_reader *r, sw_field field)
{
    r->record->kind = SW_RECORD_DOCUMENT;
    return append_text(r, field);
}

/* The record's text holds the prompt. */
static sw_status finish_completion(record_reader *r, sw_field answer)
{
    r->record->kind = SW_RECORD_COMPLETION;
    r->record->prompt_bytes = r->record->text.n;
    return append_text(r, answer);
}

static sw_status refuse_without_template(const record_reader *r, sw_field first, const char *reason)
{
    for (sw_field field = first; field <= SW_FIELD_TOOLS; field++)
        if (has_content(r, field) && !r->is_used[field])
            return refuse(r, field, reason);
    return SW_OK;
}

static sw_status holds_messages(const record_reader *r, sw_field field, bool *holds)
{
    const json_t *value = value_of(r, field);
    *holds = json_is_array(value);
    if (!r->reader->from_table || !sw_string_view_starts(sw_json_text(value), sw_string_view_of("[")))
        return SW_OK;
    json_t *parsed;
    SW_TRY(sw_json_parse(sw_json_text(value), &parsed, &(json_error_t){0}));
    const json_t *first = json_array_get(parsed, 0);
    *holds = json_object_get(first, "role") || json_object_get(first, "from");
    json_decref(parsed);
    return SW_OK;
}

static sw_status read_pair(record_reader *r, sw_field answer)
{
    bool converses, answer_converses;
    SW_TRY(holds_messages(r, SW_FIELD_PROMPT, &converses));
    SW_TRY(holds_messages(r, answer, &answer_converses));
    if (converses != answer_converses && (converses || !r->reader->from_table))
        return sw_fail(SW_ERR_FORMAT, "\"%s\" and \"%s\" must both be strings, or both be lists of messages",
                       r->keys[SW_FIELD_PROMPT], r->keys[answer]);
    if (converses) {
        SW_TRY(add_messages(r, SW_FIELD_PROMPT));
        r->record->first_learnt = json_array_size(r->record->messages);
        return read_messages(r, answer);
    }
    SW_TRY(
        refuse_without_template(r, SW_FIELD_SYSTEM,
                                "has no place in a prompt and a completion that are plain text; to make "
                                "them a conversation, give --fields instruction=prompt,output=completion"));
    SW_TRY(append_text(r, SW_FIELD_PROMPT));
    return finish_completion(r, answer);
}

/* ---- Instructions ---- */

/* Appends a field to the record's text, after a blank line if both have something. */
static sw_status append_paragraph(record_reader *r, sw_field field)
{
    if (r->record->text.n > 0 && json_string_length(value_of(r, field)) > 0)
        SW_TRY(sw_bytes_append(&r->record->text, sw_string_view_of("\n\n")));
    return append_text(r, field);
}

/* Earlier turns, as pairs of a question and an answer. LlamaFactory learns these answers too. */
static sw_status add_history(record_reader *r)
{
    static const char wanted[] = "a list of pairs of strings";
    json_t *history;
    SW_TRY(take_json(r, SW_FIELD_HISTORY, JSON_ARRAY, wanted, &history));
    for (size_t i = 0; i < json_array_size(history); i++) {
        const json_t *pair = json_array_get(history, i);
        const json_t *question = json_array_get(pair, 0), *answer = json_array_get(pair, 1);
        if (json_array_size(pair) != 2 || !json_is_string(question) || !json_is_string(answer))
            return fail_type(r, SW_FIELD_HISTORY, wanted);
        SW_TRY(sw_messages_add(r->record->messages, "user", sw_json_text(question)));
        SW_TRY(sw_messages_add(r->record->messages, "assistant", sw_json_text(answer)));
    }
    return SW_OK;
}

static sw_status read_instruction(record_reader *r, sw_field answer)
{
    bool converses = r->reader->has_template;
    if (!converses)
        SW_TRY(append_paragraph(r, SW_FIELD_SYSTEM));
    SW_TRY(append_paragraph(r, SW_FIELD_INSTRUCTION));
    SW_TRY(append_paragraph(r, SW_FIELD_INPUT));
    SW_TRY(append_paragraph(r, SW_FIELD_CONTEXT));
    if (!converses) {
        SW_TRY(refuse_without_template(
            r, SW_FIELD_HISTORY, "needs a chat template, and the model has none; give --chat-template"));
        return finish_completion(r, answer);
    }
    sw_string_view text;
    SW_TRY(take_text(r, answer, &text));
    SW_TRY(add_history(r));
    SW_TRY(sw_messages_add(r->record->messages, "user", SW_STRING_VIEW(r->record->text)));
    SW_TRY(sw_messages_add(r->record->messages, "assistant", text));
    return finish_conversation(r);
}

/* ---- Choosing the shape ---- */

/* A record has a shape if it has both fields. The earlier rows win. */
static const struct shape {
    sw_field first, last;
    sw_status (*read)(record_reader *r, sw_field last);
} shapes[] = {
    {SW_FIELD_MESSAGES, SW_FIELD_MESSAGES, read_messages},
    {SW_FIELD_CONVERSATIONS, SW_FIELD_CONVERSATIONS, read_messages},
    {SW_FIELD_PROMPT, SW_FIELD_COMPLETION, read_pair},
    {SW_FIELD_INSTRUCTION, SW_FIELD_OUTPUT, read_instruction},
    {SW_FIELD_INSTRUCTION, SW_FIELD_RESPONSE, read_instruction},
    {SW_FIELD_TEXT, SW_FIELD_TEXT, read_document},
};

static bool has_given_name(const record_reader *r, sw_field field)
{
    return r->keys[field] && r->keys[field] == r->reader->fields->given[field];
}

/* A shape that the user has named comes first, even if the record's values for it are null. Then come those
 * that are not empty, since a table has a cell for each of its columns. NULL if the record has no shape. */
static const struct shape *choose_shape(const record_reader *r)
{
    const struct shape *best = NULL;
    int best_rank = 0;
    bool is_any_named = false;
    for (const struct shape *shape = shapes; shape < shapes + SW_COUNT(shapes); shape++) {
        bool is_named = has_given_name(r, shape->first) || has_given_name(r, shape->last);
        int rank = 1 + (has_content(r, shape->first) || has_content(r, shape->last)) + 2 * is_named;
        is_any_named |= is_named;
        if (value_of(r, shape->first) && value_of(r, shape->last) && rank > best_rank) {
            best = shape;
            best_rank = rank;
        }
    }
    return is_any_named && best_rank <= 2 ? NULL : best;
}

static sw_status fail_shape(const record_reader *r)
{
    char names[200] = "", missing[200] = "";
    const char *name;
    json_t *value;
    json_object_foreach (r->object, name, value)
        sw_append(names, sizeof names, "%s\"%.40s\"%s", *names ? ", " : "", name,
                  json_is_null(value) ? " (null)" : "");
    for (sw_field field = 0; field < SW_FIRST_OPTIONAL_FIELD; field++) {
        const char *given = r->reader->fields->given[field];
        if (given && *given && !value_of(r, field))
            sw_append(missing, sizeof missing, "%s\"%.40s\"", *missing ? " or " : ", and no ", given);
    }
    return sw_fail(
        SW_ERR_FORMAT,
        "a record needs \"text\", \"prompt\" and \"completion\", \"messages\", \"conversations\", or "
        "\"instruction\" and \"output\"; this one has %s%s. --fields gives them other names, as in "
        "--fields prompt=question,completion=answer",
        *names ? names : "no fields", missing);
}

static void note_unused(const record_reader *r)
{
    const char *name;
    json_t *value;
    json_object_foreach (r->object, name, value) {
        bool is_used = is_empty(value);
        for (sw_field field = 0; !is_used && sw_field_name(field); field++)
            is_used = r->is_used[field] && r->keys[field] && strcmp(r->keys[field], name) == 0;
        if (!is_used)
            sw_unused_add(&r->reader->unused, "", name);
    }
}

sw_status sw_record_read(sw_record_reader *reader, json_t *object, sw_record *record)
{
    *record = (sw_record){.messages = json_array()};
    record_reader r = {reader, object, .record = record};
    for (sw_field field = 0; sw_field_name(field); field++)
        r.keys[field] = sw_fields_key(reader->fields, object, field);
    for (sw_field field = 0; field < SW_FIRST_OPTIONAL_FIELD; field++)
        reader->has_met_name[field] |= has_given_name(&r, field);
    reader->has_met_record = true;

    const struct shape *shape = choose_shape(&r);
    bool is_example = shape && shape->read != read_document;
    SW_TRY(refuse_other_training(&r, !is_example));
    if (!shape)
        return fail_shape(&r);
    if (is_example && shape->read != read_instruction && has_content(&r, SW_FIELD_HISTORY))
        return refuse(&r, SW_FIELD_HISTORY,
                      "holds earlier turns, which are read only beside an \"instruction\"");
    SW_TRY(shape->read(&r, shape->last));
    note_unused(&r);
    return SW_OK;
}

void sw_record_free(sw_record *record)
{
    free(record->text.at);
    json_decref(record->messages);
}

sw_status sw_record_reader_check_names(const sw_record_reader *reader)
{
    for (sw_field field = 0; reader->has_met_record && field < SW_FIRST_OPTIONAL_FIELD; field++) {
        const char *given = reader->fields->given[field];
        if (given && *given && !reader->has_met_name[field])
            return sw_fail(SW_ERR_FORMAT, "no record has the field \"%s\", which --fields gives for \"%s\"",
                           given, sw_field_name(field));
    }
    return SW_OK;
}
