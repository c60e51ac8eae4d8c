/* Attention. A tile may be part of a sequence: it then reads the whole sequence and computes its own rows.
 * Where there are more keys than queries, or fewer, a row holds an equal share of each. A slice has some of
 * the heads and, if there are more slices than heads, some of each sample's rows. */
#include "codelets/accelerator/attention.h"
#include "base/random.h"
#include "codelets/cpu_device.h"
#include "codelets/ops/ops.h"

#include <math.h>

enum { Q, K, V, MASK, OUT, LSE, D_OUT, D_Q, D_K, D_V }; /* given qkv, Q holds all three and so does D_Q */

_Static_assert((int)LSE == SW_ATTENTION_STATS, "the planner knows it");

static bool takes_qkv(const sw_node *node)
{
    return node->op == &sw_packed_attention_op;
}

static int64_t count_keys(const sw_node *node)
{
    return node->in[takes_qkv(node) ? Q : K].shape.dims[0];
}

/* ---- Codelets ---- */

/* The rows that a call has of one sample. */
typedef struct stretch {
    sw_attention_problem problem;
    int64_t n_rows;
    sw_range queries, keys;
    int64_t sample_row; /* the sample's first row, in operands that hold whole samples */
} stretch;

static sw_array row_of(const sw_call *call, int operand, int64_t row)
{
    return sw_array_at(call->operands[operand], row * call->widths[operand]);
}

/* A row of the queries (Q), keys (K) or values (V), or of their gradients if `first` is D_Q. */
static sw_array part_of(const sw_call *call, int first, int part, int64_t row)
{
    const sw_attention_attributes *attention = call->attributes;
    if (!takes_qkv(sw_node_of(call)))
        return row_of(call, first + part, row);
    const int64_t heads_before[] = {[K] = attention->heads, [V] = attention->heads + attention->kv_heads};
    return sw_array_at(row_of(call, first, row), heads_before[part] * attention->head_dim);
}

static stretch stretch_at(const sw_call *call, int64_t tile_row)
{
    const sw_node *node = sw_node_of(call);
    const sw_attention_attributes *attention = call->attributes;
    int64_t length = call->length ? call->length : call->positions;
    int64_t n_queries = call->length ? length : node->out.shape.dims[0];
    int64_t n_keys = call->length ? length : count_keys(node);
    int64_t sample = (call->first_row + tile_row) / call->positions;
    int64_t first = (call->first_row + tile_row) % call->positions;
    int64_t end = sw_min(length, first + call->rows - tile_row),
            row = (sample - call->first_row / call->positions) * length;
    return (stretch){.problem = {.n_queries = n_queries,
                                 .n_keys = n_keys,
                                 .heads = attention->heads,
                                 .kv_heads = attention->kv_heads,
                                 .head_dim = attention->head_dim,
                                 .q = part_of(call, Q, Q, row),
                                 .k = part_of(call, Q, K, row),
                                 .v = part_of(call, Q, V, row),
                                 .q_stride = node->in[Q].shape.dims[1],
                                 .kv_stride = node->in[takes_qkv(node) ? Q : K].shape.dims[1],
                                 .causal = attention->causal,
                                 .window = attention->window,
                                 .key_mask = call->operands[MASK].data ? row_of(call, MASK, row).data : NULL,
                                 .scale = (float)attention->scale,
                                 .dropout = call->training ? (float)attention->dropout : 0,
                                 .dropout_key = sw_random_from(sw_random(call->key, (uint64_t)sample),
                                                               (uint64_t)attention->first_head),
                                 .scratch = call->worker ? call->worker->scratch : NULL},
                     .n_rows = end - first,
                     .queries = {first * (n_queries / length), end * (n_queries / length)},
                     .keys = {first * (n_keys / length), end * (n_keys / length)},
                     .sample_row = row};
}

