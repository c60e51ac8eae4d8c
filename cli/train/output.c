#include "cli/train/output.h"

#include "cli/common/print.h"
#include "cli/job/facts.h"
#include "cli/job/guard.h"
#include "cli/job/marks.h"
#include "cli/report/history.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { DEFAULT_KEEP = 3 };

static sw_saver_info describe_saver(const cli_job *job)
{
    sw_saver_info info = {.size = sizeof info};
    sw_saver_describe(job->saver, &info);
    return info;
}

/* ---- Before training ---- */

sw_status cli_output_prepare(cli_output *out, int64_t n_steps)
{
    cli_job *job = out->job;
    out->n_steps = n_steps;
    sw_save_options save = cli_save_options(job);
    save.replaces = job->checkpoint || (job->flags.resume && job->rank == 0 && cli_was_saving(job));
    SW_TRY(sw_model_prepare_output(job->model, job->flags.out, &save));
    out->model_bytes = sw_model_output_bytes(job->model); /* which only rank 0 knows */
    return sw_broadcast(job->context, &out->model_bytes, sizeof out->model_bytes);
}

static bool autosaves(const cli_flags *flags)
{
    return !cli_saves_regularly(flags) && !flags->no_autosave;
}

static int64_t n_to_keep(const cli_flags *flags)
{
    return flags->keep_checkpoints ? flags->keep_checkpoints : cli_saves_regularly(flags) ? DEFAULT_KEEP : 1;
}

static sw_status set_saver_options(cli_job *job)
{
    const cli_flags *flags = &job->flags;
    cli_facts facts = {0};
    sw_status status = cli_job_agree(job, cli_facts_gather(job, CLI_IN_CHECKPOINT, &facts));
    const sw_saver_options options = {.size = sizeof options,
                                      .keep = n_to_keep(flags),
                                      .interval_s = isnan(flags->save_minutes) ? 0 : 60 * flags->save_minutes,
                                      .omit_frozen = job->model_info.has_weights,
                                      .facts = facts.list.at,
                                      .n_facts = facts.list.n,
                                      .auto_interval = autosaves(flags),
                                      .spares_until =
                                          cli_keeps_checkpoints(flags) ? 0 : cli_facts_kept_until(job)};
    if (status == SW_OK)
        status = sw_saver_set_options(job->saver, &options);
    cli_facts_free(&facts);
    return status;
}

/* The clock may call for a checkpoint after any step. */
static int64_t count_saves(const cli_output *out)
{
    const cli_flags *flags = &out->job->flags;
    int64_t n_done = out->job->checkpoint_info.step, every = flags->save_every;
    bool saves_last = cli_keeps_checkpoints(flags);
    if (n_done == out->n_steps)
        return 0;
    if (flags->save_minutes > 0 || autosaves(flags))
        return out->n_steps - n_done - !saves_last;
    return (every ? (out->n_steps - 1) / every - n_done / every : 0) + saves_last;
}

/* The library's check for room gives way to ours, which knows how many checkpoints there will be. */
static sw_status check_folder(cli_output *out)
{
    cli_job *job = out->job;
    sw_status status = sw_saver_check(job->saver, job->trainer);
    sw_saver_info info = describe_saver(job);
    out->checkpoint_bytes = info.checkpoint_bytes;
    if (status == SW_OK || (status == SW_ERR_IO && info.checkpoint_bytes > 0))
        return cli_room_check(job, &(cli_room_need){out->model_bytes, info.checkpoint_bytes, count_saves(out),
                                                    n_to_keep(&job->flags), info.n_found});
    return status;
}

/* ---- Checkpoints ---- */

void cli_output_watch(cli_output *out)
{
    const cli_job *job = out->job;
    sw_saver_set_sound_step(job->saver, out->totals->health.sound_step);
    if (job->rank != 0 || !autosaves(&job->flags))
        return;
    sw_saver_info info = describe_saver(job);
    if (info.newest_step > out->announced_step)
        cli_say("step %" PRId64 " has a checkpoint; the next follows in %s", info.newest_step,
                cli_duration(info.interval_s).text);
    out->announced_step = info.newest_step;
}

