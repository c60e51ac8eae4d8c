/* shardweave train */
#include "cli/drift.h"
#include "cli/history.h"
#include "cli/job.h"
#include "cli/optimizer.h"
#include "cli/output.h"
#include "cli/print.h"
#include "cli/resume.h"
#include "cli/signals.h"
#include "cli/summing_up.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct training {
    cli_job *job;
    cli_metrics metrics; /* on rank 0 */
    cli_report *report;  /* on rank 0, if one is wanted */
    int64_t n_steps, val_every;
    double peak_lrs[CLI_N_GROUPS]; /* the first is the one that is reported */
    cli_changes changes;

    /* So far: */
    cli_totals totals; /* on rank 0, but for the latest step */
    int64_t n_taken;   /* steps, by this job */
    bool must_save, must_stop;
    cli_drift drift;
    double recent_step_s; /* a moving average */
    double val_s;         /* of the latest validation */
    sw_summary summary;   /* once it has ended */
} training;

/* ---- Setting up ---- */

static sw_status create_trainer(training *run)
{
    cli_job *job = run->job;
    SW_TRY(cli_job_create_trainer(job));
    for (int group = 0; group < CLI_N_GROUPS; group++)
        run->peak_lrs[group] = sw_trainer_lr(job->trainer, group);
    return cli_resume_load(job); /* only now, as it sets the rates to where the schedule had taken them */
}

static sw_status count_steps(training *run)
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
static void announce_rates(const training *run)
{
    int64_t warmup = run->job->flags.warmup;
    cli_optimizer_announce(run->job);
    if (warmup >= run->n_steps)
        cli_say("warning: --warmup is %" PRId64 " steps and the run has only %" PRId64
                ", so the rate rises no further than %.3g%% of its peak",
                warmup, run->n_steps, 100 * (double)(run->n_steps - 1) / (double)warmup);
}

/* Local, for rank 0. */
static sw_status open_records(training *run)
{
    SW_TRY(cli_metrics_open(&run->metrics, &run->job->flags));
    return cli_report_create(run->job, &run->report);
}

/* Local, for rank 0. */
static sw_status take_up_records(training *run)
{
    const sw_checkpoint_info *checkpoint = &run->job->checkpoint_info;
    cli_say("resuming after step %" PRId64 ", from '%s'", checkpoint->step, checkpoint->path);
    if (strcmp(checkpoint->layout, sw_trainer_layout(run->job->trainer)) != 0)
        cli_say("note: the layout has changed, so rounding will differ from here on; it was %s",
                checkpoint->layout);
    cli_resume_tell(run->job, &run->changes);
    cli_history_read(checkpoint, &run->totals, run->report);
    return cli_metrics_resume(&run->metrics, checkpoint->step);
}

/* ---- Stepping ---- */

static double lr_at(const training *run, int group, int64_t step)
{
    const cli_flags *flags = &run->job->flags;
    return run->peak_lrs[group] *
           sw_schedule_factor((sw_schedule)flags->schedule, step, flags->warmup, run->n_steps);
}

static bool validates_after(const training *run, int64_t step)
{
    return run->job->val_dataset && (step % run->val_every == 0 || step == run->n_steps);
}

static double time_left_s(const training *run, int64_t step)
{
    int64_t n_validations = (run->n_steps - 1) / run->val_every - step / run->val_every + 1;
    double left_s = run->recent_step_s * (double)(run->n_steps - step) + run->val_s * (double)n_validations;
    return step < run->n_steps ? left_s : 0;
}

static void report_step(training *run)
{
    const cli_step *step = &run->totals.latest;
    const sw_step_result *result = &step->result;
    run->totals.n_targets += result->n_targets;
    run->totals.n_positions += step->n_positions;
    run->totals.train_s += step->train_s;
    run->recent_step_s += (step->train_s - run->recent_step_s) / fmin((double)run->n_taken, 20);
    if (result->skipped && run->totals.n_skipped++ == 0)
        cli_say("warning: step %" PRId64 " was skipped, as its gradient is not finite", step->number);
    if (step->is_validated)
        cli_say("step %" PRId64 "  val_loss %.4f  perplexity %.4g", step->number, step->val_loss,
                exp(step->val_loss));

    cli_drift_watch(&run->drift, run->job->context, result);
    cli_metrics_write(&run->metrics, step);
    if (run->report)
        cli_report_add(run->report, step);
    cli_progress((double)step->number / (double)run->n_steps,
                 "step %" PRId64 "/%" PRId64
                 "  loss %.4f  %s tokens/s  %.0f MiB  %s left  norm %.3g  lr %.2e",
                 step->number, run->n_steps, result->loss,
                 cli_quantity((double)step->n_positions / step->train_s).text, result->peak_rss_mib,
                 cli_duration(time_left_s(run, step->number)).text, result->grad_norm, step->lr);
}