/* Returns a stretch with only some of its rows, which count from its first. */
static stretch narrowed(stretch all, sw_range rows)
{
    int64_t queries = sw_length(all.queries) / all.n_rows, keys = sw_length(all.keys) / all.n_rows;
    all.queries =
        (sw_range){all.queries.begin + rows.begin * queries, all.queries.begin + rows.end * queries};
    all.keys = (sw_range){all.keys.begin + rows.begin * keys, all.keys.begin + rows.end * keys};
    return all;
}

/* Returns the pairs of a query and a key that the queries before this one make under a causal mask. */
static double pairs_before(const sw_attention_problem *p, int64_t query)
{
    double rising = (double)sw_min(query, p->window > 0 ? sw_min(p->window, p->n_keys) : p->n_keys);
    return rising * rising / 2 + rising * ((double)query - rising);
}

/* Later queries see more keys, so causal slices get equal numbers of pairs, and not of rows. */
static int64_t causal_cut(const stretch *all, int64_t index, int64_t n)
{
    const sw_attention_problem *p = &all->problem;
    double first = pairs_before(p, all->queries.begin), last = pairs_before(p, all->queries.end);
    double wanted = first + (last - first) * (double)index / (double)n;
    int64_t row = 0, each = sw_length(all->queries) / all->n_rows;
    while (row < all->n_rows && (index == n || pairs_before(p, all->queries.begin + row * each) < wanted))
        row += SW_SLICE_ROWS;
    return sw_min(row, all->n_rows);
}

static sw_range forward_rows(sw_call_slice slice, const stretch *all)
{
    if (slice.grid.down <= 1 || !all->problem.causal)
        return sw_slice_rows(slice, all->n_rows, SW_SLICE_ROWS);
    int64_t index = slice.index / slice.grid.across;
    return (sw_range){causal_cut(all, index, slice.grid.down), causal_cut(all, index + 1, slice.grid.down)};
}

static sw_status forward(const sw_call *call)
{
    for (int64_t row = 0; row < call->rows;) {
        stretch all = stretch_at(call, row);
        sw_range rows = forward_rows(call->slice, &all);
        stretch own = narrowed(all, rows);
        own.problem.own_heads = sw_slice_columns(call->slice, own.problem.heads, 1);
        if (sw_length(rows) > 0)
            sw_fastest_attention(sw_cpu(call), &own.problem)
                .forward(&own.problem, own.queries, row_of(call, OUT, row + rows.begin),
                         row_of(call, LSE, row + rows.begin).data);
        row += all.n_rows;
    }
    return SW_OK;
}

/* A row costs about the same wherever it is: a late query sees many keys, and few queries see a late key. */
static sw_status differentiate(const sw_call *call, bool by_query_head)
{
    for (int64_t row = 0; row < call->rows;) {
        stretch all = stretch_at(call, row);
        sw_range rows = sw_slice_rows(call->slice, all.n_rows, SW_SLICE_ROWS);
        stretch own = narrowed(all, rows);
        sw_attention_gradients gradients = {.out = row_of(call, OUT, own.sample_row),
                                            .d_out = row_of(call, D_OUT, own.sample_row),
                                            .lse = row_of(call, LSE, own.sample_row).data,
                                            .queries = own.queries,
                                            .keys = own.keys,
                                            .dq = part_of(call, D_Q, Q, row + rows.begin),
                                            .dk = part_of(call, D_Q, K, row + rows.begin),
                                            .dv = part_of(call, D_Q, V, row + rows.begin),
                                            .by_query_head = by_query_head};
        own.problem.own_heads =
            sw_slice_columns(call->slice, own.problem.heads, sw_heads_summed(&own.problem, &gradients));
        if (sw_length(rows) > 0)
            sw_fastest_attention(sw_cpu(call), &own.problem).backward(&own.problem, &gradients);
        row += all.n_rows;
    }
    return SW_OK;
}

static sw_status backward(const sw_call *call)
{
    return differentiate(call, false);
}

static sw_status backward_by_head(const sw_call *call)
{
    return differentiate(call, true);
}

