#include "tests/ops/random_graph.h"

#include <stdio.h>
#include <stdlib.h>

enum { MOST_VALUES = 512, MOST_ELEMENTS = 96, LONGEST_AXIS = 5 };

typedef struct builder {
    dice dice;
    sw_graph *g;
    bool names_units;
    sw_value *values[MOST_VALUES]; /* floats, for later nodes to choose from */
    int n_values;
} builder;

static int draw(builder *b, int64_t n)
{
    return roll(&b->dice, n);
}

static int64_t draw_length(builder *b)
{
    return 1 + draw(b, LONGEST_AXIS);
}

static sw_shape shape_of(const sw_value *x)
{
    CU_ASSERT_FATAL(x != NULL);
    return sw_value_shape(x);
}

/* ---- Operands ---- */

static sw_value *keep(builder *b, sw_value *x)
{
    REQUIRE_OK(sw_graph_status(b->g));
    if (b->n_values < MOST_VALUES && sw_value_n_elements(x) <= MOST_ELEMENTS)
        b->values[b->n_values++] = x;
    return x;
}

static sw_value *new_input(builder *b, sw_dtype dtype, sw_shape shape)
{
    char name[32];
    snprintf(name, sizeof name, "input.%zu", b->g->inputs.n);
    return sw_input(b->g, name, dtype, shape);
}

static sw_value *parameter(builder *b, sw_shape shape)
{
    SW_EACH (old, b->g->parameters)
        if (sw_shape_equal(shape_of(*old), shape) && draw(b, 2))
            return *old;
    char name[32];
    snprintf(name, sizeof name, "parameter.%zu", b->g->parameters.n);
    double bound = sw_shape_size(shape) > MOST_ELEMENTS ? 0.3 : 1;
    sw_value *made = sw_parameter(b->g, name, shape, sw_init_uniform(-bound, bound));
    if (b->g->parameters.n > 1 && draw(b, 6) == 0)
        sw_freeze(b->g, made);
    if (draw(b, 10) == 0)
        sw_shard_over(b->g, made, "");
    return keep(b, made);
}

static sw_value *any_value(builder *b)
{
    return b->values[draw(b, b->n_values)];
}

/* Something that depends on x and has this shape. */
static sw_value *fit(builder *b, sw_value *x, sw_shape shape)
{
    int64_t size = sw_shape_size(shape), from = sw_value_n_elements(x);
    if (size == from)
        return sw_shape_equal(shape_of(x), shape) ? x : sw_reshape(b->g, x, shape);
    x = sw_reshape(b->g, x, SW_SHAPE(from));
    x = size < from ? sw_slice(b->g, x, 0, from - size, from) : x;
    if (size > from)
        x = sw_linear(b->g, sw_tanh(b->g, x), parameter(b, SW_SHAPE(size, from)), NULL);
    return sw_reshape(b->g, x, shape);
}

static sw_value *operand(builder *b, sw_shape shape)
{
    int choice = draw(b, 8);
    return choice == 0  ? new_input(b, SW_F32, shape)
           : choice < 3 ? parameter(b, shape)
                        : keep(b, fit(b, any_value(b), shape));
}

/* A parameter, or now and then something computed from one. */
static sw_value *weight(builder *b, sw_shape shape)
{
    if (draw(b, 4))
        return parameter(b, shape);
    return sw_reshape(b->g, sw_tanh(b->g, parameter(b, SW_SHAPE(sw_shape_size(shape)))), shape);
}

static sw_value *indices(builder *b, sw_shape shape)
{
    if (draw(b, 2))
        return new_input(b, SW_I32, shape);
    int64_t size = sw_shape_size(shape);
    return sw_reshape(b->g, sw_slice(b->g, new_input(b, SW_I32, SW_SHAPE(size + 1)), 0, 1, size + 1), shape);
}

/* A shape that broadcasts to this one. */
static sw_shape shrunk(builder *b, sw_shape shape, bool may_drop_axes)
{
    sw_shape less = {0};
    for (int d = may_drop_axes && draw(b, 2) ? draw(b, shape.n_dims + 1) : 0; d < shape.n_dims; d++)
        less.dims[less.n_dims++] = draw(b, 4) ? shape.dims[d] : 1;
    return less;
}