static sw_status submit_step(training *run, int64_t step, sw_ticket *ticket)
{
    cli_job *job = run->job;
    int64_t n_samples = cli_batch_read(job, job->dataset, step + job->data_offset);
    for (int group = 0; group < CLI_N_GROUPS; group++)
        SW_TRY(sw_trainer_set_lr(job->trainer, group, lr_at(run, group, step)));
    return sw_trainer_submit(job->trainer, n_samples, (const void *[]){job->batch.ids, job->batch.targets},
                             ticket);
}

/* The last one, or the one before if the last has a short batch. No step is submitted after that one has
 * ended, so waiting for its timeline delays nothing. */
static int64_t pictured_step(const training *run)
{
    const sw_dataset *dataset = run->job->dataset;
    int64_t last = run->n_steps + run->job->data_offset;
    return run->n_steps - (sw_dataset_n_samples(dataset, last) < sw_dataset_n_samples(dataset, 1));
}

static sw_status finish_step(training *run, int64_t number, sw_ticket ticket)
{
    cli_job *job = run->job;
    cli_step step = {.number = number, .lr = lr_at(run, 0, number), .result.size = sizeof step.result};
    SW_TRY(sw_trainer_wait(job->trainer, ticket, &step.result));
    step.n_positions = cli_batch_count_positions(job, job->dataset, number + job->data_offset);
    step.train_s = step.result.step_s - (run->totals.latest.is_validated ? run->val_s : 0);
    if (run->report && number == pictured_step(run))
        SW_TRY(cli_timeline_take(&run->report->timeline, job->trainer, ticket, number));
    if (validates_after(run, number)) {
        cli_evaluation validation = {0};
        SW_TRY(cli_evaluate(job, job->val_dataset, &validation));
        step.is_validated = true;
        step.val_loss = validation.loss;
        run->val_s = validation.seconds;
    }
    run->totals.latest = step;
    run->n_taken++;
    run->must_save |= step.result.should_save;
    run->must_stop |= step.result.should_stop;
    if (job->rank == 0)
        report_step(run);
    return SW_OK;
}

static bool saves_after(const training *run, int64_t step)
{
    int64_t every = run->job->flags.save_every;
    return run->must_save || run->must_stop || (every && step % every == 0);
}

static sw_status save(training *run)
{
    if (!run->job->saver)
        return sw_fail(SW_ERR_STATE,
                       "stopped on request after step %" PRId64 "; without --out, nothing was saved",
                       run->totals.latest.number);
    run->must_save = false;
    cli_metrics_sync(&run->metrics);
    return cli_output_save(run->job, &run->totals, run->report);
}

/* The next step is submitted before this one is awaited, so that its first unit is gathered while this one's
 * last is updated, unless a validation or a checkpoint must see the weights between the two. A request thus
 * takes effect one step after the one that tells of it. The last step's checkpoint is left to the caller. */
static sw_status run_steps(training *run)
{
    sw_ticket next = 0;
    for (int64_t step = sw_trainer_n_steps(run->job->trainer) + 1; step <= run->n_steps; step++) {
        if (!next)
            SW_TRY(submit_step(run, step, &next));
        sw_ticket current = next;
        next = 0;
        if (step < run->n_steps && !validates_after(run, step) && !saves_after(run, step))
            SW_TRY(submit_step(run, step + 1, &next));
        SW_TRY(finish_step(run, step, current));
        if (next || step == run->n_steps || !saves_after(run, step))
            continue;
        SW_TRY(save(run));
        if (run->must_stop)
            break;
    }
    return SW_OK;
}

static sw_status save_last_step(training *run)
{
    if (run->n_taken > 0 && cli_saves_regularly(&run->job->flags))
        SW_TRY(save(run));
    return sw_saver_wait(run->job->saver);
}