static sw_status start_checkpoint(const cli_output *out)
{
    cli_job *job = out->job;
    char *history = job->rank == 0 ? cli_history_write(job, out->totals, out->report) : NULL;
    sw_status status = sw_saver_save(job->saver, job->trainer, history, history ? strlen(history) : 0);
    free(history);
    return status;
}

static sw_status save_and_wait(const cli_output *out)
{
    SW_TRY(start_checkpoint(out));
    return sw_saver_wait(out->job->saver);
}

static sw_status take_checkpoint(const cli_output *out)
{
    return describe_saver(out->job).newest_step == sw_trainer_n_steps(out->job->trainer) ? SW_OK
                                                                                         : save_and_wait(out);
}

static sw_status retry_checkpoint(cli_output *out, sw_status status)
{
    while (cli_room_await(out->job, &out->shortage, out->checkpoint_bytes, &status))
        status = take_checkpoint(out);
    return status;
}

/* A save that fails in the background shows at the next, which then takes its place. */
sw_status cli_output_save(cli_output *out)
{
    const cli_job *job = out->job;
    sw_error failure = {0};
    sw_error_keep(&failure, start_checkpoint(out));
    int64_t free_bytes = 0;
    if (failure.status == SW_ERR_IO && autosaves(&job->flags))
        SW_TRY(cli_room_measure(job, &free_bytes));
    if (failure.status == SW_OK || free_bytes <= out->model_bytes || free_bytes >= out->checkpoint_bytes)
        return retry_checkpoint(out, sw_error_raise(&failure));
    if (job->rank == 0 && !out->has_missed_autosave)
        cli_say(
            "warning: %s; the model still fits, so training goes on, and checkpoints will once there is room",
            failure.message);
    out->has_missed_autosave = true;
    return SW_OK;
}

/* Lets a save in flight end. If its disk failed it, nothing depends on it any more. */
static sw_status settle(const cli_output *out)
{
    sw_status status = sw_saver_wait(out->job->saver);
    return status == SW_ERR_IO ? SW_OK : status;
}

sw_status cli_output_save_now(cli_output *out)
{
    SW_TRY(settle(out));
    SW_TRY(retry_checkpoint(out, take_checkpoint(out)));
    bool is_sound = cli_health_n_troubled(&out->totals->health, out->totals->latest.number) == 0;
    if (out->job->rank == 0 && is_sound) /* the next job takes the facts from the checkpoint */
        cli_unmark(out->job, CLI_STARTED);
    return SW_OK;
}

sw_status cli_output_go_back(cli_output *out, int64_t step, int64_t *newest_step)
{
    SW_TRY(settle(out));
    SW_TRY(sw_saver_remove_after(out->job->saver, step));
    *newest_step = describe_saver(out->job).newest_step;
    return SW_OK;
}

/* An earlier job may have set aside a checkpoint of the same step. */
static sw_status rename_diverged(const char *path)
{
    char aside[PATH_MAX + 32];
    snprintf(aside, sizeof aside, "%s.diverged", path);
    for (int number = 2; faccessat(AT_FDCWD, aside, F_OK, AT_SYMLINK_NOFOLLOW) == 0; number++)
        snprintf(aside, sizeof aside, "%s.diverged-%d", path, number);
    if (rename(path, aside) == 0) {
        cli_say(
            "no step from '%s' went well, so it is now '%s'; rename it back if its weights are not the cause",
            path, aside);
        return SW_OK;
    }
    if (errno == ENOENT) /* it has made way for a newer one */
        return SW_OK;
    sw_status status = sw_fail(SW_ERR_IO, "no step from '%s' went well, but it cannot be renamed to '%s': %s",
                               path, aside, strerror(errno));
    cli_say("warning: %s; no checkpoint was removed", sw_last_error());
    return status;
}

sw_status cli_output_set_aside(cli_output *out)
{
    const cli_job *job = out->job;
    SW_TRY(settle(out));
    return sw_agree(job->context, job->rank == 0 ? rename_diverged(job->checkpoint_info.path) : SW_OK);
}

/* ---- Beginning ---- */

