#include "models/companions.h"

#include "base/numbers.h"
#include "formats/chat/chat.h"
#include "models/model.h"

#include <dirent.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <time.h>

#define GENERATION_FILE "generation_config.json"
#define TEMPLATE_FILE "chat_template.jinja"
#define NAMED_TEMPLATES "additional_chat_templates"

/* ---- What ends a text ---- */

/* transformers reads the special ids of config.json only where there is no generation_config.json. */
static sw_status read_generation(const sw_model *model, json_t **generation)
{
    static const char *const ids[] = {"bos_token_id", "eos_token_id", "pad_token_id"};
    sw_path path;
    SW_TRY(sw_folder_file(&path, model->folder.text, GENERATION_FILE));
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

static sw_status add_ends(const sw_model *model, const sw_save_options *options, sw_tokenizer *tokenizer,
                          json_t *generation)
{
    if (tokenizer->end != SW_NO_TOKEN && tokenizer->end < model->info.vocabulary)
        SW_TRY(add_to(generation, "eos_token_id", json_integer(tokenizer->end)));
    if (!options->has_conversations)
        return SW_OK;
    sw_chat *chat = NULL;
    sw_chat_marker marker;
    const sw_chat_origin origin = {model->folder.text, options->chat_template, time(NULL)};
    sw_status status = sw_chat_open(&origin, tokenizer, &chat);
    if (status == SW_OK)
        status = sw_chat_end_marker(chat, &marker);
    if (status == SW_OK)
        status = add_marker(generation, tokenizer, marker);
    sw_chat_close(chat);
    return status;
}

static sw_status change_generation(const sw_model *model, const sw_save_options *options, json_t **changed)
{
    sw_tokenizer *tokenizer;
    sw_status status = sw_tokenizer_open(model->folder.text, &tokenizer);
    if (status != SW_OK) /* a model that trains on token files needs no tokenizer that we can read */
        return options->has_conversations || status == SW_ERR_MEMORY ? status : SW_OK;
    json_t *original = NULL, *generation = NULL;
    status = read_generation(model, &original);
    if (status == SW_OK)
        status = (generation = json_copy(original)) ? add_ends(model, options, tokenizer, generation)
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

sw_status sw_companions_prepare(sw_model *model, const sw_save_options *options)
{
    sw_companion_changes *changes = &model->changes;
    const char *template_file = options->chat_template ? options->chat_template : "";
    if (changes->is_known && changes->has_conversations == options->has_conversations &&
        strcmp(changes->template_file.text, template_file) == 0)
        return SW_OK;
    sw_companion_changes_free(changes);
    changes->has_conversations = options->has_conversations;
    SW_TRY(sw_path_join(&changes->template_file, "", template_file));
    if (options->chat_template)
        SW_TRY(read_template(template_file, &changes->chat_template));
    SW_TRY(change_generation(model, options, &changes->generation));
    changes->is_known = true;
    return SW_OK;
}

void sw_companion_changes_free(sw_companion_changes *changes)
{
    free(changes->chat_template.at);
    json_decref(changes->generation);
    *changes = (sw_companion_changes){0};
}

sw_status sw_companions_measure(const sw_model *model, double *bytes)
{
    for (size_t i = 0; i < SW_COUNT(sw_companions); i++) {
        sw_path path;
        int64_t file_bytes = 0;
        SW_TRY(sw_folder_file(&path, model->folder.text, sw_companions[i]));
        if (sw_path_exists(path.text))
            SW_TRY(sw_file_size(path.text, &file_bytes));
        *bytes += (double)file_bytes;
    }
    return SW_OK;
}

/* ---- Saving ---- */

/* Beside the default one, a tokenizer may have named templates, such as one for tools. With a new template
 * they are not copied, and any copies from an earlier save are removed. */
static sw_status save_named_templates(const sw_model *model, const char *folder)
{
    sw_path from, to, file;
    SW_TRY(sw_folder_file(&from, model->folder.text, NAMED_TEMPLATES));
    SW_TRY(sw_path_join(&to, folder, NAMED_TEMPLATES));
    if (!sw_path_exists(from.text))
        return SW_OK;
    DIR *listing = opendir(from.text);
    if (!listing)
        return sw_fail_errno("list the folder", from.text);
    bool copies = !model->changes.chat_template.at;
    sw_status status = copies ? sw_make_folder(to.text) : SW_OK;
    for (const struct dirent *entry; status == SW_OK && (entry = readdir(listing));)
        if (fnmatch("*.jinja", entry->d_name, FNM_PERIOD) == 0 &&
            (status = sw_path_join(&file, from.text, entry->d_name)) == SW_OK)
            status = copies ? sw_file_copy(file.text, to.text, entry->d_name)
                            : sw_folder_remove(to.text, entry->d_name);
    closedir(listing);
    return status;
}

/* Some programs look for the template in tokenizer_config.json first, so the old one must not stay there. */
static sw_status copy_without_template(const char *path, const char *folder, const char *name)
{
    json_t *settings;
    SW_TRY(sw_json_load(path, &settings));
    sw_status status = json_object_del(settings, "chat_template") == 0 ? sw_json_save(settings, folder, name)
                                                                       : sw_file_copy(path, folder, name);
    json_decref(settings);
    return status;
}

static sw_status save_file(const sw_model *model, const char *folder, const char *name)
{
    const sw_companion_changes *changes = &model->changes;
    bool has_new_template = changes->chat_template.at;
    if (changes->generation && strcmp(name, GENERATION_FILE) == 0)
        return sw_json_save(changes->generation, folder, name);
    if (has_new_template && strcmp(name, TEMPLATE_FILE) == 0)
        return sw_file_put(folder, name, changes->chat_template.at, changes->chat_template.n);
    if (has_new_template && strcmp(name, "chat_template.json") == 0)
        return sw_folder_remove(folder, name);
    sw_path path;
    SW_TRY(sw_folder_file(&path, model->folder.text, name));
    if (!sw_path_exists(path.text))
        return SW_OK;
    return has_new_template && strcmp(name, "tokenizer_config.json") == 0
               ? copy_without_template(path.text, folder, name)
               : sw_file_copy(path.text, folder, name);
}

sw_status sw_companions_save(const sw_model *model, const char *folder)
{
    for (size_t i = 0; i < SW_COUNT(sw_companions); i++)
        SW_TRY(save_file(model, folder, sw_companions[i]));
    return save_named_templates(model, folder);
}
