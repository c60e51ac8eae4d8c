/* Attention by cuDNN, which knows it by the graph of its arithmetic and runs that as a fused kernel.
 *
 * It takes whole samples in bf16, plain or causal. Dropout stays with our own kernels, as only they draw the
 * masks that the other devices do. */
#include "codelets/accelerator/cuda/fusion.h"
#include "codelets/accelerator/launch.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

enum { Q, K, V, OUT, LSE, D_OUT, D_Q, D_K, D_V, MEANS, SCALE, MASKED, ONE, N_OPERANDS };

/* All that a kernel depends on. */
typedef struct form {
    int64_t n_samples, n_queries, n_keys, heads, kv_heads, head_dim, q_stride, kv_stride, causal, backward;
} form;

typedef struct kernel {
    form form;
    sw_fusion fusion; /* without a plan if cuDNN has none */
    bool too_large;
    struct kernel *next;
} kernel;

static kernel *kernels; /* only the accelerator's worker runs attention */

/* ---- Shapes: samples, heads, rows, columns ---- */

typedef sw_fused_tensor tensor;

static tensor dense(const form *m, cudnnDataType_t type, int64_t rows, int64_t columns)
{
    return (tensor){type,
                    {m->n_samples, m->heads, rows, columns},
                    {m->heads * rows * columns, rows * columns, columns, 1},
                    NULL};
}

static tensor heads_in_rows(const form *m, int64_t heads, int64_t rows, int64_t stride)
{
    return (tensor){CUDNN_DATA_BFLOAT16,
                    {m->n_samples, heads, rows, m->head_dim},
                    {rows * stride, m->head_dim, stride, 1},
                    NULL};
}

static tensor like_queries(const form *m)
{
    return heads_in_rows(m, m->heads, m->n_queries, m->q_stride);
}

static tensor like_keys(const form *m)
{
    return heads_in_rows(m, m->kv_heads, m->n_keys, m->kv_stride);
}

static tensor like_output(const form *m)
{
    return heads_in_rows(m, m->heads, m->n_queries, m->heads * m->head_dim);
}

static tensor like_scores(const form *m, cudnnDataType_t type)
{
    return dense(m, type, m->n_queries, m->n_keys);
}

static tensor one_a_query(const form *m)
{
    return dense(m, CUDNN_DATA_FLOAT, m->n_queries, 1);
}

static tensor turned(tensor t)
{
    return (tensor){t.type,
                    {t.sizes[0], t.sizes[1], t.sizes[3], t.sizes[2]},
                    {t.strides[0], t.strides[1], t.strides[3], t.strides[2]},
                    NULL};
}

/* ---- The graphs ---- */

#define POINTWISE(f, y, mode, ...)                                                                           \
    sw_fuse_pointwise(f, y, CUDNN_POINTWISE_##mode, (tensor[]){__VA_ARGS__},                                 \
                      sizeof((tensor[]){__VA_ARGS__}) / sizeof(tensor))

static tensor scores(sw_fusion *f, const form *m)
{
    return sw_fuse_inner(f, like_scores(m, CUDNN_DATA_FLOAT));
}

static tensor mask_the_future(sw_fusion *f, const form *m, tensor s)
{
    if (!m->causal)
        return s;
    tensor query = sw_fuse_index(f, sw_fuse_inner(f, like_scores(m, CUDNN_DATA_INT32)), s, 2);
    tensor key = sw_fuse_index(f, sw_fuse_inner(f, like_scores(m, CUDNN_DATA_INT32)), s, 3);
    tensor seen = POINTWISE(f, sw_fuse_inner(f, like_scores(m, CUDNN_DATA_BOOLEAN)), CMP_GE, query, key);
    tensor masked = sw_fuse_constant(f, MASKED);
    return POINTWISE(f, scores(f, m), BINARY_SELECT, s, masked, seen);
}

