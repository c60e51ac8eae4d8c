#include "tasks/choice/measure.h"

#include "base/guest.h"

#include <math.h>

enum { MOST_AT_ONCE = 8 };

sw_speed sw_slower_speed(sw_speed a, sw_speed b)
{
    return (sw_speed){fmin(a.flops_per_s, b.flops_per_s), fmin(a.bytes_per_s, b.bytes_per_s),
                      fmin(a.attention_flops_per_s, b.attention_flops_per_s),
                      fmin(a.element_flops_per_s, b.element_flops_per_s),
                      fmin(a.update_bytes_per_s, b.update_bytes_per_s)};
}

typedef struct timer {
    const sw_device *device;
    const sw_benchmark *benchmark;
    pthread_t thread;
    sw_speed speed;
    sw_error error;
} timer;

static void *time_worker(void *argument)
{
    timer *t = argument;
    sw_error_keep(&t->error, t->device->measure(t->benchmark, &t->speed));
    return NULL;
}

sw_status sw_measure_workers(const sw_device *device, sw_benchmark benchmark, int n, sw_measurement *result)
{
    n = (int)sw_max(1, sw_min(sw_min(n, MOST_AT_ONCE), benchmark.most_bytes / SW_LEAST_BENCHMARK_BYTES));
    benchmark.most_bytes /= n;
    timer all[MOST_AT_ONCE] = {{device, .benchmark = &benchmark}};
    int n_started = 1;
    for (; n_started < n; n_started++) {
        all[n_started] = all[0];
        if (sw_thread_start(&all[n_started].thread, time_worker, &all[n_started]) != 0)
            break;
    }
    time_worker(&all[0]);
    for (int i = 1; i < n_started; i++)
        pthread_join(all[i].thread, NULL);
    *result = (sw_measurement){.slowest = all[0].speed};
    for (const timer *t = all; t < all + n_started; t++) {
        SW_TRY(sw_error_raise(&t->error));
        result->slowest = sw_slower_speed(result->slowest, t->speed);
        result->mean_flops_per_s += t->speed.flops_per_s / n_started;
    }
    return SW_OK;
}

int sw_count_running_workers(const sw_context *context)
{
    return context->attachment.driver ? 1
                                      : (int)sw_max(1, sw_min(context->runtime.n_workers, context->n_cores));
}

typedef struct request {
    const sw_context *context;
    sw_benchmark benchmark;
    sw_measurement *result;
} request;

static sw_status measure_own(void *argument)
{
    const request *r = argument;
    return sw_measure_workers(r->context->attachment.device, r->benchmark,
                              sw_count_running_workers(r->context), r->result);
}

sw_status sw_measure_ranks(sw_context *context, sw_dtype dtype, double seconds, sw_measurement *own)
{
    /* The other half of the room is for what the products pack. */
    request r = {context, {context->config->isa, dtype, seconds, sw_memory_room_at_once() / 2}, own};
    return sw_agree(context, sw_context_on_own_cores(context, measure_own, &r));
}
