/* y = x W' + b, with W stored as [out, in] or, transposed, as [in, out]. */
#include "codelets/accelerator/launch.h"
#include "codelets/cpu_device.h"
#include "codelets/ops/fusions.h"
#include "codelets/ops/ops.h"

enum { X, WEIGHT, BIAS };

static bool is_transposed(const void *attributes)
{
    return ((const sw_linear_attributes *)attributes)->transposed;
}

static sw_matrix matrix(const sw_call *call, int operand, bool transposed)
{
    return (sw_matrix){call->operands[operand], call->widths[operand], transposed};
}

/* The rows of a slab's outputs may have padding after them. */
static int64_t count_outputs(const sw_call *call, int operand)
{
    return sw_length(call->slab) ? sw_length(call->slab) : call->widths[operand];
}

static sw_matrix packed_or(const sw_call *call, sw_matrix left)
{
    return call->operands[SW_PACKED_LEFT].data ? matrix(call, SW_PACKED_LEFT, false) : left;
}

/* Returns the columns `part` of operand 1, as rows. */
static sw_matrix transposed_part(const sw_call *call)
{
    sw_matrix whole = matrix(call, 1, true);
    return whole.array.data ? sw_matrix_at(whole, call->part.begin - call->slab.begin, 0) : whole;
}

static sw_status pack(const sw_call *call, sw_matrix left, int64_t m, int64_t k)
{
    sw_range rows = sw_slice_rows(call->slice, m, SW_PACKED_EDGE);
    sw_pack_left(sw_cpu(call), sw_matrix_at(matrix(call, 0, false), rows.begin, 0),
                 sw_matrix_at(left, rows.begin, 0), sw_length(rows), k);
    return SW_OK;
}

static sw_status pack_rows(const sw_call *call)
{
    return pack(call, matrix(call, 1, false), call->rows, call->widths[1]);
}

static sw_status pack_columns(const sw_call *call)
{
    return pack(call, transposed_part(call), sw_length(call->part), call->rows);
}

/* Operands: the result, the rows, the weight, and maybe a bias and an addend. */
static sw_status multiply_rows(const sw_call *call, int64_t n, int64_t k, bool transpose_weight)
{
    return sw_call_multiply(call, &(sw_product){.m = call->rows,
                                                .n = n,
                                                .k = k,
                                                .a = packed_or(call, matrix(call, 1, false)),
                                                .b = matrix(call, 2, transpose_weight),
                                                .c = matrix(call, 0, false),
                                                .bias = call->operands[3],
                                                .accumulate = call->operands[SW_ADDEND].data,
                                                .onto = call->operands[SW_ADDEND].data});
}

static sw_status forward(const sw_call *call)
{
    return multiply_rows(call, count_outputs(call, 0), call->widths[1], !is_transposed(call->attributes));
}

static sw_status input_gradient(const sw_call *call)
{
    return multiply_rows(call, call->widths[0], count_outputs(call, 1), is_transposed(call->attributes));
}

/* gradient[part] += left[:, part]' right */
static sw_status weight_gradient(const sw_call *call)
{
    return sw_call_multiply(call, &(sw_product){.m = sw_length(call->part),
                                                .n = call->widths[2],
                                                .k = call->rows,
                                                .a = packed_or(call, transposed_part(call)),
                                                .b = matrix(call, 2, false),
                                                .c = matrix(call, 0, false),
                                                .accumulate = call->accumulate});
}

static sw_status bias_gradient(const sw_call *call)
{
    sw_start_sum(call, sw_length(call->part));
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

enum { PRODUCT = SW_ANY_FLOAT | SW_MULTIPLIES | SW_SLICES_ITSELF };

static const sw_codelet forward_codelet = {
    "linear", PRODUCT, {[SW_CPU] = forward, SW_ON_ACCELERATORS(forward)}};
static const sw_codelet input_gradient_codelet = {
    "linear", PRODUCT, {[SW_CPU] = input_gradient, SW_ON_ACCELERATORS(input_gradient)}};
static const sw_codelet weight_gradient_codelet = {
    "linear", PRODUCT | SW_OVERWRITES, {[SW_CPU] = weight_gradient, SW_ON_ACCELERATORS(weight_gradient)}};
static const sw_codelet forward_and_add_codelet = {
    "linear", PRODUCT, {[SW_CPU] = forward, SW_ON_ACCELERATORS(forward)}};
static const sw_codelet input_gradient_and_add_codelet = {
    "linear", PRODUCT, {[SW_CPU] = input_gradient, SW_ON_ACCELERATORS(input_gradient)}};
const sw_codelet sw_pack_rows_codelet = {"linear", SW_ANY_FLOAT | SW_SLICES_ITSELF, {[SW_CPU] = pack_rows}};
const sw_codelet sw_pack_columns_codelet = {
    "linear", SW_ANY_FLOAT | SW_SLICES_ITSELF, {[SW_CPU] = pack_columns}};
const sw_codelet sw_bias_gradient_codelet = {
    "bias",
    SW_ANY_FLOAT | SW_OVERWRITES | SW_SUMS_IN_STAGES,
    {[SW_CPU] = bias_gradient, SW_ON_ACCELERATORS(launch_bias_gradient)}};

const sw_adding sw_linear_adding = {&forward_codelet, &forward_and_add_codelet};
const sw_adding sw_linear_gradient_adding = {&input_gradient_codelet, &input_gradient_and_add_codelet};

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
