/* Lays out a plan's memory: finds each buffer's life, packs the buffers into slots, and derives each task's
 * accesses from what its calls and messages touch. */
#include "tasks/plan/planner.h"

#include <stdlib.h>

/* Sees one operand or message of a task, and returns which of the task's accesses gives its buffer. */
typedef int32_t visitor(void *context, sw_plan *plan, sw_buffer_id buffer, sw_mode mode, int64_t time);

/* Time counts tasks and the calls in them, so a task's own temporaries can share a slot. */
static int64_t start_time(const sw_plan *plan, int64_t task)
{
    return task < (int64_t)plan->tasks.n ? task + plan->tasks.at[task].calls.begin
                                         : (int64_t)(plan->tasks.n + plan->calls.n);
}

static void visit_task(sw_plan *plan, int64_t index, visitor *visit, void *context)
{
    const sw_planned_task *task = &plan->tasks.at[index];
    for (int64_t c = task->calls.begin; c < task->calls.end; c++)
        for (int64_t v = plan->calls.at[c].views.begin; v < plan->calls.at[c].views.end; v++) {
            sw_view *view = &plan->views.at[v];
            if (view->buffer)
                view->access = visit(context, plan, view->buffer, view->mode, index + c);
        }
    for (int64_t i = task->messages.begin; i < task->messages.end; i++) {
        sw_message *m = &plan->messages.at[i];
        m->access = visit(context, plan, m->buffer, m->send ? SW_READS : SW_WRITES, start_time(plan, index));
    }
    if (task->after)
        visit(context, plan, task->after, SW_READS, start_time(plan, index));
}

/* Calls may have joined earlier tasks. Sorts them by task, keeping their order within each. */
static bool sort_calls(sw_plan *plan)
{
    sw_planned_call *sorted = calloc(plan->calls.n + 1, sizeof *sorted);
    if (!sorted)
        return false;
    SW_EACH (call, plan->calls)
        plan->tasks.at[call->task].calls.end++;
    int64_t n = 0;
    SW_EACH (task, plan->tasks) {
        int64_t count = task->calls.end;
        task->calls = (sw_range){n, n};
        n += count;
    }
    SW_EACH (call, plan->calls)
        sorted[plan->tasks.at[call->task].calls.end++] = *call;
    free(plan->calls.at);
    plan->calls.at = sorted;
    plan->calls.capacity = plan->calls.n + 1;
    return true;
}

/* ---- Lives ---- */

static int32_t extend_life(void *context, sw_plan *plan, sw_buffer_id id, sw_mode mode, int64_t time)
{
    (void)context, (void)mode;
    sw_range *life = &plan->buffers.at[id].life;
    *life = (sw_range){sw_length(*life) ? life->begin : time, time + 1};
    return 0;
}

/* With several workers, a buffer rests for some tasks before it is used again. Otherwise its next user would
 * wait for its last, and tiles that could run side by side would take turns. */
static void find_lives(sw_plan *plan, int n_workers)
{
    for (int64_t task = 0; task < (int64_t)plan->tasks.n; task++)
        visit_task(plan, task, extend_life, NULL);
    SW_EACH (buffer, plan->buffers) {
        int64_t rested =
            n_workers > 1 && buffer->pool == SW_POOL_WORK ? buffer->last_user + 3 * n_workers : 0;
        if (sw_length(buffer->life))
            buffer->life.end = sw_max(buffer->life.end, start_time(plan, sw_max(rested, buffer->kept_until)));
    }
}

static bool count_live_bytes(sw_plan *plan)
{
    int64_t end = start_time(plan, INT64_MAX), live = 0, time = 0;
    int64_t *changes = calloc((size_t)end + 1, sizeof *changes);
    if (!changes)
        return false;
    SW_EACH (buffer, plan->buffers) {
        sw_range life = buffer->pool == SW_POOL_STATE ? (sw_range){0, end} : buffer->life;
        changes[life.begin] += buffer->bytes;
        changes[life.end] -= buffer->bytes;
    }
    SW_EACH (task, plan->tasks) {
        while (time <= start_time(plan, task - plan->tasks.at))
            live += changes[time++];
        task->live_bytes = live;
    }
    free(changes);
    return true;
}

/* ---- Slots: the largest buffer first, each into the slot that it fits most snugly in time ---- */

typedef SW_LIST(sw_range) timetable; /* in order */

/* Where `life` would go, or false if it overlaps another. `gap` is the time to its nearer neighbour. */
static bool find_place(const timetable *taken, sw_range life, size_t *place, int64_t *gap)
{
    size_t low = 0, high = taken->n;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (taken->at[middle].begin < life.begin)
            low = middle + 1;
        else
            high = middle;
    }
    *place = low;
    *gap = sw_min(low > 0 ? life.begin - taken->at[low - 1].end : INT64_MAX,
                  low < taken->n ? taken->at[low].begin - life.end : INT64_MAX);
    return *gap >= 0;
}

