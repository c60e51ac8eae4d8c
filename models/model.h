/* What the files that implement sw_model share. */
#ifndef SW_MODELS_MODEL_H
#define SW_MODELS_MODEL_H

#include "base/shape.h"
#include "formats/model_folder.h"
#include "formats/safetensors.h"
#include "models/family.h"

struct sw_model {
    sw_context *context; /* may be NULL */
    sw_path folder;
    sw_config_file config;
    const sw_family *family;
    sw_model_info info;
    char *config_lines;
    sw_graph *outline; /* the model as first declared: the names and shapes that files and graphs must have */
    sw_linear_layers linear_layers;
    sw_lora lora;
    sw_safetensors weights;
};

/* The name of some file in `folder` that holds weights, in whatever format; empty if there is none. */
sw_status sw_folder_find_weights(const char *folder, sw_path *name);

/* Opens the folder's weights, if it has any, and checks them against the outline. */
sw_status sw_model_open_weights(sw_model *model, uint64_t *digest);

/* The elements [first, first + count) of a parameter, from the folder's weights. */
sw_status sw_model_read_stored(const sw_model *model, const char *parameter, int64_t first, int64_t count,
                               float *out);

/* Collective. As sw_model_save(), from a source that has every parameter and adapter. */
sw_status sw_model_write(const sw_model *model, const sw_weights_source *source, const char *folder,
                         const sw_save_options *options);

/* Collective. Checks the arguments that loading and saving share. */
sw_status sw_model_check_trainer(const sw_model *model, const sw_trainer *trainer);

/* The parameter of `graph` that the outline has at `index`. */
sw_value *sw_model_parameter(const sw_model *model, const sw_graph *graph, size_t index);

/* Fails unless the model was opened with a context. */
sw_status sw_model_check_context(const sw_model *model);

#endif
