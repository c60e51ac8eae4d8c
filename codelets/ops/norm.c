/* Layer norm and RMS norm, over the last axis. */
#include "codelets/accelerator/launch.h"
#include "codelets/cpu_device.h"
#include "codelets/ops/fusions.h"
#include "codelets/ops/ops.h"

enum { X, GAIN, BIAS };
enum { STATS_PER_ROW = 2 };

static bool is_rms(const sw_call *call)
{
    return sw_node_of(call)->op == &sw_rms_norm_op;
}

static sw_status forward(const sw_call *call)
{
    const sw_array *at = call->operands;
    float epsilon = (float)((const sw_norm_attributes *)call->attributes)->epsilon;
    if (is_rms(call))
        sw_cpu(call)->rms_norm_forward(at[0], at[1].data, at[2], at[3], call->rows, call->widths[0], epsilon);
    else
        sw_cpu(call)->layer_norm_forward(at[0], at[1].data, at[2], at[3], at[4], call->rows, call->widths[0],
                                         epsilon);
    return SW_OK;
}

static sw_status input_gradient(const sw_call *call)
{
    const sw_array *at = call->operands;
    const sw_cpu_kernels *cpu = sw_cpu(call);
    (is_rms(call) ? cpu->rms_norm_backward : cpu->layer_norm_backward)(at[0], at[1], at[2], at[3].data, at[4],
                                                                       call->rows, call->widths[0]);
    return SW_OK;
}

static sw_status gain_gradient(const sw_call *call)
{
    const sw_array *at = call->operands;
    sw_start_sum(call, sw_length(call->part));
    sw_cpu(call)->layer_norm_gain_backward(at[0].data, sw_array_at(at[1], call->part.begin),
                                           sw_array_at(at[2], call->part.begin), at[3].data, call->rows,
                                           sw_length(call->part), call->widths[1]);
    return SW_OK;
}

static sw_status launch_forward(const sw_call *call)
{
    float epsilon = (float)((const sw_norm_attributes *)call->attributes)->epsilon;
    return sw_launch_rows(call, "norm_forward", (sw_arguments){.number = is_rms(call), .reals = {epsilon}});
}

static sw_status launch_input_gradient(const sw_call *call)
{
    return sw_launch_rows(call, "norm_backward", (sw_arguments){.number = is_rms(call)});
}

static sw_status launch_gain_gradient(const sw_call *call)
{
    const sw_array *at = call->operands;
    return sw_sum_columns(call, at[0].data, sw_array_at(at[1], call->part.begin),
                          sw_array_at(at[2], call->part.begin), at[3].data);
}

static const sw_codelet forward_codelet = {
    "norm", SW_ANY_FLOAT | SW_CHEAP, {[SW_CPU] = forward, SW_ON_ACCELERATORS(launch_forward)}};
static const sw_codelet input_gradient_codelet = {
    "norm", SW_ANY_FLOAT, {[SW_CPU] = input_gradient, SW_ON_ACCELERATORS(launch_input_gradient)}};
static const sw_codelet gain_gradient_codelet = {
    "norm",
    SW_ANY_FLOAT | SW_OVERWRITES | SW_SUMS_IN_STAGES,
    {[SW_CPU] = gain_gradient, SW_ON_ACCELERATORS(launch_gain_gradient)}};
static const sw_codelet input_gradient_and_add_codelet = {
    "norm", SW_ANY_FLOAT, {SW_ON_ACCELERATORS(launch_input_gradient)}};

const sw_adding sw_norm_gradient_adding = {&input_gradient_codelet, &input_gradient_and_add_codelet};

static sw_status infer(sw_node *node)
{
    const sw_norm_attributes *norm = (const void *)node->attributes;
    if (!(norm->epsilon >= 0 && norm->epsilon < 1))
        return sw_fail(SW_ERR_ARGUMENT, "epsilon is %g, but must lie in [0, 1)", norm->epsilon);
    sw_shape row = SW_SHAPE(sw_shape_columns(node->in[X].shape));
    if (row.dims[0] == 0)
        return sw_fail(SW_ERR_SHAPE, "'%s' has shape %s, with nothing in its last axis to normalise",
                       node->in[X].name, sw_shape_show(node->in[X].shape).text);
    SW_TRY(sw_expect_weight(node, GAIN, "gain", row));
    SW_TRY(sw_expect_weight(node, BIAS, "bias", row));
    return sw_infer_like_input(node);
}

static void add_forward(sw_program *program, const sw_node *node, sw_wiring *w)
{
    sw_tensor_type stats = {node->out.batched ? SW_BATCHED : SW_UNBATCHED, SW_F32,
                            .size = STATS_PER_ROW * node->positions, .rows = node->positions};
    w->saved[0] = sw_program_tensor(program, stats);
    sw_program_add(program, (sw_program_op){&forward_codelet,
                                            {{w->out, SW_WRITE},
                                             {w->saved[0], SW_WRITE},
                                             {w->in[X], SW_READ},
                                             {w->in[GAIN], SW_READ_WEIGHT},
                                             {w->in[BIAS], SW_READ_WEIGHT}},
                                            .positions = node->positions});
}

static void add_backward(sw_program *program, const sw_node *node, sw_wiring *w)
{
    sw_operand dy = {w->d_out, SW_READ}, x = {w->in[X], SW_READ}, stats = {w->saved[0], SW_READ};
    if (w->d_in[BIAS])
        sw_program_add(program, (sw_program_op){&sw_bias_gradient_codelet,
                                                {{w->d_in[BIAS], SW_ADD}, dy},
                                                .positions = node->positions});
    if (w->d_in[GAIN])
        sw_program_add(program, (sw_program_op){&gain_gradient_codelet,
                                                {{w->d_in[GAIN], SW_ADD}, dy, x, stats},
                                                .positions = node->positions});
    if (w->d_in[X])
        sw_program_add(program,
                       (sw_program_op){&input_gradient_codelet,
                                       {{w->d_in[X], SW_WRITE}, dy, x, stats, {w->in[GAIN], SW_READ_WEIGHT}},
                                       .positions = node->positions});
}

static void describe(const sw_node *node, FILE *text)
{
    fprintf(text, "epsilon %.15g", ((const sw_norm_attributes *)node->attributes)->epsilon);
}

const sw_op sw_layer_norm_op = {
    .name = "layer_norm",
    .n_inputs = 3,
    .optional = 1U << BIAS,
    .in_blocks = 1U << GAIN | 1U << BIAS,
    .uses_compute_type = true,
    .infer = infer,
    .describe = describe,
    .forward = add_forward,
    .backward = add_backward,
};

const sw_op sw_rms_norm_op = {
    .name = "rms_norm",
    .n_inputs = 2,
    .in_blocks = 1U << GAIN,
    .uses_compute_type = true,
    .infer = infer,
    .describe = describe,
    .forward = add_forward,
    .backward = add_backward,
};
