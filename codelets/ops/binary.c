/* Element-wise functions of two values, either of which may be stretched over axes or over the batch. */
#include "codelets/accelerator/launch.h"
#include "codelets/cpu_device.h"
#include "codelets/ops/fusions.h"
#include "codelets/ops/ops.h"
#include "codelets/ops/walk.h"

enum { A, B, D_A, D_B, Y }; /* backward, Y is the result's gradient */
enum { OF_A = 1 << A, OF_B = 1 << B, OF_BOTH = OF_A | OF_B };

static const struct function {
    bool broadcasts;
    double flops;      /* what an element costs, in flops of a matrix product */
    unsigned needs[2]; /* the inputs that each slope depends on */
    unsigned passes;   /* the inputs whose slope is 1 */
} functions[SW_N_BINARY] = {
    [SW_PLUS] = {true, 0, .passes = OF_BOTH},
    [SW_MINUS] = {true, 0, .passes = OF_A},
    [SW_TIMES] = {true, 0, .needs = {OF_B, OF_A}},
    [SW_OVER] = {true, 16, .needs = {OF_B, OF_BOTH}},
    [SW_SWIGLU] = {false, 32, .needs = {OF_BOTH, OF_A}},
    [SW_SQUARED_ERROR] = {false, 0, .needs = {OF_BOTH, OF_BOTH}},
    [SW_LOGISTIC_LOSS] = {false, 800, .needs = {OF_BOTH, OF_A}},
};

static sw_binary kind_of(const sw_node *node)
{
    return (sw_binary)(node->op - sw_binary_ops);
}

static bool is_stretched(const sw_node *node, int input)
{
    return node->in[input].batched != node->out.batched ||
           sw_shape_size(node->in[input].shape) != sw_shape_size(node->out.shape);
}

static sw_walk walk_of(const sw_node *node)
{
    sw_shape space = node->out.shape;
    sw_strides a = sw_strides_in(space, &node->in[A]), b = sw_strides_in(space, &node->in[B]);
    return (sw_walk){space, {[A] = a, [B] = b, [D_A] = a, [D_B] = b, [Y] = sw_strides_in(space, &node->out)}};
}

/* ---- Codelets ---- */

/* An input's strip as an array. Any numbers will do for one that the slopes do not depend on. */
static sw_array broadcast(const sw_cursor *c, int input, void *room)
{
    if (!c->at[input].array.data)
        return c->at[Y].array;
    if (c->at[input].step == 1)
        return c->at[input].array;
    sw_strip copy = {{room, SW_F32}, 1};
    sw_strip_copy(c->call, copy, c->at[input], c->n);
    return copy.array;
}

static sw_status forward(const sw_call *call)
{
    const sw_node *node = sw_node_of(call);
    float room[2][SW_LONGEST_STRIP];
    for (sw_cursor c = sw_walk_start(call, walk_of(node)); sw_walk_next(&c);)
        sw_cpu(call)->binary_forward(kind_of(node), c.at[Y].array, broadcast(&c, A, room[A]),
                                     broadcast(&c, B, room[B]), c.n);
    return SW_OK;
}

/* Writes the gradients of inputs that are not stretched. */
static sw_status backward(const sw_call *call)
{
    const sw_node *node = sw_node_of(call);
    float room[2][SW_LONGEST_STRIP];
    for (sw_cursor c = sw_walk_start(call, walk_of(node)); sw_walk_next(&c);)
        sw_cpu(call)->binary_backward(kind_of(node), c.at[D_A].array, c.at[D_B].array, (sw_array){0},
                                      c.at[Y].array, broadcast(&c, A, room[A]), broadcast(&c, B, room[B]),
                                      c.n);
    return SW_OK;
}

/* Where neither is. */
static sw_status remaking_backward(const sw_call *call)
{
    const sw_array *at = call->operands;
    sw_cpu(call)->binary_backward(kind_of(sw_node_of(call)), at[D_A], at[D_B], at[SW_REMADE], at[Y], at[A],
                                  at[B], sw_call_elements(call, Y));
    return SW_OK;
}

/* Sums the gradient of one input that is stretched. */
static sw_status sum_backward(const sw_call *call)
{
    const sw_node *node = sw_node_of(call);
    int input = call->operands[D_A].data ? A : B;
    float room[2][SW_LONGEST_STRIP], slopes[SW_LONGEST_STRIP];
    sw_array terms[2] = {0};
    terms[input] = (sw_array){slopes, SW_F32};
    for (sw_cursor c = sw_walk_start(call, walk_of(node)); sw_walk_next(&c);) {
        sw_cpu(call)->binary_backward(kind_of(node), terms[A], terms[B], (sw_array){0}, c.at[Y].array,
                                      broadcast(&c, A, room[A]), broadcast(&c, B, room[B]), c.n);
        sw_strip_add(call, c.at[D_A + input], (sw_strip){terms[input], 1}, c.n);
    }
    return SW_OK;
}

static bool stretches(const sw_node *node)
{
    return is_stretched(node, A) || is_stretched(node, B);
}

static sw_status launch_forward(const sw_call *call)
{
    const sw_node *node = sw_node_of(call);
    if (!stretches(node))
        return sw_launch_over(call, kind_of(node) == SW_SWIGLU ? "swiglu_forward" : "pairwise_forward",
                              sw_call_elements(call, Y), (sw_arguments){.number = kind_of(node)});
    return sw_launch_walk(call, walk_of(node),
                          (sw_walker){"binary_forward", 3, {Y, A, B}, .number = kind_of(node)});
}

