/* Attention and its gradients, against the CPU's plain kernel. */
#include "tests/devices/bench.h"

#include "base/random.h"
#include "codelets/accelerator/attention.h"

#include <math.h>
#include <stdio.h>

enum { MOST_SAMPLES = 12 };

typedef struct attention_case {
    const char *name;
    int64_t n_samples, n_queries, n_keys, heads, kv_heads, head_dim;
    bool causal, padded;
    bool in_one_array; /* A row holds its queries, keys and values. */
    float dropout;
    int64_t window;
    int64_t lengths[MOST_SAMPLES]; /* of packed samples, which may be as long as n_queries */
    int64_t cuts[2];               /* the rows at which a second and a third tile begin */
    int64_t most_kib;              /* of workspace, so that cuDNN's calls are cut */
    int64_t n_launches;            /* of the backward pass on cuDNN */
} attention_case;

static const attention_case own_cases[] = {
    {"everything at once", 2, 9, 9, 4, 2, 3, .causal = true, .window = 4, .padded = true, .dropout = 0.3F},
    {"one element", 1, 1, 1, 1, 1, 1, .causal = true},
    {"cross", 2, 37, 110, 2, 2, 13, .causal = false},
    {"more queries", 2, 110, 37, 2, 1, 8, .causal = true, .window = 50},
    {"heads of two chunks", 1, 135, 135, 2, 1, 83, .causal = true},
    {"window", 1, 131, 131, 2, 1, 5, .causal = true, .window = 40},
    {"endless window", 1, 40, 40, 1, 1, 7, .causal = true, .window = INT64_MAX},
    {"only padding", 1, 5, 3, 1, 1, 4, .padded = true},
    {"a sample in tiles", 1, 150, 150, 2, 1, 8, .causal = true, .dropout = 0.2F, .cuts = {7, 100}},
    {"packed in tiles", 4, 140, 140, 2, 1, 8, .causal = true, .dropout = 0.2F, .lengths = {70, 1, 140, 63},
     .cuts = {30, 200}},
};

/* In bf16, cuDNN takes these. */
static const attention_case cudnn_cases[] = {
    {"heads of 64", 2, 384, 384, 2, 2, 64, .causal = true, .in_one_array = true, .n_launches = 1},
    {"grouped heads of 128", 1, 384, 384, 4, 2, 128, .causal = true, .n_launches = 1},
    {"more keys", 3, 64, 128, 1, 1, 32, .n_launches = 1},
    {"keys that nothing sees", 2, 40, 200, 1, 1, 32, .causal = true, .n_launches = 2},
    {"odd length", 2, 259, 259, 3, 1, 64, .causal = true, .n_launches = 2},
    {"short", 3, 9, 9, 2, 2, 8, .causal = true, .dropout = 0.1F, .n_launches = 3},
    {"sliding window", 1, 512, 512, 2, 1, 64, .causal = true, .window = 100, .n_launches = 1},
    {"dropout", 2, 384, 384, 2, 2, 64, .causal = true, .in_one_array = true, .dropout = 0.3F,
     .n_launches = 2},
    {"dropout of all", 1, 16, 16, 1, 1, 8, .causal = true, .dropout = 1, .n_launches = 3},
    {"dropout across", 2, 70, 131, 2, 1, 16, .dropout = 0.3F, .n_launches = 3},
    {"dropout in a window", 1, 301, 301, 2, 1, 128, .causal = true, .window = 33, .dropout = 0.3F,
     .n_launches = 3},
    {"key mask", 2, 256, 256, 2, 1, 64, .causal = true, .padded = true, .n_launches = 2},
    {"key mask and dropout", 2, 77, 77, 2, 1, 64, .causal = true, .padded = true, .dropout = 0.3F,
     .n_launches = 4},
    {"cut by samples", 5, 65, 65, 3, 3, 16, .causal = true, .padded = true, .dropout = 0.3F, .most_kib = 900,
     .n_launches = 12},
    {"cut by heads", 2, 65, 65, 6, 3, 16, .causal = true, .in_one_array = true, .dropout = 0.3F,
     .most_kib = 300, .n_launches = 14},
    {"packed", 7, 600, 600, 2, 1, 64, .causal = true, .lengths = {5, 300, 128, 1, 129, 77, 200},
     .n_launches = 6},
    {"packed with everything", 5, 200, 200, 2, 2, 128, .causal = true, .window = 150, .padded = true,
     .in_one_array = true, .dropout = 0.3F, .lengths = {30, 200, 2, 131, 64}, .n_launches = 8},
    {"packed and cut by samples", 5, 100, 100, 2, 2, 16, .lengths = {100, 3, 50, 9, 70}, .most_kib = 400,
     .n_launches = 6},
    {"packed and cut by heads", 2, 100, 100, 6, 3, 16, .causal = true, .dropout = 0.3F, .lengths = {100, 41},
     .most_kib = 300, .n_launches = 14},
};

