/* y = x W' + b, with W stored as [out, in] or, transposed, as [in, out]. */
#include "codelets/accelerator/launch.h"
#include "codelets/cpu_device.h"
#include "codelets/ops/ops.h"

enum { X, WEIGHT, BIAS };
enum { ADDEND = 4 }; /* among a product's operands */

static bool is_transposed(const void *attributes)
{
    return ((const sw_linear_attributes *)attributes)->transposed;
}

static sw_matrix matrix(const sw_call *call, int operand, bool transposed)
{
    return (sw_matrix){call->operands[operand], call->widths[operand], transposed};
}

/* Operands: the result, the rows, the weight, and maybe a bias and an addend. */
static sw_status multiply_rows(const sw_call *call, bool transpose_weight)
{
    return sw_call_multiply(call, &(sw_product){.m = call->rows,
                                                .n = call->widths[0],
                                                .k = call->widths[1],
                                                .a = matrix(call, 1, false),
                                                .b = matrix(call, 2, transpose_weight),
                                                .c = matrix(call, 0, false),
                                                .bias = call->operands[3],
                                                .accumulate = call->operands[ADDEND].data,
                                                .onto = call->operands[ADDEND].data});
}

static sw_status forward(const sw_call *call)
{
    return multiply_rows(call, !is_transposed(call->attributes));
}

static sw_status input_gradient(const sw_call *call)
{
    return multiply_rows(call, is_transposed(call->attributes));
}

/* gradient[part] += left[:, part]' right */
static sw_status weight_gradient(const sw_call *call)
{
    sw_matrix left = matrix(call, 1, true);
    left.array = sw_array_at(left.array, call->part.begin - call->slab.begin);
    return sw_call_multiply(call, &(sw_product){.m = sw_length(call->part),
                                                .n = call->widths[2],
                                                .k = call->rows,
                                                .a = left,
                                                .b = matrix(call, 2, false),
                                                .c = matrix(call, 0, false),
                                                .accumulate = call->accumulate});
}

static sw_status bias_gradient(const sw_call *call)
{
    sw_cpu(call)->add_rows(call->operands[0].data,
                           sw_array_at(call->operands[1], call->part.begin - call->slab.begin), call->rows,
                           sw_length(call->part), call->widths[1]);
    return SW_OK;
}

static sw_status launch_bias_gradient(const sw_call *call)
{
    return sw_sum_columns(call, call->operands[0].data,
                          sw_array_at(call->operands[1], call->part.begin - call->slab.begin), (sw_array){0},
                          NULL);
}

static const sw_codelet forward_codelet = {
    "linear", SW_ANY_FLOAT | SW_MULTIPLIES, {[SW_CPU] = forward, SW_ON_ACCELERATORS(forward)}};
static const sw_codelet input_gradient_codelet = {
    "linear", SW_ANY_FLOAT | SW_MULTIPLIES, {[SW_CPU] = input_gradient, SW_ON_ACCELERATORS(input_gradient)}};
static const sw_codelet weight_gradient_codelet = {
    "linear",
    SW_ANY_FLOAT | SW_MULTIPLIES | SW_OVERWRITES,
    {[SW_CPU] = weight_gradient, SW_ON_ACCELERATORS(weight_gradient)}};
static const sw_codelet forward_and_add_codelet = {
    "linear", SW_ANY_FLOAT | SW_MULTIPLIES, {[SW_CPU] = forward}};
static const sw_codelet input_gradient_and_add_codelet = {
    "linear", SW_ANY_FLOAT | SW_MULTIPLIES, {[SW_CPU] = input_gradient}};
const sw_codelet sw_bias_gradient_codelet = {
    "bias", SW_ANY_FLOAT, {[SW_CPU] = bias_gradient, SW_ON_ACCELERATORS(launch_bias_gradient)}};

static sw_status infer(sw_node *node)
{
    sw_shape x = node->in[X].shape, weight = node->in[WEIGHT].shape;
    if (weight.n_dims != 2 || x.n_dims == 0)
        return sw_fail(SW_ERR_SHAPE,
                       "the weight '%s' has shape %s and the input %s; they need two axes and one",
                       node->in[WEIGHT].name, sw_shape_show(weight).text, sw_shape_show(x).text);
    int out_axis = is_transposed(node->attributes);
    int64_t in = weight.dims[1 - out_axis], out = weight.dims[out_axis];
    if (sw_shape_columns(x) != in)
        return sw_fail(SW_ERR_SHAPE, "the input has %lld columns, but the weight '%s' %s expects %lld",
                       (long long)sw_shape_columns(x), node->in[WEIGHT].name, sw_shape_show(weight).text,
                       (long long)in);
    SW_TRY(sw_expect_weight(node, WEIGHT, "weight", weight));
    SW_TRY(sw_expect_weight(node, BIAS, "bias", SW_SHAPE(out)));
    node->positions = sw_shape_rows(x);
    x.dims[x.n_dims - 1] = out;
    node->out.shape = x;
    return SW_OK;
}

