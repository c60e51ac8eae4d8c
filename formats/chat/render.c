#include "formats/chat/render.h"

#include "base/error.h"
#include "formats/utf8.h"

sw_status sw_render(sw_renderer *renderer, const json_t *messages, bool prompts, sw_rendering *rendering)
{
    json_t *variables = json_copy(renderer->variables);
    bool is_complete = json_object_set(variables, "messages", (json_t *)messages) == 0 &&
                       json_object_set_new(variables, "add_generation_prompt", json_boolean(prompts)) == 0;
    sw_status status = is_complete ? sw_template_render(renderer->template, variables, renderer->date,
                                                        &renderer->budget, rendering)
                                   : sw_fail_memory("a conversation");
    json_decref(variables);
    return status;
}

sw_status sw_render_trial(sw_renderer *renderer, json_t *messages, bool prompts, sw_rendering *rendering)
{
    sw_status status = sw_render(renderer, messages, prompts, rendering);
    json_decref(messages);
    return status == SW_ERR_UNSUPPORTED && renderer->budget.steps >= 0 ? SW_OK : status;
}

/* ---- Tokens ---- */

sw_status sw_renderer_tokenize(sw_renderer *renderer, sw_string_view text)
{
    renderer->ids.n = renderer->offsets.n = 0;
    return sw_tokenizer_append_with_offsets(renderer->tokenizer, text, SW_TEXT_START, &renderer->ids,
                                            &renderer->offsets);
}

/* The marker in brackets, such as <|user|> or [INST], that has the bytes on both sides of `at`. If there is
 * none, the result is empty and begins at `at`. */
static sw_byte_range bracketed_marker(sw_string_view text, size_t at)
{
    static const char edges[] = "<>[] \n";
    size_t begin = at, end = at;
    while (begin > 0 && !strchr(edges, text.at[begin - 1]))
        begin--;
    while (end < text.n && !strchr(edges, text.at[end]))
        end++;
    bool is_marker = begin > 0 && end < text.n &&
                     ((text.at[begin - 1] == '<' && text.at[end] == '>') ||
                      (text.at[begin - 1] == '[' && text.at[end] == ']'));
    return is_marker ? (sw_byte_range){begin - 1, end + 1} : (sw_byte_range){at, at};
}

sw_status sw_renderer_round_to_tokens(sw_renderer *renderer, sw_string_view text, size_t *n)
{
    if (*n == 0 || *n == text.n)
        return SW_OK;
    *n = bracketed_marker(text, *n).begin;
    SW_TRY(sw_renderer_tokenize(renderer, text));
    size_t whole = 0;
    SW_EACH (token, renderer->offsets)
        if (token->end <= *n)
            whole = token->end;

    /* White space that both texts have is theirs, even if one tokenizes it with what follows. */
    *n = whole + sw_utf8_leading(sw_string_view_part(text, whole, *n), sw_is_white_space);
    return SW_OK;
}

sw_string_view sw_renderer_outer_marker(const sw_renderer *renderer, sw_string_view text, bool at_end)
{
    sw_string_view longest = {"", 0};
    SW_EACH (step, renderer->tokenizer->steps)
        SW_EACH (token, step->added) {
            sw_string_view spelling = SW_STRING_VIEW(token->text);
            if (spelling.n > longest.n &&
                (at_end ? sw_string_view_ends : sw_string_view_starts)(text, spelling) &&
                sw_string_view_trim(spelling).n > 0)
                longest = spelling;
        }
    if (longest.n > 0 || text.n < 2)
        return longest;
    sw_byte_range marker = bracketed_marker(text, at_end ? text.n - 1 : 1);
    return sw_string_view_part(text, marker.begin, marker.end);
}

bool sw_is_end_token(const sw_tokenizer *tokenizer, int32_t id)
{
    SW_EACH (end, tokenizer->special.ends)
        if (*end == id)
            return true;
    return id == tokenizer->end;
}

/* ---- Comparing texts ---- */

size_t sw_common_start(sw_string_view a, sw_string_view b)
{
    size_t n = 0;
    while (n < a.n && n < b.n && a.at[n] == b.at[n])
        n++;
    while (n > 0 && n < a.n && sw_utf8_continues(a.at[n]))
        n--;
    return n;
}

size_t sw_common_end(sw_string_view a, sw_string_view b)
{
    size_t n = 0;
    while (n < a.n && n < b.n && a.at[a.n - 1 - n] == b.at[b.n - 1 - n])
        n++;
    return n;
}

sw_string_view sw_string_view_trim(sw_string_view text)
{
    return sw_string_view_part(text, sw_utf8_leading(text, sw_is_white_space),
                               text.n - sw_utf8_trailing(text, sw_is_white_space));
}
