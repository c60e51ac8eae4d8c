#include "models/companions.h"

#include "base/disk.h"
#include "base/numbers.h"
#include "formats/chat/chat.h"
#include "models/model.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define GENERATION_FILE "generation_config.json"
#define TEMPLATE_FILE "chat_template.jinja"
#define SETTINGS_FILE "tokenizer_config.json"

/* ---- What ends a text ---- */

/* transformers reads the special ids of config.json only where there is no generation_config.json. */
static sw_status read_generation(const sw_model *model, const char *folder, json_t **generation)
{
    static const char *const ids[] = {"bos_token_id", "eos_token_id", "pad_token_id"};
    sw_path path;
    SW_TRY(sw_path_join(&path, folder, GENERATION_FILE));
    if (sw_path_exists(path.text))
        return sw_json_load(path.text, generation);
    *generation = json_object();
    for (size_t i = 0; i < SW_COUNT(ids); i++)
        if (sw_config_has(&model->config, ids[i]) &&
            json_object_set(*generation, ids[i], json_object_get(model->config.fields, ids[i])) != 0)
            return sw_fail_memory(GENERATION_FILE);
    return *generation ? SW_OK : sw_fail_memory(GENERATION_FILE);
}

/* Whether a field, which holds one value or a list of them, has this one. */
static bool lists(const json_t *generation, const char *field, const json_t *value)
{
    const json_t *list = json_object_get(generation, field);
    for (size_t i = 0; i < json_array_size(list); i++)
        if (json_equal(json_array_get(list, i), value))
            return true;
    return json_equal(list, value);
}

/* Adds a value to such a field unless it has it. The value is consumed. */
static sw_status add_to(json_t *generation, const char *field, json_t *value)
{
    int failed = 0;
    if (!lists(generation, field, value)) {
        json_t *old = json_object_get(generation, field);
        json_t *list = json_is_array(old)          ? json_copy(old)
                       : old && !json_is_null(old) ? json_pack("[O]", old)
                                                   : json_array();
        failed = json_array_append(list, value);
        failed |= json_object_set_new(generation, field, list);
        json_object_del(generation, "_from_model_config"); /* it no longer is */
    }
    json_decref(value);
    return failed ? sw_fail_memory(GENERATION_FILE) : SW_OK;
}

/* A marker of several tokens cannot be an end token. Unless one of them is already, it is a stop string. */
static sw_status add_marker(json_t *generation, sw_tokenizer *tokenizer, sw_chat_marker marker)
{
    if (marker.id != SW_NO_TOKEN)
        return add_to(generation, "eos_token_id", json_integer(marker.id));
    const int32_t *ids;
    size_t n_ids;
    SW_TRY(sw_tokenizer_encode(tokenizer, marker.text.at, marker.text.n, false, &ids, &n_ids));
    bool stops = n_ids == 0;
    for (size_t i = 0; i < n_ids; i++) {
        json_t *id = json_integer(ids[i]);
        stops |= lists(generation, "eos_token_id", id);
        json_decref(id);
    }
    return stops ? SW_OK : add_to(generation, "stop_strings", json_stringn(marker.text.at, marker.text.n));
}

static sw_status add_ends(const sw_model *model, const char *folder, const sw_save_options *options,
                          sw_tokenizer *tokenizer, json_t *generation)
{
    if (tokenizer->end != SW_NO_TOKEN && tokenizer->end < model->info.vocabulary)
        SW_TRY(add_to(generation, "eos_token_id", json_integer(tokenizer->end)));
    if (!options->has_conversations)
        return SW_OK;
    sw_chat *chat = NULL;
    sw_chat_marker marker;
    const sw_chat_origin origin = {folder, options->chat_template, time(NULL)};
    sw_status status = sw_chat_open(&origin, tokenizer, &chat);
    if (status == SW_OK)
        status = sw_chat_end_marker(chat, &marker);
    if (status == SW_OK)
        status = add_marker(generation, tokenizer, marker);
    sw_chat_close(chat);
    return status;
}

static sw_status change_generation(const sw_model *model, const char *folder, const sw_save_options *options,
                                   json_t **changed)
{
    sw_tokenizer *tokenizer;
    sw_status status = sw_tokenizer_open(folder, &tokenizer);
    if (status != SW_OK) /* a model that trains on token files needs no tokenizer that we can read */
        return options->has_conversations || status == SW_ERR_MEMORY ? status : SW_OK;
    json_t *original = NULL, *generation = NULL;
    status = read_generation(model, folder, &original);
    if (status == SW_OK)
        status = (generation = json_copy(original)) ? add_ends(model, folder, options, tokenizer, generation)
                                                    : sw_fail_memory(GENERATION_FILE);
    if (status == SW_OK && !json_equal(generation, original))
        *changed = json_incref(generation);
    json_decref(generation);
    json_decref(original);
    sw_tokenizer_destroy(tokenizer);
    return status;
}

/* ---- Working out the changes ---- */

static sw_status read_template(const char *path, sw_bytes *text)
{
    sw_file file;
    SW_TRY(sw_file_open(&file, path));
    text->n = (size_t)file.bytes;
    sw_status status = sw_list_reserve(&text->at, &text->capacity, text->n + 1, 1)
                           ? sw_file_read(&file, 0, file.bytes, text->at)
                           : sw_fail_memory(path);
    sw_file_close(&file);
    return status;
}

