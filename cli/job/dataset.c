/* Opening --data and --val-data. */
#include "cli/job/job.h"

#include "cli/common/print.h"

#include <inttypes.h>
#include <string.h>

/* Says what the model will not see of a dataset. */
static void report_omissions(const cli_job *job, const sw_dataset *dataset, const char *flag)
{
    sw_dataset_info info = {.size = sizeof info};
    if (job->rank != 0 || sw_dataset_describe(dataset, &info) != SW_OK)
        return;
    bool is_named = dataset != job->dataset && strstr(job->data_info.unused_fields, info.unused_fields);
    if (*info.unused_fields && !is_named)
        cli_say("note: these fields in %s go unused: %s", flag, info.unused_fields);

    int64_t n_records = info.n_examples + info.n_dropped;
    const char *limit = job->flags.seq_len ? "--seq-len" : "the model's positions";
    if (info.n_truncated > 0)
        cli_say("warning: %" PRId64 " of %" PRId64
                " records in %s are too long for %s and are truncated to %" PRId64 " tokens",
                info.n_truncated, n_records, flag, limit, info.longest + 1);
    if (info.n_dropped > 0)
        cli_say("warning: %" PRId64 " of %" PRId64 " records in %s are dropped, as they have no target%s%s",
                info.n_dropped, n_records, flag, info.n_lost_targets ? " within " : "",
                info.n_lost_targets ? limit : "");
    if (info.n_lost_targets > 0)
        cli_say("warning: cutting loses %" PRId64 " of the %" PRId64 " targets in %s", info.n_lost_targets,
                info.n_lost_targets + info.n_targets, flag);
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
        .sending = cli_show_sending_data,
    };
    SW_TRY(sw_dataset_open(job->context, &options, &job->dataset));
    report_omissions(job, job->dataset, "--data");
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
        report_omissions(job, job->val_dataset, "--val-data");
    return status == SW_OK ? SW_OK : sw_fail(status, "--val-data: %s", sw_last_error());
}

void cli_show_tokenizing(void *user, int64_t done_bytes, int64_t total_bytes)
{
    (void)user;
    cli_progress((double)done_bytes / (double)total_bytes, "tokenizing  %s of %s bytes",
                 cli_quantity((double)done_bytes).text, cli_quantity((double)total_bytes).text);
}
