/* LoRA: which linear layers have adapters, how an adapter merges into its weight, and PEFT's files. */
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
} sw_linear_layer;

typedef SW_LIST(sw_linear_layer) sw_linear_layers;

/* A zeroed one has no adapters. */
typedef struct sw_lora {
    int64_t rank;
    double alpha;
    sw_linear_layers layers; /* those with an adapter */
    json_t *targets;         /* an array of the names that chose them */
    json_t *base_model;      /* a string; NULL where the name is not UTF-8 */
} sw_lora;

/* Chooses among a model's `layers`. Free the result whatever the status. */
sw_status sw_lora_choose(sw_lora *lora, const sw_linear_layers *layers, const sw_lora_options *options);
void sw_lora_free(sw_lora *lora);

double sw_lora_scale(const sw_lora *lora);
int64_t sw_lora_n_parameters(const sw_lora *lora);

/* The adapted layer whose weight has this name, or NULL. */
const sw_linear_layer *sw_lora_find(const sw_lora *lora, const char *weight);

/* One of an adapter's two parameters. */
typedef struct sw_lora_matrix {
    char name[SW_NAME_BYTES];
    sw_shape shape;
} sw_lora_matrix;

sw_lora_matrix sw_lora_matrix_of(const sw_lora *lora, const sw_linear_layer *layer, bool is_b);

/* A and B of each layer in turn. */
static inline sw_lora_matrix sw_lora_matrix_at(const sw_lora *lora, size_t index)
{
    return sw_lora_matrix_of(lora, &lora->layers.at[index / 2], index % 2);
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

/* Collective. Gives rank 0 the update of the parameter of this name, with a rank of 0 if it has none. Free it
 * whatever the status. */
sw_status sw_lora_update_read(sw_lora_update *update, const sw_lora *lora, const char *parameter,
                              const sw_weights_source *source);
void sw_lora_update_free(sw_lora_update *update);

/* Adds it to the elements [first, first + count) of the weight, which `weights` holds. */
void sw_lora_update_apply(const sw_lora_update *update, int64_t first, int64_t count, float *weights);

/* ---- PEFT's files ---- */

#define SW_ADAPTER_FOLDER "adapter"
#define SW_ADAPTER_FILE "adapter_model.safetensors"

/* Collective. Writes the adapters, in fp32, into SW_ADAPTER_FOLDER in rank 0's `folder`. */
sw_status sw_lora_save(const sw_lora *lora, const sw_weights_source *source, const char *folder);

#endif
