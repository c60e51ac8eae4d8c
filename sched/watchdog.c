#include "sched/watchdog.h"

#include "base/clock.h"
#include "base/guest.h"
#include "base/progress.h"
#include "base/text.h"
#include "mesh/tcp.h"

#include <math.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>

static const double LONGEST_BEAT_S = 1, LONGEST_TICK_S = 50e-3, PARTING_TICK_S = 200e-6;

/* After a failure: until the last resort, and for the ranks to take their leave. Also how long a rank that
 * has left may be waited for. */
static const double GRACE_S = 2;

enum { NOBODY = -1 };

/* What a rank knows of itself, or what rank 0 knows of the job. */
typedef struct news {
    uint64_t progress;
    int32_t aloof;  /* a rank that waits for no other */
    int32_t gone;   /* one that has left */
    int32_t silent; /* the one that has been so longest */
    double silent_s;
    int32_t failed; /* where `failure` arose */
    sw_error failure;
} news;

/* Between rank 0 and another, who speak in turns. */
typedef struct line {
    int peer;
    news out, in; /* MPI's while `pending` */
    sw_pending *pending;
    news heard;
    double silent_s;
    bool closed;
} line;

struct sw_watchdog {
    sw_transport *transport; /* its own */
    const sw_locality *localities;
    int rank;
    double timeout_s, peer_timeout_s, beat_s;
    pthread_t thread;
    bool running;

    line *lines; /* the thread's, as is the rest of this paragraph */
    int n_lines;
    double since_beat_s, since_failure_s, since_awaited_s;
    double since_look_s; /* at the connections */

    atomic_int awaited; /* by anyone, since the last tick */
    atomic_bool has_failed, is_overdue;

    pthread_mutex_t mutex; /* guards the rest */
    pthread_cond_t changed;
    news job;
    double stalled_s;    /* for which this rank has waited and no rank has made progress */
    sw_tcp_state tcp;    /* at the latest look, while something is late */
    double unanswered_s; /* for which every look has found a connection that gets no answer */
    bool leaving;
    sw_last_resort_fn *last_resort;
    void *user;
};

/* ---- Failures. The mutex is held. ---- */

static void adopt(sw_watchdog *w, int rank, sw_status status)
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
    if (w->n_lines == 0 || strncmp(failure->message, "rank ", strlen("rank ")) == 0)
        return sw_error_raise(failure);
    return sw_fail(failure->status, "rank %d on %s: %s", w->job.failed, w->localities[w->job.failed].host,
                   failure->message);
}

/* Whether a wait is overdue, and why. One for the rank's own work gives way to any that names a collective.
 */
static bool diagnose(const sw_watchdog *w, sw_awaited awaited, char *why, size_t capacity)
{
    const news *job = &w->job;
    double margin_s = awaited == SW_OWN_WORK && w->n_lines ? 2 * w->beat_s : 0;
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
    } else if (awaited == SW_OTHER_RANKS && job->gone != NOBODY && w->stalled_s > GRACE_S) {
        sw_append(why, capacity, "rank %d on %s has left the job", job->gone, w->localities[job->gone].host);
    } else if (w->stalled_s > limit_s) {
        sw_append(why, capacity, "the job has made no progress for %g s (SHARDWEAVE_TIMEOUT)", w->timeout_s);
        if (awaited == SW_OTHER_RANKS && job->aloof != NOBODY)
            sw_append(why, capacity, "; rank %d on %s is held up by work of its own", job->aloof,
                      w->localities[job->aloof].host);
    }
    return *why;
}

/* ---- The thread. The mutex is held but for naps. ---- */

static void speak(sw_watchdog *w, line *l, const news *said, bool listens)
{
    enum { OUT, IN };
    sw_message messages[2];
    size_t n = 0;
    if (said) {
        l->out = *said;
        if (said->failure.status == SW_ERR_MISMATCH) /* every rank finds that out in its own roll call */
            l->out.failure.status = SW_OK;
        messages[n++] = (sw_message){l->peer, true, .access = OUT, .bytes = sizeof l->out};
    }
    if (listens)
        messages[n++] = (sw_message){l->peer, false, .access = IN, .bytes = sizeof l->in};
    adopt(w, w->rank,
          sw_transport_start(w->transport, messages, n, (void *[]){[OUT] = &l->out, [IN] = &l->in},
                             &l->pending));
}

/* Whether the turn has just ended. */
static bool listen_to(sw_watchdog *w, line *l, double elapsed_s)
{
    if (!l->pending)
        return false;
    adopt(w, w->rank, sw_pending_test(&l->pending));
    l->silent_s = l->pending ? l->silent_s + elapsed_s : 0;
    if (l->pending)
        return false;
    l->heard = l->in;
    adopt(w, l->heard.failed, sw_error_raise(&l->heard.failure));
    return true;
}

