#include "formats/checkpoint/folder.h"

#include "base/error.h"
#include "base/numbers.h"
#include "base/text.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define PREFIX "step-"

sw_status sw_checkpoints_path(sw_path *path, const char *checkpoints, int64_t step)
{
    char name[32];
    snprintf(name, sizeof name, PREFIX "%" PRId64, step);
    return sw_path_join(path, checkpoints, name);
}

/* In the form of sw_draft_open()'s names. */
static sw_status hidden_path(sw_path *path, const char *checkpoints, int64_t step, uint64_t job, bool is_old)
{
    char name[64];
    snprintf(name, sizeof name, "." PREFIX "%" PRId64 ".%" PRIu64 "-%d.tmp", step, job, is_old);
    return sw_path_join(path, checkpoints, name);
}

sw_status sw_checkpoints_draft_path(sw_path *path, const char *checkpoints, int64_t step, uint64_t job)
{
    return hidden_path(path, checkpoints, step, job, false);
}

static int64_t step_named(const char *name)
{
    int64_t step;
    if (strncmp(name, PREFIX, strlen(PREFIX)) != 0)
        return SW_NO_STEP;
    name += strlen(PREFIX);
    return (name[0] != '0' || !name[1]) && sw_parse_count(name, &step) ? step : SW_NO_STEP;
}

sw_status sw_checkpoints_latest(const char *checkpoints, int64_t end, int64_t *step)
{
    *step = SW_NO_STEP;
    DIR *listing = opendir(checkpoints);
    if (!listing && errno == ENOENT && !sw_path_exists(checkpoints))
        return SW_OK;
    for (const struct dirent *entry; listing && (errno = 0, entry = readdir(listing));) {
        int64_t named = step_named(entry->d_name);
        *step = named < end ? sw_max(*step, named) : *step;
    }
    int reason = errno;
    if (listing)
        closedir(listing);
    return reason ? sw_fail(SW_ERR_IO, "cannot list the folder '%s': %s", checkpoints, strerror(reason))
                  : SW_OK;
}

/* ---- Removing ---- */

void sw_sweep_drafts(const char *folder)
{
    DIR *listing = opendir(folder);
    sw_path path;
    for (const struct dirent *entry; listing && (entry = readdir(listing));)
        if (fnmatch(".?*.+([0-9])-+([0-9]).tmp", entry->d_name, FNM_EXTMATCH) == 0 &&
            sw_path_join(&path, folder, entry->d_name) == SW_OK)
            sw_remove_tree(path.text);
    if (listing)
        closedir(listing);
}

/* It loses its name first, so that a kill leaves no half of a checkpoint under one. */
static sw_status discard(const char *checkpoints, int64_t step, uint64_t job)
{
    sw_path path, old;
    SW_TRY(sw_checkpoints_path(&path, checkpoints, step));
    SW_TRY(hidden_path(&old, checkpoints, step, job, true));
    if (rename(path.text, old.text) != 0)
        return sw_fail_errno("remove", path.text);
    sw_remove_tree(old.text);
    return SW_OK;
}

static int64_t step_before(const char *checkpoints, int64_t end)
{
    int64_t step;
    return sw_checkpoints_latest(checkpoints, end, &step) == SW_OK ? step : SW_NO_STEP;
}

static bool is_damaged(const sw_retention *retention, int64_t step)
{
    SW_EACH (each, retention->damaged)
        if (*each == step)
            return true;
    return false;
}

static bool is_replaceable(const sw_retention *retention, int64_t step)
{
    return step != SW_NO_STEP && (retention->spares_until == 0 || step > retention->spares_until);
}

int64_t sw_checkpoints_count(const char *checkpoints, const sw_retention *retention)
{
    int64_t n = 0;
    for (int64_t step = INT64_MAX; is_replaceable(retention, step = step_before(checkpoints, step));)
        n++;
    return n;
}

/* Returns the newest whole checkpoint up to the sound step or, if there is none, the oldest. */
static int64_t find_sound(const char *checkpoints, int64_t newest, const sw_retention *retention)
{
    int64_t sound = newest;
    for (int64_t step = newest;
         sound > retention->sound_step && (step = step_before(checkpoints, step)) != SW_NO_STEP;)
        sound = is_damaged(retention, step) ? sound : step;
    return sound;
}

void sw_checkpoints_prune(const char *checkpoints, int64_t step, const sw_retention *retention, uint64_t job)
{
    int64_t sound = find_sound(checkpoints, step, retention);
    int64_t n_kept = 1 + (sound != step && is_replaceable(retention, sound));
    while (is_replaceable(retention, step = step_before(checkpoints, step))) {
        if (step == sound)
            continue;
        if (n_kept < retention->keep && !is_damaged(retention, step))
            n_kept++;
        else
            discard(checkpoints, step, job);
    }
}

sw_status sw_checkpoints_remove_after(const char *checkpoints, int64_t step, uint64_t job)
{
    for (int64_t newest = INT64_MAX; (newest = step_before(checkpoints, newest)) > sw_max(step, SW_NO_STEP);)
        SW_TRY(discard(checkpoints, newest, job));
    rmdir(checkpoints);
    return SW_OK;
}

sw_status sw_checkpoints_publish(const char *checkpoints, int64_t step, uint64_t job)
{
    sw_path draft, path, parent;
    SW_TRY(sw_checkpoints_draft_path(&draft, checkpoints, step, job));
    SW_TRY(sw_checkpoints_path(&path, checkpoints, step));
    SW_TRY(sw_path_join(&parent, "", checkpoints));
    if (renameat2(AT_FDCWD, draft.text, AT_FDCWD, path.text, RENAME_EXCHANGE) != 0) {
        if (sw_path_exists(path.text)) /* on a file system that cannot exchange */
            discard(checkpoints, step, job);
        if (rename(draft.text, path.text) != 0)
            return sw_fail(SW_ERR_IO, "cannot make '%s': %s", path.text, strerror(errno));
    }
    SW_TRY(sw_sync_folder(checkpoints));
    SW_TRY(sw_sync_folder(dirname(parent.text)));
    sw_remove_tree(draft.text);
    return SW_OK;
}
