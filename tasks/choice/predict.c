#include <shardweave/insight.h>

#include "base/guest.h"
#include "context/context.h"
#include "mesh/host_memory.h"
#include "tasks/choice/tuning.h"

#include <math.h>

/* Ranks differ by a row or a sample, so of many, a few stand for all. */
enum { MOST_RANKS_PLANNED = 4, MOST_RANKS = 1 << 20, MOST_WORKERS = 1024 };

/* A step waits for the slowest of the workers. */
static sw_status describe_machine(const sw_job *job, const sw_cluster *cluster, sw_machine *machine)
{
    sw_speed worker = job->device->nominal_speed;
    if (cluster->gflops > 0) { /* memory is taken to keep up as it does on the nominal machine */
        worker.bytes_per_s *= cluster->gflops * 1e9 / worker.flops_per_s;
        worker.flops_per_s = cluster->gflops * 1e9;
    } else {
        int n_cores = 1;
        SW_TRY(sw_cores_count(&n_cores));
        SW_TRY(sw_measure_workers(job, (int)sw_min(n_cores, (int64_t)job->n_workers * cluster->n_ranks),
                                  &worker, &(double){0}));
    }
    bool link_is_per_rank = cluster->n_hosts == 1;
    *machine = sw_machine_of(worker, cluster->link_bytes_per_s,
                             link_is_per_rank ? 1 : (int)sw_ceil_div(cluster->n_ranks, cluster->n_hosts));
    return SW_OK;
}

static double mib(int64_t bytes)
{
    return (double)bytes / SW_MIB;
}

/* On one host, a link stands for a network between all ranks. */
static int count_ranks_on_host(const sw_cluster *cluster)
{
    if (cluster->n_hosts == 1 && cluster->link_bytes_per_s > 0)
        return 1;
    return (int)sw_ceil_div(cluster->n_ranks, cluster->n_hosts);
}

static int64_t process_bytes(const sw_job *job, int ranks_on_host)
{
    return sw_typical_process_bytes(sw_grid_n_ranks(&job->grid)) + sw_transport_shared_bytes(ranks_on_host);
}

static sw_status add_rank(const sw_job *job, const sw_plan *plan, int ranks_on_host,
                          const sw_machine *machine, sw_prediction *prediction)
{
    double peak_mib = mib(process_bytes(job, ranks_on_host) + sw_plan_peak_bytes(job, plan));
    if (peak_mib > prediction->peak_mib) {
        prediction->peak_mib = peak_mib;
        prediction->state_mib = mib(plan->pool_bytes[SW_POOL_STATE]);
        prediction->gathered_mib = mib(plan->pool_bytes[SW_POOL_WEIGHTS]);
        prediction->work_mib = mib(plan->pool_bytes[SW_POOL_WORK] + plan->pool_bytes[SW_POOL_EXCHANGE]);
    }
    prediction->device_mib = fmax(prediction->device_mib, mib(sw_plan_accelerator_bytes(job, plan)));
    sw_timing timing = {0};
    SW_TRY(sw_time_step(job, plan, machine, &timing));
    if (timing.step_s > prediction->step_s) {
        prediction->step_s = timing.step_s;
        prediction->compute_s = timing.compute_s;
        prediction->wait_s = fmax(0, timing.step_s - timing.compute_s);
        prediction->sent_mib = mib(timing.sent_bytes);
        sw_range step = sw_plan_step(plan);
        prediction->n_tasks = sw_length(step);
        prediction->n_collectives = 0;
        for (int64_t task = step.begin; task < step.end; task++)
            prediction->n_collectives += plan->tasks.at[task].task.collective;
        prediction->n_tasks *= plan->n_micro_batches;
        prediction->n_collectives *= plan->n_micro_batches;
    }
    return SW_OK;
}

static sw_status plan_for(const sw_job *job, int rank, sw_choice choice, sw_plan *plan)
{
    SW_TRY(sw_plan_build(job, rank, choice, plan));
    return sw_plan_prioritise(job, plan);
}

