/* The watchdog's state, and the heartbeats by which it learns of the other ranks. watchdog.h has the
 * protocol. */
#ifndef SW_SCHED_HEARTBEAT_H
#define SW_SCHED_HEARTBEAT_H

#include "mesh/tcp.h"
#include "sched/watchdog.h"

#include <pthread.h>
#include <stdatomic.h>

enum { SW_NO_RANK = -1 };

/* A rank sends what it knows of itself, and rank 0 answers with what it knows of the job. */
typedef struct sw_heartbeat {
    uint64_t progress;
    int32_t working; /* a rank that waits for no other */
    int32_t gone;    /* one that has left */
    int32_t silent;  /* the one that has been silent for longest */
    double silent_s;
    int32_t failed; /* the rank on which `failure` arose */
    sw_error failure;
} sw_heartbeat;

/* A channel joins rank 0 and one other rank, which send in turns. */
typedef struct sw_heartbeat_channel {
    int peer;
    sw_heartbeat out, in; /* MPI owns them while `pending` is set */
    sw_pending *pending;
    sw_heartbeat heard;
    double silent_s;
    bool closed;
} sw_heartbeat_channel;

struct sw_watchdog {
    sw_transport *transport; /* its own */
    const sw_locality *localities;
    int rank;
    double timeout_s, peer_timeout_s, beat_s;
    pthread_t thread;
    bool running;

    sw_heartbeat_channel *channels; /* only the watchdog's thread uses this group of fields */
    int n_channels;
    double since_beat_s, since_failure_s, since_awaited_s;
    double since_look_s; /* at the connections */

    atomic_int awaited; /* by anyone, since the last tick */
    atomic_bool has_failed, is_overdue;

    pthread_mutex_t mutex; /* guards the rest */
    pthread_cond_t changed;
    sw_heartbeat job;
    double stalled_s;    /* for which this rank has waited and no rank has made progress */
    sw_tcp_state tcp;    /* at the latest look, while something is late */
    double unanswered_s; /* for which every look has found a connection that gets no answer */
    bool leaving;
    sw_last_resort_fn *last_resort;
    void *user;
};

/* The watchdog's mutex is held in all of these. */

/* Makes this thread's latest error the job's failure, as that of `rank`, unless `status` is SW_OK or the job
 * already has one. */
void sw_watchdog_adopt(sw_watchdog *w, int rank, sw_status status);

/* Has rank 0 start to listen. */
void sw_heartbeats_start(sw_watchdog *w);

/* Sends and receives the beats that are due. Returns `own` combined with the latest that each channel has
 * heard. */
sw_heartbeat sw_heartbeats_exchange(sw_watchdog *w, sw_heartbeat own, double elapsed_s);

/* While a beat is late or the job stands still, asks the kernel whether the connections are slow or down. */
void sw_heartbeats_check_connections(sw_watchdog *w, double elapsed_s);

#endif
