/* Cross-entropy, alone or fused with the linear layer that makes its logits.
 *
 * The classes come in slabs. Forward folds each slab into a running log-sum-exp and picks out the target's
 * logit; backward turns each slab's logits into their gradient. Fused, a slab's logits are a product with
 * that slab of the weight, so the weight is gathered, and its gradient sent, a slab at a time too. */
#include "codelets/accelerator/launch.h"
#include "codelets/cpu_device.h"
#include "codelets/ops/fusions.h"
#include "codelets/ops/ops.h"

#include <math.h>

enum { LOGITS, TARGETS };
enum { X, WEIGHT, BIAS, FUSED_TARGETS };
enum { SAVED_LSE, SAVED_FIRST_LOGITS };

static float log_add(float a, float b)
{
    float larger = a > b ? a : b;
    return larger == -INFINITY ? larger : larger + log1pf(expf(-fabsf(a - b)));
}

static sw_status fold(const sw_call *call)
{
    const sw_array *at = call->operands;
    float *lse = at[0].data, *picked = at[1].data;
    const int32_t *targets = at[3].data;
    const float *lse_before = at[4].data, *picked_before = at[5].data;
    int64_t classes = call->widths[2];
    sw_cpu(call)->log_sum_exp(lse, 1, at[2], call->rows, classes);
    for (int64_t r = 0; r < call->rows; r++) {
        int64_t column = targets[r] - call->slab.begin;
        picked[r] = picked_before ? picked_before[r] : 0;
        if (column >= 0 && column < classes)
            sw_cpu(call)->convert((sw_array){&picked[r], SW_F32}, sw_array_at(at[2], r * classes + column),
                                  1);
        if (lse_before)
            lse[r] = log_add(lse_before[r], lse[r]);
    }
    return SW_OK;
}

static sw_status finish(const sw_call *call)
{
    float *terms = call->operands[0].data;
    const float *lse = call->operands[1].data, *picked = call->operands[2].data;
    const int32_t *targets = call->operands[3].data;
    for (int64_t r = 0; r < call->rows; r++)
        terms[r] = targets[r] < 0 ? 0 : lse[r] - picked[r];
    return SW_OK;
}

static sw_status gradient(const sw_call *call)
{
    const sw_array *at = call->operands;
    sw_cpu(call)->cross_entropy_backward(at[0], at[1], at[2].data, at[3].data, at[4].data, call->rows,
                                         call->widths[0], call->slab.begin);
    return SW_OK;
}

static sw_status launch_fold(const sw_call *call)
{
    return sw_launch_long_rows(call, "cross_entropy_fold");
}

static sw_status launch_finish(const sw_call *call)
{
    return sw_launch_over(call, "cross_entropy_finish", call->rows, (sw_arguments){0});
}

static sw_status launch_gradient(const sw_call *call)
{
    return sw_launch_long_rows(call, "cross_entropy_backward");
}

static sw_status launch_both(const sw_call *call)
{
    return sw_launch_long_rows(call, "cross_entropy");
}

static const sw_codelet fold_codelet = {
    "cross-entropy", SW_ANY_FLOAT, {[SW_CPU] = fold, SW_ON_ACCELERATORS(launch_fold)}};
static const sw_codelet finish_codelet = {
    "cross-entropy", 0, {[SW_CPU] = finish, SW_ON_ACCELERATORS(launch_finish)}};
static const sw_codelet gradient_codelet = {
    "cross-entropy", SW_ANY_FLOAT, {[SW_CPU] = gradient, SW_ON_ACCELERATORS(launch_gradient)}};
/* It has the gradient's operands, but writes the terms where that reads the log-sum-exps. */
static const sw_codelet both_codelet = {"cross-entropy", SW_ANY_FLOAT, {SW_ON_ACCELERATORS(launch_both)}};

/* What an exponential costs, in flops of a matrix product. */
static const double EXP_FLOPS = 24;

typedef struct softmax {
    sw_id lse, picked;
} softmax;

