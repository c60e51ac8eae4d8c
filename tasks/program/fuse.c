/* Fusions, made where the device has a kernel for them. They come before recomputation, which therefore
 * cannot change what is fused. */
#include "tasks/program/lower.h"

#include "codelets/ops/fusions.h"
#include "codelets/ops/ops.h"

#include <stdlib.h>

typedef struct usage {
    const sw_program_op *writer;
    int n_readers, n_backward_readers;
} usage;

static void find_usages(const sw_program *program, usage *usages)
{
    SW_EACH (op, program->ops)
        SW_EACH_OPERAND (operand, op) {
            usage *tensor = &usages[operand->tensor];
            if (sw_is_written(operand->use)) {
                tensor->writer = op;
            } else {
                tensor->n_readers++;
                tensor->n_backward_readers += op->origin.backward;
            }
        }
}

/* Whether the ops from `first` on are there, in one unit, and in one loop or outside all. */
static bool stand_together(const sw_program *program, int64_t first, int64_t count)
{
    const sw_program_op *ops = program->ops.at;
    for (int64_t s = first + 1; s < first + count; s++)
        if (s >= (int64_t)program->ops.n || ops[s].origin.loop != ops[first].origin.loop ||
            ops[s].origin.unit != ops[first].origin.unit)
            return false;
    return true;
}

/* ---- Activations ----
 * An activation's result is saved only for the next weight's gradient, and the activation's own backward
 * op can write it again for nothing. So that gradient waits for two ops:
 *
 *   dW += dy' h;  dh = dy W;  dx = dh f'(x)    becomes    dh = dy W;  dx = dh f'(x), h = f(x);  dW += dy' h
 */

static bool reads(const sw_program_op *op, sw_id tensor)
{
    SW_EACH_OPERAND (operand, op)
        if (operand->tensor == tensor && operand->use == SW_READ)
            return true;
    return false;
}

static bool has_gradient(const sw_program *program, const sw_program_op *op)
{
    SW_EACH_OPERAND (operand, op)
        if (sw_type_of(program, operand->tensor).role == SW_GRADIENT)
            return true;
    return false;
}

/* The codelet with which `backward` writes `result` again, or NULL. */
static const sw_codelet *find_remaker(const sw_program *program, const sw_program_op *forward,
                                      const sw_program_op *backward, sw_id result)
{
    static const sw_remaking *const remakings[] = {&sw_gelu_remaking, &sw_binary_remaking};
    if (!forward || forward->origin.node != backward->origin.node)
        return NULL;
    SW_EACH_OPERAND (operand, forward) {
        sw_tensor_type type = sw_type_of(program, operand->tensor);
        if (type.role != SW_BATCHED || type.size != sw_type_of(program, result).size ||
            (operand->tensor != result && !reads(backward, operand->tensor)))
            return NULL;
    }
    for (size_t i = 0; i < SW_COUNT(remakings); i++)
        if (forward->codelet == remakings[i]->forward && backward->codelet == remakings[i]->backward)
            return remakings[i]->fused;
    return NULL;
}

static void remake_activation(sw_program *program, const usage *usages, sw_program_op *three)
{
    sw_program_op sum = three[0];
    if (!has_gradient(program, &sum) || has_gradient(program, &three[1]) ||
        three[1].codelet->flags & SW_COLLECTIVE)
        return;
    const sw_codelet *remaker = NULL;
    sw_operand *saved = NULL;
    SW_EACH_OPERAND (operand, &sum) {
        const usage *tensor = &usages[operand->tensor];
        if (sw_is_written(operand->use) && sw_type_of(program, operand->tensor).role != SW_GRADIENT)
            return;
        if (!remaker && operand->use == SW_READ && tensor->n_backward_readers == 1) {
            remaker = find_remaker(program, tensor->writer, &three[2], operand->tensor);
            saved = operand;
        }
    }
    if (!remaker || !remaker->run[program->device->kind])
        return;
    saved->tensor = sw_program_tensor(program, sw_type_of(program, saved->tensor));
    three[0] = three[1];
    three[1] = three[2];
    three[1].codelet = remaker;
    three[1].operands[SW_REMADE] = (sw_operand){saved->tensor, SW_WRITE};
    three[2] = sum;
}

/* ---- Sums: an op whose result is only added to something does that itself ---- */

static const sw_codelet *find_adder(const sw_program *program, const sw_codelet *plain)
{
    static const sw_adding *const addings[] = {&sw_linear_adding, &sw_linear_gradient_adding,
                                               &sw_norm_gradient_adding, &sw_dropout_adding};
    for (size_t i = 0; i < SW_COUNT(addings); i++)
        if (addings[i]->plain == plain && addings[i]->fused->run[program->device->kind])
            return addings[i]->fused;
    return NULL;
}

static bool fuse_sum(const sw_program *program, const usage *usages, sw_program_op *op,
                     const sw_program_op *sum)
{
    const sw_codelet *adder = find_adder(program, op->codelet);
    const sw_operand *terms = sum->operands;
    sw_id result = op->operands[0].tensor, addend = terms[terms[1].tensor == result ? 2 : 1].tensor;
    if (!adder || sum->codelet != &sw_add_codelet || usages[result].n_readers != 1 ||
        sw_type_of(program, result).role != SW_BATCHED ||
        (terms[1].tensor == result) == (terms[2].tensor == result) ||
        sw_type_of(program, addend).dtype != SW_F32 || sw_type_of(program, terms[0].tensor).dtype != SW_F32)
        return false;
    op->codelet = adder;
    op->operands[0] = terms[0];
    op->operands[SW_ADDEND] = (sw_operand){addend, SW_READ};
    return true;
}

static void fuse_sums(sw_program *program, const usage *usages)
{
    sw_program_op *ops = program->ops.at;
    size_t n_kept = 0;
    for (int64_t s = 0; s < (int64_t)program->ops.n; s++) {
        bool fuses = stand_together(program, s, 2) && fuse_sum(program, usages, &ops[s], &ops[s + 1]);
        ops[n_kept++] = ops[s];
        s += fuses;
    }
    program->ops.n = n_kept;
}

/* ---- Losses: one pass over the logits finds the terms and the gradient ---- */

static void fuse_losses(sw_program *program)
{
    for (size_t s = 0; s + SW_CROSS_ENTROPY_OPS <= program->ops.n; s++) {
        sw_program_op *ops = &program->ops.at[s];
        size_t n_left = sw_fuse_cross_entropy(program, ops);
        if (n_left == 0)
            continue;
        memmove(ops + n_left, ops + SW_CROSS_ENTROPY_OPS,
                (program->ops.n - s - SW_CROSS_ENTROPY_OPS) * sizeof *ops);
        program->ops.n -= SW_CROSS_ENTROPY_OPS - n_left;
    }
}

sw_status sw_fuse(sw_program *program)
{
    /* With room for the tensors that are remade, which are fewer than the ops. */
    usage *usages = calloc(program->tensors.n + program->ops.n + 1, sizeof *usages);
    if (!usages)
        return sw_fail_memory("fusing operations");
    find_usages(program, usages);
    for (int64_t s = 0; s < (int64_t)program->ops.n; s++)
        if (stand_together(program, s, 3))
            remake_activation(program, usages, &program->ops.at[s]);
    fuse_sums(program, usages);
    fuse_losses(program);
    free(usages);
    return program->out_of_memory ? sw_fail_memory("fusing operations") : SW_OK;
}
