#include "tasks/group/group.h"

#include <math.h>
#include <stdlib.h>

enum { NO_TASK = -1 };

/* This is the task that a chain's next call may join. */
typedef struct open_task {
    int64_t task;
    double short_calls_s; /* Its calls that are shorter than the device's grain take this long. */
    bool is_held;
    const sw_codelet *only_codelet; /* All of its calls have this one. It is NULL if they differ. */
    double longest_call_s;
} open_task;

/* These are the latest tasks to use a buffer, plus one, so that 0 is none. */
typedef struct history {
    int32_t writer, user;
} history;

typedef struct grouper {
    const sw_job *job;
    int rank;
    const sw_routed *routed;
    sw_grouped *grouped;
    open_task *open;    /* These are indexed by chain, */
    history *buffers;   /* and these by buffer. */
    int64_t first_open; /* No call joins a task before this one. */
    sw_routine routine;
} grouper;

static void touch(grouper *g, sw_buffer_id buffer, bool writes, int64_t task)
{
    history *h = &g->buffers[buffer];
    h->user = (int32_t)sw_max(h->user, task + 1);
    h->writer = writes ? (int32_t)task + 1 : h->writer;
}

static sw_planned_task *add_task(grouper *g, sw_task_kind kind, int32_t unit, bool on_accelerator,
                                 sw_when when)
{
    sw_task_list *tasks = &g->grouped->tasks;
    int64_t n_messages = tasks->n ? tasks->at[tasks->n - 1].messages.end : 0;
    sw_planned_task task = {
        {kind, sw_unit_name(g->job, unit), .on_accelerator = on_accelerator, .n_slices = 1},
        .messages = {n_messages, n_messages},
        .when = when};
    return SW_PUSH(*tasks, task) ? &tasks->at[tasks->n - 1] : NULL;
}

/* ---- Calls ---- */

static double expected_s(double flops, double memory_bytes, const sw_device *device)
{
    return flops / device->nominal_speed.flops_per_s + memory_bytes / device->nominal_speed.bytes_per_s;
}

/* A call cannot move ahead of a task that it must follow. */
static bool must_follow(const grouper *g, const sw_planned_call *call, int64_t task)
{
    for (int64_t v = call->views.begin; v < call->views.end; v++) {
        const sw_view *view = &g->routed->work.views.at[v];
        const history *h = &g->buffers[view->buffer];
        if (view->buffer && (view->mode & SW_WRITES ? h->user : h->writer) > task + 1)
            return true;
    }
    return false;
}

/* A short call may trail a task, and any call may fill up a short task. A task's slices do not wait for each
 * other between calls, so with slices only like calls that are held together share a task. */
static bool may_join(const grouper *g, const open_task *open, const sw_planned_call *call,
                     const sw_device *device, bool is_short)
{
    if (open->task < g->first_open || must_follow(g, call, open->task))
        return false;
    const sw_planned_task *task = &g->grouped->tasks.at[open->task];
    if (task->task.kind != call->kind || task->task.on_accelerator != call->on_accelerator)
        return false;
    if (task->task.n_slices > 1 || sw_count_slices(call->grid) > 1)
        return open->is_held && open->only_codelet == call->codelet;
    return open->is_held ||
           (is_short ? open->short_calls_s < 4 * device->grain_s
                     : expected_s(task->flops, task->memory_bytes, device) < device->grain_s);
}

static bool add_call(grouper *g, sw_planned_call *call)
{
    const sw_device *device =
        g->job->device->driver && !call->on_accelerator ? &sw_cpu_device : g->job->device;
    double call_s = expected_s(call->flops, call->memory_bytes, device);
    bool is_short = call_s < device->grain_s;
    open_task *open = &g->open[call->chain];
    if (!may_join(g, open, call, device, is_short)) {
        if (!add_task(g, call->kind, call->unit, call->on_accelerator, call->when))
            return false;
        *open = (open_task){.task = (int64_t)g->grouped->tasks.n - 1, .only_codelet = call->codelet};
    }
    open->is_held = false;
    open->short_calls_s += is_short ? call_s : 0;

    sw_planned_task *task = &g->grouped->tasks.at[open->task];
    open->only_codelet = open->only_codelet == call->codelet ? call->codelet : NULL;
    task->task.name = call_s >= open->longest_call_s ? call->codelet->name : task->task.name;
    open->longest_call_s = fmax(open->longest_call_s, call_s);
    task->task.n_slices = (int32_t)sw_max(task->task.n_slices, sw_count_slices(call->grid));
    task->flops += call->flops;
    task->memory_bytes += call->memory_bytes;
    task->when = task->when == call->when ? call->when : SW_IN_EVERY;
    task->calls.end++;
    call->task = (int32_t)open->task;
    for (int64_t v = call->views.begin; v < call->views.end; v++) {
        const sw_view *view = &g->routed->work.views.at[v];
        touch(g, view->buffer, view->mode & SW_WRITES, open->task);
    }
    return true;
}

