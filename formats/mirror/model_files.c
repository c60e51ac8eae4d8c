#include "formats/mirror/model_files.h"

#include "base/error.h"
#include "base/numbers.h"
#include "formats/json.h"
#include "formats/model/model_folder.h"
#include "formats/ranks.h"

#include <stdlib.h>

/* ---- Rank 0's files ---- */

typedef struct listing {
    const char *folder, *prefix; /* the second is where that folder's files go in the mirror */
    sw_file_list *names;
} listing;

/* Passes over a file that cannot be read, and one that is listed already. */
static sw_status add(const listing *l, const char *name)
{
    sw_path path, mirrored;
    SW_TRY(sw_path_join(&mirrored, l->prefix, name));
    for (size_t i = l->names->n; i-- > 0;)
        if (strcmp(l->names->at[i], mirrored.text) == 0)
            return SW_OK;
    if (sw_path_join(&path, l->folder, name) != SW_OK || sw_file_size(path.text, &(int64_t){0}) != SW_OK)
        return SW_OK;
    return sw_file_list_append(l->names, mirrored.text);
}

static sw_status add_weights(const listing *l)
{
    sw_path path;
    json_t *index = NULL, *value;
    if (sw_folder_holds(l->folder, SW_WEIGHTS_FILE))
        return add(l, SW_WEIGHTS_FILE);
    if (sw_path_join(&path, l->folder, SW_INDEX_FILE) != SW_OK || sw_json_load(path.text, &index) != SW_OK)
        return SW_OK;
    sw_status status = add(l, SW_INDEX_FILE);
    const char *tensor;
    json_object_foreach (json_object_get(index, "weight_map"), tensor, value)
        if (status == SW_OK && json_is_string(value) && !strchr(json_string_value(value), '/'))
            status = add(l, json_string_value(value));
    json_decref(index);
    return status;
}

static sw_status add_model(const listing *l, unsigned parts)
{
    SW_TRY(add(l, SW_CONFIG_FILE));
    for (size_t i = 0; parts & SW_WITH_COMPANIONS && i < SW_COUNT(sw_companions); i++)
        SW_TRY(add(l, sw_companions[i]));
    SW_TRY(parts & SW_WITH_COMPANIONS ? add(l, SW_TOOL_TEMPLATE_FILE) : SW_OK);
    return parts & SW_WITH_WEIGHTS ? add_weights(l) : SW_OK;
}

/* `base_name` stays empty unless the folder is an adapter that takes files from its base model. */
static sw_status list_names(const char *folder, unsigned parts, sw_file_list *names, sw_path *base_name)
{
    const listing own = {folder, "", names};
    SW_TRY(add_model(&own, parts));
    SW_TRY(add(&own, SW_ADAPTER_CONFIG_FILE));
    SW_TRY(add(&own, SW_ADAPTER_FILE));
    sw_path base;
    if (!sw_folder_holds(folder, SW_ADAPTER_CONFIG_FILE) || sw_folder_has_weights(folder) ||
        sw_folder_base(folder, &base) != SW_OK)
        return SW_OK;
    SW_TRY(sw_folder_base_name(folder, base_name));
    return add_model(&(listing){base.text, SW_MIRRORED_BASE, names}, parts);
}

/* ---- Each rank's own ---- */

/* A host may have the base model without the adapter, which is what names it. */
static bool find_base(const char *folder, const sw_path *rank_0s_name, sw_path *base)
{
    if (sw_folder_holds(folder, SW_ADAPTER_CONFIG_FILE))
        return sw_folder_base(folder, base) == SW_OK;
    return sw_folder_find_base(folder, rank_0s_name->text, base) == SW_OK;
}

static sw_status list_paths(const char *folder, const sw_file_list *names, const sw_path *base_name,
                            sw_file_list *paths)
{
    static const char prefix[] = SW_MIRRORED_BASE "/";
    sw_path base, path;
    bool has_base = *base_name->text && find_base(folder, base_name, &base);
    SW_EACH (name, *names) {
        SW_TRY(has_base && strncmp(*name, prefix, strlen(prefix)) == 0
                   ? sw_path_join(&path, base.text, *name + strlen(prefix))
                   : sw_path_join(&path, folder, *name));
        SW_TRY(sw_file_list_append(paths, path.text));
    }
    return SW_OK;
}

/* Collective. */
static sw_status list_files(sw_context *context, unsigned parts, const char *folder, sw_file_list *names,
                            sw_file_list *paths)
{
    sw_path base_name = {""};
    SW_TRY(
        sw_agree(context, sw_ranks_own(context) == 0 ? list_names(folder, parts, names, &base_name) : SW_OK));
    SW_TRY(sw_mirror_share_names(context, names));
    SW_TRY(sw_broadcast(context, &base_name, sizeof base_name));
    return sw_agree(context, list_paths(folder, names, &base_name, paths));
}

sw_status sw_mirror_open_model(sw_context *context, unsigned parts, sw_mirror_options options,
                               sw_mirror *mirror, sw_path *folder)
{
    if (sw_ranks_count(context) == 1)
        return SW_OK;
    sw_file_list names = {0}, paths = {0};
    sw_status status = list_files(context, parts, folder->text, &names, &paths);
    const sw_mirror_request request = {"model",
                                       names.n,
                                       (const char *const *)names.at,
                                       (const char *const *)paths.at,
                                       sw_ranks_own(context) > 0 && sw_mirror_lacks_any(&paths),
                                       options};
    if (status == SW_OK)
        status = sw_mirror_open(context, &request, mirror);
    if (status == SW_OK && request.is_wanted)
        *folder = mirror->folder;
    sw_file_list_free(&names);
    sw_file_list_free(&paths);
    return status;
}
