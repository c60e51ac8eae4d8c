/* Attention, a block of queries against a block of keys at a time, with a running softmax.
 *
 * Scores are held as [keys, queries], so each query has a lane to itself: the softmax needs no sums across
 * lanes, and keys and values are never transposed. Every sum runs over keys or queries in their order, so in
 * fp32 its bits do not depend on which rows were asked for. */
#ifndef SW_CODELETS_CPU_VECTOR_ATTENTION_H
#define SW_CODELETS_CPU_VECTOR_ATTENTION_H

#include "codelets/cpu/subnormals.h"
#include "codelets/cpu/vector/attention_head.h"

#include <float.h>
#include <math.h>

/* ---- What the including file brings: attention_floats.h, attention_pairs.c or attention_amx.c ---- */

/* Both lay their rows out as the products below want them. Padding is cleared, so that what it holds cannot
 * matter. Of queries there are QUERIES at most. */
static void load_keys(const head *h, float *keyed, head_rows from, sw_range keys);
static void load_block(const head *h, float *queried, float *queried_t, head_rows from, int64_t count);

/* The three products, with `block` [KEYS, QUERIES] at the keys given. */

/* block = factor keyed queried_t */
static void dot_keys(const head *h, float *block, const float *keyed, sw_range keys, const float *queried_t,
                     float factor);

/* sums_t += transpose(keyed) block */
static void sum_over_keys(const head *h, const float *keyed, sw_range keys, const float *block);

/* sums [n_keys, width] += block queried, over the first `count` queries */
static void sum_over_queries(const head *h, float *sums, sw_range keys, const float *block,
                             const float *queried, int64_t count);

static void load_keys_and_values(const head *h, int64_t kv_head, sw_range keys)
{
    const sw_attention_problem *p = h->problem;
    load_keys(h, h->k, rows_of(h, p->k, p->kv_stride, 0, kv_head), keys);
    load_keys(h, h->v, rows_of(h, p->v, p->kv_stride, 0, kv_head), keys);
}

/* ---- Who sees what ---- */

/* The keys that any of the queries may see. */
static sw_range keys_seen(const sw_attention_problem *p, sw_range queries)
{
    sw_range all = {0, p->n_keys};
    if (!p->causal)
        return all;
    int64_t begin = p->window > 0 ? sw_min(queries.begin - p->window + 1, p->n_keys) : 0;
    return sw_overlap(all, (sw_range){begin, queries.end});
}

/* The start of `keys`, up to a multiple of KEYS: the softmax rescales there, whatever the queries. */
static sw_range first_key_block(sw_range keys)
{
    return (sw_range){keys.begin, sw_min(keys.end, (keys.begin / KEYS + 1) * KEYS)};
}

/* The scores of the loaded queries, which start at `first_query`, with -infinity for the hidden pairs. */
static void score(const head *h, int64_t first_query, sw_range keys)
{
    const sw_attention_problem *p = h->problem;
    dot_keys(h, h->scores, h->k, keys, h->q_t, p->scale);
    for (int64_t key = keys.begin; key < keys.end; key++) {
        sw_range seers = {0, p->key_mask && !p->key_mask[key] ? 0 : QUERIES};
        if (p->causal) {
            int64_t reach = p->window > 0 ? sw_min(p->window, p->n_queries) : p->n_queries + QUERIES;
            seers = sw_overlap(seers, (sw_range){key - first_query, key - first_query + reach});
        }
        float *row = h->scores + (key - keys.begin) * QUERIES;
        for (int32_t i = 0; i < QUERIES && sw_length(seers) < QUERIES; i += LANES) {
            ivec lane = vec_index() + i, sees = (lane >= (int32_t)seers.begin) & (lane < (int32_t)seers.end);
            vec_write(row + i, vec_select(sees, vec_read(row + i), vec_all(-INFINITY)));
        }
    }
}

/* Multiplies a block by the dropout mask. */
static void drop(const head *h, float *block, int64_t first_query, sw_range keys)
{
    sw_dropout_rule rule = sw_dropout_rule_for(h->problem->dropout);
    for (int64_t key = keys.begin; key < keys.end && rule.threshold > 0; key++, block += QUERIES) {
        uint64_t stream = sw_dropout_attention_stream(h->problem->dropout_key, h->index, key);
        for (int64_t i = 0; i < QUERIES; i += LANES)
            vec_write(block + i,
                      vec_read(block + i) * vec_dropout_factor(rule, stream, (uint32_t)(first_query + i)));
    }
}

/* ---- Forward ---- */

