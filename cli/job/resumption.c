#include "cli/job/resumption.h"

#include "cli/common/print.h"
#include "cli/common/signals.h"
#include "cli/common/supervised.h"
#include "cli/job/marks.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MARK ".launch"

/* ---- Other hosts than before ---- */

static bool is_for_all_ranks(const char *value)
{
    return strchr(value, '=') || (*value && !isalpha((unsigned char)*value));
}

sw_status cli_resumption_adapt(cli_job *job)
{
    const cli_briefing *briefing = cli_supervisor_briefing();
    if (!briefing)
        return SW_OK;
    job->lock_patience_s = briefing->lock_s;
    job->is_restart = briefing->has_begun;
    const char *const names[] = {"SHARDWEAVE_MESH", "SHARDWEAVE_SHARES", "SHARDWEAVE_SHARDS"};
    for (size_t i = 0; i < SW_COUNT(names) && briefing->lacks_hosts; i++)
        if (is_for_all_ranks(cli_setting(job->settings, names[i])))
            SW_TRY(sw_settings_set(job->settings, names[i], ""));
    return SW_OK;
}

void cli_resumption_note_folder(void)
{
    const cli_briefing *briefing = cli_supervisor_briefing();
    char folder[PATH_MAX];
    if (briefing && briefing->folder_hash != cli_hash_working_folder() && getcwd(folder, sizeof folder))
        cli_say("note: on rank 0's host, relative paths start from '%s'", folder);
}

static json_int_t read_mark(const cli_job *job)
{
    char text[32] = "";
    FILE *file = fopen(cli_path_in_out(&job->flags, MARK).text, "re");
    json_int_t id = file && fgets(text, sizeof text, file) ? strtoll(text, NULL, 10) : -1;
    if (file)
        fclose(file);
    return id;
}

/* Somebody may have tidied the mark away, so on the first host the checkpoint is proof enough. */
static bool holds_run(const cli_job *job, const cli_briefing *briefing)
{
    char checkpoint[48];
    snprintf(checkpoint, sizeof checkpoint, "checkpoints/step-%lld", briefing->saved_step);
    return read_mark(job) == briefing->id ||
           (briefing->saved_step > 0 && access(cli_path_in_out(&job->flags, checkpoint).text, F_OK) == 0);
}

sw_status cli_resumption_check_folder(const cli_job *job)
{
    const cli_briefing *briefing = cli_supervisor_briefing();
    if (!briefing || !briefing->has_begun || !job->flags.out)
        return SW_OK;
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    sw_status status = SW_OK;
    if (job->rank == 0 && !holds_run(job, briefing))
        status = sw_fail(SW_ERR_STATE, "'%s' on %s is not the folder in which the run was going on",
                         job->flags.out, host);
    return sw_agree(job->context, status);
}

void cli_resumption_mark_folder(const cli_job *job)
{
    const cli_briefing *briefing = cli_supervisor_briefing();
    if (!briefing || job->rank != 0 || !job->flags.out || read_mark(job) == briefing->id)
        return;
    unlink(cli_path_in_out(&job->flags, MARK).text);
    FILE *file = fopen(cli_path_in_out(&job->flags, MARK).text, "wxe");
    if (file) {
        fprintf(file, "%lld\n", briefing->id);
        fflush(file);
        fsync(fileno(file));
        fclose(file);
    }
}

void cli_resumption_unmark_folder(const cli_job *job)
{
    const cli_briefing *briefing = cli_supervisor_briefing();
    bool may_restart = job->has_stopped && (cli_resumption_regroups(job) || cli_has_caught_stop());
    if (briefing && job->rank == 0 && job->saver && !may_restart && read_mark(job) == briefing->id)
        unlink(cli_path_in_out(&job->flags, MARK).text);
}

/* ---- How far the job has come, and why it stops ---- */

void cli_resumption_note_step(const cli_job *job, int64_t step)
{
    if (!cli_supervisor_briefing() || job->rank != 0)
        return;
    sw_saver_info saver = {.size = sizeof saver};
    if (job->saver)
        sw_saver_describe(job->saver, &saver);
    cli_tell_supervisor(CLI_STEP, "%" PRId64 " %" PRId64, step, sw_max(saver.newest_step, 0));
}

cli_stop_cause cli_resumption_stop_cause(const cli_job *job)
{
    if (access(cli_path_in_out(&job->flags, CLI_STOP).text, F_OK) == 0)
        return CLI_BY_STOP_FILE;
    return cli_supervisor_order() && !cli_has_caught_stop() ? CLI_BY_ORDER : CLI_BY_SIGNAL;
}

bool cli_resumption_regroups(const cli_job *job)
{
    return job->has_stopped && cli_supervisor_order() == CLI_ORDER_REGROUP &&
           cli_resumption_stop_cause(job) == CLI_BY_ORDER;
}
