/* Opening --model, with its adapters, choosing which of its parameters train, and how it is saved. */
#include "cli/common/print.h"
#include "cli/job/facts.h"

#include <fnmatch.h>
#include <math.h>
#include <string.h>

static bool matches_any(cli_texts patterns, const char *name)
{
    for (size_t p = 0; p < patterns.n; p++)
        if (fnmatch(patterns.at[p], name, 0) == 0)
            return true;
    return false;
}

static sw_status check_pattern(const sw_graph *graph, const char *pattern)
{
    size_t n_parameters = sw_graph_n_parameters(graph);
    for (size_t i = 0; i < n_parameters; i++)
        if (fnmatch(pattern, sw_value_name(sw_graph_parameter(graph, i)), 0) == 0)
            return SW_OK;
    return sw_fail(SW_ERR_SETTING, "--freeze '%s' matches no parameter; their names are like '%s' and '%s'",
                   pattern, sw_value_name(sw_graph_parameter(graph, 0)),
                   sw_value_name(sw_graph_parameter(graph, n_parameters / 2)));
}

sw_status cli_freeze(sw_graph *graph, const cli_flags *flags)
{
    for (size_t p = 0; p < flags->freeze.n; p++)
        SW_TRY(check_pattern(graph, flags->freeze.at[p]));
    bool trains = false;
    for (size_t i = 0; i < sw_graph_n_parameters(graph); i++) {
        sw_value *parameter = sw_graph_parameter(graph, i);
        if (matches_any(flags->freeze, sw_value_name(parameter)))
            sw_freeze(graph, parameter);
        else
            trains |= !flags->lora_rank || strstr(sw_value_name(parameter), ".lora_") ||
                      matches_any(flags->unfreeze, sw_value_name(parameter));
    }
    if (!trains)
        return sw_fail(SW_ERR_SETTING, "--freeze matches every %s, which leaves nothing to train",
                       flags->lora_rank ? "adapter" : "parameter");
    return sw_graph_status(graph);
}

static sw_status add_adapters(cli_job *job)
{
    const cli_flags *flags = &job->flags;
    bool has_alpha = !isnan(flags->lora_alpha);
    if (!flags->lora_rank && (has_alpha || flags->lora_targets))
        return sw_fail(SW_ERR_SETTING, "%s needs --lora-rank", has_alpha ? "--lora-alpha" : "--lora-targets");
    if (!flags->lora_rank && flags->unfreeze.n > 0)
        return sw_fail(SW_ERR_SETTING, "--unfreeze needs --lora-rank; without that, every parameter trains");
    if (flags->lora_alpha == 0)
        return sw_fail(SW_ERR_SETTING,
                       "--lora-alpha is 0, so the adapters would learn nothing; make it positive");
    const sw_lora_options options = {sizeof options,      flags->lora_rank, has_alpha ? flags->lora_alpha : 0,
                                     flags->lora_targets, job->model_name,  flags->unfreeze.at,
                                     flags->unfreeze.n};
    return flags->lora_rank ? sw_model_add_lora(job->model, &options) : SW_OK;
}

sw_status cli_job_open_model(cli_job *job)
{
    /* Without a context, the weights are not sent to ranks that would never load them. */
    sw_context *context = job->flags.command->id & (CLI_PLAN | CLI_DATA) ? NULL : job->context;
    sw_status status = sw_model_open(context, job->flags.model, &job->model);
    SW_TRY(context ? status : cli_job_agree(job, status));
    SW_TRY(cli_job_agree(job, add_adapters(job)));
    job->model_info.size = sizeof job->model_info;
    SW_TRY(sw_model_describe(job->model, &job->model_info));
    if (job->rank == 0 && job->model_info.has_adapter && job->flags.command->id == CLI_TRAIN)
        cli_say(job->flags.lora_rank ? "note: the adapter in '%s' is trained further"
                                     : "note: the adapter in '%s' is merged in and the whole model trains; "
                                       "--lora-rank would train the adapter alone",
                job->model_name);
    return SW_OK;
}

sw_save_options cli_save_options(const cli_job *job)
{
    return (sw_save_options){.size = sizeof(sw_save_options),
                             .dtype = (sw_dtype)job->flags.save_dtype,
                             .chat_template = job->flags.chat_template,
                             .has_conversations = cli_facts_has_conversations(job)};
}
