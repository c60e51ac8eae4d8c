/* Finding the assistant's answers in a conversation's text, whatever the template's layout.
 *
 * An answer begins where the text of the earlier messages and the generation prompt ends, and ends where the
 * text that includes it ends. Nothing is found by its looks alone, so a message may quote any marker. */
#ifndef SW_FORMATS_CHAT_ANSWERS_H
#define SW_FORMATS_CHAT_ANSWERS_H

#include "formats/chat/messages.h"

/* Messages with the text that they render to. */
typedef struct sw_transcript {
    sw_renderer *renderer;
    const sw_layout *layout;
    const json_t *messages;
    sw_string_view text;
} sw_transcript;

/* Finds the bytes of the assistant's message at `index`, from the end of its generation prompt through its
 * end marker. `from` is where the answer before it ended, or 0. This renders the messages a few times. */
sw_status sw_transcript_find_answer(const sw_transcript *transcript, size_t index, size_t from,
                                    sw_byte_range *answer);

/* Appends the bytes of every answer, in time that is linear in the conversation's length (excerpts.c). */
sw_status sw_transcript_find_answers(const sw_transcript *transcript, sw_byte_ranges *answers);

#endif
