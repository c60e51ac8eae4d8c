/* Operations. Each call adds a node to the graph and returns the node's result. The backward pass is derived
 * from the graph.
 *
 * The shapes in these comments leave out the batch, and "..." stands for any leading axes. The batch does not
 * count as an axis either, so axis 0 is a sample's first axis and -1 is its last. A result is batched if any
 * operand is batched. An operand that is not batched is used for every sample. Operands are floats unless a
 * comment says otherwise. */
#ifndef SHARDWEAVE_OPS_H
#define SHARDWEAVE_OPS_H

#include <shardweave/graph.h>

SW_BEGIN_DECLS

/* ---- Products ---- */

/* Multiplies x [..., I] by the transpose of `weight` [O, I], and adds `bias` [O] unless that is NULL. The
 * result is [..., O]. The weight and the bias must not be batched. */
SW_API sw_value *sw_linear(sw_graph *graph, sw_value *x, sw_value *weight, sw_value *bias);

/* Works like sw_linear(), but for a weight that is stored as [I, O], as in GPT-2. */
SW_API sw_value *sw_linear_transposed(sw_graph *graph, sw_value *x, sw_value *weight, sw_value *bias);

/* Declares the parameters NAME.weight and NAME.bias, and applies sw_linear() with them. Their initial values
 * are uniform within +-1 / sqrt(I), as in torch.nn.Linear. */
SW_API sw_value *sw_dense(sw_graph *graph, const char *name, sw_value *x, int64_t out_features);

enum { SW_TRANSPOSE_A = 1, SW_TRANSPOSE_B = 2 };

/* Multiplies a [..., M, K] by b [..., K, N]. The result is [..., M, N], and the leading axes are broadcast.
 * `transpose` is 0, or has a flag for each operand whose last two axes are stored in the opposite order. */
SW_API sw_value *sw_matmul(sw_graph *graph, sw_value *a, sw_value *b, unsigned transpose);

/* ---- Element-wise ---- */

/* These four operations broadcast as NumPy does: the shapes are aligned at their last axes, and an axis of
 * size 1 is repeated to fit. */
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

/* sw_gelu() computes the exact GELU, and sw_gelu_tanh() computes the approximation that GPT-2 uses. */
SW_API sw_value *sw_gelu(sw_graph *graph, sw_value *x);
SW_API sw_value *sw_gelu_tanh(sw_graph *graph, sw_value *x);

/* Computes silu(gate) * up in one pass. The two values must have the same shape. */
SW_API sw_value *sw_swiglu(sw_graph *graph, sw_value *gate, sw_value *up);

/* In training, sets each element to zero with the probability `rate`, and divides the others by 1 - rate. The
 * mask depends on the seed, the step and the element's position in the job's batch. */
SW_API sw_value *sw_dropout(sw_graph *graph, sw_value *x, double rate);

/* Returns x as a value that the backward pass treats as a constant. */
SW_API sw_value *sw_stop_gradient(sw_graph *graph, sw_value *x);

/* ---- Along an axis ---- */

/* Normalises the last axis of x [..., C], scales by `gain` [C], and adds `bias` [C] unless that is NULL. */
SW_API sw_value *sw_layer_norm(sw_graph *graph, sw_value *x, sw_value *gain, sw_value *bias, double epsilon);

/* Divides x [..., C] by sqrt(m + epsilon), where m is the mean of its squares over the last axis, and scales
 * the result by `gain` [C]. */
SW_API sw_value *sw_rms_norm(sw_graph *graph, sw_value *x, sw_value *gain, double epsilon);

/* These compute the softmax over the last axis, or its logarithm. */
SW_API sw_value *sw_softmax(sw_graph *graph, sw_value *x);
SW_API sw_value *sw_log_softmax(sw_graph *graph, sw_value *x);

/* These compute the sum or the mean along an axis. The result does not have that axis. */
SW_API sw_value *sw_sum(sw_graph *graph, sw_value *x, int axis);
SW_API sw_value *sw_mean(sw_graph *graph, sw_value *x, int axis);

/* ---- Rearranging ----
 *
 * sw_reshape(), sw_transpose() and sw_slice() also take SW_I32 values. If their result is used as indices,
 * every element of the input that it comes from must be in range, including the elements that a slice leaves
 * out. */

/* Gives x a new shape, and keeps its elements in the same order. One size may be -1, and is then inferred
 * from the others. */
SW_API sw_value *sw_reshape(sw_graph *graph, sw_value *x, sw_shape shape);

/* Swaps two axes. */
SW_API sw_value *sw_transpose(sw_graph *graph, sw_value *x, int axis, int other_axis);

/* Returns the part [begin, end) of an axis. */
SW_API sw_value *sw_slice(sw_graph *graph, sw_value *x, int axis, int64_t begin, int64_t end);

/* Joins values end to end along an axis. Their sizes must be equal along all other axes. */
SW_API sw_value *sw_concat(sw_graph *graph, sw_value *const *values, size_t n_values, int axis);

