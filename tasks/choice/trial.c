#include "tasks/choice/trial.h"

#include "sched/run.h"
#include "tasks/choice/priorities.h"
#include "tasks/choice/task_records.h"
#include "tasks/plan/accelerator_scratch.h"
#include "tasks/program/load.h"
#include "tasks/program/packing.h"

int64_t sw_typical_process_bytes(int n_ranks)
{
    return (n_ranks > 1 ? 22 : 16) * SW_MIB;
}

int64_t sw_manifest_bytes(const sw_job *job)
{
    return job->training ? (int64_t)job->graph->parameters.n * 2 * SW_KIB : 0;
}

/* As large as while they are built, with the two steps in flight. */
static int64_t list_bytes(const sw_plan *plan)
{
    return (int64_t)(plan->tasks.n * (sizeof(sw_planned_task) + 2 * sizeof(sw_run)) +
                     plan->calls.n * 2 * sizeof(sw_planned_call) + plan->views.n * sizeof(sw_view) +
                     plan->messages.n * sizeof(sw_message) + plan->buffers.n * sizeof(sw_buffer) +
                     plan->accesses.n * (sizeof(sw_access) + 2 * sizeof(void *)));
}

int64_t sw_input_bytes(const sw_job *job)
{
    int64_t bytes = 0;
    SW_EACH (input, job->graph->inputs)
        bytes += 3 * sw_job_share_limit(job) * sw_value_n_elements(*input) * (int64_t)sizeof(float);
    return bytes;
}

int64_t sw_plan_peak_bytes(const sw_job *job, const sw_plan *plan)
{
    enum {
        HANDLE_BYTES = (STARPU_MAXNODES > 16 ? 22 : 6) << 10,
        STARPU_TASK_BYTES = 2 << 10,
        FILE_BYTES = 3 << 20
    };
    int64_t bytes = (int64_t)plan->slot_bytes.n * HANDLE_BYTES + sw_callbacks_bytes(job);
    bytes += plan->host_bytes;
    bytes += job->n_cpu_workers *
             (job->device->worker_bytes(job->config->isa, job->compute_type) + plan->scratch_bytes);
    bytes += sw_input_bytes(job);
    bytes += sw_manifest_bytes(job) * 3 / 2; /* loading the checkpoint adds half as much again */
    if (sw_job_packs(job))                   /* the expected samples, and the batch of each step */
        bytes += (job->packing.n_expected + 2 * job->batch) * (int64_t)sizeof(sw_packed_sample);
    if (sw_job_adapts(job))
        bytes += (int64_t)sw_job_n_shares(job) * SW_BYTES_TO_ADAPT_A_SHARE;

    /* The plan's one micro-batch can be in flight twice in each step. */
    int64_t n_submissions = sw_job_repeats(job, &plan->choice) ? 2 : 1;
    int64_t n_tasks = sw_length(sw_plan_step(plan)) * n_submissions;
    bytes +=
        list_bytes(plan) * n_submissions + 2 * sw_min(n_tasks, SW_MOST_RUNS_IN_FLIGHT) * STARPU_TASK_BYTES;
    bytes += sw_task_records_bytes(job, plan);

    /* Between steps the process loads or saves, or tries other plans for the summary's advice. */
    return bytes + sw_max(FILE_BYTES, 2 * list_bytes(plan));
}

int64_t sw_plan_accelerator_bytes(const sw_job *job, const sw_plan *plan)
{
    return job->device->driver ? plan->accelerator_bytes + job->device->workspace_bytes +
                                     sw_plan_accelerator_scratch(job, plan).bytes + SW_DEVICE_ALIGNMENT
                               : 0;
}

sw_status sw_try_choice(const sw_job *job, int rank, sw_choice choice, const sw_machine *machine,
                        sw_trial *trial)
{
    sw_plan plan;
    *trial = (sw_trial){0};
    sw_status status = sw_plan_build_unchecked(job, rank, choice, &plan);
    trial->is_too_large = plan.is_too_large;
    if (status == SW_OK) {
        trial->peak_bytes = sw_plan_peak_bytes(job, &plan);
        trial->accelerator_bytes = sw_plan_accelerator_bytes(job, &plan);
    }
    if (status == SW_OK && machine)
        status = sw_plan_prioritise(job, &plan);
    if (status == SW_OK && machine)
        status = sw_simulate_alone(job, rank, &plan, machine, &trial->timing);
    sw_plan_free(&plan);
    return trial->is_too_large ? SW_OK : status;
}
