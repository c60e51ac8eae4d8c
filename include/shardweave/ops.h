/* Operations. Each adds a node to the graph and returns its result; derivatives are derived from the graph.
 *
 * Shapes in the comments leave out the batch, and "..." stands for any leading axes. The batch is not an axis
 * either: axis 0 is a sample's first, and -1 its last. A result is batched if any operand is, and an operand
 * that is not batched serves every sample. Operands are floats unless a comment says otherwise. */
#ifndef SHARDWEAVE_OPS_H
#define SHARDWEAVE_OPS_H

#include <shardweave/graph.h>

SW_BEGIN_DECLS

/* ---- Products ---- */

/* x [..., I] times the transpose of `weight` [O, I], plus `bias` [O] unless that is NULL. Gives [..., O].
 * The weight and the bias are not batched. */
SW_API sw_value *sw_linear(sw_graph *graph, sw_value *x, sw_value *weight, sw_value *bias);

/* The same for a weight stored as [I, O], as GPT-2's are. */
SW_API sw_value *sw_linear_transposed(sw_graph *graph, sw_value *x, sw_value *weight, sw_value *bias);

/* sw_linear() with new parameters NAME.weight and NAME.bias, which start uniform in +-1 / sqrt(I), as those
 * of torch.nn.Linear do. */
SW_API sw_value *sw_dense(sw_graph *graph, const char *name, sw_value *x, int64_t out_features);

enum { SW_TRANSPOSE_A = 1, SW_TRANSPOSE_B = 2 };

/* a [..., M, K] times b [..., K, N]. Gives [..., M, N], with the leading axes broadcast. `transpose` is 0, or
 * the operands whose last two axes are stored the other way round. */
SW_API sw_value *sw_matmul(sw_graph *graph, sw_value *a, sw_value *b, unsigned transpose);

/* ---- Element-wise ---- */

/* These broadcast as NumPy does: shapes are aligned at their last axes, and a size of 1 stretches. */
SW_API sw_value *sw_add(sw_graph *graph, sw_value *a, sw_value *b);
SW_API sw_value *sw_subtract(sw_graph *graph, sw_value *a, sw_value *b);
SW_API sw_value *sw_multiply(sw_graph *graph, sw_value *a, sw_value *b);
SW_API sw_value *sw_divide(sw_graph *graph, sw_value *a, sw_value *b);

SW_API sw_value *sw_scale(sw_graph *graph, sw_value *x, double factor);
SW_API sw_value *sw_add_constant(sw_graph *graph, sw_value *x, double constant);

SW_API sw_value *sw_exp(sw_graph *graph, sw_value *x);
SW_API sw_value *sw_log(sw_graph *graph, sw_value *x);
SW_API sw_value *sw_sqrt(sw_graph *graph, sw_value *x);

SW_API sw_value *sw_relu(sw_graph *graph, sw_value *x);
SW_API sw_value *sw_leaky_relu(sw_graph *graph, sw_value *x, double negative_slope);
SW_API sw_value *sw_sigmoid(sw_graph *graph, sw_value *x);
SW_API sw_value *sw_tanh(sw_graph *graph, sw_value *x);
SW_API sw_value *sw_silu(sw_graph *graph, sw_value *x);

/* GELU: exact, and by the tanh approximation that GPT-2 uses. */
SW_API sw_value *sw_gelu(sw_graph *graph, sw_value *x);
SW_API sw_value *sw_gelu_tanh(sw_graph *graph, sw_value *x);

/* silu(gate) * up, for two values of one shape, in one pass. */
SW_API sw_value *sw_swiglu(sw_graph *graph, sw_value *gate, sw_value *up);

/* In training, zeroes each element with probability `rate` and divides the others by 1 - rate. The mask
 * depends on the seed, the step and the element's place in the job's batch. */
SW_API sw_value *sw_dropout(sw_graph *graph, sw_value *x, double rate);

/* x, as a constant to the backward pass. */
SW_API sw_value *sw_stop_gradient(sw_graph *graph, sw_value *x);

/* ---- Along an axis ---- */

/* Normalises the last axis of x [..., C], scales by `gain` [C], and adds `bias` [C] unless that is NULL. */
SW_API sw_value *sw_layer_norm(sw_graph *graph, sw_value *x, sw_value *gain, sw_value *bias, double epsilon);

/* x [..., C] / sqrt(the mean of its squares over the last axis + epsilon) * `gain` [C]. */
SW_API sw_value *sw_rms_norm(sw_graph *graph, sw_value *x, sw_value *gain, double epsilon);

/* Over the last axis. */
SW_API sw_value *sw_softmax(sw_graph *graph, sw_value *x);
SW_API sw_value *sw_log_softmax(sw_graph *graph, sw_value *x);

/* The result lacks the axis. */
SW_API sw_value *sw_sum(sw_graph *graph, sw_value *x, int axis);
SW_API sw_value *sw_mean(sw_graph *graph, sw_value *x, int axis);

