/* Adding a node to a graph: checking its inputs, and inferring its result. */
#include "codelets/ops/ops.h"
#include "tasks/graph/graph.h"

#include <stdio.h>

static sw_status take_input(const sw_graph *graph, sw_value *result, int i, sw_value *input)
{
    const sw_op *op = result->node.op;
    if (!input)
        return op->optional >> i & 1U ? SW_OK : sw_expect_own(graph, NULL);
    SW_TRY(sw_expect_own(graph, input));
    bool wants_integer = op->integer >> i & 1U;
    if (!(op->untyped >> i & 1U) && wants_integer != (input->signature.dtype == SW_I32))
        return sw_fail(SW_ERR_SHAPE, "'%s' holds %s, where %s are needed", input->signature.name,
                       wants_integer ? "floats" : "integers", wants_integer ? "integers" : "floats");
    result->in[i] = input;
    result->has_cross_entropy |= input->has_cross_entropy;
    result->node.in[i] = input->signature;
    result->node.out.batched |= input->signature.batched;
    result->node.out.selected |= input->signature.selected;
    return SW_OK;
}

static sw_status limit_indices(sw_value *indices, sw_index_limit limit)
{
    if (indices->signature.index_end > limit.end)
        return sw_fail(SW_ERR_SHAPE, "'%s' counts up to %lld, but only %lld rows are there to choose from",
                       indices->signature.name, (long long)indices->signature.index_end - 1,
                       (long long)limit.end);
    sw_index_limit *kept = &indices->limit;
    *kept = kept->end ? (sw_index_limit){sw_min(kept->end, limit.end), kept->may_ignore && limit.may_ignore}
                      : limit;
    bool rearranged = indices->kind == SW_RESULT && indices->node.op->rearranges;
    return rearranged ? limit_indices(indices->in[0], limit) : SW_OK;
}

static sw_status infer(const sw_graph *graph, sw_value *result, sw_value *const *inputs)
{
    sw_node *node = &result->node;
    for (int i = 0; i < node->op->n_inputs; i++)
        SW_TRY(take_input(graph, result, i, inputs[i]));
    SW_TRY(node->op->infer(node));
    for (int i = 0; i < node->op->n_inputs; i++)
        if (node->limits[i].end)
            SW_TRY(limit_indices(inputs[i], node->limits[i]));
    return SW_OK;
}

sw_value *sw_graph_apply(sw_graph *graph, const sw_op *op, sw_value *const *inputs, const void *attributes,
                         size_t attribute_bytes)
{
    if (!sw_graph_may_change(graph))
        return NULL;
    char name[96];
    snprintf(name, sizeof name, "%s#%zu", op->name, graph->values.n);
    sw_value result = {.kind = SW_RESULT, .node = {.op = op, .packed_length = graph->packed_length}};
    result.has_cross_entropy = op == &sw_cross_entropy_op;
    if (attributes)
        memcpy(result.node.attributes, attributes, attribute_bytes);
    sw_status status = infer(graph, &result, inputs);
    if (status != SW_OK) {
        sw_graph_keep(graph, graph->units.n ? sw_fail(status, "%s in unit '%s': %s", name,
                                                      graph->units.at[graph->unit], sw_last_error())
                                            : sw_fail(status, "%s: %s", name, sw_last_error()));
        return NULL;
    }
    result.signature = result.node.out;
    result.signature.name = name;
    return sw_graph_add_value(graph, &result);
}
