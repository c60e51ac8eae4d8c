/* Finding one answer.
 *
 * With most templates, the text of the first messages is a start of the whole text, and lengths say it all.
 * Others write a turn differently once more follow it: they strip its reasoning, or move the system prompt to
 * the last question. There, the messages next to the answer are located by changing their content and seeing
 * where the text changes. */
#include "formats/chat/answers.h"

#include "base/error.h"
#include "base/numbers.h"
#include "formats/utf8.h"

typedef struct search {
    sw_transcript whole;
    size_t index, from;
    sw_rendering first, second, changed;
} search;

static json_t *first_messages(const search *s, size_t n)
{
    return sw_messages_append(json_array(), s->whole.messages, 0, n);
}

static sw_status fail_to_find(const search *s, const char *edge)
{
    return sw_fail(
        SW_ERR_UNSUPPORTED,
        "the chat template does not show where the answer in messages[%zu] %s; mark the answers in "
        "it with {%% generation %%} and {%% endgeneration %%}",
        s->index, edge);
}

/* ---- Locating a message ---- */

/* A template may go by how a content starts, so a change that keeps the first word is tried second. */
typedef enum change { REPLACE, KEEP_FIRST_WORD, N_CHANGES } change;

static json_t *change_message(const search *s, json_t *list, size_t index, change how)
{
    json_t *old = sw_content_join(json_object_get(json_array_get(list, index), "content"));
    sw_string_view text = sw_json_text(old);
    size_t n_kept = how == KEEP_FIRST_WORD ? strcspn(text.at, " \n") : 0;
    n_kept = n_kept < text.n ? n_kept : 0;
    const char *placeholder = text.at[n_kept] == *SW_PLACEHOLDER ? "0" SW_PLACEHOLDER : SW_PLACEHOLDER;
    json_t *changed =
        json_sprintf("%.*s%s%s", (int)n_kept, text.at, placeholder, how == REPLACE ? "" : text.at + n_kept);
    json_t *content = old && changed ? sw_layout_content(s->whole.layout, sw_json_text(changed)) : NULL;
    json_decref(old);
    json_decref(changed);
    list = sw_messages_set_content(list, index, content);
    if (how == REPLACE) /* some templates write no content beside a call */
        json_object_del(json_array_get(list, index), "tool_calls");
    return list;
}

/* Finds where a message's content starts in `text`, which is that of the first `n` messages. It is text.n if
 * the template leaves the message out, and 0 if it rejects the change. */
static sw_status locate(search *s, sw_string_view text, size_t n, size_t index, change how, size_t *at)
{
    SW_TRY(sw_budget_take(3 * sw_json_weight(json_array_get(s->whole.messages, index)), "the conversation"));
    json_t *list = change_message(s, first_messages(s, n), index, how);
    SW_TRY(sw_render_trial(s->whole.renderer, list, false, &s->changed));
    *at = sw_common_start(text, SW_STRING_VIEW(s->changed.text));
    return SW_OK;
}

/* ---- Where it begins ---- */

/* The answer begins after as much of the generation prompt as the whole text has at `at`. A prompt may open
 * reasoning that this turn does not have. */
static sw_status skip_prompt(const search *s, sw_string_view prompt, size_t at, size_t *begin)
{
    size_t n = sw_common_start(prompt, sw_string_view_from(s->whole.text, at));
    SW_TRY(sw_renderer_round_to_tokens(s->whole.renderer, prompt, &n));
    *begin = at + n;
    return SW_OK;
}

/* Finds where `context`, the text of the earlier messages, ends in the whole text, by what has been said
 * since the last answer. It leaves `end` alone if that is not there. */
static sw_status find_context_end(search *s, sw_string_view context, size_t *end)
{
    const json_t *messages = s->whole.messages;
    sw_string_view text = s->whole.text;
    size_t first = s->index, n_shared = sw_common_start(text, context);
    size_t content;
    SW_TRY(locate(s, text, json_array_size(messages), s->index, REPLACE, &content));
    if (content > s->from) /* the same may be said again later */
        text.n = content;
    while (first > 0 && !sw_message_has_role(messages, first - 1, "assistant"))
        first--;
    for (size_t i = first; i < s->index; i++)
        for (change how = 0; how < N_CHANGES; how++) {
            size_t at;
            SW_TRY(locate(s, context, s->index, i, how, &at));
            sw_string_view said = sw_string_view_from(context, at);
            size_t from = (size_t)sw_max((int64_t)s->from, sw_min((int64_t)at, (int64_t)n_shared));
            size_t found = at > 0 && said.n > 0 ? sw_string_view_find(text, from, said) : text.n;
            if (found < text.n) {
                *end = found + said.n;
                return SW_OK;
            }
        }
    return SW_OK;
}

