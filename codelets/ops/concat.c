/* Values end to end along an axis. Unbatched ones among batched ones go into every sample. */
#include "codelets/ops/ops.h"
#include "codelets/ops/walk.h"

enum { WHOLE = SW_CONCAT_INPUTS }; /* the operand after the parts */
_Static_assert((int)WHOLE < SW_WALKED_OPERANDS && (int)SW_CONCAT_INPUTS <= SW_MAX_INPUTS, "too many parts");

static int axis_of(const sw_node *node)
{
    return ((const sw_axis_attributes *)node->attributes)->axis;
}

static sw_walk walk_of(const sw_node *node, int part)
{
    sw_walk walk = {node->in[part].shape, {[WHOLE] = sw_strides_in(node->out.shape, &node->out)}};
    walk.of[part] = sw_strides_in(walk.space, &node->in[part]);
    for (int before = 0; before < part; before++)
        walk.of[WHOLE].first +=
            node->in[before].shape.dims[axis_of(node)] * walk.of[WHOLE].along[axis_of(node)];
    return walk;
}

/* Empty parts arrive as absent ones. */
static void move_parts(const sw_call *call, bool join)
{
    for (int part = 0; part < SW_CONCAT_INPUTS; part++) {
        if (!call->operands[part].data)
            continue;
        for (sw_cursor c = sw_walk_start(call, walk_of(sw_node_of(call), part)); sw_walk_next(&c);)
            if (join)
                sw_strip_copy(call, c.at[WHOLE], c.at[part], c.n);
            else
                sw_strip_add(call, c.at[part], c.at[WHOLE], c.n);
    }
}

static sw_status forward(const sw_call *call)
{
    move_parts(call, true);
    return SW_OK;
}

static sw_status backward(const sw_call *call)
{
    move_parts(call, false);
    return SW_OK;
}

static sw_status launch_parts(const sw_call *call, bool join)
{
    for (int part = 0; part < SW_CONCAT_INPUTS; part++)
        if (call->operands[part].data)
            SW_TRY(sw_launch_walk(call, walk_of(sw_node_of(call), part),
                                  join ? (sw_walker){"walk_copy", 2, {WHOLE, part}, .sums = false}
                                       : (sw_walker){"walk_add", 2, {part, WHOLE}, .sums = true}));
    return SW_OK;
}

static sw_status launch_forward(const sw_call *call)
{
    return launch_parts(call, true);
}

static sw_status launch_backward(const sw_call *call)
{
    return launch_parts(call, false);
}

static const sw_codelet forward_codelet = {
    "copy", SW_ANY_FLOAT | SW_CHEAP, {[SW_CPU] = forward, SW_ON_ACCELERATORS(launch_forward)}};
static const sw_codelet backward_codelet = {
    "add", SW_ANY_FLOAT, {[SW_CPU] = backward, SW_ON_ACCELERATORS(launch_backward)}};

static sw_status infer(sw_node *node)
{
    const sw_signature *first = &node->in[0];
    SW_TRY(sw_resolve_axis(first, &((sw_axis_attributes *)node->attributes)->axis));
    int axis = axis_of(node);
    for (int part = 0; axis == 0 && part < SW_CONCAT_INPUTS; part++)
        SW_TRY(sw_expect_within_position(node, part, 0));
    node->out.shape = first->shape;
    for (const sw_signature *part = first + 1; part < first + SW_CONCAT_INPUTS && part->name; part++) {
        sw_shape across = part->shape;
        across.dims[axis] = first->shape.dims[axis];
        if (!sw_shape_equal(across, first->shape))
            return sw_fail(SW_ERR_SHAPE,
                           "'%s' has shape %s and '%s' has %s, but they may differ along axis %d only",
                           first->name, sw_shape_show(first->shape).text, part->name,
                           sw_shape_show(part->shape).text, axis);
        node->out.shape.dims[axis] += part->shape.dims[axis];
    }
    sw_shape leading = node->out.shape;
    leading.n_dims = axis;
    node->positions = sw_max(1, sw_shape_size(leading));
    return SW_OK;
}

static void add_forward(sw_program *program, const sw_node *node, sw_wiring *w)
{
    sw_keep_dtype(program, node, w);
    sw_program_op op = {&forward_codelet, {[WHOLE] = {w->out, SW_WRITE}}, .positions = node->positions};
    for (int part = 0; part < SW_CONCAT_INPUTS; part++)
        op.operands[part] = (sw_operand){w->in[part], SW_READ};
    sw_program_add(program, op);
}

static void add_backward(sw_program *program, const sw_node *node, sw_wiring *w)
{
    for (int part = 0; part < SW_CONCAT_INPUTS; part++) {
        sw_program_op op = {&backward_codelet, {[WHOLE] = {w->d_out, SW_READ}}, .positions = node->positions};
        op.operands[part] = (sw_operand){w->d_in[part], SW_ADD};
        if (w->d_in[part])
            sw_program_add(program, op);
    }
}

const sw_op sw_concat_op = {
    .name = "concat",
    .n_inputs = SW_CONCAT_INPUTS,
    .optional = ~1U,
    .infer = infer,
    .describe = sw_describe_axis,
    .forward = add_forward,
    .backward = add_backward,
};