static void add_news(news *sum, const line *l)
{
    sum->progress += l->heard.progress;
    sum->aloof = sum->aloof == NOBODY ? l->heard.aloof : sum->aloof;
    sum->gone = sum->gone == NOBODY ? l->heard.gone : sum->gone;
    if (fmax(l->silent_s, l->heard.silent_s) > sum->silent_s) {
        sum->silent = l->silent_s > l->heard.silent_s ? l->peer : l->heard.silent;
        sum->silent_s = fmax(l->silent_s, l->heard.silent_s);
    }
}

static void answer_all(sw_watchdog *w, double elapsed_s)
{
    for (line *l = w->lines; l < w->lines + w->n_lines; l++)
        if (listen_to(w, l, elapsed_s) && !(l->closed = l->heard.gone != NOBODY))
            speak(w, l, &w->job, true);
}

/* The last beat gets no answer. */
static void beat(sw_watchdog *w, news own, double elapsed_s)
{
    line *l = w->lines;
    l->closed |= listen_to(w, l, elapsed_s) && l->out.gone != NOBODY;
    w->since_beat_s += elapsed_s;
    bool is_urgent = w->leaving || (w->has_failed && !*l->out.failure.message);
    if (l->pending || l->closed || (w->since_beat_s < w->beat_s && !is_urgent))
        return;
    w->since_beat_s = 0;
    own.failed = w->job.failed;
    own.failure = w->job.failure;
    speak(w, l, &own, !w->leaving);
}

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

/* While a beat is late or the job stands still, the connections are looked at once in a beat's time. On a
 * slow link a beat waits behind large messages, so a silence starts anew if far more has moved than beats
 * account for. And a link between two other ranks than rank 0 carries no beats, so only this shows that it is
 * down. */
static void look_at_connections(sw_watchdog *w, double elapsed_s)
{
    bool is_late = w->stalled_s > 2 * w->beat_s;
    for (const line *l = w->lines; l < w->lines + w->n_lines; l++)
        is_late |= l->silent_s > 2 * w->beat_s;
    w->since_look_s += elapsed_s;
    if (is_late && w->since_look_s < w->beat_s)
        return;
    sw_tcp_state now = is_late && w->n_lines > 0 ? sw_tcp_look() : (sw_tcp_state){0};
    int64_t beats_bytes = 16 * (int64_t)sizeof(news) * w->n_lines;
    bool has_moved = w->tcp.moved_bytes > 0 && now.moved_bytes - w->tcp.moved_bytes > beats_bytes;
    for (line *l = w->lines; l < w->lines + w->n_lines && has_moved; l++)
        l->silent_s = 0;
    w->unanswered_s = *now.unanswered && !has_moved ? w->unanswered_s + w->since_look_s : 0;
    w->tcp = now;
    w->since_look_s = 0;
}

static void tick(sw_watchdog *w, double elapsed_s)
{
    look_at_connections(w, elapsed_s);
    int awaited = atomic_exchange(&w->awaited, 0);
    news sum = {.progress = sw_progress_count(),
                .aloof = awaited & SW_OTHER_RANKS ? NOBODY : w->rank,
                .gone = w->leaving ? w->rank : NOBODY};
    if (w->rank == 0)
        answer_all(w, elapsed_s);
    else
        beat(w, sum, elapsed_s);
    for (const line *l = w->lines; l < w->lines + w->n_lines; l++)
        add_news(&sum, l);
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
    for (const line *l = w->lines; l < w->lines + w->n_lines; l++)
        if (!l->closed && l->silent_s <= w->peer_timeout_s && leaving_s < patience_s)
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
    for (int i = 0; w->rank == 0 && i < w->n_lines; i++)
        speak(w, &w->lines[i], NULL, true);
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
    int rank = sw_transport_rank(transport), n_lines = rank == 0 ? sw_transport_n_ranks(transport) - 1 : 1;
    sw_watchdog *w = calloc(1, sizeof *w + (size_t)n_lines * sizeof(line));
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
                       .lines = (line *)(w + 1),
                       .n_lines = n_lines,
                       .job = {.aloof = NOBODY, .gone = NOBODY}};
    for (int i = 0; i < n_lines; i++)
        w->lines[i] = (line){rank == 0 ? i + 1 : 0, .out = w->job, .in = w->job, .heard = w->job};
    pthread_mutex_init(&w->mutex, NULL);
    sw_cond_init(&w->changed);
    *watchdog = w;
    return SW_OK;
}

static sw_watchdog *volatile abandoned; /* MPI may yet write its lines, so it stays until the process ends */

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
    for (line *l = w->lines; l < w->lines + w->n_lines; l++) {
        abandoned = l->pending ? w : abandoned;
        sw_pending_abandon(&l->pending);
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
            adopt(watchdog, watchdog->rank,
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
    adopt(watchdog, watchdog->rank, status);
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
