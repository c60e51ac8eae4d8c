#include "formats/text/messages.h"

#include "base/error.h"
#include "base/numbers.h"

#include <strings.h>

static sw_status put(json_t *object, const char *key, json_t *value)
{
    return json_object_set_new(object, key, value) == 0 ? SW_OK : sw_fail_memory("a conversation");
}

static sw_status append(json_t *list, json_t *value)
{
    enum { MESSAGE_BYTES = 768 }; /* besides its texts */
    if (json_array_append_new(list, value) != 0)
        return sw_fail_memory("a conversation");
    return sw_budget_take(MESSAGE_BYTES, "the conversation");
}

sw_status sw_messages_add(json_t *messages, const char *role, sw_string_view content)
{
    SW_TRY(sw_budget_take(content.n, "the conversation"));
    return append(messages,
                  json_pack("{ssss%}", "role", role, "content", content.n ? content.at : "", content.n));
}

/* ---- Nulls ---- */

static bool holds_data(const char *keyword)
{
    return !strcmp(keyword, "default") || !strcmp(keyword, "const") || !strcmp(keyword, "enum") ||
           !strcmp(keyword, "examples");
}

static void remove_nulls(json_t *value, bool is_schema)
{
    const char *key;
    json_t *member;
    void *next;
    for (size_t i = 0; i < json_array_size(value); i++)
        remove_nulls(json_array_get(value, i), is_schema);
    json_object_foreach_safe(value, next, key, member)
    {
        if (is_schema && holds_data(key))
            continue;
        if (json_is_null(member))
            json_object_del(value, key);
        else
            remove_nulls(member, is_schema);
    }
}

void sw_remove_nulls(json_t *value)
{
    remove_nulls(value, false);
}

void sw_remove_schema_nulls(json_t *value)
{
    remove_nulls(value, true);
}

/* A null `content` stays, since some templates know a call of a tool by it. */
static void remove_own_nulls(json_t *object)
{
    const char *key;
    json_t *member;
    void *next;
    json_object_foreach_safe(object, next, key,
                             member) if (json_is_null(member) && strcmp(key, "content") != 0)
        json_object_del(object, key);
}

bool sw_messages_have_arrow_nulls(const json_t *given)
{
    const json_t *first = json_array_get(given, 0);
    return json_is_null(json_object_get(first, "tool_calls")) && !sw_json_has(first, "role", "assistant");
}

/* ---- Roles ---- */

static const struct {
    const char *given, *role;
} roles[] = {
    {"system", "system"},       {"user", "user"},        {"assistant", "assistant"},     {"tool", "tool"},
    {"developer", "developer"}, {"ipython", "ipython"},  {"function", "tool"},           {"human", "user"},
    {"gpt", "assistant"},       {"observation", "tool"}, {"function_call", "assistant"},
};

/* Renames a key of ShareGPT's, unless the message has the usual one. */
static sw_status rename_key(json_t *message, const char *from, const char *to)
{
    json_t *value = json_object_get(message, from);
    if (!value || sw_json_field(message, to))
        return SW_OK;
    SW_TRY(put(message, to, json_incref(value)));
    json_object_del(message, from);
    return SW_OK;
}

/* In LlamaFactory's ShareGPT, the text of a "function_call" is one call or a list of them, as JSON. */
static sw_status read_function_call(json_t *message)
{
    json_error_t error;
    json_t *given;
    SW_TRY(sw_json_parse(sw_json_text(json_object_get(message, "content")), &given, &error));
    json_t *calls = json_array();
    sw_status status = put(message, "tool_calls", calls);
    for (size_t i = 0; status == SW_OK && (i == 0 || i < json_array_size(given)); i++) {
        json_t *call = json_is_array(given) ? json_array_get(given, i) : given;
        status =
            json_is_string(json_object_get(call, "name"))
                ? append(calls, json_pack("{sssO}", "type", "function", "function", call))
                : sw_fail(SW_ERR_FORMAT, " is a function_call, so its text must be JSON with a \"name\"");
    }
    json_decref(given);
    return status == SW_OK ? put(message, "content", json_string("")) : status;
}

