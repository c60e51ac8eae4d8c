/* sw_model_add_lora(): new adapters, or those of the model's folder to train further, and the parameters that
 * train whole beside them. */
#include "models/model.h"

#include "base/guest.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>

static sw_status set_whole(sw_lora *lora, const char *parameter, bool trains)
{
    return json_object_set_new(lora->whole, parameter, json_boolean(trains)) == 0
               ? SW_OK
               : sw_fail_memory("a list of parameters");
}

/* ---- Unfreezing ---- */

/* A tied embedding answers to the head's name too. */
static bool matches(const sw_model *model, const char *pattern, const char *parameter)
{
    const sw_family *family = model->family;
    return fnmatch(pattern, parameter, 0) == 0 ||
           (strcmp(parameter, family->embedding) == 0 && sw_model_is_tied(model) &&
            fnmatch(pattern, family->head, 0) == 0);
}

static sw_status unfreeze(sw_model *model, const char *pattern)
{
    bool has_matched = false;
    size_t n_parameters = sw_graph_n_parameters(model->outline);
    for (size_t i = 0; pattern && i < n_parameters; i++) {
        const char *name = sw_value_name(sw_graph_parameter(model->outline, i));
        if (!matches(model, pattern, name))
            continue;
        has_matched = true;
        SW_TRY(set_whole(&model->lora, name, true));
    }
    if (has_matched)
        return SW_OK;
    return sw_fail(SW_ERR_SETTING,
                   "'%.200s' matches no parameter to unfreeze; their names are like '%s' and '%s'",
                   pattern ? pattern : "", model->family->embedding,
                   sw_value_name(sw_graph_parameter(model->outline, n_parameters / 2)));
}

/* ---- Training the folder's adapter further ---- */

#define OR_MERGE "for other adapters, merge this one first with 'shardweave export --model DIR --out MERGED'"

static sw_status check_targets(const sw_model *model, const sw_lora_options *options)
{
    const sw_linear_layers *theirs = &model->adapter.layers;
    sw_lora asked = {0};
    sw_status status = sw_lora_choose(&asked, &model->linear_layers, options);
    bool are_same = asked.layers.n == theirs->n;
    for (size_t i = 0; are_same && i < theirs->n; i++)
        are_same = strcmp(asked.layers.at[i].name, theirs->at[i].name) == 0;
    sw_lora_free(&asked);
    if (status != SW_OK || are_same)
        return status;
    return sw_fail(SW_ERR_SETTING,
                   "the adapter in '%s' is on other layers than '%.200s'; leave out the targets to train it "
                   "further; " OR_MERGE,
                   model->folder.text, options->targets);
}

static sw_status check_fit(sw_model *model, const sw_lora_options *options)
{
    sw_adapter *adapter = &model->adapter;
    int64_t rank = sw_adapter_rank(&adapter->config);
    double alpha = sw_adapter_alpha(&adapter->config);
    if (options->rank != rank || (options->alpha != 0 && options->alpha != alpha))
        return sw_fail(SW_ERR_SETTING,
                       "the adapter in '%s' has the LoRA rank %" PRId64
                       " and alpha %g, which training it further keeps; " OR_MERGE,
                       model->folder.text, rank, alpha);
    if (sw_linear_layer_of(&adapter->layers, model->family->embedding) ||
        sw_linear_layer_of(&adapter->layers, model->family->head))
        return sw_fail(SW_ERR_SETTING,
                       "the adapter in '%s' has LoRA on the embedding or the head, which cannot be trained "
                       "further; " OR_MERGE,
                       model->folder.text);
    return options->targets ? check_targets(model, options) : SW_OK;
}

