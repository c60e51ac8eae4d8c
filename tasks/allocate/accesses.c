/* Derives each task's accesses from what its calls and messages touch, so that none can be forgotten. */
#include "tasks/allocate/lives.h"

#include <stdlib.h>

typedef struct declarer {
    const sw_buffer *buffers;
    sw_access_list *accesses;
    int64_t task_start, first_access;
    int64_t *latest; /* For each slot, this is its latest access, plus one. */
    bool out_of_memory;
} declarer;

/* A task that begins a buffer's life needs nothing of what the slot held, even if it then reads what it
 * wrote. Any other write may be to a part, and so keeps the rest. */
static int32_t declare(void *context, sw_buffer_id id, sw_mode mode, int64_t time)
{
    (void)time;
    declarer *d = context;
    const sw_buffer *buffer = &d->buffers[id];
    if (buffer->pool != SW_POOL_STATE && buffer->life.begin >= d->task_start)
        mode = SW_WRITES;
    else if (mode & SW_WRITES)
        mode = SW_UPDATES;
    int64_t *latest = &d->latest[buffer->slot];
    if (*latest <= d->first_access) {
        d->out_of_memory = d->out_of_memory || !SW_PUSH(*d->accesses, (sw_access){.slot = buffer->slot});
        *latest = (int64_t)d->accesses->n;
    }
    if (d->out_of_memory)
        return 0;
    d->accesses->at[*latest - 1].mode |= mode;
    d->accesses->at[*latest - 1].bytes = buffer->bytes;
    return (int32_t)(*latest - 1 - d->first_access);
}

bool sw_declare_accesses(sw_grouped *grouped, sw_allocation *allocation)
{
    declarer d = {grouped->buffers.at, &allocation->accesses,
                  .latest = calloc(allocation->slot_bytes.n + 1, sizeof(int64_t))};
    if (!d.latest)
        return false;
    SW_EACH (task, grouped->tasks) {
        d.task_start = sw_start_time(grouped, task - grouped->tasks.at);
        d.first_access = (int64_t)d.accesses->n;
        sw_visit_uses(grouped, task - grouped->tasks.at, declare, &d);
        task->accesses = (sw_range){d.first_access, (int64_t)d.accesses->n};
    }
    free(d.latest);
    SW_EACH (task, grouped->tasks) {
        task->task.accesses = d.accesses->at + task->accesses.begin;
        task->task.n_accesses = (size_t)sw_length(task->accesses);
        task->task.n_messages = (size_t)sw_length(task->messages);
        task->task.messages = task->task.n_messages ? grouped->messages.at + task->messages.begin : NULL;
    }
    return !d.out_of_memory;
}
