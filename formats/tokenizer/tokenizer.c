#include "formats/tokenizer/tokenizer.h"

#include "base/error.h"
#include "formats/model/model_folder.h"

#include <stdlib.h>

/* ---- Special ids ---- */

static sw_status add_special_id(const char *path, const char *field, const json_t *value, sw_ids *ids)
{
    double number = json_number_value(value);
    if (!json_is_number(value) || number < -1 || number > INT32_MAX || number != (int32_t)number)
        return sw_fail(SW_ERR_FORMAT, "'%s': %s has %s; it must be a token's id", path, field,
                       sw_json_quote(value).text);
    SW_EACH (id, *ids)
        if (*id == (int32_t)number)
            return SW_OK;
    return number < 0 || SW_PUSH(*ids, (int32_t)number) ? SW_OK : sw_fail_memory(field);
}

/* A field holds an id, a list of them, or null. */
static sw_status add_special_ids(const char *path, const json_t *config, const char *field, sw_ids *ids)
{
    const json_t *value = json_object_get(config, field);
    for (size_t i = 0; i < json_array_size(value); i++)
        SW_TRY(add_special_id(path, field, json_array_get(value, i), ids));
    return !value || json_is_null(value) || json_is_array(value) ? SW_OK
                                                                 : add_special_id(path, field, value, ids);
}

/* `starts` may be NULL. */
static sw_status read_special_ids(const char *folder, const char *name, sw_ids *starts, sw_ids *ends)
{
    sw_path path;
    json_t *config;
    SW_TRY(sw_folder_file(&path, folder, name));
    if (!sw_path_exists(path.text))
        return SW_OK;
    SW_TRY(sw_json_load(path.text, &config));
    sw_status status = add_special_ids(path.text, config, "eos_token_id", ends);
    if (status == SW_OK && starts)
        status = add_special_ids(path.text, config, "bos_token_id", starts);
    json_decref(config);
    return status;
}

sw_status sw_special_ids_read(const char *folder, sw_special_ids *special)
{
    *special = (sw_special_ids){.separator = SW_NO_TOKEN};
    sw_ids starts = {0};
    sw_status status = read_special_ids(folder, "config.json", &starts, &special->ends);
    if (status == SW_OK)
        status = read_special_ids(folder, "generation_config.json", NULL, &special->ends);
    if (starts.n > 0 || special->ends.n > 0)
        special->separator = starts.n > 0 ? starts.at[0] : special->ends.at[0];
    free(starts.at);
    return status;
}

/* ---- What the readers share ---- */

sw_status sw_tokenizer_refuse(const char *owner, const json_t *object, const char *field,
                              const char *supported)
{
    return sw_fail(SW_ERR_UNSUPPORTED, "%s%s%s is %s, and only %s is supported", owner, *owner ? "." : "",
                   field, sw_json_quote(json_object_get(object, field)).text, supported);
}

sw_status sw_tokenizer_read_flag(const char *owner, const json_t *object, const char *field, bool fallback,
                                 bool *flag)
{
    const json_t *value = json_object_get(object, field);
    *flag = json_is_boolean(value) ? json_is_true(value) : fallback;
    if (!value || json_is_null(value) || json_is_boolean(value))
        return SW_OK;
    return sw_tokenizer_refuse(owner, object, field, "true or false");
}

sw_status sw_tokenizer_read_parts(sw_tokenizer *tokenizer, const json_t *part, const char *list,
                                  sw_part_reader *read)
{
    if (!part || json_is_null(part))
        return SW_OK;
    if (!sw_json_has(part, "type", "Sequence"))
        return read(tokenizer, part);
    const json_t *parts = json_object_get(part, list);
    if (!json_is_array(parts))
        return sw_tokenizer_refuse("Sequence", part, list, "a list");
    for (size_t i = 0; i < json_array_size(parts); i++)
        SW_TRY(sw_tokenizer_read_parts(tokenizer, json_array_get(parts, i), list, read));
    return SW_OK;
}

/* ---- Opening ---- */

