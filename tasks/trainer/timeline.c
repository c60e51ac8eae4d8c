#include "tasks/trainer/trainer.h"

#include <math.h>
#include <stdlib.h>

bool sw_timeline_create(const sw_job *job, const sw_plan *plan, sw_timeline *timeline)
{
    *timeline = (sw_timeline){.capacity = sw_timeline_capacity(job, plan)};
    timeline->records = calloc((size_t)timeline->capacity, sizeof *timeline->records);
    return timeline->records != NULL;
}

void sw_timeline_free(sw_timeline *timeline)
{
    free(timeline->records);
}

void sw_timeline_add(sw_timeline *timeline, const sw_plan *plan, const sw_run *run)
{
    int32_t task = (int32_t)((const sw_planned_task *)run->task - plan->tasks.at);
    timeline->records[timeline->n_ended++ % timeline->capacity] =
        (sw_task_record){task, run->worker, run->start_s, run->end_s};
}

sw_status sw_trainer_timeline(sw_trainer *trainer, sw_ticket ticket, sw_task_time_fn *visit, void *user)
{
    SW_WITH_TURN;
    if (!trainer || !visit)
        return sw_fail(SW_ERR_ARGUMENT, "sw_trainer_timeline: the trainer or visit is NULL");
    const sw_step *step = &trainer->steps[ticket % SW_STEPS_IN_FLIGHT];
    if (ticket == 0 || step->ticket != ticket || step->routine == SW_PUBLISH)
        return sw_fail(
            SW_ERR_STATE, "there are no times for ticket %llu: the latest is %llu, and at most %d are kept",
            (unsigned long long)ticket, (unsigned long long)trainer->n_submitted, SW_STEPS_IN_FLIGHT);
    SW_TRY(sw_steps_drain(trainer));

    const sw_timeline *timeline = &step->timeline;
    double origin_s = INFINITY;
    for (int64_t i = 0; i < sw_timeline_length(timeline); i++)
        origin_s = fmin(origin_s, sw_timeline_at(timeline, i)->start_s);
    for (int64_t i = 0; i < sw_timeline_length(timeline); i++) {
        const sw_task_record *record = sw_timeline_at(timeline, i);
        const sw_task *task = &trainer->plan.tasks.at[record->task].task;
        visit(user, &(sw_task_time){sizeof(sw_task_time), sw_task_kind_name(task->kind), task->unit,
                                    task->collective ? -1 : record->worker, record->start_s - origin_s,
                                    record->end_s - origin_s});
    }
    return SW_OK;
}
