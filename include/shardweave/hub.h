/* Models by their names on the Hugging Face Hub, kept in the cache that huggingface_hub also uses.
 *
 * HF_HOME, HF_HUB_CACHE, HF_TOKEN, HF_HUB_DISABLE_IMPLICIT_TOKEN, HF_ENDPOINT and HF_HUB_OFFLINE mean what
 * they mean there. libcurl is loaded only when something must be fetched. */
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
    sw_progress_fn *progress; /* on rank 0, while it downloads; may be NULL */
    void *user;
    void (*waiting)(void *user, double wait_s); /* called before a rate limit is waited out; may be NULL */

    /* For ranks that lack the model, as `cache` and `progress` in sw_mirror_options. Both may be NULL. */
    const char *cache;
    sw_progress_fn *sending;
} sw_hub_options;

/* Collective; with a NULL context this process does it alone. Writes to `folder` the folder to give
 * sw_model_open() for `model`. That is `model` itself if such a path exists or it cannot be a name on the
 * Hub, and otherwise a snapshot in the cache. The Hub is asked only if the cache lacks something that is
 * needed. If `model` is a PEFT adapter, its base model is fetched too. A model whose config would be refused
 * is refused before its weights are fetched.
 *
 * Rank 0 alone downloads, for however long it takes: SHARDWEAVE_TIMEOUT does not limit it. Files appear only
 * when whole and checked, and after a failure the next call goes on where this one stopped.
 *
 * A rank that lacks any of the needed files, be the model a folder or a name, is given a folder with copies
 * of rank 0's, which stays at least until the process ends. So every rank can open the tokenizer in `folder`.
 * `options` may be NULL. */
SW_API sw_status sw_hub_locate(sw_context *context, const char *model, const sw_hub_options *options,
                               char *folder, size_t capacity);

SW_END_DECLS

#endif
