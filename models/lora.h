/* LoRA: which linear layers have adapters, and how an adapter merges into its weight. */
#ifndef SW_MODELS_LORA_H
#define SW_MODELS_LORA_H

#include <shardweave/model.h>

#include "base/list.h"
#include "base/shape.h"
#include "formats/json.h"
#include "models/source.h"

/* What follows a layer's name in those of its adapter's parameters, A [rank, in] and B [out, rank]. */
#define SW_LORA_A "lora_A.weight"
#define SW_LORA_B "lora_B.weight"

enum { SW_NAME_BYTES = 128 };

typedef struct sw_linear_layer {
    char name[SW_NAME_BYTES - sizeof SW_LORA_A]; /* such as "model.layers.0.mlp.up_proj" */
    int64_t in, out;
    bool transposed; /* the weight is stored as [in, out] */
    int64_t rank;    /* of its adapter, if it has one */
    double scale;    /* multiplies the adapter's result */
} sw_linear_layer;

/* A list of layers that can be searched by name. A zeroed one is empty. */
typedef struct sw_linear_layers {
    sw_linear_layer *at;
    size_t n, capacity;
    json_t *indices; /* in the list, by the name of each layer's weight */
} sw_linear_layers;

/* Returns false if memory ran out. */
bool sw_linear_layers_add(sw_linear_layers *layers, const sw_linear_layer *layer);

/* Leaves the list empty. */
void sw_linear_layers_free(sw_linear_layers *layers);

/* The layer whose weight has this name, or NULL. */
const sw_linear_layer *sw_linear_layer_of(const sw_linear_layers *layers, const char *weight);

/* The length of a parameter's name without its last dot and what follows that. */
static inline int sw_module_length(const char *parameter)
{
    return (int)(strrchr(parameter, '.') - parameter);
}

/* The adapters that a model trains. A zeroed one has none. */
typedef struct sw_lora {
    int64_t rank;
    sw_linear_layers layers; /* those with an adapter */
    json_t *whole;  /* the model's parameters that are saved with the adapters, and whether each one trains */
    json_t *config; /* adapter_config.json, but for what follows from `whole` */
} sw_lora;

/* Chooses among a model's `layers`, leaving out those whose weights train whole. Free the result whatever the
 * status. */
sw_status sw_lora_choose(sw_lora *lora, const sw_linear_layers *layers, const sw_lora_options *options);
void sw_lora_free(sw_lora *lora);

int64_t sw_lora_n_parameters(const sw_lora *lora);

/* Whether one of the model's own parameters, or a layer's weight, trains beside the adapters. */
bool sw_lora_trains(const sw_lora *lora, const char *parameter);
bool sw_lora_trains_layer(const sw_lora *lora, const sw_linear_layer *layer);

/* One of an adapter's two parameters. */
typedef struct sw_lora_matrix {
    char name[SW_NAME_BYTES];
    sw_shape shape;
} sw_lora_matrix;

sw_lora_matrix sw_lora_matrix_of(const sw_linear_layer *layer, bool is_b);

/* A and B of each layer in turn. */
static inline sw_lora_matrix sw_lora_matrix_at(const sw_lora *lora, size_t index)
{
    return sw_lora_matrix_of(&lora->layers.at[index / 2], index % 2);
}

/* Fails unless the graph has every adapter. */
sw_status sw_lora_check_graph(const sw_lora *lora, const sw_graph *graph);

/* ---- Merging ---- */

/* What an adapter adds to its weight, as the product left [rows, rank] right [rank, columns]. */
typedef struct sw_lora_update {
    int64_t rank, columns;
    float *left, *right;
    float *row; /* [columns], to work in */
} sw_lora_update;

/* Collective, unless the source has no context. Gives rank 0 the layer's update. If `layer` is NULL, the
 * update has a rank of 0. Free it whatever the status. */
sw_status sw_lora_update_read(sw_lora_update *update, const sw_linear_layer *layer,
                              const sw_weights_source *source);
void sw_lora_update_free(sw_lora_update *update);

/* Adds it to the elements [first, first + count) of the weight, which `weights` holds. */
void sw_lora_update_apply(const sw_lora_update *update, int64_t first, int64_t count, float *weights);

/* ---- PEFT's names ---- */

#define SW_PEFT_PREFIX "base_model.model." /* starts the name of every tensor */
#define SW_PEFT_WRAPPED "base_layer."      /* comes before the weight and the bias of an adapted layer */

#endif
