#include "tasks/choice/task_records.h"

#include <shardweave/insight.h>

static const int64_t MOST_IN_TRACE = 1 << 18;

static bool is_traced(const sw_job *job)
{
    return *job->config->trace_path && job->training;
}

static int64_t count_slices(const sw_plan *plan, sw_range tasks)
{
    int64_t n = 0;
    for (int64_t task = tasks.begin; task < tasks.end; task++)
        n += plan->tasks.at[task].task.n_slices;
    return n;
}

/* The trace takes its records from the timelines, so those are as large as it while it is made. */
int64_t sw_timeline_capacity(const sw_job *job, const sw_plan *plan)
{
    int64_t n_tasks = 1, most = is_traced(job) ? MOST_IN_TRACE : SW_TIMELINE_TASKS;
    for (int routine = SW_INFER; routine < SW_N_ROUTINES; routine++)
        n_tasks = sw_max(n_tasks, count_slices(plan, plan->routines[routine]));

    /* sw_trainer_update() runs a step's end again. */
    int64_t n_submissions = 1 + sw_job_most_micro_batches(job, &plan->choice);
    return sw_max(n_tasks, sw_min(most, n_tasks * sw_min(most, n_submissions)));
}

int64_t sw_trace_capacity(const sw_job *job, const sw_plan *plan)
{
    if (!is_traced(job))
        return 0;
    int64_t each = sw_timeline_capacity(job, plan);
    return sw_max(each,
                  sw_min(MOST_IN_TRACE, each * sw_min(MOST_IN_TRACE, sw_length(job->config->trace_steps))));
}

int64_t sw_task_records_bytes(const sw_job *job, const sw_plan *plan)
{
    return 2 * sw_timeline_capacity(job, plan) * (int64_t)sizeof(sw_task_record) +
           sw_trace_capacity(job, plan) * (int64_t)sizeof(sw_traced_task);
}
