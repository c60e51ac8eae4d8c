#include "settings/settings.h"

#include "base/environment.h"
#include "base/text.h"
#include "settings/setting_table.h"

#include <stdio.h>
#include <stdlib.h>

typedef enum source { FROM_DEFAULT, FROM_ENVIRONMENT, FROM_PROGRAM, FROM_RANK_0 } source;

enum { LONGEST_VALUE = 1024 };

/* Without pointers, so that rank 0 can broadcast it. */
typedef struct entry {
    source source;
    char text[LONGEST_VALUE];
} entry;

struct sw_settings {
    entry entries[SW_N_SETTINGS];
    sw_config config; /* its strings point into the entries */
    sw_error fault;   /* the first in the environment */
};

static sw_status assign(sw_settings *settings, size_t index, const char *text, source from)
{
    const sw_setting *setting = &sw_setting_table[index];
    if (!*text) { /* as in the shell, where empty and unset are hard to tell apart */
        text = setting->fallback;
        from = FROM_DEFAULT;
    }
    if (strlen(text) >= LONGEST_VALUE)
        return sw_fail(SW_ERR_SETTING, "%s is longer than %d bytes", setting->name, LONGEST_VALUE - 1);
    sw_config trial = settings->config;
    SW_TRY(sw_setting_parse(setting, text, &trial));
    entry *kept = &settings->entries[index];
    kept->source = from;
    memmove(kept->text, text, strlen(text) + 1);
    return sw_setting_parse(setting, kept->text, &settings->config);
}

static sw_status assign_by_name(sw_settings *settings, const char *name, const char *text, source from)
{
    sw_nearest nearest = {.word = name};
    for (size_t i = 0; i < SW_N_SETTINGS; i++) {
        if (strcmp(name, sw_setting_table[i].name) == 0)
            return assign(settings, i, text, from);
        sw_nearest_offer(&nearest, sw_setting_table[i].name);
    }
    return sw_fail(SW_ERR_SETTING, "%.100s is not a setting; did you mean %s?", name, nearest.best);
}

static void take_variable(void *context, const char *name, const char *text)
{
    sw_settings *settings = context;
    if (strncmp(name, "SHARDWEAVE_", strlen("SHARDWEAVE_")) == 0 || strcmp(name, "STARPU_SCHED") == 0)
        sw_error_keep(&settings->fault, assign_by_name(settings, name, text, FROM_ENVIRONMENT));
}

sw_status sw_settings_create(sw_settings **settings)
{
    if (!settings)
        return sw_fail(SW_ERR_ARGUMENT, "sw_settings_create: the place for the result is NULL");
    *settings = calloc(1, sizeof **settings);
    if (!*settings)
        return sw_fail_memory("the settings");
    for (size_t i = 0; i < SW_N_SETTINGS; i++)
        assign(*settings, i, "", FROM_DEFAULT);
    /* This comes first, because it decides which names STARPU_SCHED may take. */
    const char *library = sw_environment_value("STARPU_SCHED_LIB");
    if (library)
        sw_error_keep(&(*settings)->fault,
                      assign_by_name(*settings, "STARPU_SCHED_LIB", library, FROM_ENVIRONMENT));
    sw_environment_visit(take_variable, *settings);
    return SW_OK;
}

sw_status sw_settings_copy(const sw_settings *settings, sw_settings **copy)
{
    *copy = malloc(sizeof **copy);
    if (!*copy)
        return sw_fail_memory("the settings");
    **copy = *settings;
    for (size_t i = 0; i < SW_N_SETTINGS; i++)
        sw_setting_parse(&sw_setting_table[i], (*copy)->entries[i].text, &(*copy)->config);
    return SW_OK;
}

void sw_settings_destroy(sw_settings *settings)
{
    free(settings);
}

sw_status sw_settings_status(const sw_settings *settings)
{
    return settings ? sw_error_raise(&settings->fault) : sw_fail(SW_ERR_ARGUMENT, "the settings are NULL");
}

sw_status sw_settings_set(sw_settings *settings, const char *name, const char *value)
{
    if (!settings || !name || !value)
        return sw_fail(SW_ERR_ARGUMENT, "sw_settings_set: an argument is NULL");
    return assign_by_name(settings, name, value, FROM_PROGRAM);
}

size_t sw_settings_count(void)
{
    return SW_N_SETTINGS;
}

sw_status sw_settings_describe(const sw_settings *settings, size_t index, sw_setting_info *info)
{
    static const char *const sources[] = {"default", "environment", "program", "rank 0"};
    if (!settings)
        return sw_fail(SW_ERR_ARGUMENT, "sw_settings_describe: the settings are NULL");
    if (index >= SW_N_SETTINGS)
        return sw_fail(SW_ERR_ARGUMENT, "there is no setting %zu; there are %d", index, SW_N_SETTINGS);
    const sw_setting *setting = &sw_setting_table[index];
    sw_setting_info ours = {.name = setting->name,
                            .value = settings->entries[index].text,
                            .source = sources[settings->entries[index].source],
                            .syntax = setting->syntax,
                            .meaning = setting->meaning,
                            .fallback = setting->fallback,
                            .job_wide = setting->job_wide};
    return sw_struct_export(info, &ours, sizeof ours, "sw_setting_info");
}

const sw_config *sw_settings_config(const sw_settings *settings)
{
    return &settings->config;
}

/* Whether `text` means what this rank has: 2M and 2048K do. */
static bool same_value(const sw_settings *settings, size_t index, const char *text)
{
    const sw_setting *setting = &sw_setting_table[index];
    sw_config theirs = settings->config;
    return strcmp(text, settings->entries[index].text) == 0 ||
           (sw_setting_parse(setting, text, &theirs) == SW_OK &&
            memcmp((char *)&theirs + setting->field_offset,
                   (const char *)&settings->config + setting->field_offset, setting->field_bytes) == 0);
}

sw_status sw_settings_share(sw_settings *settings, sw_transport *transport)
{
    entry first[SW_N_SETTINGS];
    memcpy(first, settings->entries, sizeof first);
    SW_TRY(sw_transport_broadcast(transport, 0, first, sizeof first));
    for (size_t i = 0; i < SW_N_SETTINGS; i++) {
        const entry *ours = &settings->entries[i];
        /* What a program set for rank 0 alone is that rank's own; a variable may just not have been passed
         * on. */
        bool passes_on = first[i].source == FROM_ENVIRONMENT ||
                         (first[i].source == FROM_PROGRAM && sw_setting_table[i].job_wide);
        if (ours->source == FROM_DEFAULT && passes_on)
            SW_TRY(assign(settings, i, first[i].text, FROM_RANK_0));
        else if (sw_setting_table[i].job_wide && !same_value(settings, i, first[i].text))
            return sw_fail(
                SW_ERR_SETTING,
                "%s is '%.200s' on rank %d but '%.200s' on rank 0; it must be the same on every rank",
                sw_setting_table[i].name, ours->text, sw_transport_rank(transport), first[i].text);
    }
    return SW_OK;
}