/* Operands: the gradient of the keys or the values, and its term from each query head. */
static sw_status sum_groups(const sw_call *call)
{
    const sw_attention_attributes *attention = call->attributes;
    int64_t d = attention->head_dim, group = attention->heads / attention->kv_heads;
    sw_array sum = {call->worker->scratch, SW_F32};
    for (int64_t at = 0; at < sw_call_elements(call, 0); at += d) {
        sw_array terms = sw_array_at(call->operands[1], at * group);
        for (int64_t head = 1; head < group; head++)
            sw_cpu(call)->add(head + 1 < group ? sum : sw_array_at(call->operands[0], at),
                              head > 1 ? sum : terms, sw_array_at(terms, head * d), d);
    }
    return SW_OK;
}

/* Either pass, for all of the tile's samples at once. */
sw_attention_call sw_attention_call_of(const sw_call *call)
{
    const sw_attention_attributes *attention = call->attributes;
    stretch first = stretch_at(call, 0);
    const sw_attention_problem *p = &first.problem;
    sw_attention_arguments a = {sw_place_of(p->q),
                                sw_place_of(p->k),
                                sw_place_of(p->v),
                                sw_place_at(p->key_mask),
                                sw_place_of(call->operands[OUT]),
                                sw_place_of(call->operands[LSE]),
                                sw_place_of(call->operands[D_OUT]),
                                .n_queries = p->n_queries,
                                .n_keys = p->n_keys,
                                .heads = p->heads,
                                .kv_heads = p->kv_heads,
                                .head_dim = p->head_dim,
                                .q_stride = p->q_stride,
                                .kv_stride = p->kv_stride,
                                .causal = p->causal,
                                .window = p->window,
                                .first_query = first.queries.begin,
                                .own_queries = call->rows * sw_length(first.queries) / first.n_rows,
                                .first_key = first.keys.begin,
                                .own_keys = call->rows * sw_length(first.keys) / first.n_rows,
                                .first_sample = call->first_row / call->positions,
                                .first_head = attention->first_head,
                                .key = call->key,
                                .scale = p->scale,
                                .dropout = p->dropout};
    if (a.d_out.address) {
        a.dq = sw_place_of(part_of(call, D_Q, Q, 0));
        a.dk = sw_place_of(part_of(call, D_Q, K, 0));
        a.dv = sw_place_of(part_of(call, D_Q, V, 0));
    }
    if (call->packed.padded_length) /* The planner's samples are single positions. */
        a.first_query = a.first_key = call->packed.first;
    return (sw_attention_call){a, call->packed, SW_ATTENTION_BYTES};
}

static sw_status launch(const sw_call *call)
{
    sw_attention_call whole = sw_attention_call_of(call);
    return sw_attend(call->worker, &whole);
}

enum { FLAGS = SW_ANY_FLOAT | SW_ATTENDS | SW_BY_SAMPLE | SW_ALL_SAMPLES | SW_SLICES_ITSELF };

static const sw_codelet forward_codelet = {
    "attention", FLAGS, {[SW_CPU] = forward, SW_ON_ACCELERATORS(launch)}};
static const sw_codelet backward_codelet = {
    "attention", FLAGS, {[SW_CPU] = backward, SW_ON_ACCELERATORS(launch)}};
static const sw_codelet backward_by_head_codelet = {"attention", FLAGS, {[SW_CPU] = backward_by_head}};
static const sw_codelet sum_groups_codelet = {"attention", SW_ANY_FLOAT, {[SW_CPU] = sum_groups}};

/* ---- Shape rules ---- */

