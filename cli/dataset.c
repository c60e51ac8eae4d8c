/* Opening --data and --val-data. */
#include "cli/job.h"

#include "cli/print.h"

#include <inttypes.h>

static void warn_of_truncation(const cli_job *job, const sw_dataset *dataset, const char *flag)
{
    sw_dataset_info info = {.size = sizeof info};
    if (job->rank == 0 && sw_dataset_describe(dataset, &info) == SW_OK && info.n_truncated > 0)
        cli_say("warning: %" PRId64 " of %" PRId64 " records in %s are too long and are truncated to %" PRId64
                " tokens; a larger --seq-len keeps more",
                info.n_truncated, info.n_examples, flag, job->seq_len);
}

sw_status cli_job_open_data(cli_job *job, bool shuffle)
{
    sw_dataset_options options = {
        .size = sizeof options,
        .files = job->flags.data.at,
        .n_files = job->flags.data.n,
        .vocabulary = job->model_info.vocabulary,
        .seq_len = job->seq_len,
        .batch = job->flags.batch,
        .shuffle = shuffle,
        .seed = (uint64_t)job->flags.seed,
        .model = job->flags.model,
        .cache = job->flags.cache,
        .progress = cli_show_tokenizing,
        .example_len = job->example_len,
        .format = job->flags.format,
        .fields = job->flags.fields,
        .chat_template = job->flags.chat_template,
        .today = job->today,
    };
    SW_TRY(sw_dataset_open(job->context, &options, &job->dataset));
    warn_of_truncation(job, job->dataset, "--data");
    job->data_info.size = sizeof job->data_info;
    SW_TRY(sw_dataset_describe(job->dataset, &job->data_info));
    if (job->flags.val_data.n == 0)
        return SW_OK;

    options.files = job->flags.val_data.at;
    options.n_files = job->flags.val_data.n;
    options.batch = sw_dataset_n_samples(job->dataset, 1); /* the trainer's */
    options.shuffle = false;
    sw_status status = sw_dataset_open(job->context, &options, &job->val_dataset);
    if (status == SW_OK)
        warn_of_truncation(job, job->val_dataset, "--val-data");
    return status == SW_OK ? SW_OK : sw_fail(status, "--val-data: %s", sw_last_error());
}
