/* Declaring the loss. A value that holds cross-entropies is taken apart into terms, because each of them is
 * a mean over its own targets. */
#include "tasks/graph/loss.h"

#include <shardweave/ops.h>

#include "codelets/ops/ops.h"

#include <float.h>
#include <math.h>

/* ---- Terms ---- */

static sw_status add_term(sw_graph *graph, sw_value *value, const sw_value *targets, double weight)
{
    SW_TRY(sw_graph_status(graph));
    sw_loss *loss = &graph->loss;
    if (!(fabs(weight) <= FLT_MAX))
        return sw_fail(SW_ERR_ARGUMENT, "the weight of '%s' in the loss is %g, but must be finite in fp32",
                       sw_value_name(value), weight);
    if (loss->n_terms == SW_MAX_LOSS_TERMS)
        return sw_fail(SW_ERR_UNSUPPORTED,
                       "the loss has no room for '%s', as it has %d terms; join those without a "
                       "cross-entropy with sw_add() first, which makes one term of them",
                       sw_value_name(value), SW_MAX_LOSS_TERMS);
    loss->terms[loss->n_terms++] =
        (sw_term){value, targets, weight, .needs_mask = value->node.op == &sw_counted_op};
    return SW_OK;
}

/* A value that is not batched is averaged first, so that each sample repeats only one number. */
static sw_status add_over_all(sw_graph *graph, sw_value *value, double weight)
{
    if (!value->signature.batched)
        value = sw_expand_batch(graph, sw_mean(graph, sw_reshape(graph, value, SW_SHAPE(-1)), 0));
    return add_term(graph, value, NULL, weight);
}

static sw_status add_at_targets(sw_graph *graph, sw_value *value, sw_value *targets, double weight)
{
    if (value->node.op != &sw_cross_entropy_op || value->in[1] != targets)
        value = sw_graph_apply(graph, &sw_counted_op, (sw_value *[]){value, targets}, NULL, 0);
    return add_term(graph, value, targets, weight);
}

/* ---- Taking a value apart ---- */

static bool is_one_number(const sw_value *value)
{
    return !value->signature.batched && sw_value_n_elements(value) == 1;
}

/* Returns the targets of a cross-entropy that is only multiplied or divided by single numbers, such as a
 * learnt weight. For any other value it returns NULL. */
static sw_value *targets_of(const sw_value *value)
{
    while (value->node.op != &sw_cross_entropy_op) {
        const sw_op *op = value->node.op;
        bool multiplies = op == &sw_binary_ops[SW_TIMES];
        bool scales =
            op == &sw_unary_ops[SW_AFFINE] && ((const sw_unary *)value->node.attributes)->offset == 0;
        if (scales || ((multiplies || op == &sw_binary_ops[SW_OVER]) && is_one_number(value->in[1])))
            value = value->in[0];
        else if (multiplies && is_one_number(value->in[0]))
            value = value->in[1];
        else
            return NULL;
    }
    return value->in[1];
}

/* Marks the inputs that give targets to the cross-entropies under `term`, and the values on the way. */
static void forbid_ignoring(sw_graph *graph, sw_value *term)
{
    term->ambiguous_in = term;
    for (int32_t index = term->index; index > 0; index--) {
        const sw_value *value = graph->values.at[index];
        if (value->ambiguous_in != term || value->kind != SW_RESULT)
            continue;
        bool are_targets = value->signature.dtype == SW_I32;
        for (int i = 0; i < SW_MAX_INPUTS && !are_targets; i++)
            if (value->in[i] && value->in[i]->has_cross_entropy)
                value->in[i]->ambiguous_in = term;
        if (value->node.op == &sw_cross_entropy_op)
            value->in[1]->ambiguous_in = term;
        else if (are_targets && value->node.op->rearranges)
            value->in[0]->ambiguous_in = term;
    }
}

/* The mean of a sum is the sum of the means, also where an operand is broadcast. */
static sw_status take_apart(sw_graph *graph, sw_value *value, double weight)
{
    const sw_op *op = value->node.op;
    if (!value->has_cross_entropy)
        return add_over_all(graph, value, weight);
    if (op == &sw_reshape_op || op == &sw_transpose_op)
        return take_apart(graph, value->in[0], weight);
    if (op == &sw_unary_ops[SW_AFFINE]) {
        const sw_unary *line = (const void *)value->node.attributes;
        graph->loss.constant += weight * line->offset;
        return take_apart(graph, value->in[0], weight * line->slope);
    }
    if (op == &sw_binary_ops[SW_PLUS] || op == &sw_binary_ops[SW_MINUS]) {
        SW_TRY(take_apart(graph, value->in[0], weight));
        return take_apart(graph, value->in[1], op == &sw_binary_ops[SW_PLUS] ? weight : -weight);
    }
    sw_value *targets = targets_of(value);
    if (targets)
        return add_at_targets(graph, value, targets, weight);
    forbid_ignoring(graph, value);
    return add_over_all(graph, value, weight);
}

