/* Lists of messages as a template gets them. */
#ifndef SW_FORMATS_CHAT_MESSAGES_H
#define SW_FORMATS_CHAT_MESSAGES_H

#include "formats/chat/layout.h"

/* Makes the list that transformers would hand to the template, and renders it. Content that is a list of
 * parts becomes one string unless the template reads parts. Release `prepared` whatever the result. */
sw_status sw_messages_render(sw_renderer *renderer, const sw_layout *layout, const json_t *given,
                             bool prompts, json_t **prepared, sw_rendering *rendering);

static inline bool sw_message_has_role(const json_t *messages, size_t index, const char *role)
{
    return sw_json_has(json_array_get(messages, index), "role", role);
}

/* These two take over the reference to `list` and return it. Without memory they return NULL, which the
 * next call passes on. The first appends the messages [begin, end).
 * The second puts a copy with another `content`, which it takes over too, in a message's place. */
json_t *sw_messages_append(json_t *list, const json_t *messages, size_t begin, size_t end);
json_t *sw_messages_set_content(json_t *list, size_t index, json_t *content);

/* A content's text: a string, or its parts joined. NULL without memory. */
json_t *sw_content_join(const json_t *content);

#endif
