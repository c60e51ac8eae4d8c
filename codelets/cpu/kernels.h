/* CPU kernels. They take pointers and sizes and know nothing of graphs, plans or StarPU.
 *
 * Rules for all of them:
 * - Arrays are dense and row-major unless a stride is given, and need no alignment beyond their elements'.
 * - An sw_array holds fp32 or bf16, each operand its own. Arithmetic is fp32.
 * - A result depends on the arguments' values alone: not on addresses, and, for element-wise and row-wise
 *   kernels, not on where in the array an element or row stands.
 * - The vector kernels take as zeros: subnormals in attention and the updates, and exponentials below e^-64.
 * - Outputs are overwritten unless the comment says "+=". They overlap no input unless the comment allows it.
 */
#ifndef SW_CODELETS_CPU_KERNELS_H
#define SW_CODELETS_CPU_KERNELS_H

#include "base/numbers.h"

typedef struct sw_array {
    void *data;
    sw_dtype dtype;
} sw_array;

static inline sw_array sw_array_at(sw_array array, int64_t element)
{
    return (sw_array){(char *)array.data + element * sw_dtype_bytes(array.dtype), array.dtype};
}

typedef enum sw_unary_kind {
    SW_AFFINE, /* slope * x + offset */
    SW_EXP,
    SW_LOG,
    SW_SQRT,
    SW_RELU,
    SW_LEAKY_RELU, /* slope * x below zero */
    SW_SIGMOID,
    SW_TANH,
    SW_SILU,
    SW_N_UNARY
} sw_unary_kind;

typedef struct sw_unary {
    sw_unary_kind kind;
    float slope, offset;
} sw_unary;

typedef enum sw_binary {
    SW_PLUS,
    SW_MINUS,
    SW_TIMES,
    SW_OVER,
    SW_SWIGLU,        /* silu(a) * b */
    SW_SQUARED_ERROR, /* (a - b)^2 */
    SW_LOGISTIC_LOSS, /* the cross-entropy of the logit a against the probability b */
    SW_N_BINARY
} sw_binary;

/* Attention within one sample. Row t of head h starts at element t * stride + h * head_dim of its array. */
typedef struct sw_attention_problem {
    int64_t n_queries, n_keys;
    int64_t heads, kv_heads, head_dim; /* query head h uses key and value head h / (heads / kv_heads) */
    sw_array q, k, v;                  /* all of the sample's rows */
    int64_t q_stride, kv_stride;
    bool causal;             /* query t sees the keys up to t */
    int64_t window;          /* if positive, and causal: only the last `window` of those */
    const int32_t *key_mask; /* NULL, or [n_keys] with 0 for padding. A query that sees no key gives zeros */
    float scale;
    float dropout; /* on the weights; the mask is a function of dropout_key, head, query and key */
    uint64_t dropout_key;
    void *scratch;      /* sw_attention_scratch_bytes() of it, aligned to 64 */
    sw_range own_heads; /* the query heads to compute; if it is empty, all */
} sw_attention_problem;

static inline sw_range sw_own_heads(const sw_attention_problem *problem)
{
    return sw_length(problem->own_heads) ? problem->own_heads : (sw_range){0, problem->heads};
}

/* The backward pass over some of a sample's rows, so that several workers can share one sequence. */
typedef struct sw_attention_gradients {
    sw_array out, d_out;    /* [n_queries, heads * head_dim] */
    const float *lse;       /* [n_queries, heads], from the forward pass */
    sw_range queries, keys; /* the rows wanted */
    sw_array dq, dk, dv;    /* start at the first row wanted; strides as those of q, k and v */

    /* If this is set, dk and dv are laid out as `out`, and get each query head's term apart. Otherwise they
     * get the sums, and the problem's own heads must be whole groups. */
    bool by_query_head;
} sw_attention_gradients;

