/* Recomputation. A tensor is dropped by giving backward a twin of it, computed just before it is first
 * needed: the original's last reader is then in the forward pass, and its memory is free from there on. */
#include "tasks/program/lower.h"

#include <stdlib.h>

typedef struct fate {
    int64_t writer; /* its stage */
    int32_t visit;  /* to a unit, in which it is written */
    bool escapes;   /* forward reads it in another visit */
    bool saved;     /* backward reads it */
    bool dropped;
    sw_id twin;
} fate;

typedef struct rewriter {
    sw_program *program;
    const sw_stage *stages; /* as they were */
    size_t n_stages;
    fate *fates; /* by tensor */
} rewriter;

static void trace_tensors(rewriter *r)
{
    for (size_t s = 0; s < r->n_stages; s++) {
        const sw_stage *stage = &r->stages[s];
        int32_t visit = stage->origin.visit;
        SW_EACH_OPERAND (operand, stage) {
            fate *tensor = &r->fates[operand->tensor];
            if (sw_is_written(operand->use)) {
                tensor->writer = (int64_t)s;
                tensor->visit = visit;
            } else if (stage->origin.backward && !stage->origin.loop) {
                tensor->saved = true;
            } else if (tensor->visit != visit || stage->origin.loop) {
                tensor->escapes = true;
            }
        }
    }
}

/* A stage that is cheap and works from what is kept anyway. */
static bool is_light(const rewriter *r, const sw_stage *stage)
{
    SW_EACH_OPERAND (operand, stage) {
        const fate *input = &r->fates[operand->tensor];
        if (!sw_is_written(operand->use) && sw_type_of(r->program, operand->tensor).role == SW_BATCHED &&
            !input->saved)
            return false;
    }
    return stage->codelet->flags & SW_CHEAP;
}

static void choose_dropped(rewriter *r, sw_recompute recompute)
{
    for (size_t s = 0; s < r->n_stages; s++) {
        const sw_stage *stage = &r->stages[s];
        int64_t unit = stage->origin.unit;
        if (stage->origin.backward || stage->origin.loop ||
            stage->codelet->flags & (SW_INDEXED | SW_COLLECTIVE))
            continue;
        if (unit < recompute.whole || (unit < recompute.whole + recompute.light && is_light(r, stage)))
            SW_EACH_OPERAND (operand, stage)
                if (operand->use == SW_WRITE && !r->fates[operand->tensor].escapes)
                    r->fates[operand->tensor].dropped = true;
    }
}

/* Points a stage's reads of dropped tensors at their twins. Returns one that has no twin yet, or 0. */
static sw_id read_twins(const rewriter *r, sw_stage *stage)
{
    SW_EACH_OPERAND (operand, stage) {
        const fate *tensor = &r->fates[operand->tensor];
        if (sw_is_written(operand->use) || !tensor->dropped)
            continue;
        if (!tensor->twin)
            return operand->tensor;
        operand->tensor = tensor->twin;
    }
    return 0;
}

/* Adds the first stage, on the way back from `missing`, whose inputs are all there. */
static void compute_towards(rewriter *r, sw_id missing, int32_t visit)
{
    sw_stage again;
    do
        again = r->stages[r->fates[missing].writer];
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
    sw_stage *stages = program->stages.at;
    rewriter r = {program, stages, program->stages.n, calloc(program->tensors.n + 1, sizeof(fate))};
    if (!r.fates)
        return sw_fail_memory("recomputation");
    trace_tensors(&r);
    choose_dropped(&r, recompute);

    /* What a loop reads is never dropped, so nothing is added inside one. */
    memset(&program->stages, 0, sizeof program->stages);
    for (size_t s = 0; s < r.n_stages && !program->out_of_memory;) {
        sw_stage stage = stages[s];
        sw_id missing = stage.origin.backward ? read_twins(&r, &stage) : 0;
        if (missing) {
            compute_towards(&r, missing, stage.origin.visit);
        } else {
            program->origin = stage.origin;
            sw_program_add(program, stage);
            s++;
        }
    }
    free(stages);
    free(r.fates);
    return program->out_of_memory ? sw_fail_memory("recomputation") : SW_OK;
}
