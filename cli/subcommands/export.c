/* shardweave export */
#include "cli/common/print.h"
#include "cli/job/facts.h"
#include "cli/job/guard.h"
#include "cli/report/history.h"

#include <inttypes.h>

static sw_status open_model(cli_job *job, const cli_origin *origin)
{
    cli_flags *flags = &job->flags;
    SW_TRY(cli_job_agree(job, cli_facts_recall(job)));
    if (flags->model)
        return cli_job_open_model(job);
    if (!*origin->folder)
        return sw_fail(SW_ERR_SETTING,
                       "'%s' does not say which model it is of; give --model DIR or, if the graph is a "
                       "program's own, let that call sw_checkpoint_load() and sw_trainer_save()",
                       job->checkpoint_info.path);
    flags->model = origin->folder;
    job->model_name = origin->name;
    sw_status status = cli_job_open_model(job);
    return status == SW_ERR_IO ? sw_fail(status, "%s; --model says where it is now", sw_last_error())
                               : status;
}

static sw_status open_checkpoint(cli_job *job)
{
    static cli_origin origin; /* the job points into it */
    SW_TRY(cli_job_open_checkpoint(job));
    cli_history_read_origin(&job->checkpoint_info, &origin);
    SW_TRY(open_model(job, &origin));
    return cli_facts_check_model(job);
}

static sw_status open_adapter(cli_job *job)
{
    if (job->flags.model)
        SW_TRY(cli_job_open_model(job));
    return job->model_info.has_adapter
               ? SW_OK
               : sw_fail(SW_ERR_SETTING,
                         "export needs --checkpoint, or a --model that has an adapter to merge");
}

sw_status cli_export(cli_job *job)
{
    const cli_flags *flags = &job->flags;
    SW_TRY(flags->checkpoint ? open_checkpoint(job) : open_adapter(job));
    const sw_save_options save = cli_save_options(job);
    SW_TRY(sw_model_prepare_output(job->model, flags->out, &save));
    SW_TRY(sw_model_export(job->model, job->checkpoint, flags->out, &save));
    cli_tell_displaced(job);
    int64_t step = job->checkpoint_info.step;
    if (job->rank == 0 && flags->json)
        printf("{\"step\": %" PRId64 "}\n", step);
    else if (job->rank == 0 && job->checkpoint)
        cli_say("saved the model of step %" PRId64 " in '%s'", step, flags->out);
    else if (job->rank == 0)
        cli_say("saved the model with its adapter merged in '%s'", flags->out);
    return SW_OK;
}
