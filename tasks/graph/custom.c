/* A program's own operations, as nodes and ops like any other's. */
#include "tasks/graph/custom.h"

#include "base/random.h"
#include "codelets/accelerator/driver.h"
#include "tasks/graph/graph.h"

#include <math.h>

enum { LONGEST_NAME = 40 };
static const int64_t MOST_SCRATCH_BYTES = INT64_C(1) << 40, MOST_EXTRA_ELEMENTS = INT64_C(1) << 40;

/* Operands of both passes; those of the inputs are at IN + i and D_IN + i. */
enum { IN, OUT = IN + SW_MAX_INPUTS, EXTRA, D_OUT, D_IN, N_OPERANDS = D_IN + SW_MAX_INPUTS };
_Static_assert((int)N_OPERANDS <= (int)SW_MAX_OPERANDS, "an op has room for them all");

/* One node's. The graph owns it, and the node's attributes are a pointer to it. */
typedef struct custom {
    sw_operation operation;
    sw_op op;
    sw_codelet forward, backward;
    char name[LONGEST_NAME + 1];
    sw_shapes shapes;
    sw_tile blank; /* what all of its tiles have in common */
} custom;

static custom *custom_of(const void *attributes)
{
    return *(custom *const *)attributes;
}

/* ---- Running ---- */

double sw_tile_random(const sw_tile *tile, int64_t row, int64_t index)
{
    return tile ? sw_random_unit(sw_random(tile->key, (uint64_t)(tile->first_row + row)), (uint64_t)index)
                : NAN;
}

static _Thread_local const sw_stream *running_on;

void *sw_tile_buffer(const sw_tile *tile, const void *array, size_t *offset_bytes)
{
    const sw_segment *segment = tile && running_on ? sw_stream_segment(running_on, array) : NULL;
    if (offset_bytes)
        *offset_bytes = segment ? (size_t)((const char *)array - segment->address) : 0;
    return segment ? segment->handle : NULL;
}

static const sw_kernels *kernels_for(const sw_operation *operation, sw_device_kind kind)
{
    return kind == SW_CUDA ? &operation->cuda : kind == SW_OPENCL ? &operation->opencl : &operation->cpu;
}

static sw_status run(const sw_call *call, bool backward)
{
    const sw_device *device = call->worker->device;
    const custom *c = custom_of(call->attributes);
    const sw_array *at = call->operands;
    sw_tile tile = c->blank;
    tile.rows = call->rows;
    tile.first_row = call->first_row;
    for (int i = 0; i < SW_MAX_INPUTS; i++) {
        if (c->operation.inputs[i] == SW_TAKE_INTEGERS)
            tile.integers[i] = at[IN + i].data;
        else
            tile.in[i] = at[IN + i].data;
        tile.d_in[i] = at[D_IN + i].data;
    }
    tile.out = at[OUT].data;
    tile.extra = at[EXTRA].data;
    tile.d_out = at[D_OUT].data;
    tile.training = call->training;
    tile.scratch = call->worker->scratch;
    tile.key = call->key;
    sw_fail(SW_OK, "the kernel failed without calling sw_fail()"); /* or an older message would stand */
    const sw_kernels *kernels = kernels_for(&c->operation, device->kind);
    tile.stream = device->driver ? device->driver->queue() : NULL;
    running_on = device->driver ? (const sw_stream *)call->worker : NULL;
    sw_status status = (backward ? kernels->backward : kernels->forward)(&tile);
    running_on = NULL;
    return status;
}

static sw_status run_forward(const sw_call *call)
{
    return run(call, false);
}

static sw_status run_backward(const sw_call *call)
{
    return run(call, true);
}

/* ---- Shapes ---- */

static bool is_whole(const custom *c, int input)
{
    return c->operation.inputs[input] == SW_TAKE_WHOLE;
}

static sw_shape leading_axes(sw_shape shape, int n)
{
    shape.n_dims = (int)sw_min(shape.n_dims, n);
    return shape;
}

