/* The checker of the Lower pass. */
#include "tasks/program/lower.h"

#include "tasks/program/invariant.h"

#include <stdlib.h>

typedef enum progress { UNTOUCHED, BEING_SUMMED, FINAL } progress;

static sw_status check_operand(const sw_program *program, const sw_program_op *op, sw_operand operand,
                               progress *tensors)
{
    const char *name = op->codelet->name;
    SW_INVARIANT(operand.tensor > 0 && (size_t)operand.tensor <= program->tensors.n,
                 "'%s' names tensor %d, which does not exist", name, operand.tensor);
    sw_role role = sw_type_of(program, operand.tensor).role;
    progress *tensor = &tensors[operand.tensor];
    SW_INVARIANT(role != SW_WEIGHT || !sw_is_written(operand.use), "'%s' writes a weight", name);
    SW_INVARIANT(role != SW_GRADIENT || operand.use == SW_ADD, "'%s' does not add to the gradient it names",
                 name);
    SW_INVARIANT(operand.use != SW_WRITE || *tensor == UNTOUCHED, "'%s' overwrites tensor %d", name,
                 operand.tensor);
    SW_INVARIANT(operand.use != SW_ADD || *tensor != FINAL, "'%s' adds to tensor %d after it was read", name,
                 operand.tensor);
    *tensor = sw_is_written(operand.use) ? BEING_SUMMED : FINAL;
    return SW_OK;
}

static sw_status check_ops(const sw_program *program, progress *tensors)
{
    bool has_begun[SW_MAX_LOSS_TERMS + 1] = {0};
    SW_EACH (op, program->ops) {
        int32_t loop = op->origin.loop;
        bool begins_loop = loop && (op == program->ops.at || op[-1].origin.loop != loop);
        SW_INVARIANT(!begins_loop || !has_begun[loop], "the ops of loop %d do not stand together", loop);
        has_begun[loop] = true;
        SW_EACH_OPERAND (operand, op)
            SW_TRY(check_operand(program, op, *operand, tensors));
    }
    return SW_OK;
}

sw_status sw_program_check(const sw_program *program)
{
    progress *tensors = calloc(program->tensors.n + 1, sizeof *tensors);
    sw_status status = tensors ? check_ops(program, tensors) : sw_fail_memory("checking the program");
    free(tensors);
    return status;
}
