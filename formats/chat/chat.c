/* Choosing the template and its variables for a conversation, and turning the text into ids. */
#include "formats/chat/chat.h"

#include "base/error.h"
#include "base/numbers.h"
#include "formats/chat/omissions.h"
#include "formats/chat/sources.h"
#include "formats/chat/targets.h"

#include <stdlib.h>

struct sw_chat {
    sw_chat_sources sources;
    sw_template *templates[SW_CHAT_N_USES]; /* each is parsed when it is first needed */

    /* Those of the latest conversation, which serve the next if it has the same template and variables */
    sw_chat_use use;
    sw_renderer renderer;
    sw_layout layout;

    json_t *messages;
    sw_rendering rendering;
    sw_byte_ranges targets;
    const char *omitted_role;
};

/* ---- Opening ---- */

sw_status sw_chat_open(const sw_chat_origin *origin, sw_tokenizer *tokenizer, sw_chat **opened)
{
    sw_chat *chat = calloc(1, sizeof *chat);
    *opened = NULL;
    if (!chat)
        return sw_fail_memory("a chat template");
    chat->renderer = (sw_renderer){.tokenizer = tokenizer, .date = origin->date};
    sw_status status = sw_chat_sources_read(origin, &chat->sources);
    if (status == SW_OK && !chat->sources.text[SW_CHAT_DEFAULT].n && !chat->sources.text[SW_CHAT_TOOL_USE].n)
        status = sw_fail(SW_ERR_UNSUPPORTED,
                         "messages need a chat template, and '%s' has none in chat_template.jinja or "
                         "tokenizer_config.json; give one with --chat-template",
                         origin->folder);
    if (status == SW_OK)
        *opened = chat;
    else
        sw_chat_close(chat);
    return status;
}

void sw_chat_close(sw_chat *chat)
{
    if (!chat)
        return;
    sw_chat_sources_free(&chat->sources);
    for (sw_chat_use use = 0; use < SW_CHAT_N_USES; use++)
        sw_template_destroy(chat->templates[use]);
    json_decref(chat->renderer.variables);
    free(chat->renderer.ids.at);
    free(chat->renderer.offsets.at);
    sw_layout_free(&chat->layout);
    json_decref(chat->messages);
    sw_rendering_free(&chat->rendering);
    free(chat->targets.at);
    free(chat);
}

/* ---- Preparing for a conversation ---- */

/* A template may run for about a second, and on a long conversation for up to twenty times that. */
static sw_template_budget budget_for(const sw_conversation *conversation)
{
    int64_t n = (int64_t)json_array_size(conversation->messages);
    const json_t *const inputs[] = {conversation->messages, conversation->tools, conversation->kwargs};
    int64_t bytes = 0;
    for (size_t i = 0; i < SW_COUNT(inputs); i++)
        bytes += inputs[i] ? (int64_t)json_dumpb(inputs[i], NULL, 0, JSON_COMPACT) : 0;
    return (sw_template_budget){.steps = sw_min(50000000 + 200000 * n + 500 * bytes, 1000000000),
                                .bytes = sw_min(128 * SW_MIB + 32 * SW_KIB * n + 128 * bytes, 2 * SW_GIB)};
}

static sw_status check_arguments(const sw_conversation *conversation)
{
    /* These are arguments of apply_chat_template itself, and would not reach the template. */
    static const char *const reserved[] = {
        "messages",      "tools",      "add_generation_prompt",  "continue_final_message",
        "chat_template", "truncation", "sanitize_control_tokens"};
    const json_t *tools = conversation->tools, *kwargs = conversation->kwargs;
    bool are_schemas = !tools || json_is_null(tools) || json_is_array(tools);
    for (size_t i = 0; i < json_array_size(tools); i++)
        are_schemas &= json_is_object(json_array_get(tools, i));
    if (!are_schemas)
        return sw_fail(SW_ERR_FORMAT, "tools is %s; it must be a list of objects", sw_json_quote(tools).text);
    if (kwargs && !json_is_null(kwargs) && !json_is_object(kwargs))
        return sw_fail(SW_ERR_FORMAT, "chat_template_kwargs is %s; it must be an object",
                       sw_json_quote(kwargs).text);
    for (size_t i = 0; i < SW_COUNT(reserved); i++)
        if (sw_json_is_truthy(json_object_get(kwargs, reserved[i])))
            return sw_fail(SW_ERR_UNSUPPORTED,
                           "chat_template_kwargs has \"%s\", which is not supported there", reserved[i]);
    return SW_OK;
}

/* NULL without memory. */
static json_t *make_variables(const sw_tokenizer *tokenizer, const sw_conversation *conversation)
{
    json_t *variables = json_copy(tokenizer->named);
    int failed = json_object_set_new(variables, "documents", json_null());
    if (json_is_object(conversation->kwargs))
        failed |= json_object_update(variables, (json_t *)conversation->kwargs);
    failed |= json_object_set(variables, "tools",
                              conversation->tools ? (json_t *)conversation->tools : json_null());
    if (!failed)
        return variables;
    json_decref(variables);
    return NULL;
}