static int by_pool_and_falling_size(const void *left, const void *right)
{
    const sw_buffer *a = *(const sw_buffer *const *)left, *b = *(const sw_buffer *const *)right;
    if (a->pool != b->pool)
        return a->pool < b->pool ? -1 : 1;
    if (a->bytes != b->bytes)
        return a->bytes > b->bytes ? -1 : 1;
    return (a > b) - (a < b);
}

static bool place(sw_plan *plan, sw_buffer *buffer, timetable *timetables, size_t first_slot)
{
    size_t best = plan->slot_bytes.n, best_place = 0, at;
    int64_t best_gap = INT64_MAX, gap;
    for (size_t slot = first_slot; buffer->pool != SW_POOL_STATE && slot < plan->slot_bytes.n && best_gap > 0;
         slot++)
        if (find_place(&timetables[slot], buffer->life, &at, &gap) && gap < best_gap) {
            best = slot;
            best_place = at;
            best_gap = gap;
        }
    if (best == plan->slot_bytes.n) {
        if (!SW_PUSH(plan->slot_bytes, buffer->bytes))
            return false;
        plan->pool_bytes[buffer->pool] += buffer->bytes;
    }
    buffer->slot = (int32_t)best;
    timetable *taken = &timetables[best];
    if (!SW_PUSH(*taken, buffer->life))
        return false;
    memmove(taken->at + best_place + 1, taken->at + best_place,
            (taken->n - 1 - best_place) * sizeof *taken->at);
    taken->at[best_place] = buffer->life;
    return true;
}

static bool assign_slots(sw_plan *plan)
{
    size_t n = 0;
    sw_buffer **order = calloc(plan->buffers.n, sizeof(sw_buffer *));
    timetable *timetables = calloc(plan->buffers.n, sizeof *timetables);
    bool placed = order && timetables;
    SW_EACH (buffer, plan->buffers)
        if (placed && buffer->bytes > 0 && (buffer->pool == SW_POOL_STATE || sw_length(buffer->life)))
            order[n++] = buffer;
    if (placed)
        qsort(order, n, sizeof(sw_buffer *), by_pool_and_falling_size);
    for (size_t i = 0, first_slot = 0; placed && i < n; i++) {
        if (i > 0 && order[i]->pool != order[i - 1]->pool)
            first_slot = plan->slot_bytes.n;
        placed = place(plan, order[i], timetables, first_slot);
    }
    for (size_t slot = 0; timetables && slot < plan->slot_bytes.n; slot++)
        free(timetables[slot].at);
    free(timetables);
    free(order);
    return placed;
}

/* ---- Accesses ---- */

typedef struct declaring {
    int64_t task_start, first_access;
    int64_t *access_of; /* by slot: its latest access, plus one */
    bool out_of_memory;
} declaring;

/* A task that begins a buffer's life needs nothing of what the slot held, even if it then reads what it
 * wrote. Any other write may be to a part, and so keeps the rest. */
static int32_t declare(void *context, sw_plan *plan, sw_buffer_id id, sw_mode mode, int64_t time)
{
    (void)time;
    declaring *d = context;
    const sw_buffer *buffer = &plan->buffers.at[id];
    if (buffer->pool != SW_POOL_STATE && buffer->life.begin >= d->task_start)
        mode = SW_WRITES;
    else if (mode & SW_WRITES)
        mode = SW_UPDATES;
    int64_t *latest = &d->access_of[buffer->slot];
    if (*latest <= d->first_access) {
        d->out_of_memory = d->out_of_memory || !SW_PUSH(plan->accesses, (sw_access){.slot = buffer->slot});
        *latest = (int64_t)plan->accesses.n;
    }
    if (d->out_of_memory)
        return 0;
    plan->accesses.at[*latest - 1].mode |= mode;
    plan->accesses.at[*latest - 1].bytes = buffer->bytes;
    return (int32_t)(*latest - 1 - d->first_access);
}

static bool declare_accesses(sw_plan *plan)
{
    declaring d = {.access_of = calloc(plan->slot_bytes.n + 1, sizeof(int64_t))};
    if (!d.access_of)
        return false;
    SW_EACH (task, plan->tasks) {
        d.task_start = start_time(plan, task - plan->tasks.at);
        d.first_access = (int64_t)plan->accesses.n;
        visit_task(plan, task - plan->tasks.at, declare, &d);
        task->accesses = (sw_range){d.first_access, (int64_t)plan->accesses.n};
    }
    free(d.access_of);
    SW_EACH (task, plan->tasks) {
        task->task.accesses = plan->accesses.at + task->accesses.begin;
        task->task.n_accesses = (size_t)sw_length(task->accesses);
        task->task.n_messages = (size_t)sw_length(task->messages);
        task->task.messages = task->task.n_messages ? plan->messages.at + task->messages.begin : NULL;
    }
    return !d.out_of_memory;
}

bool sw_lay_out_memory(sw_plan *plan, int n_workers)
{
    if (!sort_calls(plan))
        return false;
    find_lives(plan, n_workers);
    return count_live_bytes(plan) && assign_slots(plan) && declare_accesses(plan);
}
