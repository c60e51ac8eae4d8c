#include "formats/chat/chat.h"

#include "base/numbers.h"
#include "base/random.h"
#include "formats/chat/template.h"
#include "formats/file.h"

#include <stdlib.h>

enum { MAX_TEMPLATE_BYTES = 64 * 1024 };

/* The template gives the text; these find the answers in it. */
static const struct sw_chat_layout {
    const char *start, *answer, *end;
} layouts[] = {
    {"<|im_start|>", "<|im_start|>assistant\n", "<|im_end|>"},
    {"<|start_header_id|>", "<|start_header_id|>assistant<|end_header_id|>\n\n", "<|eot_id|>"},
};

struct sw_chat {
    sw_tokenizer *tokenizer;
    sw_bytes source;
    json_t *variables; /* bos_token and the like */
    const struct sw_chat_layout *layout;
    int32_t end_id;

    sw_bytes rendered, turn;
    sw_ids before_answer;
};

/* ---- Opening ---- */

/* Jinja reads every line end as a newline. */
static sw_status set_source(sw_chat *chat, sw_span text, const char *path)
{
    if (text.n > MAX_TEMPLATE_BYTES || sw_utf8_valid_bytes(text) < text.n || memchr(text.at, 0, text.n))
        return sw_fail(SW_ERR_FORMAT, "'%s': a chat template must be UTF-8 text of at most %d bytes", path,
                       MAX_TEMPLATE_BYTES);
    size_t mark = sw_span_starts(text, sw_span_of("\xef\xbb\xbf")) ? 3 : 0;
    chat->source.n = 0;
    return sw_bytes_append_replacing(&chat->source, sw_span_part(text, mark, text.n), sw_span_of("\r\n"),
                                     sw_span_of("\n"));
}

static sw_status read_settings(sw_chat *chat, json_t *settings, const char *path)
{
    const char *name;
    json_t *value;
    json_object_foreach (settings, name, value) {
        json_t *token = json_is_object(value) ? json_object_get(value, "content") : value;
        if (sw_span_ends(sw_span_of(name), sw_span_of("_token")) && json_is_string(token) &&
            json_object_set(chat->variables, name, token) != 0)
            return sw_fail_memory("a chat template");
    }
    const json_t *templates = json_object_get(settings, "chat_template"), *template = templates;
    for (size_t i = 0; i < json_array_size(templates); i++)
        if (sw_json_has(json_array_get(templates, i), "name", "default"))
            template = json_object_get(json_array_get(templates, i), "template");
    return json_is_string(template) ? set_source(chat, sw_json_text(template), path) : SW_OK;
}

static sw_status read_json(sw_chat *chat, const char *path)
{
    json_t *settings;
    SW_TRY(sw_json_load(path, &settings));
    sw_status status = read_settings(chat, settings, path);
    json_decref(settings);
    return status;
}

static sw_status read_jinja(sw_chat *chat, const char *path)
{
    sw_file file;
    SW_TRY(sw_file_open(&file, path));
    int64_t bytes = sw_min(file.bytes, MAX_TEMPLATE_BYTES + 1);
    char *text = malloc((size_t)bytes + 1);
    sw_status status = text ? sw_file_read(&file, 0, bytes, text) : sw_fail_memory(path);
    if (text && status == SW_OK)
        status = set_source(chat, (sw_span){text, (size_t)bytes}, path);
    free(text);
    sw_file_close(&file);
    return status;
}

/* A conversation is encoded turn by turn, which gives the ids of the whole only if this holds. */
static sw_status find_end_id(sw_chat *chat, const char *folder)
{
    const char *end = chat->layout->end;
    SW_EACH (step, chat->tokenizer->steps)
        SW_EACH (token, step->added)
            if (sw_span_equals(SW_SPAN(token->text), sw_span_of(end)) && !token->strips_right) {
                chat->end_id = token->id;
                return SW_OK;
            }
    return sw_fail(SW_ERR_UNSUPPORTED,
                   "the chat template of '%s' ends turns with %s, which must be one of the "
                   "added_tokens in tokenizer.json, without rstrip; add it, or write prompt and completion",
                   folder, end);
}

