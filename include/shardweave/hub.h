/* Fetching models by their names on the Hugging Face Hub. They are kept in the same cache that
 * huggingface_hub uses.
 *
 * HF_HOME, HF_HUB_CACHE, HF_TOKEN, HF_HUB_DISABLE_IMPLICIT_TOKEN, HF_ENDPOINT and HF_HUB_OFFLINE have the
 * same meaning as in huggingface_hub. libcurl is loaded only when something has to be downloaded. */
#ifndef SHARDWEAVE_HUB_H
#define SHARDWEAVE_HUB_H

#include <shardweave/context.h>

SW_BEGIN_DECLS

typedef enum sw_hub_need {
    SW_HUB_EVERYTHING, /* the config, the tokenizer and generation files, and the safetensors weights */
    SW_HUB_NO_WEIGHTS,
    SW_HUB_CONFIG_ONLY,
} sw_hub_need;

typedef struct sw_hub_options {
    size_t size;
    sw_hub_need need;
    sw_progress_fn *progress; /* called on rank 0 while it downloads; may be NULL */
    void *user;
    void (*waiting)(void *user, double wait_s); /* called before waiting for a rate limit; may be NULL */

    /* These two fields apply to ranks that lack the model, and work like `cache` and `progress` in
     * sw_mirror_options. Both may be NULL. */
    const char *cache;
    sw_progress_fn *sending;
} sw_hub_options;

/* Collective. Finds or downloads a model, and writes to `folder` the path to pass to sw_model_open(). If
 * `context` is NULL, the call is local. `options` may be NULL.
 *
 * If `model` is an existing path, or cannot be a name on the Hub, the result is `model` itself. Otherwise it
 * is a snapshot in the cache. The Hub is contacted only if the cache lacks something that is needed. If
 * `model` is a PEFT adapter, its base model is fetched too. A model with an unsupported config is refused
 * before its weights are fetched.
 *
 * Only rank 0 downloads, and SHARDWEAVE_TIMEOUT does not limit how long that takes. A file appears in the
 * cache only when it is complete and verified. After a failure, the next call continues where this one
 * stopped.
 *
 * Whether `model` is a folder or a name, a rank that lacks any of the needed files gets a folder with copies
 * of rank 0's. That folder stays at least until the process ends. Every rank can therefore open the tokenizer
 * in `folder`. */
SW_API sw_status sw_hub_locate(sw_context *context, const char *model, const sw_hub_options *options,
                               char *folder, size_t capacity);

SW_END_DECLS

#endif
