#include "sched/lane.h"

#include "base/guest.h"
#include "base/progress.h"
#include "sched/carriage.h"
#include "sched/delay.h"

#include <math.h>
#include <stdlib.h>
#include <sys/prctl.h>

/* While a worker is idle, naps start this short and grow with the silence, up to the longest. */
static const double SHORTEST_NAP_S = 10e-6, LONGEST_IDLE_NAP_S = 250e-6;

/* The longest wait for a failed lane, since aborting a fabric can hang. The last resort comes later. */
static const double GIVING_UP_S = 1.5;

static const int64_t SMALL_BYTES = 256 * SW_KIB;

struct sw_lane {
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
    sw_lane *lane = run->lane;
    pthread_mutex_lock(&lane->mutex);
    sw_run **place = &lane->ready;
    while (*place && (*place)->turn < run->turn)
        place = &(*place)->next;
    run->next = *place;
    *place = run;
    if (run->turn == lane->n_started)
        pthread_cond_signal(&lane->changed);
    pthread_mutex_unlock(&lane->mutex);
}

void sw_lane_book(sw_lane *lane, sw_run *run)
{
    run->lane = lane;
    run->turn = lane->n_booked++;
}

void sw_lane_take(sw_run *run)
{
    size_t n = run->task->n_accesses;
    starpu_task_end_dep_add(run->submitted, 1);
    atomic_store(&run->n_unpinned, n + 1);
    for (size_t i = 0; i < n;
         i++) /* without sequential consistency: the task already holds its place in that */
        starpu_data_acquire_on_node_cb_sequential_consistency(
            sw_run_slot(run, i)->handle, sw_carriage_node(run), sw_starpu_mode(run->task->accesses[i].mode),
            on_pinned, run, 0);
    on_pinned(run);
}

/* ---- The thread ---- */

static void start(sw_lane *lane, sw_run *run)
{
    sw_run_take_slots(run);
    run->worker = SW_ON_LANE;
    run->start_s = sw_now_s();
    lane->progress_s = run->start_s;
    run->pending = NULL;
    run->next = NULL;
    lane->busy = true;
    if (!sw_lane_has_failed(lane)) {
        sw_delay(&lane->config->delays, run->task->kind);
        sw_watchdog_alarm(lane->watchdog, sw_carriage_start(lane->transport, run));
    }
    sw_run **last = &lane->in_flight;
    while (*last)
        last = &(*last)->next;
    *last = run;
}

static void end(sw_lane *lane, sw_run *run)
{
    run->end_s = sw_now_s();
    sw_lane_note_progress(lane, run->end_s);
    lane->last_end_s = run->end_s;
    lane->n_ended++;
    for (size_t i = 0; i < run->task->n_accesses; i++)
        starpu_data_release_on_node(sw_run_slot(run, i)->handle, sw_carriage_node(run));
    starpu_task_end_dep_release(run->submitted);
}

static void poll_transfers(sw_lane *lane)
{
    for (sw_run **place = &lane->in_flight; *place;) {
        sw_run *run = *place;
        if (!sw_lane_has_failed(lane))
            sw_watchdog_alarm(lane->watchdog, sw_carriage_test(run));
        if (sw_lane_has_failed(lane))
            sw_carriage_abandon(run);
        if (!sw_carriage_is_over(run)) {
            place = &run->next;
        } else {
            *place = run->next;
            end(lane, run);
        }
    }
    lane->busy = lane->in_flight != NULL;
}

static void tell_watchdog(const sw_lane *lane)
{
    const sw_run *oldest = lane->in_flight;
    if (!oldest)
        return;
    sw_watchdog_check(lane->watchdog, lane->n_idle_workers > 0 ? SW_OTHER_RANKS : SW_OWN_WORK,
                      "waits for rank %d in the %s of '%s'", sw_carriage_peer(oldest),
                      sw_task_kind_name(oldest->task->kind), oldest->task->unit);
}

static double nap_s(const sw_lane *lane)
{
    if (lane->n_idle_workers == 0)
        return lane->config->poll_s;
    double silence_s = sw_now_s() - lane->progress_s;
    return fmin(fmax(silence_s / 8, SHORTEST_NAP_S),
                silence_s < 1 ? LONGEST_IDLE_NAP_S : lane->config->poll_s);
}

