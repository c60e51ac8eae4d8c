/* sw_hub_locate(): a model's folder, and for an adapter that of its base model too. */
#include "base/guest.h"
#include "formats/hub/hub.h"
#include "formats/mirror/model_files.h"
#include "formats/ranks.h"
#include "models/adapter.h"
#include "models/family.h"

static sw_status check_config(sw_config_file *config)
{
    const sw_family *family;
    sw_model_info info = {0};
    SW_TRY(sw_family_of(config, &family));
    return family->describe(config, &info);
}

static sw_status check_file(const char *path, const char *name)
{
    sw_config_file config = {0};
    sw_status status = sw_path_join(&config.path, "", name);
    if (status == SW_OK)
        status = sw_json_load(path, &config.fields);
    if (status == SW_OK)
        status = strcmp(name, SW_CONFIG_FILE) == 0 ? check_config(&config) : sw_adapter_check_config(&config);
    sw_config_close(&config);
    return status;
}

static sw_status check_arguments(const char *model, const sw_hub_options *theirs, const char *folder,
                                 sw_hub_options *options)
{
    if (!model || !folder)
        return sw_fail(SW_ERR_ARGUMENT, "sw_hub_locate: model or folder is NULL");
    SW_TRY(sw_struct_import(options, sizeof *options, theirs, "sw_hub_options"));
    if ((unsigned)options->need > SW_HUB_CONFIG_ONLY)
        return sw_fail(SW_ERR_ARGUMENT, "sw_hub_options.need is %d, which is no sw_hub_need", options->need);
    return SW_OK;
}

/* Gives the folder itself if it needs no base model. An adapter that would be refused later is refused here,
 * before its base is fetched. */
static sw_status name_base(const sw_path *folder, sw_hub_need need, sw_path *base)
{
    *base = *folder;
    if (!sw_folder_holds(folder->text, SW_ADAPTER_CONFIG_FILE) || sw_folder_has_weights(folder->text) ||
        (need != SW_HUB_EVERYTHING && sw_folder_holds(folder->text, SW_CONFIG_FILE)))
        return SW_OK;
    sw_path config;
    SW_TRY(sw_path_join(&config, folder->text, SW_ADAPTER_CONFIG_FILE));
    if (need == SW_HUB_EVERYTHING)
        SW_TRY(check_file(config.text, config.text));
    return sw_folder_base_name(folder->text, base);
}

/* The caller may use the folder until the process ends, so the mirror stays open. */
static sw_status mirror_folder(sw_context *context, const sw_hub_options *options, sw_path *folder)
{
    static const unsigned parts[] = {[SW_HUB_EVERYTHING] = SW_WITH_WEIGHTS | SW_WITH_COMPANIONS,
                                     [SW_HUB_NO_WEIGHTS] = SW_WITH_COMPANIONS,
                                     [SW_HUB_CONFIG_ONLY] = 0};
    const sw_mirror_options sending = {sizeof sending, options->cache, options->sending, options->user};
    return sw_mirror_open_model(context, parts[options->need], sending, &(sw_mirror){0}, folder);
}

sw_status sw_hub_locate(sw_context *context, const char *model, const sw_hub_options *options, char *folder,
                        size_t capacity)
{
    SW_AS_GUEST;
    sw_hub_wish wish = {.check = check_file};
    sw_path found, base_name, base;
    SW_TRY(sw_ranks_agree(context, check_arguments(model, options, folder, &wish.options)));
    SW_TRY(sw_hub_find(context, model, &wish, &found));
    bool is_first = sw_ranks_own(context) == 0;
    SW_TRY(sw_ranks_agree(context, is_first ? name_base(&found, wish.options.need, &base_name) : SW_OK));
    sw_status status =
        sw_ranks_agree(context, is_first ? sw_hub_find(NULL, base_name.text, &wish, &base) : SW_OK);
    if (status != SW_OK)
        return sw_fail(status, "the adapter '%s' needs its base model, but %s", model, sw_last_error());
    SW_TRY(mirror_folder(context, &wish.options, &found));
    return sw_ranks_agree(context, sw_path_export(&found, "the model's folder", folder, capacity));
}
