/* Divides a program into visits, and lists the weights that each needs. */
#include "tasks/schedule/schedule.h"

#include <stdlib.h>

/* Numbers the units so that neighbours that together fit in one collective have the same number. */
static void merge_small_units(const sw_job *job, const sw_sharding *sharding, int64_t *numbers)
{
    SW_EACH (bucket, sharding->buckets)
        numbers[bucket->flat->unit] +=
            bucket->even_elements * sw_dtype_bytes(bucket->flat->storage->gathered_type);
    int64_t number = 0, bytes = 0;
    for (size_t unit = 0; unit < job->graph->units.n; unit++) {
        if (bytes + numbers[unit] > job->config->collective_bytes) {
            number++;
            bytes = 0;
        }
        bytes += numbers[unit];
        numbers[unit] = number;
    }
}

/* The loop of a loss does its forward and backward ops tile by tile, so all of it counts as backward. */
static int64_t first_backward_op(const sw_program *program, sw_range ops)
{
    const sw_program_op *all = program->ops.at;
    int64_t first = ops.begin;
    while (first < ops.end && !all[first].origin.backward)
        first++;
    int32_t loop = first < ops.end ? all[first].origin.loop : 0;
    while (loop && first > ops.begin && all[first - 1].origin.loop == loop)
        first--;
    return first;
}

/* `listed_by` has, for each flat parameter, the number of visits that there were when it was last listed. */
static bool add_visit(const sw_program *program, const sw_sharding *sharding, sw_range ops, size_t *listed_by,
                      sw_step_schedule *s)
{
    int64_t turn = first_backward_op(program, ops);
    sw_visit visit = {program->ops.at[ops.begin].origin.unit,
                      {ops.begin, turn},
                      {turn, ops.end},
                      .flats.begin = (int64_t)s->flats.n};
    for (const sw_program_op *op = program->ops.at + ops.begin; op < program->ops.at + ops.end; op++) {
        if (sw_is_lookup_at_owners(sharding, program, op)) {
            visit.looks_up = true;
            continue;
        }
        SW_EACH_OPERAND (operand, op) {
            sw_tensor_type type = sw_type_of(program, operand->tensor);
            if (type.role != SW_WEIGHT)
                continue;
            int64_t flat = sharding->parameters[type.parameter].flat - sharding->flats.at;
            if (listed_by[flat] <= s->visits.n && !SW_PUSH(s->flats, flat))
                return false;
            listed_by[flat] = s->visits.n + 1;
        }
    }
    visit.flats.end = (int64_t)s->flats.n;
    return SW_PUSH(s->visits, visit);
}

bool sw_find_visits(const sw_job *job, const sw_program *program, const sw_sharding *sharding,
                    sw_step_schedule *schedule)
{
    int64_t *numbers = calloc(job->graph->units.n + 1, sizeof *numbers), n_ops = (int64_t)program->ops.n;
    size_t *listed_by = calloc(sharding->flats.n + 1, sizeof *listed_by);
    bool found = numbers && listed_by;
    if (found)
        merge_small_units(job, sharding, numbers);
    for (sw_range ops = {0}; found && ops.begin < n_ops; ops.begin = ops.end) {
        int64_t number = numbers[program->ops.at[ops.begin].origin.unit];
        while (ops.end < n_ops && numbers[program->ops.at[ops.end].origin.unit] == number)
            ops.end++;
        found = add_visit(program, sharding, ops, listed_by, schedule);
    }
    free(numbers);
    free(listed_by);
    return found;
}
