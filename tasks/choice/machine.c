/* Machines, assumed or measured, and how long they take over a task. */
#include "tasks/choice/timing.h"

#include "base/guest.h"

#include <math.h>

/* For a task, for each handle that StarPU orders it by, and for each of its calls. */
static const double TASK_OVERHEAD_S = 6e-6, ACCESS_OVERHEAD_S = 1e-6, CALL_OVERHEAD_S = 1e-6;

/* Copying through the kernel's network stack costs about this many times a plain pass through memory. */
static const double NETWORK_COPY_COST = 5, SHARED_MEMORY_COPY_COST = 2;

sw_machine sw_nominal_machine(const sw_job *job)
{
    return (sw_machine){job->device->nominal_speed, .link_bytes_per_s = 1.25e9, .far_bytes_per_s = 1.25e9,
                        .latency_s = 50e-6, .copy_s_per_byte = 0.1e-9};
}

sw_machine sw_machine_of(sw_speed worker, double host_bytes_per_s, int ranks_on_host)
{
    bool networked = host_bytes_per_s > 0;
    double far_bytes_per_s = networked ? host_bytes_per_s / ranks_on_host : worker.bytes_per_s;
    return (sw_machine){worker, .link_bytes_per_s = ranks_on_host > 1 ? worker.bytes_per_s : far_bytes_per_s,
                        .far_bytes_per_s = far_bytes_per_s, .latency_s = 50e-6,
                        .copy_s_per_byte =
                            (networked ? NETWORK_COPY_COST : SHARED_MEMORY_COPY_COST) / worker.bytes_per_s};
}

double sw_task_s(const sw_planned_task *task, const sw_machine *machine)
{
    double compute_s = task->flops / machine->worker.flops_per_s;
    if (task->task.collective) /* half of the bytes go each way */
        return compute_s + (double)task->task.wire_bytes / 2 / machine->far_bytes_per_s;
    double overhead_s = TASK_OVERHEAD_S + ACCESS_OVERHEAD_S * (double)sw_length(task->accesses) +
                        CALL_OVERHEAD_S * (double)sw_length(task->calls);
    return overhead_s + compute_s + task->memory_bytes / machine->worker.bytes_per_s;
}

typedef struct measurement {
    const sw_job *job;
    pthread_t thread;
    sw_speed speed;
    sw_error error;
} measurement;

static void *measure(void *argument)
{
    measurement *m = argument;
    sw_error_keep(&m->error, m->job->device->measure(m->job->config->isa, m->job->compute_type, &m->speed));
    return NULL;
}

sw_status sw_measure_workers(const sw_job *job, int n, sw_speed *slowest, double *mean_flops_per_s)
{
    enum { MOST_AT_ONCE = 8 };
    measurement all[MOST_AT_ONCE] = {{.job = job}};
    int n_started = 1;
    for (; n_started < sw_min(n, MOST_AT_ONCE); n_started++) {
        all[n_started].job = job;
        if (sw_thread_start(&all[n_started].thread, measure, &all[n_started]) != 0)
            break;
    }
    measure(&all[0]);
    for (int i = 1; i < n_started; i++)
        pthread_join(all[i].thread, NULL);
    *slowest = all[0].speed;
    *mean_flops_per_s = 0;
    for (const measurement *m = all; m < all + n_started; m++) {
        SW_TRY(sw_error_raise(&m->error));
        *slowest = (sw_speed){fmin(slowest->flops_per_s, m->speed.flops_per_s),
                              fmin(slowest->bytes_per_s, m->speed.bytes_per_s)};
        *mean_flops_per_s += m->speed.flops_per_s / n_started;
    }
    return SW_OK;
}
