/* Dialogues. A dialogue holds a conversation with a model, and turns it into prompts with the model's chat
 * template.
 *
 * Every call in this header is local. In a job of several ranks, each rank keeps its own dialogue and makes
 * the same calls:
 *
 *     sw_text_options text = {.size = sizeof text, .max_tokens = 256};
 *     sw_dialogue_add(dialogue, "user", "Hello", 5);
 *     sw_dialogue_start_answer(dialogue, &text);
 *     sw_generate(generator, &text, NULL);
 *     sw_dialogue_end_answer(dialogue, &answer, &bytes); */
#ifndef SHARDWEAVE_CHAT_H
#define SHARDWEAVE_CHAT_H

#include <shardweave/generate.h>

SW_BEGIN_DECLS

typedef struct sw_dialogue sw_dialogue;

/* A callback that receives the next part of an answer, which is always valid UTF-8. It can abandon the answer
 * by returning sw_fail(...). */
typedef sw_status sw_answer_fn(void *user, const char *text, size_t bytes);

typedef struct sw_dialogue_options {
    size_t size;
    const char *chat_template; /* a Jinja file to use instead of the model's template */
    int64_t today;             /* the date that the template sees, as a time_t; now by default */
    const char *variables;     /* extra template variables, as a JSON object: {"enable_thinking": false} */

    sw_answer_fn *on_text; /* receives each answer while it is generated; may be NULL */
    void *user;
} sw_dialogue_options;

/* Creates an empty dialogue from the tokenizer and the chat template in a model's folder. The call fails with
 * SW_ERR_UNSUPPORTED if there is no template, or if the template cannot be run. `options` may be NULL. */
SW_API sw_status sw_dialogue_create(const char *folder, const sw_dialogue_options *options,
                                    sw_dialogue **dialogue);
SW_API void sw_dialogue_destroy(sw_dialogue *dialogue);

/* Appends a message, whose text is `bytes` bytes of UTF-8. The role is usually "user", "system" or
 * "assistant". */
SW_API sw_status sw_dialogue_add(sw_dialogue *dialogue, const char *role, const char *text, size_t bytes);

/* Fills in `text` so that sw_generate() will answer the messages added so far.
 *
 * The prompt is set to the ids that transformers' apply_chat_template gives with add_generation_prompt. The
 * dialogue owns these ids, which are valid until the next answer starts. The call also sets `end_ids`,
 * `on_token`, `user` and `stop`, so that the answer ends at any of the model's end tokens or at the
 * template's end marker, even if that marker has several tokens. It leaves the other fields as the caller set
 * them. */
SW_API sw_status sw_dialogue_start_answer(sw_dialogue *dialogue, sw_text_options *text);

/* Finishes the answer that sw_generate() has produced. The call passes any text that was held back to
 * on_text, and appends the answer to the dialogue as the assistant's message.
 *
 * *text is set to the answer, without its end marker and with a terminating zero that *bytes does not count.
 * The dialogue owns this text, which is valid until the next answer starts. `text` and `bytes` may be
 * NULL. */
SW_API sw_status sw_dialogue_end_answer(sw_dialogue *dialogue, const char **text, size_t *bytes);

SW_END_DECLS

#endif
