/* Attention and its gradients, against the CPU's plain kernel. */
#include "tests/devices/bench.h"

#include "base/random.h"
#include "codelets/accelerator/attention.h"

#include <math.h>

typedef struct attention_case {
    const char *name;
    int64_t n_samples, n_queries, n_keys, heads, kv_heads, head_dim;
    bool causal;
    int64_t window;
    bool padded;
    float dropout;
} attention_case;

static const attention_case cases[] = {
    {"everything at once", 2, 9, 9, 4, 2, 3, true, 4, true, 0.3F},
    {"one element", 1, 1, 1, 1, 1, 1, true, 0, false, 0},
    {"cross", 2, 37, 110, 2, 2, 13, false, 0, false, 0},
    {"heads of two chunks", 1, 35, 35, 2, 1, 83, true, 0, false, 0},
    {"window", 1, 131, 131, 2, 1, 5, true, 40, false, 0},
    {"endless window", 1, 40, 40, 1, 1, 7, true, INT64_MAX, false, 0},
    {"only padding", 1, 5, 3, 1, 1, 4, false, 0, true, 0},
    /* In bf16, cuDNN takes these. */
    {"causal", 4, 64, 64, 2, 2, 64, true, 0, false, 0},
    {"grouped", 1, 128, 128, 4, 2, 16, true, 0, false, 0},
    {"more keys", 3, 64, 128, 1, 1, 32, false, 0, false, 0},
};

enum { Q, K, V, D_OUT, OUT, LSE, D_Q, D_K, D_V, N_ARRAYS };
enum { KEY = 77 };

typedef struct arrays {
    sw_array at[N_ARRAYS], mask;
    int64_t each[N_ARRAYS]; /* elements of a sample */
} arrays;

static arrays make_arrays(const attention_case *c, sw_dtype dtype)
{
    int64_t queries = c->n_queries * c->heads * c->head_dim, keys = c->n_keys * c->kv_heads * c->head_dim;
    arrays a = {
        .each = {queries, keys, keys, queries, queries, c->n_queries * c->heads, queries, keys, keys}};
    for (int i = 0; i < N_ARRAYS; i++)
        a.at[i] = i < OUT ? random_array(dtype, c->n_samples * a.each[i], (uint64_t)i, 1)
                          : poisoned_array(i == LSE ? SW_F32 : dtype, c->n_samples * a.each[i]);
    if (c->padded)
        a.mask = poisoned_array(SW_I32, c->n_samples * c->n_keys);
    for (int64_t i = 0; c->padded && i < c->n_samples * c->n_keys; i++)
        ((int32_t *)a.mask.data)[i] = i >= 3 && i % 5;
    return a;
}

static sw_attention_problem problem_of(const attention_case *c)
{
    return (sw_attention_problem){c->n_queries,
                                  c->n_keys,
                                  c->heads,
                                  c->kv_heads,
                                  c->head_dim,
                                  .q_stride = c->heads * c->head_dim,
                                  .kv_stride = c->kv_heads * c->head_dim,
                                  .causal = c->causal,
                                  .window = c->window,
                                  .scale = 3 / sqrtf((float)c->head_dim),
                                  .dropout = c->dropout};
}

static void attend_plainly(const attention_case *c, const arrays *a, int64_t sample)
{
    sw_array at[N_ARRAYS];
    for (int i = 0; i < N_ARRAYS; i++)
        at[i] = sw_array_at(a->at[i], sample * a->each[i]);
    sw_attention_problem p = problem_of(c);
    p.q = at[Q];
    p.k = at[K];
    p.v = at[V];
    p.key_mask = c->padded ? sw_array_at(a->mask, sample * c->n_keys).data : NULL;
    p.dropout_key = sw_random(KEY, (uint64_t)sample);
    p.scratch = scratch_array(sw_attention_scratch_bytes(c->n_queries, c->n_keys, c->head_dim));
    sw_range queries = {0, c->n_queries};
    sw_plain_attention_forward(&p, queries, at[OUT], at[LSE].data);
    sw_plain_attention_backward(
        &p, &(sw_attention_gradients){
                at[OUT], at[D_OUT], at[LSE].data, queries, {0, c->n_keys}, at[D_Q], at[D_K], at[D_V]});
}

static void attend(sw_worker *worker, const attention_case *c, const arrays *a)
{
    sw_attention_problem p = problem_of(c);
    sw_attention_arguments arguments = {sw_place_of(a->at[Q]),
                                        sw_place_of(a->at[K]),
                                        sw_place_of(a->at[V]),
                                        sw_place_of(a->mask),
                                        sw_place_of(a->at[OUT]),
                                        sw_place_of(a->at[LSE]),
                                        .n_queries = p.n_queries,
                                        .n_keys = p.n_keys,
                                        .heads = p.heads,
                                        .kv_heads = p.kv_heads,
                                        .head_dim = p.head_dim,
                                        .q_stride = p.q_stride,
                                        .kv_stride = p.kv_stride,
                                        .causal = p.causal,
                                        .window = p.window,
                                        .own_queries = c->n_samples * p.n_queries,
                                        .own_keys = c->n_samples * p.n_keys,
                                        .key = KEY,
                                        .scale = p.scale,
                                        .dropout = p.dropout};
    REQUIRE_OK(sw_attend(worker, &arguments));
    arguments.d_out = sw_place_of(a->at[D_OUT]);
    arguments.dq = sw_place_of(a->at[D_Q]);
    arguments.dk = sw_place_of(a->at[D_K]);
    arguments.dv = sw_place_of(a->at[D_V]);
    REQUIRE_OK(sw_attend(worker, &arguments));
}

static void check_case(sw_worker *worker, const attention_case *c, sw_dtype dtype, double tolerance)
{
    arrays here = make_arrays(c, dtype), there = here;
    for (int i = 0; i < N_ARRAYS; i++)
        there.at[i] = bench_put(here.at[i], c->n_samples * here.each[i], 0);
    there.mask = bench_put(here.mask, c->n_samples * c->n_keys, 0);
    attend(worker, c, &there);
    for (int64_t sample = 0; sample < c->n_samples; sample++)
        attend_plainly(c, &here, sample);
    for (int i = OUT; i < N_ARRAYS; i++) {
        int64_t n = c->n_samples * here.each[i];
        int64_t wrong = i == LSE ? -1 /* it shows in the gradients, and means nothing for a masked query */
                                 : first_difference(bench_get(there.at[i], n), here.at[i], n, tolerance);
        CHECK(wrong < 0, "%s in type %d: array %d differs at %lld", c->name, dtype, i, (long long)wrong);
    }
    bench_clear(c->name);
}

TEST(attention_is_the_plain_kernels)
{
    sw_worker *worker = bench_open();
    for (size_t i = 0; i < SW_COUNT(cases); i++) {
        check_case(worker, &cases[i], SW_F32, 1e-5);
        check_case(worker, &cases[i], SW_BF16, 0x1p-6); /* tensor cores round the weights to bf16 as well */
    }
    bench_close();
}