/* Saves the job's checkpoint again if it records other flags, which a kill would otherwise bring back. */
static sw_status record_changes(cli_output *out)
{
    const cli_job *job = out->job;
    cli_facts facts = {0};
    bool has_changes =
        cli_facts_gather(job, CLI_IN_CHECKPOINT, &facts) == SW_OK &&
        sw_checkpoint_compare_facts(job->checkpoint, facts.list.at, facts.list.n, NULL) != SW_OK;
    cli_facts_free(&facts);
    SW_TRY(sw_broadcast(job->context, &has_changes, sizeof has_changes));
    if (!has_changes)
        return SW_OK;
    sw_status status;
    do
        status = save_and_wait(out);
    while (cli_room_await(job, &out->shortage, out->checkpoint_bytes, &status));
    return status;
}

sw_status cli_output_begin(cli_output *out, const cli_earlier_run *earlier)
{
    cli_job *job = out->job;
    SW_TRY(set_saver_options(job));
    SW_TRY(check_folder(out));
    SW_TRY(sw_agree(job->context, job->rank == 0 ? cli_mark_start(job, out->n_steps) : SW_OK));
    if (job->rank == 0 && earlier->diverged_step)
        cli_say("the run had diverged by its checkpoint of step %" PRId64 ", so it goes back to before that",
                earlier->diverged_step);
    else if (job->rank == 0 && earlier->stale_step)
        cli_say("accepted: the run ended at step %" PRId64 ", and goes back to step %" PRId64,
                earlier->n_finished, earlier->stale_step);
    if (earlier->diverged_step)
        SW_TRY(sw_saver_remove_after(job->saver, job->checkpoint_info.step));
    out->announced_step = describe_saver(job).newest_step;
    cli_output_watch(out);
    if (job->checkpoint && job->checkpoint_info.step < out->n_steps)
        SW_TRY(record_changes(out));
    if (job->rank == 0)
        cli_unmark(job, CLI_FINISHED);
    return SW_OK;
}

/* ---- The model ---- */

static sw_status save_model(cli_output *out)
{
    cli_job *job = out->job;
    const sw_save_options save = cli_save_options(job);
    if (job->rank == 0)
        cli_mark_saving(job);
    sw_status status;
    do
        status = sw_model_save(job->model, job->trainer, job->flags.out, &save);
    while (cli_room_await(job, &out->shortage, out->model_bytes, &status));
    cli_tell_displaced(job);
    SW_TRY(status);
    SW_TRY(sw_agree(job->context, job->rank == 0 ? cli_mark_finish(job, out->n_steps) : SW_OK));
    out->has_saved_model = true;
    if (job->rank == 0)
        cli_say("saved the model in '%s'", job->flags.out);
    return SW_OK;
}

static sw_status remove_temporary_checkpoints(cli_output *out)
{
    int64_t sound_step = out->totals->health.sound_step, newest_step;
    int64_t last_to_stay = sw_max(cli_facts_kept_until(out->job), sound_step < out->n_steps ? sound_step : 0);
    SW_TRY(cli_output_go_back(out, last_to_stay, &newest_step));
    if (out->job->rank == 0 && sound_step < out->n_steps && newest_step > 0)
        cli_say("the checkpoint of step %" PRId64
                " stays, as it is from before the trouble; 'shardweave export' "
                "makes a model of it",
                newest_step);
    return SW_OK;
}

/* The last checkpoint comes first, so that a kill during the model's save loses no step. But the model is
 * what the run was for, so it never has to wait for room because of that checkpoint. */
sw_status cli_output_finish(cli_output *out)
{
    bool keeps = cli_keeps_checkpoints(&out->job->flags);
    int64_t free_bytes;
    SW_TRY(settle(out));
    SW_TRY(cli_room_measure(out->job, &free_bytes));
    if (keeps && free_bytes >= cli_room_for(out->model_bytes) + cli_room_for(out->checkpoint_bytes))
        take_checkpoint(out); /* if it fails, it is tried again below */
    SW_TRY(save_model(out));
    return keeps ? retry_checkpoint(out, take_checkpoint(out)) : remove_temporary_checkpoints(out);
}
