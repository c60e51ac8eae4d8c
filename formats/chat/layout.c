#include "formats/chat/layout.h"

#include "base/error.h"
#include "formats/utf8.h"

static const struct {
    const char *role, *text;
} turns[] = {{"user", "1" SW_PLACEHOLDER}, {"assistant", "2" SW_PLACEHOLDER}, {"user", "3" SW_PLACEHOLDER}};

json_t *sw_layout_content(const sw_layout *layout, sw_string_view text)
{
    return layout->needs_parts ? json_pack("[{ssss%}]", "type", "text", "text", text.at, text.n)
                               : json_stringn(text.at, text.n);
}

/* The first `n` of the turns; NULL without memory. */
static json_t *make_messages(const sw_layout *layout, size_t n)
{
    json_t *messages = json_array();
    for (size_t i = 0; i < n; i++) {
        json_t *content = sw_layout_content(layout, sw_string_view_of(turns[i].text));
        if (json_array_append_new(messages, json_pack("{ssso}", "role", turns[i].role, "content", content)) !=
            0) {
            json_decref(messages);
            return NULL;
        }
    }
    return messages;
}

static size_t find_turn(const sw_rendering *rendering, size_t index)
{
    return sw_string_view_find(SW_STRING_VIEW(rendering->text), 0, sw_string_view_of(turns[index].text));
}

static bool has_answer(const sw_rendering *rendering)
{
    return find_turn(rendering, 1) < rendering->text.n;
}

/* What follows the answer, up to the next question if there is one. */
static sw_string_view after_answer(const sw_rendering *rendering)
{
    return sw_string_view_part(SW_STRING_VIEW(rendering->text),
                               find_turn(rendering, 1) + strlen(turns[1].text), find_turn(rendering, 2));
}

/* Renders a question and its answer, with content in the first form that the template writes out. */
static sw_status render_answer(sw_layout *layout, sw_renderer *renderer)
{
    sw_error failure = {0};
    for (int attempt = 0; attempt < 2; attempt++) {
        layout->needs_parts = attempt == 1;
        json_t *messages = make_messages(layout, 2);
        sw_status status = sw_render(renderer, messages, false, &layout->answered);
        json_decref(messages);
        if (status == SW_OK && has_answer(&layout->answered))
            return SW_OK;
        if (status == SW_OK)
            status = sw_fail(SW_ERR_UNSUPPORTED, "the chat template does not write the assistant's answer");
        sw_error_keep(&failure, status);
    }
    return sw_error_raise(&failure);
}

/* A model stops at an end token, so nothing after one belongs to the marker. */
static sw_status cut_after_end_token(sw_renderer *renderer, sw_string_view *marker)
{
    SW_TRY(sw_renderer_tokenize(renderer, *marker));
    for (size_t i = 0; i < renderer->ids.n; i++)
        if (sw_is_end_token(renderer->tokenizer, renderer->ids.at[i])) {
            marker->n = renderer->offsets.at[i].end;
            break;
        }
    *marker = sw_string_view_trim(*marker);
    return SW_OK;
}

/* Some templates write the generation prompt whether or not it is asked for. If it opens with the same token
 * as the user's turn does, that token is among the `n_shared` bytes of `last`, and is no part of the marker.
 */
static sw_status leave_out_prompt(const sw_layout *layout, sw_renderer *renderer, sw_string_view last,
                                  size_t *n_shared)
{
    size_t n = sw_string_view_trim(sw_string_view_part(last, 0, *n_shared)).n ? *n_shared : 0;
    n -= sw_utf8_trailing(sw_string_view_part(last, 0, n), sw_is_white_space);
    if (n == 0 || layout->prompt.n > 0 || sw_string_view_trim(sw_string_view_from(last, *n_shared)).n == 0)
        return SW_OK;
    n--;
    SW_TRY(sw_renderer_round_to_tokens(renderer, last, &n));
    sw_string_view before_answer =
        sw_string_view_part(SW_STRING_VIEW(layout->answered.text), 0, find_turn(&layout->answered, 1));
    if (sw_string_view_trim(sw_string_view_part(last, 0, n)).n > 0 &&
        sw_string_view_ends(sw_string_view_trim(before_answer),
                            sw_string_view_trim(sw_string_view_from(last, n))))
        *n_shared = n;
    return SW_OK;
}

/* The marker is what follows an answer both at the end of the text and before another question. */
static sw_status find_markers(sw_layout *layout, sw_renderer *renderer)
{
    sw_string_view last = after_answer(&layout->answered), inner = after_answer(&layout->continued);
    size_t n_shared = sw_common_start(last, inner);
    SW_TRY(sw_renderer_round_to_tokens(renderer, last, &n_shared));
    SW_TRY(leave_out_prompt(layout, renderer, last, &n_shared));
    layout->end = sw_string_view_trim(sw_string_view_part(last, 0, n_shared));
    layout->next_turn = sw_string_view_trim(sw_string_view_from(inner, n_shared));
    if (layout->end.n == 0) {
        layout->end = sw_string_view_trim(last);
        layout->inner_end = sw_renderer_outer_marker(renderer, layout->next_turn, false);
    }
    if (layout->end.n == 0) {
        layout->end = layout->inner_end;
        layout->ends_at_next_turn = layout->end.n > 0;
        return SW_OK;
    }
    SW_TRY(cut_after_end_token(renderer, &layout->end));
    if (layout->end.n > 0)
        layout->after_end = sw_string_view_from(last, (size_t)(layout->end.at - last.at) + layout->end.n);
    return SW_OK;
}

sw_status sw_layout_learn(sw_layout *layout, sw_renderer *renderer)
{
    sw_layout_free(layout);
    SW_TRY(render_answer(layout, renderer));
    SW_TRY(sw_render_trial(renderer, make_messages(layout, 1), false, &layout->question));
    SW_TRY(sw_render_trial(renderer, make_messages(layout, 1), true, &layout->prompted));
    SW_TRY(sw_render_trial(renderer, make_messages(layout, 3), false, &layout->continued));
    sw_string_view prompted = SW_STRING_VIEW(layout->prompted.text);
    size_t n_shared = sw_common_start(prompted, SW_STRING_VIEW(layout->question.text));
    SW_TRY(sw_renderer_round_to_tokens(renderer, prompted, &n_shared));
    layout->prompt = sw_string_view_from(prompted, n_shared);
    return find_markers(layout, renderer);
}

void sw_layout_free(sw_layout *layout)
{
    sw_rendering_free(&layout->question);
    sw_rendering_free(&layout->prompted);
    sw_rendering_free(&layout->answered);
    sw_rendering_free(&layout->continued);
    *layout = (sw_layout){0};
}