/* ---- Rearranging ----
 * The first three take SW_I32 values too. Where their result serves as indices, all of the input that it
 * comes from must be in range, also the part that a slice leaves out. */

/* The same elements in the same order. One size may be -1, which stands for whatever remains. */
SW_API sw_value *sw_reshape(sw_graph *graph, sw_value *x, sw_shape shape);

/* Swaps two axes. */
SW_API sw_value *sw_transpose(sw_graph *graph, sw_value *x, int axis, int other_axis);

/* The part [begin, end) of an axis. */
SW_API sw_value *sw_slice(sw_graph *graph, sw_value *x, int axis, int64_t begin, int64_t end);

/* Values end to end along an axis; they agree in all others. */
SW_API sw_value *sw_concat(sw_graph *graph, sw_value *const *values, size_t n_values, int axis);

/* x as a batched value, the same in every sample. */
SW_API sw_value *sw_expand_batch(sw_graph *graph, sw_value *x);

/* ---- Indexing ---- */

/* Rows of a parameter `table` [V, C] at `ids` [...], which are SW_I32 in [0, V). Gives [..., C]. */
SW_API sw_value *sw_embedding(sw_graph *graph, sw_value *table, sw_value *ids);

/* Elements of x along an axis, as torch.take_along_dim: for axis 1, result[i][j] = x[i][indices[i][j]]. The
 * indices are SW_I32 and have as many axes as x; on the other axes the two broadcast. */
SW_API sw_value *sw_gather(sw_graph *graph, sw_value *x, sw_value *indices, int axis);

/* The SW_I32 value [T] that counts 0, 1, ... along the first axis of `like` [T, ...], in every sample. */
SW_API sw_value *sw_positions(sw_graph *graph, sw_value *like);

/* ---- Attention ---- */

typedef struct sw_attention_options {
    size_t size;
    int64_t heads;    /* H */
    bool causal;      /* query t sees the keys up to t only */
    double scale;     /* of the scores; by default 1 / sqrt(D) */
    double dropout;   /* rate, on the attention weights */
    int64_t kv_heads; /* G, which divides H: the heads that keys and values have; H by default */
    int64_t window;   /* with `causal`: a query sees the last so many of its keys; by default all */
} sw_attention_options;

/* Attention of the queries q [T, H D] to the keys k and values v [S, G D]. Gives [T, H D]. The T x S scores
 * are never stored. `key_mask` is NULL, or SW_I32 [S] with 0 for padding. A query that sees no key gives
 * zeros. */
SW_API sw_value *sw_attention(sw_graph *graph, sw_value *q, sw_value *k, sw_value *v, sw_value *key_mask,
                              const sw_attention_options *options);

/* Self-attention on `qkv` [T, (H + 2 G) D], whose rows hold all queries, then all keys, then all values. */
SW_API sw_value *sw_packed_attention(sw_graph *graph, sw_value *qkv, const sw_attention_options *options);

typedef struct sw_rope_options {
    size_t size;
    int64_t head_dim; /* D, which is even */
    double theta;     /* pair i has the frequency theta^(-2 i / D); 10000 by default */
    double factor;    /* that divides the frequencies; 1 by default */

    /* Llama 3's scaling, if these are set: `factor` applies in full to pairs that turn fewer than low_turns
     * times in original_length positions, and fades out towards high_turns. */
    int64_t original_length;
    double low_turns, high_turns; /* Hugging Face's low_freq_factor and high_freq_factor */

    /* YaRN's scaling, if these are set: `factor` fades in from pair ramp_begin to pair ramp_end. */
    double ramp_begin, ramp_end;
} sw_rope_options;

/* Rotary position embedding of x [T, H D]: in row t, elements i and i + D / 2 of each head are turned through
 * t times the frequency of pair i. */
SW_API sw_value *sw_rope(sw_graph *graph, sw_value *x, const sw_rope_options *options);

/* The same with positions[t] in the place of t. x is batched, and so is `positions`, which is SW_I32 [T]. */
SW_API sw_value *sw_rope_at(sw_graph *graph, sw_value *x, sw_value *positions,
                            const sw_rope_options *options);

/* ---- Losses by element, for sw_graph_set_loss() and sw_graph_add_loss() to average ---- */

enum { SW_IGNORE = -100 }; /* a target that does not count */

/* The cross-entropy of `logits` [..., V] against `targets` [...], which are SW_I32 in [0, V) or SW_IGNORE.
 * Gives [...], zero where ignored. When this is a term of the loss, and the logits come straight from
 * sw_linear() and serve no other term, they are computed a tile at a time and never held whole. */
SW_API sw_value *sw_cross_entropy(sw_graph *graph, sw_value *logits, sw_value *targets);

/* The cross-entropy of sigmoid(logits) against the probabilities `targets`, which have the same shape. */
SW_API sw_value *sw_binary_cross_entropy(sw_graph *graph, sw_value *logits, sw_value *targets);

/* (x - targets)^2, for two values of one shape. */
SW_API sw_value *sw_squared_error(sw_graph *graph, sw_value *x, sw_value *targets);

SW_END_DECLS

#endif