/* The last resort, for an answer that opens the conversation or follows another: it begins after the longest
 * start of the usual generation prompt that stands before its own content. */
static sw_status find_usual_prompt(search *s, size_t *begin)
{
    sw_string_view prompt = s->whole.layout->prompt, text = s->whole.text;
    for (change how = 0; how < N_CHANGES; how++) {
        size_t content;
        SW_TRY(locate(s, text, json_array_size(s->whole.messages), s->index, how, &content));
        if (content < s->from || content == text.n || s->changed.text.n == 0)
            continue;
        *begin = content;
        for (size_t n = prompt.n; n > 0; n--) {
            SW_TRY(sw_renderer_round_to_tokens(s->whole.renderer, prompt, &n));
            size_t at = sw_string_view_find(sw_string_view_part(text, 0, content), s->from,
                                            sw_string_view_part(prompt, 0, n));
            if (n == 0 || sw_string_view_trim(sw_string_view_part(prompt, 0, n)).n == 0)
                break;
            if (at < content)
                return skip_prompt(s, prompt, at, begin);
        }
        return SW_OK;
    }
    return fail_to_find(s, "begins");
}

static sw_status find_begin(search *s, size_t *begin)
{
    if (s->index > 0)
        SW_TRY(sw_render_trial(s->whole.renderer, first_messages(s, s->index), true, &s->first));
    sw_string_view prompted = SW_STRING_VIEW(s->first.text);
    if (prompted.n == 0)
        return find_usual_prompt(s, begin);
    *begin = prompted.n;
    if (sw_string_view_starts(s->whole.text, prompted) && *begin >= s->from)
        return SW_OK;

    SW_TRY(sw_render_trial(s->whole.renderer, first_messages(s, s->index), false, &s->second));
    size_t n_context = sw_common_start(prompted, SW_STRING_VIEW(s->second.text)), context_end = 0;
    sw_string_view usual = s->whole.layout->prompt;
    if (usual.n > 0 && sw_string_view_ends(prompted, usual))
        n_context = prompted.n - usual.n;
    if (sw_common_start(s->whole.text, prompted) >= n_context && n_context >= s->from)
        context_end = n_context;
    else
        SW_TRY(find_context_end(s, sw_string_view_part(prompted, 0, n_context), &context_end));
    return context_end > 0 ? skip_prompt(s, sw_string_view_from(prompted, n_context), context_end, begin)
                           : find_usual_prompt(s, begin);
}

/* ---- Where it ends ---- */

/* Takes off what a template writes after the last answer's marker. Without a marker, the white space after
 * the answer is all that ends it, and stays. */
static sw_string_view through_marker(const sw_layout *layout, sw_string_view text)
{
    if (sw_string_view_ends(text, layout->after_end))
        text.n -= layout->after_end.n;
    if (layout->end.n > 0 && !layout->ends_at_next_turn)
        text.n -= sw_utf8_trailing(text, sw_is_white_space);
    return text;
}

/* The best place so far for the answer's end, with the bytes before it that agree with the answer's own
 * text. */
typedef struct candidate {
    size_t end, n_agreeing;
} candidate;

/* Tries each occurrence of `marker` in the bytes `within`. `own` is the text that ends with this answer. */
static sw_status try_marker(const search *s, sw_string_view own, sw_string_view marker, sw_byte_range within,
                            candidate *best)
{
    sw_string_view text = sw_string_view_part(s->whole.text, 0, within.end);
    sw_template_budget *budget = &s->whole.renderer->budget;
    for (size_t at = within.begin; marker.n > 0 && (at = sw_string_view_find(text, at, marker)) < text.n;
         at++) {
        size_t n = sw_common_end(own, sw_string_view_part(text, within.begin, at));
        if (n > best->n_agreeing || (n == best->n_agreeing && at + marker.n > best->end))
            *best = (candidate){at + marker.n, n};
        if ((budget->steps -= 1 + (int64_t)n / 16) < 0)
            return fail_to_find(s, "ends");
    }
    return SW_OK;
}

/* What ends the text through an answer. A call of a tool often ends with another marker than the usual. */
static sw_string_view find_own_marker(const search *s, sw_string_view own)
{
    enum { TELLING_BYTES = 8 };
    sw_string_view usual = s->whole.layout->end,
                   token = sw_renderer_outer_marker(s->whole.renderer, own, true);
    if (usual.n > 0 && sw_string_view_ends(own, usual))
        return usual;
    return token.n > 0 || own.n < TELLING_BYTES ? token : sw_string_view_from(own, own.n - TELLING_BYTES);
}

