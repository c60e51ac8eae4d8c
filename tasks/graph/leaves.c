#include "tasks/graph/leaves.h"

static sw_status infer(sw_node *node)
{
    for (int i = 0; i < SW_MAX_INPUTS; i++)
        SW_TRY(sw_expect_batched(node, i, "value"));
    node->positions = 1;
    return SW_OK;
}

static void add_op(sw_program *program, const sw_node *node, sw_wiring *w)
{
    const sw_leaf *leaf = (const void *)node->attributes;
    sw_program_op op = {leaf->callback ? &sw_callback_codelet : &sw_output_codelet, .positions = 1};
    for (int i = 0; i < SW_MAX_INPUTS; i++)
        op.operands[i] = (sw_operand){w->in[i], SW_READ};
    sw_program_add(program, op);
}

static const sw_op output_op = {
    .name = "output", .n_inputs = 1, .untyped = ~0U, .infer = infer, .forward = add_op};
static const sw_op callback_op = {.name = "callback",
                                  .n_inputs = SW_MAX_INPUTS,
                                  .optional = ~1U,
                                  .untyped = ~0U,
                                  .infer = infer,
                                  .forward = add_op};

void sw_output(sw_graph *graph, sw_value *value)
{
    if (!graph)
        return;
    sw_leaf leaf = {.ordinal = graph->outputs.n};
    sw_value *node = sw_graph_apply(graph, &output_op, &value, &leaf, sizeof leaf);
    if (node && !SW_PUSH(graph->outputs, node))
        sw_graph_keep(graph, sw_fail_memory("an output"));
}

int64_t sw_watched_elements(const sw_graph *graph)
{
    if (graph->callbacks.n == 0)
        return 0;
    const sw_value *last = graph->callbacks.at[graph->callbacks.n - 1];
    int64_t elements = ((const sw_leaf *)(const void *)last->node.attributes)->offset;
    for (int i = 0; i < SW_MAX_INPUTS; i++)
        elements += sw_value_n_elements(last->in[i]);
    return elements;
}

static sw_status take_values(sw_value *const *values, size_t n_values, sw_value **taken)
{
    if (!values || n_values < 1 || n_values > SW_MAX_INPUTS)
        return sw_fail(SW_ERR_ARGUMENT, "sw_callback: %zu values were given, but it takes 1 to %d",
                       values ? n_values : 0, SW_MAX_INPUTS);
    for (size_t i = 0; i < n_values; i++)
        if (!(taken[i] = values[i]))
            return sw_fail(SW_ERR_ARGUMENT, "sw_callback: value %zu is NULL", i);
    return SW_OK;
}

void sw_callback(sw_graph *graph, sw_callback_fn *callback, void *user, sw_value *const *values,
                 size_t n_values)
{
    sw_value *inputs[SW_MAX_INPUTS] = {0};
    if (!sw_graph_keep(graph, callback ? take_values(values, n_values, inputs)
                                       : sw_fail(SW_ERR_ARGUMENT, "sw_callback: the callback is NULL")))
        return;
    sw_leaf leaf = {graph->callbacks.n, callback, user, sw_watched_elements(graph)};
    sw_value *node = sw_graph_apply(graph, &callback_op, inputs, &leaf, sizeof leaf);
    if (node && !SW_PUSH(graph->callbacks, node))
        sw_graph_keep(graph, sw_fail_memory("a callback"));
}
