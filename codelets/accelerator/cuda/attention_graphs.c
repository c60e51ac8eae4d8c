/* cuDNN recognises attention by the graph of its arithmetic. It only skips the blocks that a mask hides, and
 * only picks its fused kernels, if the operations come in the very order that they have here. */
#include "codelets/accelerator/cuda/attention_graphs.h"

typedef sw_fused_tensor tensor;

typedef struct graph {
    sw_fusion *f;
    const sw_attention_form *m;
    int64_t version;

    /* Operands that several operations use. Those that the form lacks have no descriptor. */
    tensor q, k, scale, hidden, gain, kept, n_queries, n_keys;
    tensor q_starts, kv_starts, out_starts, lse_starts;
} graph;

/* ---- Shapes: samples, heads, rows, columns ---- */

static tensor dense(const graph *g, cudnnDataType_t type, int64_t heads, int64_t rows, int64_t columns)
{
    return (tensor){type,
                    {g->m->n_samples, heads, rows, columns},
                    .strides = {heads * rows * columns, rows * columns, columns, 1}};
}

static tensor heads_in_rows(const graph *g, int64_t heads, int64_t rows, int64_t stride, tensor starts)
{
    return (tensor){CUDNN_DATA_BFLOAT16,
                    {g->m->n_samples, heads, rows, g->m->head_dim},
                    {rows * stride, g->m->head_dim, stride, 1},
                    .starts = starts.descriptor};
}

static tensor like_queries(const graph *g)
{
    return heads_in_rows(g, g->m->heads, g->m->n_queries, g->m->q_stride, g->q_starts);
}

static tensor like_keys(const graph *g)
{
    return heads_in_rows(g, g->m->kv_heads, g->m->n_keys, g->m->kv_stride, g->kv_starts);
}

static tensor like_output(const graph *g)
{
    return heads_in_rows(g, g->m->heads, g->m->n_queries, g->m->all_heads * g->m->head_dim, g->out_starts);
}

static tensor like_scores(const graph *g, cudnnDataType_t type)
{
    return dense(g, type, g->m->heads, g->m->n_queries, g->m->n_keys);
}

static tensor one_a_query(const graph *g)
{
    return dense(g, CUDNN_DATA_FLOAT, g->m->heads, g->m->n_queries, 1);
}

static tensor like_lse(const graph *g)
{
    const sw_attention_form *m = g->m;
    return !m->is_ragged ? one_a_query(g)
                         : (tensor){CUDNN_DATA_FLOAT,
                                    {m->n_samples, m->heads, m->n_queries, 1},
                                    {m->n_queries * m->all_heads, 1, m->all_heads, 1},
                                    .starts = g->lse_starts.descriptor};
}

static tensor mask(const graph *g, int64_t heads, int64_t rows)
{
    tensor t =
        dense(g, CUDNN_DATA_BFLOAT16, heads, rows > 1 ? sw_mask_side(rows) : 1, sw_mask_side(g->m->n_keys));
    t.sizes[2] = rows;
    t.sizes[3] = g->m->n_keys;
    return t;
}

static tensor integers(int64_t n)
{
    return (tensor){CUDNN_DATA_INT32, {n, 1, 1, 1}, .strides = {1, 1, 1, 1}};
}

static tensor turned(tensor t)
{
    return (tensor){t.type,
                    {t.sizes[0], t.sizes[1], t.sizes[3], t.sizes[2]},
                    {t.strides[0], t.strides[1], t.strides[3], t.strides[2]},
                    .starts = t.starts};
}

/* ---- What both passes share ---- */

#define POINTWISE(g, y, mode, ...)                                                                           \
    sw_fuse_pointwise((g)->f, y, CUDNN_POINTWISE_##mode, (tensor[]){__VA_ARGS__},                            \
                      sizeof((tensor[]){__VA_ARGS__}) / sizeof(tensor))

static tensor scores(const graph *g, cudnnDataType_t type)
{
    return sw_fuse_inner(g->f, like_scores(g, type));
}

