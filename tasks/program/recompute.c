/* Recomputation. A tensor is dropped by giving backward a twin of it, computed just before it is first
 * needed: the original's last reader is then in the forward pass, and its memory is free from there on. */
#include "tasks/program/lower.h"

#include <stdlib.h>

typedef struct fate {
    int64_t writer; /* its op */
    int32_t visit;  /* to a unit, in which it is written */
    bool escapes;   /* forward reads it in another visit */
    bool saved;     /* backward reads it */
    bool dropped;
    sw_id twin;
} fate;

typedef struct rewriter {
    sw_program *program;
    const sw_program_op *ops; /* as they were */
    size_t n_ops;
    fate *fates; /* by tensor */
} rewriter;

static void trace_tensors(rewriter *r)
{
    for (size_t s = 0; s < r->n_ops; s++) {
        const sw_program_op *op = &r->ops[s];
        int32_t visit = op->origin.visit;
        SW_EACH_OPERAND (operand, op) {
            fate *tensor = &r->fates[operand->tensor];
            if (sw_is_written(operand->use)) {
                tensor->writer = (int64_t)s;
                tensor->visit = visit;
            } else if (op->origin.backward && !op->origin.loop) {
                tensor->saved = true;
            } else if (tensor->visit != visit || op->origin.loop) {
                tensor->escapes = true;
            }
        }
    }
}

/* An op that is cheap and works from what is kept anyway. */
static bool is_light(const rewriter *r, const sw_program_op *op)
{
    SW_EACH_OPERAND (operand, op) {
        const fate *input = &r->fates[operand->tensor];
        if (!sw_is_written(operand->use) && sw_type_of(r->program, operand->tensor).role == SW_BATCHED &&
            !input->saved)
            return false;
    }
    return op->codelet->flags & SW_CHEAP;
}

static void choose_dropped(rewriter *r, sw_recompute recompute)
{
    for (size_t s = 0; s < r->n_ops; s++) {
        const sw_program_op *op = &r->ops[s];
        int64_t unit = op->origin.unit;
        if (op->origin.backward || op->origin.loop || op->codelet->flags & (SW_INDEXED | SW_COLLECTIVE))
            continue;
        if (unit < recompute.whole || (unit < recompute.whole + recompute.light && is_light(r, op)))
            SW_EACH_OPERAND (operand, op)
                if (operand->use == SW_WRITE && !r->fates[operand->tensor].escapes)
                    r->fates[operand->tensor].dropped = true;
    }
}

/* Points an op's reads of dropped tensors at their twins. Returns one that has no twin yet, or 0. */
static sw_id read_twins(const rewriter *r, sw_program_op *op)
{
    SW_EACH_OPERAND (operand, op) {
        const fate *tensor = &r->fates[operand->tensor];
        if (sw_is_written(operand->use) || !tensor->dropped)
            continue;
        if (!tensor->twin)
            return operand->tensor;
        operand->tensor = tensor->twin;
    }
    return 0;
}

/* Adds the first op, on the way back from `missing`, whose inputs are all there. */
static void compute_towards(rewriter *r, sw_id missing, int32_t visit)
{
    sw_program_op again;
    do
        again = r->ops[r->fates[missing].writer];
    while ((missing = read_twins(r, &again)));
    SW_EACH_OPERAND (operand, &again)
        if (sw_is_written(operand->use))
            operand->tensor = r->fates[operand->tensor].twin =
                sw_program_tensor(r->program, sw_type_of(r->program, operand->tensor));
    r->program->origin = again.origin;
    r->program->origin.backward = true;
    r->program->origin.visit = visit;
    sw_program_add(r->program, again);
}

sw_status sw_add_recomputation(sw_program *program, sw_recompute recompute)
{
    if (recompute.whole + recompute.light == 0)
        return SW_OK;
    sw_program_op *ops = program->ops.at;
    rewriter r = {program, ops, program->ops.n, calloc(program->tensors.n + 1, sizeof(fate))};
    if (!r.fates)
        return sw_fail_memory("recomputation");
    trace_tensors(&r);
    choose_dropped(&r, recompute);

    /* What a loop reads is never dropped, so nothing is added inside one. */
    memset(&program->ops, 0, sizeof program->ops);
    for (size_t s = 0; s < r.n_ops && !program->out_of_memory;) {
        sw_program_op op = ops[s];
        sw_id missing = op.origin.backward ? read_twins(&r, &op) : 0;
        if (missing) {
            compute_towards(&r, missing, op.origin.visit);
        } else {
            program->origin = op.origin;
            sw_program_add(program, op);
            s++;
        }
    }
    free(ops);
    free(r.fates);
    return program->out_of_memory ? sw_fail_memory("recomputation") : SW_OK;
}
