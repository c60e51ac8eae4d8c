/* Language models in Hugging Face folders: declared into a graph, loaded into a trainer, saved from it.
 *
 * No rank ever holds a whole model in memory: each reads only its own shards. Only rank 0 needs the folder,
 * and it alone writes, so nothing need be on a shared file system. */
#ifndef SHARDWEAVE_MODEL_H
#define SHARDWEAVE_MODEL_H

#include <shardweave/checkpoint.h>

SW_BEGIN_DECLS

typedef struct sw_model sw_model;

/* ---- Opening ---- */

/* Collective. Reads config.json and the weights' headers, checks that they fit each other, and that all ranks
 * see the same config and the same weights. A folder with no weights at all is valid.
 *
 * A rank that lacks the config or the weights gets rank 0's, as mirror.h describes. To choose their place, to
 * see their progress, or to have the tokenizer on every rank too, take the folder from sw_hub_locate().
 *
 * A PEFT LoRA adapter in the folder is applied to the weights beside it, or else to its base model's. A base
 * that is named on the Hub must be in the cache, where sw_hub_locate() puts it.
 *
 * Rank 0 keeps a copy of the tokenizer, template and generation files for saving. So once the weights are
 * loaded, the folder may be moved, changed or deleted.
 *
 * The context must outlive the model. It may be NULL, for a model that is only described and declared. */
SW_API sw_status sw_model_open(sw_context *context, const char *folder, sw_model **model);
SW_API void sw_model_destroy(sw_model *model);

typedef struct sw_model_info {
    size_t size;
    const char *family; /* the config's model_type; it lives as long as the model */
    int64_t vocabulary;
    int64_t positions;    /* the longest sequence that it takes */
    int64_t n_parameters; /* elements; tied ones count once */
    bool has_weights;
    int64_t n_adapter_parameters; /* elements, beyond n_parameters */

    /* What tells it from other models, for a checkpoint's facts: */
    const char *config;      /* a line for each field, but for those on how and by what it was stored */
    uint64_t weights_digest; /* of a sample of each tensor */

    bool has_adapter; /* the folder has a PEFT adapter */
} sw_model_info;

SW_API sw_status sw_model_describe(const sw_model *model, sw_model_info *info);

/* ---- Training ---- */

typedef struct sw_lora_options {
    size_t size;
    int64_t rank;
    double alpha; /* an adapter's result is multiplied by alpha / rank; by default it is the rank */

    /* The linear layers to adapt, by the ends of their names, as PEFT's target_modules: "q_proj,v_proj".
     * By default all of those in the blocks. */
    const char *targets;

    const char *base_model; /* how the saved adapter names this model; by default its folder */

    /* The parameters that match these n_unfreeze patterns, as fnmatch() has them, train whole and are saved
     * with the adapters, as PEFT's modules_to_save. A layer whose weight is among them gets no adapter. */
    const char *const *unfreeze;
    size_t n_unfreeze;
} sw_lora_options;

/* Gives the model LoRA adapters, before it is declared. Its own parameters are then frozen, and each adapted
 * layer NAME gains NAME.lora_A.weight and NAME.lora_B.weight, which start as PEFT's do. Options that do not
 * fit the model are SW_ERR_SETTING, and change nothing.
 *
 * If the folder has an adapter, that one is trained further, and the saved one names the same base model. The
 * rank must then be its rank, and alpha and the targets must be its own or be left out. */
SW_API sw_status sw_model_add_lora(sw_model *model, const sw_lora_options *options);

typedef struct sw_declare_options {
    size_t size;
    int64_t seq_len;  /* T; by default all of the model's positions */
    bool set_dropout; /* `dropout` replaces every rate in the config */
    double dropout;
    bool packed; /* the graph, which must be empty, takes samples of up to T positions; see packing.h */
} sw_declare_options;

/* Declares the model and its loss. The inputs are ids, then targets, both SW_I32 [T] or, packed, [1].
 * Parameters have the names and the initialisation that transformers gives them, in the units "embed",
 * "block.0", ... and "head". `options` may be NULL. */
SW_API sw_status sw_model_declare(sw_model *model, const sw_declare_options *options, sw_graph *graph);

/* Collective. Sets the model's parameters to the folder's weights, in the trainer of a graph that it was
 * declared into. If the folder has no weights, they stay as they are. */
SW_API sw_status sw_model_load(sw_model *model, sw_trainer *trainer);

/* ---- Saving ---- */

typedef struct sw_save_options {
    size_t size;
    sw_dtype dtype; /* SW_F32 or SW_BF16 */
    bool replaces;  /* sw_model_prepare_output() takes a folder that has an earlier save, or part of one */

    /* A file that is saved as the chat template, instead of the model's. It may be NULL. */
    const char *chat_template;

    /* The model was trained on conversations, so the marker with which the template ends an assistant's turn
     * joins the saved end tokens. A marker of several tokens is saved as a stop string. */
    bool has_conversations;
} sw_save_options;

/* Collective. Finds out before training what would spoil sw_model_save() after it. Makes `folder`, and fails
 * if that cannot be written, lacks the room, or already holds weights, an adapter, or a config, tokenizer,
 * template or generation file other than the one that would be saved. It reads the chat template now, for a
 * later save with the same options. `folder` counts on rank 0 only, and `options` may be NULL, here and
 * below. */
SW_API sw_status sw_model_prepare_output(sw_model *model, const char *folder, const sw_save_options *options);

/* On rank 0, how much room the save takes that sw_model_prepare_output() last checked for. Otherwise 0. */
SW_API int64_t sw_model_output_bytes(const sw_model *model);

/* Collective. Writes a folder that transformers loads: the trainer's weights, the config, and the model's
 * tokenizer and generation files. Each file appears whole or not at all, the weights last. Returns once they
 * are on disk. A failure to write leaves none of them, and then training may go on, or the call be repeated.
 *
 * It replaces the weights of an earlier save, and that save's other files. A config, tokenizer, template or
 * generation file that anybody else has put or changed there is moved into a new subfolder, displaced-N/.
 * So are weights that have appeared since sw_model_prepare_output() found none.
 *
 * The tokenizer's end token joins the saved end tokens if it is not among them.
 *
 * Adapters are merged into the saved weights. Those that were trained are also saved by themselves in
 * adapter/, for PEFT. If none were, an earlier save's adapter there is removed. */
SW_API sw_status sw_model_save(sw_model *model, sw_trainer *trainer, const char *folder,
                               const sw_save_options *options);

/* On rank 0, the path of the last displaced-N/ that a save or an export of this model has made, or NULL. */
SW_API const char *sw_model_displaced_folder(const sw_model *model);

/* Collective. As sw_model_save(), with a checkpoint's weights, and the model's own for any that it leaves
 * out. Rank 0 does the work, and holds a few MiB of weights at a time. The model must have the adapters that
 * the checkpoint has. With a NULL checkpoint it merges the folder's adapter into its base model's weights. */
SW_API sw_status sw_model_export(sw_model *model, sw_checkpoint *checkpoint, const char *folder,
                                 const sw_save_options *options);

SW_END_DECLS

#endif
