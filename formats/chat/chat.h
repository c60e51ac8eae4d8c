/* Conversations: their ids by the model's chat template, and which of those the assistant wrote. */
#ifndef SW_FORMATS_CHAT_CHAT_H
#define SW_FORMATS_CHAT_CHAT_H

#include "formats/tokenizer/tokenizer.h"

/* An id that is an input but never a target is kept as its complement, which is negative. */
static inline void sw_mark_unlearnt(sw_ids *ids, size_t begin, size_t end)
{
    for (size_t i = begin; i < end; i++)
        ids->at[i] = ~ids->at[i];
}

/* Says where the template comes from. */
typedef struct sw_chat_origin {
    const char *folder;        /* the model's */
    const char *template_file; /* used instead of the folder's templates; may be NULL */
    int64_t date;              /* a time_t, which strftime_now() formats in local time */
} sw_chat_origin;

/* What can be known of a template without a tokenizer. */
typedef struct sw_chat_facts {
    bool exists;
    uint64_t digest;      /* of the templates' text; the tokenizer's files are not part of it */
    uint64_t date_digest; /* of as much of the date as the templates can write; 0 if they write none */
} sw_chat_facts;

/* A model without a template is no failure, and neither is a template that cannot be run. */
sw_status sw_chat_look(const sw_chat_origin *origin, sw_chat_facts *facts);

typedef struct sw_chat sw_chat;

/* Fails with SW_ERR_UNSUPPORTED if there is no template. The tokenizer must outlive the chat. */
sw_status sw_chat_open(const sw_chat_origin *origin, sw_tokenizer *tokenizer, sw_chat **opened);
void sw_chat_close(sw_chat *chat); /* may be NULL */

/* Fails if the template cannot write a question and its answer, given these kwargs, which may be NULL. */
sw_status sw_chat_check(sw_chat *chat, const json_t *kwargs);

/* What the template writes to end an assistant's turn, without the white space around it. */
typedef struct sw_chat_marker {
    sw_string_view text; /* empty if the template writes none; valid until the chat's next use */
    int32_t id;          /* SW_NO_TOKEN unless the text is one token */
} sw_chat_marker;

/* Fails as sw_chat_check() does. */
sw_status sw_chat_end_marker(sw_chat *chat, sw_chat_marker *marker);

typedef struct sw_conversation {
    /* A list of objects with a `role` in lower case. A message's `content` is a string or a list of text
     * parts, and its `weight`, if it has one, is 0 or 1. */
    const json_t *messages;
    const json_t *tools;  /* a list; may be NULL or null */
    const json_t *kwargs; /* the record's chat_template_kwargs, an object; may be NULL or null */
    size_t first_learnt;  /* messages before this index are not learnt */
} sw_conversation;

/* Appends a conversation's ids, with all but the targets marked as unlearnt. It leaves no target if no
 * message is the assistant's, or if `weight` or `first_learnt` rules out all that are. */
sw_status sw_chat_encode(sw_chat *chat, const sw_conversation *conversation, sw_ids *ids);

/* These two say what the template made no use of in the conversation that was encoded last. The first asks
 * about a variable, such as "tools" or one of the kwargs. The second gives the role of a message whose
 * content is not in the text, or NULL; it is valid until the chat's next use. */
bool sw_chat_reads(const sw_chat *chat, const char *variable);
const char *sw_chat_omitted_role(const sw_chat *chat);

/* Appends the ids that ask the model for the next answer: the conversation with the generation prompt. `stop`
 * gets the text at which that answer is over, which may be empty and is valid until the chat's next use. */
sw_status sw_chat_encode_prompt(sw_chat *chat, const sw_conversation *conversation, sw_ids *ids,
                                sw_string_view *stop);

#endif
