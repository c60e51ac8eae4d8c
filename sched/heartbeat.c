#include "sched/heartbeat.h"

#include <math.h>

static void speak(sw_watchdog *w, sw_heartbeat_channel *channel, const sw_heartbeat *said, bool listens)
{
    enum { OUT, IN };
    sw_message messages[2];
    size_t n = 0;
    if (said) {
        channel->out = *said;
        if (said->failure.status == SW_ERR_MISMATCH) /* every rank finds that out in its own roll call */
            channel->out.failure.status = SW_OK;
        messages[n++] = (sw_message){channel->peer, true, .access = OUT, .bytes = sizeof channel->out};
    }
    if (listens)
        messages[n++] = (sw_message){channel->peer, false, .access = IN, .bytes = sizeof channel->in};
    sw_watchdog_adopt(w, w->rank,
                      sw_transport_start(w->transport, messages, n,
                                         (void *[]){[OUT] = &channel->out, [IN] = &channel->in},
                                         &channel->pending));
}

/* Returns whether the peer's answer has just arrived. */
static bool listen_to(sw_watchdog *w, sw_heartbeat_channel *channel, double elapsed_s)
{
    if (!channel->pending)
        return false;
    sw_watchdog_adopt(w, w->rank, sw_pending_test(&channel->pending));
    channel->silent_s = channel->pending ? channel->silent_s + elapsed_s : 0;
    if (channel->pending)
        return false;
    channel->heard = channel->in;
    sw_watchdog_adopt(w, channel->heard.failed, sw_error_raise(&channel->heard.failure));
    return true;
}

static void add_heartbeat(sw_heartbeat *sum, const sw_heartbeat_channel *channel)
{
    sum->progress += channel->heard.progress;
    sum->working = sum->working == SW_NO_RANK ? channel->heard.working : sum->working;
    sum->gone = sum->gone == SW_NO_RANK ? channel->heard.gone : sum->gone;
    if (fmax(channel->silent_s, channel->heard.silent_s) > sum->silent_s) {
        sum->silent = channel->silent_s > channel->heard.silent_s ? channel->peer : channel->heard.silent;
        sum->silent_s = fmax(channel->silent_s, channel->heard.silent_s);
    }
}

static void answer_all(sw_watchdog *w, double elapsed_s)
{
    for (sw_heartbeat_channel *channel = w->channels; channel < w->channels + w->n_channels; channel++)
        if (listen_to(w, channel, elapsed_s) && !(channel->closed = channel->heard.gone != SW_NO_RANK))
            speak(w, channel, &w->job, true);
}

/* The last beat gets no answer. */
static void beat(sw_watchdog *w, sw_heartbeat own, double elapsed_s)
{
    sw_heartbeat_channel *channel = w->channels;
    channel->closed |= listen_to(w, channel, elapsed_s) && channel->out.gone != SW_NO_RANK;
    w->since_beat_s += elapsed_s;
    bool is_urgent = w->leaving || (w->has_failed && !*channel->out.failure.message);
    if (channel->pending || channel->closed || (w->since_beat_s < w->beat_s && !is_urgent))
        return;
    w->since_beat_s = 0;
    own.failed = w->job.failed;
    own.failure = w->job.failure;
    speak(w, channel, &own, !w->leaving);
}

void sw_heartbeats_start(sw_watchdog *w)
{
    for (int i = 0; w->rank == 0 && i < w->n_channels; i++)
        speak(w, &w->channels[i], NULL, true);
}

sw_heartbeat sw_heartbeats_exchange(sw_watchdog *w, sw_heartbeat own, double elapsed_s)
{
    if (w->rank == 0)
        answer_all(w, elapsed_s);
    else
        beat(w, own, elapsed_s);
    for (const sw_heartbeat_channel *channel = w->channels; channel < w->channels + w->n_channels; channel++)
        add_heartbeat(&own, channel);
    return own;
}

/* It looks once in a beat's time. On a slow link a beat waits behind large messages, so a silence starts anew
 * if far more has moved than beats account for. A link that does not end at rank 0 carries no beats, so only
 * this check shows that it is down. */
void sw_heartbeats_check_connections(sw_watchdog *w, double elapsed_s)
{
    bool is_late = w->stalled_s > 2 * w->beat_s;
    for (const sw_heartbeat_channel *channel = w->channels; channel < w->channels + w->n_channels; channel++)
        is_late |= channel->silent_s > 2 * w->beat_s;
    w->since_look_s += elapsed_s;
    if (is_late && w->since_look_s < w->beat_s)
        return;
    sw_tcp_state now = is_late && w->n_channels > 0 ? sw_tcp_look() : (sw_tcp_state){0};
    int64_t beats_bytes = 16 * (int64_t)sizeof(sw_heartbeat) * w->n_channels;
    bool has_moved = w->tcp.moved_bytes > 0 && now.moved_bytes - w->tcp.moved_bytes > beats_bytes;
    for (sw_heartbeat_channel *channel = w->channels; channel < w->channels + w->n_channels && has_moved;
         channel++)
        channel->silent_s = 0;
    w->unanswered_s = *now.unanswered && !has_moved ? w->unanswered_s + w->since_look_s : 0;
    w->tcp = now;
    w->since_look_s = 0;
}
