#include "formats/model/model_folder.h"

#include "base/error.h"
#include "formats/hub/hub.h"
#include "formats/model/config.h"

#include <unistd.h>

bool sw_folder_holds(const char *folder, const char *name)
{
    sw_path path;
    return sw_path_join(&path, folder, name) == SW_OK && sw_path_exists(path.text);
}

bool sw_folder_has_weights(const char *folder)
{
    return sw_folder_holds(folder, SW_WEIGHTS_FILE) || sw_folder_holds(folder, SW_INDEX_FILE);
}

sw_status sw_folder_remove(const char *folder, const char *name)
{
    sw_path path;
    SW_TRY(sw_path_join(&path, folder, name));
    return !sw_path_exists(path.text) || unlink(path.text) == 0 ? SW_OK : sw_fail_errno("remove", path.text);
}

static sw_status read_base_name(sw_config_file *adapter, sw_path *name)
{
    static const char field[] = "base_model_name_or_path";
    const char *base = sw_json_text(json_object_get(adapter->fields, field)).at;
    if (!*base)
        sw_config_refuse(adapter, SW_ERR_FORMAT, field,
                         "set it to the base model's folder or name on the Hub");
    else if (sw_config_enables(adapter, "revision") && !sw_json_has(adapter->fields, "revision", "main") &&
             !sw_path_exists(base))
        sw_config_refuse(adapter, SW_ERR_UNSUPPORTED, "revision",
                         "only a base model's main branch is fetched; download that revision, and set %s to "
                         "its folder",
                         field);
    SW_TRY(sw_config_status(adapter));
    return sw_path_join(name, "", base);
}

sw_status sw_folder_base_name(const char *folder, sw_path *name)
{
    sw_config_file adapter;
    sw_status status = sw_config_open_file(&adapter, folder, SW_ADAPTER_CONFIG_FILE);
    if (status == SW_OK)
        status = read_base_name(&adapter, name);
    sw_config_close(&adapter);
    return status;
}

sw_status sw_folder_find_base(const char *folder, const char *name, sw_path *base)
{
    if (sw_folder_holds(folder, SW_MIRRORED_BASE))
        return sw_path_join(base, folder, SW_MIRRORED_BASE);
    SW_TRY(sw_path_join(base, "", name));
    if (!sw_path_exists(name) && sw_hub_is_name(name) && !sw_hub_find_cached(name, base))
        return sw_fail(SW_ERR_IO,
                       "the adapter '%s' needs the base model '%s', which is neither a folder nor in the "
                       "Hugging Face cache; sw_hub_locate() fetches it",
                       folder, name);
    if (!sw_folder_holds(base->text, SW_CONFIG_FILE))
        return sw_fail(SW_ERR_IO,
                       "the adapter '%s' needs the base model '%s', which is no folder with a " SW_CONFIG_FILE
                       "; correct base_model_name_or_path in " SW_ADAPTER_CONFIG_FILE,
                       folder, name);
    return SW_OK;
}

sw_status sw_folder_base(const char *folder, sw_path *base)
{
    sw_path name;
    SW_TRY(sw_folder_base_name(folder, &name));
    return sw_folder_find_base(folder, name.text, base);
}

static bool may_borrow(const char *folder, const char *name)
{
    bool stands_alone = strcmp(name, SW_CONFIG_FILE) == 0 || strcmp(name, "generation_config.json") == 0 ||
                        strcmp(name, "tokenizer.json") == 0;
    return sw_folder_holds(folder, SW_ADAPTER_CONFIG_FILE) && !sw_folder_has_weights(folder) &&
           (stands_alone || !sw_folder_holds(folder, "tokenizer_config.json"));
}

sw_status sw_folder_file(sw_path *path, const char *folder, const char *name)
{
    SW_TRY(sw_path_join(path, folder, name));
    if (sw_path_exists(path->text) || !may_borrow(folder, name))
        return SW_OK;
    sw_path base;
    sw_status status = sw_folder_base(folder, &base);
    if (status == SW_OK)
        return sw_path_join(path, base.text, name);
    /* With a config of its own, the folder may be a whole model whose weights have not been fetched. */
    return sw_folder_holds(folder, SW_CONFIG_FILE) ? SW_OK : status;
}