/* The first rank's plan. With no budget stated, a job too large for this machine is not refused. */
static sw_status choose(const sw_job *job, sw_budget *budget, sw_plan *plan)
{
    budget->bytes = job->config->memory_bytes;
    if (budget->bytes == SW_AUTO && budget->accelerator_bytes)
        budget->bytes = INT64_MAX / 2;
    if (budget->bytes != SW_AUTO)
        return sw_plan_choose(job, budget, plan);
    sw_choice modest = sw_fastest_choice(job);
    modest.micro_batch = sw_job_smallest_micro_batch(job);
    modest.reshard = job->config->reshard == SW_AUTO ? SW_ALWAYS : modest.reshard;
    SW_TRY(plan_for(job, budget->ranks[0], modest, plan));
    budget->bytes = sw_default_budget_bytes(sw_grid_n_ranks(&job->grid), budget->ranks_on_host);
    if (plan->pool_bytes[SW_POOL_STATE] > budget->bytes)
        return SW_OK;
    sw_plan_free(plan);
    sw_status status = sw_plan_choose(job, budget, plan);
    if (status != SW_ERR_MEMORY)
        return status;
    sw_plan_free(plan);
    return plan_for(job, budget->ranks[0], modest, plan);
}

static sw_status predict_ranks(const sw_job *job, sw_budget *budget, const int *ranks, int n,
                               const sw_machine *machine, sw_prediction *prediction)
{
    prediction->peak_mib = prediction->device_mib = prediction->step_s = 0;
    sw_plan plan = {0};
    sw_status status = choose(job, budget, &plan);
    sw_choice choice = plan.choice;
    for (int i = 0; status == SW_OK && i < n; i++) {
        if (i > 0)
            status = plan_for(job, ranks[i], choice, &plan);
        if (status == SW_OK)
            status = add_rank(job, &plan, budget->ranks_on_host, machine, prediction);
        sw_plan_free(&plan);
    }
    sw_plan_free(&plan);
    sw_job_describe_layout(job, &choice, prediction->layout, sizeof prediction->layout);
    sw_job_describe_choice(job, &choice, prediction->choice, sizeof prediction->choice);
    return status;
}

static int64_t stated_accelerator_bytes(const sw_job *job)
{
    return job->device->driver ? sw_max(0, job->config->device_memory_bytes) : 0;
}

/* With no budget stated, memory is no object. */
static sw_status choose_mesh(sw_job *job, int ranks_on_host, const sw_machine *machine, char *reasons)
{
    int64_t bytes = job->config->memory_bytes;
    sw_budget budget = {bytes == SW_AUTO ? INT64_MAX / 2 : bytes,
                        process_bytes(job, ranks_on_host),
                        .ranks = (int[]){0},
                        .n_ranks = 1,
                        .accelerator_bytes = stated_accelerator_bytes(job),
                        .ranks_on_host = ranks_on_host};
    SW_TRY(sw_budget_choose_offload(job, &budget));
    return sw_tune(job, &(sw_survey){.machine = *machine}, &budget, reasons);
}

static sw_status predict(sw_job *job, const sw_cluster *cluster, sw_prediction *prediction)
{
    sw_machine machine;
    if (job->batch > SW_MAX_BATCH)
        return sw_fail(SW_ERR_ARGUMENT, "the batch is %lld; a prediction takes one of at most %d",
                       (long long)job->batch, SW_MAX_BATCH);
    SW_TRY(describe_machine(job, cluster, &machine));
    int ranks_on_host = count_ranks_on_host(cluster);
    SW_TRY(choose_mesh(job, ranks_on_host, &machine, prediction->reasons));
    prediction->gflops = machine.worker.flops_per_s * 1e-9;
    prediction->workers = job->n_workers;

    int ranks[MOST_RANKS_PLANNED] = {0}, n = (int)sw_min(cluster->n_ranks, MOST_RANKS_PLANNED), busiest = 0;
    for (int64_t most = sw_job_most_samples(job); sw_length(sw_job_samples(job, busiest)) < most;)
        busiest++;
    for (int i = 0; i < n; i++)
        ranks[i] = (busiest + i * cluster->n_ranks / n) % cluster->n_ranks;

    /* On a large cluster one rank chooses for all, and again with room for what another turns out to need
     * more. */
    sw_budget budget = {.process_bytes = process_bytes(job, ranks_on_host),
                        .ranks_on_host = ranks_on_host,
                        .ranks = ranks,
                        .n_ranks = cluster->n_ranks > 4 * MOST_RANKS_PLANNED ? 1 : (size_t)n,
                        .accelerator_bytes = stated_accelerator_bytes(job)};
    SW_TRY(sw_budget_choose_offload(job, &budget));
    for (int64_t room = 0;; budget.process_bytes += room) {
        SW_TRY(predict_ranks(job, &budget, ranks, n, &machine, prediction));
        int64_t excess = (int64_t)(prediction->peak_mib * SW_MIB) - budget.bytes;
        if (job->config->memory_bytes == SW_AUTO || excess <= 0)
            return SW_OK;
        room = 2 * room + excess;
    }
}

