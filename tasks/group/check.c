/* The checker of the Group pass. */
#include "tasks/group/group.h"

#include "tasks/program/invariant.h"

#include <stdlib.h>

/* `is_written` says for each buffer whether an earlier call or message has written to it. */
static sw_status check_use(const sw_grouped *grouped, int64_t task, sw_buffer_id buffer, bool needs_contents,
                           bool *is_written)
{
    SW_INVARIANT(!buffer || !needs_contents || is_written[buffer] ||
                     grouped->buffers.at[buffer].pool == SW_POOL_STATE,
                 "task %lld reads buffer %d before anything has written it", (long long)task, buffer);
    is_written[buffer] = true;
    return SW_OK;
}

static sw_status check_task(const sw_grouped *grouped, int64_t index, bool *is_written)
{
    const sw_planned_task *task = &grouped->tasks.at[index];
    long long t = index;
    SW_INVARIANT(task->task.collective ? sw_length(task->messages) && !sw_length(task->calls)
                                       : sw_length(task->calls) && !sw_length(task->messages),
                 "task %lld must have either calls or messages", t);
    for (int64_t c = task->calls.begin; c < task->calls.end; c++) {
        const sw_planned_call *call = &grouped->calls.at[c];
        SW_INVARIANT(call->task == index && call->on_accelerator == task->task.on_accelerator,
                     "task %lld has a call that belongs elsewhere", t);
        SW_INVARIANT(task->when == SW_IN_EVERY || task->when == call->when,
                     "task %lld is left out of micro-batches in which its call is needed", t);
        for (const sw_view *v = grouped->views.at + call->views.begin;
             v < grouped->views.at + call->views.end; v++)
            SW_TRY(check_use(grouped, index, v->buffer, v->mode & SW_READS && !v->fresh, is_written));
    }
    for (int64_t m = task->messages.begin; m < task->messages.end; m++)
        SW_TRY(check_use(grouped, index, grouped->messages.at[m].buffer, grouped->messages.at[m].send,
                         is_written));
    return SW_OK;
}

sw_status sw_grouped_check(const sw_grouped *grouped)
{
    bool *is_written = calloc(grouped->buffers.n, sizeof *is_written);
    if (!is_written)
        return sw_fail_memory("checking the tasks");
    sw_status status = SW_OK;
    for (int64_t task = 0; status == SW_OK && task < (int64_t)grouped->tasks.n; task++)
        status = check_task(grouped, task, is_written);
    free(is_written);
    return status;
}
