/* A PEFT adapter in a model's folder: LoRA's matrices, and parameters that replace the base model's. */
#ifndef SW_MODELS_ADAPTER_H
#define SW_MODELS_ADAPTER_H

#include "formats/safetensors.h"
#include "models/family.h"

/* A zeroed one is absent. */
typedef struct sw_adapter {
    sw_config_file config;
    sw_safetensors tensors;
    sw_linear_layers layers; /* those that it adapts, which may include the embedding and the head */
    json_t *saved_modules;   /* the config's modules_to_save, as the keys of an object */
    bool unties;             /* it makes the head differ from the embedding that the base model ties it to */

    /* The update of the layer that was read last, since a weight is read in many runs. */
    const sw_linear_layer *updated;
    sw_lora_update update;
} sw_adapter;

static inline bool sw_adapter_exists(const sw_adapter *adapter)
{
    return adapter->config.fields;
}

/* ---- adapter_config.c ---- */

/* Refuses, by its name, any option that makes an adapter more than plain LoRA. */
sw_status sw_adapter_check_config(sw_config_file *config);

/* The config's own rank and alpha, which its patterns may override for some layers. */
int64_t sw_adapter_rank(sw_config_file *config);
double sw_adapter_alpha(sw_config_file *config);

/* Sets a layer's rank and scale to those that the config gives it. */
sw_status sw_adapter_size_layer(sw_config_file *config, sw_linear_layer *layer);

/* Sets `saved_modules` from a config that has been checked. */
sw_status sw_adapter_list_saved(sw_adapter *adapter);

/* Whether a parameter belongs to one of the config's modules_to_save. */
bool sw_adapter_saves(const sw_adapter *adapter, const char *parameter);

/* ---- adapter.c ---- */

/* Reads the folder's adapter, if it has one. Close it whatever the result. */
sw_status sw_adapter_open(sw_adapter *adapter, const char *folder);
void sw_adapter_close(sw_adapter *adapter);

/* Changes the base model's config where the adapter changes the model: it may bring a larger vocabulary, or
 * untie the head. `outline` is the model as the config had it. */
sw_status sw_adapter_reshape(sw_adapter *adapter, const sw_family *family, const sw_graph *outline,
                             json_t *config);

/* Checks that every tensor has its place in the model, fills in the layers, and extends the digest. */
sw_status sw_adapter_match(sw_adapter *adapter, const sw_family *family, const sw_graph *outline,
                           const sw_linear_layers *layers, uint64_t *digest);

/* The tensor that takes the place of a parameter, or NULL. */
const sw_stored_tensor *sw_adapter_replacement(const sw_adapter *adapter, const sw_family *family,
                                               const sw_graph *outline, const char *parameter);

/* The elements [first, first + count) of one of LoRA's matrices, by its name in a graph. */
sw_status sw_adapter_read(const sw_adapter *adapter, const char *matrix, int64_t first, int64_t count,
                          float *out);

/* Adds the adapter's update, if it has one for this parameter, to those elements of it. */
sw_status sw_adapter_merge(sw_adapter *adapter, const char *parameter, int64_t first, int64_t count,
                           float *weights);

#endif
