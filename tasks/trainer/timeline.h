/* When and where each task of a step ran, in all of its micro-batches. A timeline is a ring buffer: once it
 * is full, each task that ends replaces the oldest. */
#ifndef SW_TASKS_TRAINER_TIMELINE_H
#define SW_TASKS_TRAINER_TIMELINE_H

#include "sched/run.h"
#include "tasks/choice/task_records.h"

typedef struct sw_timeline {
    sw_task_record *records;
    int64_t capacity;
    int64_t n_ended; /* since the step was submitted, including those that have been replaced */
} sw_timeline;

/* Returns false if memory ran out. */
bool sw_timeline_create(const sw_job *job, const sw_plan *plan, sw_timeline *timeline);
void sw_timeline_free(sw_timeline *timeline);

/* Records a run that has ended. Only one thread may call it at a time. */
void sw_timeline_add(sw_timeline *timeline, const sw_plan *plan, const sw_run *run);

static inline int64_t sw_timeline_length(const sw_timeline *timeline)
{
    return sw_min(timeline->n_ended, timeline->capacity);
}

/* Records are numbered from 0, in the order in which their tasks ended. */
static inline const sw_task_record *sw_timeline_at(const sw_timeline *timeline, int64_t i)
{
    return &timeline->records[(timeline->n_ended - sw_timeline_length(timeline) + i) % timeline->capacity];
}

#endif
