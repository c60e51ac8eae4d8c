/* What a plan asks of an accelerator's queue. */
#ifndef SW_TASKS_SIMULATE_LAUNCHES_H
#define SW_TASKS_SIMULATE_LAUNCHES_H

#include "tasks/plan/plan.h"

typedef struct sw_launch_totals {
    int64_t n_launches; /* These are kernels and calls of libraries, as CUDA's driver makes them. */
    double moved_bytes; /* These are the bytes of their operands. One that is added to counts twice. */
} sw_launch_totals;

/* Counts for one run of a task on the accelerator, in the first or last micro-batch of a step or neither. */
sw_launch_totals sw_count_launches(const sw_job *job, const sw_plan *plan, const sw_planned_task *task,
                                   bool is_first, bool is_last);

#endif
