#include "tasks/trainer/saved_layout.h"

#include "formats/checkpoint/checkpoint.h"
#include "settings/setting_table.h"

#include <stdio.h>

bool sw_saved_layout_may_hold(const sw_checkpoint *checkpoint, const sw_context *context)
{
    return checkpoint && checkpoint->manifest.n_ranks == context->n_ranks;
}

static bool is_auto(const char *text)
{
    return strcmp(text, "auto") == 0;
}

/* For the shares, auto is not the default. Whoever adds it on resuming wants them measured. */
static bool is_left_open(const sw_config *config, const sw_manifest *manifest, const char *name)
{
    bool had_auto_shares = json_is_true(json_object_get(manifest->root, "auto_shares"));
    return (strcmp(name, "SHARDWEAVE_MICRO_BATCH") == 0 && config->micro_batch == SW_AUTO) ||
           (strcmp(name, "SHARDWEAVE_MICRO_POSITIONS") == 0 && config->micro_positions == SW_AUTO) ||
           (strcmp(name, "SHARDWEAVE_TILES") == 0 && is_auto(config->tiles)) ||
           (strcmp(name, "SHARDWEAVE_MESH") == 0 && is_auto(config->mesh)) ||
           (strcmp(name, "SHARDWEAVE_SHARES") == 0 &&
            (!*config->shares || (is_auto(config->shares) && had_auto_shares))) ||
           (strcmp(name, "SHARDWEAVE_SHARDS") == 0 && is_auto(config->shards));
}

void sw_saved_layout_set(sw_saved_layout *saved_layout, const sw_checkpoint *checkpoint,
                         const sw_config *config)
{
    saved_layout->layout = checkpoint->manifest.layout;
    saved_layout->config = *config;
    snprintf(saved_layout->texts, sizeof saved_layout->texts, "%s", checkpoint->manifest.choice);
    for (char *rest = saved_layout->texts, *value; (value = strsep(&rest, " "));) {
        const char *name = strsep(&value, "=");
        for (size_t i = 0; value && is_left_open(config, &checkpoint->manifest, name) && i < SW_N_SETTINGS;
             i++)
            if (strcmp(name, sw_setting_table[i].name) == 0)
                sw_setting_parse(&sw_setting_table[i], value, &saved_layout->config);
    }
}

sw_status sw_saved_layout_check(const sw_saved_layout *saved_layout, const char *layout)
{
    if (!saved_layout->layout || strcmp(layout, saved_layout->layout) == 0)
        return SW_OK;
    return sw_fail(SW_ERR_MISMATCH, "the layout is %s, and was %s", layout, saved_layout->layout);
}