static sw_status read_source(const sw_chat_origin *origin, sw_chat **opened)
{
    sw_chat *chat = *opened = calloc(1, sizeof *chat);
    if (!chat ||
        !(chat->variables = json_pack("{sbsnsn}", "add_generation_prompt", false, "tools", "documents")))
        return sw_fail_memory("a chat template");
    sw_path path;
    SW_TRY(sw_path_join(&path, origin->folder, "tokenizer_config.json"));
    if (sw_path_exists(path.text))
        SW_TRY(read_json(chat, path.text));
    SW_TRY(sw_path_join(&path, origin->folder, "chat_template.jinja"));
    if (origin->template_file)
        return read_jinja(chat, origin->template_file);
    return sw_path_exists(path.text) ? read_jinja(chat, path.text) : SW_OK;
}

sw_status sw_chat_look(const sw_chat_origin *origin, sw_chat_facts *facts)
{
    sw_chat *chat;
    sw_status status = read_source(origin, &chat);
    *facts = (sw_chat_facts){.exists = status == SW_OK && chat->source.n > 0};
    for (size_t i = 0; facts->exists && i < chat->source.n; i++)
        facts->digest = sw_random(facts->digest, (unsigned char)chat->source.at[i]);
    sw_chat_close(chat);
    return status;
}

static sw_status find_layout(sw_chat *chat, const char *folder)
{
    if (chat->source.n == 0)
        return sw_fail(SW_ERR_UNSUPPORTED,
                       "messages need a chat template, and '%s' has none in chat_template.jinja or "
                       "tokenizer_config.json; add one, or write the records as prompt and completion",
                       folder);
    for (size_t i = 0; i < SW_COUNT(layouts) && !chat->layout; i++)
        if (strstr(chat->source.at, layouts[i].start) && strstr(chat->source.at, layouts[i].end))
            chat->layout = &layouts[i];
    if (chat->layout)
        return find_end_id(chat, folder);
    return sw_fail(SW_ERR_UNSUPPORTED,
                   "the chat template of '%s' %s; only ChatML and Llama 3's layout are supported, so "
                   "write the records as prompt and completion",
                   folder,
                   strstr(chat->source.at, "[INST]") ? "has the [INST] layout of Llama 2 and Mistral"
                                                     : "has another layout");
}

sw_status sw_chat_open(const sw_chat_origin *origin, sw_tokenizer *tokenizer, sw_chat **chat)
{
    sw_status status = read_source(origin, chat);
    if (status == SW_OK) {
        (*chat)->tokenizer = tokenizer;
        status = find_layout(*chat, origin->folder);
    }
    if (status != SW_OK) {
        sw_chat_close(*chat);
        *chat = NULL;
    }
    return status;
}

sw_span sw_chat_template_text(const sw_chat *chat)
{
    return SW_SPAN(chat->source);
}

sw_status sw_chat_end_marker(sw_chat *chat, sw_chat_marker *marker)
{
    *marker = (sw_chat_marker){sw_span_of(chat->layout->end), chat->end_id};
    return SW_OK;
}

void sw_chat_close(sw_chat *chat)
{
    if (!chat)
        return;
    json_decref(chat->variables);
    free(chat->source.at);
    free(chat->rendered.at);
    free(chat->turn.at);
    free(chat->before_answer.at);
    free(chat);
}

/* ---- Encoding ----
 * A message may quote a marker. While the answers are being found, such a quote starts with a byte that UTF-8
 * never has. */

#define DISGUISE "\xff"

static sw_status disguise_markers(sw_chat *chat, json_t *content)
{
    sw_span text = sw_json_text(content);
    chat->turn.n = 0;
    SW_TRY(sw_bytes_append(&chat->turn, text));
    const char *const markers[] = {chat->layout->start, chat->layout->end};
    for (size_t i = 0; i < SW_COUNT(markers); i++)
        for (size_t at = 0; (at = sw_span_find(text, at, sw_span_of(markers[i]))) < text.n; at++)
            chat->turn.at[at] = *DISGUISE;
    return json_string_setn_nocheck(content, chat->turn.at, text.n) == 0 ? SW_OK
                                                                         : sw_fail_memory("a message");
}

