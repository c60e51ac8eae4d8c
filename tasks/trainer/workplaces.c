/* What each worker keeps for a trainer, and the slots that they work on. */
#include "tasks/trainer/trainer.h"

#include "sched/bounce_buffer.h"

#include <stdlib.h>

sw_status sw_workplaces_create(sw_trainer *trainer)
{
    const sw_attachment *attachment = &trainer->context->attachment;
    const sw_plan *plan = &trainer->plan;
    trainer->workplaces = calloc(starpu_worker_get_count(), sizeof *trainer->workplaces);
    trainer->bounce_buffer =
        attachment->driver ? malloc(SW_BOUNCE_FLOATS * sizeof *trainer->bounce_buffer) : NULL;
    if (!trainer->workplaces || (attachment->driver && !trainer->bounce_buffer))
        return sw_fail_memory("the trainer");
    trainer->n_workplaces = starpu_worker_get_count();
    for (int id = 0; id < (int)trainer->n_workplaces; id++) {
        const sw_device *device = starpu_worker_get_type(id) == STARPU_CPU_WORKER  ? &sw_cpu_device
                                  : attachment->driver && id == attachment->worker ? attachment->device
                                                                                   : NULL;
        if (device)
            SW_TRY(device->worker_create(trainer->job.config->isa, plan->scratch_bytes,
                                         &trainer->workplaces[id].worker));
    }
    return sw_slots_create(&trainer->slots, plan->slot_bytes.at, plan->slot_nodes, plan->slot_bytes.n,
                           attachment,
                           attachment->driver ? trainer->workplaces[attachment->worker].worker : NULL);
}

void sw_workplaces_destroy(sw_trainer *trainer)
{
    sw_slots_destroy(&trainer->slots, trainer->created && trainer->context->broken.status != SW_OK);
    for (size_t id = 0; id < trainer->n_workplaces; id++) {
        sw_worker *worker = trainer->workplaces[id].worker;
        if (worker)
            worker->device->worker_destroy(worker);
    }
    free(trainer->workplaces);
    free(trainer->bounce_buffer);
}
