/* What each worker keeps for a trainer, and the slots that they work on. */
#include "tasks/trainer/trainer.h"

#include "base/text.h"
#include "sched/bounce_buffer.h"
#include "tasks/plan/accelerator_scratch.h"

#include <stdlib.h>

static sw_status set_up_accelerator(const sw_trainer *trainer, sw_workplace *workplace)
{
    const sw_job *job = &trainer->job;
    const sw_plan *plan = &trainer->plan;
    sw_accelerator_scratch scratch = sw_plan_accelerator_scratch(job, plan);
    SW_TRY(job->device->worker_create(job->config->isa, scratch.bytes, &workplace->worker));
    char *start = workplace->worker->scratch;
    workplace->packed = sw_plan_packed_tile(job, plan);
    workplace->packed.device_samples = (void *)(start + scratch.samples);
    workplace->packed.numbers = (void *)(start + scratch.numbers);
    workplace->described_micro_batch = -1;
    return sw_attention_set_up(workplace->worker, start + scratch.attention, scratch.attention_room,
                               trainer->attention_mode);
}

sw_status sw_settle_attention(sw_trainer *trainer)
{
    sw_context *context = trainer->context;
    sw_error own = {0};
    trainer->attention_mode = sw_plan_prepare_attention(&trainer->job, &trainer->plan, &own);
    bool is_refused = trainer->attention_mode == SW_WITHOUT_CUDNN;
    sw_plan_describe_attention(&trainer->job, &trainer->plan, trainer->attention_mode, own.message,
                               trainer->layout, sizeof trainer->layout);

    /* The user reads rank 0's line, so it also names the last rank that cuDNN has let down. */
    int64_t last = is_refused ? context->rank : 0;
    SW_TRY(sw_context_break(context, sw_transport_max(context->transport, &last, 1)));
    if (last == 0)
        return SW_OK;
    SW_TRY(sw_context_break(
        context, sw_transport_broadcast(context->transport, (int)last, own.message, sizeof own.message)));
    if (!is_refused)
        sw_append(trainer->layout, sizeof trainer->layout, ", own attention on rank %d (%s)", (int)last,
                  own.message);
    return SW_OK;
}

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
        sw_workplace *workplace = &trainer->workplaces[id];
        if (starpu_worker_get_type(id) == STARPU_CPU_WORKER)
            SW_TRY(sw_cpu_device.worker_create(trainer->job.config->isa, plan->scratch_bytes,
                                               &workplace->worker));
        else if (attachment->driver && id == attachment->worker)
            SW_TRY(set_up_accelerator(trainer, workplace));
    }
    return sw_slots_create(&trainer->slots, plan->slot_bytes.at, plan->slot_nodes, plan->slot_bytes.n,
                           plan->staging_bytes, attachment,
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
