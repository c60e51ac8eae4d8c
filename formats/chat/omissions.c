/* The conversation is rendered with a numbered placeholder for each content and for each called tool's name.
 * The numbers that are missing from that text are the omissions. */
#include "formats/chat/omissions.h"

#include "base/error.h"

#include <stdlib.h>

typedef struct placeholder {
    size_t message;
    bool is_call, is_written;
} placeholder;

typedef SW_LIST(placeholder) placeholders;

/* NULL without memory. */
static json_t *add_placeholder(placeholders *all, size_t message, bool is_call)
{
    return SW_PUSH(*all, (placeholder){message, is_call, false})
               ? json_sprintf(SW_PLACEHOLDER "%zux", all->n - 1)
               : NULL;
}

/* Changes a message in place, and is false without memory. */
static bool number_message(const sw_layout *layout, json_t *message, size_t index, placeholders *all)
{
    int failed = 0;
    const json_t *calls = json_object_get(message, "tool_calls");
    for (size_t i = 0; i < json_array_size(calls); i++) {
        json_t *call = json_array_get(calls, i), *function = json_object_get(call, "function");
        function = json_is_object(function) ? function : call;
        if (json_object_get(function, "name"))
            failed |= json_object_set_new(function, "name", add_placeholder(all, index, true));
    }
    if (!sw_json_has(message, "role", "assistant") &&
        sw_json_is_truthy(json_object_get(message, "content"))) {
        json_t *text = add_placeholder(all, index, false);
        failed |=
            !text || json_object_set_new(message, "content", sw_layout_content(layout, sw_json_text(text)));
        json_decref(text);
    }
    return !failed;
}

/* `text` has a zero after it. */
static void note_written(sw_string_view text, placeholders *all)
{
    const sw_string_view start = sw_string_view_of(SW_PLACEHOLDER);
    for (size_t at = 0; (at = sw_string_view_find(text, at, start)) < text.n;) {
        at += start.n;
        size_t number = strtoul(text.at + at, NULL, 10);
        if (number < all->n)
            all->at[number].is_written = true;
    }
}

static sw_status judge(const json_t *messages, const placeholders *all, const char **role)
{
    SW_EACH (each, *all) {
        if (each->is_call && !each->is_written)
            return sw_fail(
                SW_ERR_UNSUPPORTED,
                "the chat template leaves out a call in messages[%zu].tool_calls; give one that writes "
                "it with --chat-template",
                each->message);
        if (!each->is_written && !*role)
            *role = json_string_value(json_object_get(json_array_get(messages, each->message), "role"));
    }
    return SW_OK;
}

sw_status sw_transcript_find_omissions(const sw_transcript *transcript, const char **role)
{
    placeholders all = {0};
    sw_rendering trial = {0};
    json_t *numbered;
    SW_TRY(sw_json_copy(transcript->messages, &numbered));
    for (size_t i = 0; i < json_array_size(numbered); i++)
        if (!number_message(transcript->layout, json_array_get(numbered, i), i, &all)) {
            json_decref(numbered);
            numbered = NULL;
        }
    *role = NULL;
    sw_status status = sw_render_trial(transcript->renderer, numbered, false, &trial);
    if (status == SW_OK && trial.text.n > 0) {
        note_written(SW_STRING_VIEW(trial.text), &all);
        status = judge(transcript->messages, &all, role);
    }
    sw_rendering_free(&trial);
    free(all.at);
    return status;
}