enum { Q, K, V, D_OUT, OUT, LSE, D_Q, D_K, D_V, MASK, N_ARRAYS };
enum { KEY = 77, FIRST_SAMPLE = 3, FIRST_HEAD = 2 };

typedef struct arrays {
    sw_array at[N_ARRAYS];
    int64_t widths[N_ARRAYS], rows[N_ARRAYS];
    sw_sample_span samples[MOST_SAMPLES];
} arrays;

static bool is_packed(const attention_case *c)
{
    return c->lengths[0] > 0;
}

static bool is_by_key(int array)
{
    return array == K || array == V || array == D_K || array == D_V || array == MASK;
}

static arrays make_arrays(const attention_case *c, sw_dtype dtype)
{
    int64_t out = c->heads * c->head_dim, kv = c->kv_heads * c->head_dim, n_queries = 0;
    int64_t q = c->in_one_array ? out + 2 * kv : out;
    kv = c->in_one_array ? 0 : kv;
    arrays a = {.widths = {q, kv, kv, out, out, c->heads, q, kv, kv, c->padded}};
    for (int64_t i = 0; i < c->n_samples; n_queries += a.samples[i++].length)
        a.samples[i] = is_packed(c) ? (sw_sample_span){n_queries, c->lengths[i], 3 * i + 1}
                                    : (sw_sample_span){n_queries, c->n_queries, FIRST_SAMPLE + i};
    for (int i = 0; i < N_ARRAYS; i++) {
        a.rows[i] = is_by_key(i) && !is_packed(c) ? c->n_samples * c->n_keys : n_queries;
        int64_t n = a.rows[i] * a.widths[i];
        if (n > 0)
            a.at[i] = i < OUT ? random_array(dtype, n, (uint64_t)i, 1)
                              : poisoned_array(i == LSE    ? SW_F32
                                               : i == MASK ? SW_I32
                                                           : dtype,
                                               n);
    }
    for (int64_t i = 0; c->padded && i < a.rows[MASK]; i++)
        ((int32_t *)a.at[MASK].data)[i] = i >= 3 && i % 5;
    return a;
}

static sw_array row_of(const attention_case *c, const arrays *a, int array, int64_t row)
{
    if (!c->in_one_array || !is_by_key(array) || array == MASK)
        return sw_array_at(a->at[array], row * a->widths[array]);
    int first = array < D_Q ? Q : D_Q;
    return sw_array_at(a->at[first],
                       row * a->widths[first] + (c->heads + (array - first - 1) * c->kv_heads) * c->head_dim);
}

static float scale_of(const attention_case *c)
{
    return 3 / sqrtf((float)c->head_dim);
}

