/* A conversation's messages, and its next answer as the tokens arrive. */
#include <shardweave/chat.h>

#include "base/error.h"
#include "base/guest.h"
#include "formats/chat/chat.h"
#include "formats/chat/render.h"
#include "formats/utf8.h"

#include <stdlib.h>
#include <time.h>

struct sw_dialogue {
    sw_answer_fn *on_text;
    void *user;
    sw_tokenizer *tokenizer;
    sw_chat *chat;
    json_t *messages, *variables;

    /* Of the latest answer */
    sw_ids prompt;
    sw_string_view marker; /* the text at which it is over; may be empty */
    sw_bytes answer;
    size_t n_passed; /* bytes that on_text has had */
    bool is_open, is_over;
};

/* ---- Creating ---- */

static sw_status read_variables(sw_dialogue *dialogue, const char *text)
{
    json_error_t error;
    SW_TRY(sw_json_parse(sw_string_view_of(text ? text : "{}"), &dialogue->variables, &error));
    if (text && !json_is_object(dialogue->variables))
        return sw_fail(SW_ERR_ARGUMENT, "sw_dialogue_options.variables is '%.80s'; it must be a JSON object",
                       text);
    return SW_OK;
}

static sw_status prepare(sw_dialogue *dialogue, const char *folder, const sw_dialogue_options *theirs)
{
    sw_dialogue_options options;
    SW_TRY(sw_struct_import(&options, sizeof options, theirs, "sw_dialogue_options"));
    dialogue->on_text = options.on_text;
    dialogue->user = options.user;
    SW_TRY(read_variables(dialogue, options.variables));
    if (!(dialogue->messages = json_array()))
        return sw_fail_memory("a dialogue");
    SW_TRY(sw_tokenizer_open(folder, &dialogue->tokenizer));
    const sw_chat_origin origin = {folder, options.chat_template, options.today ? options.today : time(NULL)};
    SW_TRY(sw_chat_open(&origin, dialogue->tokenizer, &dialogue->chat));
    return sw_chat_check(dialogue->chat, dialogue->variables);
}

sw_status sw_dialogue_create(const char *folder, const sw_dialogue_options *options, sw_dialogue **dialogue)
{
    if (!folder || !dialogue)
        return sw_fail(SW_ERR_ARGUMENT, "sw_dialogue_create: folder or dialogue is NULL");
    *dialogue = calloc(1, sizeof **dialogue);
    sw_status status = *dialogue ? prepare(*dialogue, folder, options) : sw_fail_memory("a dialogue");
    if (status != SW_OK) {
        sw_dialogue_destroy(*dialogue);
        *dialogue = NULL;
    }
    return status;
}

void sw_dialogue_destroy(sw_dialogue *dialogue)
{
    if (!dialogue)
        return;
    sw_chat_close(dialogue->chat);
    sw_tokenizer_destroy(dialogue->tokenizer);
    json_decref(dialogue->messages);
    json_decref(dialogue->variables);
    free(dialogue->prompt.at);
    free(dialogue->answer.at);
    free(dialogue);
}

sw_status sw_dialogue_add(sw_dialogue *dialogue, const char *role, const char *text, size_t bytes)
{
    if (!dialogue || !role || !text)
        return sw_fail(SW_ERR_ARGUMENT, "sw_dialogue_add: dialogue, role or text is NULL");
    if (sw_utf8_valid_bytes(sw_string_view_of(role)) < strlen(role))
        return sw_fail(SW_ERR_ARGUMENT, "sw_dialogue_add: the role is not valid UTF-8");
    size_t valid = sw_utf8_valid_bytes((sw_string_view){text, bytes});
    if (valid < bytes)
        return sw_fail(SW_ERR_FORMAT, "the message is not valid UTF-8 at byte %zu", valid);
    json_t *message = json_pack("{ssss%}", "role", role, "content", text, bytes);
    return json_array_append_new(dialogue->messages, message) == 0 ? SW_OK : sw_fail_memory("a message");
}

/* ---- Answering ---- */

/* Gives on_text the answer up to the byte `end`. */
static sw_status pass_on(sw_dialogue *dialogue, size_t end)
{
    sw_string_view part = sw_string_view_part(SW_STRING_VIEW(dialogue->answer), dialogue->n_passed, end);
    dialogue->n_passed += part.n;
    return part.n > 0 && dialogue->on_text ? dialogue->on_text(dialogue->user, part.at, part.n) : SW_OK;
}

/* The length of the answer's first `n` bytes without the white space at their end, unless that has been
 * passed on. */
