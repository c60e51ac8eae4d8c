#include "sched/progress_thread.h"

#include "base/guest.h"
#include "base/progress.h"
#include "sched/delay.h"
#include "sched/pacing.h"
#include "sched/runtime.h"
#include "sched/staging.h"
#include "sched/transfer.h"

#include <math.h>
#include <stdlib.h>
#include <sys/prctl.h>

/* The longest wait for a failed progress thread, since aborting a fabric can hang. The last resort comes
 * later. */
static const double GIVING_UP_S = 1.5;

struct sw_progress_thread {
    sw_transport *transport;
    sw_watchdog *watchdog;
    const sw_config *config;
    pthread_t thread;
    uint64_t n_booked; /* the submitting thread's */

    pthread_mutex_t mutex; /* guards the rest of this paragraph */
    pthread_cond_t changed;
    sw_run *ready; /* pinned, and waiting for their turn; in order */
    uint64_t n_started;
    bool stopping;

    sw_run *in_flight; /* the thread's; oldest first */
    atomic_bool busy;
    _Atomic uint64_t n_ended;
    atomic_int n_idle_workers;
    _Atomic double progress_s; /* when a task or a collective last began or ended */
    _Atomic double last_end_s; /* of a collective */
};

/* ---- From ready to pinned: StarPU must keep the data in place while it travels ---- */

static void on_pinned(void *argument)
{
    sw_run *run = argument;
    if (atomic_fetch_sub(&run->n_unpinned, 1) > 1)
        return;
    sw_progress_thread *progress = run->progress;
    if (run->runtime->attachment->driver)
        run->needs = sw_run_needs(run);
    pthread_mutex_lock(&progress->mutex);
    sw_run **place = &progress->ready;
    while (*place && (*place)->turn < run->turn)
        place = &(*place)->next;
    run->next = *place;
    *place = run;
    if (run->turn == progress->n_started)
        pthread_cond_signal(&progress->changed);
    pthread_mutex_unlock(&progress->mutex);
}

void sw_progress_thread_book(sw_progress_thread *progress, sw_run *run)
{
    run->progress = progress;
    run->turn = progress->n_booked++;
}

void sw_progress_thread_take(sw_run *run)
{
    size_t n = run->task->n_accesses;
    starpu_task_end_dep_add(run->submitted, 1);
    atomic_store(&run->n_unpinned, n + 1);
    for (size_t i = 0; i < n;
         i++) /* without sequential consistency: the task already holds its place in that */
        starpu_data_acquire_on_node_cb_sequential_consistency(
            sw_run_slot(run, i)->handle, sw_transfer_node(run), sw_starpu_mode(run->task->accesses[i].mode),
            on_pinned, run, 0);
    on_pinned(run);
}

/* ---- The thread ---- */

static void start(sw_progress_thread *progress, sw_run *run)
{
    sw_run_take_slots(run);
    sw_run_note_writer(run, -1);
    run->worker = SW_ON_PROGRESS_THREAD;
    run->start_s = sw_now_s();
    progress->progress_s = run->start_s;
    run->pending = NULL;
    run->next = NULL;
    run->staging = run->task->staged_bytes ? sw_staging_find(run, progress->in_flight) : NULL;
    progress->busy = true;
    if (!sw_progress_thread_has_failed(progress)) {
        sw_delay(&progress->config->delays, run->task->kind);
        sw_watchdog_alarm(progress->watchdog, sw_transfer_start(progress->transport, run));
    }
    sw_run **last = &progress->in_flight;
    while (*last)
        last = &(*last)->next;
    *last = run;
}

static void end(sw_progress_thread *progress, sw_run *run)
{
    run->end_s = sw_now_s();
    sw_progress_thread_note_work(progress, run->end_s);
    progress->last_end_s = run->end_s;
    progress->n_ended++;
    for (size_t i = 0; i < run->task->n_accesses; i++)
        starpu_data_release_on_node(sw_run_slot(run, i)->handle, sw_transfer_node(run));
    starpu_task_end_dep_release(run->submitted);
}

static void poll_transfers(sw_progress_thread *progress)
{
    for (sw_run **place = &progress->in_flight; *place;) {
        sw_run *run = *place;
        if (!sw_progress_thread_has_failed(progress))
            sw_watchdog_alarm(progress->watchdog, sw_transfer_test(progress->transport, run));
        if (sw_progress_thread_has_failed(progress))
            sw_transfer_abandon(run);
        if (!sw_transfer_is_over(run)) {
            place = &run->next;
        } else {
            *place = run->next;
            end(progress, run);
        }
    }
    progress->busy = progress->in_flight != NULL;
}

static void tell_watchdog(const sw_progress_thread *progress)
{
    const sw_run *oldest = progress->in_flight;
    if (!oldest)
        return;
    sw_watchdog_check(progress->watchdog, progress->n_idle_workers > 0 ? SW_OTHER_RANKS : SW_OWN_WORK,
                      "waits for rank %d in the %s of '%s'", sw_transfer_peer(oldest),
                      sw_task_kind_name(oldest->task->kind), oldest->task->unit);
}

static double nap_s(const sw_progress_thread *progress)
{
    if (progress->n_idle_workers == 0)
        return progress->config->poll_s;
    double silence_s = sw_now_s() - progress->progress_s;
    return silence_s < 1 ? sw_idle_nap_s(silence_s) : fmin(silence_s / 8, progress->config->poll_s);
}