/* Sets `end` if a marker lies `within`. Of several, the others are quotes or belong to later messages. */
static sw_status choose_marker(const search *s, sw_string_view own, sw_byte_range within, size_t *end)
{
    const sw_layout *layout = s->whole.layout;
    sw_string_view own_marker = find_own_marker(s, own);
    own.n -= own_marker.n;
    candidate best = {0};
    SW_TRY(try_marker(s, own, own_marker, within, &best));
    SW_TRY(try_marker(s, own, layout->end, within, &best));
    SW_TRY(try_marker(s, own, layout->inner_end, within, &best));
    if (best.end == 0 && (layout->end.n == 0 || layout->inner_end.n == 0)) {
        SW_TRY(try_marker(s, own, layout->next_turn, within, &best));
        best.end -= best.end > 0 ? layout->next_turn.n : 0;
    }
    *end = best.end;
    return SW_OK;
}

/* For an answer that the template joins to the next, with no marker between them. */
static sw_status find_end_of_content(search *s, sw_byte_range *answer)
{
    size_t content;
    SW_TRY(locate(s, s->whole.text, json_array_size(s->whole.messages), s->index, REPLACE, &content));
    answer->end = s->whole.text.n -
                  sw_common_end(sw_string_view_from(s->whole.text, content), SW_STRING_VIEW(s->changed.text));
    return s->changed.text.n > 0 && content < s->whole.text.n ? SW_OK : fail_to_find(s, "ends");
}

/* The answer ends before the content of the next message that the template writes after it. */
static sw_status find_end_before_next(search *s, sw_string_view own, sw_byte_range *answer)
{
    sw_string_view text = s->whole.text;
    size_t n = json_array_size(s->whole.messages);
    bool is_located = false;
    for (size_t i = s->index + 1; i < n && !is_located; i++)
        for (change how = 0; how < N_CHANGES; how++) {
            size_t next;
            SW_TRY(locate(s, text, n, i, how, &next));
            if (next <= answer->begin || next == text.n)
                continue;
            is_located = true;
            SW_TRY(choose_marker(s, own, (sw_byte_range){answer->begin, next}, &answer->end));
            if (answer->end > 0)
                return SW_OK;
            if (sw_message_has_role(s->whole.messages, i, "assistant"))
                return find_end_of_content(s, answer);
        }
    if (!is_located)
        SW_TRY(choose_marker(s, own, (sw_byte_range){answer->begin, text.n}, &answer->end));
    return answer->end > 0 ? SW_OK : fail_to_find(s, "ends");
}

static sw_status find_end(search *s, sw_byte_range *answer)
{
    const sw_layout *layout = s->whole.layout;
    sw_string_view own = s->whole.text;
    if (s->index + 1 < json_array_size(s->whole.messages)) {
        SW_TRY(sw_render_trial(s->whole.renderer, first_messages(s, s->index + 1), false, &s->first));
        own = SW_STRING_VIEW(s->first.text);
    }
    own = through_marker(layout, own);
    if (own.n > 0 && sw_string_view_starts(s->whole.text, own))
        answer->end = own.n;
    else
        SW_TRY(find_end_before_next(s, own, answer));

    sw_string_view rest = sw_string_view_from(s->whole.text, answer->end);
    if (layout->ends_at_next_turn &&
        !sw_string_view_ends(sw_string_view_part(s->whole.text, 0, answer->end), layout->end)) {
        size_t n_spaces = sw_utf8_leading(rest, sw_is_white_space);
        size_t n = sw_renderer_outer_marker(s->whole.renderer, sw_string_view_from(rest, n_spaces), false).n;
        answer->end += n > 0 ? n_spaces + n : 0;
    }
    return answer->end >= answer->begin ? SW_OK : fail_to_find(s, "ends");
}

sw_status sw_transcript_find_answer(const sw_transcript *transcript, size_t index, size_t from,
                                    sw_byte_range *answer)
{
    search s = {.whole = *transcript, .index = index, .from = from};
    *answer = (sw_byte_range){0};
    sw_status status = find_begin(&s, &answer->begin);
    if (status == SW_OK)
        status = find_end(&s, answer);
    sw_rendering_free(&s.first);
    sw_rendering_free(&s.second);
    sw_rendering_free(&s.changed);
    return status;
}
