/* Products of the matrices in two values' last axes. The walk is over the axes before those. */
#include "codelets/ops/ops.h"
#include "codelets/ops/walk.h"

enum { A, B, C }; /* C = A B. Backward, C and the one that is computed are gradients. */

static bool is_transposed(const sw_node *node, int operand)
{
    return operand != C && ((const sw_matmul_attributes *)node->attributes)->transposed[operand];
}

static const sw_signature *value_of(const sw_node *node, int operand)
{
    return operand == C ? &node->out : &node->in[operand];
}

/* Of a matrix as it enters the product: 0 gives its rows and 1 its columns. */
static int64_t side(const sw_node *node, int operand, int axis)
{
    const sw_shape *shape = &value_of(node, operand)->shape;
    return shape->dims[shape->n_dims - 2 + (is_transposed(node, operand) ? 1 - axis : axis)];
}

static sw_shape leading_axes(sw_shape shape)
{
    shape.n_dims -= 2;
    return shape;
}

static sw_walk walk_of(const sw_node *node)
{
    sw_walk walk = {.space = node->out.shape};
    walk.space.dims[walk.space.n_dims - 2] = walk.space.dims[walk.space.n_dims - 1] = 1;
    for (int operand = A; operand <= C; operand++)
        walk.of[operand] = sw_strides_in(walk.space, value_of(node, operand));
    return walk;
}

/* Whether each of an input's matrices takes part in several products. */
static bool is_stretched(const sw_node *node, int input)
{
    return node->in[input].batched != node->out.batched ||
           sw_shape_size(leading_axes(node->in[input].shape)) != sw_shape_size(leading_axes(node->out.shape));
}

/* ---- Codelets ---- */

static sw_matrix matrix_at(const sw_cursor *c, int operand, int64_t i)
{
    const sw_node *node = sw_node_of(c->call);
    sw_strip strip = c->at[operand];
    return (sw_matrix){strip.array.data ? sw_array_at(strip.array, i * strip.step) : strip.array,
                       sw_shape_columns(value_of(node, operand)->shape), is_transposed(node, operand)};
}

static sw_matrix turned(sw_matrix matrix)
{
    matrix.transposed = !matrix.transposed;
    return matrix;
}

/* A B, or the gradient of A, which is C B', or that of B, which is A' C. */
static sw_product product_for(const sw_node *node, int result, sw_matrix a, sw_matrix b, sw_matrix c)
{
    int64_t m = side(node, A, 0), k = side(node, A, 1), n = side(node, B, 1);
    sw_product p = result == C   ? (sw_product){m, n, k, a, b, .c = c}
                   : result == A ? (sw_product){m, k, n, c, turned(b), .c = a}
                                 : (sw_product){k, n, m, turned(a), c, .c = b};
    if (p.c.transposed)
        p = (sw_product){p.n, p.m, p.k, turned(p.b), turned(p.a), .c = turned(p.c)};
    p.accumulate = result != C && is_stretched(node, result);
    return p;
}

static sw_status multiply(const sw_call *call, int result)
{
    const sw_node *node = sw_node_of(call);
    for (sw_cursor c = sw_walk_start(call, walk_of(node)); sw_walk_next(&c);)
        for (int64_t i = 0; i < c.n; i++) {
            sw_product product =
                product_for(node, result, matrix_at(&c, A, i), matrix_at(&c, B, i), matrix_at(&c, C, i));
            SW_TRY(sw_call_multiply(call, &product));
        }
    return SW_OK;
}

static sw_status a_gradient(const sw_call *call)
{
    return multiply(call, A);
}

static sw_status b_gradient(const sw_call *call)
{
    return multiply(call, B);
}

static sw_status forward(const sw_call *call)
{
    return multiply(call, C);
}

static const sw_codelet codelets[] = {
    [A] = {"matmul", SW_ANY_FLOAT | SW_MULTIPLIES, {[SW_CPU] = a_gradient, SW_ON_ACCELERATORS(a_gradient)}},
    [B] = {"matmul", SW_ANY_FLOAT | SW_MULTIPLIES, {[SW_CPU] = b_gradient, SW_ON_ACCELERATORS(b_gradient)}},
    [C] = {"matmul", SW_ANY_FLOAT | SW_MULTIPLIES, {[SW_CPU] = forward, SW_ON_ACCELERATORS(forward)}},
};

/* ---- The operation ---- */

static sw_status fail_shapes(const sw_node *node, const char *reason)
{
    const sw_signature *a = &node->in[A], *b = &node->in[B];
    return sw_fail(SW_ERR_SHAPE, "cannot multiply '%s' %s%s by '%s' %s%s: %s", a->name,
                   sw_shape_show(a->shape).text, is_transposed(node, A) ? " transposed" : "", b->name,
                   sw_shape_show(b->shape).text, is_transposed(node, B) ? " transposed" : "", reason);
}

static sw_status infer(sw_node *node)
{
    sw_shape a = node->in[A].shape, b = node->in[B].shape, *out = &node->out.shape;
    if (a.n_dims < 2 || b.n_dims < 2)
        return fail_shapes(node, "each needs at least two axes; reshape a vector to [1, N] or [N, 1]");
    if (side(node, A, 1) != side(node, B, 0))
        return fail_shapes(node, "the first must have as many columns as the second has rows");
    if (!sw_broadcast_shapes(leading_axes(a), leading_axes(b), out))
        return fail_shapes(node, "the sizes of their leading axes must be equal or 1");
    out->dims[out->n_dims++] = side(node, A, 0);
    out->dims[out->n_dims++] = side(node, B, 1);
    SW_TRY(sw_expect_countable(*out));
    node->positions = sw_walk_positions(walk_of(node));
    return SW_OK;
}

static void add_product(sw_program *program, const sw_node *node, const sw_wiring *w, int result,
                        sw_operand into)
{
    sw_program_op op = {&codelets[result],
                        {[A] = {w->in[A], SW_READ}, [B] = {w->in[B], SW_READ}, [C] = {w->d_out, SW_READ}},
                        .positions = node->positions,
                        .flops = 2.0 * (double)sw_shape_size(node->out.shape) * (double)side(node, A, 1) /
                                 (double)node->positions};
    op.operands[result] = into;
    sw_program_add(program, op);
}

static void add_forward(sw_program *program, const sw_node *node, sw_wiring *w)
{
    add_product(program, node, w, C, (sw_operand){w->out, SW_WRITE});
}

static void add_backward(sw_program *program, const sw_node *node, sw_wiring *w)
{
    for (int input = A; input <= B; input++) {
        if (!w->d_in[input])
            continue;
        bool is_sum = is_stretched(node, input);
        if (is_sum)
            w->d_in[input] = sw_program_like(program, w->d_in[input], SW_F32);
        add_product(program, node, w, input, (sw_operand){w->d_in[input], is_sum ? SW_ADD : SW_WRITE});
    }
}

static void describe(const sw_node *node, FILE *text)
{
    fprintf(text, "a %s and b %s", is_transposed(node, A) ? "transposed" : "plain",
            is_transposed(node, B) ? "transposed" : "plain");
}

const sw_op sw_matmul_op = {
    .name = "matmul",
    .n_inputs = 2,
    .uses_compute_type = true,
    .infer = infer,
    .describe = describe,
    .forward = add_forward,
    .backward = add_backward,
};
