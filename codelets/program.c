#include "codelets/program.h"

#include <stdlib.h>

sw_id sw_program_tensor(sw_program *program, sw_tensor_type type)
{
    if (!program->out_of_memory && SW_PUSH(program->tensors, type))
        return (sw_id)program->tensors.n;
    program->out_of_memory = true;
    return 0;
}

sw_id sw_program_batched(sw_program *program, sw_dtype dtype, int64_t size)
{
    return sw_program_tensor(program, (sw_tensor_type){.role = SW_BATCHED, .dtype = dtype, .size = size});
}

sw_id sw_program_like(sw_program *program, sw_id other, sw_dtype dtype)
{
    sw_tensor_type type = sw_type_of(program, other);
    sw_role role = type.role == SW_BATCHED ? SW_BATCHED : SW_UNBATCHED;
    return sw_program_tensor(
        program, (sw_tensor_type){.role = role, .dtype = dtype, .size = type.size, .rows = type.rows});
}

void sw_program_add(sw_program *program, sw_program_op op)
{
    op.origin = program->origin;
    program->out_of_memory = program->out_of_memory || !SW_PUSH(program->ops, op);
}

sw_id sw_program_sum(sw_program *program, sw_id a, sw_id b, int64_t positions)
{
    if (!a || !b)
        return a ? a : b;
    sw_id sum = sw_program_like(program, a, SW_F32);
    sw_program_add(program, (sw_program_op){&sw_add_codelet,
                                            {{sum, SW_WRITE}, {a, SW_READ}, {b, SW_READ}},
                                            .positions = positions});
    return sum;
}

void sw_program_free(sw_program *program)
{
    free(program->tensors.at);
    free(program->ops.at);
    *program = (sw_program){0};
}
