#include "models/net.h"

#include <shardweave/packing.h>

#include "base/error.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

/* ---- The frame ---- */

sw_value *sw_net_begin(sw_net *net)
{
    sw_shape shape = SW_SHAPE(net->cache || net->options.packed ? 1 : net->options.seq_len);
    if (net->options.packed)
        sw_graph_pack(net->graph, net->options.seq_len);
    sw_unit(net->graph, "embed");
    net->ids = sw_input(net->graph, "ids", SW_I32, shape);
    if (net->cache)
        net->positions = sw_input(net->graph, "positions", SW_I32, shape);
    else
        net->targets = sw_input(net->graph, "targets", SW_I32, shape);
    return net->ids;
}

void sw_net_enter_block(sw_net *net, const char *prefix, int64_t layer)
{
    char unit[32];
    snprintf(unit, sizeof unit, "block.%" PRId64, layer);
    sw_unit(net->graph, unit);
    snprintf(net->scope, sizeof net->scope, "%s%" PRId64 ".", prefix, layer);
}

void sw_net_enter_head(sw_net *net, const char *prefix)
{
    sw_unit(net->graph, "head");
    snprintf(net->scope, sizeof net->scope, "%s", prefix);
}

sw_status sw_net_end(sw_net *net, sw_value *x, sw_value *head)
{
    sw_value *logits = sw_linear(net->graph, x, head, NULL);
    if (net->out_of_memory)
        return sw_fail_memory("the model's layers");
    if (!net->cache)
        return sw_graph_set_loss(net->graph, sw_cross_entropy(net->graph, logits, net->targets));
    sw_output(net->graph, logits);
    return sw_graph_status(net->graph);
}

double sw_net_dropout_rate(const sw_net *net, double rate)
{
    return net->cache ? 0 : net->options.set_dropout ? net->options.dropout : rate;
}

/* ---- Linear layers ---- */

static int64_t width_of(const sw_value *x)
{
    sw_shape shape = sw_value_shape(x);
    return shape.n_dims ? shape.dims[shape.n_dims - 1] : 0;
}

sw_value *sw_net_parameter(sw_net *net, const char *module, const char *role, sw_shape shape, sw_init init)
{
    char name[SW_NAME_BYTES];
    snprintf(name, sizeof name, "%s%s.%s", net->scope, module, role);
    return sw_parameter(net->graph, name, shape, init);
}

/* Decoding is not divided: its cache holds all heads. */
static void divide(sw_net *net, sw_value *parameter, int axis, sw_layer_split split)
{
    if (parameter && !net->cache)
        sw_split(net->graph, parameter, axis,
                 &(sw_split_options){sizeof(sw_split_options), split.groups, split.sections});
}

sw_value *sw_net_vocabulary(sw_net *net, const char *name, sw_shape shape, sw_init init)
{
    sw_value *table = sw_parameter(net->graph, name, shape, init);
    divide(net, table, 0, (sw_layer_split){0});
    return table;
}

/* x A' B' alpha / rank, initialised as PEFT does: it starts as zeros. */
static sw_value *adapter(sw_net *net, const char *module, sw_value *x, sw_linear_options layer,
                         const sw_linear_layer *adapted)
{
    int64_t rank = adapted->rank, in = width_of(x);
    double bound = 1 / sqrt((double)in);
    sw_value *a =
        sw_net_parameter(net, module, SW_LORA_A, SW_SHAPE(rank, in), sw_init_uniform(-bound, bound));
    sw_value *b =
        sw_net_parameter(net, module, SW_LORA_B, SW_SHAPE(layer.out_features, rank), sw_init_constant(0));
    bool by_inputs = layer.split.by == SW_BY_INPUTS;
    divide(net, by_inputs ? a : b, by_inputs, layer.split);
    x = sw_scale(net->graph, sw_linear(net->graph, x, a, NULL), adapted->scale);
    return sw_linear(net->graph, x, b, NULL);
}

sw_value *sw_net_linear(sw_net *net, const char *module, sw_value *x, sw_linear_options options)
{
    int64_t in = width_of(x), out = options.out_features;
    sw_linear_layer layer = {.in = in, .out = out, .transposed = options.transposed};
    snprintf(layer.name, sizeof layer.name, "%s%s", net->scope, module);
    if (net->survey && !sw_linear_layers_add(net->survey, &layer))
        net->out_of_memory = true;

    sw_shape shape = options.transposed ? SW_SHAPE(in, out) : SW_SHAPE(out, in);
    sw_value *weight = sw_net_parameter(net, module, "weight", shape, sw_init_normal(0, options.deviation));
    sw_value *bias =
        options.bias ? sw_net_parameter(net, module, "bias", SW_SHAPE(out), sw_init_constant(0)) : NULL;
    bool by_inputs = options.split.by == SW_BY_INPUTS;
    divide(net, weight, by_inputs != options.transposed, options.split);
    if (!by_inputs)
        divide(net, bias, 0, options.split);
    sw_value *y = (options.transposed ? sw_linear_transposed : sw_linear)(net->graph, x, weight, bias);
    const sw_linear_layer *adapted =
        weight && net->lora ? sw_linear_layer_of(&net->lora->layers, sw_value_name(weight)) : NULL;
    if (adapted)
        y = sw_add(net->graph, y, adapter(net, module, x, options, adapted));
    return y;
}

/* ---- Positions and attention ---- */

sw_value *sw_net_positions(sw_net *net)
{
    return net->cache ? net->positions : sw_positions(net->graph, net->ids);
}

sw_value *sw_net_rope(sw_net *net, sw_value *x, const sw_rope_options *options)
{
    return net->cache ? sw_rope_at(net->graph, x, net->positions, options) : sw_rope(net->graph, x, options);
}

sw_value *sw_net_attention(sw_net *net, sw_value *q, sw_value *k, sw_value *v,
                           const sw_attention_options *options)
{
    if (!net->cache)
        return sw_attention(net->graph, q, k, v, NULL, options);
    return sw_cached_attention(net->graph, net->cache, q, k, v, net->positions, options);
}

sw_value *sw_net_packed_attention(sw_net *net, sw_value *qkv, const sw_attention_options *options)
{
    if (!net->cache)
        return sw_packed_attention(net->graph, qkv, options);
    int64_t width = width_of(qkv), head_dim = width / (options->heads + 2 * options->kv_heads);
    int64_t first_key = options->heads * head_dim, first_value = first_key + options->kv_heads * head_dim;
    sw_value *q = sw_slice(net->graph, qkv, -1, 0, first_key);
    sw_value *k = sw_slice(net->graph, qkv, -1, first_key, first_value);
    sw_value *v = sw_slice(net->graph, qkv, -1, first_value, width);
    return sw_net_attention(net, q, k, v, options);
}

/* ---- Embedding ---- */

sw_value *sw_net_embedding(sw_net *net, sw_value *table, sw_value *ids, int64_t padding_id)
{
    sw_value *rows = sw_embedding(net->graph, table, ids);
    if (padding_id < 0 || net->cache)
        return rows;
    return sw_stop_gradient_at(net->graph, rows, ids, padding_id);
}
