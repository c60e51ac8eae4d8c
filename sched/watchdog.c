#include "sched/watchdog.h"

#include "base/clock.h"
#include "base/guest.h"
#include "base/progress.h"
#include "base/text.h"
#include "sched/heartbeat.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>

static const double LONGEST_BEAT_S = 1, LONGEST_TICK_S = 50e-3, PARTING_TICK_S = 200e-6;

/* After a failure, this is the time until the last resort, and the time that the ranks get to leave. It is
 * also how long a rank that has left may be waited for. */
static const double GRACE_S = 2;

/* ---- Failures. The mutex is held. ---- */

void sw_watchdog_adopt(sw_watchdog *w, int rank, sw_status status)
{
    if (status == SW_OK || w->has_failed)
        return;
    sw_error_keep(&w->job.failure, status);
    w->job.failed = rank;
    w->has_failed = true;
    sw_transport_expect_all_to_finalise(status == SW_ERR_MISMATCH);
    pthread_cond_signal(&w->changed);
}

static sw_status raise_failure(const sw_watchdog *w)
{
    const sw_error *failure = &w->job.failure;
    if (w->n_channels == 0 || strncmp(failure->message, "rank ", strlen("rank ")) == 0)
        return sw_error_raise(failure);
    return sw_fail(failure->status, "rank %d on %s: %s", w->job.failed, w->localities[w->job.failed].host,
                   failure->message);
}

/* Returns whether a wait is overdue, and writes why. A wait for the rank's own work gets a little longer, so
 * that a wait that can name a collective reports first. */
static bool diagnose(const sw_watchdog *w, sw_awaited awaited, char *why, size_t capacity)
{
    const sw_heartbeat *job = &w->job;
    double margin_s = awaited == SW_OWN_WORK && w->n_channels ? 2 * w->beat_s : 0;
    double limit_s = w->timeout_s + margin_s, silence_limit_s = w->peer_timeout_s + margin_s;
    *why = '\0';
    /* The stall that a silent rank causes may have begun a beat before its silence. */
    if (job->silent_s > (w->stalled_s > limit_s ? silence_limit_s / 2 : silence_limit_s)) {
        sw_append(why, capacity, "rank %d on %s has not answered for %.1f s (%s)", job->silent,
                  w->localities[job->silent].host, job->silent_s,
                  w->peer_timeout_s < w->timeout_s ? "SHARDWEAVE_PEER_TIMEOUT" : "SHARDWEAVE_TIMEOUT");
    } else if (awaited == SW_OTHER_RANKS && w->stalled_s > w->peer_timeout_s + 2 * w->beat_s &&
               w->unanswered_s > w->peer_timeout_s / 2) {
        sw_append(why, capacity, "the link from %s to %s has been down for %.1f s",
                  w->localities[w->rank].host, w->tcp.unanswered, w->stalled_s);
    } else if (awaited == SW_OTHER_RANKS && job->gone != SW_NO_RANK && w->stalled_s > GRACE_S) {
        sw_append(why, capacity, "rank %d on %s has left the job", job->gone, w->localities[job->gone].host);
    } else if (w->stalled_s > limit_s) {
        sw_append(why, capacity, "the job has made no progress for %g s (SHARDWEAVE_TIMEOUT)", w->timeout_s);
        if (awaited == SW_OTHER_RANKS && job->working != SW_NO_RANK)
            sw_append(why, capacity, "; rank %d on %s is held up by work of its own", job->working,
                      w->localities[job->working].host);
    }
    return *why;
}

/* ---- The thread. It holds the mutex except while it naps. ---- */

/* On a busy host a thread that waits looks less often than this one ticks, so a stall lasts through gaps of
 * up to two beats. */
static void time_stall(sw_watchdog *w, bool is_awaited, bool has_progressed, double elapsed_s)
{
    if (has_progressed || w->since_awaited_s > 2 * w->beat_s)
        w->stalled_s = 0;
    if (is_awaited && !has_progressed)
        w->stalled_s += elapsed_s + (w->stalled_s > 0 ? w->since_awaited_s : 0);
    w->since_awaited_s = is_awaited ? 0 : w->since_awaited_s + elapsed_s;
}

