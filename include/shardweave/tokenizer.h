/* Tokenizers. A tokenizer turns text into ids and back, using the byte-pair encoding in the tokenizer.json of
 * a Hugging Face folder.
 *
 * It gives the same ids as transformers' AutoTokenizer, both for byte-level vocabularies (GPT-2, SmolLM2,
 * Llama 3, Qwen) and for those with byte fallback (Llama 2, Mistral). A file that needs any other feature is
 * refused with a message that names the feature. Every call in this header is local. */
#ifndef SHARDWEAVE_TOKENIZER_H
#define SHARDWEAVE_TOKENIZER_H

#include <shardweave/status.h>

SW_BEGIN_DECLS

typedef struct sw_tokenizer sw_tokenizer;

/* Opens the tokenizer in a folder's tokenizer.json. If they exist, the call also reads the tokens in
 * tokenizer_config.json, special_tokens_map.json and added_tokens.json, and the special ids in config.json
 * and generation_config.json. If an adapter's folder lacks one of these files, that of its base model is
 * used. */
SW_API sw_status sw_tokenizer_open(const char *folder, sw_tokenizer **tokenizer);
SW_API void sw_tokenizer_destroy(sw_tokenizer *tokenizer);

typedef struct sw_tokenizer_info {
    size_t size;
    int64_t vocabulary; /* the largest id plus one; a model's vocabulary may be larger */
    int32_t separator;  /* the config's bos_token_id, else the first end id, else -1 */

    /* Every eos_token_id, starting with those of config.json. The array is valid until the tokenizer is
     * destroyed. */
    const int32_t *end_ids;

    size_t n_end_ids;

    /* The token that ends each document in training. It is the eos_token, or else the first end id, or else
     * -1. */
    int32_t end_token;
} sw_tokenizer_info;

SW_API sw_status sw_tokenizer_describe(const sw_tokenizer *tokenizer, sw_tokenizer_info *info);

/* Encodes `bytes` bytes of UTF-8, in time that is linear in their number. Special tokens that are written in
 * the text get their own ids. If `framed` is set, the call adds the ids that the file's post-processor puts
 * around a text, such as Llama's start token, as transformers does with add_special_tokens. The tokenizer
 * owns the ids, which are valid until it next encodes a text. */
SW_API sw_status sw_tokenizer_encode(sw_tokenizer *tokenizer, const char *text, size_t bytes, bool framed,
                                     const int32_t **ids, size_t *n_ids);

/* Pass this to sw_tokenizer_decode() instead of an id, to end the text that is being decoded. */
enum { SW_END_OF_TEXT = -1 };

/* Decodes the next id of a text, and sets *text to the characters that this id adds. Special tokens are
 * decoded too. The first id of a text may lose a leading space, so pass a prompt's ids before the ids that
 * continue it.
 *
 * The result is always valid UTF-8. A character that is spread over several ids is returned with the last of
 * them, and bytes that form no character are returned as U+FFFD. SW_END_OF_TEXT returns whatever was held
 * back, and the next id then starts a new text. An id that has no token gives an empty result.
 *
 * *text ends with a zero that *bytes does not count. The tokenizer owns it, and it is valid until the
 * tokenizer next decodes an id. */
SW_API sw_status sw_tokenizer_decode(sw_tokenizer *tokenizer, int32_t id, const char **text, size_t *bytes);

SW_END_DECLS

#endif