static sw_value *as_matrix(builder *b, sw_value *x, int64_t columns)
{
    return fit(b, x, SW_SHAPE(sw_shape_rows(shape_of(x)), columns));
}

/* ---- Nodes. Each takes a value with at least one axis. Statements fix the order of the throws. ---- */

static sw_value *positive(builder *b, sw_value *x)
{
    return sw_add_constant(b->g, sw_multiply(b->g, x, x), 0.5);
}

static sw_value *unary(builder *b, sw_value *x)
{
    sw_value *(*const plain[])(sw_graph *, sw_value *) = {sw_relu,    sw_sigmoid,     sw_tanh,
                                                          sw_silu,    sw_gelu,        sw_gelu_tanh,
                                                          sw_softmax, sw_log_softmax, sw_expand_batch};
    return plain[draw(b, SW_COUNT(plain))](b->g, x);
}

static sw_value *guarded_unary(builder *b, sw_value *x)
{
    switch (draw(b, 5)) {
    case 0:
        return sw_exp(b->g, sw_tanh(b->g, x));
    case 1:
        return (draw(b, 2) ? sw_log : sw_sqrt)(b->g, positive(b, x));
    case 2:
        return (draw(b, 2) ? sw_scale : sw_leaky_relu)(b->g, x, -0.6);
    case 3:
        return sw_dropout(b->g, x, 0.25);
    default:
        return sw_add(b->g, x, sw_stop_gradient(b->g, operand(b, shape_of(x))));
    }
}

static sw_value *binary(builder *b, sw_value *x)
{
    sw_value *(*const plain[])(sw_graph *, sw_value *, sw_value *) = {sw_add, sw_add, sw_subtract,
                                                                      sw_multiply};
    if (draw(b, 6) == 0)
        return sw_swiglu(b->g, x, operand(b, shape_of(x)));
    sw_value *y = operand(b, shrunk(b, shape_of(x), true));
    if (draw(b, 5) == 0)
        return sw_divide(b->g, x, positive(b, y));
    int choice = draw(b, SW_COUNT(plain));
    return draw(b, 2) ? plain[choice](b->g, x, y) : plain[choice](b->g, y, x);
}

static sw_value *linear(builder *b, sw_value *x)
{
    int64_t in = sw_shape_columns(shape_of(x)), out = draw_length(b);
    char name[32];
    snprintf(name, sizeof name, "dense.%zu", b->g->values.n);
    if (draw(b, 4) == 0)
        return sw_dense(b->g, name, x, out);
    sw_value *bias = draw(b, 2) ? weight(b, SW_SHAPE(out)) : NULL;
    return draw(b, 2) ? sw_linear(b->g, x, weight(b, SW_SHAPE(out, in)), bias)
                      : sw_linear_transposed(b->g, x, weight(b, SW_SHAPE(in, out)), bias);
}

static sw_value *matmul(builder *b, sw_value *x)
{
    sw_shape a = shape_of(x);
    if (a.n_dims == 1)
        a = shape_of(x = as_matrix(b, x, a.dims[0]));
    unsigned transpose = (unsigned)draw(b, 4);
    int64_t k = a.dims[a.n_dims - (transpose & SW_TRANSPOSE_A ? 2 : 1)], n = draw_length(b);
    a.n_dims -= 2;
    sw_shape other = a.n_dims == 0 && draw(b, 3) == 0 ? SW_SHAPE(2) : shrunk(b, a, true);
    other.dims[other.n_dims++] = transpose & SW_TRANSPOSE_B ? n : k;
    other.dims[other.n_dims++] = transpose & SW_TRANSPOSE_B ? k : n;
    return sw_matmul(b->g, x, sw_tanh(b->g, operand(b, other)), transpose);
}

static sw_value *norm(builder *b, sw_value *x)
{
    sw_shape row = SW_SHAPE(sw_shape_columns(shape_of(x)));
    sw_value *gain = weight(b, row);
    return draw(b, 2) ? sw_rms_norm(b->g, x, gain, 0.1)
                      : sw_layer_norm(b->g, x, gain, draw(b, 2) ? weight(b, row) : NULL, 0.1);
}

