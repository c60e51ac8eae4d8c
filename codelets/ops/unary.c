/* Element-wise functions of one value. */
#include "codelets/accelerator/launch.h"
#include "codelets/cpu_device.h"
#include "codelets/ops/ops.h"

#include <math.h>

static const struct {
    double flops;                                 /* what an element costs, in flops of a matrix product */
    enum { AT_INPUT, AT_RESULT, ANYWHERE } slope; /* where it is taken, and so what backward keeps */
} functions[SW_N_UNARY] = {
    [SW_AFFINE] = {0, ANYWHERE},   [SW_EXP] = {300, AT_INPUT}, [SW_LOG] = {300, AT_INPUT},
    [SW_SQRT] = {16, AT_INPUT},    [SW_RELU] = {0, AT_RESULT}, [SW_LEAKY_RELU] = {0, AT_INPUT},
    [SW_SIGMOID] = {32, AT_INPUT}, [SW_TANH] = {48, AT_INPUT}, [SW_SILU] = {32, AT_INPUT},
};

static sw_unary function_of(const void *attributes)
{
    return *(const sw_unary *)attributes;
}

static sw_status forward(const sw_call *call)
{
    const sw_array *at = call->operands;
    sw_cpu(call)->unary_forward(function_of(call->attributes), at[0], at[1], sw_call_elements(call, 0));
    return SW_OK;
}

static sw_status backward(const sw_call *call)
{
    const sw_array *at = call->operands;
    sw_cpu(call)->unary_backward(function_of(call->attributes), at[0], at[1], at[2].data ? at[2] : at[1],
                                 sw_call_elements(call, 0));
    return SW_OK;
}

static sw_status launch(const sw_call *call, const char *kernel)
{
    sw_unary f = function_of(call->attributes);
    return sw_launch_over(call, kernel, sw_call_elements(call, 0),
                          (sw_arguments){.number = f.kind, .reals = {f.slope, f.offset}});
}

static sw_status launch_forward(const sw_call *call)
{
    return launch(call, "unary_forward");
}

static sw_status launch_backward(const sw_call *call)
{
    return launch(call, "unary_backward");
}

static const sw_codelet forward_codelet = {
    "element-wise", SW_ANY_FLOAT | SW_CHEAP, {[SW_CPU] = forward, SW_ON_ACCELERATORS(launch_forward)}};
static const sw_codelet backward_codelet = {
    "element-wise", SW_ANY_FLOAT, {[SW_CPU] = backward, SW_ON_ACCELERATORS(launch_backward)}};

static sw_status infer(sw_node *node)
{
    sw_unary f = function_of(node->attributes);
    if (!isfinite(f.slope) || !isfinite(f.offset))
        return sw_fail(SW_ERR_ARGUMENT, "the constant is %g in fp32, but must be finite",
                       isfinite(f.slope) ? f.offset : f.slope);
    return sw_infer_like_input(node);
}

static void add_op(sw_program *program, const sw_node *node, sw_program_op op)
{
    op.positions = node->positions;
    op.flops = sw_element_flops(program->compute_type, functions[function_of(node->attributes).kind].flops) *
               (double)sw_shape_columns(node->out.shape);
    sw_program_add(program, op);
}

static void add_forward(sw_program *program, const sw_node *node, sw_wiring *w)
{
    add_op(program, node,
           (sw_program_op){.codelet = &forward_codelet, {{w->out, SW_WRITE}, {w->in[0], SW_READ}}});
}

static void add_backward(sw_program *program, const sw_node *node, sw_wiring *w)
{
    const sw_id points[] = {[AT_INPUT] = w->in[0], [AT_RESULT] = w->out, [ANYWHERE] = 0};
    sw_id point = points[functions[function_of(node->attributes).kind].slope];
    add_op(program, node,
           (sw_program_op){.codelet = &backward_codelet,
                           {{w->d_in[0], SW_WRITE}, {w->d_out, SW_READ}, {point, SW_READ}}});
}

static void describe(const sw_node *node, FILE *text)
{
    sw_unary f = function_of(node->attributes);
    fprintf(text, "slope %.9g and offset %.9g", f.slope, f.offset);
}

#define UNARY(the_name)                                                                                      \
    .name = (the_name), .n_inputs = 1, .infer = infer, .forward = add_forward, .backward = add_backward

/* Activations stand between products, so they use the compute type as those do. */
const sw_op sw_unary_ops[SW_N_UNARY] = {
    [SW_AFFINE] = {UNARY("affine"), .describe = describe},
    [SW_EXP] = {UNARY("exp")},
    [SW_LOG] = {UNARY("log")},
    [SW_SQRT] = {UNARY("sqrt")},
    [SW_RELU] = {UNARY("relu"), .uses_compute_type = true},
    [SW_LEAKY_RELU] = {UNARY("leaky_relu"), .uses_compute_type = true, .describe = describe},
    [SW_SIGMOID] = {UNARY("sigmoid"), .uses_compute_type = true},
    [SW_TANH] = {UNARY("tanh"), .uses_compute_type = true},
    [SW_SILU] = {UNARY("silu"), .uses_compute_type = true},
};
