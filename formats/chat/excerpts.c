/* Finding all the answers of a conversation.
 *
 * Finding one renders the conversation again, which for all of them would take quadratic time. So the
 * answers of a long conversation are found in short excerpts of it. What an excerpt gives counts only if the
 * whole text has the very same bytes from the end of the previous answer on. */
#include "formats/chat/answers.h"

#include "base/error.h"

enum { MOST_MESSAGES_AT_ONCE = 24, ANSWERS_AN_EXCERPT = 4 };

/* How far the search has come. */
typedef struct progress {
    const sw_transcript *whole;
    sw_byte_ranges *answers;
    size_t n_done;        /* messages through the last answer that was found */
    size_t end;           /* of that answer in the text */
    size_t n_opening;     /* messages before the first question or answer, such as the system prompt */
    size_t question;      /* the index of the last one before that answer, or SIZE_MAX */
    size_t next_question; /* the first at or after the latest excerpt's end */
} progress;

/* The index of the first message with a role at or after `from`, or the number of messages. */
static size_t find_role(const json_t *messages, size_t from, const char *role)
{
    while (from < json_array_size(messages) && !sw_message_has_role(messages, from, role))
        from++;
    return from;
}

static sw_status add_answer(progress *p, size_t index, sw_byte_range answer)
{
    for (; p->n_done <= index; p->n_done++)
        if (sw_message_has_role(p->whole->messages, p->n_done, "user"))
            p->question = p->n_done;
    p->end = answer.end;
    return SW_PUSH(*p->answers, answer) ? SW_OK : sw_fail_memory("a conversation");
}

/* The messages [begin, end), after the opening and the question that they answer. Templates treat the turns
 * after the last question differently, so if another question comes later, it is added too. `skipped` says
 * how much lower the messages' indices are in the excerpt. */
static json_t *make_excerpt(progress *p, size_t begin, size_t end, size_t *skipped)
{
    const json_t *messages = p->whole->messages;
    json_t *excerpt =
        sw_messages_append(json_array(), messages, 0, begin < p->n_opening ? begin : p->n_opening);
    if (p->question < begin)
        excerpt = sw_messages_append(excerpt, messages, p->question, p->question + 1);
    *skipped = begin - json_array_size(excerpt);
    excerpt = sw_messages_append(excerpt, messages, begin, end);
    if (p->next_question < end)
        p->next_question = find_role(messages, end, "user");
    if (p->next_question < json_array_size(messages) && !sw_message_has_role(messages, end - 1, "user"))
        excerpt = sw_messages_append(excerpt, messages, p->next_question - 1, p->next_question + 1);
    return excerpt;
}

/* Adds the answers before the message `end` for as long as the excerpt agrees with the whole text. The
 * excerpt also has the last answer that was found, which ties the two texts together. */
static sw_status copy_answers(progress *p, const sw_transcript *excerpt, size_t skipped, size_t end)
{
    sw_byte_range found = {0};
    if (p->n_done > 0)
        SW_TRY(sw_transcript_find_answer(excerpt, p->n_done - 1 - skipped, 0, &found));
    for (size_t index; (index = find_role(p->whole->messages, p->n_done, "assistant")) < end;) {
        size_t from = found.end;
        SW_TRY(sw_transcript_find_answer(excerpt, index - skipped, from, &found));
        if (!sw_string_view_starts(sw_string_view_from(p->whole->text, p->end),
                                   sw_string_view_part(excerpt->text, from, found.end)))
            break;
        SW_TRY(add_answer(p, index, (sw_byte_range){p->end + found.begin - from, p->end + found.end - from}));
    }
    return SW_OK;
}

/* Adds the next few answers, or none if the template does not write them in an excerpt as it does in the
 * whole. */
static sw_status try_excerpt(progress *p)
{
    size_t end = find_role(p->whole->messages, p->n_done, "assistant"), skipped;
    for (int i = 0; i < ANSWERS_AN_EXCERPT && end < json_array_size(p->whole->messages); i++)
        end = find_role(p->whole->messages, end + 1, "assistant");
    json_t *messages = make_excerpt(p, p->n_done - (p->n_done > 0), end, &skipped);
    sw_renderer *renderer = p->whole->renderer;
    sw_rendering rendering = {0};
    sw_status status = sw_render(renderer, messages, false, &rendering);
    const sw_transcript excerpt = {renderer, p->whole->layout, messages, SW_STRING_VIEW(rendering.text)};
    if (status == SW_OK)
        status = copy_answers(p, &excerpt, skipped, end);
    sw_rendering_free(&rendering);
    json_decref(messages);
    return status == SW_ERR_UNSUPPORTED && renderer->budget.steps >= 0 ? SW_OK : status;
}

sw_status sw_transcript_find_answers(const sw_transcript *transcript, sw_byte_ranges *answers)
{
    const json_t *messages = transcript->messages;
    size_t n = json_array_size(messages), index = find_role(messages, 0, "assistant");
    progress p = {transcript, answers, .n_opening = find_role(messages, 0, "user"), .question = SIZE_MAX};
    p.n_opening = p.n_opening < index ? p.n_opening : index;
    while ((index = find_role(messages, p.n_done, "assistant")) < n) {
        if (n > MOST_MESSAGES_AT_ONCE)
            SW_TRY(try_excerpt(&p));
        if (p.n_done > index)
            continue;
        sw_byte_range answer;
        SW_TRY(sw_transcript_find_answer(transcript, index, p.end, &answer));
        SW_TRY(add_answer(&p, index, answer));
    }
    return SW_OK;
}
