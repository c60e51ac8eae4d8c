/* A discrete-event simulation of a step on all of a job's ranks, or on some that stand for all. */
#ifndef SW_TASKS_SIMULATE_SIMULATE_H
#define SW_TASKS_SIMULATE_SIMULATE_H

#include "tasks/simulate/workload.h"

/* Plays the workloads of n ranks of the grid together, and gives the time of a step in a steady run of them.
 * The workloads must be in the order of their ranks. network.h says what stands in for the other ranks. */
sw_status sw_simulate(const sw_grid *grid, const sw_workload *workloads, int n, double *step_s);

typedef struct sw_timing {
    double step_s;
    double compute_s; /* of the average worker */
} sw_timing;

/* Plays one rank's plan, which must have its priorities, with peers that keep pace with it. */
sw_status sw_simulate_alone(const sw_job *job, int rank, const sw_plan *plan, const sw_machine *machine,
                            sw_timing *timing);

#endif
