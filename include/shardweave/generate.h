/* Text generation: a model continues a prompt token by token, with the keys and values so far in a cache.
 *
 * Rank 0 computes, on one worker. Other ranks only hold their shards of the weights, so more of them help
 * only a model that does not fit rank 0's memory budget. */
#ifndef SHARDWEAVE_GENERATE_H
#define SHARDWEAVE_GENERATE_H

#include <shardweave/model.h>
#include <shardweave/tokenizer.h>

SW_BEGIN_DECLS

typedef struct sw_generator sw_generator;

typedef struct sw_generator_options {
    size_t size;
    int64_t positions; /* most tokens that it reads of one text; by default, and at most, the model's */
    sw_precision precision;
    uint64_t seed; /* of the weights, where the folder has none */
} sw_generator_options;

/* Collective. Loads the weights in the model's folder, without adapters, and allocates the cache. The model
 * may be destroyed afterwards. `options` may be NULL. */
SW_API sw_status sw_generator_create(sw_model *model, const sw_generator_options *options,
                                     sw_generator **generator);

/* Collective. */
SW_API void sw_generator_destroy(sw_generator *generator);

/* Encodes a prompt so that it starts as a text does in training. The tokenizer's start token comes first,
 * unless the text begins with it already. Where the tokenizer adds none, an empty prompt is the end token, or
 * else the config's bos_token_id; without either it has no ids. They are valid until this tokenizer's next
 * encoding. */
SW_API sw_status sw_prompt_encode(sw_tokenizer *tokenizer, const char *text, size_t bytes,
                                  const int32_t **ids, size_t *n_ids);

/* Takes each new token as soon as it is chosen. To end the text it returns sw_fail(...). */
typedef sw_status sw_token_fn(void *user, int32_t id);

/* The filters apply in the order of their fields, as in transformers. */
typedef struct sw_text_options {
    size_t size;
    const int32_t *prompt; /* n_prompt ids, at least one */
    size_t n_prompt;
    int64_t max_tokens;     /* new ones; by default as many as there are positions for */
    const int32_t *end_ids; /* the text stops before any of these n_end_ids */
    size_t n_end_ids;

    double temperature; /* divides the logits; 0 always takes the likeliest token */
    int64_t top_k;      /* keeps the likeliest so many; 0 keeps all */
    double top_p;       /* keeps the fewest whose probabilities add up to this; 0 and 1 keep all */
    uint64_t seed;

    sw_token_fn *on_token; /* may be NULL */
    void *user;

    /* May be NULL. If on_token sets what this points to, the token that it was given ends the text, as an end
     * token does. Rank 0's value counts, but give a pointer on every rank or on none. */
    const bool *stop;
} sw_text_options;

typedef enum sw_text_end { SW_AT_END_TOKEN, SW_AT_MAX_TOKENS, SW_AT_LAST_POSITION } sw_text_end;

typedef struct sw_text_result {
    size_t size;
    sw_text_end end;
    int64_t n_tokens; /* new ones */
} sw_text_result;

/* Collective. Generates one text. Give every rank the same prompt, limit and end ids; the sampling is rank
 * 0's, and every rank gets the same tokens. After a failure the generator can start another text. `result`
 * may be NULL. */
SW_API sw_status sw_generate(sw_generator *generator, const sw_text_options *options, sw_text_result *result);

SW_END_DECLS

#endif
