/* Text generation. A model continues a prompt token by token, and caches the keys and values of the earlier
 * tokens.
 *
 * Rank 0 does all the computing, on one worker. The other ranks only hold their shards of the weights, so
 * adding ranks helps only if the model does not fit rank 0's memory budget. */
#ifndef SHARDWEAVE_GENERATE_H
#define SHARDWEAVE_GENERATE_H

#include <shardweave/model.h>
#include <shardweave/tokenizer.h>

SW_BEGIN_DECLS

typedef struct sw_generator sw_generator;

typedef struct sw_generator_options {
    size_t size;

    /* The most tokens that the model reads of one text. The default, which is also the upper limit, is the
     * model's number of positions. */
    int64_t positions;

    sw_precision precision;
    uint64_t seed; /* the seed for random weights, if the folder has no weights */
} sw_generator_options;

/* Collective. Creates a generator: loads the weights in the model's folder, without adapters, and allocates
 * the cache. The model may be destroyed afterwards. `options` may be NULL. */
SW_API sw_status sw_generator_create(sw_model *model, const sw_generator_options *options,
                                     sw_generator **generator);

/* Collective. Destroys the generator. */
SW_API void sw_generator_destroy(sw_generator *generator);

/* Encodes a prompt so that it starts the way that a text does in training. The tokenizer's start token is put
 * first, unless the text already begins with it. If the tokenizer adds no start token, an empty prompt is
 * encoded as the end token, or else as the config's bos_token_id, or else as no ids at all. The tokenizer
 * owns the ids, which are valid until it next encodes a text. */
SW_API sw_status sw_prompt_encode(sw_tokenizer *tokenizer, const char *text, size_t bytes,
                                  const int32_t **ids, size_t *n_ids);

/* A callback that receives each new token as soon as it is chosen. It can end the text by returning
 * sw_fail(...). */
typedef sw_status sw_token_fn(void *user, int32_t id);

/* The options for one text. `temperature`, `top_k` and `top_p` are applied in that order, as in
 * transformers. */
typedef struct sw_text_options {
    size_t size;
    const int32_t *prompt; /* n_prompt ids, at least one */
    size_t n_prompt;
    int64_t max_tokens;     /* the most tokens to add; by default, as many as the positions allow */
    const int32_t *end_ids; /* n_end_ids ids; the text stops before any of them */
    size_t n_end_ids;

    double temperature; /* divides the logits; 0 always takes the likeliest token */
    int64_t top_k;      /* keeps this many of the likeliest tokens; 0 keeps all */
    double top_p;       /* keeps the fewest tokens whose probabilities add up to this; 0 and 1 keep all */
    uint64_t seed;

    sw_token_fn *on_token; /* may be NULL */
    void *user;

    /* An optional flag. If on_token sets it, the token that on_token has just received ends the text, as an
     * end token would. Only rank 0's flag is read, but the pointer must be set on all ranks or on none. */
    const bool *stop;
} sw_text_options;

typedef enum sw_text_end { SW_AT_END_TOKEN, SW_AT_MAX_TOKENS, SW_AT_LAST_POSITION } sw_text_end;

typedef struct sw_text_result {
    size_t size;
    sw_text_end end;
    int64_t n_tokens; /* the number of new tokens */
} sw_text_result;

/* Collective. Generates one text. Every rank must pass the same prompt, limit and end ids. Rank 0 does the
 * sampling, and every rank receives the same tokens. After a failure, the generator can be used for another
 * text. `result` may be NULL. */
SW_API sw_status sw_generate(sw_generator *generator, const sw_text_options *options, sw_text_result *result);

SW_END_DECLS

#endif
