/* The mask is never stored: backward draws it again. */
#include "codelets/accelerator/launch.h"
#include "codelets/cpu_device.h"
#include "codelets/ops/fusions.h"
#include "codelets/ops/ops.h"

static double rate_of(const void *attributes)
{
    return ((const sw_dropout_attributes *)attributes)->rate;
}

static sw_status drop(const sw_call *call)
{
    sw_cpu(call)->dropout(call->operands[0], call->operands[1], sw_call_elements(call, 0),
                          (float)rate_of(call->attributes), call->key, call->first_row * call->widths[0]);
    return SW_OK;
}

static sw_status launch_drop(const sw_call *call)
{
    return sw_launch_over(call, "dropout", sw_call_elements(call, 0),
                          (sw_arguments){.reals = {(float)rate_of(call->attributes)}});
}

static const sw_codelet codelet = {"dropout",
                                   SW_ANY_FLOAT | SW_CHEAP | SW_BY_SAMPLE | SW_ALL_SAMPLES,
                                   {[SW_CPU] = drop, SW_ON_ACCELERATORS(launch_drop)}};
static const sw_codelet drop_and_add_codelet = {
    "dropout", SW_ANY_FLOAT | SW_CHEAP | SW_BY_SAMPLE | SW_ALL_SAMPLES, {SW_ON_ACCELERATORS(launch_drop)}};

const sw_adding sw_dropout_adding = {&codelet, &drop_and_add_codelet};

sw_status sw_expect_dropout_rate(double rate)
{
    return rate >= 0 && (float)rate < 1
               ? SW_OK
               : sw_fail(SW_ERR_ARGUMENT, "the dropout rate is %g, but must lie in [0, 1)", rate);
}

static sw_status infer(sw_node *node)
{
    SW_TRY(sw_expect_dropout_rate(rate_of(node->attributes)));
    return sw_infer_like_input(node);
}

static void apply(sw_program *program, const sw_node *node, sw_id *y, sw_id x)
{
    if (program->training && rate_of(node->attributes) > 0)
        sw_program_add(
            program, (sw_program_op){&codelet, {{*y, SW_WRITE}, {x, SW_READ}}, .positions = node->positions});
    else if (node->in[0].batched)
        *y = x;
    else
        sw_program_add(
            program,
            (sw_program_op){&sw_copy_codelet, {{*y, SW_WRITE}, {x, SW_READ}}, .positions = node->positions});
}

static void forward(sw_program *program, const sw_node *node, sw_wiring *w)
{
    apply(program, node, &w->out, w->in[0]);
}

static void backward(sw_program *program, const sw_node *node, sw_wiring *w)
{
    apply(program, node, &w->d_in[0], w->d_out);
}

static void describe(const sw_node *node, FILE *text)
{
    fprintf(text, "rate %.15g", rate_of(node->attributes));
}

const sw_op sw_dropout_op = {.name = "dropout",
                             .n_inputs = 1,
                             .infer = infer,
                             .describe = describe,
                             .forward = forward,
                             .backward = backward};
