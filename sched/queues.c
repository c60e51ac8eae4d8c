#include "sched/queues.h"

#include "base/clock.h"

#include <math.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

/* A thread polls without a break for so long after anything has happened, since the next task may wait for
 * its look. Where the accelerator is the host's own cores, that would take them from the work. */
static const double SPIN_S = 50e-3, HOSTED_SPIN_S = 20e-6, LONGEST_NAP_S = 250e-6;

typedef struct kept_mark {
    void *event;
    const sw_task *task;
    double ahead_s; /* the latest time at which it is known not to have been passed */
    double passed_s;
} kept_mark;

/* The marks after `passed` up to `made` belong to whoever polls, and so does the event of `passed`, from
 * which the next one is timed. */
typedef struct ring {
    kept_mark marks[SW_MARKS_KEPT];
    _Atomic sw_mark made, passed;
} ring;

struct sw_queues {
    const sw_attachment *attachment;
    sw_watchdog *watchdog;
    double spin_s;
    atomic_bool have_failed;
    pthread_mutex_t marking, polling;
    ring rings[SW_N_QUEUES];
};

sw_status sw_queues_create(const sw_attachment *attachment, sw_watchdog *watchdog, sw_queues **queues)
{
    sw_queues *made = *queues = calloc(1, sizeof *made);
    if (!made)
        return sw_fail_memory("the accelerator's queues");
    made->attachment = attachment;
    made->watchdog = watchdog;
    made->spin_s = attachment->accelerator.is_host ? HOSTED_SPIN_S : SPIN_S;
    pthread_mutex_init(&made->marking, NULL);
    pthread_mutex_init(&made->polling, NULL);
    return SW_OK;
}

void sw_queues_destroy(sw_queues *queues)
{
    if (!queues)
        return;
    for (const ring *r = queues->rings; r < queues->rings + SW_N_QUEUES; r++)
        for (const kept_mark *mark = r->marks; mark < r->marks + SW_MARKS_KEPT; mark++)
            if (mark->event)
                queues->attachment->driver->drop_event(mark->event);
    pthread_mutex_destroy(&queues->marking);
    pthread_mutex_destroy(&queues->polling);
    free(queues);
}

/* ---- Failures ---- */

/* A fault spoils every event, so the oldest task that was not seen to end is only the first suspect. The
 * caller holds `polling`, which keeps that task from ending meanwhile. */
static void fail(sw_queues *queues, sw_status status, const sw_task *unmarked)
{
    const ring *work = &queues->rings[SW_WORK_QUEUE];
    const sw_task *task =
        work->passed < work->made ? work->marks[(work->passed + 1) % SW_MARKS_KEPT].task : unmarked;
    const char *name = queues->attachment->device->name;
    if (queues->have_failed)
        return;
    sw_watchdog_alarm(queues->watchdog,
                      task ? sw_fail(status, "the %s device failed in or after the %s of '%s': %s", name,
                                     sw_task_kind_name(task->kind), task->unit, sw_last_error())
                           : sw_fail(status, "the %s device failed: %s", name, sw_last_error()));
    queues->have_failed = true;
}

static bool succeeds(sw_queues *queues, sw_status status, const sw_task *unmarked)
{
    if (status == SW_OK)
        return true;
    pthread_mutex_lock(&queues->polling);
    fail(queues, status, unmarked);
    pthread_mutex_unlock(&queues->polling);
    return false;
}

bool sw_queues_have_failed(const sw_queues *queues)
{
    return queues && queues->have_failed;
}

/* ---- Enqueuing ---- */

sw_mark sw_queues_mark(sw_queues *queues, sw_queue queue, const sw_task *task)
{
    ring *r = &queues->rings[queue];
    pthread_mutex_lock(&queues->marking);
    sw_mark number = r->made + 1;
    if (number >= SW_MARKS_KEPT) {
        sw_marks room = {0};
        room.in[queue] = number + 1 - SW_MARKS_KEPT;
        sw_queues_await(queues, room);
    }
    kept_mark *mark = &r->marks[number % SW_MARKS_KEPT];
    if (!queues->have_failed) {
        *mark = (kept_mark){mark->event, task, .ahead_s = sw_now_s()};
        if (succeeds(queues, queues->attachment->driver->record(queue, &mark->event), task))
            r->made = number;
    }
    pthread_mutex_unlock(&queues->marking);
    return number;
}

