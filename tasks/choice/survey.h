/* Finding out how a job's ranks differ, as far as a choice depends on it. */
#ifndef SW_TASKS_CHOICE_SURVEY_H
#define SW_TASKS_CHOICE_SURVEY_H

#include "tasks/choice/tuning.h"

/* What a rank says of itself, or a description says of it. */
typedef struct sw_profile {
    uint64_t hardware; /* a hash; ranks with the same differ only in how many workers they can run at once */
    int64_t n_running;
    int64_t budget_bytes; /* of its accelerator, if it has one */
    bool budget_is_stated;
} sw_profile;

/* What the ranks' shares of the batch follow. */
typedef enum sw_share_basis { SW_SHARES_AS_GIVEN, SW_SHARES_BY_WORKERS, SW_SHARES_BY_SPEED } sw_share_basis;

/* Compares n profiles, and fills in what the survey says of budgets. */
sw_share_basis sw_survey_compare(const sw_job *job, const sw_profile *profiles, size_t n, sw_survey *survey);

/* Collective. Measures only what a choice depends on, so equal ranks on one host are never timed. If the mesh
 * is to be chosen, it also sets this rank's `machine`. Free the survey's `speeds`, even after a failure. */
sw_status sw_survey_take(sw_context *context, const sw_job *job, sw_survey *survey, sw_machine *machine);

/* Returns what this rank says of itself. */
sw_profile sw_own_profile(const sw_context *context);

#endif