static softmax add_fold(sw_program *program, const sw_node *node, sw_id logits, sw_id targets, sw_range slab,
                        softmax before)
{
    softmax after = {sw_program_batched(program, SW_F32, node->positions),
                     sw_program_batched(program, SW_F32, node->positions)};
    sw_program_add(program, (sw_program_op){&fold_codelet,
                                            {{after.lse, SW_WRITE},
                                             {after.picked, SW_WRITE},
                                             {logits, SW_READ},
                                             {targets, SW_READ},
                                             {before.lse, SW_READ},
                                             {before.picked, SW_READ}},
                                            .positions = node->positions,
                                            .flops = EXP_FLOPS * (double)sw_length(slab),
                                            .slab = slab});
    return after;
}

static void add_finish(sw_program *program, const sw_node *node, sw_wiring *w, sw_id targets, softmax all)
{
    w->saved[SAVED_LSE] = all.lse;
    w->targets = targets;
    sw_program_add(
        program,
        (sw_program_op){&finish_codelet,
                        {{w->out, SW_WRITE}, {all.lse, SW_READ}, {all.picked, SW_READ}, {targets, SW_READ}},
                        .positions = node->positions});
}

static void add_gradient(sw_program *program, const sw_node *node, const sw_wiring *w, sw_id d_logits,
                         sw_id logits, sw_range slab)
{
    sw_program_add(program, (sw_program_op){&gradient_codelet,
                                            {{d_logits, SW_WRITE},
                                             {logits, SW_READ},
                                             {w->saved[SAVED_LSE], SW_READ},
                                             {w->targets, SW_READ},
                                             {w->d_out, SW_READ}},
                                            .positions = node->positions,
                                            .flops = EXP_FLOPS * (double)sw_length(slab),
                                            .slab = slab});
}

size_t sw_fuse_cross_entropy(const sw_program *program, sw_program_op *ops)
{
    enum { FOLD, FINISH, TALLY, SEED, GRADIENT };
    const sw_codelet *const wanted[SW_CROSS_ENTROPY_OPS] = {&fold_codelet, &finish_codelet, &sw_tally_codelet,
                                                            &sw_seed_codelet, &gradient_codelet};
    for (size_t i = 0; i < SW_COUNT(wanted); i++)
        if (ops[i].codelet != wanted[i])
            return 0;
    if (!both_codelet.run[program->device->kind] || !ops[FOLD].origin.loop || ops[FOLD].operands[4].tensor)
        return 0;
    sw_program_op both = ops[GRADIENT], tally = ops[TALLY];
    both.codelet = &both_codelet;
    both.operands[2] = ops[FINISH].operands[0];
    both.flops += ops[FOLD].flops;
    tally.origin.backward = true;
    ops[0] = ops[SEED];
    ops[1] = both;
    ops[2] = tally;
    return 3;
}

/* ---- Alone ---- */

static sw_status infer(sw_node *node)
{
    sw_shape terms = node->in[LOGITS].shape;
    if (terms.n_dims == 0 || sw_shape_columns(terms) == 0)
        return sw_fail(SW_ERR_SHAPE, "the logits '%s' have shape %s, with no classes in a last axis",
                       node->in[LOGITS].name, sw_shape_show(terms).text);
    node->limits[TARGETS] = (sw_index_limit){terms.dims[--terms.n_dims], .may_ignore = true};
    SW_TRY(sw_expect_batched(node, LOGITS, "logits"));
    SW_TRY(sw_expect_shape(node, TARGETS, "targets", terms));
    node->out.shape = terms;
    node->positions = sw_shape_size(terms);
    return SW_OK;
}

static sw_range all_classes(const sw_node *node)
{
    return (sw_range){0, sw_shape_columns(node->in[LOGITS].shape)};
}

static void forward(sw_program *program, const sw_node *node, sw_wiring *w)
{
    add_finish(program, node, w, w->in[TARGETS],
               add_fold(program, node, w->in[LOGITS], w->in[TARGETS], all_classes(node), (softmax){0}));
}

