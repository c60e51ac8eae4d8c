/* What the files that implement sw_model share. */
#ifndef SW_MODELS_MODEL_H
#define SW_MODELS_MODEL_H

#include "base/shape.h"
#include "formats/mirror/model_files.h"
#include "formats/model/model_folder.h"
#include "formats/safetensors.h"
#include "models/adapter.h"
#include "models/companions.h"
#include "models/originals.h"
#include "models/weights.h"

/* Where a saved model's folder has its adapters by themselves. */
#define SW_ADAPTER_FOLDER "adapter"

struct sw_model {
    sw_context *context; /* may be NULL */
    sw_path folder;
    sw_mirror mirror; /* open if this rank lacks the model, and then `folder` is the mirror's */
    sw_config_file config;
    const sw_family *family;
    sw_model_info info;
    char *config_lines;
    sw_graph *outline; /* the model as first declared: the names and shapes that files and graphs must have */
    sw_linear_layers linear_layers;
    sw_safetensors weights;       /* the folder's, or else those of its adapter's base model */
    sw_adapter adapter;           /* the folder's */
    sw_lora lora;                 /* what trains; if the folder has an adapter, these are its layers */
    sw_originals originals;       /* on rank 0, if there is a context */
    sw_companion_changes changes; /* on rank 0, once the output has been prepared */
    int64_t output_bytes;         /* likewise */
    sw_path vacant_folder; /* the prepared one, if it had no weights and nothing has been saved since */
    sw_path displaced;     /* where a save has last moved somebody's files */
};

static inline bool sw_model_is_tied(const sw_model *model)
{
    return !sw_graph_find_parameter(model->outline, model->family->head);
}

/* The name of some file in `folder` that holds weights, in whatever format; empty if there is none. */
sw_status sw_folder_find_weights(const char *folder, sw_path *name);

/* Opens the folder's weights, if it has any, and checks them against the outline. */
sw_status sw_model_open_weights(sw_model *model, uint64_t *digest);

/* The elements [first, first + count) of a parameter, as the folder has it. With `merges`, that includes the
 * update of the folder's adapter. */
sw_status sw_model_read_stored(sw_model *model, const char *parameter, bool merges, int64_t first,
                               int64_t count, float *out);

/* Fails for an adapter whose base model has no weights. */
sw_status sw_model_check_base(const sw_model *model);

/* Collective. As sw_model_save(), from a source that has every parameter and adapter. */
sw_status sw_model_write(sw_model *model, const sw_weights_source *source, const char *folder,
                         const sw_save_options *options);

/* Local. Adds the files of SW_ADAPTER_FOLDER other than its weights. */
sw_status sw_model_stage_adapter(const sw_model *model, sw_staging *staging);

/* Collective. Writes the adapters, in fp32, as a draft in the SW_ADAPTER_FOLDER of rank 0's `folder`, which
 * must exist. Close `weights` whatever the result. */
sw_status sw_model_write_adapter(const sw_model *model, const sw_weights_source *source, const char *folder,
                                 sw_weights_file *weights);

/* Collective. Checks the arguments that loading and saving share. */
sw_status sw_model_check_trainer(const sw_model *model, const sw_trainer *trainer);

/* The parameter of `graph` that the outline has at `index`. */
sw_value *sw_model_parameter(const sw_model *model, const sw_graph *graph, size_t index);

/* Fails unless the model was opened with a context. */
sw_status sw_model_check_context(const sw_model *model);

#endif