static size_t without_spaces(const sw_dialogue *dialogue, size_t n)
{
    return n - sw_utf8_trailing(sw_string_view_part(SW_STRING_VIEW(dialogue->answer), dialogue->n_passed, n),
                                sw_is_white_space);
}

/* Where the marker starts, or else a start of it that ends the answer so far. The answer's length if
 * neither. */
static size_t find_marker(const sw_dialogue *dialogue)
{
    sw_string_view answer = SW_STRING_VIEW(dialogue->answer), marker = dialogue->marker;
    for (size_t at = dialogue->n_passed; marker.n > 0 && at < answer.n; at++) {
        sw_string_view rest = sw_string_view_part(answer, at, answer.n);
        if (sw_string_view_starts(rest, marker) || sw_string_view_starts(marker, rest))
            return at;
    }
    return answer.n;
}

/* A template writes its own spaces before an answer, so the answer keeps none at its start. */
static sw_status decode(sw_dialogue *dialogue, int32_t id)
{
    sw_string_view text;
    SW_TRY(sw_tokenizer_decode(dialogue->tokenizer, id, &text.at, &text.n));
    size_t n_spaces = dialogue->answer.n == 0 ? strspn(text.at, " ") : 0;
    return sw_bytes_append(&dialogue->answer, sw_string_view_part(text, n_spaces, text.n));
}

static sw_status take_token(void *user, int32_t id)
{
    sw_dialogue *dialogue = user;
    size_t n_before = dialogue->answer.n;
    SW_TRY(decode(dialogue, id));
    size_t end = find_marker(dialogue);
    bool has_marker = end < dialogue->answer.n && end + dialogue->marker.n <= dialogue->answer.n;
    if (sw_is_end_token(dialogue->tokenizer, id) && (!has_marker || end > n_before))
        end = n_before;
    dialogue->is_over = has_marker || sw_is_end_token(dialogue->tokenizer, id);
    end = without_spaces(dialogue, end);
    if (dialogue->is_over)
        dialogue->answer.n = end;
    return pass_on(dialogue, end);
}

sw_status sw_dialogue_start_answer(sw_dialogue *dialogue, sw_text_options *text)
{
    SW_AS_GUEST;
    sw_text_options ours;
    if (!dialogue || !text || text->size < offsetof(sw_text_options, stop) + sizeof ours.stop)
        return sw_fail(SW_ERR_ARGUMENT,
                       "sw_dialogue_start_answer: dialogue or text is NULL, or text has no size");
    SW_TRY(sw_struct_import(&ours, sizeof ours, text, "sw_text_options"));
    if (json_array_size(dialogue->messages) == 0)
        return sw_fail(SW_ERR_ARGUMENT, "sw_dialogue_start_answer: there is no message to answer");
    const sw_conversation conversation = {.messages = dialogue->messages, .kwargs = dialogue->variables};
    dialogue->prompt.n = 0;
    dialogue->is_open = dialogue->is_over = false;
    SW_TRY(sw_chat_encode_prompt(dialogue->chat, &conversation, &dialogue->prompt, &dialogue->marker));
    SW_TRY(decode(dialogue, SW_END_OF_TEXT)); /* of an answer that was abandoned */
    dialogue->answer.n = dialogue->n_passed = 0;
    dialogue->is_open = true;

    ours.prompt = dialogue->prompt.at;
    ours.n_prompt = dialogue->prompt.n;
    ours.end_ids = NULL; /* an end token may be the last part of the marker, so take_token() must see it */
    ours.n_end_ids = 0;
    ours.on_token = take_token;
    ours.user = dialogue;
    ours.stop = &dialogue->is_over;
    return sw_struct_export(text, &ours, sizeof ours, "sw_text_options");
}

sw_status sw_dialogue_end_answer(sw_dialogue *dialogue, const char **text, size_t *bytes)
{
    SW_AS_GUEST;
    if (!dialogue || !dialogue->is_open)
        return sw_fail(SW_ERR_ARGUMENT,
                       "sw_dialogue_end_answer: the dialogue is NULL, or no answer has started");
    dialogue->is_open = false;
    if (!dialogue->is_over)
        SW_TRY(decode(dialogue, SW_END_OF_TEXT));
    SW_TRY(pass_on(dialogue, dialogue->answer.n));
    dialogue->answer.at[dialogue->answer.n] = '\0';
    if (text)
        *text = dialogue->answer.at;
    if (bytes)
        *bytes = dialogue->answer.n;
    return sw_dialogue_add(dialogue, "assistant", dialogue->answer.at, dialogue->answer.n);
}
