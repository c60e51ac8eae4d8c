#include "cli/train/earlier_run.h"

#include "cli/common/print.h"
#include "cli/job/marks.h"
#include "cli/report/history.h"

#include <inttypes.h>

/* A loss that is finite may yet come down again, so such a run goes back only to make a change. */
static sw_status pass_over_divergence(cli_job *job, cli_earlier_run *earlier)
{
    const sw_checkpoint_info *info = &job->checkpoint_info;
    cli_totals totals;
    cli_history_read(info, &totals, NULL);
    int64_t n_troubled =
        job->flags.accept_changes ? cli_health_n_troubled(&totals.health, info->step) : info->n_not_finite;
    if (n_troubled < CLI_TROUBLED_STEPS_OF_DIVERGENCE)
        return SW_OK;
    earlier->diverged_step = info->step;
    sw_checkpoint_destroy(job->checkpoint);
    job->checkpoint = NULL;
    job->checkpoint_info = (sw_checkpoint_info){0};
    SW_TRY(sw_saver_find(job->saver, totals.health.sound_step, &job->checkpoint));
    return job->checkpoint ? cli_job_describe_checkpoint(job) : SW_OK;
}

sw_status cli_earlier_run_extend(cli_job *job, cli_earlier_run *earlier)
{
    job->checkpoint = earlier->spare;
    earlier->spare = NULL;
    if (!job->checkpoint)
        return SW_OK;
    SW_TRY(cli_job_describe_checkpoint(job));
    SW_TRY(pass_over_divergence(job, earlier));
    if (job->checkpoint_info.step < earlier->n_finished)
        earlier->stale_step = job->checkpoint_info.step;
    return SW_OK;
}

static sw_status take_mark(cli_job *job, const char *name, int64_t *n_steps)
{
    cli_mark mark;
    sw_status status = cli_mark_read(job, name, &mark);
    job->marked_facts = mark.facts;
    *n_steps = mark.n_steps;
    return status;
}

sw_status cli_earlier_run_open(cli_job *job, cli_earlier_run *earlier)
{
    const cli_flags *flags = &job->flags;
    const sw_saver_options options = {.size = sizeof options,
                                      .lock_patience_s = job->lock_patience_s,
                                      .reached_step =
                                          job->is_restart ? INT64_MAX : cli_finished_step_here(job)};
    sw_status status = sw_saver_open(job->context, flags->out, &options, &job->saver,
                                     flags->resume ? &earlier->spare : NULL);
    if (status == SW_ERR_STATE)
        return sw_fail(status, "%s (--resume goes on from it)", sw_last_error());
    if (status == SW_ERR_MISMATCH && flags->resume)
        return sw_fail(status, "%s (launch takes their order from --hosts)", sw_last_error());
    if (status != SW_OK || !flags->resume)
        return status;
    SW_TRY(take_mark(job, CLI_FINISHED, &earlier->n_finished));
    if (job->marked_facts)
        return SW_OK;
    SW_TRY(cli_earlier_run_extend(job, earlier));
    return job->checkpoint || earlier->n_finished ? SW_OK : take_mark(job, CLI_STARTED, &(int64_t){0});
}

sw_status cli_earlier_run_check_length(const cli_job *job, const cli_earlier_run *earlier, int64_t n_steps)
{
    int64_t n_done = sw_max(job->checkpoint_info.step, earlier->n_finished);
    if (n_steps < n_done)
        return sw_fail(SW_ERR_STATE,
                       "the run in '%s' has reached step %" PRId64 ", so it cannot end at step %" PRId64
                       "; make it longer, or choose another --out",
                       job->flags.out, n_done, n_steps);
    if (earlier->n_finished == 0 || n_steps == earlier->n_finished)
        return SW_OK;
    if (earlier->stale_step && !job->flags.accept_changes)
        return sw_fail(SW_ERR_STATE,
                       "the run in '%s' ended at step %" PRId64
                       ", but its newest checkpoint is of step %" PRId64
                       "; to train its weights further, give it as --model, or go back to that step with "
                       "--accept-changes",
                       job->flags.out, earlier->n_finished, earlier->stale_step);
    if (!job->checkpoint)
        return sw_fail(
            SW_ERR_STATE,
            "the run in '%s' ended at step %" PRId64
            " and kept no checkpoint to go on from; to train its weights further, give it as --model",
            job->flags.out, earlier->n_finished);
    return SW_OK;
}