static void tick(sw_watchdog *w, double elapsed_s)
{
    sw_heartbeats_check_connections(w, elapsed_s);
    int awaited = atomic_exchange(&w->awaited, 0);
    sw_heartbeat sum = {.progress = sw_progress_count(),
                        .working = awaited & SW_OTHER_RANKS ? SW_NO_RANK : w->rank,
                        .gone = w->leaving ? w->rank : SW_NO_RANK};
    sum = sw_heartbeats_exchange(w, sum, elapsed_s);
    time_stall(w, awaited != 0, sum.progress != w->job.progress, elapsed_s);
    sum.failed = w->job.failed;
    sum.failure = w->job.failure;
    w->job = sum;

    char why[256];
    w->is_overdue = diagnose(w, SW_OTHER_RANKS, why, sizeof why);
    w->since_failure_s += w->has_failed ? elapsed_s : 0;
}

static bool may_leave(const sw_watchdog *w, double leaving_s)
{
    double patience_s = w->job.failure.status == SW_ERR_PEER_LOST ? GRACE_S : INFINITY;
    for (const sw_heartbeat_channel *channel = w->channels; channel < w->channels + w->n_channels; channel++)
        if (!channel->closed && channel->silent_s <= w->peer_timeout_s && leaving_s < patience_s)
            return false;
    return w->leaving;
}

static void take_last_resort(sw_watchdog *w)
{
    sw_last_resort_fn *last_resort = w->last_resort;
    void *user = w->user;
    w->last_resort = NULL;
    sw_status status = raise_failure(w);
    pthread_mutex_unlock(&w->mutex);
    last_resort(user, status);
    pthread_mutex_lock(&w->mutex);
}

/* Time in which the thread did not run does not count, so a job that is suspended whole can go on. */
static void *watch(void *argument)
{
    sw_watchdog *w = argument;
    prctl(PR_SET_NAME, "sw-watchdog");
    double tick_s = fmin(LONGEST_TICK_S, w->beat_s), last_s = sw_now_s(), leaving_s = 0;
    pthread_mutex_lock(&w->mutex);
    sw_heartbeats_start(w);
    while (!may_leave(w, leaving_s)) {
        sw_cond_wait_s(&w->changed, &w->mutex,
                       w->leaving ? fmax(PARTING_TICK_S, fmin(leaving_s / 8, tick_s)) : tick_s);
        double now_s = sw_now_s(), elapsed_s = fmin(now_s - last_s, 4 * tick_s);
        last_s = now_s;
        leaving_s += w->leaving ? elapsed_s : 0;
        tick(w, elapsed_s);
        if (w->last_resort && w->since_failure_s > GRACE_S && !w->leaving)
            take_last_resort(w);
    }
    pthread_mutex_unlock(&w->mutex);
    return NULL;
}

/* ---- The other threads' calls ---- */

sw_status sw_watchdog_create(sw_transport *transport, const sw_locality *localities, const sw_config *config,
                             sw_watchdog **watchdog)
{
    double peer_timeout_s = fmin(config->peer_timeout_s, config->timeout_s);
    int64_t shortest_us = -(int64_t)(fmin(peer_timeout_s, 1e6) * 1e6);
    sw_transport *own = NULL;
    SW_TRY(sw_transport_max(transport, &shortest_us, 1));
    SW_TRY(sw_transport_duplicate(transport, &own));
    int rank = sw_transport_rank(transport), n_channels = rank == 0 ? sw_transport_n_ranks(transport) - 1 : 1;
    sw_watchdog *w = calloc(1, sizeof *w + (size_t)n_channels * sizeof(sw_heartbeat_channel));
    if (!w) {
        sw_transport_destroy(own);
        return sw_fail_memory("the watchdog");
    }
    *w = (sw_watchdog){.transport = own,
                       .localities = localities,
                       .rank = rank,
                       .timeout_s = config->timeout_s,
                       .peer_timeout_s = peer_timeout_s,
                       .beat_s = fmin(LONGEST_BEAT_S, fmax(-(double)shortest_us * 1e-6 / 16, 1e-3)),
                       .channels = (sw_heartbeat_channel *)(w + 1),
                       .n_channels = n_channels,
                       .job = {.working = SW_NO_RANK, .gone = SW_NO_RANK}};
    for (int i = 0; i < n_channels; i++)
        w->channels[i] =
            (sw_heartbeat_channel){rank == 0 ? i + 1 : 0, .out = w->job, .in = w->job, .heard = w->job};
    pthread_mutex_init(&w->mutex, NULL);
    sw_cond_init(&w->changed);
    *watchdog = w;
    return SW_OK;
}