/* An element-wise operation that makes a float for each query and key. */
#define ON_SCORES(g, mode, ...) POINTWISE(g, scores(g, CUDNN_DATA_FLOAT), mode, __VA_ARGS__)
#define CONDITION(g, mode, ...) POINTWISE(g, scores(g, CUDNN_DATA_BOOLEAN), mode, __VA_ARGS__)

static void add_shared_operands(graph *g)
{
    const sw_attention_form *m = g->m;
    if (m->has_lengths) {
        g->n_queries = sw_fuse_operand(g->f, SW_AT_N_QUERIES, integers(m->n_samples));
        g->n_keys = sw_fuse_operand(g->f, SW_AT_N_KEYS, integers(m->n_samples));
    }
    if (m->is_ragged) {
        g->q_starts = sw_fuse_operand(g->f, SW_AT_Q_STARTS, integers(m->n_samples + 1));
        g->kv_starts = sw_fuse_operand(g->f, SW_AT_KV_STARTS, integers(m->n_samples + 1));
        g->out_starts = sw_fuse_operand(g->f, SW_AT_OUT_STARTS, integers(m->n_samples + 1));
        g->lse_starts = sw_fuse_operand(g->f, SW_AT_LSE_STARTS, integers(m->n_samples + 1));
    }
    if (m->causal || m->has_lengths)
        g->hidden = sw_fuse_constant(g->f, SW_AT_HIDDEN, CUDNN_DATA_FLOAT);
    if (m->drops || m->masks_keys) {
        g->gain = sw_fuse_constant(g->f, SW_AT_GAIN, CUDNN_DATA_FLOAT);
        g->kept =
            sw_fuse_operand(g->f, SW_AT_KEPT, m->drops ? mask(g, m->heads, m->n_queries) : mask(g, 1, 1));
    }
    g->q = sw_fuse_operand(g->f, SW_AT_Q, like_queries(g));
    g->k = sw_fuse_operand(g->f, SW_AT_K, turned(like_keys(g)));
    g->scale = sw_fuse_constant(g->f, SW_AT_SCALE, CUDNN_DATA_FLOAT);
}

enum { QUERY = 2, KEY = 3 }; /* the scores' axes */

static tensor index_of(const graph *g, tensor s, int axis)
{
    return sw_fuse_index(g->f, scores(g, CUDNN_DATA_INT32), s, axis);
}

static tensor hide_padding(const graph *g, tensor s)
{
    tensor query = index_of(g, s, QUERY), key = index_of(g, s, KEY);
    tensor has_query = CONDITION(g, CMP_LT, query, g->n_queries);
    tensor has_key = CONDITION(g, CMP_LT, key, g->n_keys);
    tensor seen = CONDITION(g, LOGICAL_AND, has_query, has_key);
    return ON_SCORES(g, BINARY_SELECT, s, g->hidden, seen);
}

static tensor hide_outside_band(const graph *g, tensor s)
{
    if (g->m->causal) {
        tensor query = index_of(g, s, QUERY), key = index_of(g, s, KEY);
        tensor seen = CONDITION(g, CMP_GE, query, key);
        s = ON_SCORES(g, BINARY_SELECT, s, g->hidden, seen);
    }
    if (g->m->window) {
        tensor query = index_of(g, s, QUERY), key = index_of(g, s, KEY);
        tensor window = sw_fuse_constant(g->f, SW_AT_WINDOW, CUDNN_DATA_INT32);
        tensor end = POINTWISE(g, scores(g, CUDNN_DATA_INT32), ADD, key, window);
        tensor seen = CONDITION(g, CMP_GT, end, query);
        s = ON_SCORES(g, BINARY_SELECT, s, g->hidden, seen);
    }
    return s;
}

static tensor queries_by_keys(const graph *g, tensor a, tensor b)
{
    return sw_fuse_product(g->f, scores(g, CUDNN_DATA_FLOAT), a, b,
                           (sw_fused_sides){.m = g->n_queries.descriptor, .n = g->n_keys.descriptor});
}

