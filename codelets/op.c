#include "codelets/op.h"

sw_status sw_expect_shape(const sw_node *node, int input, const char *part, sw_shape shape)
{
    const sw_signature *value = &node->in[input];
    if (!value->name || sw_shape_equal(value->shape, shape))
        return SW_OK;
    return sw_fail(SW_ERR_SHAPE, "the %s '%s' has shape %s, but must have %s", part, value->name,
                   sw_shape_show(value->shape).text, sw_shape_show(shape).text);
}

sw_status sw_expect_weight(const sw_node *node, int input, const char *part, sw_shape shape)
{
    if (node->in[input].batched)
        return sw_fail(SW_ERR_SHAPE, "the %s '%s' depends on an input; it must come from parameters alone",
                       part, node->in[input].name);
    return sw_expect_shape(node, input, part, shape);
}

sw_status sw_expect_batched(const sw_node *node, int input, const char *part)
{
    if (!node->in[input].name || node->in[input].batched)
        return SW_OK;
    return sw_fail(SW_ERR_SHAPE, "the %s '%s' is not batched; it must depend on an input", part,
                   node->in[input].name);
}

sw_status sw_expect_sequence(const sw_node *node, int input)
{
    const sw_signature *value = &node->in[input];
    if (!node->packed_length || (value->batched && value->shape.n_dims > 0 && value->shape.dims[0] == 1))
        return SW_OK;
    return sw_fail(SW_ERR_SHAPE,
                   "'%s' has shape %s, but in a packed graph it must be batched and one position, [1, ...]",
                   value->name, sw_shape_show(value->shape).text);
}

sw_status sw_expect_within_position(const sw_node *node, int input, int axis)
{
    const sw_signature *value = &node->in[input];
    if (!node->packed_length || !value->batched || value->shape.n_dims == 0 || value->shape.dims[axis] != 1)
        return SW_OK;
    return sw_fail(SW_ERR_UNSUPPORTED,
                   "'%s' has shape %s, and in a packed graph this operation sees one position, so it cannot "
                   "work along axis %d; use a graph that is not packed, or if that axis is not the "
                   "positions, reshape it away",
                   value->name, sw_shape_show(value->shape).text, axis);
}

sw_status sw_expect_countable(sw_shape shape)
{
    int64_t size = 1;
    for (int d = 0; d < shape.n_dims; d++)
        if (!sw_checked_mul(size, sw_max(shape.dims[d], 1), &size))
            return sw_fail(SW_ERR_SHAPE,
                           "the result would have shape %s, which is too many elements to count",
                           sw_shape_show(shape).text);
    return SW_OK;
}

sw_status sw_resolve_axis(const sw_signature *value, int *axis)
{
    int n_dims = value->shape.n_dims;
    if (*axis < -n_dims || *axis >= n_dims)
        return sw_fail(SW_ERR_SHAPE,
                       "'%s' has shape %s, with no axis %d; the batch does not count as an axis", value->name,
                       sw_shape_show(value->shape).text, *axis);
    *axis += *axis < 0 ? n_dims : 0;
    return SW_OK;
}

bool sw_broadcast_shapes(sw_shape a, sw_shape b, sw_shape *both)
{
    *both = a.n_dims > b.n_dims ? a : b;
    for (int back = 1; back <= a.n_dims && back <= b.n_dims; back++) {
        int64_t of_a = a.dims[a.n_dims - back], of_b = b.dims[b.n_dims - back];
        if (of_a != of_b && of_a != 1 && of_b != 1)
            return false;
        both->dims[both->n_dims - back] = of_a == 1 ? of_b : of_a;
    }
    return true;
}

sw_status sw_infer_like_input(sw_node *node)
{
    node->out.shape = node->in[0].shape;
    node->positions = sw_shape_rows(node->out.shape);
    return SW_OK;
}
