#include "tasks/choice/tuning.h"

#include "base/random.h"
#include "context/context.h"

#include <stdlib.h>

/* What each rank says of itself. */
typedef struct profile {
    uint64_t hardware; /* a hash; ranks with the same differ only in how many workers they can run at once */
    int64_t n_running, budget_bytes;
    bool budget_is_stated;
} profile;

typedef struct timing {
    const sw_job *job;
    int n_running;
    sw_speed slowest;
    double mean_flops_per_s;
} timing;

static profile own_profile(const sw_context *context, const sw_job *job)
{
    uint64_t hardware = sw_random_named(0, context->rank_infos[context->rank].processor);
    const sw_attachment *own = &context->attachment;
    if (own->driver) /* its host's processor matters little */
        return (profile){sw_random_named(sw_random_named(0, own->accelerator.name), own->device->name), 1,
                         own->budget_bytes, job->config->device_memory_bytes != SW_AUTO};
    return (profile){sw_random_named(hardware, job->device->kernels_name(job->config->isa)),
                     sw_max(1, sw_min(job->n_workers, context->n_cores)), context->budget_bytes,
                     job->config->memory_bytes != SW_AUTO};
}

static sw_status time_workers(void *argument)
{
    timing *t = argument;
    return sw_measure_workers(t->job, t->n_running, &t->slowest, &t->mean_flops_per_s);
}

/* All ranks measure at once, as they will work. */
static sw_status measure(sw_context *context, const sw_job *job, int n_running, bool speeds_are_wanted,
                         sw_survey *survey)
{
    timing t = {.job = job, .n_running = n_running};
    SW_TRY(sw_agree(context, sw_context_on_own_cores(context, time_workers, &t)));
    double speed = t.mean_flops_per_s * n_running;
    if (speeds_are_wanted)
        SW_TRY(sw_context_break(
            context, sw_transport_all_gather(context->transport, &speed, sizeof speed, survey->speeds)));
    if (!sw_job_needs_mesh_choice(job))
        return SW_OK;
    sw_link_info link = {.size = sizeof link};
    SW_TRY(sw_context_measure_links(context, &link));
    survey->machine = sw_machine_of(t.slowest, link.bytes_per_s,
                                    sw_ranks_on_host(context->localities, context->n_ranks, context->rank));
    survey->machine.latency_s = link.latency_s;
    return SW_OK;
}

static sw_status take(sw_context *context, const sw_job *job, profile *all, sw_survey *survey)
{
    profile own = own_profile(context, job);
    SW_TRY(sw_context_break(context, sw_transport_all_gather(context->transport, &own, sizeof own, all)));
    bool hardware_differs = false, workers_differ = false;
    for (int rank = 0; rank < context->n_ranks; rank++) {
        hardware_differs |= all[rank].hardware != own.hardware;
        workers_differ |= all[rank].n_running != own.n_running;
        survey->budgets_differ |= all[rank].budget_bytes != own.budget_bytes;
        survey->budgets_are_stated |= all[rank].budget_is_stated;
        survey->speeds[rank] = (double)all[rank].n_running;
    }

    /* A graph with collectives of its own may count on the shares that it was written for. */
    bool asked = strcmp(job->config->shares, "auto") == 0,
         left_open = !*job->config->shares && !job->has_collectives;
    bool measures = !job->shares && (asked || (left_open && hardware_differs));
    bool counts_workers = !job->shares && left_open && workers_differ;
    if (!measures && !counts_workers) {
        free(survey->speeds);
        survey->speeds = NULL;
    }
    return measures || sw_job_needs_mesh_choice(job)
               ? measure(context, job, (int)own.n_running, measures, survey)
               : SW_OK;
}

sw_status sw_survey_take(sw_context *context, const sw_job *job, sw_survey *survey)
{
    *survey = (sw_survey){0};
    if (context->n_ranks == 1)
        return SW_OK;
    profile *all = calloc((size_t)context->n_ranks, sizeof *all);
    survey->speeds = calloc((size_t)context->n_ranks, sizeof *survey->speeds);
    sw_status status = sw_agree(context, all && survey->speeds ? SW_OK : sw_fail_memory("the list of ranks"));
    if (status == SW_OK && all && survey->speeds)
        status = take(context, job, all, survey);
    free(all);
    return status;
}
