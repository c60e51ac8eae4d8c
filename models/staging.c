#include "models/staging.h"

#include "base/error.h"
#include "base/numbers.h"
#include "formats/model/model_folder.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum { RUN_BYTES = 16 * 1024 };

/* ---- Listing ---- */

static sw_status add(sw_staging *staging, const char *name, sw_staged_file file)
{
    sw_path path;
    SW_TRY(sw_path_join(&path, staging->subfolder ? staging->subfolder : "", name));
    file.name = strdup(path.text);
    if (file.name && SW_PUSH(staging->files, file))
        return SW_OK;
    free(file.name);
    return sw_fail_memory("a list of files");
}

sw_status sw_staging_add_copy(sw_staging *staging, const char *name, const sw_file *source)
{
    return add(staging, name, (sw_staged_file){.source = source});
}

sw_status sw_staging_add_absence(sw_staging *staging, const char *name, const sw_file *dispensable)
{
    return add(staging, name, (sw_staged_file){.is_ruled_out = true, .source = dispensable});
}

static sw_status append_to_last(sw_staging *staging, sw_string_view text)
{
    return sw_bytes_append(&staging->files.at[staging->files.n - 1].text, text);
}

sw_status sw_staging_add_text(sw_staging *staging, const char *name, sw_string_view text)
{
    SW_TRY(add(staging, name, (sw_staged_file){0}));
    return append_to_last(staging, text);
}

sw_status sw_staging_add_json(sw_staging *staging, const char *name, const json_t *object)
{
    char *text = sw_json_dump(object, JSON_INDENT(2));
    sw_status status =
        text ? sw_staging_add_text(staging, name, sw_string_view_of(text)) : sw_fail_memory(name);
    free(text);
    return status == SW_OK ? append_to_last(staging, sw_string_view_of("\n")) : status;
}

static int64_t bytes_of(const sw_staged_file *file)
{
    return file->source ? file->source->bytes : (int64_t)file->text.n;
}

static sw_status read_run(const sw_staged_file *file, int64_t offset, int64_t bytes, char *run)
{
    if (file->source)
        return sw_file_read(file->source, offset, bytes, run);
    memcpy(run, file->text.at + offset, (size_t)bytes);
    return SW_OK;
}

double sw_staging_bytes(const sw_staging *staging)
{
    double bytes = 0;
    SW_EACH (file, staging->files)
        bytes += file->is_ruled_out ? 0 : (double)bytes_of(file);
    return bytes;
}

/* ---- What the folder already holds ---- */

static bool has_same_bytes(const sw_staged_file *staged, const char *path)
{
    sw_file found;
    if ((!staged->source && !staged->text.at) || sw_file_open(&found, path) != SW_OK)
        return false;
    bool is_same = found.bytes == bytes_of(staged);
    for (int64_t at = 0; is_same && at < found.bytes; at += RUN_BYTES) {
        char theirs[RUN_BYTES], ours[RUN_BYTES];
        int64_t n = sw_min(RUN_BYTES, found.bytes - at);
        is_same = sw_file_read(&found, at, n, theirs) == SW_OK && read_run(staged, at, n, ours) == SW_OK &&
                  memcmp(theirs, ours, (size_t)n) == 0;
    }
    sw_file_close(&found);
    return is_same;
}

/* A save dates its weights after all of its other files. Editing, copying or moving a file sets its time of
 * change, which no program can set back, so a mistake here can only keep a file that might have gone. */
static bool belongs_to_weights(const char *folder, const struct stat *file)
{
    sw_path path;
    struct stat weights;
    if (!S_ISREG(file->st_mode) || sw_path_join(&path, folder, SW_WEIGHTS_FILE) != SW_OK ||
        stat(path.text, &weights) != 0)
        return false;
    return file->st_ctim.tv_sec != weights.st_mtim.tv_sec ? file->st_ctim.tv_sec < weights.st_mtim.tv_sec
                                                          : file->st_ctim.tv_nsec <= weights.st_mtim.tv_nsec;
}

