/* The checker of the Allocate pass. It plays the tasks one by one, and follows what each slot holds. */
#include "tasks/allocate/allocate.h"

#include "tasks/program/invariant.h"

#include <stdlib.h>

typedef struct checker {
    const sw_grouped *grouped;
    const sw_allocation *allocation;
    sw_buffer_id *contents; /* For each slot, this is the buffer that was last written to it. */
    const sw_planned_task *task;
} checker;

static sw_status check_use(checker *c, sw_buffer_id id, int32_t access, bool reads, bool writes)
{
    const sw_buffer *buffers = c->grouped->buffers.at, *buffer = &buffers[id];
    const sw_access *declared = &c->task->task.accesses[access];
    sw_buffer_id *held = &c->contents[buffer->slot];
    ptrdiff_t task = c->task - c->grouped->tasks.at;
    SW_INVARIANT(buffer->bytes <= c->allocation->slot_bytes.at[buffer->slot],
                 "buffer %d is larger than its slot", id);
    SW_INVARIANT(declared->slot == buffer->slot && (!writes || declared->mode & SW_WRITES),
                 "task %td does not declare its use of buffer %d", task, id);
    SW_INVARIANT(!reads || *held == id || buffers[*held].continues_as == id ||
                     (buffer->pool == SW_POOL_STATE && !*held),
                 "task %td reads buffer %d, but its slot holds buffer %d", task, id, *held);
    *held = id;
    return SW_OK;
}

static sw_status play_task(checker *c, bool is_first, bool is_last)
{
    const sw_grouped *g = c->grouped;
    /* One slice may do all the calls before another does the first, so those of a task with slices play
     * twice. */
    int64_t n_calls = sw_length(c->task->calls);
    for (int64_t i = 0; i < n_calls * sw_min(2, c->task->task.n_slices); i++) {
        const sw_planned_call *call = &g->calls.at[c->task->calls.begin + i % n_calls];
        for (const sw_view *v = g->views.at + call->views.begin; v < g->views.at + call->views.end; v++)
            if (v->buffer && sw_takes_place(call->when, is_first, is_last))
                SW_TRY(
                    check_use(c, v->buffer, v->access, v->mode & SW_READS && !v->fresh, v->mode & SW_WRITES));
    }
    for (const sw_message *m = c->task->task.messages;
         m && m < c->task->task.messages + c->task->task.n_messages; m++)
        if (sw_takes_place((sw_when)m->when, is_first, is_last))
            SW_TRY(check_use(c, m->buffer, m->access, m->send, !m->send));
    return SW_OK;
}

static sw_status play(checker *c, sw_range tasks, bool is_first, bool is_last)
{
    for (int64_t t = tasks.begin; t < tasks.end; t++) {
        c->task = &c->grouped->tasks.at[t];
        SW_TRY(play_task(c, is_first, is_last));
    }
    return SW_OK;
}

static sw_status play_routines(checker *c, bool repeats)
{
    for (sw_routine routine = 0; routine < SW_N_ROUTINES; routine++) {
        sw_range all = c->grouped->routines[routine];
        SW_TRY(play(c, all, true, true));
        if (repeats && routine != SW_PUBLISH) {
            SW_TRY(play(c, (sw_range){all.begin, c->grouped->norm_tasks[routine]}, true, false));
            SW_TRY(play(c, all, false, true));
        }
    }
    return SW_OK;
}

sw_status sw_allocation_check(const sw_grouped *grouped, const sw_allocation *allocation, bool repeats)
{
    checker c = {grouped, allocation, .contents = calloc(allocation->slot_bytes.n + 1, sizeof(sw_buffer_id))};
    sw_status status = c.contents ? play_routines(&c, repeats) : sw_fail_memory("checking the slots");
    free(c.contents);
    return status;
}