static void attend_plainly(const attention_case *c, const arrays *a, int64_t i)
{
    sw_sample_span sample = a->samples[i];
    sw_range queries = {0, sample.length}, keys = {0, is_packed(c) ? sample.length : c->n_keys};
    sw_array at[N_ARRAYS];
    for (int array = 0; array < N_ARRAYS; array++)
        at[array] = row_of(c, a, array, is_by_key(array) && !is_packed(c) ? i * c->n_keys : sample.first);
    sw_attention_problem p = {
        queries.end,
        keys.end,
        c->heads,
        c->kv_heads,
        c->head_dim,
        .q = at[Q],
        .k = at[K],
        .v = at[V],
        .q_stride = a->widths[Q],
        .kv_stride = a->widths[c->in_one_array ? Q : K],
        .causal = c->causal,
        .window = c->window,
        .key_mask = at[MASK].data,
        .scale = scale_of(c),
        .dropout = c->dropout,
        .dropout_key = sw_random_from(sw_random(KEY, (uint64_t)sample.index), FIRST_HEAD),
        .scratch = scratch_array(sw_attention_scratch_bytes(queries.end, keys.end, c->head_dim))};
    sw_plain_attention_forward(&p, queries, at[OUT], at[LSE].data);
    sw_plain_attention_backward(&p, &(sw_attention_gradients){at[OUT], at[D_OUT], at[LSE].data, queries, keys,
                                                              .dq = at[D_Q], at[D_K], at[D_V]});
}

/* ---- On the device ---- */

static sw_attention_call call_of(const attention_case *c, const arrays *a, const void *spans, bool backward,
                                 sw_range rows)
{
    int64_t first_written = backward ? 0 : rows.begin;
    sw_attention_call call = {{sw_place_of(row_of(c, a, Q, 0)),
                               sw_place_of(row_of(c, a, K, 0)),
                               sw_place_of(row_of(c, a, V, 0)),
                               sw_place_of(a->at[MASK]),
                               sw_place_of(row_of(c, a, OUT, first_written)),
                               sw_place_of(row_of(c, a, LSE, first_written)),
                               .n_queries = c->n_queries,
                               .n_keys = c->n_keys,
                               .heads = c->heads,
                               .kv_heads = c->kv_heads,
                               .head_dim = c->head_dim,
                               .q_stride = a->widths[Q],
                               .kv_stride = a->widths[c->in_one_array ? Q : K],
                               .causal = c->causal,
                               .window = c->window,
                               .first_query = rows.begin,
                               .own_queries = sw_length(rows),
                               .first_key = rows.begin,
                               .own_keys = c->cuts[0] ? sw_length(rows) : a->rows[K],
                               .first_sample = FIRST_SAMPLE,
                               .first_head = FIRST_HEAD,
                               .key = KEY,
                               .scale = scale_of(c),
                               .dropout = c->dropout},
                              .most_bytes = c->most_kib ? c->most_kib * SW_KIB : SW_ATTENTION_BYTES};
    if (backward) {
        call.problem.d_out = sw_place_of(a->at[D_OUT]);
        call.problem.dq = sw_place_of(row_of(c, a, D_Q, rows.begin));
        call.problem.dk = sw_place_of(row_of(c, a, D_K, rows.begin));
        call.problem.dv = sw_place_of(row_of(c, a, D_V, rows.begin));
    }
    if (is_packed(c))
        call.tile = (sw_packed_tile){.padded_length = c->n_queries,
                                     .first = rows.begin,
                                     .room = a->rows[Q] + 10,
                                     .is_whole = !c->cuts[0],
                                     .n_samples = c->n_samples,
                                     .most_samples = c->n_samples,
                                     .samples = a->samples,
                                     .device_samples = spans};
    return call;
}

/* Gives the worker just the memory that a plan would, full of NaN. */
static void set_up(sw_worker *worker, const attention_case *c, const sw_attention_call passes[2],
                   sw_attention_mode mode)
{
    bool by_cudnn = mode != SW_WITHOUT_CUDNN;
    sw_attention_room room = {0};
    for (int backward = 0; backward < 2; backward++) {
        sw_attention_needs needs = sw_attention_needs_of(worker->device, by_cudnn, &passes[backward]);
        room = sw_attention_room_for_both(room, needs.room);
        CHECK(needs.by_cudnn == by_cudnn, "%s is not for cuDNN: %s", c->name, needs.obstacle);
        CHECK(!by_cudnn || !backward || needs.n_launches == c->n_launches, "%s takes %lld launches", c->name,
              (long long)needs.n_launches);
    }
    int64_t n = (room.mask_bytes + room.work_bytes) / 2;
    REQUIRE_OK(sw_attention_set_up(worker, bench_put(poisoned_array(SW_BF16, n), n, 0).data, room, mode));
}

