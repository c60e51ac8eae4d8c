/* The built-in operations, with their inputs in order and their attributes. */
#ifndef SW_CODELETS_OPS_OPS_H
#define SW_CODELETS_OPS_OPS_H

#include "codelets/op.h"

extern const sw_op sw_embedding_op; /* table, ids */
extern const sw_op sw_padding_op;   /* rows, ids; its attributes are the int64_t id that passes no gradient */
extern const sw_op sw_positions_op; /* like */
extern const sw_op sw_shift_op;     /* ids; its attributes are the int64_t that it takes from them */

/* A value of a packed graph at the positions that have a target. Its inputs are the value, each target's
 * position, and each position's target or -1. Both count within the micro-batch. */
extern const sw_op sw_select_op;

extern const sw_op sw_linear_op; /* x, weight, bias */
typedef struct sw_linear_attributes {
    bool transposed; /* the weight is [in, out] */
} sw_linear_attributes;

/* Its passes for the outputs `slab` alone, for operations that contain it. */
void sw_linear_forward(sw_program *program, const sw_node *node, const sw_wiring *wiring, sw_range slab);
void sw_linear_backward(sw_program *program, const sw_node *node, const sw_wiring *wiring, sw_range slab);

/* gradient[part] += the columns `part` of dy, summed over its rows */
extern const sw_codelet sw_bias_gradient_codelet;

extern const sw_op sw_matmul_op; /* a, b */
typedef struct sw_matmul_attributes {
    bool transposed[2];
} sw_matmul_attributes;

extern const sw_op sw_layer_norm_op; /* x, gain, bias */
extern const sw_op sw_rms_norm_op;   /* x, gain */
typedef struct sw_norm_attributes {
    double epsilon;
} sw_norm_attributes;

extern const sw_op sw_gelu_op; /* x */
typedef struct sw_gelu_attributes {
    bool tanh;
} sw_gelu_attributes;

extern const sw_op sw_unary_ops[SW_N_UNARY];   /* x; their attributes are an sw_unary */
extern const sw_op sw_binary_ops[SW_N_BINARY]; /* a, b */

extern const sw_op sw_softmax_op, sw_log_softmax_op; /* x */

extern const sw_op sw_reshape_op;       /* x; its attributes are an sw_shape */
extern const sw_op sw_stop_gradient_op; /* x */
extern const sw_op sw_expand_batch_op;  /* x */

enum { SW_CONCAT_INPUTS = 4 };
extern const sw_op sw_transpose_op, sw_slice_op, sw_sum_op; /* x */
extern const sw_op sw_concat_op;                            /* up to SW_CONCAT_INPUTS values */
extern const sw_op sw_gather_op;                            /* x, indices */
typedef struct sw_axis_attributes {
    int axis;
    int other_axis; /* of a transposition */
    sw_range range; /* of a slice */
} sw_axis_attributes;
void sw_describe_axis(const sw_node *node, FILE *text);

/* Gives the result of a node that only moves elements the type of its inputs, if they have but one. */
void sw_keep_dtype(sw_program *program, const sw_node *node, sw_wiring *wiring);

extern const sw_op sw_rope_op; /* x, positions; its attributes are an sw_rope_options */

extern const sw_op sw_dropout_op; /* x */
typedef struct sw_dropout_attributes {
    double rate;
} sw_dropout_attributes;
sw_status sw_expect_dropout_rate(double rate);

extern const sw_op sw_packed_attention_op; /* qkv */
extern const sw_op sw_attention_op;        /* q, k, v, key mask */
enum { SW_ATTENTION_STATS = 5 };           /* of its ops' float operands, the one that is always fp32 */
typedef struct sw_attention_attributes {
    int64_t heads, kv_heads, head_dim, window;
    int64_t first_head; /* where the heads are a part of more: dropout numbers them from here */
    double scale, dropout;
    bool causal;
} sw_attention_attributes;

extern const sw_op sw_cross_entropy_op; /* logits, targets */

/* A cross-entropy whose classes are divided between ranks. Each finds the log-sum-exp of its own, in a last
 * axis of 1; with those of all, it finds the terms whose targets it has, and zeros for the rest. The
 * attributes of both are the sw_range of its classes. */
extern const sw_op sw_own_log_sum_exp_op;   /* logits, targets */
extern const sw_op sw_own_cross_entropy_op; /* logits, targets, all ranks' log-sum-exps */

/* Passes a value on, as a term of the loss that counts only where the targets are not ignored. */
extern const sw_op sw_counted_op; /* value, targets */

/* If `loss` is a cross-entropy and `producer` the linear layer that makes its logits, makes one node of the
 * two, whose inputs are the producer's and then the targets. */
bool sw_fuse_loss(const sw_node *producer, const sw_node *loss, sw_node *fused);

#endif
