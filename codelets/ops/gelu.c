#include "codelets/accelerator/launch.h"
#include "codelets/cpu_device.h"
#include "codelets/ops/fusions.h"
#include "codelets/ops/ops.h"

static bool uses_tanh(const sw_call *call)
{
    return ((const sw_gelu_attributes *)call->attributes)->tanh;
}

static sw_status forward(const sw_call *call)
{
    const sw_cpu_kernels *cpu = sw_cpu(call);
    (uses_tanh(call) ? cpu->gelu_tanh_forward : cpu->gelu_forward)(call->operands[0], call->operands[1],
                                                                   sw_call_elements(call, 0));
    return SW_OK;
}

static sw_status backward(const sw_call *call)
{
    const sw_cpu_kernels *cpu = sw_cpu(call);
    (uses_tanh(call) ? cpu->gelu_tanh_backward
                     : cpu->gelu_backward)(call->operands[0], call->operands[SW_REMADE], call->operands[1],
                                           call->operands[2], sw_call_elements(call, 0));
    return SW_OK;
}

static sw_status launch_forward(const sw_call *call)
{
    return sw_launch_over(call, uses_tanh(call) ? "gelu_tanh_forward" : "gelu_forward",
                          sw_call_elements(call, 0), (sw_arguments){0});
}

static sw_status launch_backward(const sw_call *call)
{
    return sw_launch_over(call, uses_tanh(call) ? "gelu_tanh_backward" : "gelu_backward",
                          sw_call_elements(call, 0), (sw_arguments){0});
}

static const sw_codelet forward_codelet = {
    "gelu", SW_ANY_FLOAT | SW_CHEAP, {[SW_CPU] = forward, SW_ON_ACCELERATORS(launch_forward)}};
static const sw_codelet backward_codelet = {
    "gelu", SW_ANY_FLOAT, {[SW_CPU] = backward, SW_ON_ACCELERATORS(launch_backward)}};
static const sw_codelet remaking_codelet = {
    "gelu", SW_ANY_FLOAT, {[SW_CPU] = backward, SW_ON_ACCELERATORS(launch_backward)}};

const sw_remaking sw_gelu_remaking = {&forward_codelet, &backward_codelet, &remaking_codelet};

/* What an element costs, in flops of a matrix product. */
static double row_flops(const sw_program *program, const sw_node *node)
{
    return sw_element_flops(program->compute_type, SW_GELU_FLOPS) * (double)sw_shape_columns(node->out.shape);
}

static void add_forward(sw_program *program, const sw_node *node, sw_wiring *w)
{
    sw_program_add(program, (sw_program_op){&forward_codelet,
                                            {{w->out, SW_WRITE}, {w->in[0], SW_READ}},
                                            .positions = node->positions,
                                            .flops = row_flops(program, node)});
}

static void add_backward(sw_program *program, const sw_node *node, sw_wiring *w)
{
    sw_program_add(program,
                   (sw_program_op){&backward_codelet,
                                   {{w->d_in[0], SW_WRITE}, {w->d_out, SW_READ}, {w->in[0], SW_READ}},
                                   .positions = node->positions,
                                   .flops = row_flops(program, node)});
}

static void describe(const sw_node *node, FILE *text)
{
    fputs(((const sw_gelu_attributes *)node->attributes)->tanh ? "tanh" : "erf", text);
}

const sw_op sw_gelu_op = {
    .name = "gelu",
    .n_inputs = 1,
    .uses_compute_type = true,
    .infer = sw_infer_like_input,
    .describe = describe,
    .forward = add_forward,
    .backward = add_backward,
};
