#include "cli/job/guard.h"

#include "base/list.h"
#include "cli/common/print.h"

#include <stdlib.h>

typedef struct path_uses {
    SW_LIST(sw_path_use) list;
    bool lacks_memory;
} path_uses;

static void add(path_uses *uses, sw_path_role role, const char *name, const char *path)
{
    uses->lacks_memory |= !SW_PUSH(uses->list, (sw_path_use){role, name, path});
}

static void add_inputs(path_uses *uses, const char *name, cli_texts paths)
{
    for (size_t i = 0; i < paths.n; i++)
        add(uses, SW_PATH_INPUT, name, paths.at[i]);
}

static void add_setting(path_uses *uses, sw_path_role role, const char *name, const cli_job *job)
{
    add(uses, role, name, cli_job_setting(job, name));
}

sw_status cli_guard_outputs(const cli_job *job)
{
    const cli_flags *flags = &job->flags;
    cli_command_id command = flags->command->id;
    path_uses uses = {0};
    add(&uses, SW_PATH_MODEL, "--model", flags->model);
    add(&uses, SW_PATH_CHECKPOINT, "--checkpoint", flags->checkpoint);
    add(&uses, SW_PATH_INPUT, "--chat-template", flags->chat_template);
    add_inputs(&uses, "--data", flags->data);
    add_inputs(&uses, "--val-data", flags->val_data);
    add_inputs(&uses, "the text", flags->files);

    /* plan takes train's flags, but writes only to the cache. */
    char report[PATH_MAX];
    if (command != CLI_PLAN)
        add(&uses, command == CLI_TOKENIZE ? SW_PATH_TOKENS : SW_PATH_OUT, "--out", flags->out);
    add(&uses, SW_PATH_CACHE, "--cache", flags->cache);
    if (command == CLI_TRAIN) {
        cli_report_path(flags, report);
        add(&uses, SW_PATH_METRICS, "--metrics", flags->metrics);
        add(&uses, SW_PATH_REPORT, flags->report ? "--report" : "the report", report);
        add_setting(&uses, SW_PATH_TRACE, "SHARDWEAVE_TRACE", job);
    }
    if (command & (CLI_TRAIN | CLI_EVAL | CLI_GENERATE))
        add_setting(&uses, SW_PATH_GRAPH, "SHARDWEAVE_GRAPH", job);

    sw_status status = cli_job_agree(job, uses.lacks_memory ? sw_fail_memory("a list of files") : SW_OK);
    if (status == SW_OK)
        status = sw_check_outputs(job->context, uses.list.at, uses.list.n);
    free(uses.list.at);
    return status;
}

void cli_tell_displaced(const cli_job *job)
{
    const char *folder = sw_model_displaced_folder(job->model);
    if (folder)
        cli_say("warning: files that this job did not write were in the model's way; they are now in '%s'",
                folder);
}

bool cli_report_path(const cli_flags *flags, char path[PATH_MAX])
{
    const char *given = flags->report ? flags->report : flags->out ? flags->out : "";
    return snprintf(path, PATH_MAX, "%s%s", given, flags->report || !*given ? "" : "/report.html") < PATH_MAX;
}
