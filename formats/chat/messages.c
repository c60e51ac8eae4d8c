#include "formats/chat/messages.h"

#include "base/error.h"
#include "base/numbers.h"

#include <stdlib.h>

/* ---- Making lists ---- */

json_t *sw_messages_append(json_t *list, const json_t *messages, size_t begin, size_t end)
{
    for (size_t i = begin; i < end; i++)
        if (json_array_append(list, json_array_get(messages, i)) != 0) {
            json_decref(list);
            return NULL;
        }
    return list;
}

json_t *sw_messages_set_content(json_t *list, size_t index, json_t *content)
{
    json_t *message = json_copy(json_array_get(list, index));
    int failed = json_object_set_new(message, "content", content);
    if (json_array_set_new(list, index, message) == 0 && !failed)
        return list;
    json_decref(list);
    return NULL;
}

json_t *sw_content_join(const json_t *content)
{
    sw_bytes text = {0};
    sw_status status = sw_bytes_append(&text, sw_json_text(content));
    for (size_t i = 0; i < json_array_size(content) && status == SW_OK; i++)
        status = sw_bytes_append(&text, sw_json_text(json_object_get(json_array_get(content, i), "text")));
    json_t *joined = status == SW_OK ? json_stringn_nocheck(text.at, text.n) : NULL;
    free(text.at);
    return joined;
}

/* ---- What transformers does to a message ---- */

/* It drops the keys that are null, and gives the reasoning under both of the names that templates read. */
static json_t *normalise(const json_t *given)
{
    static const char *const reasoning_keys[] = {"reasoning_content", "thinking", "reasoning"};
    json_t *message = json_object(), *reasoning = NULL, *value;
    for (size_t i = 0; i < SW_COUNT(reasoning_keys) && !reasoning; i++)
        reasoning = (json_t *)sw_json_field(given, reasoning_keys[i]);
    int failed = reasoning ? json_object_set(message, "thinking", reasoning) : 0;
    const char *key;
    json_object_foreach ((json_t *)given, key, value)
        failed |= json_is_null(value) ? 0 : json_object_set(message, key, value);
    failed |= reasoning ? json_object_set(message, "reasoning_content", reasoning) : 0;
    if (!failed)
        return message;
    json_decref(message);
    return NULL;
}

static const json_t *content_of(const json_t *messages, size_t index)
{
    return sw_json_field(json_array_get(messages, index), "content");
}

/* ---- Content in parts ----
 * Given a list, a template that was written for strings fails, writes nothing, or writes the list with its
 * brackets and quotes. Some read parts for one role and not for another. */

static sw_status reads_parts(sw_renderer *renderer, const json_t *joined, size_t index, bool *reads)
{
    sw_rendering trial = {0};
    json_t *parts = sw_layout_content(&(sw_layout){.needs_parts = true}, sw_string_view_of(SW_PLACEHOLDER));
    sw_status status = sw_render_trial(
        renderer, sw_messages_set_content(json_copy((json_t *)joined), index, parts), false, &trial);
    sw_string_view text = SW_STRING_VIEW(trial.text);
    size_t at = sw_string_view_find(text, 0, sw_string_view_of(SW_PLACEHOLDER));
    sw_string_view before = sw_string_view_part(text, 0, at);
    *reads = at < text.n && !sw_string_view_ends(before, sw_string_view_of("'text': '")) &&
             !sw_string_view_ends(before, sw_string_view_of("\"text\": \""));
    sw_rendering_free(&trial);
    return status;
}

/* Gives their parts back to the messages of each role for which the template reads them. */
static sw_status restore_parts(sw_renderer *renderer, const json_t *given, json_t *messages)
{
    json_t *joined;
    SW_TRY(sw_json_copy(messages, &joined));
    json_t *read_roles = json_object();
    sw_status status = read_roles ? SW_OK : sw_fail_memory("a conversation");
    for (size_t i = 0; i < json_array_size(given) && status == SW_OK; i++) {
        json_t *message = json_array_get(messages, i), *parts = (json_t *)content_of(given, i);
        const char *role = sw_json_text(json_object_get(message, "role")).at;
        if (!json_is_array(parts))
            continue;
        bool reads = json_is_true(json_object_get(read_roles, role));
        if (!json_object_get(read_roles, role))
            status = reads_parts(renderer, joined, i, &reads);
        if (json_object_set_new(read_roles, role, json_boolean(reads)) != 0 ||
            (reads && json_object_set(message, "content", parts) != 0))
            status = sw_fail_memory("a conversation");
    }
    json_decref(joined);
    json_decref(read_roles);
    return status;
}

/* ---- Preparing ---- */

/* With `fills`, a message without content gets an empty one. */
static sw_status prepare(sw_renderer *renderer, const sw_layout *layout, const json_t *given, bool fills,
                         json_t **prepared)
{
    bool has_parts = false;
    *prepared = json_array();
    for (size_t i = 0; i < json_array_size(given); i++) {
        const json_t *content = content_of(given, i);
        SW_TRY(sw_budget_take(2 * sw_json_weight(json_array_get(given, i)), "the conversation"));
        json_t *message = normalise(json_array_get(given, i));
        int failed = json_array_append_new(*prepared, message);
        if (!failed && (content ? json_is_array(content) != layout->needs_parts : fills)) {
            json_t *text = sw_content_join(content);
            failed = !text ||
                     json_object_set_new(message, "content", sw_layout_content(layout, sw_json_text(text)));
            has_parts |= json_is_array(content);
            json_decref(text);
        }
        if (failed)
            return sw_fail_memory("a conversation");
    }
    return has_parts ? restore_parts(renderer, given, *prepared) : SW_OK;
}

sw_status sw_messages_render(sw_renderer *renderer, const sw_layout *layout, const json_t *given,
                             bool prompts, json_t **prepared, sw_rendering *rendering)
{
    SW_TRY(prepare(renderer, layout, given, false, prepared));
    sw_status status = sw_render(renderer, *prepared, prompts, rendering);
    bool lacks_content = false;
    for (size_t i = 0; i < json_array_size(given); i++)
        lacks_content |= !content_of(given, i);
    if (status != SW_ERR_UNSUPPORTED || !lacks_content)
        return status;

    /* A call of a tool often has no content, and some templates cannot do without. */
    json_decref(*prepared);
    SW_TRY(prepare(renderer, layout, given, true, prepared));
    return sw_render(renderer, *prepared, prompts, rendering);
}