/* For each query: the largest score so far, and the sum of e^(score - largest). */
typedef struct softmax {
    vec largest[QUERY_VECTORS], total[QUERY_VECTORS];
} softmax;

/* Turns `count` rows of scores into weights, and brings the sums so far to the same scale. */
static void weigh(const head *h, softmax *s, int64_t count)
{
    const int64_t d = h->problem->head_dim;
    for (int64_t j = 0; j < QUERY_VECTORS; j++) {
        float *scores = h->scores + j * LANES, *sums = h->sums_t + j * LANES;
        vec largest = s->largest[j], total = {0};
        for (int64_t i = 0; i < count; i++)
            largest = vec_max(vec_read(scores + i * QUERIES), largest);
        for (int64_t i = 0; i < count; i++) {
            vec weight = vec_exp(vec_read(scores + i * QUERIES) - largest);
            vec_write(scores + i * QUERIES, weight);
            total += weight;
        }
        vec shrink = vec_exp(s->largest[j] - largest);
        for (int64_t i = 0; i < d; i++)
            vec_write(sums + i * QUERIES, vec_read(sums + i * QUERIES) * shrink);
        s->total[j] = vec_fma(s->total[j], shrink, total);
        s->largest[j] = largest;
    }
}

/* At most QUERIES queries. `lse` is at the first of them and at this head. */
static void attend(const head *h, sw_range queries, head_rows out, float *lse)
{
    const sw_attention_problem *p = h->problem;
    load_block(h, h->q, h->q_t, rows_of(h, p->q, p->q_stride, queries.begin, h->index), sw_length(queries));
    clear_rows(h, h->sums_t, QUERIES);
    softmax s = {0};
    for (int j = 0; j < QUERY_VECTORS; j++)
        s.largest[j] = vec_all(-FLT_MAX);

    for (sw_range rest = keys_seen(p, queries); sw_length(rest) > 0;) {
        sw_range keys = first_key_block(rest);
        score(h, queries.begin, keys);
        weigh(h, &s, sw_length(keys));
        drop(h, h->scores, queries.begin, keys);
        sum_over_keys(h, h->v, keys, h->scores);
        rest.begin = keys.end;
    }

    transpose(h->rows, h->sums_t, h->width, QUERIES);
    for (int64_t r = 0; r < sw_length(queries); r++) {
        float total = s.total[r / LANES][r % LANES];
        lse[r * p->heads] = s.largest[r / LANES][r % LANES] + logf(total);
        store_rows(h, rows_of(h, out.first, out.stride, r, 0), h->rows + r * h->width, 1,
                   total == 0 ? 0 : 1 / total);
    }
}

static void attention_forward(const sw_attention_problem *problem, sw_range queries, sw_array out, float *lse)
{
    unsigned mode = sw_flush_subnormals();
    int64_t heads = problem->heads, group = heads / problem->kv_heads;
    sw_range own = sw_own_heads(problem);
    head h = lay_out(problem);
    for (h.index = own.begin; h.index < own.end; h.index++) {
        if (h.index == own.begin || h.index % group == 0)
            load_keys_and_values(&h, h.index / group, keys_seen(problem, queries));
        for (int64_t row = 0; row < sw_length(queries); row += QUERIES)
            attend(&h, sw_overlap(queries, (sw_range){queries.begin + row, queries.begin + row + QUERIES}),
                   rows_of(&h, out, heads * problem->head_dim, row, h.index), lse + row * heads + h.index);
    }
    sw_restore_subnormals(mode);
}

/* ---- Backward ---- */

/* For each query: the logarithm of its softmax's denominator, and the weighted mean of its weights'
 * gradients, which equals out . d_out. */
typedef struct query_terms {
    float lse[QUERIES], mean[QUERIES];
} query_terms;

static query_terms load_queries(const head *h, const sw_attention_gradients *g, sw_range queries)
{
    const sw_attention_problem *p = h->problem;
    int64_t count = sw_length(queries), stride = p->heads * p->head_dim;
    head_rows out = rows_of(h, g->out, stride, queries.begin, h->index);
    head_rows d_out = rows_of(h, g->d_out, stride, queries.begin, h->index);
    load_block(h, h->q, h->q_t, rows_of(h, p->q, p->q_stride, queries.begin, h->index), count);
    load_block(h, h->d_out, h->d_out_t, d_out, count);
    query_terms terms = {0};
    for (int64_t r = 0; r < count; r++) {
        vec sum = {0};
        fetch_next_head(row_at(out, r), p->head_dim);
        for (int64_t i = 0; i < p->head_dim; i += LANES)
            sum = vec_fma(vec_load(row_at(out, r), i, p->head_dim),
                          vec_load(row_at(d_out, r), i, p->head_dim), sum);
        terms.mean[r] = vec_sum(sum);
        /* A query that sees no key has -infinity, and so have its scores: their difference would be NaN. */
        float lse = g->lse[(queries.begin + r) * p->heads + h->index];
        terms.lse[r] = lse < -FLT_MAX ? -FLT_MAX : lse;
    }
    return terms;
}

