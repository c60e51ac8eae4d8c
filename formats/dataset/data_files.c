#include "formats/dataset/data_files.h"

#include "base/error.h"
#include "formats/mirror/contents.h"
#include "formats/ranks.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* ---- The list ---- */

/* Ranks may be given other paths, so a file is known to them by its name within the path that it came from.
 * That is empty if the path is the file itself. */
typedef struct origin {
    size_t path_index;
    sw_data_kind kind;
} origin;

typedef struct rank_0s_files {
    size_t n_paths;
    sw_file_list names;
    origin *origins;
} rank_0s_files;

static sw_status list_names(const sw_dataset_options *options, const sw_inputs *inputs, sw_file_list *names)
{
    for (size_t i = 0; i < inputs->all.n; i++) {
        const char *name = inputs->all.files[i] + strlen(options->files[inputs->path_indices.at[i]]);
        SW_TRY(sw_file_list_append(names, name + (*name == '/')));
    }
    return SW_OK;
}

/* Collective. */
static sw_status share_list(sw_context *context, const sw_dataset_options *options, const sw_inputs *inputs,
                            rank_0s_files *files)
{
    bool is_first = sw_ranks_own(context) == 0;
    SW_TRY(sw_agree(context, is_first ? list_names(options, inputs, &files->names) : SW_OK));
    SW_TRY(sw_mirror_share_names(context, &files->names));
    files->origins = calloc(files->names.n + 1, sizeof *files->origins);
    if (!files->origins)
        return sw_agree(context, sw_fail_memory("a list of files"));
    SW_TRY(sw_agree(context, SW_OK));
    for (size_t i = 0; is_first && i < files->names.n; i++) {
        files->origins[i].path_index = inputs->path_indices.at[i];
        files->origins[i].kind = inputs->kinds[i];
    }
    SW_TRY(sw_broadcast(context, &files->n_paths, sizeof files->n_paths));
    return sw_broadcast(context, files->origins, files->names.n * sizeof *files->origins);
}

static sw_status list_paths(const sw_dataset_options *options, const rank_0s_files *files,
                            sw_file_list *paths)
{
    for (size_t i = 0; i < files->names.n; i++) {
        const char *given = options->files[files->origins[i].path_index], *name = files->names.at[i];
        sw_path path;
        SW_TRY(*name ? sw_path_join(&path, given, name) : sw_path_join(&path, "", given));
        SW_TRY(sw_file_list_append(paths, path.text));
    }
    return SW_OK;
}

/* Whether some of `paths` are missing, and this rank has no data file besides them. One that has is given
 * other data than rank 0, which the comparison of the ranks must find. */
static bool has_only_part(const sw_dataset_options *options, const sw_file_list *paths)
{
    size_t n_shared = 0;
    SW_EACH (path, *paths)
        n_shared += sw_mirror_finds(*path);
    if (n_shared == paths->n)
        return false;
    sw_file_list own = {0};
    /* A folder that the listing refuses, such as an empty one, counts with the files found so far. */
    for (size_t i = 0; i < options->n_files; i++)
        if (sw_mirror_finds(options->files[i]))
            sw_list_data_files(&options->files[i], 1, NULL, &own);
    bool has_others = own.n > n_shared;
    sw_file_list_free(&own);
    return !has_others;
}

static sw_status open_own(const sw_dataset_options *options, sw_inputs *inputs)
{
    return sw_inputs_open(inputs, options->files, options->n_files, options->format, options->fields);
}

static sw_status open_like(const sw_dataset_options *options, const rank_0s_files *files, sw_inputs *inputs)
{
    if (options->n_files != files->n_paths)
        return open_own(options, inputs);
    SW_TRY(list_paths(options, files, &inputs->files));
    if (!has_only_part(options, &inputs->files)) {
        sw_inputs_close(inputs);
        return open_own(options, inputs);
    }
    SW_TRY(sw_inputs_open_listed(inputs, options->format, options->fields));
    for (size_t i = 0; i < inputs->all.n; i++)
        inputs->kinds[i] = files->origins[i].kind;
    return SW_OK;
}

