/* Attention: the plain kernel against its definition, the others against it, and parts against wholes. */
#include "tests/kernels/buffers.h"

#include <inttypes.h>
#include <math.h>

typedef struct attention_case {
    const char *name;
    int64_t n_queries, n_keys, heads, kv_heads, head_dim;
    bool causal;
    int64_t window;
    bool padded; /* the first three keys, and every fifth */
    float dropout;
} attention_case;

static const attention_case cases[] = {
    {"everything at once", 9, 9, 4, 2, 3, true, 4, true, 0.3F},
    {"one element", 1, 1, 1, 1, 1, true, 0, false, 0},
    {"causal", 101, 101, 2, 2, 64, true, 0, false, 0},
    {"cross", 37, 110, 2, 2, 13, false, 0, false, 0},
    {"grouped", 50, 50, 6, 2, 8, true, 0, false, 0},
    {"wide heads", 35, 35, 1, 1, 83, true, 0, false, 0},
    {"window", 131, 131, 2, 1, 5, true, 40, false, 0},
    {"window of one", 50, 50, 1, 1, 7, true, 1, false, 0},
    {"endless window", 40, 40, 1, 1, 7, true, INT64_MAX, false, 0},
    {"window past the keys", 110, 20, 1, 1, 6, true, 9, false, 0},
    {"more keys than queries", 33, 70, 1, 1, 6, true, 0, false, 0},
    {"padded", 70, 70, 2, 2, 17, true, 0, true, 0},
    {"only padding", 5, 3, 1, 1, 4, false, 0, true, 0},
    {"dropout", 67, 67, 3, 1, 16, true, 0, false, 0.25F},
    {"dropout, cross, padded", 34, 55, 2, 2, 9, false, 0, true, 0.5F},
};

/* Inputs and gradients have gaps between their rows, which must stay NaN. */
enum { Q_GAP = 3, KV_GAP = 5 };

typedef struct run {
    const sw_cpu_kernels *kernels;
    sw_attention_problem p;
    sw_attention_gradients g;
    float *lse;
    int64_t out_stride;
} run;

static sw_array gapped(sw_dtype dtype, int64_t rows, int64_t stride, int64_t gap, uint64_t seed)
{
    sw_array array = random_array(dtype, rows * stride, seed, 2);
    for (int64_t i = 0; i < rows * stride; i++)
        if (i % stride >= stride - gap)
            sw_array_set(array, i, NAN);
    return array;
}

/* The bits of `types` are those of q, k, v, out, d_out, dq, dk and dv. */
static run make_run(const attention_case *c, const sw_cpu_kernels *kernels, unsigned types)
{
    int64_t out_stride = c->heads * c->head_dim, q_stride = out_stride + Q_GAP;
    int64_t kv_stride = c->kv_heads * c->head_dim + KV_GAP;
    run r = {
        .kernels = kernels,
        .p = {c->n_queries, c->n_keys, c->heads, c->kv_heads, c->head_dim,
              .q = gapped(type_of(types, 0), c->n_queries, q_stride, Q_GAP, 1),
              .k = gapped(type_of(types, 1), c->n_keys, kv_stride, KV_GAP, 2),
              .v = gapped(type_of(types, 2), c->n_keys, kv_stride, KV_GAP, 3), q_stride, kv_stride, c->causal,
              c->window, .scale = 1 / sqrtf((float)c->head_dim), c->dropout, .dropout_key = 11,
              .scratch = scratch_array(sw_attention_scratch_bytes(c->n_queries, c->n_keys, c->head_dim))},
        .g = {.out = poisoned_array(type_of(types, 3), c->n_queries * out_stride),
              .d_out = random_array(type_of(types, 4), c->n_queries * out_stride, 4, 1),
              .queries = {0, c->n_queries},
              .keys = {0, c->n_keys},
              .dq = poisoned_array(type_of(types, 5), c->n_queries * q_stride),
              .dk = poisoned_array(type_of(types, 6), c->n_keys * kv_stride),
              .dv = poisoned_array(type_of(types, 7), c->n_keys * kv_stride)},
        .lse = poisoned_array(SW_F32, c->n_queries * c->heads).data,
        .out_stride = out_stride,
    };
    r.g.lse = r.lse;
    if (c->padded) {
        int32_t *mask = poisoned_array(SW_I32, c->n_keys).data;
        for (int64_t key = 0; key < c->n_keys; key++) {
            mask[key] = key >= 3 && key % 5 != 0;
            if (!mask[key]) {
                sw_array_set(r.p.k, key * kv_stride, NAN);
                sw_array_set(r.p.v, key * kv_stride, NAN);
            }
        }
        r.p.key_mask = mask;
    }
    return r;
}