static sw_status complete_options(sw_attention_attributes *attention)
{
    attention->kv_heads = attention->kv_heads ? attention->kv_heads : attention->heads;
    if (attention->heads < 1 || attention->heads > INT32_MAX || attention->kv_heads < 1 ||
        attention->heads % attention->kv_heads)
        return sw_fail(SW_ERR_ARGUMENT,
                       "heads is %lld and kv_heads %lld, but heads must be a positive multiple of kv_heads",
                       (long long)attention->heads, (long long)attention->kv_heads);
    if (attention->window < 0 || (attention->window > 0 && !attention->causal))
        return sw_fail(SW_ERR_ARGUMENT, "the window is %lld, but must be 0, or positive with causal set",
                       (long long)attention->window);
    if (!isfinite((float)attention->scale))
        return sw_fail(SW_ERR_ARGUMENT, "the scale is %g, but must be finite in fp32", attention->scale);
    return sw_expect_dropout_rate(attention->dropout);
}

/* What follows from the first input. */
static sw_status infer_queries(sw_node *node)
{
    sw_attention_attributes *attention = (void *)node->attributes;
    SW_TRY(complete_options(attention));
    sw_shape q = node->in[Q].shape;
    int64_t heads = attention->heads + (takes_qkv(node) ? 2 * attention->kv_heads : 0);
    if (q.n_dims != 2 || sw_shape_size(q) == 0 || q.dims[1] % heads)
        return sw_fail(SW_ERR_SHAPE, "'%s' has shape %s, but must be [T, %lld x D] for the %s, and not empty",
                       node->in[Q].name, sw_shape_show(q).text, (long long)heads,
                       takes_qkv(node) ? "heads of the queries, keys and values" : "heads");
    SW_TRY(sw_expect_sequence(node, Q));
    attention->head_dim = q.dims[1] / heads;
    if (attention->scale == 0)
        attention->scale = 1 / sqrt((double)attention->head_dim);
    node->positions = q.dims[0];
    node->out.shape = SW_SHAPE(q.dims[0], attention->heads * attention->head_dim);
    return SW_OK;
}

static int64_t common_divisor(int64_t a, int64_t b)
{
    return b ? common_divisor(b, a % b) : a;
}

static sw_status infer_apart(sw_node *node)
{
    SW_TRY(infer_queries(node));
    const sw_attention_attributes *attention = (const void *)node->attributes;
    sw_shape k = node->in[K].shape;
    if (k.n_dims != 2 || k.dims[0] == 0 || k.dims[1] != attention->kv_heads * attention->head_dim)
        return sw_fail(SW_ERR_SHAPE,
                       "the keys '%s' have shape %s, but must be [S, %lld heads x %lld], and not empty",
                       node->in[K].name, sw_shape_show(k).text, (long long)attention->kv_heads,
                       (long long)attention->head_dim);
    SW_TRY(sw_expect_sequence(node, K));
    SW_TRY(sw_expect_shape(node, V, "value", k));
    SW_TRY(sw_expect_shape(node, MASK, "key mask", SW_SHAPE(k.dims[0])));
    for (int input = Q; node->out.batched && input <= V; input++)
        SW_TRY(sw_expect_batched(node, input, "operand"));
    node->positions = common_divisor(node->positions, k.dims[0]);
    return SW_OK;
}

/* ---- Ops ---- */

/* A head takes so many `products` of T x S x D, and the softmax costs about as much as one more. */
static void add_op(sw_program *program, const sw_node *node, const sw_wiring *w, double products,
                   sw_program_op op)
{
    const sw_attention_attributes *attention = (const void *)node->attributes;
    int64_t n_queries = sw_max(node->out.shape.dims[0], program->longest);
    int64_t n_keys = sw_max(count_keys(node), program->longest);
    double keys_seen = (double)n_keys * (attention->causal ? 0.6 : 1);
    if (attention->window > 0)
        keys_seen = fmin(keys_seen, 1.2 * (double)attention->window);
    for (int input = Q; input <= MASK; input++)
        op.operands[input] = (sw_operand){w->in[input], SW_READ_SAMPLES};
    op.positions = node->positions;
    double flops =
        2 * (products + 1) * keys_seen * (double)sw_shape_size(node->out.shape) / (double)node->positions;
    if (node->packed_length)
        op.flops_per_length = flops / (double)n_keys;
    else
        op.flops = flops;
    op.scratch_bytes = sw_attention_scratch_bytes(n_queries, n_keys, attention->head_dim);
    sw_program_add(program, op);
}

