/* What the ranks of a described cluster would find if they started: their job, budgets and machines. */
#include "tasks/choice/cluster.h"

#include "base/random.h"
#include "tasks/choice/measure.h"
#include "tasks/choice/survey.h"
#include "tasks/choice/trial.h"

#include <math.h>
#include <stdlib.h>

static const double MEASURING_S = 0.35;

/* ---- Budgets ---- */

/* Each described rank is taken to have an accelerator to itself. */
static bool all_share_a_fabric(const sw_described_cluster *cluster, const sw_job *job)
{
    SW_EACH (kind, cluster->kinds)
        if (!sw_device_named(kind->group.device)->has_fabric)
            return false;
    return job->config->nccl;
}

/* Where no memory is stated, a rank gets its part of a host like this one. If only its accelerator's is, the
 * host's is no object. */
static sw_rank_budget budget_of(const sw_described_cluster *cluster, const sw_rank_kind *kind,
                                const sw_job *job)
{
    const sw_host_group *group = &kind->group;
    const sw_device *device = sw_device_named(group->device);
    int ranks_on_host = cluster->has_link_per_rank ? 1 : kind->ranks_on_host;
    int64_t default_bytes = group->device_memory_bytes
                                ? INT64_MAX / 2
                                : sw_default_budget_bytes(kind->ranks_on_host, ranks_on_host);
    return (sw_rank_budget){kind->first_rank,
                            group->memory_bytes ? sw_min(group->memory_bytes, INT64_MAX / 2) : default_bytes,
                            group->device_memory_bytes,
                            sw_typical_process_bytes(sw_grid_n_ranks(&job->grid)) +
                                sw_transport_shared_bytes(ranks_on_host),
                            .ranks_on_host = ranks_on_host,
                            .device = device,
                            .n_cpu_workers = group->workers,
                            .offloads = device->driver && job->training && job->config->offload == SW_ALWAYS,
                            .stages_messages = device->driver && !all_share_a_fabric(cluster, job)};
}

static sw_status take_own_tiles(const sw_described_cluster *cluster, sw_job *job)
{
    int n_ranks = sw_grid_n_ranks(&job->grid);
    double *by_rank = calloc((size_t)n_ranks, sizeof *by_rank);
    if (!by_rank)
        return sw_fail_memory("the ranks' tiles");
    for (int rank = 0; rank < n_ranks; rank++)
        by_rank[rank] = (double)sw_min(sw_job_on(job, &cluster->budgets[cluster->kind_of[rank]]).n_workers,
                                       SW_MOST_TILES);
    sw_job_set_tiles(job, by_rank);
    return SW_OK;
}

/* As real ranks do, these take fp32 if any prefers it, and an accelerator's grain if any has one. */
static void settle_job(const sw_described_cluster *cluster, const sw_trainer_options *options, sw_job *job)
{
    bool is_bf16 = true, has_accelerator = false;
    for (const sw_rank_budget *rank = cluster->budgets; rank < cluster->budgets + cluster->kinds.n; rank++) {
        is_bf16 &= rank->device->prefers_bf16(job->config->isa);
        has_accelerator |= rank->device->driver != NULL;
    }
    sw_job_set_grain(job, has_accelerator);
    if (options->precision == SW_PRECISION_AUTO && job->config->precision == SW_AUTO)
        sw_job_set_precision(job, is_bf16);
}

/* ---- Machines ---- */

typedef struct speedometer {
    const sw_job *job;
    bool measures;
    int64_t n_cpu_workers;              /* of the whole cluster */
    sw_speed speeds[SW_N_DEVICE_KINDS]; /* here; each is zeroed until it is needed */
} speedometer;

static sw_status find_speed_here(speedometer *s, const sw_device *device, sw_speed *speed)
{
    sw_speed *known = &s->speeds[device->kind];
    if (known->flops_per_s == 0 && s->measures) {
        int n_cores = 1;
        sw_measurement measured = {0};
        sw_benchmark benchmark = {s->job->config->isa, s->job->compute_type, MEASURING_S, INT64_MAX};
        SW_TRY(sw_cores_count(&n_cores));
        SW_TRY(sw_measure_workers(device, benchmark,
                                  device->driver ? 1 : (int)sw_min(n_cores, s->n_cpu_workers), &measured));
        *known = measured.slowest;
    }
    *speed = s->measures ? *known : device->nominal_speed;
    return SW_OK;
}

static double rate_or(double rate, double flops_per_s, double otherwise)
{
    return rate > 0 ? rate * flops_per_s : otherwise;
}

/* Rates that are not given keep up with the products as they do on the nominal machine. */
static sw_speed described_speed(const sw_host_group *group, const sw_device *device, sw_dtype dtype)
{
    const sw_kernel_rates *rates = dtype == SW_BF16 ? &group->bf16 : &group->fp32;
    double given = group->gflops * 1e9, products = rate_or(rates->products, given, given);
    sw_speed usual = sw_speed_times(device->nominal_speed, products / device->nominal_speed.flops_per_s);
    return (sw_speed){products, rate_or(rates->memory, given, usual.bytes_per_s),
                      rate_or(rates->attention, given, usual.attention_flops_per_s),
                      rate_or(rates->elements, given, usual.element_flops_per_s),
                      rate_or(rates->update, given, usual.update_bytes_per_s)};
}