static sw_value *rearrange(builder *b, sw_value *x)
{
    sw_shape shape = shape_of(x);
    int axis = draw(b, shape.n_dims), begin = draw(b, shape.dims[axis]);
    switch (draw(b, 4)) {
    case 0:
        return sw_transpose(b->g, x, axis, -1 - draw(b, shape.n_dims));
    case 1:
        return sw_slice(b->g, x, axis, begin, begin + 1 + draw(b, shape.dims[axis] - begin));
    case 2:
        return sw_reshape(b->g, x, SW_SHAPE(shape.dims[axis], -1));
    default:
        return (draw(b, 2) ? sw_sum : sw_mean)(b->g, x, axis);
    }
}

static sw_value *concat(builder *b, sw_value *x)
{
    sw_shape shape = shape_of(x);
    int axis = draw(b, shape.n_dims), n = 2 + draw(b, draw(b, 3) ? 1 : 5), own = draw(b, n);
    sw_value *parts[6];
    for (int i = 0; i < n; i++) {
        shape.dims[axis] = draw(b, 3);
        parts[i] = i == own           ? x
                   : shape.dims[axis] ? operand(b, shape)
                                      : sw_silu(b->g, sw_slice(b->g, x, axis, 0, 0));
    }
    return sw_concat(b->g, parts, (size_t)n, axis);
}

static sw_value *gather(builder *b, sw_value *x)
{
    sw_shape shape = shrunk(b, shape_of(x), false);
    int axis = draw(b, shape.n_dims);
    shape.dims[axis] = draw_length(b);
    return sw_gather(b->g, x, indices(b, shape), axis);
}

/* A tall table is looked up by its owners. */
static sw_value *embedding(builder *b, sw_value *x)
{
    int64_t columns = sw_shape_columns(shape_of(x));
    x = as_matrix(b, x, columns);
    int64_t rows = shape_of(x).dims[0];
    sw_value *table = weight(b, SW_SHAPE(rows + (draw(b, 2) ? 2 : 60), columns));
    sw_value *ids = x->signature.batched && draw(b, 2) ? sw_positions(b->g, x) : indices(b, SW_SHAPE(rows));
    return sw_add(b->g, x, sw_embedding(b->g, table, ids));
}

static sw_value *attention(builder *b, sw_value *x)
{
    enum { HEAD_DIM = 2 };
    sw_attention_options options = {sizeof options, .heads = 2, .kv_heads = 1 + draw(b, 2)};
    options.causal = draw(b, 2);
    options.window = options.causal ? draw(b, 3) : 0;
    options.dropout = draw(b, 3) ? 0 : 0.25;
    if (draw(b, 3) == 0)
        return sw_packed_attention(b->g, as_matrix(b, x, (options.heads + 2 * options.kv_heads) * HEAD_DIM),
                                   &options);
    sw_value *q = as_matrix(b, x, options.heads * HEAD_DIM);
    if (draw(b, 2))
        q = sw_rope(
            b->g, q,
            &(sw_rope_options){sizeof(sw_rope_options), .head_dim = options.heads * HEAD_DIM, .theta = 9});
    sw_shape keys =
        SW_SHAPE(draw(b, 2) ? shape_of(q).dims[0] : 2 * draw_length(b), options.kv_heads * HEAD_DIM);
    sw_value *k = operand(b, keys), *v = draw(b, 4) ? operand(b, keys) : k;
    return sw_attention(b->g, q, k, v, draw(b, 2) ? indices(b, SW_SHAPE(keys.dims[0])) : NULL, &options);
}

/* ---- The whole ---- */

static void change_unit(builder *b)
{
    char name[] = {(char)('a' + draw(b, 4)), '\0'};
    if (b->names_units)
        sw_unit(b->g, name);
}

