/* Lets idle workers sleep, where StarPU would have them spin on a core that the progress thread or another
 * rank needs, and accounts for the time. The accelerator's worker polls its queues between tasks. StarPU's
 * hooks are the process's, and so is this. */
#ifndef SW_SCHED_IDLE_H
#define SW_SCHED_IDLE_H

#include "sched/runtime.h"

/* `longest_nap_s` bounds the cost of a wake-up that nobody announces. */
void sw_idle_start(sw_runtime *runtime, double longest_nap_s);
void sw_idle_stop(void);

/* Lets the workers of a StarPU that will never be shut down sleep, whenever no context has a use for them. */
void sw_idle_park(void);

/* Announces that there may be new work, which keeps the workers that are awake from sleeping before they have
 * looked again. Returns whether any CPU worker may be asleep. The accelerator's never sleeps for long. */
bool sw_idle_announce(void);

/* These take a worker's number among the CPU workers, and follow an announcement. sw_idle_wake() returns
 * false if the worker was not asleep, or another thread has woken it first. */
bool sw_idle_is_asleep(int cpu);
bool sw_idle_wake(int cpu);

/* Announces work, and wakes every CPU worker. */
void sw_idle_wake_all(void);

/* A CPU worker that has left a ready task to others says how soon it must look again. */
void sw_idle_limit_nap(double longest_s);

/* A CPU worker says whether it has a task whose data may be on its way from the accelerator. Nobody announces
 * that it has arrived. */
void sw_idle_expect_data(bool expects);

/* Tells whether the caller is the accelerator's worker, and has launched enough for now. */
bool sw_idle_is_ahead(void);

/* The accelerator's worker says that a task has entered its queue (+1), or left it (-1). */
void sw_idle_count_queued(int change);

/* Workers' time asleep so far while a collective was in flight, summed over them; or, on a rank that has an
 * accelerator, the time for which its queue was empty meanwhile. */
double sw_idle_waiting_s(void);

#endif