/* Makes the renderer and the layout those of a conversation. */
static sw_status adopt(sw_chat *chat, const sw_conversation *conversation)
{
    sw_renderer *renderer = &chat->renderer;
    bool uses_tools = json_is_array(conversation->tools) && chat->sources.text[SW_CHAT_TOOL_USE].n > 0;
    chat->use = uses_tools ? SW_CHAT_TOOL_USE : SW_CHAT_DEFAULT;
    SW_TRY(check_arguments(conversation));
    sw_budget_start();
    if (chat->sources.text[chat->use].n == 0)
        return sw_fail(SW_ERR_UNSUPPORTED,
                       "none of the model's chat templates is named \"default\"; give the "
                       "one to use with --chat-template");
    if (!chat->templates[chat->use])
        SW_TRY(sw_template_parse(SW_STRING_VIEW(chat->sources.text[chat->use]), &chat->templates[chat->use]));

    json_t *variables = make_variables(renderer->tokenizer, conversation);
    bool is_known =
        renderer->template == chat->templates[chat->use] && json_equal(variables, renderer->variables);
    json_decref(renderer->variables);
    renderer->variables = variables;
    renderer->template = chat->templates[chat->use];
    renderer->budget = budget_for(conversation);
    sw_status status = is_known ? SW_OK : sw_layout_learn(&chat->layout, renderer);
    if (status != SW_OK)
        renderer->template = NULL;
    return status;
}

/* Leaves the prepared messages and their text in the chat. */
static sw_status render(sw_chat *chat, const sw_conversation *conversation, bool prompts)
{
    SW_TRY(adopt(chat, conversation));
    json_decref(chat->messages);
    return sw_messages_render(&chat->renderer, &chat->layout, conversation->messages, prompts,
                              &chat->messages, &chat->rendering);
}

/* ---- Using it ---- */

sw_status sw_chat_check(sw_chat *chat, const json_t *kwargs)
{
    return adopt(chat, &(sw_conversation){.kwargs = kwargs});
}

sw_status sw_chat_end_marker(sw_chat *chat, sw_chat_marker *marker)
{
    SW_TRY(sw_chat_check(chat, NULL));
    sw_string_view text = chat->layout.end.n ? chat->layout.end : sw_string_view_of("");
    sw_ids *ids = &chat->renderer.ids;
    ids->n = 0;
    SW_TRY(sw_tokenizer_append(chat->renderer.tokenizer, text, SW_MID_PIECE, ids));
    *marker = (sw_chat_marker){text, ids->n == 1 ? ids->at[0] : SW_NO_TOKEN};
    return SW_OK;
}

typedef struct marking {
    sw_ids *ids;
    const sw_byte_ranges *targets;
    size_t next; /* the first target that ends after the latest token's start */
} marking;

/* An sw_token_visitor. As in transformers, a token is a target if any of it is. */
static sw_status mark_token(void *state, size_t index, sw_byte_range token)
{
    marking *m = state;
    while (m->next < m->targets->n && m->targets->at[m->next].end <= token.begin)
        m->next++;
    if (m->next == m->targets->n || token.end <= m->targets->at[m->next].begin)
        sw_mark_unlearnt(m->ids, index, index + 1);
    return SW_OK;
}

sw_status sw_chat_encode(sw_chat *chat, const sw_conversation *conversation, sw_ids *ids)
{
    sw_renderer *renderer = &chat->renderer;
    SW_TRY(render(chat, conversation, false));
    const sw_transcript transcript = {renderer, &chat->layout, chat->messages,
                                      SW_STRING_VIEW(chat->rendering.text)};
    chat->targets.n = 0;
    SW_TRY(sw_transcript_find_omissions(&transcript, &chat->omitted_role));
    SW_TRY(sw_transcript_find_targets(&transcript, &chat->rendering.generated, conversation->first_learnt,
                                      &chat->targets));
    marking state = {ids, .targets = &chat->targets};
    return sw_tokenizer_append_visiting(renderer->tokenizer, transcript.text, SW_TEXT_START, ids, mark_token,
                                        &state);
}

bool sw_chat_reads(const sw_chat *chat, const char *variable)
{
    return chat->renderer.template && sw_template_reads(chat->renderer.template, variable);
}

const char *sw_chat_omitted_role(const sw_chat *chat)
{
    return chat->omitted_role;
}

sw_status sw_chat_encode_prompt(sw_chat *chat, const sw_conversation *conversation, sw_ids *ids,
                                sw_string_view *stop)
{
    SW_TRY(render(chat, conversation, true));
    *stop = chat->layout.end.n > 0 ? chat->layout.end : chat->layout.next_turn;
    return sw_tokenizer_append(chat->renderer.tokenizer, SW_STRING_VIEW(chat->rendering.text), SW_TEXT_START,
                               ids);
}
