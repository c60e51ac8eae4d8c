/* From a graph to a program: the forward pass, and the backward pass derived from it. */
#ifndef SW_TASKS_PROGRAM_LOWER_H
#define SW_TASKS_PROGRAM_LOWER_H

#include "tasks/program/job.h"

#include <stdio.h>

/* What a program is to compute. */
enum { SW_FOR_OUTPUTS = 1, SW_FOR_LOSS = 2, SW_FOR_GRADIENTS = 4 };

/* All that the job can be asked for. */
unsigned sw_goals_of(const sw_job *job);

/* `graph` is the job's, or a rank's part of it. Free the program even after a failure. */
sw_status sw_lower(const sw_job *job, const sw_graph *graph, unsigned goals, sw_program *program);

/* sw_lower() ends with this. */
sw_status sw_fuse(sw_program *program);

/* Gives the products bf16 operands, on a device whose products would otherwise convert them at each call. */
sw_status sw_narrow_operands(sw_program *program);

/* Makes the backward pass of the chosen units compute again what it needs of their forward pass. */
sw_status sw_add_recomputation(sw_program *program, sw_recompute recompute);

/* Checks that each tensor is written once or summed into, and only then read. */
sw_status sw_program_check(const sw_program *program);
void sw_program_print(const sw_job *job, const sw_program *program, FILE *out);

/* Every program begins with two tensors for each parameter. */
static inline sw_id sw_weight_of(int64_t parameter)
{
    return (sw_id)(2 * parameter + 1);
}

static inline sw_id sw_gradient_of(int64_t parameter)
{
    return (sw_id)(2 * parameter + 2);
}

#endif