/* `truncation` and `padding` only record the last call before the file was saved, so they are not read. */
static sw_status read_root(sw_tokenizer *tokenizer, const json_t *root)
{
    SW_TRY(sw_tokenizer_read_model(tokenizer, root));
    SW_TRY(sw_tokenizer_read_steps(tokenizer, root));
    SW_TRY(sw_tokenizer_read_frame(tokenizer, root));
    return sw_tokenizer_read_decoder(tokenizer, root);
}

static sw_status read_folder(sw_tokenizer *tokenizer, const char *folder)
{
    static const char remedy[] = "tokenize the text with another tool, and give token files (.bin)";
    sw_path path;
    json_t *root;
    SW_TRY(sw_folder_file(&path, folder, "tokenizer.json"));
    if (!sw_path_exists(path.text))
        return sw_fail(SW_ERR_IO, "'%s' has no tokenizer.json, which text needs; add it, or %s", folder,
                       remedy);
    SW_TRY(sw_json_load(path.text, &root));
    tokenizer->named = json_object();
    sw_status status = tokenizer->named ? sw_tokenizer_merge_files(folder, root, tokenizer->named)
                                        : sw_fail_memory("a tokenizer");
    if (status != SW_OK) {
        json_decref(root);
        return status;
    }
    status = read_root(tokenizer, root);
    json_decref(root);
    if (status == SW_ERR_UNSUPPORTED)
        return sw_fail(status, "'%s': %s; %s", path.text, sw_last_error(), remedy);
    if (status != SW_OK)
        return sw_fail(status, "'%s': %s", path.text, sw_last_error());
    SW_TRY(sw_special_ids_read(folder, &tokenizer->special));
    const char *end = json_string_value(json_object_get(tokenizer->named, "eos_token")); /* an added token */
    const sw_ids *ends = &tokenizer->special.ends;
    tokenizer->end = end           ? (int32_t)json_integer_value(json_object_get(tokenizer->added_ids, end))
                     : ends->n > 0 ? ends->at[0]
                                   : SW_NO_TOKEN;
    return SW_OK;
}

sw_status sw_tokenizer_open(const char *folder, sw_tokenizer **tokenizer)
{
    if (!folder || !tokenizer)
        return sw_fail(SW_ERR_ARGUMENT, "sw_tokenizer_open: folder or tokenizer is NULL");
    *tokenizer = calloc(1, sizeof **tokenizer);
    sw_status status = *tokenizer ? read_folder(*tokenizer, folder) : sw_fail_memory("a tokenizer");
    if (status != SW_OK) {
        sw_tokenizer_destroy(*tokenizer);
        *tokenizer = NULL;
    }
    return status;
}

void sw_tokenizer_destroy(sw_tokenizer *tokenizer)
{
    if (!tokenizer)
        return;
    SW_EACH (step, tokenizer->steps) {
        SW_EACH (token, step->added)
            free(token->text.at);
        free(step->added.at);
        free(step->from.at);
        free(step->to.at);
        free(step->rewritten.at);
        free(step->edits.at);
        sw_pattern_destroy(step->pattern);
    }
    free(tokenizer->steps.at);
    sw_bpe_close(&tokenizer->bpe);
    free(tokenizer->before.at);
    free(tokenizer->after.at);
    free(tokenizer->decoder.space.at);
    free(tokenizer->decoder.held.at);
    free(tokenizer->decoder.text.at);
    free(tokenizer->special.ends.at);
    free(tokenizer->ids.at);
    json_decref(tokenizer->named);
    json_decref(tokenizer->added_ids);
    free(tokenizer);
}

sw_status sw_tokenizer_describe(const sw_tokenizer *tokenizer, sw_tokenizer_info *info)
{
    if (!tokenizer)
        return sw_fail(SW_ERR_ARGUMENT, "sw_tokenizer_describe: tokenizer is NULL");
    const sw_tokenizer_info ours = {
        .vocabulary = (int64_t)tokenizer->bpe.vocabulary.tokens.n,
        .separator = tokenizer->special.separator,
        .end_ids = tokenizer->special.ends.at,
        .n_end_ids = tokenizer->special.ends.n,
        .end_token = tokenizer->end,
    };
    return sw_struct_export(info, &ours, sizeof ours, "sw_tokenizer_info");
}
