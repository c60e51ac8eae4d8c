#include "tasks/allocate/lives.h"

#include "codelets/accelerator/driver.h"

#include <stdlib.h>

/* ---- The staging area ---- */

/* Besides the largest collective, the area holds a second one, unless that is larger than this. It also has
 * room for many small ones. */
static const int64_t MOST_SECOND_STAGED_BYTES = 512 * SW_MIB, LEAST_STAGING_BYTES = SW_MIB;

/* A shard that goes to several peers in a row is staged once. */
static int64_t count_staged_bytes(const sw_task *task, int rank)
{
    int64_t bytes = 0;
    const sw_message *last_sent = NULL;
    for (size_t i = 0; i < task->n_messages; i++) {
        const sw_message *m = &task->messages[i];
        if (m->peer == rank)
            continue;
        bytes += sw_message_repeats(m, last_sent) ? 0 : m->bytes;
        last_sent = m->send ? m : last_sent;
    }
    return sw_round_up(bytes, 64);
}

static void size_staging(const sw_job *job, int rank, sw_grouped *grouped, sw_allocation *allocation)
{
    int64_t largest = 0;
    SW_EACH (planned, grouped->tasks) {
        sw_task *task = &planned->task;
        task->staged_bytes =
            job->stages_messages && task->on_accelerator ? count_staged_bytes(task, rank) : 0;
        largest = sw_max(largest, task->staged_bytes);
    }
    if (largest > 0)
        allocation->staging_bytes =
            sw_max(LEAST_STAGING_BYTES, largest + sw_min(largest, MOST_SECOND_STAGED_BYTES));
    allocation->host_bytes += allocation->staging_bytes;
}

/* ---- The two memories ---- */

static int32_t mark_for_host(void *buffers, sw_buffer_id id, sw_mode mode, int64_t time)
{
    (void)mode, (void)time;
    ((sw_buffer *)buffers)[id].visits_host = true;
    return 0;
}

static void find_visitors_of_host(const sw_job *job, sw_grouped *grouped)
{
    for (size_t i = 0; job->device->driver && i < grouped->tasks.n; i++)
        if (!grouped->tasks.at[i].task.on_accelerator)
            sw_visit_uses(grouped, (int64_t)i, mark_for_host, grouped->buffers.at);
}

static void note_uses(const sw_task *task, sw_memory_nodes *nodes)
{
    for (size_t i = 0; i < task->n_accesses; i++)
        nodes[task->accesses[i].slot] |= task->on_accelerator ? SW_ON_ACCELERATOR : SW_ON_HOST;
}

/* A slot gets a place in each memory in which a task uses it. */
static bool find_memory_nodes(const sw_grouped *grouped, sw_allocation *allocation)
{
    sw_memory_nodes *nodes = allocation->slot_nodes = calloc(allocation->slot_bytes.n + 1, sizeof *nodes);
    if (!nodes)
        return false;
    SW_EACH (task, grouped->tasks)
        note_uses(&task->task, nodes);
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

/* ---- The pass ---- */

sw_status sw_allocate(const sw_job *job, int rank, sw_grouped *grouped, sw_allocation *allocation)
{
    int n_at_once = job->n_workers + job->offloads; /* A gradient crosses while the next is computed. */
    *allocation = (sw_allocation){0};
    find_visitors_of_host(job, grouped);
    sw_reservation *reservations = calloc(grouped->buffers.n, sizeof *reservations);
    bool allocated = reservations && sw_find_lives(grouped, n_at_once, reservations) &&
                     sw_assign_slots(grouped, reservations, allocation) &&
                     sw_declare_accesses(grouped, allocation) && find_memory_nodes(grouped, allocation);
    free(reservations);
    if (allocated)
        size_staging(job, rank, grouped, allocation);
    return allocated ? SW_OK : sw_fail_memory("the plan");
}
