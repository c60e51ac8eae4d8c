#include "formats/chat/targets.h"

#include "base/error.h"

#include <stdlib.h>

typedef SW_LIST(bool) answer_flags;

/* Says of each answer whether it is learnt. */
static sw_status judge_answers(const json_t *messages, size_t first_learnt, answer_flags *learnt,
                               bool *all_are)
{
    *all_are = true;
    for (size_t i = 0; i < json_array_size(messages); i++) {
        if (!sw_message_has_role(messages, i, "assistant"))
            continue;
        const json_t *weight = sw_json_field(json_array_get(messages, i), "weight");
        bool is_learnt = i >= first_learnt && (!weight || sw_json_is_truthy(weight));
        *all_are &= is_learnt;
        if (!SW_PUSH(*learnt, is_learnt))
            return sw_fail_memory("a conversation");
    }
    return SW_OK;
}

static sw_status add(sw_byte_ranges *targets, sw_byte_range range)
{
    return SW_PUSH(*targets, range) ? SW_OK : sw_fail_memory("a conversation");
}

/* Keeps what is marked of the answers that are learnt. A mark belongs to the first answer that ends after its
 * start, and is split if it runs on into the next. */
static sw_status share_out_marks(const sw_byte_ranges *marks, const sw_byte_ranges *answers,
                                 const answer_flags *learnt, sw_byte_ranges *targets)
{
    size_t i = 0;
    SW_EACH (mark, *marks)
        for (sw_byte_range rest = *mark; rest.begin < rest.end;) {
            while (i + 1 < answers->n && answers->at[i].end <= rest.begin)
                i++;
            bool runs_on = i + 1 < answers->n && rest.end > answers->at[i + 1].begin;
            sw_byte_range own = {rest.begin, runs_on ? answers->at[i].end : rest.end};
            if (i < learnt->n && learnt->at[i])
                SW_TRY(add(targets, own));
            rest.begin = own.end;
        }
    return SW_OK;
}

static sw_status choose(const sw_transcript *transcript, const sw_byte_ranges *marks,
                        const answer_flags *learnt, bool all_are_learnt, sw_byte_ranges *targets)
{
    bool has_marks = sw_template_has_generation_tags(transcript->renderer->template);
    bool marks_suffice = has_marks && (all_are_learnt || marks->n == learnt->n);
    sw_byte_ranges answers = {0};
    sw_status status = marks_suffice ? SW_OK : sw_transcript_find_answers(transcript, &answers);
    if (status == SW_OK && has_marks && !marks_suffice) {
        status = share_out_marks(marks, &answers, learnt, targets);
    } else {
        const sw_byte_ranges *found = has_marks ? marks : &answers;
        for (size_t i = 0; i < found->n && status == SW_OK; i++)
            if (all_are_learnt || (i < learnt->n && learnt->at[i]))
                status = add(targets, found->at[i]);
    }
    free(answers.at);
    return status;
}

sw_status sw_transcript_find_targets(const sw_transcript *transcript, const sw_byte_ranges *generated,
                                     size_t first_learnt, sw_byte_ranges *targets)
{
    answer_flags learnt = {0};
    bool all_are_learnt;
    sw_status status = judge_answers(transcript->messages, first_learnt, &learnt, &all_are_learnt);
    if (status == SW_OK && learnt.n > 0)
        status = choose(transcript, generated, &learnt, all_are_learnt, targets);
    free(learnt.at);
    return status;
}
