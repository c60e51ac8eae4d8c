/* Refusing a job that does not fit its budget, with what would make it fit. */
#ifndef SW_TASKS_CHOICE_REFUSAL_H
#define SW_TASKS_CHOICE_REFUSAL_H

#include "tasks/choice/search.h"

/* Collective among the budget's voters. Fails with SW_ERR_MEMORY, unless the vote itself fails. */
sw_status sw_budget_refuse(const sw_job *job, const sw_budget *budget, const sw_search_result *found);

#endif
