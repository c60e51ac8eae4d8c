/* sw_check_outputs() */
#include <shardweave/outputs.h>

#include "base/error.h"
#include "base/numbers.h"
#include "base/stream.h"
#include "base/text.h"
#include "formats/files/folder.h"
#include "formats/model/model_folder.h"
#include "formats/outputs/location.h"
#include "formats/outputs/signatures.h"
#include "formats/ranks.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define CHECKPOINTS "checkpoints"
#define MANIFEST "manifest.json"

/* It holds no pointers, as rank 0 sends it to the others. */
typedef struct output {
    sw_path_role role;
    bool is_special;  /* a file that is not a regular one, such as a pipe; it clashes with nothing */
    bool is_standard; /* it is appended to, so several outputs may share it */
    char label[SW_MESSAGE_BYTES / 2]; /* the name and the path, for messages */
    sw_path location;
} output;

static bool is_output(const sw_path_use *use)
{
    return use->role >= SW_PATH_OUT && use->path && *use->path;
}

static bool is_file(sw_path_role role)
{
    return role >= SW_PATH_TOKENS;
}

static void describe(const sw_path_use *use, output *out)
{
    struct stat facts;
    *out = (output){.role = use->role, .is_standard = sw_standard_stream(use->path) >= 0};
    out->is_special = is_file(use->role) && stat(use->path, &facts) == 0 && !S_ISREG(facts.st_mode);
    sw_append(out->label, sizeof out->label, "%s '%s'", use->name, use->path);
    sw_locate(use->path, &out->location);
}

static sw_status refuse(const output *out, const char *relation, const sw_path_use *other)
{
    return sw_fail(SW_ERR_SETTING, "%s %s %s '%s'; choose another place for one of them", out->label,
                   relation, other->name, other->path);
}

/* ---- The files of a model, and of a run ---- */

/* The names that a model's folder gives a meaning, whether or not it has them. NULL past the last. */
static const char *model_name(size_t index)
{
    static const char *const names[] = {SW_CONFIG_FILE,         SW_WEIGHTS_FILE, (SW_INDEX_FILE),
                                        SW_ADAPTER_CONFIG_FILE, SW_ADAPTER_FILE, "additional_chat_templates"};
    if (index < SW_COUNT(names))
        return names[index];
    return index - SW_COUNT(names) < SW_COUNT(sw_companions) ? sw_companions[index - SW_COUNT(names)] : NULL;
}

static bool is_at(const sw_path *location, const char *folder, const char *name)
{
    sw_path entry;
    sw_locate_in(folder, name, &entry);
    return sw_location_below(location, &entry);
}

static bool is_model_file(const sw_path *location, const char *folder)
{
    for (size_t i = 0; model_name(i); i++)
        if (is_at(location, folder, model_name(i)))
            return true;
    return false;
}

/* Whether a run writes or removes it, outside its checkpoints. */
static bool is_run_file(const sw_path *location, const char *folder)
{
    static const char *const names[] = {"adapter", "STARTED", "FINISHED", "STOP", ".lock", ".saving"};
    for (size_t i = 0; i < SW_COUNT(names); i++)
        if (is_at(location, folder, names[i]))
            return true;
    return is_model_file(location, folder);
}

/* ---- An output by itself. These rules also cover inputs that the caller does not know of. ---- */

static sw_status check_name(const output *out)
{
    const char *name = sw_location_name(&out->location);
    bool is_taken = fnmatch("*.safetensors", name, FNM_CASEFOLD) == 0;
    for (size_t i = 0; model_name(i); i++)
        is_taken |= strcmp(name, model_name(i)) == 0;
    return is_taken
               ? sw_fail(SW_ERR_SETTING, "%s would overwrite, or pass for, a model's %s; choose another name",
                         out->label, name)
               : SW_OK;
}

