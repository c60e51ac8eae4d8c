/* The ends of a run. It finishes and saves its model, or it is stopped or fails and saves a checkpoint, or it
 * diverges and goes back to a checkpoint from before the trouble. */
#include "cli/train/training.h"

#include "cli/common/print.h"

#include <inttypes.h>
#include <math.h>

/* Adds to the message of a failure. A job that has lost a rank since must end as such. */
static sw_status explain(const sw_error *failure, sw_status later, const char *addition)
{
    return sw_fail(later == SW_ERR_PEER_LOST ? later : failure->status, "%s; %s", failure->message, addition);
}

/* A checkpoint records the rates, which may have been set for a later step already. */
static sw_status save_checkpoint(cli_training *run)
{
    SW_TRY(cli_set_rates(run, sw_trainer_n_steps(run->job->trainer)));
    cli_metrics_sync(&run->metrics);
    return cli_output_save_now(&run->output);
}

static sw_status stop(cli_training *run)
{
    if (!run->job->saver)
        return sw_fail(SW_ERR_STATE,
                       "stopped on request after step %" PRId64 "; without --out, nothing was saved",
                       run->totals.latest.number);
    SW_TRY(save_checkpoint(run));
    run->job->has_stopped = true;
    return SW_OK;
}

static sw_status save_and_fail(cli_training *run, const sw_error *failure)
{
    if (!run->job->saver || run->n_taken == 0 || failure->status == SW_ERR_PEER_LOST)
        return sw_error_raise(failure);
    sw_status status = save_checkpoint(run);
    sw_saver_info saver = {.size = sizeof saver};
    sw_saver_describe(run->job->saver, &saver);
    char addition[128] = "no checkpoint could be saved";
    if (saver.newest_step > 0)
        snprintf(addition, sizeof addition, "step %" PRId64 " is saved, and --resume goes on from there",
                 saver.newest_step);
    return explain(failure, status, addition);
}

static bool has_learnt_nothing(const cli_training *run)
{
    return run->totals.n_skipped >= run->totals.latest.number;
}

static sw_status go_back_and_fail(cli_training *run, const sw_error *failure)
{
    if (!run->job->saver)
        return sw_error_raise(failure);
    /* If no step of this job went well, the checkpoint may be at fault, but so may the data or the machine.
     */
    int64_t sound_step = run->totals.health.sound_step, newest_step = 0;
    sw_status status =
        run->job->checkpoint_info.step > sound_step ? cli_output_set_aside(&run->output) : SW_OK;
    if (status == SW_OK)
        status = cli_output_go_back(&run->output, sound_step, &newest_step);
    char addition[160] = "no model was saved, and --resume with a lower --lr starts again";
    if (newest_step > 0)
        snprintf(
            addition, sizeof addition,
            "no model was saved, and --resume --accept-changes with a lower --lr goes on from step %" PRId64,
            newest_step);
    return explain(failure, status,
                   status == SW_OK && !has_learnt_nothing(run) ? addition : "no model was saved");
}

/* No step's loss comes from the last update, so the last batch is evaluated once more. */
static sw_status judge_model(cli_training *run)
{
    cli_job *job = run->job;
    const cli_step *last = &run->totals.latest;
    if (has_learnt_nothing(run))
        return sw_fail(
            SW_ERR_NUMERIC,
            "nothing was learnt, as no step had a finite gradient; check the model's weights and the data");
    sw_step_result result = {.size = sizeof result};
    SW_TRY(cli_job_explain(job,
                           cli_evaluate_batch(job, job->dataset, run->n_steps + job->data_offset, &result)));
    if (!isfinite(result.loss) || (last->is_validated && !isfinite(last->val_loss)))
        return sw_fail(SW_ERR_NUMERIC,
                       "the model's loss is not finite after the last step, so the run has diverged");
    /* Without --out the loss is the only result, as in a search for a rate, and it speaks for itself. */
    if (job->saver && cli_health_is_ruined(&run->totals.health, job, run->n_steps, result.loss))
        return sw_fail(SW_ERR_NUMERIC,
                       "the run has diverged: its loss rose from %.4g to %.4g, far worse than guessing",
                       run->totals.health.first_loss, result.loss);
    bool is_sound = cli_health_note_loss(&run->totals.health, job, run->n_steps, result.loss);
    if (job->rank == 0 && !is_sound)
        cli_say("warning: the model's loss ended at %.4g, worse than guessing and than its %.4g at the "
                "start; the rate may have been too high",
                result.loss, run->totals.health.first_loss);
    if (job->rank == 0)
        cli_health_judge_validation(&run->totals.health, last);
    return SW_OK;
}

static sw_status finish(cli_training *run)
{
    SW_TRY(judge_model(run));
    if (!run->job->saver)
        return SW_OK;
    cli_output_watch(&run->output);
    cli_metrics_sync(&run->metrics);
    /* Once the run is marked as finished, no later job would write the report that a kill cut off. This draft
     * lacks only the times, and a failure to write it shows with the whole one. */
    if (run->report && !run->job->flags.report)
        cli_report_write(run->report, &run->totals, &run->summary, &(sw_error){0});
    return cli_output_finish(&run->output);
}

sw_status cli_end_run(cli_training *run, sw_status status)
{
    bool has_all_steps = run->totals.latest.number == run->n_steps;
    if (status == SW_OK && !has_all_steps)
        return stop(run);

    /* If only the last validation has failed, the model is still worth saving. */
    sw_error failure = {0}, unfinished = {0};
    sw_error_keep(&failure, status);
    if (has_all_steps && status != SW_ERR_PEER_LOST)
        sw_error_keep(&unfinished, finish(run));
    const sw_error *cause = unfinished.status != SW_OK ? &unfinished : &failure;
    if (cause->status == SW_OK)
        return SW_OK;
    if (run->output.has_saved_model)
        return explain(cause, SW_OK, "the model is saved all the same");
    return cause->status == SW_ERR_NUMERIC ? go_back_and_fail(run, cause) : save_and_fail(run, cause);
}
