/* tokenizer.json is only part of a folder's tokenizer. transformers' AutoTokenizer also takes special and
 * added tokens from three other files, and some of its classes keep only the vocabulary and the merges of
 * tokenizer.json and bring their own rules. This file edits tokenizer.json in memory to the same effect. */
#include "formats/tokenizer/tokenizer.h"

#include "base/error.h"
#include "base/numbers.h"
#include "formats/model/model_folder.h"

#include <stdlib.h>

typedef struct folder_files {
    const char *folder;
    json_t *root;                           /* tokenizer.json */
    json_t *model, *settings;               /* config.json and tokenizer_config.json */
    json_t *special_map, *added_map;        /* special_tokens_map.json and added_tokens.json */
    json_t *specials;                       /* the named special tokens, each a string or an object */
    json_t *tokens;                         /* the added tokens by their content, in the order of their ids */
    const struct tokenizer_class *rebuilds; /* NULL if tokenizer.json is taken as it is */
} folder_files;

static sw_status check_memory(int jansson_result)
{
    return jansson_result == 0 ? SW_OK : sw_fail_memory("a tokenizer");
}

/* A file that is absent reads as an empty object. */
static sw_status load(const char *folder, const char *name, json_t **object)
{
    sw_path path;
    SW_TRY(sw_folder_file(&path, folder, name));
    if (sw_path_exists(path.text))
        return sw_json_load(path.text, object);
    *object = json_object();
    return check_memory(!*object);
}

/* ---- Classes ---- */

#define QWEN2_WORDS                                                                                          \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|"      \
    "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

static bool adds_space(const json_t *settings, bool fallback)
{
    const json_t *value = sw_json_field(settings, "add_prefix_space");
    return value ? sw_json_is_truthy(value) : fallback;
}

static json_t *gpt2_rules(const json_t *settings)
{
    return json_pack("{s:n, s:{s:s, s:b}, s:{s:s}}", "normalizer", "pre_tokenizer", "type", "ByteLevel",
                     "add_prefix_space", adds_space(settings, false), "decoder", "type", "ByteLevel");
}

static json_t *qwen2_rules(const json_t *settings)
{
    json_t *split = json_pack("{s:s, s:{s:s}, s:s}", "type", "Split", "pattern", "Regex", QWEN2_WORDS,
                              "behavior", "Isolated");
    json_t *bytes = json_pack("{s:s, s:b, s:b}", "type", "ByteLevel", "add_prefix_space",
                              adds_space(settings, false), "use_regex", false);
    return json_pack("{s:{s:s}, s:{s:s, s:[o, o]}, s:{s:s}}", "normalizer", "type", "NFC", "pre_tokenizer",
                     "type", "Sequence", "pretokenizers", split, bytes, "decoder", "type", "ByteLevel");
}

static json_t *llama_rules(const json_t *settings)
{
    const char *scheme = sw_json_is_truthy(json_object_get(settings, "legacy")) ? "always" : "first";
    json_t *spaces =
        json_pack("{s:s, s:s, s:s, s:b}", "type", "Metaspace", "replacement", SW_META_SPACE, "prepend_scheme",
                  adds_space(settings, true) ? scheme : "never", "split", false);
    return json_pack("{s:n, s:o, s:{s:s, s:[O, {s:s}]}}", "normalizer", "pre_tokenizer", spaces, "decoder",
                     "type", "Sequence", "decoders", spaces, "type", "ByteFallback");
}

static const char *const standard_names[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                             "pad_token", "cls_token", "mask_token"};

typedef struct tokenizer_class {
    const char *name;
    json_t *(*rules)(const json_t *settings); /* the parts of tokenizer.json that it replaces */
    bool byte_level;
    const char *defaults[SW_COUNT(standard_names)];
} tokenizer_class;

#define END_OF_TEXT "<|endoftext|>"