/* ---- The public calls ---- */

static sw_status check_value(const sw_graph *graph, const sw_value *value)
{
    SW_TRY(sw_expect_own(graph, value));
    if (value->signature.dtype == SW_I32)
        return sw_fail(SW_ERR_SHAPE, "the loss '%s' must be floats", sw_value_name(value));
    if (!value->signature.batched && graph->loss.n_terms == 0)
        return sw_fail(SW_ERR_SHAPE,
                       "the loss '%s' must be floats that depend on an input; a penalty on parameters may be "
                       "added after such a term",
                       sw_value_name(value));
    return SW_OK;
}

static sw_status check_targets(const sw_graph *graph, const sw_value *value, const sw_value *targets)
{
    SW_TRY(sw_expect_own(graph, targets));
    if (targets->signature.dtype != SW_I32 || !value->signature.batched ||
        !sw_shape_equal(sw_value_shape(value), sw_value_shape(targets)))
        return sw_fail(SW_ERR_SHAPE,
                       "the term '%s' has shape %s and its targets '%s' have %s; they must be batched floats "
                       "and integers of one shape",
                       sw_value_name(value), sw_shape_show(sw_value_shape(value)).text,
                       sw_value_name(targets), sw_shape_show(sw_value_shape(targets)).text);
    return SW_OK;
}

static bool may_add(sw_graph *graph, const sw_value *value)
{
    return sw_graph_may_change(graph) && sw_graph_keep(graph, check_value(graph, value));
}

sw_status sw_graph_add_loss(sw_graph *graph, sw_value *value, double weight)
{
    if (may_add(graph, value))
        sw_graph_keep(graph, take_apart(graph, value, weight));
    return sw_graph_status(graph);
}

sw_status sw_graph_add_loss_at(sw_graph *graph, sw_value *value, sw_value *targets, double weight)
{
    if (may_add(graph, value) && (!targets || sw_graph_keep(graph, check_targets(graph, value, targets))))
        sw_graph_keep(graph, targets ? add_at_targets(graph, value, targets, weight)
                                     : add_over_all(graph, value, weight));
    return sw_graph_status(graph);
}

sw_status sw_graph_set_loss(sw_graph *graph, sw_value *value)
{
    if (may_add(graph, value) && graph->loss.n_terms)
        sw_graph_keep(graph, sw_fail(SW_ERR_STATE,
                                     "sw_graph_set_loss: the graph already has the loss '%s'; to add '%s' to "
                                     "it, call sw_graph_add_loss()",
                                     sw_value_name(graph->loss.terms[0].value), sw_value_name(value)));
    return sw_graph_add_loss(graph, value, 1);
}

/* ---- Counting ---- */

/* Returns which element of its input an element of a reshaping, a transposition or a slice is. */
static int64_t source_element(const sw_value *value, int64_t element)
{
    if (value->node.op == &sw_reshape_op)
        return element;
    const sw_axis_attributes *axes = (const void *)value->node.attributes;
    sw_shape shape = value->signature.shape, source = value->in[0]->signature.shape, place = shape;
    for (int axis = shape.n_dims; axis-- > 0; element /= shape.dims[axis])
        place.dims[axis] = element % shape.dims[axis];
    int64_t along = place.dims[axes->axis];
    if (value->node.op == &sw_slice_op) {
        place.dims[axes->axis] = axes->range.begin + along;
    } else {
        place.dims[axes->axis] = place.dims[axes->other_axis];
        place.dims[axes->other_axis] = along;
    }
    for (int axis = 0; axis < source.n_dims; axis++)
        element = element * source.dims[axis] + place.dims[axis];
    return element;
}

int64_t sw_term_count(const sw_term *term, const void *const *inputs, int64_t n_samples)
{
    const sw_value *input = term->targets;
    while (input && input->kind == SW_RESULT)
        input = input->node.op->rearranges ? input->in[0] : NULL; /* positions are never ignored */
    int64_t each = sw_value_n_elements(term->value), count = 0;
    if (!input)
        return n_samples * each;
    const int32_t *targets = inputs[input->ordinal];
    int64_t stride = sw_value_n_elements(input);
    for (int64_t element = 0; element < each; element++) {
        int64_t at = element;
        for (const sw_value *value = term->targets; value != input; value = value->in[0])
            at = source_element(value, at);
        for (int64_t sample = 0; sample < n_samples; sample++)
            count += targets[sample * stride + at] != SW_IGNORE;
    }
    return count;
}
