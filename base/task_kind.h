/* The kinds of task in a step, by which settings, traces and reports name them. */
#ifndef SW_BASE_TASK_KIND_H
#define SW_BASE_TASK_KIND_H

typedef enum sw_task_kind {
    SW_UNSHARD,
    SW_FORWARD,
    SW_BACKWARD,
    SW_REDUCE, /* a reduce-scatter's transfer, and the sums that finish it */
    SW_NORM,
    SW_UPDATE,
    SW_N_TASK_KINDS
} sw_task_kind;

const char *sw_task_kind_name(sw_task_kind kind);

#endif
