#include "tasks/allocate/lives.h"

#include "codelets/accelerator/driver.h"

#include <stdlib.h>

static void note_uses(const sw_job *job, int rank, const sw_task *task, sw_memory_nodes *nodes)
{
    for (size_t i = 0; i < task->n_accesses; i++)
        nodes[task->accesses[i].slot] |= task->on_accelerator ? SW_ON_ACCELERATOR : SW_ON_HOST;
    for (size_t i = 0; job->stages_messages && i < task->n_messages; i++)
        if (task->messages[i].peer != rank)
            nodes[task->accesses[task->messages[i].access].slot] |= SW_ON_HOST;
}

/* A slot gets a place in each memory in which a task uses it. */
static bool find_memory_nodes(const sw_job *job, int rank, const sw_grouped *grouped,
                              sw_allocation *allocation)
{
    sw_memory_nodes *nodes = allocation->slot_nodes = calloc(allocation->slot_bytes.n + 1, sizeof *nodes);
    if (!nodes)
        return false;
    SW_EACH (task, grouped->tasks)
        note_uses(job, rank, &task->task, nodes);
    SW_EACH (buffer, grouped->buffers)
        if (buffer->is_read_at_launch)
            nodes[buffer->slot] |= SW_READ_AT_LAUNCH;
    for (size_t slot = 0; slot < allocation->slot_bytes.n; slot++) {
        int64_t bytes = allocation->slot_bytes.at[slot];
        nodes[slot] = nodes[slot] ? nodes[slot] : SW_ON_HOST;
        allocation->host_bytes += nodes[slot] & SW_ON_HOST ? bytes : 0;
        allocation->accelerator_bytes +=
            nodes[slot] & SW_ON_ACCELERATOR ? sw_round_up(bytes, SW_DEVICE_ALIGNMENT) : 0;
    }
    return true;
}

sw_status sw_allocate(const sw_job *job, int rank, sw_grouped *grouped, sw_allocation *allocation)
{
    int n_at_once = job->n_workers + job->offloads; /* A gradient crosses while the next is computed. */
    *allocation = (sw_allocation){0};
    sw_reservation *reservations = calloc(grouped->buffers.n, sizeof *reservations);
    bool allocated = reservations && sw_find_lives(grouped, n_at_once, reservations) &&
                     sw_assign_slots(grouped, reservations, allocation) &&
                     sw_declare_accesses(grouped, allocation) &&
                     find_memory_nodes(job, rank, grouped, allocation);
    free(reservations);
    return allocated ? SW_OK : sw_fail_memory("the plan");
}
