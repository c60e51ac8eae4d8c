/* Finding a whole checkpoint and opening it. */
#include "formats/checkpoint/checkpoint.h"

#include "base/guest.h"
#include "base/random.h"
#include "base/text.h"
#include "formats/ranks.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* ---- Opening one ---- */

/* Returns a digest of a file's inode number and time of change, or 0. All hosts of a shared file system
 * report the same, and no copy has them. Opening the file makes NFS ask its server. */
static uint64_t identity_of(const char *folder, const char *name)
{
    sw_path path;
    struct stat facts;
    int descriptor =
        sw_path_join(&path, folder, name) == SW_OK ? open(path.text, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
    if (descriptor < 0)
        return 0;
    bool is_known = fstat(descriptor, &facts) == 0;
    close(descriptor);
    return is_known ? sw_random(sw_random(facts.st_ino, (uint64_t)facts.st_ctim.tv_sec),
                                (uint64_t)facts.st_ctim.tv_nsec)
                    : 0;
}

/* Collective. A copy of the checkpoint does not count: its damage would be blamed on rank 0's, and what is
 * checked in one would vouch for the other. Nothing is written, as the folder may be read-only. */
static sw_status find_out_who_sees(sw_context *context, sw_checkpoint *checkpoint)
{
    const char *folder = checkpoint->path.text;
    uint64_t own[] = {identity_of(folder, SW_MANIFEST_FILE), identity_of(folder, ".")};
    uint64_t rank_0s[] = {own[0], own[1]};
    SW_TRY(sw_ranks_broadcast(context, rank_0s, sizeof rank_0s));
    checkpoint->is_visible = sw_ranks_own(context) == 0 || (own[0] && memcmp(own, rank_0s, sizeof own) == 0);
    return SW_OK;
}

/* Collective. The ranks that see the checkpoint share the work. */
static sw_status check_parts(sw_context *context, const sw_checkpoint *checkpoint)
{
    int n_ranks = sw_ranks_count(context), own = sw_ranks_own(context), n_seeing = 0, index = 0;
    int64_t *sees = calloc((size_t)n_ranks, sizeof *sees);
    if (!sees)
        return sw_ranks_agree(context, sw_fail_memory("the list of ranks"));
    sees[own] = checkpoint->is_visible;
    sw_status status = sw_ranks_agree(context, SW_OK);
    if (status == SW_OK && context)
        status = sw_agree_max(context, sees, (size_t)n_ranks);
    for (int rank = 0; rank < n_ranks; rank++) {
        n_seeing += sees[rank] != 0;
        index += sees[rank] && rank < own;
    }
    free(sees);
    SW_TRY(status);
    if (checkpoint->is_visible)
        status = sw_checkpoint_check_blocks(
            checkpoint, sw_manifest_partition_blocks(&checkpoint->manifest, n_seeing, index));
    return sw_ranks_agree(context, status);
}

/* Collective. */
static sw_status read_caller_data(sw_context *context, sw_checkpoint *checkpoint)
{
    const sw_manifest *manifest = &checkpoint->manifest;
    sw_listed_file listed = sw_listed_file_of(manifest->caller);
    checkpoint->caller_bytes = listed.bytes;
    return manifest->caller ? sw_listed_file_read(context, manifest, checkpoint->path.text, listed,
                                                  &checkpoint->caller_data)
                            : SW_OK;
}

/* An option that was left to follow from the others is null, and is left out. */
static json_t *optimizer_text(const json_t *entry)
{
    char text[1024] = "";
    sw_append(text, sizeof text, "%s", sw_json_text(json_object_get(entry, "name")).at);
    char separator = ':';
    const char *key;
    json_t *value;
    json_object_foreach (json_object_get(entry, "options"), key, value) {
        if (json_is_null(value))
            continue;
        char *spelt = json_is_string(value) ? strdup(json_string_value(value)) : sw_json_dump(value, 0);
        if (!spelt)
            return NULL;
        sw_append(text, sizeof text, "%c%s=%s", separator, key, spelt);
        free(spelt);
        separator = ',';
    }
    return json_string_nocheck(text);
}

static sw_status describe_optimizers(sw_checkpoint *checkpoint)
{
    checkpoint->optimizer_texts = json_array();
    size_t index;
    json_t *entry;
    json_array_foreach (checkpoint->manifest.optimizers, index, entry)
        if (json_array_append_new(checkpoint->optimizer_texts, optimizer_text(entry)) != 0)
            return sw_fail_memory("a checkpoint's optimizers");
    return SW_OK;
}

static sw_status take_manifest(sw_checkpoint *checkpoint, int64_t step)
{
    if (step != SW_NO_STEP && checkpoint->manifest.step != step)
        return sw_fail(SW_ERR_FORMAT, "'%s' is misnamed: it holds step %lld", checkpoint->path.text,
                       (long long)checkpoint->manifest.step);
    const char *name;
    json_t *value;
    json_object_foreach (checkpoint->manifest.facts, name, value)
        if (!SW_PUSH(checkpoint->facts, (sw_fact){name, json_string_value(value)}))
            return sw_fail_memory("a checkpoint's facts");
    return describe_optimizers(checkpoint);
}

static sw_status fill_in(sw_context *context, const char *path, int64_t step, sw_checkpoint *checkpoint)
{
    if (!checkpoint)
        return sw_ranks_agree(context, sw_fail_memory("a checkpoint"));
    SW_TRY(sw_ranks_agree(context, step == SW_NO_STEP ? sw_path_join(&checkpoint->path, "", path)
                                                      : sw_checkpoints_path(&checkpoint->path, path, step)));
    SW_TRY(sw_manifest_read(context, &checkpoint->manifest, checkpoint->path.text));
    SW_TRY(sw_ranks_agree(context, take_manifest(checkpoint, step)));
    SW_TRY(read_caller_data(context, checkpoint));
    SW_TRY(find_out_who_sees(context, checkpoint));
    return check_parts(context, checkpoint);
}

/* Collective. `path` is a run's folder of checkpoints, or with SW_NO_STEP the checkpoint itself. */
static sw_status open_one(sw_context *context, const char *path, int64_t step, sw_checkpoint **checkpoint)
{
    *checkpoint = calloc(1, sizeof **checkpoint);
    sw_status status = fill_in(context, path, step, *checkpoint);
    if (status != SW_OK) {
        sw_checkpoint_destroy(*checkpoint);
        *checkpoint = NULL;
    }
    return status;
}

void sw_checkpoint_destroy(sw_checkpoint *checkpoint)
{
    if (!checkpoint)
        return;
    sw_checkpoint_close_parts(checkpoint);
    sw_manifest_close(&checkpoint->manifest);
    free(checkpoint->facts.at);
    json_decref(checkpoint->optimizer_texts);
    free(checkpoint->caller_data);
    free(checkpoint);
}

/* ---- Finding the newest ---- */

/* Collective. Rank 0's listing counts: another host's view of it may be out of date. */
static sw_status step_before(sw_context *context, const char *checkpoints, int64_t *step)
{
    SW_TRY(sw_ranks_agree(
        context, sw_ranks_own(context) == 0 ? sw_checkpoints_latest(checkpoints, *step, step) : SW_OK));
    return sw_ranks_broadcast(context, step, sizeof *step);
}

sw_status sw_checkpoint_find(sw_context *context, const char *checkpoints, int64_t end,
                             sw_checkpoint **checkpoint, sw_steps *damaged)
{
    char faults[SW_MESSAGE_BYTES] = "";
    *checkpoint = NULL;
    for (int64_t step = end; !*checkpoint;) {
        SW_TRY(step_before(context, checkpoints, &step));
        if (step == SW_NO_STEP && !*faults)
            return SW_OK;
        if (step == SW_NO_STEP)
            return sw_fail(SW_ERR_FORMAT, "no checkpoint in '%s' is whole, and nothing was removed: %s",
                           checkpoints, faults);
        sw_status status = open_one(context, checkpoints, step, checkpoint);
        if (status == SW_ERR_FORMAT || status == SW_ERR_IO) {
            sw_append(faults, sizeof faults, "%s%s", *faults ? "; " : "", sw_last_error());
            status = sw_ranks_agree(context, SW_PUSH(*damaged, step) ? SW_OK : sw_fail_memory("a list"));
        }
        SW_TRY(status);
    }
    if (*faults)
        sw_append((*checkpoint)->warning, sizeof(*checkpoint)->warning,
                  "step %lld is the newest whole checkpoint: %s", (long long)(*checkpoint)->manifest.step,
                  faults);
    return SW_OK;
}

/* What rank 0 finds at the path that it is given. */
typedef struct place {
    bool is_run;               /* the rest then concerns the checkpoint folder in it */
    bool is_checkpoint_folder; /* and not a checkpoint's own folder */
} place;

static sw_status path_of(sw_path *path, const char *given, place found)
{
    return found.is_run ? sw_path_join(path, given, SW_CHECKPOINTS_FOLDER) : sw_path_join(path, "", given);
}

static sw_status resolve(const char *given, place *found)
{
    struct stat facts;
    if (stat(given, &facts) != 0)
        return sw_fail(SW_ERR_IO, "cannot open the checkpoint '%s': %s", given, strerror(errno));
    sw_path path, manifest;
    SW_TRY(sw_path_join(&path, given, SW_CHECKPOINTS_FOLDER));
    found->is_run = sw_path_exists(path.text);
    SW_TRY(path_of(&path, given, *found));
    int64_t step;
    SW_TRY(sw_checkpoints_latest(path.text, INT64_MAX, &step));
    found->is_checkpoint_folder = step != SW_NO_STEP;
    SW_TRY(sw_path_join(&manifest, path.text, SW_MANIFEST_FILE));
    if (!found->is_checkpoint_folder && !sw_path_exists(manifest.text))
        return sw_fail(SW_ERR_IO, "'%s' holds no checkpoint: it has no " SW_MANIFEST_FILE " and no step-N",
                       path.text);
    return SW_OK;
}

sw_status sw_checkpoint_open(sw_context *context, const char *path, sw_checkpoint **checkpoint)
{
    SW_AS_GUEST;
    if (checkpoint)
        *checkpoint = NULL;
    if (!path || !checkpoint)
        return sw_ranks_agree(context, sw_fail(SW_ERR_ARGUMENT, "sw_checkpoint_open: an argument is NULL"));
    sw_path found;
    place kind = {0};
    SW_TRY(sw_ranks_agree(context, sw_ranks_own(context) == 0 ? resolve(path, &kind) : SW_OK));
    SW_TRY(sw_ranks_broadcast(context, &kind, sizeof kind));
    SW_TRY(sw_ranks_agree(context, path_of(&found, path, kind)));
    if (!kind.is_checkpoint_folder)
        return open_one(context, found.text, SW_NO_STEP, checkpoint);
    sw_steps damaged = {0};
    sw_status status = sw_checkpoint_find(context, found.text, INT64_MAX, checkpoint, &damaged);
    free(damaged.at);
    return status == SW_OK && !*checkpoint ? sw_fail(SW_ERR_IO, "'%s' holds no checkpoint", path) : status;
}