static sw_value *add_node(builder *b, sw_value *x)
{
    static sw_value *(*const nodes[])(builder *, sw_value *) = {
        unary,  unary, guarded_unary, binary,    binary, binary, linear,    linear,
        matmul, norm,  rearrange,     rearrange, concat, gather, embedding, attention};
    if (draw(b, 3) == 0)
        change_unit(b);
    if (shape_of(x).n_dims == 0 || sw_value_n_elements(x) > MOST_ELEMENTS) {
        int64_t rows = draw_length(b);
        x = fit(b, x, SW_SHAPE(2, rows, draw_length(b)));
    }
    return keep(b, nodes[draw(b, SW_COUNT(nodes))](b, x));
}

static sw_value *loss_terms(builder *b, sw_value *x, sw_value *table)
{
    int64_t rows = sw_shape_rows(shape_of(x));
    switch (draw(b, 5)) {
    case 0:
        return sw_squared_error(b->g, x, operand(b, shape_of(x)));
    case 1:
        return sw_binary_cross_entropy(b->g, x, sw_sigmoid(b->g, new_input(b, SW_F32, shape_of(x))));
    case 2:
        x = as_matrix(b, x, 3);
        break;
    default: /* fused, with a weight that is tied or its own */
        x = as_matrix(b, x, shape_of(table).dims[1]);
        x = sw_linear(b->g, x, draw(b, 2) ? table : weight(b, shape_of(table)), NULL);
    }
    return sw_cross_entropy(b->g, x, indices(b, SW_SHAPE(rows)));
}

sw_graph *random_graph(uint64_t seed)
{
    builder b = {.dice = {.seed = seed}};
    REQUIRE_OK(sw_graph_create(&b.g));
    b.names_units = draw(&b, 4);
    change_unit(&b);
    sw_shape ids = draw(&b, 2) ? SW_SHAPE(draw_length(&b)) : SW_SHAPE(2, 3);
    int64_t n_tokens = draw(&b, 2) ? 7 : 101;
    sw_value *table = parameter(&b, SW_SHAPE(n_tokens, draw_length(&b)));
    sw_value *x = keep(&b, sw_embedding(b.g, table, indices(&b, ids)));
    for (int n = 2 + draw(&b, 10); n > 0; n--) {
        if (draw(&b, 4) == 0) /* a branch, which the trunk may take up later or never */
            add_node(&b, any_value(&b));
        x = add_node(&b, x);
    }
    if (draw(&b, 3) == 0)
        change_unit(&b);
    REQUIRE_OK(sw_graph_set_loss(b.g, loss_terms(&b, x, table)));
    if (draw(&b, 3) == 0) { /* past the loss, and maybe in a unit of its own */
        change_unit(&b);
        parameter(&b, SW_SHAPE(2, 2));
    }
    for (int n = draw(&b, 2) ? 1 + draw(&b, 3) : 0; n > 0; n--) { /* further terms, from anywhere */
        sw_value *term = any_value(&b);
        if (shape_of(term).n_dims > 0 && term->signature.batched && draw(&b, 2))
            term = loss_terms(&b, term, table);
        REQUIRE_OK(sw_graph_add_loss(b.g, term, 0.25 * n));
    }
    return b.g;
}

static void *zeros(size_t count, size_t bytes)
{
    void *memory = calloc(count, bytes);
    if (!memory)
        abort();
    return memory;
}

void **random_batch(const sw_graph *graph, int64_t first, int64_t count)
{
    void **inputs = zeros(graph->inputs.n + 1, sizeof *inputs);
    for (size_t i = 0; i < graph->inputs.n; i++) {
        const sw_value *input = graph->inputs.at[i];
        int64_t each = sw_value_n_elements(input), end = input->limit.end ? input->limit.end : 3;
        inputs[i] = zeros((size_t)(count * each + 1), sizeof(float));
        for (int64_t e = 0; e < count * each; e++) {
            dice d = {.seed = sw_random(i, (uint64_t)(first * each + e))};
            bool ignored = input->limit.may_ignore && first * each + e >= each && roll(&d, 5) == 0;
            if (input->signature.dtype == SW_F32)
                ((float *)inputs[i])[e] = (float)roll(&d, 2001) / 1000 - 1;
            else
                ((int32_t *)inputs[i])[e] = ignored ? SW_IGNORE : roll(&d, end);
        }
    }
    return inputs;
}

void free_batch(void **inputs)
{
    for (void **input = inputs; *input; input++)
        free(*input);
    free(inputs);
}