/* Returns how many query heads in a row add to one head of dk and dv. */
static inline int64_t sw_heads_summed(const sw_attention_problem *p, const sw_attention_gradients *g)
{
    return g->by_query_head ? 1 : p->heads / p->kv_heads;
}

static inline int64_t sw_dkv_stride(const sw_attention_problem *p, const sw_attention_gradients *g)
{
    return g->by_query_head ? p->heads * p->head_dim : p->kv_stride;
}

int64_t sw_attention_scratch_bytes(int64_t n_queries, int64_t n_keys, int64_t head_dim);

/* One step of Adam or AdamW, with the step-dependent factors worked out. */
typedef struct sw_adam_step {
    float gradient_scale; /* applied first: normalisation, clipping and sign */
    float l2;             /* Adam's weight decay: g += l2 * w */
    float shrink;         /* AdamW's: w *= shrink */
    float one_minus_beta1, beta2, one_minus_beta2;
    float step_size;        /* lr / (1 - beta1^t) */
    float correction2_sqrt; /* sqrt(1 - beta2^t) */
    float epsilon;
} sw_adam_step;

typedef struct sw_sgd_step {
    float gradient_scale, l2, lr;
    float momentum;      /* buffer = momentum * buffer + gradient_gain * g; the buffer starts as zeros */
    float gradient_gain; /* 1 on the first step, then 1 - dampening */
    bool nesterov;
} sw_sgd_step;

enum { SW_LARGEST_ANGLE = 1 << 22 };

