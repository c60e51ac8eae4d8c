/* Attention, one pair of a query and a key at a time. */
#include "codelets/cpu/dropout.h"
#include "codelets/cpu/plain/plain.h"

#include <float.h>
#include <math.h>

static bool sees(const sw_attention_problem *p, int64_t query, int64_t key)
{
    if (p->key_mask && !p->key_mask[key])
        return false;
    return !p->causal || (key <= query && (p->window <= 0 || query - key < p->window));
}

static bool within(sw_range range, int64_t i)
{
    return i >= range.begin && i < range.end;
}

/* One head's part of one row. */
static sw_array row_of(const sw_attention_problem *p, sw_array array, int64_t stride, int64_t row,
                       int64_t head)
{
    return sw_array_at(array, row * stride + head * p->head_dim);
}

static float dot(sw_array a, sw_array b, int64_t n)
{
    float sum = 0;
    for (int64_t i = 0; i < n; i++)
        sum += sw_array_get(a, i) * sw_array_get(b, i);
    return sum;
}

static void add_scaled(float *sum, float factor, sw_array x, int64_t n)
{
    for (int64_t i = 0; i < n; i++)
        sum[i] += factor * sw_array_get(x, i);
}

static void put(sw_array y, const float *x, int64_t n)
{
    for (int64_t i = 0; i < n; i++)
        sw_array_set(y, i, x[i]);
}

static float dropout_factor(const sw_attention_problem *p, int64_t head, int64_t query, int64_t key)
{
    return sw_dropout_factor(sw_dropout_rule_for(p->dropout),
                             sw_dropout_attention_stream(p->dropout_key, head, key), (uint32_t)query);
}

/* Returns the logarithm of the softmax's denominator. */
static float attend(const sw_attention_problem *p, int64_t head, int64_t query, sw_array out)
{
    int64_t d = p->head_dim, kv_head = head / (p->heads / p->kv_heads);
    float *scores = p->scratch, *sum = scores + p->n_keys;
    sw_array q = row_of(p, p->q, p->q_stride, query, head);

    float largest = -FLT_MAX, total = 0;
    for (int64_t key = 0; key < p->n_keys; key++)
        if (sees(p, query, key)) {
            scores[key] = p->scale * dot(q, row_of(p, p->k, p->kv_stride, key, kv_head), d);
            largest = fmaxf(largest, scores[key]);
        }
    for (int64_t key = 0; key < p->n_keys; key++)
        if (sees(p, query, key)) {
            scores[key] = expf(scores[key] - largest);
            total += scores[key];
        }
    memset(sum, 0, (size_t)d * sizeof *sum);
    for (int64_t key = 0; key < p->n_keys; key++)
        if (sees(p, query, key))
            add_scaled(sum, scores[key] / total * dropout_factor(p, head, query, key),
                       row_of(p, p->v, p->kv_stride, key, kv_head), d);
    put(out, sum, d);
    return largest + logf(total);
}

void sw_plain_attention_forward(const sw_attention_problem *problem, sw_range queries, sw_array out,
                                float *lse)
{
    int64_t heads = problem->heads;
    sw_range own = sw_own_heads(problem);
    for (int64_t row = 0; row < sw_length(queries); row++)
        for (int64_t head = own.begin; head < own.end; head++)
            lse[row * heads + head] = attend(problem, head, queries.begin + row,
                                             row_of(problem, out, heads * problem->head_dim, row, head));
}

/* Writes the query's gradient if it is wanted, and adds its part to dk and dv, [wanted keys, head_dim]. */
static void attend_backward(const sw_attention_problem *p, const sw_attention_gradients *g, int64_t head,
                            int64_t query, float *dq, float *dk, float *dv)
{
    int64_t d = p->head_dim, kv_head = head / (p->heads / p->kv_heads);
    sw_array q = row_of(p, p->q, p->q_stride, query, head);
    sw_array d_out = row_of(p, g->d_out, p->heads * d, query, head);
    float mean_d_weight = dot(d_out, row_of(p, g->out, p->heads * d, query, head), d);

    memset(dq, 0, (size_t)d * sizeof *dq);
    for (int64_t key = 0; key < p->n_keys; key++) {
        if (!sees(p, query, key) || !(within(g->queries, query) || within(g->keys, key)))
            continue;
        sw_array k = row_of(p, p->k, p->kv_stride, key, kv_head);
        sw_array v = row_of(p, p->v, p->kv_stride, key, kv_head);
        float weight = expf(p->scale * dot(q, k, d) - g->lse[query * p->heads + head]);
        float factor = dropout_factor(p, head, query, key);
        float d_dot = p->scale * weight * (factor * dot(d_out, v, d) - mean_d_weight);
        add_scaled(dq, d_dot, k, d);
        if (within(g->keys, key)) {
            add_scaled(dk + (key - g->keys.begin) * d, d_dot, q, d);
            add_scaled(dv + (key - g->keys.begin) * d, weight * factor, d_out, d);
        }
    }
    if (within(g->queries, query))
        put(row_of(p, g->dq, p->q_stride, query - g->queries.begin, head), dq, d);
}

void sw_plain_attention_backward(const sw_attention_problem *problem, const sw_attention_gradients *gradients)
{
    int64_t d = problem->head_dim, group = sw_heads_summed(problem, gradients);
    int64_t n_wanted = sw_length(gradients->keys), stride = sw_dkv_stride(problem, gradients);
    sw_range own = sw_own_heads(problem);
    float *dq = problem->scratch, *dk = dq + d, *dv = dk + n_wanted * d;
    for (int64_t sum = own.begin / group; sum < own.end / group; sum++) {
        memset(dk, 0, (size_t)(2 * n_wanted * d) * sizeof *dk);
        for (int64_t head = sum * group; head < (sum + 1) * group; head++)
            for (int64_t query = 0; query < problem->n_queries; query++)
                attend_backward(problem, gradients, head, query, dq, dk, dv);
        for (int64_t row = 0; row < n_wanted; row++) {
            put(row_of(problem, gradients->dk, stride, row, sum), dk + row * d, d);
            put(row_of(problem, gradients->dv, stride, row, sum), dv + row * d, d);
        }
    }
}
