/* The lane: the thread that runs collectives, so that no worker sits in one.
 *
 * It starts them in the order in which they were submitted, whatever order they become ready in, and has a
 * few in flight. After a failure it lets every collective end at once, so that the task graph drains. */
#ifndef SW_SCHED_LANE_H
#define SW_SCHED_LANE_H

#include "sched/config.h"
#include "sched/run.h"
#include "sched/watchdog.h"

typedef struct sw_lane sw_lane;

/* The thread inherits the caller's binding. */
sw_status sw_lane_create(sw_transport *transport, sw_watchdog *watchdog, const sw_config *config,
                         sw_lane **lane);
void sw_lane_destroy(sw_lane *lane);

/* Whether every collective that was booked has ended. For the submitting thread. */
bool sw_lane_is_empty(const sw_lane *lane);

/* Gives a collective its turn, as it is submitted. */
void sw_lane_book(sw_lane *lane, sw_run *run);

/* Takes over a collective whose dependencies are met, and keeps its StarPU task from ending until it is over.
 */
void sw_lane_take(sw_run *run);

/* Workers say when they fall idle (+1) and wake (-1): while one is idle, polling costs nothing. */
void sw_lane_count_idle(sw_lane *lane, int change);

/* Workers say that a task has ended: the job is not stuck. */
void sw_lane_note_progress(sw_lane *lane, double now_s);

/* Whether a collective has been in flight at any time since then. */
bool sw_lane_was_busy_since(const sw_lane *lane, double then_s);

/* Once the job has failed, waits a moment for the lane to give up its transfers and abort the fabric. */
void sw_lane_await_giving_up(sw_lane *lane);

/* It fails with the job, as the watchdog knows it. */
bool sw_lane_has_failed(const sw_lane *lane);

#endif