static sw_status infer_element_wise(const sw_operation *operation, sw_shapes *shapes)
{
    bool first = true;
    for (int i = 0; i < SW_MAX_INPUTS; i++) {
        if (operation->inputs[i] != SW_TAKE_ROWS && operation->inputs[i] != SW_TAKE_INTEGERS)
            continue;
        if (!first && !sw_shape_equal(shapes->in[i], shapes->out))
            return sw_fail(SW_ERR_SHAPE, "without a shape rule the inputs must have one shape, not %s and %s",
                           sw_shape_show(shapes->out).text, sw_shape_show(shapes->in[i]).text);
        shapes->out = shapes->in[i];
        bool is_one_position =
            sw_shape_equal(shapes->out, SW_SHAPE(1)); /* the same row, whether tiled or not */
        shapes->tiled_axes = is_one_position ? 1 : (int)sw_max(0, shapes->out.n_dims - 1);
        first = false;
    }
    return SW_OK;
}

static sw_status check_decisions(const sw_shapes *shapes)
{
    SW_TRY(sw_expect_sound_shape("the result", shapes->out, true));
    if (shapes->tiled_axes < 0 || shapes->tiled_axes > shapes->out.n_dims)
        return sw_fail(SW_ERR_SHAPE, "the shape rule tiles %d axes, but the result has shape %s",
                       shapes->tiled_axes, sw_shape_show(shapes->out).text);
    int64_t rows = sw_shape_size(leading_axes(shapes->out, shapes->tiled_axes));
    if (shapes->extra_width < 0 || shapes->extra_width > MOST_EXTRA_ELEMENTS / sw_max(rows, 1) ||
        shapes->scratch_bytes < 0 || shapes->scratch_bytes > MOST_SCRATCH_BYTES)
        return sw_fail(SW_ERR_SHAPE,
                       "the shape rule asks for %lld extra floats in each of %lld rows and %lld bytes of "
                       "scratch; each must come to between 0 and 2^40",
                       (long long)shapes->extra_width, (long long)rows, (long long)shapes->scratch_bytes);
    if (!(shapes->forward_flops >= 0 && shapes->backward_flops >= 0 &&
          isfinite(shapes->forward_flops + shapes->backward_flops)))
        return sw_fail(SW_ERR_ARGUMENT, "the shape rule gives %g and %g flops; both must be numbers from 0",
                       shapes->forward_flops, shapes->backward_flops);
    return SW_OK;
}

sw_status sw_operation_infer(const sw_operation *operation, sw_shapes *shapes)
{
    sw_fail(SW_OK, "the shape rule failed without calling sw_fail()");
    SW_TRY(operation->shape_rule ? operation->shape_rule(shapes) : infer_element_wise(operation, shapes));
    return check_decisions(shapes);
}

static sw_status check_input(const custom *c, sw_node *node, int i)
{
    const sw_signature *input = &node->in[i];
    if (is_whole(c, i))
        return sw_expect_weight(node, i, "whole input", input->shape);
    if (node->out.batched)
        SW_TRY(sw_expect_batched(node, i, "input"));
    if (c->shapes.tiled_axes == 0)
        SW_TRY(sw_expect_within_position(node, i, 0));
    sw_shape tiled = leading_axes(c->shapes.out, c->shapes.tiled_axes);
    if (!sw_shape_equal(leading_axes(input->shape, tiled.n_dims), tiled))
        return sw_fail(SW_ERR_SHAPE, "the input '%s' has shape %s, but must start with the tiled axes, %s",
                       input->name, sw_shape_show(input->shape).text, sw_shape_show(tiled).text);
    if (input->dtype == SW_I32)
        node->limits[i].end = sw_max(0, c->shapes.index_end[i]);
    return SW_OK;
}

static sw_status infer(sw_node *node)
{
    custom *c = custom_of(node->attributes);
    sw_shapes *shapes = &c->shapes;
    for (int i = 0; i < c->op.n_inputs; i++)
        shapes->in[i] = node->in[i].shape;
    shapes->out = shapes->in[0];
    SW_TRY(sw_operation_infer(&c->operation, shapes));
    node->out.shape = shapes->out;
    node->positions = sw_shape_size(leading_axes(shapes->out, shapes->tiled_axes));
    int64_t rows = sw_max(node->positions, 1); /* a rank's part of something may be empty */
    c->blank.out_width = sw_shape_size(shapes->out) / rows;
    for (int i = 0; i < c->op.n_inputs; i++) {
        SW_TRY(check_input(c, node, i));
        c->blank.width[i] = sw_shape_size(node->in[i].shape) / (is_whole(c, i) ? 1 : rows);
    }
    return SW_OK;
}

