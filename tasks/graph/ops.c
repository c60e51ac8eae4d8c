/* The public spellings of the built-in operations. */
#include <shardweave/ops.h>

#include "codelets/ops/ops.h"
#include "tasks/graph/graph.h"

#include <math.h>
#include <stdlib.h>

#define INPUTS(...) ((sw_value *const[]){__VA_ARGS__})
#define ATTRIBUTES(type, ...) &(type){__VA_ARGS__}, sizeof(type)
#define NO_ATTRIBUTES NULL, 0

static sw_value *refuse(sw_graph *graph, sw_status status)
{
    sw_graph_keep(graph, status);
    return NULL;
}

/* ---- Products ---- */

sw_value *sw_linear(sw_graph *graph, sw_value *x, sw_value *weight, sw_value *bias)
{
    return sw_graph_apply(graph, &sw_linear_op, INPUTS(x, weight, bias),
                          ATTRIBUTES(sw_linear_attributes, false));
}

sw_value *sw_linear_transposed(sw_graph *graph, sw_value *x, sw_value *weight, sw_value *bias)
{
    return sw_graph_apply(graph, &sw_linear_op, INPUTS(x, weight, bias),
                          ATTRIBUTES(sw_linear_attributes, true));
}

static sw_value *dense_parameter(sw_graph *graph, const char *layer, const char *part, sw_shape shape,
                                 double bound)
{
    char *name = NULL;
    if (asprintf(&name, "%s.%s", layer, part) < 0)
        return refuse(graph, sw_fail_memory("a parameter's name"));
    sw_value *parameter = sw_parameter(graph, name, shape, sw_init_uniform(-bound, bound));
    free(name);
    return parameter;
}

sw_value *sw_dense(sw_graph *graph, const char *name, sw_value *x, int64_t out_features)
{
    if (!name || !*name)
        return refuse(graph, sw_fail(SW_ERR_ARGUMENT, "a dense layer needs a name"));
    int64_t in_features = sw_shape_columns(sw_value_shape(x));
    double bound = 1 / sqrt((double)sw_max(in_features, 1));
    sw_value *weight = dense_parameter(graph, name, "weight", SW_SHAPE(out_features, in_features), bound);
    sw_value *bias = dense_parameter(graph, name, "bias", SW_SHAPE(out_features), bound);
    return sw_graph_rename(graph, sw_linear(graph, x, weight, bias), name);
}

/* Then the rows of all samples make one tall product, and the matrix's gradient goes straight to its shards.
 */
static bool is_linear(const sw_value *a, const sw_value *b, bool transpose_a, bool transpose_b)
{
    sw_shape rows = sw_value_shape(a), matrix = sw_value_shape(b);
    return !transpose_a && rows.n_dims >= 2 && matrix.n_dims == 2 && !b->signature.batched &&
           sw_shape_columns(rows) == matrix.dims[transpose_b];
}

sw_value *sw_matmul(sw_graph *graph, sw_value *a, sw_value *b, unsigned transpose)
{
    if (transpose > (SW_TRANSPOSE_A | SW_TRANSPOSE_B))
        return refuse(
            graph, sw_fail(SW_ERR_ARGUMENT,
                           "sw_matmul: transpose is %u, but takes SW_TRANSPOSE_A, SW_TRANSPOSE_B, both or 0",
                           transpose));
    bool transpose_a = transpose & SW_TRANSPOSE_A, transpose_b = transpose & SW_TRANSPOSE_B;
    if (is_linear(a, b, transpose_a, transpose_b))
        return (transpose_b ? sw_linear : sw_linear_transposed)(graph, a, b, NULL);
    return sw_graph_apply(graph, &sw_matmul_op, INPUTS(a, b),
                          ATTRIBUTES(sw_matmul_attributes, {transpose_a, transpose_b}));
}

/* ---- Element-wise ---- */

sw_value *sw_add(sw_graph *graph, sw_value *a, sw_value *b)
{
    return sw_graph_apply(graph, &sw_binary_ops[SW_PLUS], INPUTS(a, b), NO_ATTRIBUTES);
}