static void sum_over_keys(const graph *g, tensor y, tensor s, tensor rows)
{
    sw_fuse_product(g->f, y, s, rows,
                    (sw_fused_sides){.m = g->n_queries.descriptor, .k = g->n_keys.descriptor});
}

static tensor score(const graph *g)
{
    tensor s = queries_by_keys(g, g->q, g->k);
    s = ON_SCORES(g, MUL, s, g->scale);
    if (g->m->masks_keys) {
        tensor bias = sw_fuse_operand(g->f, SW_AT_KEY_BIAS, mask(g, 1, 1));
        s = ON_SCORES(g, ADD, s, bias);
    }
    return g->m->has_lengths ? hide_padding(g, s) : s;
}

/* ---- The passes ---- */

static void fuse_forward(const graph *g)
{
    sw_fusion *f = g->f;
    tensor s = hide_outside_band(g, score(g));
    tensor largest = sw_fuse_reduction(f, sw_fuse_inner(f, one_a_query(g)), CUDNN_REDUCE_TENSOR_MAX, s);
    s = ON_SCORES(g, SUB, s, largest);
    s = ON_SCORES(g, EXP, s);
    tensor total = sw_fuse_reduction(f, sw_fuse_inner(f, one_a_query(g)), CUDNN_REDUCE_TENSOR_ADD, s);
    tensor log_total = POINTWISE(g, sw_fuse_inner(f, one_a_query(g)), LOG, total);
    POINTWISE(g, sw_fuse_operand(f, SW_AT_LSE, like_lse(g)), ADD, largest, log_total);

    tensor weights = scores(g, CUDNN_DATA_BFLOAT16);
    if (g->kept.descriptor) {
        s = ON_SCORES(g, DIV, s, total);
        s = ON_SCORES(g, MUL, s, g->gain);
        POINTWISE(g, weights, MUL, s, g->kept);
    } else {
        POINTWISE(g, weights, DIV, s, total);
    }
    tensor v = sw_fuse_operand(f, SW_AT_V, like_keys(g));
    sum_over_keys(g, sw_fuse_operand(f, SW_AT_OUT, like_output(g)), weights, v);
}

/* A gradient of the keys or values: the scores' transpose times `rows`, summed over the heads that share. */
static void sum_over_queries(const graph *g, int operand, tensor s, tensor rows)
{
    const sw_attention_form *m = g->m;
    sw_fusion *f = g->f;
    tensor by_key = sw_fuse_view(f, sw_fuse_inner(f, turned(like_scores(g, CUDNN_DATA_BFLOAT16))), s);
    tensor gradient = sw_fuse_operand(f, operand, like_keys(g));
    bool shared = m->heads > m->kv_heads;
    tensor by_head =
        shared ? sw_fuse_inner(f, dense(g, CUDNN_DATA_BFLOAT16, m->heads, m->n_keys, m->head_dim)) : gradient;
    sw_fuse_product(f, by_head, by_key, rows,
                    (sw_fused_sides){.m = g->n_keys.descriptor, .k = g->n_queries.descriptor});
    if (shared)
        sw_fuse_reduction(f, gradient, CUDNN_REDUCE_TENSOR_ADD, by_head);
}