/* What PEFT trained goes on training. The rest of what the adapter replaces is only saved again. */
static sw_status take_whole(sw_model *model)
{
    const sw_adapter *adapter = &model->adapter;
    bool trains_biases =
        !sw_json_has(adapter->config.fields, "bias", "none") && sw_config_has(&adapter->config, "bias");
    for (size_t i = 0; i < sw_graph_n_parameters(model->outline); i++) {
        const char *name = sw_value_name(sw_graph_parameter(model->outline, i));
        if (sw_adapter_replacement(adapter, model->family, model->outline, name) &&
            !sw_lora_trains(&model->lora, name))
            SW_TRY(set_whole(&model->lora, name,
                             sw_adapter_saves(adapter, name) ||
                                 (trains_biases &&
                                  sw_string_view_ends(sw_string_view_of(name), sw_string_view_of(".bias")))));
    }
    return SW_OK;
}

static sw_status take_adapter(sw_model *model, const sw_lora_options *options)
{
    sw_lora *lora = &model->lora;
    SW_TRY(check_fit(model, options));
    SW_TRY(take_whole(model));
    SW_EACH (layer, model->adapter.layers) {
        if (sw_lora_trains_layer(lora, layer))
            return sw_fail(SW_ERR_SETTING,
                           "'%s' cannot be unfrozen, as the adapter in '%s' is on it; " OR_MERGE, layer->name,
                           model->folder.text);
        if (!sw_linear_layers_add(&lora->layers, layer))
            return sw_fail_memory("LoRA's layers");
    }
    lora->rank = options->rank;
    lora->config = json_copy(model->adapter.config.fields);
    return lora->config ? SW_OK : sw_fail_memory(SW_ADAPTER_CONFIG_FILE);
}

/* ---- The whole ---- */

/* The base is the model whose weights are read, never one that has the adapter in them. A relative path is
 * made absolute, or it would mean another model, or none, in another working folder. */
static sw_status name_base(sw_model *model, const char *given)
{
    sw_path name, absolute;
    if (sw_adapter_exists(&model->adapter) && !sw_folder_has_weights(model->folder.text))
        SW_TRY(sw_folder_base_name(model->folder.text, &name));
    else
        SW_TRY(sw_path_join(&name, "", given ? given : model->folder.text));
    bool is_relative = *name.text != '/' && realpath(name.text, absolute.text);
    json_t *text = json_string(is_relative ? absolute.text : name.text); /* NULL unless it is UTF-8 */
    return json_object_set_new(model->lora.config, "base_model_name_or_path", text ? text : json_null()) == 0
               ? SW_OK
               : sw_fail_memory(SW_ADAPTER_CONFIG_FILE);
}

static sw_status add_lora(sw_model *model, const sw_lora_options *options)
{
    if (options->n_unfreeze > 0 && !options->unfreeze)
        return sw_fail(SW_ERR_ARGUMENT, "sw_lora_options.n_unfreeze is %zu, but unfreeze is NULL",
                       options->n_unfreeze);
    model->lora.whole = json_object();
    for (size_t i = 0; i < options->n_unfreeze; i++)
        SW_TRY(unfreeze(model, options->unfreeze[i]));
    SW_TRY(sw_adapter_exists(&model->adapter) ? take_adapter(model, options)
                                              : sw_lora_choose(&model->lora, &model->linear_layers, options));
    return name_base(model, options->base_model);
}

sw_status sw_model_add_lora(sw_model *model, const sw_lora_options *options)
{
    SW_AS_GUEST;
    if (!model)
        return sw_fail(SW_ERR_ARGUMENT, "sw_model_add_lora: model is NULL");
    if (model->lora.rank)
        return sw_fail(SW_ERR_STATE, "the model '%s' already has adapters", model->folder.text);
    sw_lora_options chosen;
    SW_TRY(sw_struct_import(&chosen, sizeof chosen, options, "sw_lora_options"));
    sw_status status = add_lora(model, &chosen);
    if (status != SW_OK)
        sw_lora_free(&model->lora);
    model->info.n_adapter_parameters = sw_lora_n_parameters(&model->lora);
    return status;
}
