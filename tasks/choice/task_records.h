/* The records that a trainer keeps of tasks that have run, for the timeline and the trace. Their number is
 * bounded, and the budget counts them. */
#ifndef SW_TASKS_CHOICE_TASK_RECORDS_H
#define SW_TASKS_CHOICE_TASK_RECORDS_H

#include "tasks/plan/plan.h"

typedef struct sw_task_record {
    int32_t task; /* its index in the plan */
    int32_t worker;
    double start_s, end_s;
} sw_task_record;

typedef struct sw_traced_task {
    sw_task_record record;
    int64_t step;
} sw_traced_task;

/* Returns how many tasks the timeline of one step has room for. */
int64_t sw_timeline_capacity(const sw_job *job, const sw_plan *plan);

/* Returns how many tasks the trace has room for, which is never fewer than a timeline has. It is 0 if the job
 * is not traced. */
int64_t sw_trace_capacity(const sw_job *job, const sw_plan *plan);

/* Returns the memory of the trace, and of the timelines of the two steps in flight. */
int64_t sw_task_records_bytes(const sw_job *job, const sw_plan *plan);

#endif
