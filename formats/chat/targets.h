/* Which of a conversation's text is learnt. */
#ifndef SW_FORMATS_CHAT_TARGETS_H
#define SW_FORMATS_CHAT_TARGETS_H

#include "formats/chat/answers.h"

/* Appends the bytes to learn, in order. They are those of `generated` if the template has generation tags,
 * and otherwise the answers. Those of a message with a `weight` of 0, or before `first_learnt`, are left
 * out. */
sw_status sw_transcript_find_targets(const sw_transcript *transcript, const sw_byte_ranges *generated,
                                     size_t first_learnt, sw_byte_ranges *targets);

#endif
