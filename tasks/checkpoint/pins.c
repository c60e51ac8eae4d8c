#include "tasks/checkpoint/pins.h"

#include "sched/setting_table.h"
#include "tasks/checkpoint/checkpoint.h"

#include <stdio.h>

bool sw_pins_may_hold(const sw_checkpoint *checkpoint, const sw_context *context)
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
           (strcmp(name, "SHARDWEAVE_TILES") == 0 && config->tiles == SW_AUTO) ||
           (strcmp(name, "SHARDWEAVE_MESH") == 0 && is_auto(config->mesh)) ||
           (strcmp(name, "SHARDWEAVE_SHARES") == 0 &&
            (!*config->shares || (is_auto(config->shares) && had_auto_shares))) ||
           (strcmp(name, "SHARDWEAVE_SHARDS") == 0 && is_auto(config->shards));
}

void sw_pins_set(sw_pins *pins, const sw_checkpoint *checkpoint, const sw_config *config)
{
    pins->layout = checkpoint->manifest.layout;
    pins->config = *config;
    snprintf(pins->texts, sizeof pins->texts, "%s", checkpoint->manifest.choice);
    for (char *rest = pins->texts, *value; (value = strsep(&rest, " "));) {
        const char *name = strsep(&value, "=");
        for (size_t i = 0; value && is_left_open(config, &checkpoint->manifest, name) && i < SW_N_SETTINGS;
             i++)
            if (strcmp(name, sw_setting_table[i].name) == 0)
                sw_setting_parse(&sw_setting_table[i], value, &pins->config);
    }
}

sw_status sw_pins_check(const sw_pins *pins, const char *layout)
{
    if (!pins->layout || strcmp(layout, pins->layout) == 0)
        return SW_OK;
    return sw_fail(SW_ERR_MISMATCH, "the layout is %s, and was %s", layout, pins->layout);
}