bool sw_queues_follow(sw_queues *queues, sw_queue queue, sw_marks marks)
{
    bool is_behind = false;
    pthread_mutex_lock(&queues->marking);
    for (sw_queue other = 0; other < SW_N_QUEUES && !queues->have_failed; other++) {
        const ring *r = &queues->rings[other];
        if (other != queue && marks.in[other] > r->passed)
            is_behind |= succeeds(
                queues,
                queues->attachment->driver->follow(queue, r->marks[marks.in[other] % SW_MARKS_KEPT].event),
                NULL);
    }
    pthread_mutex_unlock(&queues->marking);
    return is_behind;
}

void sw_queues_copy(sw_queues *queues, sw_queue queue, sw_address to, sw_address from, int64_t bytes)
{
    if (bytes > 0 && !queues->have_failed)
        succeeds(queues, queues->attachment->driver->copy(queue, to, from, bytes), NULL);
}

/* ---- Polling ---- */

/* The device tells the time between two events. That a mark was passed between two polls ties those times to
 * the host's clock. */
static void note_time(const sw_driver *driver, ring *work, sw_mark number)
{
    kept_mark *mark = &work->marks[number % SW_MARKS_KEPT];
    const kept_mark *before = &work->marks[(number - 1) % SW_MARKS_KEPT];
    double between_s = before->event ? driver->seconds_between(before->event, mark->event) : INFINITY;
    mark->passed_s = fmin(fmax(before->passed_s + between_s, mark->ahead_s), sw_now_s());
}

static sw_status poll_queue(sw_queues *queues, sw_queue queue)
{
    for (ring *r = &queues->rings[queue]; r->passed < r->made; r->passed++) {
        kept_mark *mark = &r->marks[(r->passed + 1) % SW_MARKS_KEPT];
        bool has_passed = false;
        double now_s = sw_now_s();
        SW_TRY(queues->attachment->driver->query(mark->event, &has_passed));
        if (!has_passed) {
            mark->ahead_s = now_s;
            break;
        }
        if (queue == SW_WORK_QUEUE)
            note_time(queues->attachment->driver, r, r->passed + 1);
    }
    return SW_OK;
}

uint64_t sw_queues_poll(sw_queues *queues)
{
    if (pthread_mutex_trylock(&queues->polling) == 0) {
        for (sw_queue queue = 0; queue < SW_N_QUEUES && !queues->have_failed; queue++) {
            sw_status status = poll_queue(queues, queue);
            if (status != SW_OK)
                fail(queues, status, NULL);
        }
        pthread_mutex_unlock(&queues->polling);
    }
    uint64_t n_passed = queues->have_failed;
    for (const ring *r = queues->rings; r < queues->rings + SW_N_QUEUES; r++)
        n_passed += r->passed;
    return n_passed;
}

bool sw_queues_have_passed(const sw_queues *queues, sw_marks marks)
{
    for (sw_queue queue = 0; queue < SW_N_QUEUES; queue++)
        if (marks.in[queue] > 0 && marks.in[queue] > queues->rings[queue].passed)
            return queues->have_failed;
    return true;
}

void sw_queues_pause(const sw_queues *queues, double silence_s)
{
    if (silence_s > queues->spin_s)
        sw_sleep_s(fmin(silence_s / 4, LONGEST_NAP_S));
    else if (silence_s > HOSTED_SPIN_S) /* another thread may need this core */
        sched_yield();
}

sw_status sw_queues_await(sw_queues *queues, sw_marks marks)
{
    uint64_t n_seen = UINT64_MAX;
    for (double since_s = 0; !sw_queues_have_passed(queues, marks);) {
        uint64_t n_passed = sw_queues_poll(queues);
        if (n_passed != n_seen)
            since_s = sw_now_s();
        else
            sw_queues_pause(queues, sw_now_s() - since_s);
        n_seen = n_passed;
    }
    return sw_queues_have_failed(queues) ? sw_watchdog_status(queues->watchdog) : SW_OK;
}

double sw_queues_passed_s(const sw_queues *queues, sw_mark mark)
{
    const ring *work = &queues->rings[SW_WORK_QUEUE];
    return mark <= work->passed ? work->marks[mark % SW_MARKS_KEPT].passed_s : sw_now_s();
}
