/* Operations that leave every element where it is. */
#include "codelets/ops/ops.h"

static sw_status infer_same(sw_node *node)
{
    node->out.dtype = node->in[0].dtype;
    node->out.index_end = node->in[0].index_end;
    return sw_infer_like_input(node);
}

static sw_status infer_reshape(sw_node *node)
{
    const sw_signature *x = &node->in[0];
    sw_shape asked = *(const sw_shape *)node->attributes, shape = asked;
    if (shape.n_dims < 0 || shape.n_dims > SW_MAX_DIMS)
        return sw_fail(SW_ERR_SHAPE, "the new shape has %d axes; at most %d are possible", shape.n_dims,
                       SW_MAX_DIMS);
    int64_t *open = NULL, size = sw_shape_size(x->shape);
    for (int64_t *length = shape.dims; length < shape.dims + shape.n_dims; length++) {
        if (*length < 0 && (*length != -1 || open))
            return sw_fail(SW_ERR_SHAPE,
                           "the new shape is %s, but only one size may be negative, and only -1",
                           sw_shape_show(asked).text);
        if (*length < 0)
            *(open = length) = 1;
    }
    SW_TRY(sw_expect_countable(shape));
    if (open && sw_shape_size(shape) > 0)
        *open = size / sw_shape_size(shape);
    if (sw_shape_size(shape) != size)
        return sw_fail(SW_ERR_SHAPE, "'%s' has shape %s, whose %lld elements do not make %s", x->name,
                       sw_shape_show(x->shape).text, (long long)size, sw_shape_show(asked).text);
    SW_TRY(infer_same(node));
    node->out.shape = shape;
    node->positions = sw_shape_rows(shape);
    return SW_OK;
}

/* An unbatched tensor is copied: its first axis is part of its type, and a weight does not stay gathered. */
static void forward(sw_program *program, const sw_node *node, sw_wiring *w)
{
    if (node->out.batched) {
        w->out = w->in[0];
        return;
    }
    sw_keep_dtype(program, node, w);
    sw_program_add(program, (sw_program_op){
                                &sw_copy_codelet, {{w->out, SW_WRITE}, {w->in[0], SW_READ}}, .positions = 1});
}

static void backward(sw_program *program, const sw_node *node, sw_wiring *w)
{
    (void)program, (void)node;
    w->d_in[0] = w->d_out;
}

const sw_op sw_reshape_op = {
    .name = "reshape",
    .n_inputs = 1,
    .untyped = 1U,
    .rearranges = true,
    .infer = infer_reshape,
    .forward = forward,
    .backward = backward,
};

const sw_op sw_stop_gradient_op = {
    .name = "stop_gradient",
    .n_inputs = 1,
    .infer = infer_same,
    .forward = forward,
};
