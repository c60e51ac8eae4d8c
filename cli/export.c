/* shardweave export */
#include "cli/facts.h"
#include "cli/history.h"
#include "cli/print.h"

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

sw_status cli_export(cli_job *job)
{
    const cli_flags *flags = &job->flags;
    const sw_checkpoint_info *info = &job->checkpoint_info;
    const sw_save_options save = {.size = sizeof save, .dtype = (sw_dtype)flags->save_dtype};
    static cli_origin origin; /* the job points into it */
    SW_TRY(cli_job_open_checkpoint(job));
    cli_history_read_origin(info, &origin);
    SW_TRY(open_model(job, &origin));
    SW_TRY(cli_facts_check_model(job));
    SW_TRY(sw_model_prepare_output(job->model, flags->out, &save));
    SW_TRY(sw_model_export(job->model, job->checkpoint, flags->out, &save));
    if (job->rank == 0 && flags->json)
        printf("{\"step\": %" PRId64 "}\n", info->step);
    else if (job->rank == 0)
        cli_say("saved the model of step %" PRId64 " in '%s'", info->step, flags->out);
    return SW_OK;
}