static void fuse_forward(sw_fusion *f, const form *m)
{
    tensor q = sw_fuse_operand(f, Q, like_queries(m)), k = sw_fuse_operand(f, K, turned(like_keys(m)));
    tensor v = sw_fuse_operand(f, V, like_keys(m)), scale = sw_fuse_constant(f, SCALE);
    tensor s = sw_fuse_product(f, scores(f, m), q, k);
    s = mask_the_future(f, m, POINTWISE(f, scores(f, m), MUL, s, scale));

    tensor largest = sw_fuse_reduction(f, sw_fuse_inner(f, one_a_query(m)), CUDNN_REDUCE_TENSOR_MAX, s);
    s = POINTWISE(f, scores(f, m), SUB, s, largest);
    s = POINTWISE(f, scores(f, m), EXP, s);
    tensor total = sw_fuse_reduction(f, sw_fuse_inner(f, one_a_query(m)), CUDNN_REDUCE_TENSOR_ADD, s);
    tensor log_total = POINTWISE(f, sw_fuse_inner(f, one_a_query(m)), LOG, total);
    POINTWISE(f, sw_fuse_operand(f, LSE, one_a_query(m)), ADD, largest, log_total);
    tensor weights = POINTWISE(f, sw_fuse_inner(f, like_scores(m, CUDNN_DATA_BFLOAT16)), DIV, s, total);
    sw_fuse_product(f, sw_fuse_operand(f, OUT, like_output(m)), weights, v);
}

/* A gradient of the keys or values: the scores' transpose times `rows`, summed over the heads that share. */
static void fuse_for_keys(sw_fusion *f, const form *m, int operand, tensor s, tensor rows)
{
    tensor by_key = sw_fuse_view(f, sw_fuse_inner(f, turned(like_scores(m, CUDNN_DATA_BFLOAT16))), s);
    tensor gradient = sw_fuse_operand(f, operand, like_keys(m));
    bool shared = m->heads > m->kv_heads;
    tensor by_head = sw_fuse_product(
        f, shared ? sw_fuse_inner(f, dense(m, CUDNN_DATA_BFLOAT16, m->n_keys, m->head_dim)) : gradient,
        by_key, rows);
    if (shared)
        sw_fuse_reduction(f, gradient, CUDNN_REDUCE_TENSOR_ADD, by_head);
}

/* The queries' gradient is a product of its own, which is the form that cuDNN runs without atomics. */
static void fuse_backward(sw_fusion *f, const form *m)
{
    tensor q = sw_fuse_operand(f, Q, like_queries(m)), k = sw_fuse_operand(f, K, turned(like_keys(m)));
    tensor v = sw_fuse_operand(f, V, turned(like_keys(m))), lse = sw_fuse_operand(f, LSE, one_a_query(m));
    tensor out = sw_fuse_operand(f, OUT, like_output(m)), d_out = sw_fuse_operand(f, D_OUT, like_output(m));
    tensor scale = sw_fuse_constant(f, SCALE), one = sw_fuse_constant(f, ONE);

    tensor mean = sw_fuse_inner(f, dense(m, CUDNN_DATA_FLOAT, m->n_queries, m->head_dim));
    POINTWISE(f, mean, MUL, d_out, out);
    mean = sw_fuse_reduction(f, sw_fuse_inner(f, one_a_query(m)), CUDNN_REDUCE_TENSOR_ADD, mean);
    mean = POINTWISE(f, sw_fuse_operand(f, MEANS, one_a_query(m)), MUL, mean, one);

    tensor weights = sw_fuse_product(f, scores(f, m), q, k);
    weights = POINTWISE(f, scores(f, m), MUL, weights, scale);
    weights = mask_the_future(f, m, POINTWISE(f, scores(f, m), SUB, weights, lse));
    weights = POINTWISE(f, scores(f, m), EXP, weights);
    fuse_for_keys(f, m, D_V, weights, d_out);

    tensor d_s = sw_fuse_product(f, scores(f, m), d_out, v);
    d_s = POINTWISE(f, scores(f, m), SUB, d_s, mean);
    d_s = POINTWISE(f, scores(f, m), MUL, d_s, weights);
    d_s = POINTWISE(f, scores(f, m), MUL, d_s, scale);
    fuse_for_keys(f, m, D_K, d_s, q);
    tensor keys = sw_fuse_view(f, sw_fuse_inner(f, like_keys(m)), k);
    sw_fuse_product(f, sw_fuse_operand(f, D_Q, like_queries(m)), d_s, keys);
}

/* ---- Kernels ---- */

static kernel *kernel_for(form m)
{
    kernel *found = kernels;
    while (found && memcmp(&found->form, &m, sizeof m) != 0)
        found = found->next;
    if (found || !(found = calloc(1, sizeof *found)))
        return found;
    *found = (kernel){m, .next = kernels};
    kernels = found;
    if (sw_fusions_open()) {
        (m.backward ? fuse_backward : fuse_forward)(&found->fusion, &m);
        if (!sw_fusion_compile(&found->fusion, &found->too_large))
            sw_fusion_clear(&found->fusion);
    }
    return found;
}