static sw_status find_machine(const sw_described_cluster *cluster, const sw_host_group *group, speedometer *s,
                              sw_rank_budget *rank)
{
    sw_speed worker = described_speed(group, rank->device, s->job->compute_type),
             cpu = sw_cpu_device.nominal_speed;
    if (group->gflops == 0) {
        SW_TRY(find_speed_here(s, rank->device, &worker));
        SW_TRY(find_speed_here(s, &sw_cpu_device, &cpu));
    }
    sw_job own = sw_job_on(s->job, rank);
    double link_bytes_per_s = group->link_bytes_per_s * (cluster->has_link_per_rank ? 1 : SW_LINK_EFFICIENCY);
    rank->machine = sw_machine_of(&own, worker, cpu, link_bytes_per_s);
    rank->machine.has_own_link = cluster->has_link_per_rank;
    rank->machine.link_is_symmetric = group->link_is_symmetric;
    if (cluster->link_latency_s > 0)
        rank->machine.link.latency_s = cluster->link_latency_s;
    if (link_bytes_per_s == 0) /* hosts without a link share memory too */
        rank->machine.link = rank->machine.memory;
    return SW_OK;
}

sw_status sw_cluster_equip(sw_described_cluster *cluster, sw_graph *graph, const sw_trainer_options *options,
                           sw_config *config, bool measures, sw_job *job)
{
    const sw_host_group *first = &cluster->kinds.at[0].group;
    config->device = sw_device_named(first->device)->kind;
    SW_TRY(sw_job_init(job, graph, options, config, cluster->world, first->workers));
    cluster->budgets = calloc(cluster->kinds.n, sizeof *cluster->budgets);
    if (!cluster->budgets)
        return sw_fail_memory("the cluster");
    for (size_t kind = 0; kind < cluster->kinds.n; kind++)
        cluster->budgets[kind] = budget_of(cluster, &cluster->kinds.at[kind], job);
    sw_trainer_options given;
    SW_TRY(sw_struct_import(&given, sizeof given, options, "sw_trainer_options"));
    settle_job(cluster, &given, job);
    if (sw_job_tiles_are_open(job, &given))
        SW_TRY(take_own_tiles(cluster, job));

    speedometer s = {job, .measures = measures};
    for (int rank = sw_grid_n_ranks(&job->grid); rank-- > 0;)
        s.n_cpu_workers += cluster->budgets[cluster->kind_of[rank]].n_cpu_workers;
    for (size_t kind = 0; kind < cluster->kinds.n; kind++)
        SW_TRY(find_machine(cluster, &cluster->kinds.at[kind].group, &s, &cluster->budgets[kind]));
    return SW_OK;
}

/* ---- The survey ---- */

static sw_profile profile_of(const sw_host_group *group, const sw_rank_budget *rank)
{
    double flops_per_s = rank->machine.worker.flops_per_s;
    uint64_t hardware = sw_random(rank->device->kind, (uint64_t)fmin(flops_per_s, 0x1p63));
    if (rank->device->driver)
        return (sw_profile){hardware, 1, rank->accelerator_bytes,
                            group->device_memory_bytes && !group->memory_is_default};
    return (sw_profile){hardware, rank->n_cpu_workers, rank->bytes,
                        group->memory_bytes && !group->memory_is_default};
}

static sw_status survey_with(const sw_described_cluster *cluster, const sw_job *job, sw_profile *profiles,
                             sw_survey *survey)
{
    for (size_t kind = 0; kind < cluster->kinds.n; kind++) {
        const sw_host_group *group = &cluster->kinds.at[kind].group;
        profiles[kind] = profile_of(group, &cluster->budgets[kind]);
        survey->link_bytes_per_s =
            kind ? fmin(survey->link_bytes_per_s, group->link_bytes_per_s) : group->link_bytes_per_s;
    }
    int n_ranks = sw_grid_n_ranks(&job->grid);
    if (sw_survey_compare(job, profiles, cluster->kinds.n, survey) == SW_SHARES_AS_GIVEN || n_ranks == 1)
        return SW_OK;
    survey->speeds = calloc((size_t)n_ranks, sizeof *survey->speeds);
    for (int rank = 0; survey->speeds && rank < n_ranks; rank++) {
        int kind = cluster->kind_of[rank];
        survey->speeds[rank] =
            (double)profiles[kind].n_running * cluster->budgets[kind].machine.worker.flops_per_s;
    }
    return survey->speeds ? SW_OK : sw_fail_memory("the ranks' speeds");
}

sw_status sw_cluster_survey(const sw_described_cluster *cluster, const sw_job *job, sw_survey *survey)
{
    *survey = (sw_survey){0};
    sw_profile *profiles = calloc(cluster->kinds.n, sizeof *profiles);
    sw_status status = profiles ? survey_with(cluster, job, profiles, survey) : sw_fail_memory("the cluster");
    free(profiles);
    return status;
}
