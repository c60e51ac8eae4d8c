/* Timing several workers at once, as cores slow each other down. */
#ifndef SW_TASKS_CHOICE_MEASURE_H
#define SW_TASKS_CHOICE_MEASURE_H

#include "context/context.h"

typedef struct sw_measurement {
    sw_speed slowest; /* in each kind of kernel */
    double mean_flops_per_s;
} sw_measurement;

/* Returns the lesser of two speeds in each kind of kernel. */
sw_speed sw_slower_speed(sw_speed a, sw_speed b);

/* Times n workers of a device, or eight if they are more. They share the benchmark's memory between them. */
sw_status sw_measure_workers(const sw_device *device, sw_benchmark benchmark, int n, sw_measurement *result);

/* Returns how many of a rank's workers on its device can run at once. */
int sw_count_running_workers(const sw_context *context);

/* Collective. Every rank times its own workers on its own cores, all at once and within their budgets. */
sw_status sw_measure_ranks(sw_context *context, sw_dtype dtype, double seconds, sw_measurement *own);

#endif
