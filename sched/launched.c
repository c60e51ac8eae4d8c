#include "sched/launched.h"

#include "base/clock.h"
#include "sched/idle.h"
#include "sched/runtime.h"

#include <math.h>

/* A run makes up to two marks, and needs their times when it ends. */
enum { FEWEST_RUNS = 3, MOST_RUNS = SW_MARKS_KEPT / 4 };

/* This much work behind the running task outlasts a launch, and a time slice that another thread may get. */
static const double ENOUGH_S = 5e-3;

static sw_queues *queues_of(const sw_run *run)
{
    return run->runtime->attachment->queues;
}

static sw_marks end_of(const sw_run *run)
{
    return (sw_marks){{[SW_WORK_QUEUE] = run->end_mark}};
}

void sw_launched_begin(sw_launched *launched, sw_run *run)
{
    sw_queues *queues = queues_of(run);
    if (launched->n >= MOST_RUNS) { /* a program's own policy does not hold tasks back */
        sw_queues_await(queues, end_of(launched->oldest));
        sw_launched_retire(launched);
    }
    sw_idle_count_queued(+1);
    bool is_behind = sw_queues_follow(queues, SW_WORK_QUEUE, sw_run_needs(run));
    run->start_mark = is_behind ? sw_queues_mark(queues, SW_WORK_QUEUE, run->task) : 0;
}

void sw_launched_mark(sw_run *run)
{
    run->end_mark = sw_queues_mark(queues_of(run), SW_WORK_QUEUE, run->task);
    for (size_t i = 0; i < run->task->n_accesses; i++) {
        sw_slot *slot = sw_run_slot(run, i);
        slot->used = run->end_mark;
        if (run->task->accesses[i].mode & SW_WRITES)
            slot->written = run->end_mark;
    }
}

void sw_launched_add(sw_launched *launched, sw_run *run)
{
    run->next = NULL;
    *(launched->oldest ? &launched->newest->next : &launched->oldest) = run;
    launched->newest = run;
    launched->n++;
}

/* Until now, the run's start was that of its launch. Its work began once the work before it had ended and its
 * slots had arrived. */
static void set_times(sw_launched *launched, sw_run *run)
{
    run->start_s = fmax(run->start_s, launched->last_end_s);
    if (run->start_mark)
        run->start_s = fmax(run->start_s, sw_queues_passed_s(queues_of(run), run->start_mark));
    run->end_s = launched->last_end_s = fmax(run->start_s, sw_queues_passed_s(queues_of(run), run->end_mark));
}

void sw_launched_retire(sw_launched *launched)
{
    for (sw_run *run; (run = launched->oldest) && sw_queues_have_passed(queues_of(run), end_of(run));) {
        launched->oldest = run->next;
        launched->n--;
        set_times(launched, run);
        sw_progress_thread_note_work(run->runtime->progress, sw_now_s());
        sw_idle_count_queued(-1);
        run->owner->done(run);
    }
}

bool sw_launched_suffice(const sw_launched *launched)
{
    if (launched->n < FEWEST_RUNS)
        return false;
    double waiting_s = 0;
    for (const sw_run *run = launched->oldest->next; run; run = run->next)
        waiting_s += run->task->expected_s;
    return waiting_s >= ENOUGH_S || launched->n >= MOST_RUNS;
}
