/* Tokenizers: text to ids and back, by the byte-pair encoding in a Hugging Face folder's tokenizer.json.
 *
 * The ids are those of transformers' AutoTokenizer, for byte-level vocabularies (GPT-2, SmolLM2, Llama 3,
 * Qwen) and for those with byte fallback (Llama 2, Mistral). A file that asks for anything else is refused by
 * name. Every call here is local. */
#ifndef SHARDWEAVE_TOKENIZER_H
#define SHARDWEAVE_TOKENIZER_H

#include <shardweave/status.h>

SW_BEGIN_DECLS

typedef struct sw_tokenizer sw_tokenizer;

/* Reads tokenizer.json and, where they exist, the tokens in tokenizer_config.json, special_tokens_map.json
 * and added_tokens.json, and the special ids in config.json and generation_config.json. An adapter's folder
 * takes the files that it lacks from its base model. */
SW_API sw_status sw_tokenizer_open(const char *folder, sw_tokenizer **tokenizer);
SW_API void sw_tokenizer_destroy(sw_tokenizer *tokenizer);

typedef struct sw_tokenizer_info {
    size_t size;
    int64_t vocabulary;     /* the largest id plus one; a model's may be larger */
    int32_t separator;      /* the config's bos_token_id, else the first end id, else -1 */
    const int32_t *end_ids; /* every eos_token_id, config.json's first; they live as long as the tokenizer */
    size_t n_end_ids;
    int32_t end_token; /* ends each document in training: the eos_token, else the first end id, else -1 */
} sw_tokenizer_info;

SW_API sw_status sw_tokenizer_describe(const sw_tokenizer *tokenizer, sw_tokenizer_info *info);

/* Encodes `bytes` of UTF-8, in time linear in their number. Special tokens written in the text get their ids.
 * With `framed`, the ids that the file's post-processor puts around a text are added, such as Llama's start
 * token: it is transformers' add_special_tokens. The ids are valid until this tokenizer's next encoding. */
SW_API sw_status sw_tokenizer_encode(sw_tokenizer *tokenizer, const char *text, size_t bytes, bool framed,
                                     const int32_t **ids, size_t *n_ids);

/* In place of an id, ends the text that is being decoded. */
enum { SW_END_OF_TEXT = -1 };

/* Decodes a text one id at a time, special tokens included, and gives what that id adds to it. The first id
 * of a text may lose a leading space, so pass a prompt's ids too before those that continue it.
 *
 * The result is always valid UTF-8: a character that is spread over several ids comes with the last of them,
 * and bytes that form none come as U+FFFD. SW_END_OF_TEXT gives what was held back, and the next id starts a
 * new text. An id that has no token gives nothing. `text` ends with a zero that `bytes` does not count, and
 * is valid until this tokenizer's next decoding. */
SW_API sw_status sw_tokenizer_decode(sw_tokenizer *tokenizer, int32_t id, const char **text, size_t *bytes);

SW_END_DECLS

#endif