sw_value *sw_subtract(sw_graph *graph, sw_value *a, sw_value *b)
{
    return sw_graph_apply(graph, &sw_binary_ops[SW_MINUS], INPUTS(a, b), NO_ATTRIBUTES);
}

sw_value *sw_multiply(sw_graph *graph, sw_value *a, sw_value *b)
{
    return sw_graph_apply(graph, &sw_binary_ops[SW_TIMES], INPUTS(a, b), NO_ATTRIBUTES);
}

sw_value *sw_divide(sw_graph *graph, sw_value *a, sw_value *b)
{
    return sw_graph_apply(graph, &sw_binary_ops[SW_OVER], INPUTS(a, b), NO_ATTRIBUTES);
}

static sw_value *unary(sw_graph *graph, sw_value *x, sw_unary function)
{
    return sw_graph_apply(graph, &sw_unary_ops[function.kind], INPUTS(x), &function, sizeof function);
}

sw_value *sw_scale(sw_graph *graph, sw_value *x, double factor)
{
    return unary(graph, x, (sw_unary){.kind = SW_AFFINE, .slope = (float)factor});
}

sw_value *sw_add_constant(sw_graph *graph, sw_value *x, double constant)
{
    return unary(graph, x, (sw_unary){.kind = SW_AFFINE, .slope = 1, .offset = (float)constant});
}

sw_value *sw_exp(sw_graph *graph, sw_value *x)
{
    return unary(graph, x, (sw_unary){.kind = SW_EXP});
}

sw_value *sw_log(sw_graph *graph, sw_value *x)
{
    return unary(graph, x, (sw_unary){.kind = SW_LOG});
}

sw_value *sw_sqrt(sw_graph *graph, sw_value *x)
{
    return unary(graph, x, (sw_unary){.kind = SW_SQRT});
}

sw_value *sw_relu(sw_graph *graph, sw_value *x)
{
    return unary(graph, x, (sw_unary){.kind = SW_RELU});
}

sw_value *sw_leaky_relu(sw_graph *graph, sw_value *x, double negative_slope)
{
    return unary(graph, x, (sw_unary){.kind = SW_LEAKY_RELU, .slope = (float)negative_slope});
}

sw_value *sw_sigmoid(sw_graph *graph, sw_value *x)
{
    return unary(graph, x, (sw_unary){.kind = SW_SIGMOID});
}

sw_value *sw_tanh(sw_graph *graph, sw_value *x)
{
    return unary(graph, x, (sw_unary){.kind = SW_TANH});
}

sw_value *sw_silu(sw_graph *graph, sw_value *x)
{
    return unary(graph, x, (sw_unary){.kind = SW_SILU});
}

sw_value *sw_gelu(sw_graph *graph, sw_value *x)
{
    return sw_graph_apply(graph, &sw_gelu_op, INPUTS(x), ATTRIBUTES(sw_gelu_attributes, .tanh = false));
}

sw_value *sw_gelu_tanh(sw_graph *graph, sw_value *x)
{
    return sw_graph_apply(graph, &sw_gelu_op, INPUTS(x), ATTRIBUTES(sw_gelu_attributes, .tanh = true));
}

sw_value *sw_swiglu(sw_graph *graph, sw_value *gate, sw_value *up)
{
    return sw_graph_apply(graph, &sw_binary_ops[SW_SWIGLU], INPUTS(gate, up), NO_ATTRIBUTES);
}

sw_value *sw_dropout(sw_graph *graph, sw_value *x, double rate)
{
    return sw_graph_apply(graph, &sw_dropout_op, INPUTS(x), ATTRIBUTES(sw_dropout_attributes, rate));
}

sw_value *sw_stop_gradient(sw_graph *graph, sw_value *x)
{
    return sw_graph_apply(graph, &sw_stop_gradient_op, INPUTS(x), NO_ATTRIBUTES);
}

/* ---- Along an axis ---- */

