/* Rendering messages with one template and one set of variables, and comparing the texts that come out. */
#ifndef SW_FORMATS_CHAT_RENDER_H
#define SW_FORMATS_CHAT_RENDER_H

#include "formats/chat/jinja/template.h"
#include "formats/tokenizer/tokenizer.h"

/* Text that stands for a message's content. Digits pass unchanged through any filter of case or quoting. */
#define SW_PLACEHOLDER "7301948265"

typedef struct sw_renderer {
    const sw_template *template;
    sw_tokenizer *tokenizer;
    json_t *variables; /* all but `messages` and `add_generation_prompt` */
    int64_t date;
    sw_template_budget budget; /* for all the renderings of one conversation */

    /* What sw_renderer_tokenize() gave last */
    sw_ids ids;
    sw_byte_ranges offsets;
} sw_renderer;

/* With `prompts`, the template adds its generation prompt. `messages` may be NULL after a failed
 * allocation. */
sw_status sw_render(sw_renderer *renderer, const json_t *messages, bool prompts, sw_rendering *rendering);

/* For messages that were made up to learn about the template, which it may well reject. That is no failure
 * here, and leaves the text empty. It takes over the reference to `messages`. */
sw_status sw_render_trial(sw_renderer *renderer, json_t *messages, bool prompts, sw_rendering *rendering);

sw_status sw_renderer_tokenize(sw_renderer *renderer, sw_string_view text);

/* Lowers `n` until the first `n` bytes of a text are whole tokens of it. A marker in brackets counts as one
 * token, also for a base model whose tokenizer does not have it. */
sw_status sw_renderer_round_to_tokens(sw_renderer *renderer, sw_string_view text, size_t *n);

/* Finds the added token, or else the marker in brackets, with which a text starts or ends. It is empty if
 * there is none. */
sw_string_view sw_renderer_outer_marker(const sw_renderer *renderer, sw_string_view text, bool at_end);

/* Whether it is the tokenizer's end token, or one of those that the model's configs name. */
bool sw_is_end_token(const sw_tokenizer *tokenizer, int32_t id);

/* How many bytes two texts share at their start, and at their end. The first counts whole characters. */
size_t sw_common_start(sw_string_view a, sw_string_view b);
size_t sw_common_end(sw_string_view a, sw_string_view b);

sw_string_view sw_string_view_trim(sw_string_view text);

static inline sw_string_view sw_string_view_from(sw_string_view text, size_t begin)
{
    return sw_string_view_part(text, begin, text.n);
}

#endif