static void add_forward(sw_program *program, const sw_node *node, sw_wiring *w)
{
    const sw_attention_attributes *attention = (const void *)node->attributes;
    sw_tensor_type lse = sw_type_of(program, w->out);
    lse.dtype = SW_F32;
    lse.size /= attention->head_dim;
    w->saved[0] = sw_program_tensor(program, lse);
    add_op(program, node, w, 2,
           (sw_program_op){.codelet = &forward_codelet,
                           {[OUT] = {w->out, SW_WRITE}, [LSE] = {w->saved[0], SW_WRITE}},
                           .heads = attention->heads});
}

/* The query heads of a group add to the same gradients of keys and values, so they cannot be in different
 * slices. Each can have gradients of its own instead, which pays for their sum once sequences are long. */
static void add_backward_by_head(sw_program *program, const sw_node *node, const sw_wiring *w,
                                 sw_program_op op)
{
    const sw_attention_attributes *attention = (const void *)node->attributes;
    op.codelet = &backward_by_head_codelet;
    op.heads = attention->heads;
    for (int input = K; input <= V; input++)
        op.operands[D_Q + input].tensor =
            sw_program_batched(program, SW_F32, count_keys(node) * attention->heads * attention->head_dim);
    add_op(program, node, w, 5, op);
    for (int input = K; input <= V; input++)
        if (w->d_in[input])
            sw_program_add(
                program,
                (sw_program_op){&sum_groups_codelet,
                                {{w->d_in[input], SW_WRITE}, {op.operands[D_Q + input].tensor, SW_READ}},
                                .positions = node->positions,
                                .scratch_bytes = attention->head_dim * (int64_t)sizeof(float)});
}

static void add_backward(sw_program *program, const sw_node *node, sw_wiring *w)
{
    const sw_attention_attributes *attention = (const void *)node->attributes;
    sw_program_op op = {.codelet = &backward_codelet,
                        {[OUT] = {w->out, SW_READ_SAMPLES},
                         [LSE] = {w->saved[0], SW_READ_SAMPLES},
                         [D_OUT] = {w->d_out, SW_READ_SAMPLES}},
                        .heads = attention->kv_heads};
    /* The kernel writes all three, wanted or not. */
    for (int input = Q; input <= V && w->in[input]; input++) {
        sw_id gradient =
            w->d_in[input] ? w->d_in[input] : sw_program_like(program, w->in[input], program->compute_type);
        op.operands[D_Q + input] = (sw_operand){gradient, SW_WRITE};
    }
    bool is_long = sw_max(count_keys(node), program->longest) >= program->long_sequence;
    if (program->long_sequence && is_long && attention->kv_heads < attention->heads && !takes_qkv(node) &&
        node->out.batched)
        add_backward_by_head(program, node, w, op);
    else
        add_op(program, node, w, 5, op);
}

static void describe(const sw_node *node, FILE *text)
{
    const sw_attention_attributes *attention = (const void *)node->attributes;
    fprintf(text, "%lld %sheads, %lld for keys, window %lld, scale %.15g and dropout %.15g",
            (long long)attention->heads, attention->causal ? "causal " : "", (long long)attention->kv_heads,
            (long long)attention->window, attention->scale, attention->dropout);
}

const sw_op sw_packed_attention_op = {
    .name = "attention",
    .n_inputs = 1,
    .uses_compute_type = true,
    .infer = infer_queries,
    .describe = describe,
    .forward = add_forward,
    .backward = add_backward,
};

const sw_op sw_attention_op = {
    .name = "attention",
    .n_inputs = 4,
    .optional = 1U << MASK,
    .integer = 1U << MASK,
    .uses_compute_type = true,
    .infer = infer_apart,
    .describe = describe,
    .forward = add_forward,
    .backward = add_backward,
};
