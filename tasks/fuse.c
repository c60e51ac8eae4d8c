/* Fusion: two stages become one where the first's result is only for the second and the device has a kernel
 * for both. It comes before recomputation, which therefore cannot change what is fused. */
#include "tasks/lower.h"

#include "codelets/ops/ops.h"

#include <stdlib.h>

static bool may_fuse(const sw_program *program, const int32_t *n_uses, int64_t second)
{
    const sw_stage *first = &program->stages.at[second - 1];
    sw_id between = first->operands[0].tensor;
    return second != program->loop.begin && second != program->loop.end && n_uses[between] == 2 &&
           first[0].origin.unit == first[1].origin.unit && sw_type_of(program, between).role == SW_BATCHED;
}

sw_status sw_fuse(sw_program *program, sw_device_kind device)
{
    int32_t *n_uses = calloc(program->tensors.n + 1, sizeof *n_uses);
    if (!n_uses)
        return sw_fail_memory("fusing operations");
    SW_EACH (stage, program->stages)
        SW_EACH_OPERAND (operand, stage)
            n_uses[operand->tensor]++;

    sw_stage *stages = program->stages.at;
    sw_range loop = program->loop;
    int64_t n_stages = (int64_t)program->stages.n, n_kept = 0;
    for (int64_t s = 0; s < n_stages; s++) {
        sw_stage fused;
        bool fuses = s + 1 < n_stages && may_fuse(program, n_uses, s + 1) &&
                     sw_fuse_sum(program, &stages[s], &stages[s + 1], &fused) && fused.codelet->run[device];
        stages[n_kept++] = fuses ? fused : stages[s];
        if (fuses) {
            s++;
            loop.begin -= s < program->loop.begin;
            loop.end -= s < program->loop.end;
        }
    }
    program->stages.n = (size_t)n_kept;
    program->loop = loop;
    free(n_uses);
    return SW_OK;
}
