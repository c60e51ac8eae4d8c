/* The Group pass decides which calls share a task, and makes a task of each round of messages. StarPU takes
 * some microseconds for a task, so short calls go together. */
#ifndef SW_TASKS_GROUP_GROUP_H
#define SW_TASKS_GROUP_GROUP_H

#include "tasks/route/route.h"

typedef struct sw_planned_task {
    sw_task task;
    sw_range calls, messages;
    sw_when when;     /* In other micro-batches it has nothing to do, and is not submitted. */
    int64_t round_id; /* This and the next are a collective's, from its sw_message_round. */
    sw_buffer_id after;
    double flops, memory_bytes;

    /* The Allocate pass sets these. */
    sw_range accesses;
    int64_t live_bytes; /* These are the bytes of all the buffers that are in use at its start. */
} sw_planned_task;

typedef SW_LIST(sw_planned_task) sw_task_list;

/* Tasks stand in an order in which they could run one by one, and calls in the order of their tasks. */
typedef struct sw_grouped {
    sw_task_list tasks;
    sw_call_list calls;
    sw_view_list views;
    sw_message_list messages;
    sw_buffer_list buffers;

    /* These are places among the tasks. */
    sw_range routines[SW_N_ROUTINES];
    int64_t norm_tasks[SW_N_ROUTINES];        /* The tasks before this run for each micro-batch. */
    int64_t gradients_arrived[SW_N_ROUTINES]; /* See SW_WORK_GRADIENTS_ARRIVED. */
    int32_t *kept_until; /* For each buffer, no task before this one may have its memory. */
} sw_grouped;

/* It takes over the lists of `routed`. The caller owns the lists of the result, even after a failure. */
sw_status sw_group_calls(sw_routed *routed, int rank, sw_grouped *grouped);

sw_status sw_grouped_check(const sw_grouped *grouped);
void sw_grouped_print(const sw_printer *printer, const sw_grouped *grouped, sw_routine routine);

#endif
