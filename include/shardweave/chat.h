/* Dialogues: a conversation with a model, which its chat template turns into prompts.
 *
 * Every call here is local. With several ranks, each keeps a dialogue and makes the same calls:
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

/* Takes the next part of an answer, which is valid UTF-8. To abandon the answer it returns sw_fail(...). */
typedef sw_status sw_answer_fn(void *user, const char *text, size_t bytes);

typedef struct sw_dialogue_options {
    size_t size;
    const char *chat_template; /* a Jinja file to use instead of the model's template */
    int64_t today;             /* the date that the template sees, as a time_t; by default, now */
    const char *variables;     /* more for the template, as a JSON object: {"enable_thinking": false} */

    sw_answer_fn *on_text; /* is given each answer as it is generated; may be NULL */
    void *user;
} sw_dialogue_options;

/* Reads the tokenizer and the chat template in a model's folder, and starts with no messages. It fails with
 * SW_ERR_UNSUPPORTED if there is no template, or it cannot be run. `options` may be NULL. */
SW_API sw_status sw_dialogue_create(const char *folder, const sw_dialogue_options *options,
                                    sw_dialogue **dialogue);
SW_API void sw_dialogue_destroy(sw_dialogue *dialogue);

/* Appends a message of `bytes` of UTF-8. The role is usually "user", "system" or "assistant". */
SW_API sw_status sw_dialogue_add(sw_dialogue *dialogue, const char *role, const char *text, size_t bytes);

/* Prepares `text` for sw_generate(), to answer the messages so far. It sets the prompt to the ids that
 * transformers' apply_chat_template gives with add_generation_prompt. It also sets `end_ids`, `on_token`,
 * `user` and `stop`, so that the answer ends at the template's end marker, even one of several tokens, or at
 * any of the model's end tokens. The other fields stay the caller's. The prompt is valid until the next
 * answer starts. */
SW_API sw_status sw_dialogue_start_answer(sw_dialogue *dialogue, sw_text_options *text);

/* Call this after sw_generate(). It gives on_text whatever was held back, and appends the answer as the
 * assistant's message. The answer has no end marker. Its text ends with a zero that `bytes` does not count,
 * and is valid until the next answer starts. `text` and `bytes` may be NULL. */
SW_API sw_status sw_dialogue_end_answer(sw_dialogue *dialogue, const char **text, size_t *bytes);

SW_END_DECLS

#endif
