/* A language model while it is being declared, and the layers that all families share.
 *
 * A family describes its network once. What that is for shows in these functions alone: they add LoRA's
 * adapters, and in decoding they give a sample one token, at a position of its own, with a cache behind it.
 */
#ifndef SW_MODELS_NET_H
#define SW_MODELS_NET_H

#include <shardweave/ops.h>

#include "models/kv_cache.h"
#include "models/lora.h"

typedef struct sw_net {
    sw_graph *graph;
    sw_declare_options options;
    const sw_lora *lora;      /* NULL for no adapters */
    sw_kv_cache *cache;       /* NULL unless decoding */
    sw_linear_layers *survey; /* if set, it collects the linear layers */

    sw_value *ids, *targets, *positions;
    char scope[48]; /* what the names of the parameters being declared start with */
    bool out_of_memory;
} sw_net;

/* Enters the unit "embed" and declares the inputs. Returns the ids. */
sw_value *sw_net_begin(sw_net *net);

/* Enter a unit and set the scope: to `prefix` with the layer's number, and to `prefix` alone. */
void sw_net_enter_block(sw_net *net, const char *prefix, int64_t layer);
void sw_net_enter_head(sw_net *net, const char *prefix);

/* Multiplies x by `head` [V, C], and makes of the logits the loss or, in decoding, the output. */
sw_status sw_net_end(sw_net *net, sw_value *x, sw_value *head);

/* The parameter SCOPE MODULE.ROLE. */
sw_value *sw_net_parameter(sw_net *net, const char *module, const char *role, sw_shape shape, sw_init init);

/* How tensor parallelism divides a linear layer: by its outputs or its inputs, in groups as sw_split() has
 * them. */
typedef struct sw_layer_split {
    enum { SW_BY_OUTPUTS, SW_BY_INPUTS } by;
    int64_t groups, sections;
} sw_layer_split;

typedef struct sw_linear_options {
    int64_t out_features;
    double deviation; /* of the initial weights; the bias starts at zero */
    sw_layer_split split;
    bool bias;
    bool transposed; /* the weight is stored as [in, out] */
} sw_linear_options;

/* A parameter [V, C] that tensor parallelism divides by the vocabulary. */
sw_value *sw_net_vocabulary(sw_net *net, const char *name, sw_shape shape, sw_init init);

/* A linear layer with the parameters MODULE.weight and MODULE.bias, and its adapter if it has one. */
sw_value *sw_net_linear(sw_net *net, const char *module, sw_value *x, sw_linear_options options);

/* The dropout rate to use where the config gives `rate`. */
double sw_net_dropout_rate(const sw_net *net, double rate);

/* Each token's position, as SW_I32. */
sw_value *sw_net_positions(sw_net *net);
sw_value *sw_net_rope(sw_net *net, sw_value *x, const sw_rope_options *options);

/* Causal self-attention, with `scale` and `kv_heads` given. */
sw_value *sw_net_attention(sw_net *net, sw_value *q, sw_value *k, sw_value *v,
                           const sw_attention_options *options);
sw_value *sw_net_packed_attention(sw_net *net, sw_value *qkv, const sw_attention_options *options);

/* Rows of `table`. As with torch.nn.Embedding's padding_idx, the look-ups of `padding_id` give it no
 * gradient; -1 is none. */
sw_value *sw_net_embedding(sw_net *net, sw_value *table, sw_value *ids, int64_t padding_id);

#endif
