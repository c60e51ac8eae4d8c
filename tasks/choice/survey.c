#include "tasks/choice/survey.h"

#include "base/random.h"
#include "tasks/choice/measure.h"

#include <stdlib.h>

static const double MEASURING_S = 0.2;

sw_profile sw_own_profile(const sw_context *context)
{
    const sw_attachment *own = &context->attachment;
    const sw_config *config = context->config;
    if (own->driver) /* its host's processor matters little */
        return (sw_profile){sw_random_named(sw_random_named(0, own->accelerator.name), own->device->name), 1,
                            own->budget_bytes, config->device_memory_bytes != SW_AUTO};
    uint64_t hardware = sw_random_named(0, context->rank_infos[context->rank].processor);
    return (sw_profile){sw_random_named(hardware, own->device->kernels_name(config->isa)),
                        sw_count_running_workers(context), context->budget_bytes,
                        config->memory_bytes != SW_AUTO};
}

sw_share_basis sw_survey_compare(const sw_job *job, const sw_profile *profiles, size_t n, sw_survey *survey)
{
    bool hardware_differs = false, workers_differ = false;
    for (const sw_profile *other = profiles; other < profiles + n; other++) {
        hardware_differs |= other->hardware != profiles->hardware;
        workers_differ |= other->n_running != profiles->n_running;
        survey->budgets_differ |= other->budget_bytes != profiles->budget_bytes;
        survey->budgets_are_stated |= other->budget_is_stated;
    }
    /* A graph with collectives of its own may count on the shares that it was written for. */
    bool asked = strcmp(job->config->shares, "auto") == 0,
         left_open = (!*job->config->shares || job->wants_adaptive_shares) && !job->has_collectives;
    if (job->shares || !(asked || left_open))
        return SW_SHARES_AS_GIVEN;
    if (asked || hardware_differs)
        return SW_SHARES_BY_SPEED;
    return workers_differ ? SW_SHARES_BY_WORKERS : SW_SHARES_AS_GIVEN;
}

/* The host's workers are taken at their nominal speed beside an accelerator. */
static sw_status find_machine(sw_context *context, const sw_job *job, sw_speed worker, sw_survey *survey,
                              sw_machine *machine)
{
    sw_link_info link = {.size = sizeof link};
    SW_TRY(sw_context_measure_links(context, &link));
    survey->link_bytes_per_s = link.bytes_per_s;
    *machine = sw_machine_of(job, worker, sw_cpu_device.nominal_speed, link.bytes_per_s);
    machine->link.latency_s = link.latency_s;
    return SW_OK;
}

static sw_status take(sw_context *context, const sw_job *job, sw_profile *all, sw_survey *survey,
                      sw_machine *machine)
{
    sw_profile own = sw_own_profile(context);
    SW_TRY(sw_context_break(context, sw_transport_all_gather(context->transport, &own, sizeof own, all)));
    sw_share_basis basis = sw_survey_compare(job, all, (size_t)context->n_ranks, survey);
    for (int rank = 0; rank < context->n_ranks; rank++)
        survey->speeds[rank] = (double)all[rank].n_running;
    if (basis == SW_SHARES_AS_GIVEN) {
        free(survey->speeds);
        survey->speeds = NULL;
    }
    if (basis != SW_SHARES_BY_SPEED && !sw_job_needs_mesh_choice(job))
        return SW_OK;

    sw_measurement measured = {0};
    SW_TRY(sw_measure_ranks(context, job->compute_type, MEASURING_S, &measured));
    double speed = measured.mean_flops_per_s * (double)own.n_running;
    if (basis == SW_SHARES_BY_SPEED)
        SW_TRY(sw_context_break(
            context, sw_transport_all_gather(context->transport, &speed, sizeof speed, survey->speeds)));
    return sw_job_needs_mesh_choice(job) ? find_machine(context, job, measured.slowest, survey, machine)
                                         : SW_OK;
}

sw_status sw_survey_take(sw_context *context, const sw_job *job, sw_survey *survey, sw_machine *machine)
{
    *survey = (sw_survey){0};
    if (context->n_ranks == 1)
        return SW_OK;
    sw_profile *all = calloc((size_t)context->n_ranks, sizeof *all);
    survey->speeds = calloc((size_t)context->n_ranks, sizeof *survey->speeds);
    sw_status status = sw_agree(context, all && survey->speeds ? SW_OK : sw_fail_memory("the list of ranks"));
    if (status == SW_OK && all && survey->speeds)
        status = take(context, job, all, survey, machine);
    free(all);
    return status;
}