static void forward(const run *r, sw_range queries)
{
    r->kernels->attention_forward(&r->p, queries, sw_array_at(r->g.out, queries.begin * r->out_stride),
                                  r->lse + queries.begin * r->p.heads);
}

static void backward(const run *r, sw_range queries, sw_range keys)
{
    sw_attention_gradients g = r->g;
    g.queries = queries;
    g.keys = keys;
    g.dq = sw_array_at(g.dq, queries.begin * r->p.q_stride);
    g.dk = sw_array_at(g.dk, keys.begin * r->p.kv_stride);
    g.dv = sw_array_at(g.dv, keys.begin * r->p.kv_stride);
    memset(r->p.scratch, 0xff,
           (size_t)sw_attention_scratch_bytes(r->p.n_queries, r->p.n_keys, r->p.head_dim));
    r->kernels->attention_backward(&r->p, &g);
}

static void compare(const char *name, const run *got, const run *wanted, double tolerance)
{
    const sw_attention_problem *p = &got->p;
    const struct {
        const char *name;
        sw_array got, wanted;
        int64_t n;
    } results[] = {
        {"out", got->g.out, wanted->g.out, p->n_queries * got->out_stride},
        {"lse", {got->lse, SW_F32}, {wanted->lse, SW_F32}, p->n_queries * p->heads},
        {"dq", got->g.dq, wanted->g.dq, p->n_queries * p->q_stride},
        {"dk", got->g.dk, wanted->g.dk, p->n_keys * p->kv_stride},
        {"dv", got->g.dv, wanted->g.dv, p->n_keys * p->kv_stride},
    };
    for (size_t i = 0; i < SW_COUNT(results); i++) {
        int64_t at = first_difference(results[i].got, results[i].wanted, results[i].n, tolerance);
        CHECK(at < 0 && (tolerance > 0 || same_bits(results[i].got, results[i].wanted, results[i].n)),
              "%s, %s: %s differs at %" PRId64, name, got->kernels->isa, results[i].name, at);
    }
}

static int64_t count_non_finite(sw_array array, int64_t n)
{
    int64_t count = 0;
    for (int64_t i = 0; i < n; i++)
        count += !isfinite(sw_array_get(array, i));
    return count;
}

/* Without dropout, and written apart from the kernels. */
static double defined_output(const sw_attention_problem *p, int64_t query, int64_t head, int64_t i)
{
    int64_t kv_offset = head * p->kv_heads / p->heads * p->head_dim;
    int64_t first = p->causal && p->window > 0 ? sw_max(0, query + 1 - p->window) : 0;
    double sum = 0, total = 0;
    for (int64_t key = first; key < (p->causal ? sw_min(query + 1, p->n_keys) : p->n_keys); key++) {
        if (p->key_mask && !p->key_mask[key])
            continue;
        double dot = 0;
        for (int64_t j = 0; j < p->head_dim; j++)
            dot += (double)sw_array_get(p->q, query * p->q_stride + head * p->head_dim + j) *
                   sw_array_get(p->k, key * p->kv_stride + kv_offset + j);
        total += exp(p->scale * dot);
        sum += exp(p->scale * dot) * sw_array_get(p->v, key * p->kv_stride + kv_offset + i);
    }
    return total > 0 ? sum / total : 0;
}