/* Transfers in flight share the link, so many at once would make the first, which is needed first, as late as
 * the last. Two keep the link full, and small ones don't count. No rank waits for a later collective to
 * finish an earlier one, so holding back cannot deadlock. */
static bool has_room(const sw_lane *lane)
{
    int n_large = 0;
    for (const sw_run *run = lane->in_flight; run; run = run->next)
        n_large += run->task->wire_bytes > SMALL_BYTES;
    return n_large < 2;
}

/* With the mutex held. */
static bool has_turn(const sw_lane *lane)
{
    return lane->ready && lane->ready->turn == lane->n_started && has_room(lane);
}

static void *run_lane(void *argument)
{
    sw_lane *lane = argument;
    prctl(PR_SET_NAME, "sw-lane");
    prctl(PR_SET_TIMERSLACK, 1000UL); /* the default of 50 us is longer than the shortest nap */
    pthread_mutex_lock(&lane->mutex);
    while (!lane->stopping) {
        sw_run *run = has_turn(lane) ? lane->ready : NULL;
        if (run) {
            lane->ready = run->next;
            lane->n_started++;
        }
        pthread_mutex_unlock(&lane->mutex);
        if (run)
            start(lane, run);
        poll_transfers(lane);
        tell_watchdog(lane);
        pthread_mutex_lock(&lane->mutex);
        if (has_turn(lane) || lane->stopping)
            continue;
        if (lane->in_flight)
            sw_cond_wait_s(&lane->changed, &lane->mutex, nap_s(lane));
        else
            pthread_cond_wait(&lane->changed, &lane->mutex);
    }
    pthread_mutex_unlock(&lane->mutex);
    return NULL;
}

/* ---- The other threads' calls ---- */

sw_status sw_lane_create(sw_transport *transport, sw_watchdog *watchdog, const sw_config *config,
                         sw_lane **lane)
{
    sw_lane *made = calloc(1, sizeof *made);
    if (!made)
        return sw_fail_memory("the communication lane");
    made->transport = transport;
    made->watchdog = watchdog;
    made->config = config;
    pthread_mutex_init(&made->mutex, NULL);
    sw_cond_init(&made->changed);
    int code = sw_thread_start(&made->thread, run_lane, made);
    if (code != 0) {
        free(made);
        return sw_fail(SW_ERR_RUNTIME, "cannot start the communication lane: %s", strerror(code));
    }
    *lane = made;
    return SW_OK;
}

void sw_lane_destroy(sw_lane *lane)
{
    if (!lane)
        return;
    pthread_mutex_lock(&lane->mutex);
    lane->stopping = true;
    pthread_cond_signal(&lane->changed);
    pthread_mutex_unlock(&lane->mutex);
    pthread_join(lane->thread, NULL);
    pthread_cond_destroy(&lane->changed);
    pthread_mutex_destroy(&lane->mutex);
    free(lane);
}

bool sw_lane_is_empty(const sw_lane *lane)
{
    return lane->n_ended == lane->n_booked;
}

void sw_lane_count_idle(sw_lane *lane, int change)
{
    if (atomic_fetch_add(&lane->n_idle_workers, change) == 0 && lane->busy) {
        pthread_mutex_lock(&lane->mutex);
        pthread_cond_signal(&lane->changed);
        pthread_mutex_unlock(&lane->mutex);
    }
}

void sw_lane_note_progress(sw_lane *lane, double now_s)
{
    atomic_store_explicit(&lane->progress_s, now_s, memory_order_relaxed);
    sw_note_progress();
}

bool sw_lane_was_busy_since(const sw_lane *lane, double then_s)
{
    return lane->busy || lane->last_end_s > then_s;
}

void sw_lane_await_giving_up(sw_lane *lane)
{
    for (double until_s = sw_now_s() + GIVING_UP_S; lane->busy && sw_now_s() < until_s; sw_sleep_s(100e-6)) {
        pthread_mutex_lock(&lane->mutex);
        pthread_cond_signal(&lane->changed);
        pthread_mutex_unlock(&lane->mutex);
    }
}

bool sw_lane_has_failed(const sw_lane *lane)
{
    return sw_watchdog_has_failed(lane->watchdog);
}
