#include "cli/output.h"

#include "cli/facts.h"
#include "cli/guard.h"
#include "cli/history.h"
#include "cli/print.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* It holds the run's number of steps. It is written after the weights and removed before new ones, so while
 * it is there they are that step's. */
#define MARK "FINISHED"

typedef struct path {
    char text[PATH_MAX + 32];
} path;

static path path_in(const cli_job *job, const char *name)
{
    path joined;
    snprintf(joined.text, sizeof joined.text, "%s/%s", job->flags.out, name);
    return joined;
}

/* 0 unless the folder has a finished run. */
static int64_t read_mark(const cli_job *job)
{
    char line[32] = "";
    FILE *file = fopen(path_in(job, MARK).text, "re");
    if (!file)
        return 0;
    bool is_whole = fgets(line, sizeof line, file) && strchr(line, '\n');
    fclose(file);
    return is_whole && access(path_in(job, "model.safetensors").text, F_OK) == 0 ? strtoll(line, NULL, 10)
                                                                                 : 0;
}

static sw_status write_mark(const cli_job *job, int64_t n_steps)
{
    path mark = path_in(job, MARK);
    FILE *file = fopen(mark.text, "we");
    if (!file || (fprintf(file, "%" PRId64 "\n", n_steps) < 0) | fclose(file))
        return sw_fail(SW_ERR_IO, "the model is saved, but '%s' cannot be written: %s", mark.text,
                       strerror(errno));
    cli_mark_saving(job, false);
    return SW_OK;
}

sw_status cli_output_open(cli_job *job)
{
    const cli_flags *flags = &job->flags;
    sw_status status =
        sw_saver_open(job->context, flags->out, NULL, &job->saver, flags->resume ? &job->checkpoint : NULL);
    if (status == SW_ERR_STATE)
        return sw_fail(status, "%s (--resume goes on from it)", sw_last_error());
    return status == SW_OK && job->checkpoint ? cli_job_describe_checkpoint(job) : status;
}

static sw_status set_saver_options(cli_job *job)
{
    const cli_flags *flags = &job->flags;
    cli_facts facts = {0};
    sw_status status =
        cli_job_agree(job, cli_facts_gather(job, CLI_FIXED | CLI_CHANGEABLE | CLI_FREE, &facts));
    const sw_saver_options options = {.size = sizeof options,
                                      .keep = flags->keep_checkpoints,
                                      .interval_s = isnan(flags->save_minutes) ? 0 : 60 * flags->save_minutes,
                                      .omit_frozen = job->model_info.has_weights,
                                      .facts = facts.list.at,
                                      .n_facts = facts.list.n};
    if (status == SW_OK)
        status = sw_saver_set_options(job->saver, &options);
    cli_facts_free(&facts);
    return status;
}

static sw_status check_length(const cli_job *job, int64_t n_steps, int64_t n_finished)
{
    int64_t n_done = job->checkpoint_info.step > n_finished ? job->checkpoint_info.step : n_finished;
    if (n_steps < n_done)
        return sw_fail(SW_ERR_STATE,
                       "the run in '%s' has reached step %" PRId64 ", so it cannot end at step %" PRId64
                       "; make it longer, or choose another --out",
                       job->flags.out, n_done, n_steps);
    if (n_finished > 0 && n_steps > n_finished && !job->checkpoint)
        return sw_fail(
            SW_ERR_STATE,
            "the run in '%s' ended at step %" PRId64
            " and kept no checkpoint to go on from; to train its weights further, give it as --model",
            job->flags.out, n_finished);
    return SW_OK;
}

sw_status cli_output_prepare(cli_job *job, int64_t n_steps, bool *is_finished)
{
    SW_TRY(set_saver_options(job));
    int64_t n_finished = job->rank == 0 && job->flags.resume ? read_mark(job) : 0;
    SW_TRY(sw_broadcast(job->context, &n_finished, sizeof n_finished));
    SW_TRY(check_length(job, n_steps, n_finished));
    *is_finished = n_finished == n_steps;
    sw_save_options save = cli_save_options(job);
    save.replaces = job->checkpoint || (job->flags.resume && cli_was_saving(job));
    return *is_finished ? SW_OK : sw_model_prepare_output(job->model, job->flags.out, &save);
}

sw_status cli_output_check(cli_job *job)
{
    sw_status status = sw_saver_check(job->saver, job->trainer);
    if (status != SW_ERR_IO || cli_saves_regularly(&job->flags) || job->flags.resume)
        return status;
    if (job->rank == 0)
        cli_say("warning: this run cannot be stopped and resumed: %s", sw_last_error());
    return SW_OK;
}

sw_status cli_output_save(cli_job *job, const cli_totals *totals, const cli_report *report)
{
    char *history = job->rank == 0 ? cli_history_write(job, totals, report) : NULL;
    sw_status status = sw_saver_save(job->saver, job->trainer, history, history ? strlen(history) : 0);
    free(history);
    return status;
}

sw_status cli_output_finish(cli_job *job, int64_t n_steps)
{
    const sw_save_options save = cli_save_options(job);
    if (job->rank == 0) {
        cli_mark_saving(job, true);
        unlink(path_in(job, MARK).text);
    }
    SW_TRY(sw_model_save(job->model, job->trainer, job->flags.out, &save));
    return sw_agree(job->context, job->rank == 0 ? write_mark(job, n_steps) : SW_OK);
}
