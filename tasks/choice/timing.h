/* A plan in time: which tasks are urgent, and how long a step will take. */
#ifndef SW_TASKS_CHOICE_TIMING_H
#define SW_TASKS_CHOICE_TIMING_H

#include "tasks/plan/plan.h"

typedef struct sw_machine {
    sw_speed worker;
    double link_bytes_per_s; /* that a rank sends, and receives at the same time */
    double far_bytes_per_s;  /* the same, to and from other hosts */
    double latency_s;
    double copy_s_per_byte; /* of a core, for each byte that it sends or receives */
} sw_machine;

/* What planning assumes, so that its choices never depend on a timing. */
sw_machine sw_nominal_machine(const sw_job *job);

/* Times n workers that run at once, as cores slow each other down. Takes a fraction of a second. */
sw_status sw_measure_workers(const sw_job *job, int n, sw_speed *slowest, double *mean_flops_per_s);

/* Ranks of one host share memory. `host_bytes_per_s` is what all of a host's can send to the others together,
 * or 0 on one host. */
sw_machine sw_machine_of(sw_speed worker, double host_bytes_per_s, int ranks_on_host);

double sw_task_s(const sw_planned_task *task, const sw_machine *machine);

/* Sets every task's expected time, deadline, path and priority. */
sw_status sw_plan_prioritise(const sw_job *job, sw_plan *plan);

typedef struct sw_timing {
    double step_s;    /* in a steady run of steps */
    double compute_s; /* of the average worker */
    double update_s;  /* of that */
    int64_t sent_bytes;
} sw_timing;

/* Simulates a prioritised plan, taking the other ranks to keep pace with this one. */
sw_status sw_plan_simulate(const sw_job *job, const sw_plan *plan, const sw_machine *machine,
                           sw_timing *timing);

#endif