static const tokenizer_class classes[] = {
    {"GPT2Tokenizer", gpt2_rules, true, {END_OF_TEXT, END_OF_TEXT, END_OF_TEXT}},
    {"Qwen2Tokenizer", qwen2_rules, true, {NULL, END_OF_TEXT, END_OF_TEXT, NULL, END_OF_TEXT}},
    {"LlamaTokenizer", llama_rules, false, {"<s>", "</s>", "<unk>"}},
};

static const char *class_name(const folder_files *files)
{
    const char *named = json_string_value(json_object_get(files->settings, "tokenizer_class"));
    if (!named)
        named = json_string_value(json_object_get(files->model, "tokenizer_class"));
    /* For these two, transformers distrusts the class that the folder names. */
    if (sw_json_has(files->model, "model_type", "mistral"))
        return "";
    if (sw_json_has(files->model, "model_type", "qwen2"))
        return "Qwen2Tokenizer";
    if (named)
        return named;
    if (sw_json_has(files->model, "model_type", "qwen3"))
        return "Qwen2Tokenizer";
    return sw_json_has(files->model, "model_type", "gpt2") ? "GPT2Tokenizer" : "";
}

static bool has_byte_level(const json_t *part)
{
    const json_t *parts = json_object_get(part, "pretokenizers");
    for (size_t i = 0; i < json_array_size(parts); i++)
        if (has_byte_level(json_array_get(parts, i)))
            return true;
    return sw_json_has(part, "type", "ByteLevel");
}

/* A class's rules would garble a vocabulary of the other kind, so there tokenizer.json stands. */
static const tokenizer_class *find_class(const folder_files *files)
{
    sw_string_view name = sw_string_view_of(class_name(files));
    if (sw_string_view_ends(name, sw_string_view_of("Fast")))
        name.n -= strlen("Fast");
    bool byte_level = has_byte_level(json_object_get(files->root, "pre_tokenizer"));
    for (size_t i = 0; i < SW_COUNT(classes); i++)
        if (sw_string_view_equals(name, sw_string_view_of(classes[i].name)) &&
            classes[i].byte_level == byte_level)
            return &classes[i];
    return NULL;
}

static sw_status apply_class(folder_files *files)
{
    json_t *model = json_object_get(files->root, "model");
    bool falls_back = !files->rebuilds->byte_level;
    SW_TRY(check_memory(json_object_update_new(files->root, files->rebuilds->rules(files->settings))));
    if (!json_is_object(model)) /* its reader says so */
        return SW_OK;
    return check_memory(
        json_object_update_new(model, json_pack("{s:n, s:n, s:b, s:b}", "dropout", "unk_token",
                                                "ignore_merges", false, "byte_fallback", falls_back)));
}

/* ---- Added tokens ---- */

/* A token is written as its text, or as an object with the text and its flags. */
static const char *content_of(const json_t *token)
{
    return json_string_value(json_is_object(token) ? json_object_get(token, "content") : token);
}

/* A token that is there already keeps its place, and so its id, and takes the new flags. */
static sw_status add_token(folder_files *files, json_t *token, bool special)
{
    const char *content = content_of(token);
    if (!content)
        return sw_fail(SW_ERR_FORMAT,
                       "the tokenizer's files in '%s' have %s for a token; it must be a text, or an object "
                       "with a text as its content",
                       files->folder, sw_json_quote(token).text);
    if (!*content)
        return SW_OK;
    special = special || json_is_true(json_object_get(token, "special"));
    enum { ENTRY_BYTES = 1024 }; /* here and in the lists and tables that it enters later */
    SW_TRY(sw_budget_take(ENTRY_BYTES + 3 * sw_json_weight(token), "the list of added tokens"));
    json_t *entry = json_pack("{s:s, s:b}", "content", content, "normalized", !special);
    SW_TRY(check_memory(json_object_set_new(files->tokens, content, entry)));
    return json_is_object(token) ? check_memory(json_object_update(entry, token)) : SW_OK;
}

static sw_status add_special_token(folder_files *files, json_t *token)
{
    const char *content = content_of(token);
    return content && json_object_get(files->tokens, content) ? SW_OK : add_token(files, token, true);
}

