/* The pass over a dataset that eval and train's validation share. */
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