static sw_status read_role(json_t *message)
{
    const json_t *given = sw_json_field(message, "role");
    if (!given)
        return sw_fail(SW_ERR_FORMAT, " has no \"role\", nor ShareGPT's \"from\"");
    sw_string_view name = sw_json_text(given);
    for (size_t i = 0; i < SW_COUNT(roles); i++) {
        if (name.n != strlen(roles[i].given) || strcasecmp(name.at, roles[i].given) != 0)
            continue;
        if (strcmp(roles[i].given, "function_call") == 0)
            SW_TRY(read_function_call(message));
        return put(message, "role", json_string(roles[i].role));
    }
    return sw_fail(SW_ERR_FORMAT,
                   " has the unknown role %s; the usual ones are system, user, assistant and tool, or "
                   "ShareGPT's human and gpt",
                   sw_json_quote(given).text);
}

/* ---- Masks ---- */

/* The keys by which OpenAI's format, axolotl, ms-swift, torchtune and others say whether a turn is learnt. */
static const struct {
    const char *key;
    bool learnt_when;
} masks[] = {{"weight", true}, {"train", true},     {"training", true},       {"trainable", true},
             {"loss", true},   {"loss_mask", true}, {"step_loss_mask", true}, {"masked", false}};

static const char *const refused_keys[] = {"train_detail", "training_detail", "loss_scale",   "loss_weight",
                                           "mask",         "label",           "function_call"};

static sw_status refuse_keys(const json_t *message)
{
    for (size_t i = 0; i < SW_COUNT(refused_keys); i++)
        if (json_object_get(message, refused_keys[i]))
            return sw_fail(SW_ERR_UNSUPPORTED,
                           " has \"%s\", which changes what should be learnt and is not supported; a turn "
                           "may have a \"weight\" of 0 or 1, and \"tool_calls\"",
                           refused_keys[i]);
    return SW_OK;
}

static sw_status read_masks(json_t *message)
{
    bool is_answer = sw_json_has(message, "role", "assistant"), is_masked = false;
    for (size_t i = 0; i < SW_COUNT(masks); i++) {
        const json_t *value = json_object_get(message, masks[i].key);
        if (!value)
            continue;
        bool is_set = sw_json_is_truthy(value), is_weight = strcmp(masks[i].key, "weight") == 0;
        if (!json_is_boolean(value) && !(json_is_number(value) && json_number_value(value) == is_set))
            return sw_fail(SW_ERR_UNSUPPORTED, ".%s is %s; only 0 and 1, or false and true, are supported",
                           masks[i].key, sw_json_quote(value).text);
        if (is_set == masks[i].learnt_when && !is_answer && !is_weight)
            return sw_fail(SW_ERR_UNSUPPORTED,
                           ".%s asks to learn a turn that is not the assistant's, which "
                           "is not supported",
                           masks[i].key);
        is_masked |= is_set != masks[i].learnt_when;
        json_object_del(message, masks[i].key);
    }
    return is_masked && is_answer ? put(message, "weight", json_integer(0)) : SW_OK;
}

/* ---- Content ---- */

static sw_status read_part(json_t *part, size_t index)
{
    remove_own_nulls(part);
    const json_t *type = json_object_get(part, "type");
    if (type && !sw_json_has(part, "type", "text"))
        return sw_fail(SW_ERR_UNSUPPORTED, ".content[%zu] has the type %s; only text is supported", index,
                       sw_json_quote(type).text);
    if (!json_is_string(json_object_get(part, "text")))
        return sw_fail(SW_ERR_FORMAT,
                       ".content[%zu] is %s; a part is {\"type\": \"text\", \"text\": \"...\"}", index,
                       sw_json_quote(part).text);
    for (size_t i = 0; i < SW_COUNT(masks); i++)
        if (json_object_get(part, masks[i].key))
            return sw_fail(SW_ERR_UNSUPPORTED,
                           ".content[%zu] has \"%s\", but only a whole turn can be masked", index,
                           masks[i].key);
    return type ? SW_OK : put(part, "type", json_string("text"));
}

