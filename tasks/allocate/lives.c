/* Finds the time for which each buffer needs its memory. */
#include "tasks/allocate/lives.h"

#include <stdlib.h>

int64_t sw_start_time(const sw_grouped *grouped, int64_t task)
{
    return task < (int64_t)grouped->tasks.n ? task + grouped->tasks.at[task].calls.begin
                                            : (int64_t)(grouped->tasks.n + grouped->calls.n);
}

void sw_visit_uses(sw_grouped *grouped, int64_t index, sw_use_fn *visit, void *context)
{
    const sw_planned_task *task = &grouped->tasks.at[index];
    int64_t start = sw_start_time(grouped, index);
    for (int64_t c = task->calls.begin; c < task->calls.end; c++)
        for (int64_t v = grouped->calls.at[c].views.begin; v < grouped->calls.at[c].views.end; v++) {
            sw_view *view = &grouped->views.at[v];
            if (view->buffer)
                view->access = visit(context, view->buffer, view->mode, index + c);
        }
    for (int64_t i = task->messages.begin; i < task->messages.end; i++) {
        sw_message *m = &grouped->messages.at[i];
        m->access = visit(context, m->buffer, m->send ? SW_READS : SW_WRITES, start);
    }
    if (task->after)
        visit(context, task->after, SW_READS, start);
}

typedef struct life_finder {
    sw_grouped *grouped;
    int64_t task;
    int n_at_once;
} life_finder;

/* With several workers, a buffer rests for some tasks before its memory is used again. Otherwise the next
 * user would wait for the last, and tiles that could run side by side would take turns.
 *
 * A task's slices go through its calls each at its own pace, so they need its buffers from start to end. */
static int32_t extend_life(void *context, sw_buffer_id id, sw_mode mode, int64_t time)
{
    (void)mode;
    const life_finder *f = context;
    sw_buffer *buffer = &f->grouped->buffers.at[id];
    int64_t rested = f->n_at_once > 1 && buffer->pool == SW_POOL_WORK ? f->task + 3L * f->n_at_once : 0;
    if (f->grouped->tasks.at[f->task].task.n_slices > 1) {
        time = sw_start_time(f->grouped, f->task);
        rested = sw_max(rested, f->task + 1);
    }
    int64_t end = sw_start_time(f->grouped, sw_max(rested, f->grouped->kept_until[id]));
    buffer->life = (sw_range){sw_length(buffer->life) ? buffer->life.begin : time, sw_max(time + 1, end)};
    return 0;
}

/* `at_start` is until when it is needed in the next micro-batch. */
static sw_reservation wrap_around(const sw_grouped *grouped, sw_routine routine, sw_range life,
                                  int64_t at_start)
{
    sw_range first = {sw_start_time(grouped, grouped->routines[routine].begin), at_start};
    life.end = sw_max(life.end, sw_start_time(grouped, grouped->norm_tasks[routine]));
    if (first.end >= life.begin)
        return (sw_reservation){.first = {first.begin, sw_max(first.end, life.end)}};
    return sw_length(first) > 0 ? (sw_reservation){first, life} : (sw_reservation){.first = life};
}

static sw_routine routine_at(const sw_grouped *grouped, int64_t time)
{
    sw_routine routine = SW_PUBLISH;
    while (routine < SW_TRAIN && time >= sw_start_time(grouped, grouped->routines[routine].end))
        routine++;
    return routine;
}

/* A buffer that continues as another comes after that one, or is that one. */
static void reserve(const sw_grouped *grouped, sw_reservation *reservations)
{
    SW_EACH (buffer, grouped->buffers) {
        sw_routine routine = routine_at(grouped, buffer->life.begin);
        sw_reservation *own = &reservations[buffer - grouped->buffers.at];
        if (buffer->continues_as)
            reservations[buffer->continues_as] = wrap_around(
                grouped, routine, buffer->life, grouped->buffers.at[buffer->continues_as].life.end);
        else if (buffer->is_in_transit && sw_length(buffer->life))
            *own = wrap_around(grouped, routine, buffer->life,
                               sw_start_time(grouped, grouped->gradients_arrived[routine]));
        else
            own->first = buffer->life;
    }
}

static bool count_live_bytes(sw_grouped *grouped)
{
    int64_t end = sw_start_time(grouped, INT64_MAX), live = 0, time = 0;
    int64_t *changes = calloc((size_t)end + 1, sizeof *changes);
    if (!changes)
        return false;
    SW_EACH (buffer, grouped->buffers) {
        sw_range life = buffer->pool == SW_POOL_STATE ? (sw_range){0, end} : buffer->life;
        changes[life.begin] += buffer->bytes;
        changes[life.end] -= buffer->bytes;
    }
    SW_EACH (task, grouped->tasks) {
        while (time <= sw_start_time(grouped, task - grouped->tasks.at))
            live += changes[time++];
        task->live_bytes = live;
    }
    free(changes);
    return true;
}

bool sw_find_lives(sw_grouped *grouped, int n_at_once, sw_reservation *reservations)
{
    for (life_finder f = {grouped, 0, n_at_once}; f.task < (int64_t)grouped->tasks.n; f.task++)
        sw_visit_uses(grouped, f.task, extend_life, &f);
    reserve(grouped, reservations);
    return count_live_bytes(grouped);
}
