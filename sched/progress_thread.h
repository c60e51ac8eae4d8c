/* The progress thread: the thread that runs collectives, so that no worker sits in one.
 *
 * It starts them in the order in which they were submitted, whatever order they become ready in, and has a
 * few in flight. After a failure it lets every collective end at once, so that the task graph drains. */
#ifndef SW_SCHED_PROGRESS_THREAD_H
#define SW_SCHED_PROGRESS_THREAD_H

#include "sched/run.h"
#include "sched/watchdog.h"
#include "settings/config.h"

typedef struct sw_progress_thread sw_progress_thread;

/* The thread inherits the caller's binding. */
sw_status sw_progress_thread_create(sw_transport *transport, sw_watchdog *watchdog, const sw_config *config,
                                    sw_progress_thread **progress);
void sw_progress_thread_destroy(sw_progress_thread *progress);

/* Whether every collective that was booked has ended. For the submitting thread. */
bool sw_progress_thread_is_empty(const sw_progress_thread *progress);

/* Gives a collective its turn, as it is submitted. */
void sw_progress_thread_book(sw_progress_thread *progress, sw_run *run);

/* Takes over a collective whose dependencies are met, and keeps its StarPU task from ending until it is over.
 */
void sw_progress_thread_take(sw_run *run);

/* Workers say when they fall idle (+1) and wake (-1): while one is idle, polling costs nothing. */
void sw_progress_thread_count_idle(sw_progress_thread *progress, int change);

/* Workers say that a task has ended: the job is not stuck. */
void sw_progress_thread_note_work(sw_progress_thread *progress, double now_s);

/* The accelerator's worker says that the device has passed a mark, for which a collective may be waiting. */
void sw_progress_thread_note_marks(sw_progress_thread *progress);

/* Whether a collective has been in flight at any time since then. */
bool sw_progress_thread_was_busy_since(const sw_progress_thread *progress, double then_s);

/* Once the job has failed, waits a moment for the progress thread to give up its transfers and abort the
 * fabric. */
void sw_progress_thread_await_giving_up(sw_progress_thread *progress);

/* It fails with the job, as the watchdog knows it. */
bool sw_progress_thread_has_failed(const sw_progress_thread *progress);

#endif
