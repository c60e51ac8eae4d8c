/* Choosing micro-batch, prefetching, resharding and recomputation: the shortest step within the memory
 * budget. Whatever the settings pin stays as it is. These calls are collective among the budget's voters. */
#ifndef SW_TASKS_CHOICE_SEARCH_H
#define SW_TASKS_CHOICE_SEARCH_H

#include "tasks/choice/budget.h"

/* The peak of a trial that was given up, as its lists alone were too large. */
#define SW_UNKNOWN_BYTES (INT64_MAX / 4 * 3)

typedef struct sw_search_result {
    bool fits;
    sw_choice choice; /* the best, or the leanest if nothing fits */

    /* Over all trials, each on its fullest rank: the least peak, the least excess over the host's budget, and
     * the least that was needed of an accelerator. The last is 0 if some trial fitted on every accelerator.
     */
    int64_t peak_bytes, host_excess_bytes, missed_accelerator_bytes;
} sw_search_result;

/* Times its trials on sw_search_machine(), so the noise of a measurement does not change the result. */
sw_status sw_budget_search(const sw_job *job, const sw_budget *budget, sw_search_result *result);

/* These are choices of which one is at least as fast as any that fits. That stays true where the same ranks
 * have less room, as they have with more replicas. */
typedef struct sw_lower_bounds {
    size_t n;
    sw_choice at[64]; /* There is one for each size of micro-batch that a search tries. */
} sw_lower_bounds;

/* Gives the time of a step on the ranks' own machines, with the choice that the search would make, or
 * infinity if nothing fits. A search takes dozens of plans, so this first times the `bounds`, which may be
 * empty. If none is below `to_beat_s`, it gives the least of those times. Otherwise it searches, and replaces
 * the bounds with those that it found. */
sw_status sw_budget_time(const sw_job *job, const sw_budget *budget, double to_beat_s,
                         sw_lower_bounds *bounds, double *step_s);

/* Tells whether the leanest choices fit. */
sw_status sw_budget_suffices(const sw_job *job, const sw_budget *budget, bool *suffices);

/* Gives what is left of the budget, on the rank that has least left, by the fastest choice or by the leanest.
 * It may be negative. */
sw_status sw_budget_spare(const sw_job *job, const sw_budget *budget, bool leanest, int64_t *bytes);

/* Local. Where the settings leave it open, makes each of the budget's ranks offload if nothing would fit on
 * its accelerator otherwise. The job takes the first rank's answer. */
sw_status sw_budget_choose_offload(sw_job *job, const sw_budget *budget);

/* Local. Returns the choice where memory is no object. */
sw_choice sw_fastest_choice(const sw_job *job);

#endif