static sw_status read_content(json_t *message)
{
    json_t *content = json_object_get(message, "content");
    if (!content || json_is_null(content))
        return json_object_get(message, "tool_calls") ? SW_OK : sw_fail(SW_ERR_FORMAT, ".content is missing");
    if (!json_is_string(content) && !json_is_array(content))
        return sw_fail(SW_ERR_FORMAT, ".content is %s; it must be a string or a list of text parts",
                       sw_json_quote(content).text);
    for (size_t i = 0; i < json_array_size(content); i++)
        SW_TRY(read_part(json_array_get(content, i), i));
    return SW_OK;
}

/* ---- Tool calls ---- */

static sw_status read_tool_calls(json_t *message)
{
    json_error_t error;
    json_t *calls = json_object_get(message, "tool_calls");
    if (json_is_string(calls)) {
        json_t *parsed;
        SW_TRY(sw_json_parse(sw_json_text(calls), &parsed, &error));
        if (parsed)
            SW_TRY(put(message, "tool_calls", calls = parsed));
    }

    /* Templates ask whether the key is there, and would take an empty list for a call. */
    if (!sw_json_is_truthy(calls)) {
        json_object_del(message, "tool_calls");
        return SW_OK;
    }
    if (!json_is_array(calls))
        return sw_fail(SW_ERR_FORMAT, ".tool_calls is %s; it must be a list", sw_json_quote(calls).text);
    for (size_t i = 0; i < json_array_size(calls); i++) {
        remove_own_nulls(json_array_get(calls, i));
        remove_own_nulls(json_object_get(json_array_get(calls, i), "function"));
    }
    return SW_OK;
}

/* Counts the arguments that are strings holding a JSON object, and replaces them if `replaces`. */
static sw_status parse_arguments(const json_t *messages, bool replaces, size_t *n)
{
    *n = 0;
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const json_t *calls = json_object_get(json_array_get(messages, i), "tool_calls");
        for (size_t k = 0; k < json_array_size(calls); k++) {
            json_t *call = json_array_get(calls, k), *function = json_object_get(call, "function");
            function = function ? function : call;
            const json_t *arguments = json_object_get(function, "arguments");
            json_t *parsed = NULL;
            if (json_is_string(arguments))
                SW_TRY(sw_json_parse(sw_json_text(arguments), &parsed, &(json_error_t){0}));
            *n += json_is_object(parsed);
            if (replaces && json_is_object(parsed))
                SW_TRY(put(function, "arguments", parsed));
            else
                json_decref(parsed);
        }
    }
    return SW_OK;
}

sw_status sw_messages_parse_arguments(const json_t *messages, json_t **parsed)
{
    size_t n;
    *parsed = NULL;
    SW_TRY(parse_arguments(messages, false, &n));
    if (n == 0)
        return SW_OK;
    SW_TRY(sw_json_copy(messages, parsed));
    return parse_arguments(*parsed, true, &n);
}

/* ---- Lists ---- */

/* Its messages continue the name of the message, such as "messages[2]". */
static sw_status read_message(json_t *message)
{
    if (!json_is_object(message))
        return sw_fail(SW_ERR_FORMAT, " is %s; it must be an object with a \"role\" and a \"content\"",
                       sw_json_quote(message).text);
    remove_own_nulls(message);
    SW_TRY(rename_key(message, "from", "role"));
    SW_TRY(rename_key(message, "value", "content"));
    SW_TRY(read_role(message));
    SW_TRY(refuse_keys(message));
    SW_TRY(read_masks(message));
    SW_TRY(read_tool_calls(message));
    return read_content(message);
}

sw_status sw_messages_add_list(json_t *messages, json_t *given, const char *name)
{
    if (!json_is_array(given))
        return sw_fail(SW_ERR_FORMAT, "the field \"%s\" is %s; it must be a list of messages", name,
                       sw_json_quote(given).text);
    for (size_t i = 0; i < json_array_size(given); i++) {
        json_t *message = json_array_get(given, i);
        sw_status status = read_message(message);
        if (status != SW_OK)
            return status == SW_ERR_MEMORY ? status : sw_fail(status, "%s[%zu]%s", name, i, sw_last_error());
        SW_TRY(append(messages, json_incref(message)));
    }
    return SW_OK;
}