static sw_watchdog
    *volatile abandoned; /* MPI may yet write its channels, so it stays until the process ends */

static void stop(void *argument)
{
    sw_watchdog *w = argument;
    if (!w->running)
        return;
    pthread_mutex_lock(&w->mutex);
    w->leaving = true;
    pthread_cond_signal(&w->changed);
    pthread_mutex_unlock(&w->mutex);
    pthread_join(w->thread, NULL);
    w->running = false;
    for (sw_heartbeat_channel *channel = w->channels; channel < w->channels + w->n_channels; channel++) {
        abandoned = channel->pending ? w : abandoned;
        sw_pending_abandon(&channel->pending);
    }
}

sw_status sw_watchdog_start(sw_watchdog *watchdog)
{
    int code = sw_thread_start(&watchdog->thread, watch, watchdog);
    if (code != 0)
        return sw_fail(SW_ERR_RUNTIME, "cannot start the watchdog: %s", strerror(code));
    watchdog->running = true;
    sw_transport_before_finalising(watchdog->transport, stop, watchdog);
    return SW_OK;
}

void sw_watchdog_destroy(sw_watchdog *watchdog)
{
    if (!watchdog)
        return;
    stop(watchdog);
    sw_transport_destroy(watchdog->transport);
    pthread_cond_destroy(&watchdog->changed);
    pthread_mutex_destroy(&watchdog->mutex);
    if (abandoned != watchdog)
        free(watchdog);
}

sw_status sw_watchdog_check(sw_watchdog *watchdog, sw_awaited awaited, const char *format, ...)
{
    atomic_fetch_or_explicit(&watchdog->awaited, (int)awaited, memory_order_relaxed);
    if (watchdog->is_overdue) {
        char what[256], why[256];
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(what, sizeof what, format, arguments);
        va_end(arguments);
        pthread_mutex_lock(&watchdog->mutex);
        if (diagnose(watchdog, awaited, why, sizeof why))
            sw_watchdog_adopt(watchdog, watchdog->rank,
                              sw_fail(SW_ERR_PEER_LOST, "rank %d %s, but %s", watchdog->rank, what, why));
        pthread_mutex_unlock(&watchdog->mutex);
    }
    return sw_watchdog_status(watchdog);
}

void sw_watchdog_alarm(sw_watchdog *watchdog, sw_status status)
{
    if (status == SW_OK || !watchdog)
        return;
    pthread_mutex_lock(&watchdog->mutex);
    sw_watchdog_adopt(watchdog, watchdog->rank, status);
    pthread_mutex_unlock(&watchdog->mutex);
}

bool sw_watchdog_has_failed(const sw_watchdog *watchdog)
{
    return watchdog && watchdog->has_failed;
}

sw_status sw_watchdog_status(sw_watchdog *watchdog)
{
    if (!sw_watchdog_has_failed(watchdog))
        return SW_OK;
    pthread_mutex_lock(&watchdog->mutex);
    sw_status status = raise_failure(watchdog);
    pthread_mutex_unlock(&watchdog->mutex);
    return status;
}

void sw_watchdog_set_last_resort(sw_watchdog *watchdog, sw_last_resort_fn *last_resort, void *user)
{
    pthread_mutex_lock(&watchdog->mutex);
    watchdog->last_resort = last_resort;
    watchdog->user = user;
    pthread_mutex_unlock(&watchdog->mutex);
}
