/* shardweave env */
#include "cli/common/print.h"
#include "cli/job/job.h"

#include <jansson.h>
#include <stdlib.h>

static sw_status print_table(const sw_settings *settings)
{
    enum { MEANING_INDENT = 4 };
    for (size_t i = 0; i < sw_settings_count(); i++) {
        sw_setting_info info = {.size = sizeof info};
        SW_TRY(sw_settings_describe(settings, i, &info));
        cli_print_line("%-28s %-16s %s", info.name, *info.value ? info.value : "(unset)", info.source);
        char text[1024];
        snprintf(text, sizeof text, "%s Takes %s.%s", info.meaning, info.syntax,
                 info.job_wide ? " The same on every rank." : "");
        cli_print_wrapped(stdout, text, 0, MEANING_INDENT);
    }
    return SW_OK;
}

static sw_status add_settings(const sw_settings *settings, json_t *object)
{
    for (size_t i = 0; i < sw_settings_count(); i++) {
        sw_setting_info info = {.size = sizeof info};
        SW_TRY(sw_settings_describe(settings, i, &info));
        json_error_t error;
        json_t *entry = json_pack_ex(&error, 0, "{s:s, s:s, s:s, s:s, s:s, s:b}", "value", info.value,
                                     "source", info.source, "default", info.fallback, "syntax", info.syntax,
                                     "meaning", info.meaning, "job_wide", info.job_wide);
        if (!entry)
            return sw_fail(SW_ERR_SETTING, "%s cannot be written as JSON: %s", info.name, error.text);
        if (json_object_set_new(object, info.name, entry) != 0)
            return sw_fail_memory("the settings");
    }
    return SW_OK;
}

static sw_status print_json(const sw_settings *settings)
{
    json_t *object = json_object();
    sw_status status = add_settings(settings, object);
    char *text = status == SW_OK ? json_dumps(object, JSON_INDENT(2) | JSON_ENSURE_ASCII) : NULL;
    json_decref(object);
    if (!text)
        return status == SW_OK ? sw_fail_memory("the settings") : status;
    puts(text);
    free(text);
    return SW_OK;
}

sw_status cli_env(cli_job *job)
{
    const sw_settings *settings = job->context ? sw_context_settings(job->context) : job->settings;
    sw_status status = sw_settings_status(settings);
    if (status == SW_OK && job->rank == 0)
        status = job->flags.json ? print_json(settings) : print_table(settings);
    return cli_job_agree(job, status);
}