/* Some programs look for the template in tokenizer_config.json first, so the old one must not stay there. */
static sw_status change_settings(const char *folder, json_t **changed)
{
    sw_path path;
    json_t *settings;
    SW_TRY(sw_path_join(&path, folder, SETTINGS_FILE));
    if (!sw_path_exists(path.text))
        return SW_OK;
    SW_TRY(sw_json_load(path.text, &settings));
    if (json_object_del(settings, "chat_template") == 0)
        *changed = json_incref(settings);
    json_decref(settings);
    return SW_OK;
}

/* Tokenizers and templates are read from a folder, and the model's own may no longer be as it was. */
static sw_status restore_originals(const sw_model *model, const char *folder)
{
    sw_staging staging = {.folder = folder};
    sw_status status = sw_staging_add_json(&staging, SW_CONFIG_FILE, model->config.fields);
    SW_EACH (original, model->originals.list)
        if (status == SW_OK)
            status = sw_staging_add_copy(&staging, original->name, &original->file);
    if (status == SW_OK)
        status = sw_staging_write(&staging);
    if (status == SW_OK)
        status = sw_staging_publish(&staging);
    sw_staging_close(&staging);
    return status;
}

/* Makes a failure's message name the model's folder, in place of the copy. */
static sw_status blame_model(const sw_model *model, const char *copy, sw_status status)
{
    sw_bytes message = {0};
    if (sw_bytes_append_replacing(&message, sw_string_view_of(sw_last_error()), sw_string_view_of(copy),
                                  sw_string_view_of(model->folder.text)) == SW_OK)
        status = sw_fail(status, "%s", message.at);
    free(message.at);
    return status;
}

static sw_status work_out(sw_model *model, const sw_save_options *options, const char *out)
{
    if (model->originals.list.n == 0 && !options->has_conversations)
        return SW_OK;
    sw_path copy;
    char name[48]; /* in the form of a draft's, so that the next run removes it after a kill */
    snprintf(name, sizeof name, ".originals.%d-0.tmp", getpid());
    SW_TRY(sw_path_join(&copy, out, name));
    sw_status status = restore_originals(model, copy.text);
    if (status == SW_OK) {
        status = change_generation(model, copy.text, options, &model->changes.generation);
        if (status == SW_OK && options->chat_template)
            status = change_settings(copy.text, &model->changes.settings);
        if (status != SW_OK)
            status = blame_model(model, copy.text, status);
    }
    sw_remove_tree(copy.text);
    return status;
}

sw_status sw_companions_prepare(sw_model *model, const sw_save_options *options, const char *out)
{
    sw_companion_changes *changes = &model->changes;
    const char *template_file = options->chat_template ? options->chat_template : "";
    if (changes->is_known && changes->has_conversations == options->has_conversations &&
        strcmp(changes->template_file.text, template_file) == 0)
        return SW_OK;
    SW_TRY(sw_error_raise(&model->originals.failure));
    sw_companion_changes_free(changes);
    changes->has_conversations = options->has_conversations;
    SW_TRY(sw_path_join(&changes->template_file, "", template_file));
    if (options->chat_template)
        SW_TRY(read_template(template_file, &changes->chat_template));
    SW_TRY(work_out(model, options, out));
    changes->is_known = true;
    return SW_OK;
}

void sw_companion_changes_free(sw_companion_changes *changes)
{
    free(changes->chat_template.at);
    json_decref(changes->generation);
    json_decref(changes->settings);
    *changes = (sw_companion_changes){0};
}

/* ---- Saving ---- */

static sw_status stage_file(const sw_model *model, sw_staging *staging, const char *name)
{
    const sw_companion_changes *changes = &model->changes;
    if (changes->generation && strcmp(name, GENERATION_FILE) == 0)
        return sw_staging_add_json(staging, name, changes->generation);
    if (changes->settings && strcmp(name, SETTINGS_FILE) == 0)
        return sw_staging_add_json(staging, name, changes->settings);
    if (changes->chat_template.at && strcmp(name, TEMPLATE_FILE) == 0)
        return sw_staging_add_text(staging, name, SW_STRING_VIEW(changes->chat_template));
    const sw_file *original = sw_originals_find(&model->originals, name);
    bool is_old_template = changes->chat_template.at && strstr(name, "chat_template");
    return original && !is_old_template ? sw_staging_add_copy(staging, name, original)
                                        : sw_staging_add_absence(staging, name, original);
}

typedef struct saving {
    const sw_model *model;
    sw_staging *staging;
} saving;

static sw_status rule_out_template(void *user, const char *name, const char *path)
{
    (void)path;
    const saving *save = user;
    return sw_originals_find(&save->model->originals, name)
               ? SW_OK
               : sw_staging_add_absence(save->staging, name, NULL);
}

sw_status sw_companions_stage(const sw_model *model, sw_staging *staging)
{
    for (size_t i = 0; i < SW_COUNT(sw_companions); i++)
        SW_TRY(stage_file(model, staging, sw_companions[i]));

    /* Beside the default one, a tokenizer may have named templates, such as one for tools. */
    SW_EACH (original, model->originals.list)
        if (strchr(original->name, '/'))
            SW_TRY(stage_file(model, staging, original->name));
    sw_path folder, templates;
    SW_TRY(sw_path_join(&folder, staging->folder, staging->subfolder ? staging->subfolder : ""));
    SW_TRY(sw_path_join(&templates, folder.text, SW_NAMED_TEMPLATES));
    return sw_visit_named_templates(templates.text, rule_out_template, &(saving){model, staging});
}