static sw_status check_ancestors(const output *out)
{
    sw_path folder = out->location;
    do {
        const char *name = sw_location_name(&folder);
        bool is_hub = fnmatch("?*s--?*", name, 0) == 0 && sw_folder_holds(folder.text, "snapshots");
        if (is_hub || (fnmatch("step-[0-9]*", name, 0) == 0 && sw_folder_holds(folder.text, MANIFEST)))
            return sw_fail(SW_ERR_SETTING, "%s lies in %s '%s'; choose another place", out->label,
                           is_hub ? "the Hugging Face cache's" : "the checkpoint", folder.text);
    } while (sw_location_ascend(&folder));
    return SW_OK;
}

/* A run removes its mark and its lock. The mark is only ever written beside a config. */
static sw_status check_run_folder(const sw_path_use *use)
{
    sw_path lock;
    int64_t lock_bytes = 0;
    char start[sizeof "process "] = "";
    sw_file file;
    SW_TRY(sw_path_join(&lock, use->path, ".lock"));
    if (sw_path_exists(lock.text) && sw_file_open(&file, lock.text) == SW_OK) {
        if (sw_file_read(&file, 0, sw_min(file.bytes, sizeof start - 1), start) == SW_OK)
            lock_bytes = file.bytes;
        sw_file_close(&file);
    }
    bool has_mark = sw_folder_holds(use->path, "FINISHED") && !sw_folder_holds(use->path, SW_CONFIG_FILE) &&
                    !sw_folder_holds(use->path, CHECKPOINTS);
    if (has_mark || (lock_bytes > 0 && strcmp(start, "process ") != 0))
        return sw_fail(SW_ERR_IO,
                       "%s '%s' already holds '%s', which is no run's; choose another or move that",
                       use->name, use->path, has_mark ? "FINISHED" : ".lock");
    return SW_OK;
}

static sw_status check_alone(const output *out, const sw_path_use *use)
{
    if (!out->is_special && !out->is_standard) {
        SW_TRY(check_ancestors(out));
        SW_TRY(is_file(out->role) ? check_name(out) : SW_OK);
    }
    if (is_file(out->role))
        return sw_check_replaceable(use);
    return out->role == SW_PATH_OUT ? check_run_folder(use) : SW_OK;
}

/* ---- Against another output ---- */

static sw_status check_output(const output *out, const sw_path_use *use)
{
    output other;
    describe(use, &other);
    if (other.is_special || (out->is_standard && other.is_standard))
        return SW_OK;
    if (is_file(out->role) && sw_location_below(&other.location, &out->location))
        return refuse(out, "would overwrite", use);
    bool is_in_run = other.role == SW_PATH_OUT && (is_run_file(&out->location, use->path) ||
                                                   is_at(&out->location, use->path, CHECKPOINTS));
    return is_in_run ? refuse(out, "is among the files of", use) : SW_OK;
}

/* ---- Against an input ---- */

/* What is written in a folder of data would be learnt by the next run, unless it is hidden. */
static bool is_in_data(const output *out, const sw_path *folder)
{
    const char *rest = sw_location_below(&out->location, folder);
    return rest && !strstr(rest, "/.");
}

/* The folder's links may lead out of it, to files or to other folders. */
static sw_status check_listed(const output *out, const sw_path_use *use, const sw_file_list *files)
{
    sw_path previous = {""}, folder, location;
    SW_EACH (path, *files) {
        if (sw_is_same_file(*path, out->location.text))
            return refuse(out, "would overwrite a file of", use);
        SW_TRY(sw_path_split(*path, &folder, &(const char *){NULL}));
        if (strcmp(folder.text, previous.text) == 0)
            continue;
        previous = folder;
        sw_locate(folder.text, &location);
        if (is_in_data(out, &location))
            return refuse(out, "would be read as part of", use);
    }
    return SW_OK;
}

