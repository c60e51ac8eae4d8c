/* On a rank with an accelerator: what runs there and what on the host, and so in which memories each slot is.
 */
#include "tasks/plan/planner.h"

#include "codelets/accelerator/driver.h"

#include <stdlib.h>

const sw_device *sw_device_for(const sw_planner *p, const sw_codelet *codelet)
{
    const sw_device *device = p->job->device;
    return codelet->run[device->kind] && !(p->job->offloads && p->kind == SW_UPDATE) ? device
                                                                                     : &sw_cpu_device;
}

void sw_offload_gradient(sw_planner *p, int64_t block)
{
    if (!p->job->offloads)
        return;
    sw_view gradient = sw_block_gradient(p, block, SW_READS);
    sw_view on_host = sw_new_view(p, SW_F32, gradient.count, SW_POOL_STATE);
    SW_ADD_FLAT(p, SW_STRAND_SHARDS, &sw_offload_codelet, NULL, on_host, gradient);
    p->blocks[block].gradient = on_host.buffer;
}

static void note_uses(const sw_job *job, int rank, const sw_task *task, sw_memory_nodes *nodes)
{
    for (size_t i = 0; i < task->n_accesses; i++)
        nodes[task->accesses[i].slot] |= task->on_accelerator ? SW_ON_ACCELERATOR : SW_ON_HOST;
    for (size_t i = 0; job->stages_messages && i < task->n_messages; i++)
        if (task->messages[i].peer != rank)
            nodes[task->accesses[task->messages[i].access].slot] |= SW_ON_HOST;
}

/* Updates read these as they are launched, and pass on the numbers. */
static void read_at_launch(sw_plan *plan, sw_buffer_id buffer)
{
    if (buffer)
        plan->slot_nodes[plan->buffers.at[buffer].slot] |= SW_READ_AT_LAUNCH;
}

bool sw_find_memory_nodes(const sw_job *job, int rank, sw_plan *plan)
{
    sw_memory_nodes *nodes = plan->slot_nodes = calloc(plan->slot_bytes.n + 1, sizeof *nodes);
    if (!nodes)
        return false;
    SW_EACH (task, plan->tasks)
        note_uses(job, rank, &task->task, nodes);
    read_at_launch(plan, plan->decision);
    read_at_launch(plan, plan->counters);
    for (size_t slot = 0; slot < plan->slot_bytes.n; slot++) {
        int64_t bytes = plan->slot_bytes.at[slot];
        nodes[slot] = nodes[slot] ? nodes[slot] : SW_ON_HOST;
        plan->host_bytes += nodes[slot] & SW_ON_HOST ? bytes : 0;
        plan->accelerator_bytes +=
            nodes[slot] & SW_ON_ACCELERATOR ? sw_round_up(bytes, SW_DEVICE_ALIGNMENT) : 0;
    }
    return true;
}
