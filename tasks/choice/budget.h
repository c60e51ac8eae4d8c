/* Choosing micro-batch, prefetching, resharding and recomputation: the shortest step within the memory
 * budget. */
#ifndef SW_TASKS_CHOICE_BUDGET_H
#define SW_TASKS_CHOICE_BUDGET_H

#include "tasks/choice/trial.h"

typedef struct sw_budget {
    int64_t bytes;         /* of resident memory, for each of `ranks` */
    int64_t process_bytes; /* that the process holds before it has a plan, and MPI's shared memory */
    const int *ranks;      /* whose plans are tried here */
    size_t n_ranks;

    /* NULL, or collective: the maximum of each value over all who choose together. */
    sw_status (*vote)(void *voters, int64_t *values, int n);
    void *voters;

    int64_t accelerator_bytes; /* 0 for no limit */
    int ranks_on_host;         /* for which `process_bytes` has shared memory */
    int64_t leeway_bytes;      /* by which `process_bytes` may be higher at the next launch of the same job */
} sw_budget;

/* Builds the plan for the first of the budget's ranks, with its priorities. Whatever the settings pin stays
 * as it is. If nothing fits, the message says what budget or how many ranks would do. Free the plan even
 * then. */
sw_status sw_plan_choose(const sw_job *job, const sw_budget *budget, sw_plan *plan);

/* The same search, by trials alone: how long a step of the best choice takes on a machine, or infinity if
 * none fits. */
sw_status sw_budget_time(const sw_job *job, const sw_budget *budget, const sw_machine *machine,
                         double *step_s);

/* What is left of the budget, on the rank that has least left, by the fastest choice or by the leanest. It
 * may be negative. */
sw_status sw_budget_spare(const sw_job *job, const sw_budget *budget, bool leanest, int64_t *bytes);

/* Where the settings leave it open, makes the job offload if nothing would fit on the accelerator otherwise.
 * That is each rank's own matter, so there is no vote. */
sw_status sw_budget_choose_offload(sw_job *job, const sw_budget *budget);

/* The choice where memory is no object. */
sw_choice sw_fastest_choice(const sw_job *job);

#endif
