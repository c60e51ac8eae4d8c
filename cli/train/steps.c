/* The training loop. */
#include "cli/train/training.h"

#include "cli/common/print.h"
#include "cli/job/resumption.h"

#include <inttypes.h>
#include <math.h>

double cli_lr_at(const cli_training *run, int group, int64_t step)
{
    const cli_flags *flags = &run->job->flags;
    return run->peak_lrs[group] *
           sw_schedule_factor((sw_schedule)flags->schedule, step, flags->warmup, run->n_steps);
}

sw_status cli_set_rates(const cli_training *run, int64_t step)
{
    for (int group = 0; group < CLI_N_GROUPS; group++)
        SW_TRY(sw_trainer_set_lr(run->job->trainer, group, cli_lr_at(run, group, step)));
    return SW_OK;
}

static bool validates_after(const cli_training *run, int64_t step)
{
    return run->job->val_dataset && (step % run->val_every == 0 || step == run->n_steps);
}

static double time_left_s(const cli_training *run, int64_t step)
{
    int64_t n_validations = (run->n_steps - 1) / run->val_every - step / run->val_every + 1;
    double left_s = run->recent_step_s * (double)(run->n_steps - step) + run->val_s * (double)n_validations;
    return step < run->n_steps ? left_s : 0;
}

static void report_step(cli_training *run)
{
    const cli_step *step = &run->totals.latest;
    const sw_step_result *result = &step->result;
    run->recent_step_s += (step->train_s - run->recent_step_s) / fmin((double)run->n_taken, 20);
    if (result->skipped && run->totals.n_skipped == 1)
        cli_say("warning: step %" PRId64 " was skipped, as its gradient is not finite", step->number);
    if (step->is_validated)
        cli_say("step %" PRId64 "  val_loss %.4f  perplexity %.4g", step->number, step->val_loss,
                exp(step->val_loss));

    if (step->n_shares == 0)
        cli_drift_watch(&run->drift, run->job->context, result);
    cli_metrics_write(&run->metrics, step);
    cli_resumption_note_step(run->job, step->number);
    if (run->report)
        cli_report_add(run->report, step);
    cli_progress((double)step->number / (double)run->n_steps,
                 "step %" PRId64 "/%" PRId64
                 "  loss %.4f  %s tokens/s  %.0f MiB  %s left  norm %.3g  lr %.2e",
                 step->number, run->n_steps, result->loss,
                 cli_quantity((double)step->n_positions / step->train_s).text, result->peak_rss_mib,
                 cli_duration(time_left_s(run, step->number)).text, result->grad_norm, step->lr);
}

static sw_status submit_step(cli_training *run, int64_t step, sw_ticket *ticket)
{
    cli_job *job = run->job;
    int64_t n_samples = cli_batch_read(job, job->dataset, step + job->data_offset);
    SW_TRY(cli_set_rates(run, step));
    cli_share_log_note(&run->share_log, job->trainer, step);
    return sw_trainer_submit(job->trainer, n_samples, (const void *[]){job->batch.ids, job->batch.targets},
                             ticket);
}

/* The last one, or the one before if the last has a short batch. No step is submitted after that one has
 * ended, so waiting for its timeline delays nothing. */
static int64_t pictured_step(const cli_training *run)
{
    const sw_dataset *dataset = run->job->dataset;
    int64_t last = run->n_steps + run->job->data_offset;
    return run->n_steps - (sw_dataset_n_samples(dataset, last) < sw_dataset_n_samples(dataset, 1));
}

static void count_step(cli_training *run, const cli_step *step)
{
    cli_totals *totals = &run->totals;
    totals->latest = *step;
    totals->n_targets += step->result.n_targets;
    totals->n_positions += step->n_positions;
    totals->n_skipped += step->result.skipped;
    totals->train_s += step->train_s;
    cli_health_note_step(&totals->health, run->job, step);
    run->n_taken++;
    run->must_save |= step->result.should_save;
    run->must_stop |= step->result.should_stop;
    if (run->job->saver)
        cli_output_watch(&run->output);
}

static sw_status validate(cli_training *run, cli_step *step)
{
    cli_evaluation validation = {0};
    SW_TRY(cli_evaluate(run->job, run->job->val_dataset, &validation));
    step->is_validated = true;
    step->val_loss = validation.loss;
    run->val_s = validation.seconds;
    return SW_OK;
}

/* A step that has been made counts, even if its validation fails. */
static sw_status finish_step(cli_training *run, int64_t number, sw_ticket ticket)
{
    cli_job *job = run->job;
    cli_step step = {.number = number,
                     .lr = cli_lr_at(run, 0, number),
                     .n_ranks = job->n_ranks,
                     .result.size = sizeof step.result};
    SW_TRY(sw_trainer_wait(job->trainer, ticket, &step.result));
    step.n_positions = cli_batch_count_positions(job, job->dataset, number + job->data_offset);
    step.train_s = step.result.step_s - (run->totals.latest.is_validated ? run->val_s : 0);
    cli_share_log_finish(&run->share_log, &step);
    if (run->report && number == pictured_step(run))
        SW_TRY(cli_timeline_take(&run->report->timeline, job->trainer, ticket, number));
    sw_error failure = {0};
    if (validates_after(run, number))
        sw_error_keep(&failure, validate(run, &step));
    count_step(run, &step);
    if (job->rank == 0)
        report_step(run);
    return sw_error_raise(&failure);
}

static bool saves_after(const cli_training *run, int64_t step)
{
    int64_t every = run->job->flags.save_every;
    return run->must_save || run->must_stop || (every && step % every == 0);
}

static sw_status save(cli_training *run)
{
    run->must_save = false;
    cli_metrics_sync(&run->metrics);
    return cli_output_save(&run->output);
}

/* The next step is submitted before this one is awaited, so that its first unit is gathered while this one's
 * last is updated, unless a validation or a checkpoint must see the weights between the two. A request thus
 * takes effect one step after the one that tells of it. The job's last checkpoint is left to the caller. */
sw_status cli_run_steps(cli_training *run)
{
    sw_ticket next = 0;
    for (int64_t step = sw_trainer_n_steps(run->job->trainer) + 1; step <= run->n_steps; step++) {
        if (!next)
            SW_TRY(submit_step(run, step, &next));
        sw_ticket current = next;
        next = 0;
        sw_error unsubmitted = {0};
        if (step < run->n_steps && !validates_after(run, step) && !saves_after(run, step))
            sw_error_keep(&unsubmitted, submit_step(run, step + 1, &next));
        SW_TRY(finish_step(run, step, current));
        SW_TRY(sw_error_raise(&unsubmitted));
        if (next || step == run->n_steps || !saves_after(run, step))
            continue;
        if (run->must_stop)
            break;
        SW_TRY(save(run));
    }
    return SW_OK;
}
