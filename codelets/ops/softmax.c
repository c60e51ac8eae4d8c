/* The softmax over the last axis, and its logarithm. They stay fp32 in bf16. */
#include "codelets/accelerator/launch.h"
#include "codelets/cpu_device.h"
#include "codelets/ops/ops.h"

static bool is_logarithm(const sw_call *call)
{
    return sw_node_of(call)->op == &sw_log_softmax_op;
}

static sw_status forward(const sw_call *call)
{
    const sw_array *at = call->operands;
    sw_cpu(call)->softmax_forward(at[0], at[1], call->rows, call->widths[0], is_logarithm(call));
    return SW_OK;
}

static sw_status backward(const sw_call *call)
{
    const sw_array *at = call->operands;
    sw_cpu(call)->softmax_backward(at[0], at[1], at[2], call->rows, call->widths[0], is_logarithm(call));
    return SW_OK;
}

static sw_status launch_forward(const sw_call *call)
{
    return sw_launch_rows(call, "softmax_forward", (sw_arguments){.number = is_logarithm(call)});
}

static sw_status launch_backward(const sw_call *call)
{
    return sw_launch_rows(call, "softmax_backward", (sw_arguments){.number = is_logarithm(call)});
}

static const sw_codelet forward_codelet = {
    "softmax", SW_ANY_FLOAT, {[SW_CPU] = forward, SW_ON_ACCELERATORS(launch_forward)}};
static const sw_codelet backward_codelet = {
    "softmax", SW_ANY_FLOAT, {[SW_CPU] = backward, SW_ON_ACCELERATORS(launch_backward)}};

static sw_status infer(sw_node *node)
{
    SW_TRY(sw_expect_within_position(node, 0, node->in[0].shape.n_dims - 1));
    return sw_infer_like_input(node);
}

/* What an exponential for each element of a row costs, in flops of a matrix product. */
static double exp_flops(const sw_node *node)
{
    return 24.0 * (double)sw_shape_columns(node->out.shape);
}

static void add_forward(sw_program *program, const sw_node *node, sw_wiring *w)
{
    sw_program_add(program, (sw_program_op){&forward_codelet,
                                            {{w->out, SW_WRITE}, {w->in[0], SW_READ}},
                                            .positions = node->positions,
                                            .flops = 2 * exp_flops(node)});
}

static void add_backward(sw_program *program, const sw_node *node, sw_wiring *w)
{
    sw_program_add(program, (sw_program_op){&backward_codelet,
                                            {{w->d_in[0], SW_WRITE}, {w->d_out, SW_READ}, {w->out, SW_READ}},
                                            .positions = node->positions,
                                            .flops = exp_flops(node)});
}

const sw_op sw_softmax_op = {
    .name = "softmax",
    .n_inputs = 1,
    .infer = infer,
    .forward = add_forward,
    .backward = add_backward,
};

const sw_op sw_log_softmax_op = {
    .name = "log_softmax",
    .n_inputs = 1,
    .infer = infer,
    .forward = add_forward,
    .backward = add_backward,
};
