#include "formats/chat/sources.h"

#include "base/error.h"
#include "base/random.h"
#include "formats/chat/jinja/template.h"
#include "formats/model/model_folder.h"
#include "formats/ranks.h"
#include "formats/source.h"

#include <stdlib.h>
#include <time.h>

static const char *const names[SW_CHAT_N_USES] = {"default", "tool_use"};

/* ---- Reading ---- */

static sw_status read_file(const char *path, sw_bytes *text)
{
    sw_source source;
    sw_meter unshown = {0};
    sw_status status = sw_source_open(&source, path, &unshown);
    while (status == SW_OK && !source.ended && source.text.n <= SW_MAX_TEMPLATE_BYTES)
        status = sw_source_read(&source);
    if (status == SW_OK)
        status = source.text.n <= SW_MAX_TEMPLATE_BYTES
                     ? sw_bytes_append(text, SW_STRING_VIEW(source.text))
                     : sw_fail(SW_ERR_FORMAT, "'%s' is too large; the limit for a chat template is %d KiB",
                               path, SW_MAX_TEMPLATE_BYTES / 1024);
    sw_source_close(&source);
    return status;
}

/* The setting is one template, a list of names and templates, or an object that maps names to templates. */
static const json_t *find_in_setting(const json_t *setting, sw_chat_use use)
{
    const json_t *found = json_object_get(setting, names[use]);
    for (size_t i = 0; i < json_array_size(setting); i++)
        if (sw_json_has(json_array_get(setting, i), "name", names[use]))
            found = json_object_get(json_array_get(setting, i), "template");
    return json_is_string(setting) && use == SW_CHAT_DEFAULT ? setting : found;
}

static sw_status read_settings(const char *folder, sw_chat_sources *sources)
{
    sw_path path;
    json_t *settings;
    SW_TRY(sw_folder_file(&path, folder, "tokenizer_config.json"));
    if (!sw_path_exists(path.text))
        return SW_OK;
    SW_TRY(sw_json_load(path.text, &settings));
    sw_status status = SW_OK;
    for (sw_chat_use use = 0; use < SW_CHAT_N_USES && status == SW_OK; use++)
        status =
            sw_bytes_append(&sources->text[use],
                            sw_json_text(find_in_setting(json_object_get(settings, "chat_template"), use)));
    json_decref(settings);
    return status;
}

sw_status sw_chat_sources_read(const sw_chat_origin *origin, sw_chat_sources *sources)
{
    static const char *const files[SW_CHAT_N_USES] = {"chat_template.jinja", SW_TOOL_TEMPLATE_FILE};
    *sources = (sw_chat_sources){0};
    if (origin->template_file) {
        SW_TRY(read_file(origin->template_file, &sources->text[SW_CHAT_DEFAULT]));
        return sources->text[SW_CHAT_DEFAULT].n > 0
                   ? SW_OK
                   : sw_fail(SW_ERR_FORMAT, "the chat template '%s' is empty", origin->template_file);
    }

    /* If the folder has a template in a file of its own, those in the tokenizer's settings are all ignored.
     */
    bool has_files = false;
    for (sw_chat_use use = 0; use < SW_CHAT_N_USES; use++) {
        sw_path path;
        SW_TRY(sw_folder_file(&path, origin->folder, files[use]));
        if (sw_path_exists(path.text)) {
            has_files = true;
            SW_TRY(read_file(path.text, &sources->text[use]));
        }
    }
    return has_files ? SW_OK : read_settings(origin->folder, sources);
}

void sw_chat_sources_free(sw_chat_sources *sources)
{
    for (sw_chat_use use = 0; use < SW_CHAT_N_USES; use++)
        free(sources->text[use].at);
    *sources = (sw_chat_sources){0};
}

/* ---- Digests ---- */

/* Whether a template has anything that looks like strftime's field for a time of day. */
static bool may_write_time(sw_string_view text)
{
    for (size_t at = 0; (at = sw_string_view_find(text, at, sw_string_view_of("%")) + 1) < text.n;) {
        at += text.at[at] == '-' && at + 1 < text.n;
        if (text.at[at] && strchr("cHIklMpPrRSTX", text.at[at]))
            return true;
        if (text.at[at] == 's' && at + 1 < text.n && text.at[at + 1] != 'e') /* which is not `{%set` */
            return true;
    }
    return false;
}

static uint64_t digest_date(uint64_t digest, sw_string_view text, time_t date)
{
    struct tm local = {0};
    if (sw_string_view_find(text, 0, sw_string_view_of("strftime_now")) == text.n)
        return digest;
    localtime_r(&date, &local);
    const int fields[] = {local.tm_year, local.tm_yday, local.tm_hour, local.tm_min, local.tm_sec};
    return sw_digest(digest, fields, may_write_time(text) ? sizeof fields : 2 * sizeof *fields) | 1;
}

sw_status sw_chat_look(const sw_chat_origin *origin, sw_chat_facts *facts)
{
    sw_chat_sources sources;
    sw_status status = sw_chat_sources_read(origin, &sources);
    *facts = (sw_chat_facts){0};
    for (sw_chat_use use = 0; use < SW_CHAT_N_USES && status == SW_OK; use++) {
        sw_string_view text = SW_STRING_VIEW(sources.text[use]);
        if (text.n == 0)
            continue;
        facts->exists = true;
        facts->digest = sw_digest(sw_random(facts->digest, use), text.at, text.n);
        facts->date_digest = digest_date(facts->date_digest, text, origin->date);
    }
    sw_chat_sources_free(&sources);
    return status;
}