/* Transfers in flight share the link, so many at once would make the first, which is needed first, as late as
 * the last. Two keep the link full, and small ones don't count. No rank waits for a later collective to
 * finish an earlier one, so holding back cannot deadlock. MPI matches messages by their order, so none may
 * pass those that are still leaving the accelerator. */
static bool has_room(const sw_progress_thread *progress)
{
    int n_large = 0;
    for (const sw_run *run = progress->in_flight; run; run = run->next) {
        if (sw_transfer_is_fetching(run))
            return false;
        n_large += run->task->wire_bytes > SW_SMALL_COLLECTIVE_BYTES;
    }
    return n_large < SW_MOST_LARGE_COLLECTIVES;
}

/* With the mutex held. Returns the next collective in the order, if it is pinned. */
static sw_run *next_in_order(const sw_progress_thread *progress)
{
    return progress->ready && progress->ready->turn == progress->n_started ? progress->ready : NULL;
}

/* With the mutex held. */
static bool has_turn(const sw_progress_thread *progress)
{
    const sw_run *next = next_in_order(progress);
    return next && has_room(progress) &&
           (!next->task->staged_bytes || sw_staging_find(next, progress->in_flight)) &&
           sw_queues_have_passed(next->runtime->attachment->queues, next->needs);
}

static void *run_thread(void *argument)
{
    sw_progress_thread *progress = argument;
    prctl(PR_SET_NAME, "sw-progress");
    prctl(PR_SET_TIMERSLACK, 1000UL); /* the default of 50 us is longer than the shortest nap */
    pthread_mutex_lock(&progress->mutex);
    while (!progress->stopping) {
        const sw_run *next = next_in_order(progress);
        sw_queues *queues = next ? next->runtime->attachment->queues : NULL;
        sw_run *run = has_turn(progress) ? progress->ready : NULL;
        if (run) {
            progress->ready = run->next;
            progress->n_started++;
        }
        pthread_mutex_unlock(&progress->mutex);
        if (run)
            start(progress, run);
        else if (queues) /* the accelerator's worker does not poll while it launches */
            sw_queues_poll(queues);
        poll_transfers(progress);
        tell_watchdog(progress);
        pthread_mutex_lock(&progress->mutex);
        if (has_turn(progress) || progress->stopping)
            continue;
        if (progress->in_flight || next_in_order(progress))
            sw_cond_wait_s(&progress->changed, &progress->mutex, nap_s(progress));
        else
            pthread_cond_wait(&progress->changed, &progress->mutex);
    }
    pthread_mutex_unlock(&progress->mutex);
    return NULL;
}

/* ---- The other threads' calls ---- */

sw_status sw_progress_thread_create(sw_transport *transport, sw_watchdog *watchdog, const sw_config *config,
                                    sw_progress_thread **progress)
{
    sw_progress_thread *made = calloc(1, sizeof *made);
    if (!made)
        return sw_fail_memory("the progress thread");
    made->transport = transport;
    made->watchdog = watchdog;
    made->config = config;
    pthread_mutex_init(&made->mutex, NULL);
    sw_cond_init(&made->changed);
    int code = sw_thread_start(&made->thread, run_thread, made);
    if (code != 0) {
        free(made);
        return sw_fail(SW_ERR_RUNTIME, "cannot start the progress thread: %s", strerror(code));
    }
    *progress = made;
    return SW_OK;
}

void sw_progress_thread_destroy(sw_progress_thread *progress)
{
    if (!progress)
        return;
    pthread_mutex_lock(&progress->mutex);
    progress->stopping = true;
    pthread_cond_signal(&progress->changed);
    pthread_mutex_unlock(&progress->mutex);
    pthread_join(progress->thread, NULL);
    pthread_cond_destroy(&progress->changed);
    pthread_mutex_destroy(&progress->mutex);
    free(progress);
}

bool sw_progress_thread_is_empty(const sw_progress_thread *progress)
{
    return progress->n_ended == progress->n_booked;
}

void sw_progress_thread_count_idle(sw_progress_thread *progress, int change)
{
    if (atomic_fetch_add(&progress->n_idle_workers, change) == 0 && progress->busy) {
        pthread_mutex_lock(&progress->mutex);
        pthread_cond_signal(&progress->changed);
        pthread_mutex_unlock(&progress->mutex);
    }
}

void sw_progress_thread_note_work(sw_progress_thread *progress, double now_s)
{
    atomic_store_explicit(&progress->progress_s, now_s, memory_order_relaxed);
    sw_note_progress();
}

void sw_progress_thread_note_marks(sw_progress_thread *progress)
{
    pthread_mutex_lock(&progress->mutex);
    if (progress->busy || next_in_order(progress))
        pthread_cond_signal(&progress->changed);
    pthread_mutex_unlock(&progress->mutex);
}

bool sw_progress_thread_was_busy_since(const sw_progress_thread *progress, double then_s)
{
    return progress->busy || progress->last_end_s > then_s;
}

void sw_progress_thread_await_giving_up(sw_progress_thread *progress)
{
    for (double until_s = sw_now_s() + GIVING_UP_S; progress->busy && sw_now_s() < until_s;
         sw_sleep_s(100e-6)) {
        pthread_mutex_lock(&progress->mutex);
        pthread_cond_signal(&progress->changed);
        pthread_mutex_unlock(&progress->mutex);
    }
}

bool sw_progress_thread_has_failed(const sw_progress_thread *progress)
{
    return sw_watchdog_has_failed(progress->watchdog);
}
