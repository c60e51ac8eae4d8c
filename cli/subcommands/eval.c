/* shardweave eval */
#include "cli/common/print.h"
#include "cli/job/job.h"

#include <inttypes.h>
#include <math.h>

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
