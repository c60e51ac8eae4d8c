/* shardweave train */
#include "cli/train/training.h"

#include "cli/common/print.h"
#include "cli/common/signals.h"
#include "cli/common/supervised.h"
#include "cli/job/optimizer.h"
#include "cli/job/resumption.h"
#include "cli/report/history.h"
#include "cli/report/restarts.h"
#include "cli/train/summing_up.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* ---- Setting up ---- */

static sw_status create_trainer(cli_training *run)
{
    cli_job *job = run->job;
    SW_TRY(cli_job_create_trainer(job));
    for (int group = 0; group < CLI_N_GROUPS; group++)
        run->peak_lrs[group] = sw_trainer_lr(job->trainer, group);
    return cli_resume_load(job); /* only now, as it sets the rates to where the schedule had taken them */
}

static sw_status count_steps(cli_training *run)
{
    const cli_flags *flags = &run->job->flags;
    int64_t epochs = flags->epochs ? flags->epochs : 1, steps_per_epoch = run->job->data_info.steps_per_epoch;
    if (epochs > INT64_MAX / 2 / steps_per_epoch)
        return sw_fail(SW_ERR_SETTING, "--epochs %" PRId64 " makes more steps than can be counted", epochs);
    run->n_steps = flags->steps ? flags->steps : epochs * steps_per_epoch - run->job->data_offset;
    run->val_every = flags->val_every ? flags->val_every : steps_per_epoch;
    return SW_OK;
}

/* Local, for rank 0. */
static void announce_rates(const cli_training *run)
{
    int64_t warmup = run->job->flags.warmup;
    cli_optimizer_announce(run->job);
    if (run->peak_lrs[0] == 0)
        cli_say("note: the rate is 0, so nothing will be learnt");
    if (warmup >= run->n_steps)
        cli_say("warning: --warmup is %" PRId64 " steps and the run has only %" PRId64
                ", so the rate rises no further than %.3g%% of its peak",
                warmup, run->n_steps, 100 * (double)(run->n_steps - 1) / (double)warmup);
}

/* Local, for rank 0. */
static sw_status open_records(cli_training *run)
{
    SW_TRY(cli_metrics_open(&run->metrics, &run->job->flags));
    SW_TRY(cli_report_create(run->job, &run->report));
    run->output.report = run->report;
    return SW_OK;
}

/* Local, for rank 0. */
static sw_status announce_checkpoint(cli_training *run)
{
    const sw_checkpoint_info *checkpoint = &run->job->checkpoint_info;
    cli_say("resuming after step %" PRId64 ", from '%s'", checkpoint->step, checkpoint->path);
    if (strcmp(checkpoint->layout, sw_trainer_layout(run->job->trainer)) != 0)
        cli_say("note: the layout has changed, so rounding will differ from here on; it was %s",
                checkpoint->layout);
    cli_resume_tell(run->job, &run->changes);
    return cli_metrics_resume(&run->metrics, checkpoint->step);
}

/* The rate of the checkpoint's last step. A group without parameters has not been loaded, and is at its peak.
 */
static double loaded_lr(const cli_training *run)
{
    double factor = 1;
    for (int group = 0; group < CLI_N_GROUPS; group++)
        factor = fmin(factor, sw_trainer_lr(run->job->trainer, group) / run->peak_lrs[group]);
    return factor * run->peak_lrs[0];
}

static sw_status take_up_history(cli_training *run)
{
    const cli_job *job = run->job;
    int64_t step = job->checkpoint_info.step;
    cli_history_read(&job->checkpoint_info, &run->totals, run->report);
    if (step < run->n_steps)
        SW_TRY(cli_resume_check_rate(job, loaded_lr(run), cli_lr_at(run, 0, step + 1)));
    return cli_set_rates(run, sw_max(step, 1));
}

/* Counts the steps, and finds out whether the job repeats an earlier run, goes on with it, or is another. */
static sw_status compare_with_earlier_run(cli_training *run)
{
    cli_job *job = run->job;
    cli_earlier_run *earlier = &run->earlier;
    cli_differences differences = {""};
    if (earlier->n_finished && job->marked_facts) {
        SW_TRY(cli_resume_compare_finished(job, &differences));
        SW_TRY(count_steps(run));
        if (run->n_steps > earlier->n_finished || (*differences.list && job->flags.accept_changes))
            SW_TRY(cli_earlier_run_extend(job, earlier));
    }
    SW_TRY(cli_resume_compare(job, &run->changes));
    SW_TRY(count_steps(run));
    if (earlier->n_finished && (run->n_steps <= earlier->n_finished || !job->checkpoint))
        SW_TRY(cli_resume_check_same(job, &differences, &run->changes));
    return cli_earlier_run_check_length(job, earlier, run->n_steps);
}

/* A resumed run needs its checkpoint's settings first. Another makes its folder only once its inputs are
 * found to be good. */