TEST(plain_attention_meets_its_definition)
{
    for (const attention_case *c = cases; c < cases + SW_COUNT(cases); c++) {
        run r = make_run(c, kernel_sets()[0], 0);
        r.p.dropout = 0;
        forward(&r, r.g.queries);
        backward(&r, r.g.queries, r.g.keys);
        for (int64_t query = 0; query < c->n_queries; query++)
            for (int64_t head = 0; head < c->heads; head++) {
                int64_t i = query % c->head_dim;
                float got = sw_array_get(r.g.out, query * r.out_stride + head * c->head_dim + i);
                CHECK(fabs(got - defined_output(&r.p, query, head, i)) < 3e-6, "%s, query %" PRId64, c->name,
                      query);
            }
        CHECK(count_non_finite(r.g.dq, c->n_queries * r.p.q_stride) == c->n_queries * Q_GAP &&
                  count_non_finite(r.g.dk, c->n_keys * r.p.kv_stride) == c->n_keys * KV_GAP &&
                  count_non_finite(r.g.dv, c->n_keys * r.p.kv_stride) == c->n_keys * KV_GAP,
              "%s: the gradients do not fill their rows exactly", c->name);
        release_arrays(c->name);
    }
}

TEST(plain_attention_backward_matches_finite_differences)
{
    run r = make_run(&cases[0], kernel_sets()[0], 0);
    forward(&r, r.g.queries);
    backward(&r, r.g.queries, r.g.keys);
    const sw_array inputs[] = {r.p.q, r.p.k, r.p.v}, gradients[] = {r.g.dq, r.g.dk, r.g.dv};
    for (int operand = 0; operand < 3; operand++)
        for (int64_t i = 0; i < r.p.n_keys * (operand ? r.p.kv_stride : r.p.q_stride); i++) {
            float centre = sw_array_get(inputs[operand], i), analytic = sw_array_get(gradients[operand], i);
            if (isnan(centre))
                continue;
            double slope = 0;
            for (int side = -1; side <= 1; side += 2) {
                sw_array_set(inputs[operand], i, centre + 0.01F * (float)side);
                forward(&r, r.g.queries);
                for (int64_t j = 0; j < r.p.n_queries * r.out_stride; j++)
                    slope += (double)sw_array_get(r.g.out, j) * sw_array_get(r.g.d_out, j) * side / 0.02;
            }
            sw_array_set(inputs[operand], i, centre);
            CHECK(fabs(slope - analytic) < 2e-4, "operand %d at %" PRId64 ": %g, not %g", operand, i,
                  analytic, slope);
        }
    release_arrays("attention");
}

TEST(vector_attention_agrees_with_its_twin)
{
    /* Between them, any two operands differ in type. */
    static const unsigned types[] = {0, 0xff, 0xaa, 0xcc, 0xf0};
    for (const attention_case *c = cases; c < cases + SW_COUNT(cases); c++)
        for (size_t t = 0; t < SW_COUNT(types); t++) {
            run wanted = make_run(c, kernel_sets()[0], types[t]);
            forward(&wanted, wanted.g.queries);
            backward(&wanted, wanted.g.queries, wanted.g.keys);
            for (const sw_cpu_kernels *const *set = kernel_sets() + 1; *set; set++) {
                run got = make_run(c, *set, types[t]), from_twin = got;
                forward(&got, got.g.queries);
                from_twin.g.out = wanted.g.out; /* in bf16, ours may have rounded the other way */
                backward(&from_twin, got.g.queries, got.g.keys);
                compare(c->name, &got, &wanted, 4e-6);
            }
            release_arrays(c->name);
        }
}

