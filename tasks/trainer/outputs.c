#include "tasks/trainer/outputs.h"

#include "tasks/trainer/trainer.h"

/* ---- What a step does ---- */

static sw_status give_output(const sw_call *call)
{
    const sw_step *step = sw_step_of(call);
    float *output = step->outputs ? step->outputs[((const sw_leaf *)call->attributes)->ordinal] : NULL;
    if (output && call->operands[0].data)
        memcpy(output + (call->first_row - step->data.first_sample) * call->widths[0], call->operands[0].data,
               (size_t)sw_call_elements(call, 0) * sizeof *output);
    return SW_OK;
}

static sw_status post(const sw_call *call)
{
    const sw_step *step = sw_step_of(call);
    if (!step->spoilt)
        sw_callbacks_post(step->trainer->callbacks, step, call);
    return SW_OK;
}

static const sw_codelet output_codelet = {"output", SW_LEAF, {[SW_CPU] = give_output}};
static const sw_codelet callback_codelet = {"callback", SW_LEAF, {[SW_CPU] = post}};

/* ---- Declaring them ---- */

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
    sw_program_op op = {leaf->callback ? &callback_codelet : &output_codelet, .positions = 1};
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
    sw_leaf leaf = {graph->callbacks.n, callback, user, graph->watched_elements};
    sw_value *node = sw_graph_apply(graph, &callback_op, inputs, &leaf, sizeof leaf);
    if (node && !SW_PUSH(graph->callbacks, node))
        sw_graph_keep(graph, sw_fail_memory("a callback"));
    for (size_t i = 0; node && i < n_values; i++)
        graph->watched_elements += sw_value_n_elements(inputs[i]);
}