static sw_status check_data_folder(const output *out, const sw_path_use *use, const sw_path *location)
{
    if (is_in_data(out, location))
        return refuse(out, "would be read as part of", use);
    sw_file_list files = {0};
    sw_status status = sw_list_data_files(&use->path, 1, NULL, &files);
    if (status != SW_ERR_MEMORY) /* whoever reads the data reports what else is wrong with it */
        status = check_listed(out, use, &files);
    sw_file_list_free(&files);
    return status;
}

static sw_status check_model(const output *out, const sw_path_use *use, const char *folder)
{
    if (out->role == SW_PATH_OUT && sw_is_same_file(out->location.text, folder))
        return refuse(out, "would overwrite", use);
    return is_model_file(&out->location, folder) ? refuse(out, "would overwrite a file of", use) : SW_OK;
}

static sw_status check_input(const output *out, const sw_path_use *use)
{
    sw_path location, base;
    sw_locate(use->path, &location);
    if (is_file(out->role) && sw_location_below(&location, &out->location))
        return refuse(out, "would overwrite", use);
    if (out->role == SW_PATH_OUT && sw_location_below(&location, &out->location) &&
        is_run_file(&location, out->location.text))
        return refuse(out, "would overwrite", use);

    if (use->role == SW_PATH_MODEL) {
        bool has_base = sw_folder_holds(use->path, SW_ADAPTER_CONFIG_FILE) &&
                        !sw_folder_has_weights(use->path) && sw_folder_base(use->path, &base) == SW_OK;
        SW_TRY(has_base ? check_model(out, use, base.text) : SW_OK);
        return check_model(out, use, use->path);
    }
    if (use->role == SW_PATH_CHECKPOINT)
        return is_at(&out->location, use->path, sw_folder_holds(use->path, MANIFEST) ? "." : CHECKPOINTS)
                   ? refuse(out, "lies in", use)
                   : SW_OK;
    struct stat facts;
    return stat(use->path, &facts) == 0 && S_ISDIR(facts.st_mode) ? check_data_folder(out, use, &location)
                                                                  : SW_OK;
}

/* ---- All of them ---- */

/* `own` is the output's entry among the uses on rank 0, and NULL on the other ranks. */
static sw_status check_here(const output *out, const sw_path_use *own, const sw_path_use *uses, size_t n_uses)
{
    for (const sw_path_use *use = uses; !out->is_special && use < uses + n_uses; use++) {
        if (own && use != own && is_output(use))
            SW_TRY(check_output(out, use));
        else if (use->role < SW_PATH_OUT && use->path && *use->path)
            SW_TRY(check_input(out, use));
    }
    return SW_OK;
}

static sw_status check_arguments(const sw_path_use *uses, size_t n_uses)
{
    for (size_t i = 0; i < n_uses; i++)
        if (!uses || !uses[i].name || (unsigned)uses[i].role > SW_PATH_REPORT)
            return sw_fail(SW_ERR_ARGUMENT, "sw_check_outputs: use %zu lacks a name or an sw_path_role", i);
    return SW_OK;
}

sw_status sw_check_outputs(sw_context *context, const sw_path_use *uses, size_t n_uses)
{
    SW_TRY(sw_ranks_agree(context, check_arguments(uses, n_uses)));
    for (size_t next = 0;;) {
        const sw_path_use *own = NULL;
        for (; sw_ranks_own(context) == 0 && !own && next < n_uses; next++)
            own = is_output(&uses[next]) ? &uses[next] : NULL;
        output out = {.role = SW_PATH_INPUT};
        if (own)
            describe(own, &out);
        SW_TRY(sw_ranks_broadcast(context, &out, sizeof out));
        if (out.role == SW_PATH_INPUT) /* rank 0 has no more */
            return SW_OK;
        SW_TRY(sw_ranks_agree(context, check_here(&out, own, uses, n_uses)));
        SW_TRY(sw_ranks_agree(context, own ? check_alone(&out, own) : SW_OK));
    }
}
