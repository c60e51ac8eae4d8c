/* shardweave eval, and the pass over a dataset that train's validation shares with it. */
#include "base/clock.h"
#include "cli/common/print.h"
#include "cli/job/job.h"

#include <inttypes.h>
#include <math.h>

sw_status cli_evaluate_batch(cli_job *job, sw_dataset *dataset, int64_t step, sw_step_result *result)
{
    int64_t n_samples = cli_batch_read(job, dataset, step);
    return sw_trainer_evaluate(job->trainer, n_samples, (const void *[]){job->batch.ids, job->batch.targets},
                               result);
}

sw_status cli_evaluate(cli_job *job, sw_dataset *dataset, cli_evaluation *sum)
{
    sw_dataset_info info = {.size = sizeof info};
    SW_TRY(sw_dataset_describe(dataset, &info));
    int64_t n_steps = info.steps_per_epoch;
    bool validating = dataset == job->val_dataset;
    double start_s = sw_now_s(), nats = 0;
    *sum = (cli_evaluation){0};
    for (int64_t step = 1; step <= n_steps; step++) {
        sw_step_result result = {.size = sizeof result};
        SW_TRY(cli_evaluate_batch(job, dataset, step, &result));
        if (result.n_targets > 0) /* or else its loss is NaN */
            nats += result.loss * (double)result.n_targets;
        sum->n_targets += result.n_targets;
        sum->n_positions += cli_batch_count_positions(job, dataset, step);
        sum->loss = nats / (double)sum->n_targets;
        sum->seconds = sw_now_s() - start_s;
        if (!isfinite(nats)) /* no later batch could mend that */
            break;

        /* A validation's bar never ends, but gives way to the training's. */
        if (job->rank == 0 && !(validating && step == n_steps))
            cli_progress((double)step / (double)n_steps,
                         "%s %" PRId64 "/%" PRId64 "  loss %.4f  %s tokens/s  %.0f MiB  %s left",
                         validating ? "validating" : "batch", step, n_steps, sum->loss,
                         cli_quantity((double)sum->n_positions / sum->seconds).text, result.peak_rss_mib,
                         cli_duration(sum->seconds / (double)step * (double)(n_steps - step)).text);
    }
    return SW_OK;
}

sw_status cli_eval(cli_job *job)
{
    cli_evaluation sum = {0};
    SW_TRY(cli_job_declare(job));
    SW_TRY(cli_job_take_data(job, false));
    SW_TRY(cli_job_create_trainer(job));
    SW_TRY(cli_job_explain(job, cli_evaluate(job, job->dataset, &sum)));
    if (!isfinite(sum.loss))
        return sw_fail(
            SW_ERR_NUMERIC,
            "the loss of '%s' is not finite; its weights are damaged, or come from a run that diverged",
            job->model_name);

    if (job->rank == 0 && job->flags.json)
        printf("{\"loss\": %s, \"perplexity\": %s, \"tokens\": %" PRId64 "}\n", cli_json_real(sum.loss).text,
               cli_json_real(exp(sum.loss)).text, sum.n_targets);
    else if (job->rank == 0)
        printf("loss %.6f  perplexity %.6g  tokens %" PRId64 "\n", sum.loss, exp(sum.loss), sum.n_targets);
    return SW_OK;
}
