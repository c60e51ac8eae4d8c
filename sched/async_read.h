/* An asynchronous read is a task that reads one slot for a thread of ours, which may take its time over it.
 * Like a collective it runs nowhere, so it takes no worker, and it holds up only the tasks that write that
 * slot. */
#ifndef SW_SCHED_ASYNC_READ_H
#define SW_SCHED_ASYNC_READ_H

#include "sched/slots.h"

#include <semaphore.h>

/* It stays in place from its submission to its end. */
typedef struct sw_async_read {
    sw_slot *slot;
    int node; /* whose copy is read */
    struct starpu_task *task;
    sem_t arrived;
} sw_async_read;

/* For the program's thread, while the trainer has no step in flight. A read that was submitted must begin
 * and end. */
sw_status sw_async_read_submit(sw_async_read *async_read, sw_slot *slot, int node);

/* For any other. Waits for the slot's earlier writers, and only then pins it on the node. It fails if the
 * device has, and the read must still end. */
sw_status sw_async_read_begin(sw_async_read *async_read);
void sw_async_read_end(sw_async_read *async_read);

#endif