static void describe(const sw_node *node, FILE *text)
{
    const custom *c = custom_of(node->attributes);
    fprintf(text, "%d tiled axes, saving %#x and %lld floats a row, %s backward", c->shapes.tiled_axes,
            c->operation.saves, (long long)c->shapes.extra_width, c->op.backward ? "and a" : "and no");
}

/* ---- Ops ---- */

/* An op that reads the inputs in the set `wanted`. */
static sw_program_op op_of(const sw_node *node, const sw_wiring *w, unsigned wanted, bool backward)
{
    const custom *c = custom_of(node->attributes);
    sw_program_op op = {backward ? &c->backward : &c->forward, .positions = node->positions,
                        .flops = backward ? c->shapes.backward_flops : c->shapes.forward_flops,
                        .scratch_bytes = c->shapes.scratch_bytes};
    for (int i = 0; i < c->op.n_inputs; i++)
        if (wanted & SW_SAVE_INPUT(i))
            op.operands[IN + i] = (sw_operand){w->in[i], is_whole(c, i) ? SW_READ_WEIGHT : SW_READ};
    return op;
}

static void add_forward(sw_program *program, const sw_node *node, sw_wiring *w)
{
    const custom *c = custom_of(node->attributes);
    if (c->shapes.extra_width)
        w->saved[0] = sw_program_tensor(
            program, (sw_tensor_type){node->out.batched ? SW_BATCHED : SW_UNBATCHED, SW_F32,
                                      c->shapes.extra_width * node->positions, .rows = node->positions});
    sw_program_op op = op_of(node, w, ~0U, false);
    op.operands[OUT] = (sw_operand){w->out, SW_WRITE};
    op.operands[EXTRA] = (sw_operand){w->saved[0], SW_WRITE};
    sw_program_add(program, op);
}

/* The gradients of the inputs in the set `wanted`. */
static void add_gradients(sw_program *program, const sw_node *node, const sw_wiring *w, unsigned wanted)
{
    const custom *c = custom_of(node->attributes);
    sw_program_op op = op_of(node, w, c->operation.saves, true);
    op.operands[OUT] = (sw_operand){c->operation.saves & SW_SAVE_OUTPUT ? w->out : 0, SW_READ};
    op.operands[EXTRA] = (sw_operand){w->saved[0], SW_READ};
    op.operands[D_OUT] = (sw_operand){w->d_out, SW_READ};
    for (int i = 0; i < c->op.n_inputs; i++)
        if (wanted >> i & 1U)
            op.operands[D_IN + i] =
                (sw_operand){w->d_in[i] ? w->d_in[i] : sw_program_like(program, w->in[i], SW_F32),
                             is_whole(c, i) ? SW_ADD : SW_WRITE};
    if (wanted)
        sw_program_add(program, op);
}

static void add_backward(sw_program *program, const sw_node *node, sw_wiring *w)
{
    const custom *c = custom_of(node->attributes);
    unsigned sums = 0, in_rows = 0;
    for (int i = 0; i < c->op.n_inputs; i++)
        if (c->operation.all_gradients ? node->in[i].dtype != SW_I32 : w->d_in[i] != 0)
            *(is_whole(c, i) || c->operation.all_gradients ? &sums : &in_rows) |= 1U << i;
    add_gradients(program, node, w, sums);
    add_gradients(program, node, w, in_rows);
}

/* ---- Declaring ---- */

static sw_status check_name(const char *name)
{
    static const char allowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.";
    size_t length = name ? strspn(name, allowed) : 0;
    if (length == 0 || length > LONGEST_NAME || name[length])
        return sw_fail(SW_ERR_ARGUMENT,
                       "an operation is named '%.80s', but needs a name of 1 to %d letters, digits, '_', '-' "
                       "and '.'",
                       name ? name : "", LONGEST_NAME);
    return SW_OK;
}

