/* Hands the printout of one of the planner's passes to a program, line by line. */
#ifndef SW_TASKS_CHOICE_DUMP_H
#define SW_TASKS_CHOICE_DUMP_H

#include <shardweave/insight.h>

#include "tasks/plan/plan.h"

typedef struct sw_dump_request {
    sw_planner_pass pass;
    int rank;
    sw_line_fn *visit;
    void *user;
} sw_dump_request;

/* If no pass has this name, the message lists those that there are. */
sw_status sw_find_pass(const char *name, sw_planner_pass *pass);

sw_status sw_dump_lines(const sw_job *job, sw_choice choice, const sw_dump_request *request);

#endif