static void backward(sw_program *program, const sw_node *node, sw_wiring *w)
{
    add_gradient(program, node, w, w->d_in[LOGITS], w->in[LOGITS], all_classes(node));
}

const sw_op sw_cross_entropy_op = {
    .name = "cross_entropy",
    .n_inputs = 2,
    .integer = 1U << TARGETS,
    .infer = infer,
    .forward = forward,
    .backward = backward,
};

/* ---- With the classes divided between ranks: each rank's are one slab ---- */

enum { LOG_SUM_EXPS = TARGETS + 1 };

static sw_status finish_own(const sw_call *call)
{
    float *terms = call->operands[0].data;
    const float *lse = call->operands[1].data;
    const int32_t *targets = call->operands[3].data;
    for (int64_t r = 0; r < call->rows; r++) {
        int64_t column = targets[r] - call->slab.begin, classes = call->widths[2];
        terms[r] = 0;
        if (column < 0 || column >= classes)
            continue;
        sw_cpu(call)->convert((sw_array){&terms[r], SW_F32},
                              sw_array_at(call->operands[2], r * classes + column), 1);
        terms[r] = lse[r] - terms[r];
    }
    return SW_OK;
}

static sw_status launch_finish_own(const sw_call *call)
{
    return sw_launch_over(call, "cross_entropy_finish_own", call->rows, (sw_arguments){0});
}

static const sw_codelet finish_own_codelet = {
    "cross-entropy", SW_ANY_FLOAT, {[SW_CPU] = finish_own, SW_ON_ACCELERATORS(launch_finish_own)}};

static sw_range own_classes(const sw_node *node)
{
    return *(const sw_range *)node->attributes;
}

static sw_status infer_like_targets(sw_node *node)
{
    node->out.shape = node->in[TARGETS].shape;
    node->positions = sw_shape_size(node->out.shape);
    if (node->op == &sw_own_log_sum_exp_op)
        node->out.shape.dims[node->out.shape.n_dims++] = 1;
    return SW_OK;
}

static void own_log_sum_exp_forward(sw_program *program, const sw_node *node, sw_wiring *w)
{
    w->out = add_fold(program, node, w->in[LOGITS], w->in[TARGETS], own_classes(node), (softmax){0}).lse;
}

static void own_forward(sw_program *program, const sw_node *node, sw_wiring *w)
{
    sw_range ranks = {0, sw_shape_columns(node->in[LOG_SUM_EXPS].shape)};
    w->targets = w->in[TARGETS];
    w->saved[SAVED_LSE] = add_fold(program, node, w->in[LOG_SUM_EXPS], w->targets, ranks, (softmax){0}).lse;
    sw_program_add(program, (sw_program_op){&finish_own_codelet,
                                            {{w->out, SW_WRITE},
                                             {w->saved[SAVED_LSE], SW_READ},
                                             {w->in[LOGITS], SW_READ},
                                             {w->targets, SW_READ}},
                                            .positions = node->positions,
                                            .slab = own_classes(node)});
}

/* The ranks' terms are summed, so all get the same gradient: that of the whole term, whoever has its target.
 */
static void own_backward(sw_program *program, const sw_node *node, sw_wiring *w)
{
    add_gradient(program, node, w, w->d_in[LOGITS], w->in[LOGITS], own_classes(node));
}

static sw_status infer_counted(sw_node *node)
{
    node->limits[TARGETS] = (sw_index_limit){(int64_t)INT32_MAX + 1, .may_ignore = true};
    return infer_like_targets(node);
}

static void counted_forward(sw_program *program, const sw_node *node, sw_wiring *w)
{
    (void)program, (void)node;
    w->out = w->in[0];
    w->targets = w->in[TARGETS];
}

static void counted_backward(sw_program *program, const sw_node *node, sw_wiring *w)
{
    (void)program, (void)node;
    w->d_in[0] = w->d_out;
}

#define OF_TARGETS .name = "cross_entropy", .integer = 1U << TARGETS, .infer = infer_like_targets