/* Returns x as a batched value that is the same in every sample. */
SW_API sw_value *sw_expand_batch(sw_graph *graph, sw_value *x);

/* ---- Indexing ---- */

/* Looks up the rows `ids` [...] of the parameter `table` [V, C]. The ids are SW_I32 in [0, V), and the result
 * is [..., C]. */
SW_API sw_value *sw_embedding(sw_graph *graph, sw_value *table, sw_value *ids);

/* Returns x [..., C] as it is, but passes no gradient back through the rows where `ids` [...] equal `id`.
 * Both must be batched. After sw_embedding() with the same ids, this is PyTorch's padding_idx. */
SW_API sw_value *sw_stop_gradient_at(sw_graph *graph, sw_value *x, sw_value *ids, int64_t id);

/* Picks elements of x along an axis, as torch.take_along_dim does. For axis 1, result[i][j] =
 * x[i][indices[i][j]]. The indices are SW_I32 and have as many axes as x. Along the other axes, x and the
 * indices are broadcast. */
SW_API sw_value *sw_gather(sw_graph *graph, sw_value *x, sw_value *indices, int axis);

/* Returns an SW_I32 value [T] that holds 0, 1, ..., T - 1 in every sample. T is the size of the first axis of
 * `like` [T, ...]. */
SW_API sw_value *sw_positions(sw_graph *graph, sw_value *like);

/* ---- Attention ---- */

typedef struct sw_attention_options {
    size_t size;
    int64_t heads;    /* H, the number of query heads */
    bool causal;      /* if set, query t sees only the keys up to t */
    double scale;     /* the factor on the scores; by default 1 / sqrt(D) */
    double dropout;   /* the dropout rate of the attention weights */
    int64_t kv_heads; /* G, the number of key and value heads, which divides H; H by default */
    int64_t window;   /* with `causal`, a query sees only this many of its last keys; all by default */
} sw_attention_options;

/* Computes the attention of the queries q [T, H D] to the keys k and the values v, which are both [S, G D].
 * The result is [T, H D]. The T x S scores are never stored. `key_mask` is NULL, or an SW_I32 value [S] in
 * which 0 marks padding. The result is zero for a query that sees no key. */
SW_API sw_value *sw_attention(sw_graph *graph, sw_value *q, sw_value *k, sw_value *v, sw_value *key_mask,
                              const sw_attention_options *options);

/* Computes self-attention on `qkv` [T, (H + 2 G) D]. Each row holds all queries, then all keys, and then all
 * values. */
SW_API sw_value *sw_packed_attention(sw_graph *graph, sw_value *qkv, const sw_attention_options *options);

typedef struct sw_rope_options {
    size_t size;
    int64_t head_dim; /* D, the size of a head, which must be even */
    double theta;     /* pair i has the frequency theta^(-2 i / D); 10000 by default */
    double factor;    /* divides the frequencies; 1 by default */

    /* Setting these fields selects Llama 3's scaling. `factor` applies in full to the pairs that turn fewer
     * than low_turns times in original_length positions, and fades out towards high_turns. */
    int64_t original_length;
    double low_turns, high_turns; /* Hugging Face's low_freq_factor and high_freq_factor */

    /* Setting these fields selects YaRN's scaling. `factor` fades in from pair ramp_begin to pair
     * ramp_end. */
    double ramp_begin, ramp_end;
} sw_rope_options;

/* Applies rotary position embedding to x [T, H D]. In row t, the elements i and i + D / 2 of each head form
 * pair i, which is rotated by t times its frequency. */
SW_API sw_value *sw_rope(sw_graph *graph, sw_value *x, const sw_rope_options *options);

/* Works like sw_rope(), but uses positions[t] instead of t. `positions` is an SW_I32 value [T]. Both x and
 * `positions` must be batched. */
SW_API sw_value *sw_rope_at(sw_graph *graph, sw_value *x, sw_value *positions,
                            const sw_rope_options *options);

/* ---- Losses by element, for sw_graph_set_loss() and sw_graph_add_loss() to average ---- */

enum { SW_IGNORE = -100 }; /* a target that does not count */

/* Computes the cross-entropy of `logits` [..., V] against `targets` [...], which are SW_I32 and either in [0,
 * V) or SW_IGNORE. The result is [...], and is zero where the target is ignored.
 *
 * If the result is a term of the loss, and the logits come directly from sw_linear() and are used by no other
 * term, then the logits are computed one tile at a time and are never stored whole. */
SW_API sw_value *sw_cross_entropy(sw_graph *graph, sw_value *logits, sw_value *targets);

/* Computes the cross-entropy of sigmoid(logits) against the probabilities `targets`, which must have the same
 * shape. */
SW_API sw_value *sw_binary_cross_entropy(sw_graph *graph, sw_value *logits, sw_value *targets);

/* Computes (x - targets)^2. The two values must have the same shape. */
SW_API sw_value *sw_squared_error(sw_graph *graph, sw_value *x, sw_value *targets);

SW_END_DECLS

#endif
