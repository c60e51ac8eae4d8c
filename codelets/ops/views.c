/* Operations that see one value through strides. A transposition, a slice or an expansion copies what it sees
 * of its input, and its gradient is added back through the same strides. A sum is an expansion in reverse. */
#include "codelets/ops/ops.h"
#include "codelets/ops/walk.h"

enum { DENSE, SEEN }; /* the value that has the walk's shape, and the other one */

static sw_axis_attributes axes_of(const sw_node *node)
{
    return *(const sw_axis_attributes *)node->attributes;
}

static void swap(int64_t *values, int i, int j)
{
    int64_t kept = values[i];
    values[i] = values[j];
    values[j] = kept;
}

static sw_walk walk_of(const sw_node *node)
{
    sw_axis_attributes axes = axes_of(node);
    sw_signature dense = node->out, seen = node->in[0];
    if (node->op == &sw_sum_op) {
        dense = seen;
        seen.shape.dims[axes.axis] = 1;
    }
    sw_walk walk = {
        dense.shape,
        {[DENSE] = sw_strides_in(dense.shape, &dense), [SEEN] = sw_strides_in(dense.shape, &seen)}};
    if (node->op == &sw_transpose_op)
        swap(walk.of[SEEN].along, axes.axis, axes.other_axis);
    if (node->op == &sw_slice_op)
        walk.of[SEEN].first = axes.range.begin * walk.of[SEEN].along[axes.axis];
    return walk;
}

/* ---- Codelets and ops ---- */

static sw_status copy_out(const sw_call *call)
{
    for (sw_cursor c = sw_walk_start(call, walk_of(sw_node_of(call))); sw_walk_next(&c);)
        sw_strip_copy(call, c.at[DENSE], c.at[SEEN], c.n);
    return SW_OK;
}

static sw_status add_back(const sw_call *call)
{
    for (sw_cursor c = sw_walk_start(call, walk_of(sw_node_of(call))); sw_walk_next(&c);)
        sw_strip_add(call, c.at[SEEN], c.at[DENSE], c.n);
    return SW_OK;
}

static sw_status launch_copy_out(const sw_call *call)
{
    return sw_launch_walk(call, walk_of(sw_node_of(call)),
                          (sw_walker){"walk_copy", 2, {DENSE, SEEN}, .sums = false});
}

static sw_status launch_add_back(const sw_call *call)
{
    return sw_launch_walk(call, walk_of(sw_node_of(call)),
                          (sw_walker){"walk_add", 2, {SEEN, DENSE}, .sums = true});
}

static const sw_codelet copy_codelet = {
    "copy", SW_ANY_FLOAT | SW_CHEAP, {[SW_CPU] = copy_out, SW_ON_ACCELERATORS(launch_copy_out)}};
static const sw_codelet add_codelet = {
    "add", SW_ANY_FLOAT, {[SW_CPU] = add_back, SW_ON_ACCELERATORS(launch_add_back)}};

static void add_copy(sw_program *program, const sw_node *node, sw_id dense, sw_id seen)
{
    sw_program_add(program, (sw_program_op){&copy_codelet,
                                            {[DENSE] = {dense, SW_WRITE}, [SEEN] = {seen, SW_READ}},
                                            .positions = node->positions});
}

static void add_sum(sw_program *program, const sw_node *node, sw_id seen, sw_id dense)
{
    sw_program_add(program, (sw_program_op){&add_codelet,
                                            {[DENSE] = {dense, SW_READ}, [SEEN] = {seen, SW_ADD}},
                                            .positions = node->positions});
}

void sw_keep_dtype(sw_program *program, const sw_node *node, sw_wiring *w)
{
    sw_tensor_type type = sw_type_of(program, w->out);
    type.dtype = sw_type_of(program, w->in[0]).dtype;
    for (int i = 1; i < node->op->n_inputs; i++)
        if (w->in[i] && sw_type_of(program, w->in[i]).dtype != type.dtype)
            return;
    w->out = sw_program_tensor(program, type);
}

static void forward(sw_program *program, const sw_node *node, sw_wiring *w)
{
    sw_keep_dtype(program, node, w);
    add_copy(program, node, w->out, w->in[0]);
}