sw_value *sw_layer_norm(sw_graph *graph, sw_value *x, sw_value *gain, sw_value *bias, double epsilon)
{
    return sw_graph_apply(graph, &sw_layer_norm_op, INPUTS(x, gain, bias),
                          ATTRIBUTES(sw_norm_attributes, epsilon));
}

sw_value *sw_rms_norm(sw_graph *graph, sw_value *x, sw_value *gain, double epsilon)
{
    return sw_graph_apply(graph, &sw_rms_norm_op, INPUTS(x, gain), ATTRIBUTES(sw_norm_attributes, epsilon));
}

sw_value *sw_softmax(sw_graph *graph, sw_value *x)
{
    return sw_graph_apply(graph, &sw_softmax_op, INPUTS(x), NO_ATTRIBUTES);
}

sw_value *sw_log_softmax(sw_graph *graph, sw_value *x)
{
    return sw_graph_apply(graph, &sw_log_softmax_op, INPUTS(x), NO_ATTRIBUTES);
}

sw_value *sw_sum(sw_graph *graph, sw_value *x, int axis)
{
    return sw_graph_apply(graph, &sw_sum_op, INPUTS(x), ATTRIBUTES(sw_axis_attributes, .axis = axis));
}

sw_value *sw_mean(sw_graph *graph, sw_value *x, int axis)
{
    sw_value *sum = sw_sum(graph, x, axis);
    if (!sum)
        return NULL;
    sw_shape shape = sw_value_shape(x);
    int64_t count = shape.dims[axis < 0 ? axis + shape.n_dims : axis];
    if (count == 0)
        return refuse(graph, sw_fail(SW_ERR_SHAPE,
                                     "sw_mean: '%s' has shape %s, with nothing to average along axis %d",
                                     sw_value_name(x), sw_shape_show(shape).text, axis));
    return sw_scale(graph, sum, 1 / (double)count);
}

/* ---- Rearranging ---- */

sw_value *sw_reshape(sw_graph *graph, sw_value *x, sw_shape shape)
{
    return sw_graph_apply(graph, &sw_reshape_op, INPUTS(x), &shape, sizeof shape);
}

sw_value *sw_transpose(sw_graph *graph, sw_value *x, int axis, int other_axis)
{
    return sw_graph_apply(graph, &sw_transpose_op, INPUTS(x),
                          ATTRIBUTES(sw_axis_attributes, .axis = axis, .other_axis = other_axis));
}

sw_value *sw_slice(sw_graph *graph, sw_value *x, int axis, int64_t begin, int64_t end)
{
    return sw_graph_apply(graph, &sw_slice_op, INPUTS(x),
                          ATTRIBUTES(sw_axis_attributes, .axis = axis, .range = {begin, end}));
}

/* More values than a node takes make a tree of nodes. */
sw_value *sw_concat(sw_graph *graph, sw_value *const *values, size_t n_values, int axis)
{
    if (!values || n_values == 0)
        return refuse(graph, sw_fail(SW_ERR_ARGUMENT, "sw_concat needs at least one value"));
    for (size_t i = 0; i < n_values; i++)
        if (!values[i])
            return refuse(graph, sw_fail(SW_ERR_ARGUMENT, "sw_concat: value %zu is NULL", i));
    sw_value *parts[SW_CONCAT_INPUTS] = {0};
    for (int i = 0; i < SW_CONCAT_INPUTS && (size_t)i < n_values; i++) {
        sw_range run = sw_part((int64_t)n_values, SW_CONCAT_INPUTS, i);
        parts[i] = sw_length(run) == 1 ? values[run.begin]
                                       : sw_concat(graph, values + run.begin, (size_t)sw_length(run), axis);
    }
    return sw_graph_apply(graph, &sw_concat_op, parts, ATTRIBUTES(sw_axis_attributes, .axis = axis));
}

sw_value *sw_expand_batch(sw_graph *graph, sw_value *x)
{
    if (x && x->signature.batched)
        return sw_reshape(graph, x, sw_value_shape(x));
    return sw_graph_apply(graph, &sw_expand_batch_op, INPUTS(x), NO_ATTRIBUTES);
}