/* Leaves the weights, after dropout, in `scores`, and the scores' gradients in `d_scores`. */
static void differentiate(const head *h, const query_terms *terms, int64_t first_query, sw_range keys)
{
    score(h, first_query, keys);
    dot_keys(h, h->d_scores, h->v, keys, h->d_out_t, 1);
    drop(h, h->d_scores, first_query, keys);
    float *scores = h->scores, *d_scores = h->d_scores;
    for (int64_t j = 0; j < QUERIES; j += LANES) {
        vec lse = vec_read(terms->lse + j), mean = vec_read(terms->mean + j);
        for (int64_t i = j; i < sw_length(keys) * QUERIES; i += QUERIES) {
            vec weight = vec_exp(vec_read(scores + i) - lse);
            vec_write(scores + i, weight);
            vec_write(d_scores + i, weight * (vec_read(d_scores + i) - mean));
        }
    }
    drop(h, scores, first_query, keys);
}

/* At most QUERIES queries, all of them wanted or none. */
static void attend_backward(const head *h, const sw_attention_gradients *g, sw_range queries, bool wants_dq)
{
    const sw_attention_problem *p = h->problem;
    sw_range rest = wants_dq ? keys_seen(p, queries) : sw_overlap(keys_seen(p, queries), g->keys);
    if (!wants_dq && sw_length(rest) == 0)
        return;
    query_terms terms = load_queries(h, g, queries);
    clear_rows(h, h->sums_t, QUERIES);

    while (sw_length(rest) > 0) {
        sw_range keys = first_key_block(rest), wanted = sw_overlap(keys, g->keys);
        differentiate(h, &terms, queries.begin, keys);
        if (wants_dq)
            sum_over_keys(h, h->k, keys, h->d_scores);
        if (sw_length(wanted) > 0) {
            int64_t skipped = (wanted.begin - keys.begin) * QUERIES;
            sum_over_queries(h, h->dk, wanted, h->d_scores + skipped, h->q, sw_length(queries));
            sum_over_queries(h, h->dv, wanted, h->scores + skipped, h->d_out, sw_length(queries));
        }
        rest.begin = keys.end;
    }

    if (wants_dq) {
        transpose(h->rows, h->sums_t, h->width, QUERIES);
        store_rows(h, rows_of(h, g->dq, p->q_stride, queries.begin - g->queries.begin, h->index), h->rows,
                   sw_length(queries), p->scale);
    }
}

static void head_backward(const head *h, const sw_attention_gradients *g)
{
    const int64_t cuts[] = {0, g->queries.begin, g->queries.end, h->problem->n_queries};
    for (int part = 0; part < 3; part++)
        for (int64_t first = cuts[part]; first < cuts[part + 1]; first += QUERIES)
            attend_backward(h, g, (sw_range){first, sw_min(first + QUERIES, cuts[part + 1])}, part == 1);
}

static void attention_backward(const sw_attention_problem *problem, const sw_attention_gradients *gradients)
{
    unsigned mode = sw_flush_subnormals();
    sw_range wanted = gradients->keys, seen = keys_seen(problem, gradients->queries);
    sw_range needed = {sw_min(wanted.begin, seen.begin), sw_max(wanted.end, seen.end)};
    int64_t group = sw_heads_summed(problem, gradients), stride = sw_dkv_stride(problem, gradients);
    int64_t count = sw_length(wanted);
    sw_range own = sw_own_heads(problem);
    head h = lay_out(problem);
    float *dk = h.dk + wanted.begin * h.width, *dv = h.dv + wanted.begin * h.width;
    for (int64_t sum = own.begin / group; sum < own.end / group; sum++) {
        load_keys_and_values(&h, sum * group / (problem->heads / problem->kv_heads), needed);
        clear_rows(&h, dk, count);
        clear_rows(&h, dv, count);
        for (h.index = sum * group; h.index < (sum + 1) * group; h.index++)
            head_backward(&h, gradients);
        if (count > 0) {
            store_rows(&h, rows_of(&h, gradients->dk, stride, 0, sum), dk, count, problem->scale);
            store_rows(&h, rows_of(&h, gradients->dv, stride, 0, sum), dv, count, 1);
        }
    }
    sw_restore_subnormals(mode);
}

#endif