sw_status sw_inputs_open_together(sw_context *context, const sw_dataset_options *options, sw_inputs *inputs)
{
    bool is_first = sw_ranks_own(context) == 0;
    SW_TRY(sw_ranks_agree(context, is_first ? open_own(options, inputs) : SW_OK));
    if (sw_ranks_count(context) == 1)
        return SW_OK;
    rank_0s_files files = {.n_paths = options->n_files};
    sw_status status = share_list(context, options, inputs, &files);
    if (status == SW_OK)
        status = sw_agree(context, is_first ? SW_OK : open_like(options, &files, inputs));
    sw_file_list_free(&files.names);
    free(files.origins);
    return status;
}

/* ---- Token files ---- */

/* The names are rank 0's, numbered because files from several folders may share one. */
static sw_status list_tokens(const sw_inputs *inputs, sw_file_list *paths, sw_file_list *names)
{
    for (size_t i = 0; i < inputs->all.n; i++) {
        if (inputs->kinds[i] != SW_DATA_TOKENS)
            continue;
        const char *path = inputs->all.files[i], *slash = strrchr(path, '/');
        char name[NAME_MAX + 1];
        snprintf(name, sizeof name, "%zu-%.150s", paths->n, slash ? slash + 1 : path);
        SW_TRY(sw_file_list_append(paths, path));
        SW_TRY(names ? sw_file_list_append(names, name) : SW_OK);
    }
    return SW_OK;
}

static sw_status list_copies(const sw_mirror *mirror, const sw_file_list *names, sw_inputs *inputs)
{
    for (size_t i = 0, n_done = 0; i < inputs->all.n && n_done < names->n; i++) {
        if (inputs->kinds[i] != SW_DATA_TOKENS)
            continue;
        sw_path path;
        SW_TRY(sw_path_join(&path, mirror->folder.text, names->at[n_done++]));
        free(inputs->files.at[i]);
        inputs->files.at[i] = strdup(path.text);
        if (!inputs->files.at[i])
            return sw_fail_memory("a list of files");
    }
    return SW_OK;
}

/* Collective. */
static sw_status open_listed(sw_context *context, const sw_dataset_options *options, sw_file_list *names,
                             const sw_file_list *paths, sw_mirror *mirror)
{
    SW_TRY(sw_mirror_share_names(context, names));
    /* A rank with another number of files has all of its own, and is refused later if their tokens differ. */
    const sw_mirror_request request = {"data",
                                       names->n,
                                       (const char *const *)names->at,
                                       (const char *const *)paths->at,
                                       sw_ranks_own(context) > 0 && paths->n == names->n &&
                                           sw_mirror_lacks_any(paths),
                                       sw_mirror_options_of(options)};
    return sw_mirror_open(context, &request, mirror);
}

sw_status sw_mirror_open_tokens(sw_context *context, const sw_dataset_options *options, sw_inputs *inputs,
                                sw_mirror *mirror)
{
    if (sw_ranks_count(context) == 1)
        return SW_OK;
    sw_file_list names = {0}, paths = {0};
    sw_status status =
        sw_agree(context, list_tokens(inputs, &paths, sw_ranks_own(context) == 0 ? &names : NULL));
    if (status == SW_OK)
        status = open_listed(context, options, &names, &paths, mirror);
    if (status == SW_OK)
        status = sw_agree(context, *mirror->folder.text ? list_copies(mirror, &names, inputs) : SW_OK);
    sw_file_list_free(&names);
    sw_file_list_free(&paths);
    return status;
}

sw_status sw_inputs_compare_tokens(sw_context *context, const sw_inputs *inputs, const char *what)
{
    sw_file_list paths = {0};
    sw_status status = sw_ranks_agree(context, list_tokens(inputs, &paths, NULL));
    if (status == SW_OK)
        status = sw_contents_compare(context, (const char *const *)paths.at, paths.n, what);
    sw_file_list_free(&paths);
    return status;
}
