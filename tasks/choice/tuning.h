/* Fitting a job to its ranks: the mesh, the shares and the shards, as far as nobody has pinned them. */
#ifndef SW_TASKS_CHOICE_TUNING_H
#define SW_TASKS_CHOICE_TUNING_H

#include "tasks/choice/budget.h"

/* What has been found out about the ranks. */
typedef struct sw_survey {
    double *speeds;          /* by rank, in any unit; NULL unless the shares are to follow them */
    double link_bytes_per_s; /* of the slowest link between hosts, if the mesh is to be chosen */
    bool budgets_differ, budgets_are_stated;
} sw_survey;

/* In a described job, makes each of the budget's ranks the one with most samples of those that it stands for.
 */
void sw_budget_pick_busiest(const sw_job *job, const sw_budget *budget);

bool sw_job_needs_mesh_choice(const sw_job *job);

/* Collective among the budget's voters, who all come to the same. `reasons` has SW_LINE_BYTES. */
sw_status sw_tune(sw_job *job, const sw_survey *survey, const sw_budget *budget, char *reasons);

/* Gives each of n workers a count of `total` items, so that the last is done as early as can be. Returns when
 * that is. */
double sw_share_out(int64_t total, const double *speeds, int n, double *counts);

#endif
