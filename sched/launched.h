/* Launched runs: those whose work is in the accelerator's queue.
 *
 * StarPU ends such a run's task at once, so the tasks that depend on it are launched behind it and the queue
 * does not drain. The run itself ends, and its owner is told, when the device has done the work. Only the
 * accelerator's worker may make these calls. */
#ifndef SW_SCHED_LAUNCHED_H
#define SW_SCHED_LAUNCHED_H

#include "sched/run.h"

typedef struct sw_launched {
    sw_run *oldest, *newest;
    int n;
    double last_end_s;
} sw_launched;

/* Before a run's calls, makes the queue wait for the copies of its slots. */
void sw_launched_begin(sw_launched *launched, sw_run *run);

/* After its calls, leaves the mark behind them on its slots. */
void sw_launched_mark(sw_run *run);

/* Takes over a run whose task has ended. */
void sw_launched_add(sw_launched *launched, sw_run *run);

/* Ends the runs that the latest poll has found to be done. */
void sw_launched_retire(sw_launched *launched);

/* Tells whether the queue holds enough work to keep the device busy. Further tasks are then best left with
 * the policy, where one that becomes ready later but is more urgent can still pass them. */
bool sw_launched_suffice(const sw_launched *launched);

#endif