/* Calls may have joined earlier tasks. This sorts them by task, and keeps their order within each. Until now
 * a task's range of calls has only counted them. */
static bool sort_calls(const sw_work *work, sw_grouped *grouped)
{
    sw_planned_call *sorted = calloc(work->calls.n + 1, sizeof *sorted);
    if (!sorted)
        return false;
    grouped->calls = (sw_call_list){sorted, work->calls.n, work->calls.n + 1};
    int64_t n = 0;
    SW_EACH (task, grouped->tasks) {
        int64_t count = task->calls.end;
        task->calls = (sw_range){n, n};
        n += count;
    }
    SW_EACH (item, work->items)
        if (item->kind == SW_WORK_CALL) {
            const sw_planned_call *call = &work->calls.at[item->index];
            sorted[grouped->tasks.at[call->task].calls.end++] = *call;
        }
    return true;
}

/* ---- Rounds ---- */

static bool add_round(grouper *g, const sw_message_round *round)
{
    const sw_message *messages = g->routed->messages.at;
    int64_t index = (int64_t)g->grouped->tasks.n;
    bool on_accelerator = g->job->device->driver && round->kind != SW_NORM; /* Reports lie on the host. */
    sw_planned_task *task =
        add_task(g, round->kind, round->unit, on_accelerator, (sw_when)messages[round->messages.begin].when);
    if (!task)
        return false;
    task->task.collective = true;
    task->messages = round->messages;
    task->round_id = round->id;
    task->after = round->after;
    touch(g, round->after, false, index);
    for (const sw_message *m = messages + round->messages.begin; m < messages + round->messages.end; m++) {
        touch(g, m->buffer, !m->send, index);
        task->when = task->when == (sw_when)m->when ? task->when : SW_IN_EVERY;
        task->task.wire_bytes += m->peer == g->rank ? 0 : m->bytes;
        task->memory_bytes += (double)m->bytes;
    }
    return true;
}

/* ---- The pass ---- */

static bool add_item(grouper *g, sw_work_item item)
{
    sw_grouped *grouped = g->grouped;
    int64_t here = (int64_t)grouped->tasks.n;
    switch (item.kind) {
    case SW_WORK_CALL:
        return add_call(g, &g->routed->work.calls.at[item.index]);
    case SW_WORK_ROUND:
        return add_round(g, &g->routed->rounds.at[item.index]);
    case SW_WORK_END_TASK:
        g->open[item.index].task = NO_TASK;
        break;
    case SW_WORK_HOLD_TASK:
        g->open[item.index].is_held = true;
        break;
    case SW_WORK_KEEP:
        grouped->kept_until[item.index] = (int32_t)here;
        break;
    case SW_WORK_ROUTINE:
        g->routine = (sw_routine)item.index;
        grouped->routines[g->routine].begin = g->first_open = here;
        break;
    case SW_WORK_VISIT: /* The first visit's first task may also clear the report. */
        g->first_open = item.index > 0 ? here : g->first_open;
        break;
    case SW_WORK_GRADIENTS_ARRIVED:
        grouped->gradients_arrived[g->routine] = here;
        break;
    case SW_WORK_NORM:
        grouped->norm_tasks[g->routine] = g->first_open = here;
        break;
    default:
        break;
    }
    return true;
}

static bool add_items(grouper *g)
{
    for (int64_t chain = 0; chain < SW_TILE_CHAINS + g->routed->work.n_tiles; chain++)
        g->open[chain].task = NO_TASK;
    SW_EACH (item, g->routed->work.items) {
        if (!add_item(g, *item))
            return false;
        g->grouped->routines[g->routine].end = (int64_t)g->grouped->tasks.n;
    }
    return sort_calls(&g->routed->work, g->grouped);
}

sw_status sw_group_calls(sw_routed *routed, int rank, sw_grouped *grouped)
{
    sw_work *work = &routed->work;
    *grouped = (sw_grouped){.kept_until = calloc(work->buffers.n, sizeof(int32_t))};
    grouper g = {work->job,
                 rank,
                 routed,
                 grouped,
                 .open = calloc((size_t)(SW_TILE_CHAINS + work->n_tiles), sizeof(open_task)),
                 .buffers = calloc(work->buffers.n, sizeof(history))};
    bool is_grouped = grouped->kept_until && g.open && g.buffers && add_items(&g);
    free(g.open);
    free(g.buffers);
    grouped->views = work->views;
    grouped->buffers = work->buffers;
    grouped->messages = routed->messages;
    work->views = (sw_view_list){0};
    work->buffers = (sw_buffer_list){0};
    routed->messages = (sw_message_list){0};
    return is_grouped ? SW_OK : sw_fail_memory("the plan");
}