const sw_op sw_own_log_sum_exp_op = {OF_TARGETS, .n_inputs = 2, .forward = own_log_sum_exp_forward};
const sw_op sw_own_cross_entropy_op = {OF_TARGETS, .n_inputs = 3, .forward = own_forward,
                                       .backward = own_backward};
const sw_op sw_counted_op = {
    .name = "counted",
    .n_inputs = 2,
    .integer = 1U << TARGETS,
    .infer = infer_counted,
    .forward = counted_forward,
    .backward = counted_backward,
};

/* ---- Fused ---- */

/* Empty past the last. */
static sw_range slab_of(const sw_program *program, const sw_wiring *w, sw_id index)
{
    sw_tensor_type weight = sw_type_of(program, w->in[WEIGHT]);
    int64_t rows = weight.role == SW_WEIGHT ? weight.slab_rows : weight.rows;
    return sw_overlap((sw_range){index * rows, (index + 1) * rows}, (sw_range){0, weight.rows});
}

/* On an accelerator each row starts where tensor cores can reach it, whatever the number of classes. */
static sw_id add_logits(sw_program *program, const sw_node *node, sw_dtype dtype, sw_range slab)
{
    return sw_program_batched(
        program, dtype, node->positions * sw_round_up(sw_length(slab), program->device->driver ? 64 : 1));
}

/* An accelerator keeps the logits in the compute type, as PyTorch's autocast does. */
static void fused_forward(sw_program *program, const sw_node *node, sw_wiring *w)
{
    sw_id n_slabs = 0, last_logits = 0; /* their ids are consecutive */
    for (sw_range slab; sw_length(slab = slab_of(program, w, n_slabs)); n_slabs++)
        last_logits =
            add_logits(program, node, program->device->driver ? program->compute_type : SW_F32, slab);
    w->saved[SAVED_FIRST_LOGITS] = last_logits - n_slabs + 1;

    softmax so_far = {0};
    sw_wiring linear = *w;
    for (sw_id i = 0; i < n_slabs; i++) {
        linear.out = w->saved[SAVED_FIRST_LOGITS] + i;
        sw_linear_forward(program, node, &linear, slab_of(program, w, i));
        so_far = add_fold(program, node, linear.out, w->in[FUSED_TARGETS], slab_of(program, w, i), so_far);
    }
    add_finish(program, node, w, w->in[FUSED_TARGETS], so_far);
}

static void fused_backward(sw_program *program, const sw_node *node, sw_wiring *w)
{
    sw_id d_x = 0;
    sw_wiring linear = *w;
    sw_range slab;
    for (sw_id i = 0; sw_length(slab = slab_of(program, w, i)); i++) {
        linear.d_out = add_logits(program, node, program->compute_type, slab);
        linear.d_in[X] = w->d_in[X] ? sw_program_like(program, w->d_in[X], SW_F32) : 0;
        add_gradient(program, node, w, linear.d_out, w->saved[SAVED_FIRST_LOGITS] + i, slab);
        sw_linear_backward(program, node, &linear, slab);
        d_x = sw_program_sum(program, d_x, linear.d_in[X], node->positions);
    }
    w->d_in[X] = d_x;
}

static const sw_op fused_op = {
    .name = "linear_cross_entropy",
    .n_inputs = 4,
    .in_blocks = 1U << WEIGHT | 1U << BIAS,
    .in_slabs = 1U << WEIGHT,
    .forward = fused_forward,
    .backward = fused_backward,
};

bool sw_fuse_loss(const sw_node *producer, const sw_node *loss, sw_node *fused)
{
    if (loss->op != &sw_cross_entropy_op || producer->op != &sw_linear_op ||
        ((const sw_linear_attributes *)producer->attributes)->transposed)
        return false;
    *fused = *producer;
    fused->op = &fused_op;
    fused->in[FUSED_TARGETS] = loss->in[TARGETS];
    fused->out = loss->out;
    return true;
}
