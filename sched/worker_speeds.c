#include "sched/worker_speeds.h"

#include <math.h>

/* The averages cover about this much work, which is several of the kernel's time slices. */
static const double WINDOW_S = 50e-3;

/* A longer delay, as when the process was stopped, says little about the tasks to come. */
static const double MOST_SLOWDOWN = 8, LONGEST_PREEMPTION_S = 30e-3;

static const double LEAST_CORRECTION_WEIGHT = 0.02, MOST_CORRECTION_WEIGHT = 0.25;
static const double PUBLISHED_CHANGE = 0.05;

void sw_worker_speeds_reset(sw_worker_speed *speeds, int n_workers)
{
    for (sw_worker_speed *speed = speeds; speed < speeds + n_workers; speed++) {
        atomic_store_explicit(&speed->slowness, 1, memory_order_relaxed);
        speed->taken_s = speed->predicted_s = WINDOW_S / 2;
    }
}

double sw_least_slowness(const sw_worker_speed *speeds, int n_workers)
{
    double least = INFINITY;
    for (int i = 0; i < n_workers; i++)
        least = fmin(least, sw_worker_slowness(&speeds[i]));
    return least;
}

static void update_slowness(sw_worker_speed *speed, double predicted_s, double taken_s)
{
    double kept = WINDOW_S / (WINDOW_S + predicted_s);
    speed->taken_s = kept * speed->taken_s + taken_s;
    speed->predicted_s = kept * speed->predicted_s + predicted_s;
    double slowness = speed->taken_s / speed->predicted_s;
    if (fabs(slowness / sw_worker_slowness(speed) - 1) > PUBLISHED_CHANGE)
        atomic_store_explicit(&speed->slowness, slowness, memory_order_relaxed);
}

/* If two workers change a correction at once, one of their samples is lost, which an average can bear. */
void sw_worker_speeds_note(sw_worker_speed *speeds, int n_workers, int worker, sw_correction *correction,
                           double expected_s, double taken_s)
{
    if (!(expected_s > 0 && taken_s > 0))
        return;
    double times_fastest = sw_worker_slowness(&speeds[worker]) / sw_least_slowness(speeds, n_workers);
    double factor = atomic_load_explicit(correction, memory_order_relaxed), weight = 1;
    if (factor > 0) {
        double predicted_s = factor * expected_s;
        taken_s = fmin(taken_s, MOST_SLOWDOWN * predicted_s + LONGEST_PREEMPTION_S);
        update_slowness(&speeds[worker], predicted_s, taken_s);
        /* A slow worker's times vary more, so they count for less. */
        weight = fmin(fmax(predicted_s / WINDOW_S, LEAST_CORRECTION_WEIGHT), MOST_CORRECTION_WEIGHT) /
                 (times_fastest * times_fastest);
    }
    factor += weight * (taken_s / (expected_s * times_fastest) - factor);
    atomic_store_explicit(correction, factor, memory_order_relaxed);
}

double sw_worker_predict_s(const sw_worker_speed *speed, const sw_correction *correction, double expected_s)
{
    double factor = atomic_load_explicit(correction, memory_order_relaxed);
    return expected_s * (factor > 0 ? factor : 1) * sw_worker_slowness(speed);
}