static sw_status complete_cluster(sw_cluster *cluster, const sw_config *config)
{
    if (cluster->n_ranks > MOST_RANKS)
        return sw_fail(SW_ERR_ARGUMENT, "the cluster has %d ranks; the limit is %d", cluster->n_ranks,
                       MOST_RANKS);
    if (cluster->n_ranks < 0 || cluster->workers < 0 || cluster->workers > MOST_WORKERS ||
        !(cluster->gflops >= 0) || !(cluster->link_bytes_per_s >= 0))
        return sw_fail(SW_ERR_ARGUMENT,
                       "a cluster cannot have %d ranks of %d workers at %g GFLOP/s and %g bytes a second",
                       cluster->n_ranks, cluster->workers, cluster->gflops, cluster->link_bytes_per_s);
    cluster->n_ranks = (int)sw_max(cluster->n_ranks, 1);
    if (cluster->n_hosts < 0 || cluster->n_hosts > cluster->n_ranks)
        return sw_fail(SW_ERR_ARGUMENT, "a cluster cannot have %d ranks on %d hosts", cluster->n_ranks,
                       cluster->n_hosts);
    cluster->n_hosts = (int)sw_max(cluster->n_hosts, 1);
    if (cluster->workers || config->workers != SW_AUTO) {
        cluster->workers = cluster->workers ? cluster->workers : (int)sw_min(config->workers, MOST_WORKERS);
        return SW_OK;
    }
    int n_cores = 1;
    SW_TRY(sw_cores_count(&n_cores));
    return sw_runtime_count_workers(
        config, (int)sw_max(1, n_cores / sw_ceil_div(cluster->n_ranks, cluster->n_hosts)), &cluster->workers);
}

static sw_status predict_with(sw_graph *graph, const sw_trainer_options *options, const sw_settings *settings,
                              const sw_cluster *cluster, sw_prediction *prediction)
{
    sw_cluster given;
    SW_TRY(sw_settings_status(settings));
    SW_TRY(sw_struct_import(&given, sizeof given, cluster, "sw_cluster"));
    SW_TRY(complete_cluster(&given, sw_settings_config(settings)));
    sw_grid world = sw_grid_plain(given.n_ranks);
    if (given.n_hosts > 1)
        SW_TRY(sw_rank_order_imagine(given.n_ranks, given.n_hosts, &world.order));
    sw_job job;
    sw_prediction ours = {0};
    sw_status status = sw_job_init(&job, graph, options, sw_settings_config(settings), world, given.workers);
    if (status == SW_OK)
        status = predict(&job, &given, &ours);
    sw_job_free(&job);
    sw_rank_order_destroy(world.order);
    return status == SW_OK ? sw_struct_export(prediction, &ours, sizeof ours, "sw_prediction") : status;
}

sw_status sw_predict(sw_graph *graph, const sw_trainer_options *options, const sw_settings *settings,
                     const sw_cluster *cluster, sw_prediction *prediction)
{
    SW_AS_GUEST;
    sw_settings *own = NULL;
    if (!settings)
        SW_TRY(sw_settings_create(&own));
    sw_status status = predict_with(graph, options, settings ? settings : own, cluster, prediction);
    sw_settings_destroy(own);
    return status;
}
