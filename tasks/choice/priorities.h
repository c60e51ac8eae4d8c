/* Which of a plan's tasks are urgent. */
#ifndef SW_TASKS_CHOICE_PRIORITIES_H
#define SW_TASKS_CHOICE_PRIORITIES_H

#include "tasks/plan/plan.h"

/* Sets every task's expected time, deadline, path and priority, for the nominal machine. */
sw_status sw_plan_prioritise(const sw_job *job, sw_plan *plan);

#endif
