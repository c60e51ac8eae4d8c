/* How fast each CPU worker is now, estimated from the wall time of its tasks. An efficiency core is slow, and
 * so is a core that is shared with other processes.
 *
 * A task's time is modelled as the plan's estimate, times a correction for its kind of work, times the
 * slowness of its worker. Both factors are moving averages. Without the correction, a worker would seem slow
 * for running the kind of work that the plan underestimates. */
#ifndef SW_SCHED_WORKER_SPEEDS_H
#define SW_SCHED_WORKER_SPEEDS_H

#include <stdalign.h>
#include <stdatomic.h>

enum { SW_CACHE_LINE_BYTES = 64 };

typedef struct sw_worker_speed {
    alignas(SW_CACHE_LINE_BYTES) _Atomic double slowness; /* all workers read it, so it is seldom written */
    alignas(SW_CACHE_LINE_BYTES) double taken_s;          /* the worker's own sums over its recent tasks */
    double predicted_s;
} sw_worker_speed;

/* The ratio of the time that one kind of work takes to the plan's estimate. It is 0 until it is measured. */
typedef _Atomic double sw_correction;

void sw_worker_speeds_reset(sw_worker_speed *speeds, int n_workers);

/* Notes a task that has ended. Only its worker may call this. */
void sw_worker_speeds_note(sw_worker_speed *speeds, int n_workers, int worker, sw_correction *correction,
                           double expected_s, double taken_s);

double sw_worker_predict_s(const sw_worker_speed *speed, const sw_correction *correction, double expected_s);

/* Only its ratio to another worker's has a meaning. */
static inline double sw_worker_slowness(const sw_worker_speed *speed)
{
    return atomic_load_explicit(&speed->slowness, memory_order_relaxed);
}

/* Returns the slowness of the fastest worker. */
double sw_least_slowness(const sw_worker_speed *speeds, int n_workers);

#endif
