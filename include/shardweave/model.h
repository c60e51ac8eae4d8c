/* Language models in Hugging Face folders. A program opens a model, declares it in a graph, loads its weights
 * into a trainer, and saves the trained weights.
 *
 * No rank ever holds a whole model in memory, because each reads only its own shards. Only rank 0 needs the
 * folder, and only rank 0 writes, so no shared file system is needed. */
#ifndef SHARDWEAVE_MODEL_H
#define SHARDWEAVE_MODEL_H

#include <shardweave/checkpoint.h>

SW_BEGIN_DECLS

typedef struct sw_model sw_model;

/* ---- Opening ---- */

/* Collective. Opens a model's folder. The call reads config.json and the headers of the weights, checks that
 * they fit each other, and checks that all ranks see the same config and weights. A folder with no weights at
 * all is valid.
 *
 * A rank that lacks the config or the weights receives rank 0's, as mirror.h describes. Get the folder from
 * sw_hub_locate() if you want to choose where the copies go, to see the progress of the transfer, or to have
 * the tokenizer on every rank too.
 *
 * If the folder has a PEFT LoRA adapter, it is applied to the weights in the same folder, or else to those of
 * its base model. A base model that is named on the Hub must already be in the cache, where sw_hub_locate()
 * puts it.
 *
 * Rank 0 keeps a copy of the tokenizer, template and generation files for saving. The folder may therefore be
 * moved, changed or deleted once the weights are loaded.
 *
 * The context must outlive the model. It may be NULL if the model will only be described and declared. */
SW_API sw_status sw_model_open(sw_context *context, const char *folder, sw_model **model);
SW_API void sw_model_destroy(sw_model *model);

typedef struct sw_model_info {
    size_t size;
    const char *family; /* the config's model_type; valid until the model is destroyed */
    int64_t vocabulary;
    int64_t positions;    /* the length of the longest sequence that the model takes */
    int64_t n_parameters; /* the number of weights; tied weights count once */
    bool has_weights;
    int64_t n_adapter_parameters; /* the adapters' weights, which n_parameters leaves out */

    /* These two fields identify the model, and are meant for a checkpoint's facts. */
    const char *config;      /* a line for each field, except those on how and by what it was stored */
    uint64_t weights_digest; /* a digest of a sample of each tensor */

    bool has_adapter; /* the folder has a PEFT adapter */
} sw_model_info;

SW_API sw_status sw_model_describe(const sw_model *model, sw_model_info *info);

/* ---- Training ---- */

typedef struct sw_lora_options {
    size_t size;
    int64_t rank;
    double alpha; /* an adapter's result is multiplied by alpha / rank; by default it is the rank */

    /* The linear layers to adapt, as a list of the ends of their names, such as "q_proj,v_proj". This works
     * like PEFT's target_modules. By default, all linear layers in the blocks are adapted. */
    const char *targets;

    const char *base_model; /* the name of this model in the saved adapter; by default its folder */

    /* A list of n_unfreeze patterns in the syntax of fnmatch(). Parameters that match one are trained in full
     * and are saved with the adapters, like PEFT's modules_to_save. A layer whose weight matches gets no
     * adapter. */
    const char *const *unfreeze;
    size_t n_unfreeze;
} sw_lora_options;

/* Adds LoRA adapters to the model. Call it before sw_model_declare(). The model's own parameters are then
 * frozen, and each adapted layer NAME gains the parameters NAME.lora_A.weight and NAME.lora_B.weight, which
 * are initialised as in PEFT. If the options do not fit the model, the call fails with SW_ERR_SETTING and
 * changes nothing.
 *
 * If the folder already has an adapter, that adapter is trained further, and the saved adapter names the same
 * base model. `rank` must then equal the adapter's rank, and `alpha` and `targets` must equal the adapter's
 * or be left out. */
SW_API sw_status sw_model_add_lora(sw_model *model, const sw_lora_options *options);

