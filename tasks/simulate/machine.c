#include "tasks/simulate/machine.h"

#include <math.h>

/* The runtime's cost for a task, for each handle that StarPU orders it by, and for each of its calls. */
static const double TASK_OVERHEAD_S = 6e-6, ACCESS_OVERHEAD_S = 1e-6, CALL_OVERHEAD_S = 1e-6;

/* A message's latency and the processor time of each of its ends, over TCP and through shared memory. */
static const double LINK_LATENCY_S = 50e-6, LINK_MESSAGE_S = 10e-6;
static const double MEMORY_LATENCY_S = 5e-6, MEMORY_MESSAGE_S = 2e-6;

/* Copying a message costs about this many times a plain pass through memory. */
static const double LINK_COPY_COST = 5, MEMORY_COPY_COST = 2;

/* What 16 lanes of PCIe 4 carry. */
static const double BUS_BYTES_PER_S = 25e9;

/* What a fabric carries for each accelerator within a host: two thirds of an A100's NVLink, each way. */
static const double FABRIC_BYTES_PER_S = 200e9;

/* The nominal link is Ethernet of 10 Gbit/s. */
static const double NOMINAL_LINK_BYTES_PER_S = 1.25e9;

sw_machine sw_nominal_machine(const sw_device *device)
{
    const sw_channel ethernet = {NOMINAL_LINK_BYTES_PER_S, LINK_LATENCY_S, LINK_MESSAGE_S, .byte_s = 0.1e-9};
    return (sw_machine){sw_cpu_device.nominal_speed, device->nominal_speed, BUS_BYTES_PER_S, .link = ethernet,
                        .has_own_link = true,        .poll_s = 2e-3};
}

double sw_round_slow_link(double bytes_per_s)
{
    double exponent = round(log10(bytes_per_s / NOMINAL_LINK_BYTES_PER_S));
    return exponent < 0 ? NOMINAL_LINK_BYTES_PER_S * pow(10, exponent) : 0;
}

static bool is_on_fabric(const sw_job *job)
{
    return job->device->driver && !job->stages_messages;
}

/* Within a host, messages keep the nominal link's speed, unless a fabric carries them. */
sw_machine sw_search_machine(const sw_job *job)
{
    sw_machine machine = sw_nominal_machine(job->device);
    if (job->slow_link_bytes_per_s > 0) {
        machine.memory = machine.link;
        machine.link.bytes_per_s = job->slow_link_bytes_per_s;
        machine.has_own_link = false;
    }
    if (is_on_fabric(job)) {
        machine.memory = (sw_channel){FABRIC_BYTES_PER_S, MEMORY_LATENCY_S, MEMORY_MESSAGE_S, .byte_s = 0};
        machine.link.byte_s = 0;
        machine.has_own_link = false;
    }
    return machine;
}

sw_machine sw_machine_of(const sw_job *job, sw_speed worker, sw_speed cpu, double link_bytes_per_s)
{
    bool has_accelerator = job->device->driver != NULL;
    if (!has_accelerator)
        cpu = worker;
    /* NCCL moves data between accelerators without the host's cores. */
    double pass_s = is_on_fabric(job) ? 0 : 1 / cpu.bytes_per_s;
    return (sw_machine){cpu,
                        worker,
                        BUS_BYTES_PER_S,
                        .memory = {pass_s > 0 ? cpu.bytes_per_s : FABRIC_BYTES_PER_S, MEMORY_LATENCY_S,
                                   MEMORY_MESSAGE_S, MEMORY_COPY_COST * pass_s},
                        .link = {link_bytes_per_s, LINK_LATENCY_S, LINK_MESSAGE_S, LINK_COPY_COST * pass_s},
                        .poll_s = job->config->poll_s};
}

double sw_call_s(const sw_planned_call *call, const sw_speed *speed, double fill)
{
    unsigned flags = call->codelet->flags;
    double flops_per_s = flags & SW_MULTIPLIES ? speed->flops_per_s
                         : flags & SW_ATTENDS  ? speed->attention_flops_per_s
                                               : speed->element_flops_per_s;
    double bytes_per_s = flags & SW_OPTIMIZES ? speed->update_bytes_per_s : speed->bytes_per_s;
    return CALL_OVERHEAD_S + fill * (call->flops / flops_per_s + call->memory_bytes / bytes_per_s);
}

double sw_overhead_s(const sw_task *task)
{
    return TASK_OVERHEAD_S + ACCESS_OVERHEAD_S * (double)task->n_accesses / task->n_slices;
}

double sw_task_s(const sw_plan *plan, const sw_planned_task *task, const sw_machine *machine)
{
    if (task->task.collective) /* half of the bytes go each way */
        return (double)task->task.wire_bytes / 2 / machine->link.bytes_per_s;
    double seconds = 0;
    for (int64_t call = task->calls.begin; call < task->calls.end; call++)
        seconds +=
            sw_call_s(&plan->calls.at[call], task->task.on_accelerator ? &machine->worker : &machine->cpu, 1);
    return sw_overhead_s(&task->task) + seconds / task->task.n_slices;
}