typedef struct sw_cpu_kernels {
    const char *isa; /* "plain", "avx2" or "avx512" */

    /* ---- Element-wise. The output may be an input of the same type. A backward kernel that takes y gives it
     * forward's bits again, unless y.data is NULL. ---- */
    void (*convert)(sw_array y, sw_array x, int64_t n);
    void (*add)(sw_array y, sw_array a, sw_array b, int64_t n);
    void (*gelu_forward)(sw_array y, sw_array x, int64_t n);
    void (*gelu_backward)(sw_array dx, sw_array y, sw_array dy, sw_array x, int64_t n);
    void (*gelu_tanh_forward)(sw_array y, sw_array x, int64_t n);
    void (*gelu_tanh_backward)(sw_array dx, sw_array y, sw_array dy, sw_array x, int64_t n);
    void (*unary_forward)(sw_unary f, sw_array y, sw_array x, int64_t n);
    void (*unary_backward)(sw_unary f, sw_array dx, sw_array dy, sw_array x, int64_t n);
    void (*binary_forward)(sw_binary f, sw_array y, sw_array a, sw_array b, int64_t n);
    /* da.data or db.data may be NULL. */
    void (*binary_backward)(sw_binary f, sw_array da, sw_array db, sw_array y, sw_array dy, sw_array a,
                            sw_array b, int64_t n);
    /* Element i's fate depends on `key` and on first + i. It is its own derivative. */
    void (*dropout)(sw_array y, sw_array x, int64_t n, float rate, uint64_t key, int64_t first);
    /* Turns elements i and i + head_dim / 2 of each head in row r through (first + r) * frequencies[i]
     * radians, which must stay below SW_LARGEST_ANGLE. With the frequencies negated it is its own derivative.
     */
    void (*rope)(sw_array y, sw_array x, const float *frequencies, int64_t first, int64_t rows, int64_t heads,
                 int64_t head_dim);

    /* ---- Sums ---- */
    float (*sum)(sw_array x, int64_t n);
    /* sum[c] += x[r * stride + c] over all rows r, in order. */
    void (*add_rows)(float *sum, sw_array x, int64_t rows, int64_t cols, int64_t stride);
    /* Accurate for any n, and infinite or NaN if an element is. */
    double (*sum_squares)(const float *x, int64_t n);

    /* ---- Layer norm. stats is [rows, 2]: mean and 1 / deviation. bias.data may be NULL. ---- */
    void (*layer_norm_forward)(sw_array y, float *stats, sw_array x, sw_array gain, sw_array bias,
                               int64_t rows, int64_t cols, float epsilon);
    void (*layer_norm_backward)(sw_array dx, sw_array dy, sw_array x, const float *stats, sw_array gain,
                                int64_t rows, int64_t cols);
    /* d_gain[c] += dy * normalised x, for `cols` columns of rows that are `stride` apart. */
    void (*layer_norm_gain_backward)(float *d_gain, sw_array dy, sw_array x, const float *stats, int64_t rows,
                                     int64_t cols, int64_t stride);

    /* ---- RMS norm: a layer norm that takes the mean to be zero, in stats too. ---- */
    void (*rms_norm_forward)(sw_array y, float *stats, sw_array x, sw_array gain, int64_t rows, int64_t cols,
                             float epsilon);
    void (*rms_norm_backward)(sw_array dx, sw_array dy, sw_array x, const float *stats, sw_array gain,
                              int64_t rows, int64_t cols);

    /* ---- The softmax of each row, or its logarithm. Backward takes forward's result. ---- */
    void (*softmax_forward)(sw_array y, sw_array x, int64_t rows, int64_t cols, bool logarithm);
    void (*softmax_backward)(sw_array dx, sw_array dy, sw_array y, int64_t rows, int64_t cols,
                             bool logarithm);

    /* ---- Cross-entropy, on a run of the classes at a time ---- */
    /* lse[r * lse_stride] = log(sum(exp(row r))). */
    void (*log_sum_exp)(float *lse, int64_t lse_stride, sw_array logits, int64_t rows, int64_t cols);
    /* d_logits = d_terms[r] * (exp(logits - lse[r]) - [first_class + c == targets[r]]), and zeros in rows
     * whose target is negative. Never subnormal, which would slow the products. May be done in place. */
    void (*cross_entropy_backward)(sw_array d_logits, sw_array logits, const float *lse,
                                   const int32_t *targets, const float *d_terms, int64_t rows, int64_t cols,
                                   int64_t first_class);

    /* ---- Attention. `out` [., heads * head_dim] and `lse` [., heads] start at the first of `queries`. ----
     */
    void (*attention_forward)(const sw_attention_problem *problem, sw_range queries, sw_array out,
                              float *lse);
    void (*attention_backward)(const sw_attention_problem *problem, const sw_attention_gradients *gradients);

    /* ---- Updates, as torch.optim's. `compute_copy`, unless NULL, gets the new weights as bf16. ---- */
    void (*adam)(float *weight, uint16_t *compute_copy, const float *gradient, float *mean, float *variance,
                 int64_t n, const sw_adam_step *step);
    /* `buffer` is NULL where there is no momentum. */
    void (*sgd)(float *weight, uint16_t *compute_copy, const float *gradient, float *buffer, int64_t n,
                const sw_sgd_step *step);
} sw_cpu_kernels;

typedef enum sw_isa { SW_ISA_PLAIN, SW_ISA_AVX2, SW_ISA_AVX512, SW_ISA_AMX } sw_isa;

/* The widest kernels that this processor runs, up to `limit`. */
const sw_cpu_kernels *sw_cpu_kernels_up_to(sw_isa limit);

/* Whether products in bf16 are faster here than in fp32. Where they are not, operands are widened. */
bool sw_has_bf16_products(const sw_cpu_kernels *kernels);

typedef struct sw_attention_kernels {
    void (*forward)(const sw_attention_problem *problem, sw_range queries, sw_array out, float *lse);
    void (*backward)(const sw_attention_problem *problem, const sw_attention_gradients *gradients);
} sw_attention_kernels;

/* The table's own, unless q, k and v are bf16 and so can the products be. Those round their other factors to
 * bf16 too: d_out, the weights, and the scores' gradients. */
sw_attention_kernels sw_fastest_attention(const sw_cpu_kernels *kernels, const sw_attention_problem *problem);

#endif
