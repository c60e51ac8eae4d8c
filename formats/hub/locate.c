/* From a name to a folder, for a whole job. */
#include "formats/hub/hub.h"

#include "base/error.h"
#include "formats/ranks.h"

#include <string.h>

static sw_status complete_cache(sw_hub_repo *repo, const sw_hub_wish *wish)
{
    const sw_hub_options *options = &wish->options;
    if (sw_hub_look(repo, options->need) == SW_HUB_COMPLETE)
        return SW_OK;
    sw_meter meter = {options->progress, .user = options->user};
    sw_error failure = {0};
    sw_error_keep(&failure, repo->settings->offline ? sw_fail(SW_ERR_IO, "HF_HUB_OFFLINE forbids it")
                                                    : sw_hub_fetch(repo, wish, &meter));
    if (failure.status == SW_OK) {
        meter.done_bytes = meter.total_bytes;
        sw_meter_show(&meter);
        return SW_OK;
    }
    /* As in huggingface_hub, a cache serves as it is when the Hub is out of reach. */
    bool has_begun = meter.total_bytes > 0;
    if (failure.status == SW_ERR_IO && !has_begun && sw_hub_look(repo, options->need) != SW_HUB_LACKING)
        return SW_OK;
    return sw_fail(
        failure.status,
        "the model '%s' is not a folder, is not whole in the cache '%s', and cannot be fetched from "
        "%s: %s",
        repo->name, repo->settings->cache.text, repo->settings->endpoint, failure.message);
}

/* Rank 0 goes first, as locks seldom hold between the hosts of a shared file system. Ranks that then find
 * other files than it has have other caches, and in each the lock picks one. `repo` is NULL on a rank that
 * was given a folder. */
static sw_status complete_caches(sw_context *context, sw_hub_repo *repo, const sw_hub_wish *wish)
{
    bool is_first = sw_ranks_own(context) == 0;
    SW_TRY(sw_ranks_agree(context, is_first && repo ? complete_cache(repo, wish) : SW_OK));
    bool is_usable = repo && sw_hub_look(repo, wish->options.need) != SW_HUB_LACKING;
    uint64_t own = is_usable ? sw_hub_inventory(repo) : 0, rank_0s = own;
    SW_TRY(sw_ranks_broadcast(context, &rank_0s, sizeof rank_0s));
    bool is_done = is_first || !repo || (is_usable && own == rank_0s);
    return sw_ranks_agree(context, is_done ? SW_OK : complete_cache(repo, wish));
}

sw_status sw_hub_find(sw_context *context, const char *model, const sw_hub_wish *wish, sw_path *folder)
{
    sw_hub_settings settings, own;
    sw_hub_repo repo;
    bool is_named = !sw_path_exists(model) && sw_hub_is_name(model);
    sw_status status = sw_hub_settings_read(context, &settings);
    if (status == SW_OK && wish->is_base && (status = sw_hub_settings_read(NULL, &own)) == SW_OK)
        settings.cache = own.cache;
    if (status == SW_OK && is_named)
        status = sw_hub_repo_init(&repo, &settings, model);
    SW_TRY(sw_ranks_agree(context, status));
    SW_TRY(complete_caches(context, is_named ? &repo : NULL, wish));
    return sw_ranks_agree(context,
                          is_named ? sw_hub_snapshot(&repo, folder) : sw_path_join(folder, "", model));
}

bool sw_hub_find_cached(const char *name, sw_path *folder)
{
    sw_hub_settings settings;
    sw_hub_repo repo;
    return sw_hub_settings_read(NULL, &settings) == SW_OK &&
           sw_hub_repo_init(&repo, &settings, name) == SW_OK &&
           sw_hub_look(&repo, SW_HUB_CONFIG_ONLY) != SW_HUB_LACKING &&
           sw_hub_snapshot(&repo, folder) == SW_OK;
}
