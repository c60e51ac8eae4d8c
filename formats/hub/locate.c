/* From a name to a folder, for a whole job. */
#include "formats/hub/hub.h"

#include "base/error.h"
#include "formats/ranks.h"

#include <string.h>

typedef struct search {
    sw_hub_options options;
    sw_hub_settings settings;
    sw_hub_repo repo;
    bool is_named; /* this rank was given a name, and not a folder */
} search;

static sw_status complete_cache(search *s)
{
    sw_hub_repo *repo = &s->repo;
    if (!s->is_named || sw_hub_look(repo, s->options.need) == SW_HUB_COMPLETE)
        return SW_OK;
    sw_meter meter = {s->options.progress, .user = s->options.user};
    sw_error failure = {0};
    sw_error_keep(&failure, s->settings.offline ? sw_fail(SW_ERR_IO, "HF_HUB_OFFLINE forbids it")
                                                : sw_hub_fetch(repo, s->options.need, &meter));
    if (failure.status == SW_OK) {
        meter.done_bytes = meter.total_bytes;
        sw_meter_show(&meter);
        return SW_OK;
    }
    /* As in huggingface_hub, a cache serves as it is when the Hub is out of reach. */
    bool has_begun = meter.total_bytes > 0;
    if (failure.status == SW_ERR_IO && !has_begun && sw_hub_look(repo, s->options.need) != SW_HUB_LACKING)
        return SW_OK;
    return sw_fail(
        failure.status,
        "the model '%s' is not a folder, is not whole in the cache '%s', and cannot be fetched from "
        "%s: %s",
        repo->name, s->settings.cache.text, s->settings.endpoint, failure.message);
}

static sw_status check_arguments(const char *model, const sw_hub_options *options, const char *folder,
                                 search *s)
{
    if (!model || !folder)
        return sw_fail(SW_ERR_ARGUMENT, "sw_hub_locate: model or folder is NULL");
    SW_TRY(sw_struct_import(&s->options, sizeof s->options, options, "sw_hub_options"));
    if ((unsigned)s->options.need > SW_HUB_CONFIG_ONLY)
        return sw_fail(SW_ERR_ARGUMENT, "sw_hub_options.need is %d, which is no sw_hub_need",
                       s->options.need);
    s->is_named = !sw_path_exists(model) && sw_hub_is_name(model);
    return SW_OK;
}

static sw_status give_folder(const search *s, const char *model, char *folder, size_t capacity)
{
    sw_path snapshot;
    if (s->is_named)
        SW_TRY(sw_hub_snapshot(&s->repo, &snapshot));
    const char *found = s->is_named ? snapshot.text : model;
    if (strlen(found) >= capacity)
        return sw_fail(SW_ERR_ARGUMENT, "the model's folder, '%.200s', does not fit in %zu bytes", found,
                       capacity);
    memmove(folder, found, strlen(found) + 1);
    return SW_OK;
}

sw_status sw_hub_locate(sw_context *context, const char *model, const sw_hub_options *options, char *folder,
                        size_t capacity)
{
    search s = {0};
    SW_TRY(sw_ranks_agree(context, check_arguments(model, options, folder, &s)));
    sw_status status = sw_hub_settings_read(context, &s.settings);
    if (status == SW_OK && s.is_named)
        status = sw_hub_repo_init(&s.repo, &s.settings, model);
    SW_TRY(sw_ranks_agree(context, status));

    /* Rank 0 goes first, as locks seldom hold between the hosts of a shared file system. Ranks that then find
     * nothing have other caches, and in each the lock picks one. */
    bool is_first = sw_ranks_own(context) == 0;
    SW_TRY(sw_ranks_agree(context, is_first ? complete_cache(&s) : SW_OK));
    SW_TRY(sw_ranks_agree(context, is_first ? SW_OK : complete_cache(&s)));
    return sw_ranks_agree(context, give_folder(&s, model, folder, capacity));
}
