/* The options in PEFT's adapter_config.json. */
#include "models/adapter.h"

#include "base/numbers.h"
#include "base/text.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <float.h>
#include <math.h>
#include <pcre2.h>
#include <stdio.h>

/* The options that are honoured, or that cannot change what a saved adapter computes. Those that choose the
 * layers are among them, because the saved tensors show which were chosen. */
static const char *const accepted[] = {
    "alpha_pattern",       "auto_mapping",      "base_model_name_or_path", "bias",
    "ensure_weight_tying", "eva_config",        "exclude_modules",         "fan_in_fan_out",
    "inference_mode",      "init_lora_weights", "layers_pattern",          "layers_to_transform",
    "lora_alpha",          "lora_dropout",      "megatron_core",           "modules_to_save",
    "peft_type",           "peft_version",      "qalora_group_size",       "r",
    "rank_pattern",        "revision",          "runtime_config",          "target_modules",
    "task_type",           "use_rslora",
};

#define MERGE_IN_PEFT "merge it with PEFT's merge_and_unload(), and give the merged model"

static bool is_accepted(const char *option)
{
    for (size_t i = 0; i < SW_COUNT(accepted); i++)
        if (strcmp(option, accepted[i]) == 0)
            return true;
    return false;
}

/* Other starts, such as PiSSA's, take something out of the base model's weights. */
static bool leaves_base_alone(const json_t *fields)
{
    static const char option[] = "init_lora_weights";
    return !json_is_string(json_object_get(fields, option)) || sw_json_has(fields, option, "gaussian") ||
           sw_json_has(fields, option, "eva") || sw_json_has(fields, option, "orthogonal");
}

static bool is_list_of_names(const json_t *list)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        if (sw_json_text(json_array_get(list, i)).n == 0)
            return false;
    return !list || json_is_array(list);
}

sw_status sw_adapter_check_config(sw_config_file *config)
{
    if (!sw_json_has(config->fields, "peft_type", "LORA"))
        sw_config_refuse(config, SW_ERR_UNSUPPORTED, "peft_type", "only LORA is supported");
    if (sw_config_has(config, "task_type") && !sw_json_has(config->fields, "task_type", "CAUSAL_LM"))
        sw_config_refuse(config, SW_ERR_UNSUPPORTED, "task_type", "only CAUSAL_LM is supported");
    if (!leaves_base_alone(config->fields))
        sw_config_refuse(config, SW_ERR_UNSUPPORTED, "init_lora_weights",
                         "such an adapter changes its base model's weights; " MERGE_IN_PEFT);
    const char *option;
    const json_t *value;
    json_object_foreach (config->fields, option, value)
        if (!is_accepted(option) && sw_json_is_truthy(value))
            sw_config_refuse(config, SW_ERR_UNSUPPORTED, option,
                             "an adapter with that option is not supported; " MERGE_IN_PEFT);
    if (!is_list_of_names(sw_json_field(config->fields, "modules_to_save")))
        sw_config_refuse(config, SW_ERR_FORMAT, "modules_to_save", "it must be a list of names");
    return sw_config_status(config);
}

/* ---- Ranks and scales ---- */

/* A key of rank_pattern or alpha_pattern is a regular expression for the last parts of a layer's name. */
static bool pattern_matches(sw_config_file *config, const char *option, const char *key, const char *layer)
{
    char source[4 * SW_NAME_BYTES] = "";
    sw_append(source, sizeof source, "(.*\\.)?(%s)$", key);
    int error;
    size_t offset;
    pcre2_code *code =
        pcre2_compile((PCRE2_SPTR)source, PCRE2_ZERO_TERMINATED, PCRE2_ANCHORED, &error, &offset, NULL);
    pcre2_match_data *match = code ? pcre2_match_data_create(1, NULL) : NULL;
    int result = match ? pcre2_match(code, (PCRE2_SPTR)layer, PCRE2_ZERO_TERMINATED, 0, 0, match, NULL)
                       : PCRE2_ERROR_NULL;
    pcre2_match_data_free(match);
    pcre2_code_free(code);
    if (result < 0 && result != PCRE2_ERROR_NOMATCH)
        sw_config_refuse(config, SW_ERR_FORMAT, option,
                         "its key '%.80s' does not work as a regular expression", key);
    return result >= 0;
}

/* The value of the first key that matches. */
static double patterned(sw_config_file *config, const char *option, const char *layer, double fallback)
{
    const char *key;
    json_t *value, *patterns = json_object_get(config->fields, option);
    if (sw_config_enables(config, option) && !json_is_object(patterns))
        sw_config_refuse(config, SW_ERR_FORMAT, option, "it must be an object");
    json_object_foreach (patterns, key, value) {
        if (!json_is_number(value) || fabs(json_number_value(value)) > FLT_MAX)
            sw_config_refuse(config, SW_ERR_FORMAT, option, "its values must be numbers");
        else if (pattern_matches(config, option, key, layer))
            return json_number_value(value);
    }
    return fallback;
}

enum { DEFAULT_RANK = 8, DEFAULT_ALPHA = 8 };

int64_t sw_adapter_rank(sw_config_file *config)
{
    return sw_config_integer(config, "r", DEFAULT_RANK, 1, SW_MAX_WIDTH);
}

double sw_adapter_alpha(sw_config_file *config)
{
    return sw_config_real(config, "lora_alpha", DEFAULT_ALPHA, 0, FLT_MAX);
}

sw_status sw_adapter_size_layer(sw_config_file *config, sw_linear_layer *layer)
{
    double rank = patterned(config, "rank_pattern", layer->name, (double)sw_adapter_rank(config));
    double alpha = patterned(config, "alpha_pattern", layer->name, sw_adapter_alpha(config));
    if (rank < 1 || rank > SW_MAX_WIDTH || rank != floor(rank))
        sw_config_refuse(config, SW_ERR_FORMAT, "rank_pattern", "a rank must be from 1 to %d", SW_MAX_WIDTH);
    SW_TRY(sw_config_status(config));
    layer->rank = (int64_t)rank;
    layer->scale = alpha / (sw_config_enables(config, "use_rslora") ? sqrt(rank) : rank);
    return SW_OK;
}

/* ---- Modules that are saved whole ---- */

sw_status sw_adapter_list_saved(sw_adapter *adapter)
{
    const json_t *modules = json_object_get(adapter->config.fields, "modules_to_save");
    adapter->saved_modules = json_object();
    for (size_t i = 0; i < json_array_size(modules); i++)
        if (json_object_set_new(adapter->saved_modules, json_string_value(json_array_get(modules, i)),
                                json_true()) != 0)
            return sw_fail_memory("an adapter's modules");
    return SW_OK;
}

/* A module's name is any run of the parts of the parameter's name, other than the last. */
bool sw_adapter_saves(const sw_adapter *adapter, const char *parameter)
{
    for (const char *start = parameter; strchr(start, '.'); start = strchr(start, '.') + 1)
        for (const char *end = strchr(start, '.'); end; end = strchr(end + 1, '.')) {
            char module[SW_NAME_BYTES];
            snprintf(module, sizeof module, "%.*s", (int)(end - start), start);
            if (json_object_get(adapter->saved_modules, module))
                return true;
        }
    return false;
}