typedef struct sw_declare_options {
    size_t size;
    int64_t seq_len;  /* the sequence length T; by default the model's number of positions */
    bool set_dropout; /* if set, `dropout` replaces every dropout rate in the config */
    double dropout;

    /* If this is set, the graph is packed and takes samples of up to T positions, as packing.h describes. The
     * graph must be empty. */
    bool packed;
} sw_declare_options;

/* Declares the model and its loss in the graph. The graph gets two inputs, the ids and then the targets. Both
 * are SW_I32 of the shape [T], or [1] in a packed graph. The parameters are named and initialised as in
 * transformers, and belong to the units "embed", "block.0", ... and "head". `options` may be NULL. */
SW_API sw_status sw_model_declare(sw_model *model, const sw_declare_options *options, sw_graph *graph);

/* Collective. Loads the folder's weights into the model's parameters. The trainer's graph must be one in
 * which the model was declared. If the folder has no weights, the parameters keep their values. */
SW_API sw_status sw_model_load(sw_model *model, sw_trainer *trainer);

/* ---- Saving ---- */

typedef struct sw_save_options {
    size_t size;
    sw_dtype dtype; /* SW_F32 or SW_BF16 */

    /* If this is set, sw_model_prepare_output() accepts a folder that holds all or part of an earlier
     * save. */
    bool replaces;

    /* A file to save as the chat template instead of the model's own template. It may be NULL. */
    const char *chat_template;

    /* Set this if the model was trained on conversations. The marker with which the template ends an
     * assistant's turn is then added to the saved end tokens. A marker of several tokens is saved as a stop
     * string. */
    bool has_conversations;
} sw_save_options;

/* Collective. Creates `folder` and checks that sw_model_save() will be able to save there. Call it before
 * training. It fails if the folder is not writable or lacks room. It also fails if the folder already holds
 * weights, an adapter, or a config, tokenizer, template or generation file that differs from the one that
 * would be saved. The call reads the chat template now, for a later save with the same options.
 *
 * In this call and in those below, only rank 0's `folder` is used, and `options` may be NULL. */
SW_API sw_status sw_model_prepare_output(sw_model *model, const char *folder, const sw_save_options *options);

/* On rank 0, returns the size of the save that sw_model_prepare_output() last checked for. Otherwise it
 * returns 0. */
SW_API int64_t sw_model_output_bytes(const sw_model *model);

/* Collective. Writes a folder that transformers can load, with the trainer's weights, the config, and the
 * model's tokenizer and generation files. The call returns once the files are on disk. Each file appears
 * complete or not at all, and the weights appear last. If writing fails, none of the files is left behind,
 * and the program may continue training or repeat the call.
 *
 * The weights and other files of an earlier save are replaced. If anything else has added or changed a
 * config, tokenizer, template or generation file in the folder, that file is moved into a new subfolder,
 * displaced-N/. The same happens to weights that have appeared since sw_model_prepare_output() found none.
 *
 * The tokenizer's end token is added to the saved end tokens if it is not among them.
 *
 * Adapters are merged into the saved weights. Adapters that were trained are also saved separately in
 * adapter/, for PEFT. If none were trained, any adapter that an earlier save left there is removed. */
SW_API sw_status sw_model_save(sw_model *model, sw_trainer *trainer, const char *folder,
                               const sw_save_options *options);

/* On rank 0, returns the path of the last displaced-N/ folder that a save or an export of this model has
 * created. Returns NULL if there is none. */
SW_API const char *sw_model_displaced_folder(const sw_model *model);

/* Collective. Works like sw_model_save(), but takes the weights from a checkpoint. Weights that the
 * checkpoint lacks are taken from the model. Rank 0 does the work, and holds only a few MiB of weights at a
 * time. The model must have the same adapters as the checkpoint. If `checkpoint` is NULL, the call merges the
 * adapter in the model's folder into the weights of its base model. */
SW_API sw_status sw_model_export(sw_model *model, sw_checkpoint *checkpoint, const char *folder,
                                 const sw_save_options *options);

SW_END_DECLS

#endif