typedef struct numbered_token {
    long long id;
    size_t order; /* of two with one id, the later counts */
    json_t *token;
    bool special;
} numbered_token;

typedef SW_LIST(numbered_token) numbered_tokens;

static int compare_numbered(const void *a, const void *b)
{
    const numbered_token *x = a, *y = b;
    return x->id != y->id ? (x->id > y->id) - (x->id < y->id) : (x->order > y->order) - (x->order < y->order);
}

static sw_status push_numbered(numbered_tokens *list, long long id, json_t *token, bool special)
{
    size_t order = list->n;
    return check_memory(!SW_PUSH(*list, (numbered_token){id, order, token, special}));
}

static json_t *extra_tokens(const json_t *file)
{
    json_t *extra = json_object_get(file, "extra_special_tokens");
    return json_array_size(extra) > 0 ? extra : json_object_get(file, "additional_special_tokens");
}

static bool is_special(const folder_files *files, const char *content)
{
    const json_t *extra = extra_tokens(files->settings);
    for (size_t i = 0; i < SW_COUNT(standard_names) + json_array_size(extra); i++) {
        const char *other =
            content_of(i < SW_COUNT(standard_names) ? json_object_get(files->specials, standard_names[i])
                                                    : json_array_get(extra, i - SW_COUNT(standard_names)));
        if (other && strcmp(other, content) == 0)
            return true;
    }
    return false;
}

/* `keep` owns the strings that are made for added_tokens.json. */
static sw_status list_numbered(const folder_files *files, numbered_tokens *list, json_t *keep)
{
    const char *key;
    json_t *value, *decoder = json_object_get(files->settings, "added_tokens_decoder");
    json_object_foreach (decoder, key, value)
        SW_TRY(push_numbered(list, strtoll(key, NULL, 10), value, false));
    if (decoder)
        return SW_OK;
    json_object_foreach (files->added_map, key, value) {
        json_t *content = json_string(key);
        SW_TRY(check_memory(json_array_append_new(keep, content)));
        SW_TRY(push_numbered(list, json_integer_value(value), content, is_special(files, key)));
    }
    size_t i;
    json_array_foreach (json_object_get(files->root, "added_tokens"), i, value)
        SW_TRY(push_numbered(list, json_integer_value(json_object_get(value, "id")), value, false));
    return SW_OK;
}

/* The ids only order the tokens: each that the vocabulary lacks gets the next free id. */
static sw_status add_numbered_tokens(folder_files *files)
{
    numbered_tokens list = {0};
    json_t *keep = json_array();
    sw_status status = list_numbered(files, &list, keep);
    if (list.n > 0)
        qsort(list.at, list.n, sizeof *list.at, compare_numbered);
    for (size_t i = 0; status == SW_OK && i < list.n; i++)
        if (i + 1 == list.n || list.at[i + 1].id != list.at[i].id)
            status = add_token(files, list.at[i].token, list.at[i].special);
    free(list.at);
    json_decref(keep);
    return status;
}

/* ---- Special tokens ---- */

/* Null in a standard name means that there is no such token, whatever the class's default. */
static sw_status collect_specials(json_t *specials, json_t *file)
{
    const char *name;
    json_t *value;
    json_object_foreach (file, name, value)
        if (sw_string_view_ends(sw_string_view_of(name), sw_string_view_of("_token")) &&
            !json_is_boolean(value))
            SW_TRY(check_memory(json_object_set(specials, name, value)));
    value = json_object_get(file, "extra_special_tokens");
    return json_is_object(value) ? check_memory(json_object_update(specials, value)) : SW_OK;
}

/* A default that the tokenizer lacks would get an id that the model has never seen, so it is left out. */
static sw_status set_default(folder_files *files, const char *name, const char *content)
{
    const json_t *vocabulary = json_object_get(json_object_get(files->root, "model"), "vocab");
    if (!content || json_object_get(files->specials, name) ||
        (!json_object_get(vocabulary, content) && !json_object_get(files->tokens, content)))
        return SW_OK;
    return check_memory(json_object_set_new(files->specials, name, json_string(content)));
}

