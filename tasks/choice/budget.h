/* The ranks that choose a plan together, and what each of them has to work with. */
#ifndef SW_TASKS_CHOICE_BUDGET_H
#define SW_TASKS_CHOICE_BUDGET_H

#include "tasks/simulate/machine.h"

typedef struct sw_rank_budget {
    int rank;
    int64_t bytes;             /* of resident memory */
    int64_t accelerator_bytes; /* 0 for no limit */
    int64_t process_bytes;     /* that the process holds before it has a plan, and MPI's shared memory */
    int64_t leeway_bytes;      /* by which that may be higher at the next launch of the same job */
    int ranks_on_host;         /* for which `process_bytes` has shared memory */

    /* These take the place of the job's fields of the same names. */
    const sw_device *device;
    int n_cpu_workers;
    bool offloads, stages_messages;

    sw_machine machine; /* as measured or described; needed only if the mesh is to be chosen */
} sw_rank_budget;

/* In a real job each rank tries its own plans, and all vote. In a described one, a few ranks stand for all.
 */
typedef struct sw_budget {
    sw_rank_budget *ranks; /* whose plans are tried here */
    size_t n_ranks;

    /* NULL, or collective: the maximum of each value over all who choose together. */
    sw_status (*vote)(void *user, int64_t *values, int n);
    void (*note_trial)(void *user); /* NULL, or called for each plan that is tried */
    void *user;

    const int *stand_ins; /* in a described job, by rank: which of `ranks` has the same machine */
    bool is_from_hosts;   /* the memory comes from a description of the hosts, and not from the settings */
} sw_budget;

/* Returns the job as that rank has it. The result shares the job's lists, and is not to be freed. */
static inline sw_job sw_job_on(const sw_job *job, const sw_rank_budget *rank)
{
    sw_job own = *job;
    own.device = rank->device;
    own.n_workers = rank->device->driver ? 1 : rank->n_cpu_workers;
    own.n_cpu_workers = rank->n_cpu_workers;
    own.offloads = rank->offloads;
    own.stages_messages = rank->stages_messages;
    return own;
}

#endif
