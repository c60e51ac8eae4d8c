/* Elements chosen along an axis by indices, which stretch over the other axes as the value does. */
#include "codelets/ops/ops.h"
#include "codelets/ops/walk.h"

enum { X, INDICES, CHOSEN };

static int axis_of(const sw_node *node)
{
    return ((const sw_axis_attributes *)node->attributes)->axis;
}

/* The walk stays at the start of X's axis, where an index counts in steps of `stride`. */
static sw_walk walk_of(const sw_node *node, int64_t *stride)
{
    sw_shape space = node->out.shape;
    sw_walk walk = {space,
                    {[X] = sw_strides_in(space, &node->in[X]),
                     [INDICES] = sw_strides_in(space, &node->in[INDICES]),
                     [CHOSEN] = sw_strides_in(space, &node->out)}};
    *stride = walk.of[X].along[axis_of(node)];
    walk.of[X].along[axis_of(node)] = 0;
    return walk;
}

static void move_chosen(const sw_call *call, bool back)
{
    int64_t stride;
    for (sw_cursor c = sw_walk_start(call, walk_of(sw_node_of(call), &stride)); sw_walk_next(&c);) {
        const int32_t *indices = c.at[INDICES].array.data;
        int64_t n = c.at[INDICES].step == 0 ? c.n : 1; /* points with the same index */
        for (int64_t i = 0; i < c.n; i += n) {
            sw_strip x = c.at[X], chosen = c.at[CHOSEN];
            x.array = sw_array_at(x.array, i * x.step + indices[i * c.at[INDICES].step] * stride);
            chosen.array = sw_array_at(chosen.array, i * chosen.step);
            if (back)
                sw_strip_add(call, x, chosen, n);
            else
                sw_strip_copy(call, chosen, x, n);
        }
    }
}

static sw_status forward(const sw_call *call)
{
    move_chosen(call, false);
    return SW_OK;
}

static sw_status backward(const sw_call *call)
{
    move_chosen(call, true);
    return SW_OK;
}

static sw_status launch(const sw_call *call, sw_walker walker)
{
    sw_walk walk = walk_of(sw_node_of(call), &walker.number);
    return sw_launch_walk(call, walk, walker);
}

static sw_status launch_forward(const sw_call *call)
{
    return launch(call, (sw_walker){"walk_copy", 3, {CHOSEN, X, INDICES}, .sums = false});
}

static sw_status launch_backward(const sw_call *call)
{
    return launch(call, (sw_walker){"walk_add", 3, {X, CHOSEN, INDICES}, .sums = true});
}

static const sw_codelet forward_codelet = {
    "gather", SW_ANY_FLOAT | SW_CHEAP, {[SW_CPU] = forward, SW_ON_ACCELERATORS(launch_forward)}};
static const sw_codelet backward_codelet = {
    "gather", SW_ANY_FLOAT, {[SW_CPU] = backward, SW_ON_ACCELERATORS(launch_backward)}};

static sw_status infer(sw_node *node)
{
    const sw_signature *x = &node->in[X], *indices = &node->in[INDICES];
    SW_TRY(sw_resolve_axis(x, &((sw_axis_attributes *)node->attributes)->axis));
    int axis = axis_of(node);
    if (axis == 0)
        SW_TRY(sw_expect_within_position(node, X, 0));
    if (x->shape.dims[axis] == 0)
        return sw_fail(SW_ERR_SHAPE, "'%s' has shape %s, with nothing to choose from along axis %d", x->name,
                       sw_shape_show(x->shape).text, axis);
    sw_shape across = x->shape;
    across.dims[axis] = 1;
    if (indices->shape.n_dims != across.n_dims ||
        !sw_broadcast_shapes(across, indices->shape, &node->out.shape))
        return sw_fail(SW_ERR_SHAPE,
                       "'%s' has shape %s and the indices '%s' have %s; they need as many axes, and sizes "
                       "that are equal or 1 on all but axis %d",
                       x->name, sw_shape_show(x->shape).text, indices->name,
                       sw_shape_show(indices->shape).text, axis);
    SW_TRY(sw_expect_countable(node->out.shape));
    int64_t stride;
    node->positions = sw_walk_positions(walk_of(node, &stride));
    node->limits[INDICES].end = x->shape.dims[axis];
    return SW_OK;
}

static void add_forward(sw_program *program, const sw_node *node, sw_wiring *w)
{
    sw_program_add(program,
                   (sw_program_op){&forward_codelet,
                                   {{w->in[X], SW_READ}, {w->in[INDICES], SW_READ}, {w->out, SW_WRITE}},
                                   .positions = node->positions});
}

static void add_backward(sw_program *program, const sw_node *node, sw_wiring *w)
{
    sw_program_add(program,
                   (sw_program_op){&backward_codelet,
                                   {{w->d_in[X], SW_ADD}, {w->in[INDICES], SW_READ}, {w->d_out, SW_READ}},
                                   .positions = node->positions});
}

const sw_op sw_gather_op = {
    .name = "gather",
    .n_inputs = 2,
    .integer = 1U << INDICES,
    .infer = infer,
    .describe = sw_describe_axis,
    .forward = add_forward,
    .backward = add_backward,
};
