/* Tensor cores multiply bf16 by bf16. An fp32 operand, such as the gradient of a residual stream, is
 * therefore rounded once for all the products and attention that read it, and if possible by the op that
 * writes it. */
#include "tasks/program/lower.h"

#include "codelets/ops/fusions.h"
#include "codelets/ops/ops.h"

#include <stdlib.h>

typedef struct usage {
    bool is_multiplied, is_needed_wide;
    size_t writer; /* This is its place among the new ops, plus one. */
    sw_id narrow;
} usage;

static bool is_attended(const sw_program_op *op, const sw_operand *operand)
{
    return op->codelet->flags & SW_ATTENDS && operand != &op->operands[SW_ATTENTION_STATS];
}

/* A bias's gradient goes with the products of its layer. */
static bool takes_bf16(const sw_program_op *op, const sw_operand *operand)
{
    if (is_attended(op, operand))
        return operand->use == SW_READ_SAMPLES;
    return operand->use == SW_READ && operand != &op->operands[SW_ADDEND] &&
           (op->codelet->flags & SW_MULTIPLIES || op->codelet == &sw_bias_gradient_codelet) &&
           op->codelet->flags & SW_ANY_FLOAT;
}

static bool is_wide(const sw_program *program, sw_id tensor)
{
    sw_tensor_type type = sw_type_of(program, tensor);
    return type.role == SW_BATCHED && type.dtype == SW_F32;
}

static void add_copy(sw_program *program, sw_id to, sw_id from, int64_t positions)
{
    sw_program_add(program, (sw_program_op){
                                &sw_copy_codelet, {{to, SW_WRITE}, {from, SW_READ}}, .positions = positions});
}

static void find_usages(const sw_program *program, usage *usages)
{
    SW_EACH (op, program->ops)
        SW_EACH_OPERAND (operand, op) {
            usage *tensor = &usages[operand->tensor];
            if (!takes_bf16(op, operand))
                tensor->is_needed_wide |= operand->use != SW_WRITE;
            else if (is_wide(program, operand->tensor))
                tensor->is_multiplied |= op->codelet != &sw_bias_gradient_codelet;
        }
}

/* Returns a tensor that has the values of `wide` in bf16 by the time that `reader` runs. */
static sw_id narrow(sw_program *program, const usage *known, sw_id wide, const sw_program_op *reader)
{
    sw_program_op *writer = known->writer ? &program->ops.at[known->writer - 1] : NULL;
    if (writer && writer->codelet == sw_norm_gradient_adding.fused) {
        writer->operands[SW_BF16_COPY] = (sw_operand){sw_program_like(program, wide, SW_BF16), SW_WRITE};
        return writer->operands[SW_BF16_COPY].tensor;
    }
    if (writer && !known->is_needed_wide &&
        (writer->codelet->flags & (SW_ANY_FLOAT | SW_MULTIPLIES | SW_COLLECTIVE)) == SW_ANY_FLOAT) {
        program->tensors.at[wide - 1].dtype = SW_BF16;
        return wide;
    }
    sw_id copy = sw_program_like(program, wide, SW_BF16);
    add_copy(program, copy, wide, reader->positions);
    return copy;
}

/* Attention writes its gradients in bf16 too. Those that are needed in fp32 are widened afterwards. */
static void narrow_results(sw_program *program, usage *usages, const sw_program_op *op, size_t place)
{
    SW_EACH_OPERAND (operand, op) {
        sw_id wide = operand->tensor;
        if (operand->use != SW_WRITE || !is_attended(op, operand) || !is_wide(program, wide))
            continue;
        usage *tensor = &usages[wide];
        tensor->narrow = tensor->is_needed_wide ? sw_program_like(program, wide, SW_BF16) : wide;
        if (program->out_of_memory)
            return;
        program->tensors.at[tensor->narrow - 1].dtype = SW_BF16;
        program->ops.at[place].operands[operand - op->operands].tensor = tensor->narrow;
        if (tensor->is_needed_wide)
            add_copy(program, wide, tensor->narrow, op->positions);
    }
}

static void add_op(sw_program *program, usage *usages, sw_program_op op)
{
    program->origin = op.origin;
    SW_EACH_OPERAND (operand, &op) {
        usage *tensor = &usages[operand->tensor];
        if (!tensor->is_multiplied || !takes_bf16(&op, operand))
            continue;
        if (!tensor->narrow)
            tensor->narrow = narrow(program, tensor, operand->tensor, &op);
        operand->tensor = tensor->narrow;
    }
    sw_program_add(program, op);
    SW_EACH_OPERAND (operand, &op)
        if (operand->use == SW_WRITE)
            usages[operand->tensor].writer = program->ops.n;
    narrow_results(program, usages, &op, program->ops.n - 1);
}

sw_status sw_narrow_operands(sw_program *program)
{
    const sw_device *device = program->device;
    if (program->compute_type != SW_BF16 || !device->driver || !device->prefers_bf16(0))
        return SW_OK;
    usage *usages = calloc(program->tensors.n + 1, sizeof *usages);
    if (!usages)
        return sw_fail_memory("rounding operands");
    find_usages(program, usages);
    sw_program_op *ops = program->ops.at;
    size_t n_ops = program->ops.n;
    memset(&program->ops, 0, sizeof program->ops);
    for (size_t s = 0; s < n_ops && !program->out_of_memory; s++)
        add_op(program, usages, ops[s]);
    free(ops);
    free(usages);
    return program->out_of_memory ? sw_fail_memory("rounding operands") : SW_OK;
}