/* What the three products' ops have in common. */
static void add_product(sw_program *program, const sw_node *node, sw_range slab, sw_program_op op)
{
    sw_shape weight = node->in[WEIGHT].shape;
    op.positions = node->positions;
    op.flops = 2.0 * (double)(sw_length(slab) ? sw_length(slab) : weight.dims[0]) * (double)weight.dims[1];
    op.slab = slab;
    sw_program_add(program, op);
}

void sw_linear_forward(sw_program *program, const sw_node *node, const sw_wiring *w, sw_range slab)
{
    add_product(program, node, slab,
                (sw_program_op){.codelet = &forward_codelet,
                                {{w->out, SW_WRITE},
                                 {w->in[X], SW_READ},
                                 {w->in[WEIGHT], SW_READ_WEIGHT},
                                 {w->in[BIAS], SW_READ_WEIGHT}}});
}

void sw_linear_backward(sw_program *program, const sw_node *node, const sw_wiring *w, sw_range slab)
{
    bool transposed = is_transposed(node->attributes);
    sw_id left = transposed ? w->in[X] : w->d_out, right = transposed ? w->d_out : w->in[X];
    if (w->d_in[BIAS])
        sw_program_add(program, (sw_program_op){&sw_bias_gradient_codelet,
                                                {{w->d_in[BIAS], SW_ADD}, {w->d_out, SW_READ}},
                                                .positions = node->positions,
                                                .slab = slab});
    if (w->d_in[WEIGHT]) /* before the input's, so that it can be on its way meanwhile */
        add_product(program, node, slab,
                    (sw_program_op){.codelet = &weight_gradient_codelet,
                                    {{w->d_in[WEIGHT], SW_ADD}, {left, SW_READ}, {right, SW_READ}}});
    if (w->d_in[X])
        add_product(
            program, node, slab,
            (sw_program_op){.codelet = &input_gradient_codelet,
                            {{w->d_in[X], SW_WRITE}, {w->d_out, SW_READ}, {w->in[WEIGHT], SW_READ_WEIGHT}}});
}

bool sw_fuse_sum(const sw_program *program, const sw_program_op *product, const sw_program_op *sum,
                 sw_program_op *fused)
{
    const sw_operand *terms = sum->operands;
    sw_id result = product->operands[0].tensor, addend = terms[terms[1].tensor == result ? 2 : 1].tensor;
    bool forwards = product->codelet == &forward_codelet;
    if (sum->codelet != &sw_add_codelet || !(forwards || product->codelet == &input_gradient_codelet) ||
        (terms[1].tensor == result) == (terms[2].tensor == result) ||
        sw_type_of(program, addend).dtype != SW_F32 || sw_type_of(program, terms[0].tensor).dtype != SW_F32)
        return false;
    *fused = *product;
    fused->codelet = forwards ? &forward_and_add_codelet : &input_gradient_and_add_codelet;
    fused->operands[0] = terms[0];
    fused->operands[ADDEND] = (sw_operand){addend, SW_READ};
    return true;
}

static void whole_forward(sw_program *program, const sw_node *node, sw_wiring *wiring)
{
    sw_linear_forward(program, node, wiring, (sw_range){0});
}

static void whole_backward(sw_program *program, const sw_node *node, sw_wiring *wiring)
{
    sw_linear_backward(program, node, wiring, (sw_range){0});
}

static void describe(const sw_node *node, FILE *text)
{
    fputs(is_transposed(node->attributes) ? "a transposed weight" : "a plain weight", text);
}

const sw_op sw_linear_op = {
    .name = "linear",
    .n_inputs = 3,
    .optional = 1U << BIAS,
    .in_blocks = 1U << WEIGHT | 1U << BIAS,
    .uses_compute_type = true,
    .infer = infer,
    .describe = describe,
    .forward = whole_forward,
    .backward = whole_backward,
};