/* ---- Indexing ---- */

sw_value *sw_embedding(sw_graph *graph, sw_value *table, sw_value *ids)
{
    return sw_graph_apply(graph, &sw_embedding_op, INPUTS(table, ids), NO_ATTRIBUTES);
}

sw_value *sw_stop_gradient_at(sw_graph *graph, sw_value *x, sw_value *ids, int64_t id)
{
    return sw_graph_apply(graph, &sw_padding_op, INPUTS(x, ids), ATTRIBUTES(int64_t, id));
}

sw_value *sw_gather(sw_graph *graph, sw_value *x, sw_value *indices, int axis)
{
    return sw_graph_apply(graph, &sw_gather_op, INPUTS(x, indices),
                          ATTRIBUTES(sw_axis_attributes, .axis = axis));
}

sw_value *sw_positions(sw_graph *graph, sw_value *like)
{
    return sw_graph_apply(graph, &sw_positions_op, INPUTS(like), NO_ATTRIBUTES);
}

/* ---- Attention ---- */

static sw_value *attend(sw_graph *graph, const sw_op *op, sw_value *const *inputs,
                        const sw_attention_options *options)
{
    sw_attention_options given;
    if (!sw_graph_keep(graph, sw_struct_import(&given, sizeof given, options, "sw_attention_options")))
        return NULL;
    return sw_graph_apply(graph, op, inputs,
                          ATTRIBUTES(sw_attention_attributes, .heads = given.heads,
                                     .kv_heads = given.kv_heads, .window = given.window, .scale = given.scale,
                                     .dropout = given.dropout, .causal = given.causal));
}

sw_value *sw_attention(sw_graph *graph, sw_value *q, sw_value *k, sw_value *v, sw_value *key_mask,
                       const sw_attention_options *options)
{
    sw_value *inputs[] = {q, k, v, key_mask};
    bool batched = false;
    for (size_t i = 0; i < SW_COUNT(inputs); i++)
        batched |= inputs[i] && inputs[i]->signature.batched;
    for (size_t i = 0; batched && i < SW_COUNT(inputs); i++)
        if (inputs[i] && !inputs[i]->signature.batched)
            inputs[i] = sw_expand_batch(graph, inputs[i]);
    return attend(graph, &sw_attention_op, inputs, options);
}

sw_value *sw_packed_attention(sw_graph *graph, sw_value *qkv, const sw_attention_options *options)
{
    return attend(graph, &sw_packed_attention_op, INPUTS(qkv), options);
}

sw_value *sw_rope_at(sw_graph *graph, sw_value *x, sw_value *positions, const sw_rope_options *options)
{
    sw_rope_options given;
    if (!sw_graph_keep(graph, sw_struct_import(&given, sizeof given, options, "sw_rope_options")))
        return NULL;
    return sw_graph_apply(graph, &sw_rope_op, INPUTS(x, positions), &given, sizeof given);
}

sw_value *sw_rope(sw_graph *graph, sw_value *x, const sw_rope_options *options)
{
    return sw_rope_at(graph, x, NULL, options);
}

/* ---- Terms of a loss ---- */

sw_value *sw_cross_entropy(sw_graph *graph, sw_value *logits, sw_value *targets)
{
    return sw_graph_apply(graph, &sw_cross_entropy_op, INPUTS(logits, targets), NO_ATTRIBUTES);
}

sw_value *sw_binary_cross_entropy(sw_graph *graph, sw_value *logits, sw_value *targets)
{
    return sw_graph_apply(graph, &sw_binary_ops[SW_LOGISTIC_LOSS], INPUTS(logits, targets), NO_ATTRIBUTES);
}

sw_value *sw_squared_error(sw_graph *graph, sw_value *x, sw_value *targets)
{
    return sw_graph_apply(graph, &sw_binary_ops[SW_SQUARED_ERROR], INPUTS(x, targets), NO_ATTRIBUTES);
}
