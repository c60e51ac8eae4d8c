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

/* Another rank looks in its cache for rank 0's commit, and not at all if rank 0 was given a folder: a
 * relative path that only rank 0's host has looks like a name elsewhere. */
sw_status sw_hub_find(sw_context *context, const char *model, const sw_hub_wish *wish, sw_path *folder)
{
    sw_hub_settings settings;
    sw_hub_repo repo = {0};
    bool is_named = !sw_path_exists(model) && sw_hub_is_name(model);
    sw_status status = sw_hub_settings_read(context, &settings);
    if (status == SW_OK && is_named)
        status = sw_hub_repo_init(&repo, &settings, model);
    if (status == SW_OK && is_named && sw_ranks_own(context) == 0)
        status = complete_cache(&repo, wish);
    SW_TRY(sw_ranks_agree(context, status));
    SW_TRY(sw_ranks_broadcast(context, repo.commit, sizeof repo.commit));
    return sw_ranks_agree(context, is_named && *repo.commit ? sw_hub_snapshot(&repo, folder)
                                                            : sw_path_join(folder, "", model));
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