static sw_status name_token(folder_files *files, const char *name, json_t *named)
{
    json_t *token = json_object_get(files->specials, name);
    if (!token || json_is_null(token))
        return SW_OK;
    SW_TRY(add_special_token(files, token));
    const char *content = content_of(token);
    return *content ? check_memory(json_object_set_new(named, name, json_string(content))) : SW_OK;
}

static sw_status add_special_tokens(folder_files *files, json_t *named)
{
    if (!files->rebuilds)
        SW_TRY(
            set_default(files, "pad_token",
                        content_of(json_object_get(json_object_get(files->root, "padding"), "pad_token"))));
    for (size_t i = 0; i < SW_COUNT(standard_names); i++) {
        SW_TRY(set_default(files, standard_names[i], files->rebuilds ? files->rebuilds->defaults[i] : NULL));
        SW_TRY(name_token(files, standard_names[i], named));
    }
    const char *name;
    json_t *token;
    json_object_foreach (files->specials, name, token)
        if (content_of(token))
            SW_TRY(name_token(files, name, named));

    size_t i;
    json_t *own = extra_tokens(files->settings);
    json_array_foreach (own, i, token)
        SW_TRY(add_special_token(files, token));
    json_array_foreach (own ? json_object_get(files->special_map, "extra_special_tokens")
                            : extra_tokens(files->special_map),
                        i, token)
        SW_TRY(add_special_token(files, token));
    return SW_OK;
}

/* ---- The whole ---- */

static sw_status load_files(folder_files *files)
{
    SW_TRY(load(files->folder, "config.json", &files->model));
    SW_TRY(load(files->folder, "tokenizer_config.json", &files->settings));
    if (sw_json_is_truthy(json_object_get(files->settings, "split_special_tokens")))
        return sw_fail(SW_ERR_UNSUPPORTED,
                       "'%s/tokenizer_config.json': split_special_tokens is set, and only false is supported",
                       files->folder);
    /* added_tokens_decoder has replaced the two older files, which may be stale where it exists. */
    if (json_object_get(files->settings, "added_tokens_decoder"))
        return SW_OK;
    SW_TRY(load(files->folder, "special_tokens_map.json", &files->special_map));
    return load(files->folder, "added_tokens.json", &files->added_map);
}

static sw_status merge(folder_files *files, json_t *named)
{
    SW_TRY(check_memory(!files->specials || !files->tokens));
    SW_TRY(load_files(files));
    SW_TRY(collect_specials(files->specials, files->settings));
    SW_TRY(collect_specials(files->specials, files->special_map));
    json_t *token, *listed = json_object_get(files->root, "added_tokens");
    if (listed && !json_is_null(listed) && !json_is_array(listed)) /* its reader says so */
        return SW_OK;

    size_t i;
    files->rebuilds = find_class(files);
    if (files->rebuilds)
        SW_TRY(apply_class(files));
    else
        json_array_foreach (listed, i, token)
            SW_TRY(add_token(files, token, false));
    SW_TRY(add_numbered_tokens(files));
    SW_TRY(add_special_tokens(files, named));

    const char *content;
    listed = json_array();
    SW_TRY(check_memory(json_object_set_new(files->root, "added_tokens", listed)));
    json_object_foreach (files->tokens, content, token)
        SW_TRY(check_memory(json_array_append(listed, token)));
    return SW_OK;
}

sw_status sw_tokenizer_merge_files(const char *folder, json_t *root, json_t *named)
{
    folder_files files = {.folder = folder, .root = root, .specials = json_object(), .tokens = json_object()};
    sw_status status = merge(&files, named);
    json_t *owned[] = {files.model,     files.settings, files.special_map,
                       files.added_map, files.specials, files.tokens};
    for (size_t i = 0; i < SW_COUNT(owned); i++)
        json_decref(owned[i]);
    return status;
}
