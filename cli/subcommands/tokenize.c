/* shardweave tokenize */
#include "cli/common/print.h"
#include "cli/job/job.h"

#include <inttypes.h>

sw_status cli_tokenize(cli_job *job)
{
    const cli_flags *flags = &job->flags;
    const sw_tokenize_options options = {
        .size = sizeof options,
        .files = flags->files.at,
        .n_files = flags->files.n,
        .model = flags->model,
        .out = flags->out,
        .no_separator = flags->no_separator,
        .progress = cli_show_tokenizing,
        .format = flags->format,
        .fields = flags->fields,
    };
    sw_tokenize_result result = {.size = sizeof result};
    SW_TRY(sw_tokenize_files(job->context, &options, &result));
    if (job->rank == 0 && *result.unused_fields)
        cli_say("note: these fields go unused: %s", result.unused_fields);
    if (job->rank == 0 && flags->json)
        printf("{\"tokens\": %" PRId64 ", \"documents\": %" PRId64 "}\n", result.n_tokens,
               result.n_documents);
    else if (job->rank == 0)
        cli_say("wrote %" PRId64 " tokens of %" PRId64 " document%s to '%s'", result.n_tokens,
                result.n_documents, result.n_documents == 1 ? "" : "s", flags->out);
    return SW_OK;
}