sw_status sw_operation_import(sw_operation *ours, const sw_operation *theirs, int *n_inputs)
{
    if (!theirs)
        return sw_fail(SW_ERR_ARGUMENT, "the sw_operation is NULL");
    SW_TRY(sw_struct_import(ours, sizeof *ours, theirs, "sw_operation"));
    SW_TRY(check_name(ours->name));
    int n = 0;
    while (n < SW_MAX_INPUTS && ours->inputs[n] >= SW_TAKE_ROWS && ours->inputs[n] <= SW_TAKE_WHOLE)
        n++;
    for (int i = n; i < SW_MAX_INPUTS; i++)
        if (n == 0 || ours->inputs[i] != SW_TAKE_NOTHING)
            return sw_fail(SW_ERR_ARGUMENT,
                           "the operation '%s' must list its inputs from the first on, each as SW_TAKE_ROWS, "
                           "SW_TAKE_INTEGERS or SW_TAKE_WHOLE",
                           ours->name);
    if (ours->saves & ~(SW_SAVE_OUTPUT | (SW_SAVE_INPUT(n) - 1)))
        return sw_fail(SW_ERR_ARGUMENT, "the operation '%s' saves %#x, but has only %d inputs and its result",
                       ours->name, ours->saves, n);
    *n_inputs = n;
    return SW_OK;
}

/* Times are kept by the address of a codelet's name, so nodes of one name share it. */
static const char *shared_name(const sw_graph *graph, const char *name)
{
    for (size_t i = graph->values.n; i-- > 0;) {
        const sw_op *op = graph->values.at[i]->node.op;
        if (op && strcmp(op->name, name) == 0)
            return op->name;
    }
    return name;
}

static sw_status define(const sw_graph *graph, custom *c, const sw_operation *operation)
{
    c->op = (sw_op){.infer = infer, .forward = add_forward, .describe = describe};
    SW_TRY(sw_operation_import(&c->operation, operation, &c->op.n_inputs));
    if (!c->operation.cpu.forward)
        return sw_fail(SW_ERR_ARGUMENT, "the operation '%s' has no forward kernel for the CPU",
                       c->operation.name);
    snprintf(c->name, sizeof c->name, "%s", c->operation.name);
    c->operation.name = c->op.name = shared_name(graph, c->name);
    c->op.backward = c->operation.cpu.backward ? add_backward : NULL;
    c->op.lacks_backward = !c->op.backward;
    for (int i = 0; i < c->op.n_inputs; i++)
        c->op.integer |= (unsigned)(c->operation.inputs[i] == SW_TAKE_INTEGERS) << i;
    c->forward.name = c->backward.name = c->op.name;
    c->forward.flags = c->backward.flags = SW_BY_SAMPLE | SW_MULTIPLIES;
    for (sw_device_kind kind = 0; kind < SW_N_DEVICE_KINDS; kind++) {
        c->forward.run[kind] = kernels_for(&c->operation, kind)->forward ? run_forward : NULL;
        c->backward.run[kind] = kernels_for(&c->operation, kind)->backward ? run_backward : NULL;
    }
    return SW_OK;
}

sw_value *sw_apply(sw_graph *graph, const sw_operation *operation, sw_value *const *inputs,
                   const void *attributes, size_t attribute_bytes)
{
    custom *c = sw_graph_copy(graph, &(custom){0}, sizeof *c);
    if (!c || !sw_graph_keep(graph, define(graph, c, operation)))
        return NULL;
    const void *copy = attribute_bytes ? sw_graph_copy(graph, attributes, attribute_bytes) : NULL;
    c->shapes = (sw_shapes){sizeof c->shapes, .attributes = copy};
    c->blank = (sw_tile){sizeof c->blank, &c->shapes, .attributes = copy};
    return sw_graph_apply(graph, &c->op, inputs ? inputs : (sw_value *[SW_MAX_INPUTS]){0}, &c,
                          sizeof(custom *));
}
