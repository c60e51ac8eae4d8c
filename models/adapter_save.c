/* Writing adapters as PEFT's files. Rank 0 writes. */
#include "models/model.h"

#include "base/numbers.h"
#include "models/weights.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct entry {
    char parameter[SW_NAME_BYTES];
    char stored_as[sizeof SW_PEFT_PREFIX + sizeof SW_PEFT_WRAPPED + SW_NAME_BYTES];
    sw_shape shape;
} entry;

typedef struct output {
    const sw_model *model;
    SW_LIST(entry) entries;
    json_t *modules;   /* PEFT's modules_to_save */
    bool saves_biases; /* of layers that have an adapter */
    bool saves_tied;   /* an embedding that is the head too has been trained */
} output;

/* ---- What is saved ---- */

static sw_status add_entry(output *out, const char *parameter, const char *name, const char *middle,
                           sw_shape shape)
{
    entry added = {.shape = shape};
    int module = sw_module_length(name);
    snprintf(added.parameter, sizeof added.parameter, "%s", parameter);
    snprintf(added.stored_as, sizeof added.stored_as, SW_PEFT_PREFIX "%.*s.%s%s", module, name, middle,
             name + module + 1);
    return SW_PUSH(out->entries, added) ? SW_OK : sw_fail_memory("saving the adapters");
}

static sw_status add_module(output *out, const char *parameter)
{
    json_t *module = json_stringn(parameter, (size_t)sw_module_length(parameter));
    if (json_equal(module, json_array_get(out->modules, json_array_size(out->modules) - 1))) {
        json_decref(module);
        return SW_OK;
    }
    return json_array_append_new(out->modules, module) == 0 ? SW_OK : sw_fail_memory("saving the adapters");
}

/* PEFT wants all parameters of a module in modules_to_save, even those that stayed frozen. */
static sw_status add_parameter(output *out, const sw_value *parameter)
{
    const sw_model *model = out->model;
    const char *name = sw_value_name(parameter);
    char weight[SW_NAME_BYTES], bias[SW_NAME_BYTES];
    snprintf(weight, sizeof weight, "%.*s.weight", sw_module_length(name), name);
    snprintf(bias, sizeof bias, "%.*s.bias", sw_module_length(name), name);
    bool is_adapted = sw_linear_layer_of(&model->lora.layers, weight);
    bool is_module =
        !is_adapted && (sw_lora_trains(&model->lora, weight) || sw_lora_trains(&model->lora, bias));
    if (!is_module && !json_object_get(model->lora.whole, name))
        return SW_OK;
    out->saves_biases |= is_adapted && sw_lora_trains(&model->lora, name);
    SW_TRY(add_entry(out, name, name, is_adapted ? SW_PEFT_WRAPPED : "", sw_value_shape(parameter)));
    if (is_module)
        SW_TRY(add_module(out, name));
    if (strcmp(name, model->family->embedding) != 0 || !sw_model_is_tied(model))
        return SW_OK;

    /* PEFT has the head as a module of its own, so it gets a copy. */
    out->saves_tied = is_module;
    SW_TRY(add_entry(out, name, model->family->head, "", sw_value_shape(parameter)));
    return is_module ? add_module(out, model->family->head) : SW_OK;
}

static sw_status list_entries(output *out)
{
    const sw_model *model = out->model;
    for (size_t i = 0; i < 2 * model->lora.layers.n; i++) {
        sw_lora_matrix matrix = sw_lora_matrix_at(&model->lora, i);
        SW_TRY(add_entry(out, matrix.name, matrix.name, "", matrix.shape));
    }
    for (size_t i = 0; i < sw_graph_n_parameters(model->outline); i++)
        SW_TRY(add_parameter(out, sw_graph_parameter(model->outline, i)));
    return SW_OK;
}

/* ---- Writing ---- */

static sw_status begin(const output *out, const char *folder, sw_weights_file *weights)
{
    sw_path subfolder;
    SW_TRY(sw_path_join(&subfolder, folder, SW_ADAPTER_FOLDER));
    sw_tensor_entry *tensors = calloc(out->entries.n + 1, sizeof *tensors);
    if (!tensors)
        return sw_fail_memory("saving the adapters");
    for (size_t i = 0; i < out->entries.n; i++)
        tensors[i] = (sw_tensor_entry){out->entries.at[i].stored_as, out->entries.at[i].shape};
    sw_status status =
        sw_weights_begin_with(weights, tensors, out->entries.n, subfolder.text, SW_ADAPTER_FILE, SW_F32);
    free(tensors);
    return status;
}

static sw_status stage_config(const output *out, sw_staging *staging)
{
    json_t *config = json_copy(out->model->lora.config);
    bool is_whole = json_object_set_new(config, "lora_dropout", json_real(0)) == 0;
    if (json_array_size(out->modules) > 0)
        is_whole &= json_object_set(config, "modules_to_save", out->modules) == 0;
    if (out->saves_biases && !sw_json_has(config, "bias", "all"))
        is_whole &= json_object_set_new(config, "bias", json_string("lora_only")) == 0;
    if (out->saves_tied)
        is_whole &= json_object_set_new(config, "ensure_weight_tying", json_true()) == 0;
    sw_status status = is_whole ? sw_staging_add_json(staging, SW_ADAPTER_CONFIG_FILE, config)
                                : sw_fail_memory(SW_ADAPTER_CONFIG_FILE);
    json_decref(config);
    return status;
}

static void free_output(output *out)
{
    json_decref(out->modules);
    free(out->entries.at);
}

sw_status sw_model_stage_adapter(const sw_model *model, sw_staging *staging)
{
    output out = {model, .modules = json_array()};
    staging->subfolder = SW_ADAPTER_FOLDER;
    sw_status status = list_entries(&out);
    if (status == SW_OK)
        status = sw_companions_stage(model, staging);
    if (status == SW_OK)
        status = stage_config(&out, staging);
    staging->subfolder = NULL;
    free_output(&out);
    return status;
}

sw_status sw_model_write_adapter(const sw_model *model, const sw_weights_source *source, const char *folder,
                                 sw_weights_file *weights)
{
    output out = {model, .modules = json_array()};
    bool writes = sw_context_rank(source->context) == 0;
    sw_status status = list_entries(&out);
    status = sw_agree(source->context, status == SW_OK && writes ? begin(&out, folder, weights) : status);
    SW_EACH (tensor, out.entries)
        if (status == SW_OK)
            status =
                sw_weights_append(weights, source, tensor->parameter, sw_shape_size(tensor->shape), NULL);
    free_output(&out);
    return status;
}
