/* What a worker does in a task: its planned calls, one after another. */
#include "tasks/trainer/trainer.h"

#include "base/clock.h"
#include "base/random.h"

static void add_time(sw_workplace *workplace, const char *name, double seconds)
{
    struct sw_codelet_time *entry = workplace->times;
    while (entry->name && entry->name != name && entry + 1 < workplace->times + SW_COUNT(workplace->times))
        entry++;
    entry->name = entry->name ? entry->name : name;
    entry->seconds += seconds;
}

static sw_status execute_call(const sw_run *run, const sw_planned_call *planned, sw_worker *worker)
{
    sw_step *step = (sw_step *)run->owner;
    const sw_trainer *trainer = step->trainer;
    sw_call call = {.rows = planned->rows,
                    .positions = planned->positions,
                    .first_row = planned->first_row,
                    .slab = planned->slab,
                    .part = planned->part,
                    .accumulate = true,
                    .attributes = planned->attributes,
                    .training = step->routine == SW_TRAIN,
                    .key = sw_random(step->key, (uint64_t)planned->node),
                    .step = &step->data,
                    .worker = worker};
    if (planned->batched)
        call.rows = sw_min(call.rows, step->data.n_samples * call.positions - call.first_row);

    for (int64_t i = 0; i < sw_length(planned->views); i++) {
        const sw_view *view = &trainer->plan.views.at[planned->views.begin + i];
        if (!view->buffer)
            continue;
        call.operands[i] = sw_array_at((sw_array){run->addresses[view->access], view->dtype}, view->first);
        call.widths[i] = view->width;
        if (view->fresh && planned->codelet->flags & SW_OVERWRITES && call.rows > 0)
            call.accumulate = false;
        else if (view->fresh)
            worker->device->zero(worker, call.operands[i].data, view->count * sw_dtype_bytes(view->dtype));
    }
    return call.rows > 0 ? planned->codelet->run[worker->device->kind](&call) : SW_OK;
}

void sw_step_spoil(sw_step *step, sw_status status)
{
    if (status != SW_OK)
        step->spoilt = true;
    sw_step_fail(&step->data, status);
}

void sw_execute(sw_run *run)
{
    sw_step *step = (sw_step *)run->owner;
    const sw_plan *plan = &step->trainer->plan;
    sw_workplace *workplace = &step->trainer->workplaces[run->worker];
    sw_range calls = ((const sw_planned_task *)run->task)->calls;
    double start_s = run->start_s;
    for (const sw_planned_call *call = plan->calls.at + calls.begin; call < plan->calls.at + calls.end;
         call++) {
        sw_status status = execute_call(run, call, workplace->worker);
        if (status != SW_OK)
            sw_step_spoil(step, sw_fail(status, "%s in unit '%s': %s", call->codelet->name, run->task->unit,
                                        sw_last_error()));
        double end_s = sw_now_s();
        if (step->routine == SW_TRAIN && !run->task->on_accelerator)
            add_time(workplace, call->codelet->name, end_s - start_s);
        start_s = end_s;
    }
    if (run->task->on_accelerator)
        sw_step_spoil(step, sw_stream_flush(workplace->worker));
}

void sw_time_queued_run(const sw_run *run)
{
    const sw_step *step = (const sw_step *)run->owner;
    if (step->routine == SW_TRAIN && run->task->on_accelerator && !run->task->collective)
        add_time(&step->trainer->workplaces[run->worker], sw_task_kind_name(run->task->kind),
                 run->end_s - run->start_s);
}