static void backward(sw_program *program, const sw_node *node, sw_wiring *w)
{
    add_sum(program, node, w->d_in[0], w->d_out);
}

static void sum_forward(sw_program *program, const sw_node *node, sw_wiring *w)
{
    add_sum(program, node, w->out, w->in[0]);
}

static void sum_backward(sw_program *program, const sw_node *node, sw_wiring *w)
{
    add_copy(program, node, w->d_in[0], w->d_out);
}

/* ---- Shape rules ---- */

static sw_status give_shape(sw_node *node, sw_shape shape)
{
    node->out.shape = shape;
    node->out.dtype = node->in[0].dtype;
    node->out.index_end = node->in[0].index_end;
    node->positions = sw_walk_positions(walk_of(node));
    return SW_OK;
}

static sw_status infer_transpose(sw_node *node)
{
    sw_axis_attributes *axes = (void *)node->attributes;
    SW_TRY(sw_resolve_axis(&node->in[0], &axes->axis));
    SW_TRY(sw_resolve_axis(&node->in[0], &axes->other_axis));
    sw_shape shape = node->in[0].shape;
    swap(shape.dims, axes->axis, axes->other_axis);
    return give_shape(node, shape);
}

static sw_status infer_slice(sw_node *node)
{
    sw_axis_attributes *axes = (void *)node->attributes;
    SW_TRY(sw_resolve_axis(&node->in[0], &axes->axis));
    if (axes->axis == 0)
        SW_TRY(sw_expect_within_position(node, 0, 0));
    sw_shape shape = node->in[0].shape;
    sw_range range = axes->range;
    if (range.begin < 0 || range.begin > range.end || range.end > shape.dims[axes->axis])
        return sw_fail(SW_ERR_SHAPE, "'%s' has shape %s, so [%lld, %lld) is not a part of its axis %d",
                       node->in[0].name, sw_shape_show(shape).text, (long long)range.begin,
                       (long long)range.end, axes->axis);
    shape.dims[axes->axis] = sw_length(range);
    return give_shape(node, shape);
}

static sw_status infer_expansion(sw_node *node)
{
    node->out.batched = true;
    return give_shape(node, node->in[0].shape);
}

static sw_status infer_sum(sw_node *node)
{
    sw_axis_attributes *axes = (void *)node->attributes;
    SW_TRY(sw_resolve_axis(&node->in[0], &axes->axis));
    if (axes->axis == 0)
        SW_TRY(sw_expect_within_position(node, 0, 0));
    sw_shape shape = {0};
    for (int d = 0; d < node->in[0].shape.n_dims; d++)
        if (d != axes->axis)
            shape.dims[shape.n_dims++] = node->in[0].shape.dims[d];
    return give_shape(node, shape);
}

void sw_describe_axis(const sw_node *node, FILE *text)
{
    sw_axis_attributes axes = axes_of(node);
    fprintf(text, "axis %d", axes.axis);
    if (node->op == &sw_transpose_op)
        fprintf(text, " and axis %d", axes.other_axis);
    if (node->op == &sw_slice_op)
        fprintf(text, " from %lld to %lld", (long long)axes.range.begin, (long long)axes.range.end);
}

const sw_op sw_transpose_op = {
    .name = "transpose",
    .n_inputs = 1,
    .untyped = 1U,
    .rearranges = true,
    .infer = infer_transpose,
    .describe = sw_describe_axis,
    .forward = forward,
    .backward = backward,
};

const sw_op sw_slice_op = {
    .name = "slice",
    .n_inputs = 1,
    .untyped = 1U,
    .rearranges = true,
    .infer = infer_slice,
    .describe = sw_describe_axis,
    .forward = forward,
    .backward = backward,
};

const sw_op sw_expand_batch_op = {
    .name = "expand_batch",
    .n_inputs = 1,
    .infer = infer_expansion,
    .forward = forward,
    .backward = backward,
};

const sw_op sw_sum_op = {
    .name = "sum",
    .n_inputs = 1,
    .infer = infer_sum,
    .describe = sw_describe_axis,
    .forward = sum_forward,
    .backward = sum_backward,
};