/* The model is what the run was for, so it is saved even if the last checkpoint cannot be. */
static sw_status save_result(training *run)
{
    cli_job *job = run->job;
    if (sw_trainer_n_steps(job->trainer) < run->n_steps) {
        SW_TRY(sw_saver_wait(job->saver));
        job->has_stopped = true;
        return SW_OK;
    }
    sw_error unsaved = {0};
    sw_error_keep(&unsaved, save_last_step(run));
    SW_TRY(cli_output_finish(job, run->n_steps));
    if (job->rank == 0)
        cli_say("saved the model in '%s'", job->flags.out);
    return sw_error_raise(&unsaved);
}

/* ---- The whole run ---- */

/* A resumed run needs its checkpoint's settings first. Another makes its folder only once its inputs are
 * found to be good. */
static sw_status open_inputs(training *run)
{
    cli_job *job = run->job;
    const cli_flags *flags = &job->flags;
    if (flags->resume)
        SW_TRY(cli_output_open(job));
    SW_TRY(cli_resume_settings(job));
    SW_TRY(cli_job_declare(job));
    SW_TRY(cli_job_take_data(job, !flags->no_shuffle));
    SW_TRY(cli_resume_compare(job, &run->changes));
    SW_TRY(count_steps(run));
    return flags->out && !flags->resume ? cli_output_open(job) : SW_OK;
}

static sw_status set_up(training *run, bool *is_finished)
{
    cli_job *job = run->job;
    const cli_flags *flags = &job->flags;
    SW_TRY(open_inputs(run));
    if (flags->out) /* first, as the metrics may go there */
        SW_TRY(cli_output_prepare(job, run->n_steps, is_finished));
    if (*is_finished) /* loading its checkpoint tells whether it is this run */
        return job->checkpoint ? create_trainer(run) : SW_OK;
    SW_TRY(cli_job_agree(job, job->rank == 0 ? open_records(run) : SW_OK));
    SW_TRY(create_trainer(run));
    if (job->rank == 0)
        announce_rates(run);
    if (!flags->out) {
        if (job->rank == 0)
            cli_say("note: without --out, the trained model will not be saved");
        cli_catch_notice();
        return SW_OK;
    }
    SW_TRY(cli_output_check(job));
    cli_catch_all_stops();
    if (job->rank == 0 && (flags->resume || cli_saves_regularly(flags)))
        cli_note_deaf_launcher();
    return cli_job_agree(job, job->rank == 0 && job->checkpoint ? take_up_records(run) : SW_OK);
}

static sw_status train(training *run)
{
    cli_job *job = run->job;
    bool is_finished = false;
    SW_TRY(set_up(run, &is_finished));
    if (is_finished && job->rank == 0)
        cli_sum_up_finished(job, run->n_steps);
    if (is_finished)
        return SW_OK;
    SW_TRY(cli_job_explain(job, run_steps(run)));
    if (job->flags.out)
        SW_TRY(save_result(run));
    SW_TRY(sw_trainer_summarise(job->trainer, &run->summary));
    if (job->rank == 0 && run->n_taken > 0)
        cli_sum_up_time(&run->summary, job->n_ranks);
    if (job->rank == 0)
        cli_sum_up_run(job, &run->totals, run->n_steps);
    return SW_OK;
}

/* Also of a run that failed on the way, as that is when its curves are most wanted. */
static sw_status write_report(const training *run, const sw_error *failure)
{
    if (!run->report || run->totals.latest.number == 0)
        return SW_OK;
    SW_TRY(cli_report_write(run->report, &run->totals, &run->summary, failure));
    cli_say("the report is in '%s'", run->report->path);
    return SW_OK;
}

sw_status cli_train(cli_job *job)
{
    training run = {.job = job, .summary.size = sizeof run.summary};
    sw_error failure = {0}, unwritten = {0};
    sw_error_keep(&failure, train(&run));
    sw_error_keep(&unwritten, cli_metrics_close(&run.metrics));
    sw_error_keep(&unwritten, write_report(&run, &failure));
    free(run.report);
    SW_TRY(sw_error_raise(&failure));
    return cli_job_agree(job, sw_error_raise(&unwritten));
}