/* The queries' gradient is a product of its own, which is the form that cuDNN runs without atomics. */
static void fuse_backward(const graph *g)
{
    const sw_attention_form *m = g->m;
    sw_fusion *f = g->f;
    tensor out = sw_fuse_operand(f, SW_AT_OUT, like_output(g)),
           d_out = sw_fuse_operand(f, SW_AT_D_OUT, like_output(g));
    tensor inverse_gain = sw_fuse_constant(f, SW_AT_INVERSE_GAIN, CUDNN_DATA_FLOAT);
    tensor mean = sw_fuse_inner(f, dense(g, CUDNN_DATA_FLOAT, m->heads, m->n_queries, m->head_dim));
    POINTWISE(g, mean, MUL, d_out, out);
    mean = sw_fuse_reduction(f, sw_fuse_inner(f, one_a_query(g)), CUDNN_REDUCE_TENSOR_ADD, mean);
    mean = POINTWISE(g, sw_fuse_operand(f, SW_AT_MEANS, one_a_query(g)), MUL, mean, inverse_gain);

    tensor lse = sw_fuse_operand(f, SW_AT_LSE, like_lse(g)), weights = score(g);
    weights = ON_SCORES(g, SUB, weights, lse);
    if (m->has_lengths && g->version < 91000) /* These versions subtract what lies beyond a sample's LSE. */
        weights = hide_padding(g, weights);
    weights = hide_outside_band(g, weights);
    weights = ON_SCORES(g, EXP, weights);
    tensor used = weights;
    if (g->kept.descriptor) {
        used = ON_SCORES(g, MUL, used, g->kept);
        used = ON_SCORES(g, MUL, used, g->gain);
    }
    sum_over_queries(g, SW_AT_D_V, used, d_out);

    tensor d_s = queries_by_keys(g, d_out, sw_fuse_operand(f, SW_AT_V, turned(like_keys(g))));
    if (g->kept.descriptor)
        d_s = ON_SCORES(g, MUL, d_s, g->kept);
    d_s = ON_SCORES(g, SUB, d_s, mean);
    d_s = ON_SCORES(g, MUL, d_s, weights);
    if (g->kept.descriptor)
        d_s = ON_SCORES(g, MUL, d_s, g->gain);
    d_s = ON_SCORES(g, MUL, d_s, g->scale);
    sum_over_queries(g, SW_AT_D_K, d_s, g->q);
    tensor keys = sw_fuse_view(f, sw_fuse_inner(f, like_keys(g)), g->k);
    sum_over_keys(g, sw_fuse_operand(f, SW_AT_D_Q, like_queries(g)), d_s, keys);
}

/* ---- Compiling ---- */

static sw_status refuse(int64_t version, const char *why)
{
    return sw_fail(SW_ERR_UNSUPPORTED, "cuDNN %d.%d.%d %s", (int)(version / 10000),
                   (int)(version / 100 % 100), (int)(version % 100), why);
}

/* These are the guards of NVIDIA's own front end that concern our graphs. */
sw_status sw_cudnn_check_version(const sw_attention_form *m, int64_t version, int capability)
{
    bool has_masks = m->drops || m->masks_keys;
    if (version == 91000 || version == 91001)
        return refuse(version, "has known faults in attention");
    if (m->window && has_masks && version < 91002)
        return refuse(version, "cannot join a window with dropout or a key mask");
    if (m->is_ragged && capability != 9 && (m->backward || version < 91801))
        return refuse(version, "has no deterministic kernel for packed samples on this GPU");
    if (m->is_ragged && m->backward && m->heads > m->kv_heads && version < 90600)
        return refuse(version, "cannot group the heads of packed samples");
    if (m->backward && capability == 10 && (version < 91800 || has_masks))
        return refuse(version, "has no deterministic kernel for it on this GPU");
    return SW_OK;
}

sw_status sw_compile_attention(sw_fusion *fusion, const sw_attention_form *form, int64_t version,
                               int capability)
{
    SW_TRY(sw_cudnn_check_version(form, version, capability));
    graph g = {fusion, form, .version = version};
    add_shared_operands(&g);
    (form->backward ? fuse_backward : fuse_forward)(&g);
    if (sw_fusion_compile(fusion, sw_attention_layout_of(form).library_bytes) == SW_OK)
        return SW_OK;
    return sw_fail(SW_ERR_UNSUPPORTED, "cuDNN refuses the %s pass of %lld x %lld tokens: %s",
                   form->backward ? "backward" : "forward", (long long)form->n_samples,
                   (long long)form->n_queries, sw_last_error());
}
