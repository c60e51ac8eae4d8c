/* What a template writes around an answer, learnt by rendering a short conversation of placeholders. */
#ifndef SW_FORMATS_CHAT_LAYOUT_H
#define SW_FORMATS_CHAT_LAYOUT_H

#include "formats/chat/render.h"

/* A zeroed one is empty. The spans point into its renderings, and any of them may be empty. */
typedef struct sw_layout {
    bool needs_parts; /* content must be a list of parts, and a string will not do */

    sw_string_view prompt;    /* the generation prompt */
    sw_string_view end;       /* the marker that ends the last answer, without the white space around it */
    sw_string_view after_end; /* what follows that marker at the end of the text */
    sw_string_view inner_end; /* the marker of earlier answers, if it is another */

    /* What opens the user's next turn. If it starts with a marker, and the template writes none after an
     * answer, that marker is `end`: it is all that tells the model to stop. */
    sw_string_view next_turn;
    bool ends_at_next_turn;

    sw_rendering question, prompted, answered, continued;
} sw_layout;

/* Fails if the template cannot write a question and its answer. */
sw_status sw_layout_learn(sw_layout *layout, sw_renderer *renderer);
void sw_layout_free(sw_layout *layout);

/* A message's content in the form that the template needs; NULL without memory. */
json_t *sw_layout_content(const sw_layout *layout, sw_string_view text);

#endif