static sw_status open_inputs(cli_training *run)
{
    cli_job *job = run->job;
    const cli_flags *flags = &job->flags;
    if (flags->resume)
        SW_TRY(cli_earlier_run_open(job, &run->earlier));
    SW_TRY(cli_resume_settings(job));
    SW_TRY(cli_job_declare(job));
    SW_TRY(cli_job_take_data(job, !flags->no_shuffle));
    SW_TRY(compare_with_earlier_run(run));
    return flags->out && !flags->resume ? cli_earlier_run_open(job, &run->earlier) : SW_OK;
}

static sw_status set_up(cli_training *run)
{
    cli_job *job = run->job;
    SW_TRY(cli_job_agree(job, job->rank == 0 ? open_records(run) : SW_OK));
    SW_TRY(create_trainer(run));
    SW_TRY(cli_job_agree(job, job->rank == 0 ? cli_share_log_open(&run->share_log, job->trainer) : SW_OK));
    if (job->checkpoint)
        SW_TRY(take_up_history(run));
    if (run->report && cli_supervisor_briefing())
        cli_restarts_merge(run->report->restarts, cli_supervisor_briefing()->restarts);
    if (job->rank == 0)
        announce_rates(run);
    if (!job->flags.out) {
        if (job->rank == 0)
            cli_say("note: without --out, the trained model will not be saved");
        cli_catch_notice();
        return SW_OK;
    }
    SW_TRY(cli_output_begin(&run->output, &run->earlier));
    cli_catch_all_stops();
    if (job->rank == 0 && !cli_supervisor_briefing())
        cli_note_deaf_launcher();
    if (job->rank == 0 && !job->checkpoint && job->marked_facts)
        cli_say(
            "the run has no checkpoint to go on from, so it starts again; with --resume, flags that are left "
            "out have the values of its first start");
    return cli_job_agree(job, job->rank == 0 && job->checkpoint ? announce_checkpoint(run) : SW_OK);
}

/* ---- The whole run ---- */

/* The mark of release 0.1.0 has no facts. Loading its checkpoint, if there is one, compares the rest. */
static sw_status confirm_finished(cli_training *run)
{
    cli_job *job = run->job;
    if (job->checkpoint)
        SW_TRY(create_trainer(run));
    if (job->rank == 0 && !job->checkpoint && !job->marked_facts)
        cli_say("warning: '%s' does not record its model, data and flags, so it may be another run than this",
                job->flags.out);
    if (job->rank == 0)
        cli_sum_up_finished(job, run->n_steps);
    return SW_OK;
}

static sw_status train(cli_training *run)
{
    cli_job *job = run->job;
    SW_TRY(cli_resumption_check_folder(job));
    SW_TRY(open_inputs(run));
    if (run->earlier.n_finished == run->n_steps)
        return confirm_finished(run);
    if (job->flags.out) /* first, as the metrics may go there */
        SW_TRY(cli_output_prepare(&run->output, run->n_steps));
    SW_TRY(set_up(run));
    run->has_begun = true;
    cli_resumption_mark_folder(job);
    cli_resumption_note_step(job, run->totals.latest.number);
    SW_TRY(cli_end_run(run, cli_job_explain(job, cli_run_steps(run))));
    cli_resumption_note_step(job, run->totals.latest.number);
    SW_TRY(sw_trainer_summarise(job->trainer, &run->summary));
    bool sums_up = job->rank == 0 && !cli_resumption_regroups(job);
    if (sums_up && run->n_taken > 0)
        cli_sum_up_time(&run->summary, job->n_ranks);
    if (sums_up)
        cli_sum_up_run(job, &run->totals, &run->summary, run->n_steps);
    return sw_trainer_write_trace(job->trainer);
}

/* Also of a run that failed on the way, as that is when its curves are most wanted. */
static sw_status write_report(const cli_training *run, const sw_error *failure)
{
    if (!run->report || !run->has_begun || run->totals.latest.number == 0 ||
        cli_resumption_regroups(run->job))
        return SW_OK;
    SW_TRY(cli_report_write(run->report, &run->totals, &run->summary, failure));
    cli_say("the report is in '%s'", run->report->path);
    return SW_OK;
}

sw_status cli_train(cli_job *job)
{
    cli_training run = {
        .job = job, .totals.health = cli_health_of_new_run(), .summary.size = sizeof run.summary};
    run.output = (cli_output){.job = job, .totals = &run.totals};
    sw_error failure = {0}, unwritten = {0};
    sw_error_keep(&failure, train(&run));
    sw_error_keep(&unwritten, cli_metrics_close(&run.metrics));
    sw_error_keep(&unwritten, write_report(&run, &failure));
    cli_report_destroy(run.report);
    cli_share_log_close(&run.share_log);
    sw_checkpoint_destroy(run.earlier.spare);
    SW_TRY(sw_error_raise(&failure));
    return cli_job_agree(job, sw_error_raise(&unwritten));
}