static sw_status launch_backward(const sw_call *call)
{
    const sw_node *node = sw_node_of(call);
    if (!stretches(node))
        return sw_launch_over(call, kind_of(node) == SW_SWIGLU ? "swiglu_backward" : "pairwise_backward",
                              sw_call_elements(call, Y), (sw_arguments){.number = kind_of(node)});
    return sw_launch_walk(call, walk_of(node),
                          (sw_walker){"binary_backward", 5, {Y, A, B, D_A, D_B}, .number = kind_of(node)});
}

static sw_status launch_sum_backward(const sw_call *call)
{
    const sw_node *node = sw_node_of(call);
    int input = call->operands[D_A].data ? A : B;
    return sw_launch_walk(
        call, walk_of(node),
        (sw_walker){"binary_sum", 4, {D_A + input, A, B, Y}, true, 2 * (int)kind_of(node) + input});
}

static const sw_codelet forward_codelet = {
    "element-wise", SW_ANY_FLOAT | SW_CHEAP, {[SW_CPU] = forward, SW_ON_ACCELERATORS(launch_forward)}};
static const sw_codelet backward_codelet = {
    "element-wise", SW_ANY_FLOAT, {[SW_CPU] = backward, SW_ON_ACCELERATORS(launch_backward)}};
static const sw_codelet sum_codelet = {
    "element-wise", SW_ANY_FLOAT, {[SW_CPU] = sum_backward, SW_ON_ACCELERATORS(launch_sum_backward)}};
static const sw_codelet remaking_codelet = {
    "element-wise", SW_ANY_FLOAT, {[SW_CPU] = remaking_backward, SW_ON_ACCELERATORS(launch_backward)}};

const sw_remaking sw_binary_remaking = {&forward_codelet, &backward_codelet, &remaking_codelet};

/* ---- Operations ---- */

static sw_status infer(sw_node *node)
{
    const sw_signature *a = &node->in[A], *b = &node->in[B];
    if (!functions[kind_of(node)].broadcasts)
        SW_TRY(sw_expect_shape(node, B, "second operand", a->shape));
    if (!sw_broadcast_shapes(a->shape, b->shape, &node->out.shape))
        return sw_fail(
            SW_ERR_SHAPE,
            "'%s' has shape %s and '%s' has %s; counted from the last axis, their sizes must be equal or 1",
            a->name, sw_shape_show(a->shape).text, b->name, sw_shape_show(b->shape).text);
    SW_TRY(sw_expect_countable(node->out.shape));
    node->positions = sw_walk_positions(walk_of(node));
    return SW_OK;
}

static void add_op(sw_program *program, const sw_node *node, const sw_wiring *w, unsigned reads,
                   sw_program_op op)
{
    for (int input = A; input <= B; input++)
        op.operands[input] = (sw_operand){reads >> input & 1U ? w->in[input] : 0, SW_READ};
    op.positions = node->positions;
    op.flops = sw_element_flops(program->compute_type, functions[kind_of(node)].flops) *
               (double)sw_shape_size(node->out.shape) / (double)node->positions;
    sw_program_add(program, op);
}

static void add_forward(sw_program *program, const sw_node *node, sw_wiring *w)
{
    if (kind_of(node) == SW_PLUS && !stretches(node))
        sw_program_add(program,
                       (sw_program_op){&sw_add_codelet,
                                       {{w->out, SW_WRITE}, {w->in[A], SW_READ}, {w->in[B], SW_READ}},
                                       .positions = node->positions});
    else
        add_op(program, node, w, OF_BOTH,
               (sw_program_op){.codelet = &forward_codelet, {[Y] = {w->out, SW_WRITE}}});
}

static void add_backward(sw_program *program, const sw_node *node, sw_wiring *w)
{
    const struct function *f = &functions[kind_of(node)];
    sw_program_op direct = {.codelet = &backward_codelet, {[Y] = {w->d_out, SW_READ}}};
    unsigned needs = 0;
    for (int input = A; input <= B; input++) {
        if (!w->d_in[input])
            continue;
        if (is_stretched(node, input)) {
            sw_program_op sum = {.codelet = &sum_codelet, {[Y] = {w->d_out, SW_READ}}};
            sum.operands[D_A + input] = (sw_operand){w->d_in[input], SW_ADD};
            add_op(program, node, w, f->needs[input], sum);
        } else if (f->passes >> input & 1U) {
            w->d_in[input] = w->d_out;
        } else {
            direct.operands[D_A + input] = (sw_operand){w->d_in[input], SW_WRITE};
            needs |= f->needs[input];
        }
    }
    if (direct.operands[D_A].tensor || direct.operands[D_B].tensor)
        add_op(program, node, w, needs, direct);
}

#define BINARY(the_name)                                                                                     \
    .name = (the_name), .n_inputs = 2, .infer = infer, .forward = add_forward, .backward = add_backward

/* Arithmetic stays fp32 in bf16, as residual streams should. */
const sw_op sw_binary_ops[SW_N_BINARY] = {
    [SW_PLUS] = {BINARY("add")},
    [SW_MINUS] = {BINARY("subtract")},
    [SW_TIMES] = {BINARY("multiply")},
    [SW_OVER] = {BINARY("divide")},
    [SW_SWIGLU] = {BINARY("swiglu"), .uses_compute_type = true},
    [SW_SQUARED_ERROR] = {BINARY("squared_error")},
    [SW_LOGISTIC_LOSS] = {BINARY("binary_cross_entropy")},
};