/* For as many of the samples at once as fit in the workspaces, and divide their number. */
static const kernel *largest_kernel(form m)
{
    int64_t n_samples = m.n_samples,
            most = SW_CUDA_STAGING_BYTES / 2 / (int64_t)sizeof(float) / (m.heads * m.n_queries);
    for (m.n_samples = sw_min(n_samples, most); m.n_samples > 0; m.n_samples--) {
        if (n_samples % m.n_samples)
            continue;
        const kernel *found = kernel_for(m);
        if (!found || !found->too_large || found->fusion.plan)
            return found && found->fusion.plan ? found : NULL;
    }
    return NULL;
}

void sw_cudnn_close(void)
{
    for (kernel *next; kernels; kernels = next) {
        next = kernels->next;
        sw_fusion_clear(&kernels->fusion);
        free(kernels);
    }
    sw_fusions_close();
}

/* ---- Running ---- */

static bool suits(const sw_attention_arguments *p)
{
    const sw_place places[] = {p->q, p->k, p->v, p->out, p->d_out, p->dq, p->dk, p->dv};
    for (size_t i = 0; i < SW_COUNT(places); i++)
        if (places[i].address && (places[i].dtype != SW_BF16 || places[i].address % 16))
            return false;
    return !p->mask.address && p->dropout == 0 && p->window == 0 && p->first_query == 0 &&
           p->own_queries % p->n_queries == 0 && p->n_queries % 64 == 0 && p->n_keys % 64 == 0 &&
           p->head_dim % 8 == 0 && p->head_dim <= 128;
}

static void *row_at(sw_place place, int64_t row, int64_t stride)
{
    sw_array first = {(void *)place.address, (sw_dtype)place.dtype}; /* NOLINT(performance-no-int-to-ptr) */
    return first.data ? sw_array_at(first, row * stride).data : NULL;
}

/* cuDNN has a sample's sums of exponentials by head, and we by query. */
static sw_status transpose(sw_stream *stream, const form *m, void *to, void *from, int64_t from_columns)
{
    int64_t each = m->heads * m->n_queries;
    return sw_launch_items(&stream->base, "transpose",
                           (sw_arguments){{sw_place_at(to), sw_place_at(from)},
                                          {each / from_columns, from_columns},
                                          .n = m->n_samples * each});
}

static sw_status run(sw_stream *stream, const kernel *chosen, const sw_attention_arguments *p, int64_t sample)
{
    const form *m = &chosen->form;
    int64_t query = sample * m->n_queries, key = sample * m->n_keys, out_stride = m->heads * m->head_dim;
    void *lse = row_at(p->lse, query, m->heads);
    void *addresses[N_OPERANDS] = {[Q] = row_at(p->q, query, m->q_stride),
                                   [K] = row_at(p->k, key, m->kv_stride),
                                   [V] = row_at(p->v, key, m->kv_stride),
                                   [OUT] = row_at(p->out, query, out_stride),
                                   [LSE] = stream->workspace,
                                   [D_OUT] = row_at(p->d_out, query, out_stride),
                                   [D_Q] = row_at(p->dq, query, m->q_stride),
                                   [D_K] = row_at(p->dk, key, m->kv_stride),
                                   [D_V] = row_at(p->dv, key, m->kv_stride),
                                   [MEANS] = stream->workspace + SW_CUDA_STAGING_BYTES / 2,
                                   [SCALE] = &(float){p->scale},
                                   [MASKED] = &(float){CUDNN_VERSION < 91000 ? -FLT_MAX : -INFINITY},
                                   [ONE] = &(float){1}};
    if (m->backward)
        SW_TRY(transpose(stream, m, addresses[LSE], lse, m->heads));
    SW_TRY(sw_fusion_run(&chosen->fusion, stream, addresses));
    return m->backward ? SW_OK : transpose(stream, m, lse, addresses[LSE], m->n_queries);
}

sw_status sw_cudnn_attend(sw_stream *stream, const sw_attention_arguments *p, bool *done)
{
    int64_t n_samples = p->own_queries / p->n_queries;
    SW_TRY(sw_cuda_enter());
    const kernel *chosen =
        suits(p)
            ? largest_kernel((form){n_samples, p->n_queries, p->n_keys, p->heads, p->kv_heads, p->head_dim,
                                    p->q_stride, p->kv_stride, p->causal, p->d_out.address != 0})
            : NULL;
    *done = chosen != NULL;
    for (int64_t sample = 0; chosen && sample < n_samples; sample += chosen->form.n_samples)
        SW_TRY(run(stream, chosen, p, sample));
    return SW_OK;
}
