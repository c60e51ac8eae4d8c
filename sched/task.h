/* A task as the runtime sees it. Plain data, so plans are made of it without StarPU. */
#ifndef SW_SCHED_TASK_H
#define SW_SCHED_TASK_H

#include "base/task_kind.h"
#include "mesh/message.h"

typedef enum sw_mode { SW_READS = 1, SW_WRITES = 2, SW_UPDATES = SW_READS | SW_WRITES } sw_mode;

/* Submission pauses at this many unfinished tasks of a step, which bounds what StarPU holds for them. */
enum { SW_MOST_RUNS_IN_FLIGHT = 4096 };

typedef struct sw_access {
    int32_t slot;
    sw_mode mode;
    int64_t bytes; /* of the slot, that are in use once the task has run */
} sw_access;

/* The memories in which tasks use a slot. */
typedef enum sw_memory_nodes {
    SW_ON_HOST = 1,
    SW_ON_ACCELERATOR = 2,
    SW_ON_BOTH_NODES = 3,
    SW_READ_AT_LAUNCH = 4, /* besides both: the accelerator's tasks only read it, and on the host */
} sw_memory_nodes;

typedef struct sw_task {
    sw_task_kind kind;
    const char *unit;    /* its name */
    const char *name;    /* of its costliest codelet; NULL for a collective */
    bool collective;     /* it runs on the progress thread, not on a worker */
    bool on_accelerator; /* its slots are in that memory, and if it computes, it does so there */

    /* A task with more than one slice runs on several workers, and holds its data until the last slice ends.
     */
    int32_t n_slices;

    sw_access *accesses; /* each slot once */
    size_t n_accesses;
    sw_message *messages;
    size_t n_messages;
    int64_t wire_bytes;   /* sent and received */
    int64_t staged_bytes; /* the most that it holds of the staging area */

    double expected_s; /* of one slice */
    int32_t deadline;  /* the first collective that waits for it, by its place in their order */
    double path_s;     /* the longest chain of work that waits for it */
    int priority;      /* both in one number, for StarPU's own policies; higher goes first */
} sw_task;

#endif