/* Weights are rounded to bf16, by 2^-8 at most, and multiply values of up to 2. */
static void check_bf16_attention(const sw_cpu_kernels *kernels)
{
    for (const attention_case *c = cases; c < cases + SW_COUNT(cases); c++)
        for (int64_t parts = 1; parts <= 3; parts += 2) {
            const unsigned types = 0x17; /* results stay fp32, so that their own rounding hides nothing */
            run wanted = make_run(c, kernel_sets()[0], types);
            sw_cpu_kernels fastest = *kernels;
            sw_attention_kernels attention = sw_fastest_attention(kernels, &wanted.p);
            fastest.attention_forward = attention.forward;
            fastest.attention_backward = attention.backward;
            run got = make_run(c, &fastest, types);
            forward(&wanted, wanted.g.queries);
            backward(&wanted, wanted.g.queries, wanted.g.keys);
            for (int64_t i = 0; i < parts; i++)
                forward(&got, sw_part(c->n_queries, parts, i));
            for (int64_t i = 0; i < parts; i++)
                backward(&got, sw_part(c->n_queries, parts, i), sw_part(c->n_keys, parts, i));
            compare(c->name, &got, &wanted, 0x1p-7);
            release_arrays(c->name);
        }
}

TEST(attention_in_bf16_agrees_with_its_twin_whole_and_in_parts)
{
    for (sw_isa isa = SW_ISA_AVX512; isa <= SW_ISA_AMX; isa++)
        check_bf16_attention(sw_cpu_kernels_up_to(isa));
}

TEST(attention_in_parts_gives_the_bits_of_the_whole)
{
    for (const sw_cpu_kernels *const *set = kernel_sets(); *set; set++)
        for (const attention_case *c = cases; c < cases + SW_COUNT(cases); c++) {
            run whole = make_run(c, *set, 0), matched = make_run(c, *set, 0), crossed = make_run(c, *set, 0);
            forward(&whole, whole.g.queries);
            backward(&whole, whole.g.queries, whole.g.keys);
            forward(&crossed, crossed.g.queries);
            for (int64_t i = 0; i < 3; i++)
                forward(&matched, sw_part(c->n_queries, 3, i));
            for (int64_t i = 0; i < 3; i++)
                backward(&matched, sw_part(c->n_queries, 3, i), sw_part(c->n_keys, 3, i));
            backward(&crossed, sw_part(c->n_queries, 2, 0), sw_part(c->n_keys, 2, 1));
            backward(&crossed, sw_part(c->n_queries, 2, 1), (sw_range){0, 0});
            backward(&crossed, (sw_range){0, 0}, sw_part(c->n_keys, 2, 0));
            compare(c->name, &matched, &whole, 0);
            compare(c->name, &crossed, &whole, 0);
            release_arrays(c->name);
        }
}

TEST(non_finite_inputs_reach_the_results_of_attention)
{
    const attention_case c = {"faults", 60, 60, 1, 1, 5, true, 0, false, 0};
    for (const sw_cpu_kernels *const *set = kernel_sets(); *set; set++)
        for (int operand = 0; operand < 4; operand++)
            for (int infinite = 0; infinite < 2; infinite++) {
                run r = make_run(&c, *set, 0);
                const sw_array inputs[] = {r.p.q, r.p.k, r.p.v, r.g.d_out};
                const int64_t strides[] = {r.p.q_stride, r.p.kv_stride, r.p.kv_stride, r.out_stride};
                sw_array_set(inputs[operand], 20 * strides[operand] + 1, infinite ? INFINITY : NAN);
                forward(&r, r.g.queries);
                backward(&r, r.g.queries, r.g.keys);
                CHECK((operand == 3 || count_non_finite(r.g.out, c.n_queries * r.out_stride) > 0) &&
                          count_non_finite(r.g.dq, c.n_queries * r.p.q_stride) > c.n_queries * Q_GAP &&
                          count_non_finite(r.g.dk, c.n_keys * r.p.kv_stride) > c.n_keys * KV_GAP,
                      "%s swallowed a fault in operand %d", (*set)->isa, operand);
                release_arrays(c.name);
            }
}