static bool is_foreign(const sw_staging *staging, const sw_staged_file *file)
{
    sw_path path;
    struct stat facts;
    return sw_path_join(&path, staging->folder, file->name) == SW_OK && lstat(path.text, &facts) == 0 &&
           (staging->was_vacant || !belongs_to_weights(staging->folder, &facts)) &&
           !has_same_bytes(file, path.text);
}

sw_status sw_staging_refuse_foreign(const sw_staging *staging)
{
    SW_EACH (file, staging->files)
        if (is_foreign(staging, file))
            return sw_fail(SW_ERR_STATE,
                           "the output folder '%s' already holds '%s', which %s; choose another or move that",
                           staging->folder, file->name,
                           file->is_ruled_out ? "would pass for the saved model's"
                                              : "the saved model's would overwrite");
    return SW_OK;
}

/* ---- Writing ---- */

/* Gives the path of a name in a folder, and makes the folder that this is in. */
static sw_status make_way(const char *folder, const char *name, sw_path *path, sw_path *parent)
{
    SW_TRY(sw_path_join(path, folder, name));
    SW_TRY(sw_path_split(path->text, parent, &(const char *){NULL}));
    return sw_make_folder(parent->text);
}

static sw_status write_draft(const char *folder, sw_staged_file *file)
{
    sw_path path, parent;
    SW_TRY(make_way(folder, file->name, &path, &parent));
    SW_TRY(sw_draft_open(&file->draft, parent.text, strrchr(path.text, '/') + 1));
    for (int64_t at = 0; at < bytes_of(file); at += RUN_BYTES) {
        char run[RUN_BYTES];
        int64_t n = sw_min(RUN_BYTES, bytes_of(file) - at);
        SW_TRY(read_run(file, at, n, run));
        SW_TRY(sw_draft_write(&file->draft, run, (size_t)n));
    }
    return sw_draft_sync(&file->draft);
}

sw_status sw_staging_write(sw_staging *staging)
{
    SW_EACH (file, staging->files)
        if (!file->is_ruled_out)
            SW_TRY(write_draft(staging->folder, file));
    return SW_OK;
}

/* `displaced` is empty until a first file needs it. */
static sw_status displace(const char *folder, const char *name, sw_path *displaced)
{
    for (int number = 1; !*displaced->text; number++) {
        char subfolder[32];
        snprintf(subfolder, sizeof subfolder, "displaced-%d", number);
        if (!sw_folder_holds(folder, subfolder))
            SW_TRY(sw_path_join(displaced, folder, subfolder));
    }
    sw_path from, to, parent;
    SW_TRY(sw_path_join(&from, folder, name));
    SW_TRY(make_way(displaced->text, name, &to, &parent));
    return rename(from.text, to.text) == 0 ? SW_OK : sw_fail_errno("move away", from.text);
}

sw_status sw_staging_publish(sw_staging *staging)
{
    SW_EACH (file, staging->files)
        if (is_foreign(staging, file))
            SW_TRY(displace(staging->folder, file->name, &staging->displaced));
    SW_EACH (file, staging->files)
        SW_TRY(file->is_ruled_out ? sw_folder_remove(staging->folder, file->name)
                                  : sw_draft_publish(&file->draft));
    return SW_OK;
}

void sw_staging_close(sw_staging *staging)
{
    while (staging->files.n > 0) {
        sw_staged_file *file = &staging->files.at[--staging->files.n];
        bool is_unpublished = file->draft.hidden_path;
        sw_draft_close(&file->draft);
        sw_path parent;
        for (char *slash; is_unpublished && (slash = strrchr(file->name, '/'));) {
            *slash = '\0';
            if (sw_path_join(&parent, staging->folder, file->name) == SW_OK)
                rmdir(parent.text);
        }
        free(file->name);
        free(file->text.at);
    }
    free(staging->files.at);
    *staging = (sw_staging){0};
}