/* GPUs before and after Hopper take packed samples only as copies. */
static bool is_refused(sw_worker *worker, const sw_attention_call *call, sw_attention_mode mode)
{
    return call->tile.padded_length && mode == SW_CUDNN_IN_PLACE &&
           sw_attention_prepare(worker->device, call, mode) != SW_OK &&
           strstr(sw_last_error(), "on this GPU");
}

static void attend(sw_worker *worker, const attention_case *c, const arrays *a, sw_attention_mode mode)
{
    const void *spans = bench_put((sw_array){(void *)a->samples, SW_I32}, sizeof a->samples / 4, 0).data;
    sw_range all = {0, a->rows[Q]};
    const sw_attention_call passes[] = {call_of(c, a, spans, false, all), call_of(c, a, spans, true, all)};
    set_up(worker, c, passes, is_refused(worker, &passes[1], mode) ? SW_CUDNN_ON_PADDED_COPIES : mode);
    const int64_t cuts[] = {0, c->cuts[0], c->cuts[1], all.end};
    for (int backward = 0; backward < 2; backward++)
        for (int tile = c->cuts[0] ? 0 : 2; tile < 3; tile++) {
            sw_attention_call call = call_of(c, a, spans, backward, (sw_range){cuts[tile], cuts[tile + 1]});
            CHECK(sw_attend(worker, &call) == SW_OK, "%s: %s", c->name, sw_last_error());
        }
}

/* Tensor cores round the weights to bf16 as well. */
static void check_case(sw_worker *worker, const attention_case *c, sw_dtype dtype, sw_attention_mode mode)
{
    arrays here = make_arrays(c, dtype), there = here;
    for (int i = 0; i < N_ARRAYS; i++)
        there.at[i] = bench_put(here.at[i], here.rows[i] * here.widths[i], 0);
    attend(worker, c, &there, mode);
    for (int64_t sample = 0; sample < c->n_samples; sample++)
        attend_plainly(c, &here, sample);
    for (int i = OUT; i < MASK; i++) {
        int64_t n = here.rows[i] * here.widths[i];
        if (i == LSE || n == 0) /* The LSE shows in the gradients, and means nothing for a masked query. */
            continue;
        sw_array got = bench_get(there.at[i], n);
        int64_t wrong = first_difference(got, here.at[i], n, dtype == SW_F32 ? 1e-5 : 0x1p-6);
        if (wrong >= 0)
            CHECK(false, "%s in type %d: array %d has %g in row %lld and column %lld, not %g", c->name, dtype,
                  i, sw_array_get(got, wrong), (long long)(wrong / here.widths[i]),
                  (long long)(wrong % here.widths[i]), sw_array_get(here.at[i], wrong));
    }
    bench_clear(c->name);
}

TEST(our_own_attention_is_the_plain_kernels)
{
    sw_worker *worker = bench_open();
    for (size_t i = 0; i < SW_COUNT(own_cases); i++) {
        check_case(worker, &own_cases[i], SW_F32, SW_WITHOUT_CUDNN);
        check_case(worker, &own_cases[i], SW_BF16, SW_WITHOUT_CUDNN);
    }
    for (size_t i = 0; i < SW_COUNT(cudnn_cases); i++)
        check_case(worker, &cudnn_cases[i], SW_F32, SW_WITHOUT_CUDNN);
    bench_close();
}

TEST(cudnns_attention_is_the_plain_kernels)
{
    sw_worker *worker = bench_open();
    for (size_t i = 0; i < SW_COUNT(cudnn_cases) && worker->device->kind == SW_CUDA; i++)
        check_case(worker, &cudnn_cases[i], SW_BF16, SW_CUDNN_IN_PLACE);
    bench_close();
}

TEST(cudnns_attention_on_padded_copies_is_the_plain_kernels)
{
    sw_worker *worker = bench_open();
    for (size_t i = 0; i < SW_COUNT(cudnn_cases) && worker->device->kind == SW_CUDA; i++)
        if (is_packed(&cudnn_cases[i]))
            check_case(worker, &cudnn_cases[i], SW_BF16, SW_CUDNN_ON_PADDED_COPIES);
    bench_close();
}