static sw_status render(sw_chat *chat, json_t *messages, size_t *n_answers)
{
    int64_t effort = SW_MIB;
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i), *content = json_object_get(message, "content");
        const char *lacking = json_is_string(content) ? "role" : "content";
        if (!json_is_string(json_object_get(message, lacking)))
            return sw_fail(SW_ERR_FORMAT, "messages[%zu].%s is %s; it must be a string", i, lacking,
                           sw_json_quote(json_object_get(message, lacking)).text);
        SW_TRY(disguise_markers(chat, content));
        *n_answers += sw_json_has(message, "role", "assistant");
        effort += 128 * SW_KIB + 32 * (int64_t)json_string_length(content);
    }
    if (*n_answers == 0)
        return sw_fail(SW_ERR_FORMAT,
                       "messages must be a list in which one has the role \"assistant\", or there is "
                       "nothing to learn");
    json_t *variables = json_copy(chat->variables);
    chat->rendered.n = 0;
    sw_status status = json_object_set(variables, "messages", messages) == 0
                           ? sw_template_render(chat->source.at, variables, effort, &chat->rendered)
                           : sw_fail_memory("a conversation");
    json_decref(variables);
    return status;
}

/* Encodes the rendered bytes [begin, end). */
static sw_status encode_part(sw_chat *chat, size_t begin, size_t end, sw_ids *ids)
{
    chat->turn.n = 0;
    SW_TRY(sw_bytes_append_replacing(&chat->turn, sw_span_part(SW_SPAN(chat->rendered), begin, end),
                                     sw_span_of(DISGUISE), sw_span_of("<")));
    return sw_tokenizer_append(chat->tokenizer, SW_SPAN(chat->turn),
                               begin == 0 ? SW_TEXT_START : SW_PIECE_START, ids);
}

/* A token that joins the end of the header to the start of the answer counts as the answer's. */
static sw_status encode_exchange(sw_chat *chat, size_t begin, size_t answer, size_t end, sw_ids *ids)
{
    size_t first = ids->n, n = 0;
    chat->before_answer.n = 0;
    SW_TRY(encode_part(chat, begin, answer, &chat->before_answer));
    SW_TRY(encode_part(chat, begin, end, ids));
    if (ids->n == first || ids->at[ids->n - 1] != chat->end_id)
        return sw_fail(SW_ERR_UNSUPPORTED, "the tokenizer does not keep %s whole", chat->layout->end);
    while (n < chat->before_answer.n && first + n + 1 < ids->n &&
           ids->at[first + n] == chat->before_answer.at[n])
        n++;
    sw_mark_unlearnt(ids, first, first + n);
    return SW_OK;
}

static bool is_next_answer_learnt(const sw_conversation *conversation, size_t *index)
{
    const json_t *message;
    do
        message = json_array_get(conversation->messages, (*index)++);
    while (message && !sw_json_has(message, "role", "assistant"));
    const json_t *weight = sw_json_field(message, "weight");
    return *index > conversation->first_learnt && (!weight || sw_json_is_truthy(weight));
}

sw_status sw_chat_encode(sw_chat *chat, const sw_conversation *conversation, sw_ids *ids)
{
    size_t n_answers = 0, n_found = 0, done = 0, index = 0;
    if (sw_json_is_truthy(conversation->tools) || sw_json_is_truthy(conversation->kwargs))
        return sw_fail(SW_ERR_UNSUPPORTED, "tools and chat_template_kwargs are not supported");
    json_t *messages = json_deep_copy(conversation->messages);
    sw_status status = render(chat, messages, &n_answers);
    json_decref(messages);
    SW_TRY(status);
    sw_span text = SW_SPAN(chat->rendered), header = sw_span_of(chat->layout->answer),
            marker = sw_span_of(chat->layout->end);
    for (;; n_found++) {
        size_t answer = sw_span_find(text, done, header) + header.n, end = sw_span_find(text, answer, marker);
        if (end == text.n)
            break;
        size_t first = ids->n;
        SW_TRY(encode_exchange(chat, done, answer, end + marker.n, ids));
        if (!is_next_answer_learnt(conversation, &index))
            for (size_t i = first; i < ids->n; i++)
                sw_mark_unlearnt(ids, i, i + (ids->at[i] >= 0));
        done = end + marker.n;
    }
    if (n_found != n_answers)
        return sw_fail(SW_ERR_UNSUPPORTED,
                       "the chat template writes %zu assistant turns that end with %s, but the "
                       "conversation has %zu; write the records as prompt and completion",
                       n_found, marker.at, n_answers);
    size_t first = ids->n;
    SW_TRY(encode_part(chat, done, text.n, ids));
    sw_mark_unlearnt(ids, first, ids->n);
    return SW_OK;
}
