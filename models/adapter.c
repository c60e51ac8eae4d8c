/* Finding the place of each of an adapter's tensors in the model, and reading them. */
#include "models/adapter.h"

#include "base/numbers.h"
#include "formats/model/model_folder.h"
#include "formats/ranks.h"
#include "models/weights.h"

#include <stdio.h>
#include <stdlib.h>

sw_status sw_adapter_open(sw_adapter *adapter, const char *folder)
{
    *adapter = (sw_adapter){0};
    bool has_tensors = sw_folder_holds(folder, SW_ADAPTER_FILE);
    if (!sw_folder_holds(folder, SW_ADAPTER_CONFIG_FILE))
        return has_tensors ? sw_fail(SW_ERR_FORMAT,
                                     "'%s' has " SW_ADAPTER_FILE " but no " SW_ADAPTER_CONFIG_FILE
                                     ", which says how to apply it; add that, or remove the adapter",
                                     folder)
                           : SW_OK;
    SW_TRY(sw_config_open_file(&adapter->config, folder, SW_ADAPTER_CONFIG_FILE));
    SW_TRY(sw_adapter_check_config(&adapter->config));
    SW_TRY(sw_adapter_list_saved(adapter));
    if (!has_tensors)
        return sw_fail(SW_ERR_UNSUPPORTED,
                       "'%s' has " SW_ADAPTER_CONFIG_FILE " but no " SW_ADAPTER_FILE
                       "; save the adapter in that form, as PEFT's save_pretrained() does",
                       folder);
    sw_path path;
    SW_TRY(sw_path_join(&path, folder, SW_ADAPTER_FILE));
    return sw_safetensors_add_file(&adapter->tensors, path.text);
}

void sw_adapter_close(sw_adapter *adapter)
{
    sw_config_close(&adapter->config);
    sw_safetensors_close(&adapter->tensors);
    sw_lora_update_free(&adapter->update);
    sw_linear_layers_free(&adapter->layers);
    json_decref(adapter->saved_modules);
    *adapter = (sw_adapter){0};
}

/* ---- Names ---- */

/* The tensor that PEFT stores for the parameter's module, followed by `middle` and `end`. */
static const sw_stored_tensor *find_beside(const sw_adapter *adapter, const char *parameter,
                                           const char *middle, const char *end)
{
    char name[2 * SW_NAME_BYTES];
    snprintf(name, sizeof name, SW_PEFT_PREFIX "%.*s.%s%s", sw_module_length(parameter), parameter, middle,
             end);
    const sw_stored_tensor *tensor = sw_safetensors_find(&adapter->tensors, name);
    return tensor ? tensor : sw_safetensors_find(&adapter->tensors, name + strlen(SW_PEFT_PREFIX));
}

/* A layer that has LoRA's matrices keeps its own parameters one level down. */
static const sw_stored_tensor *find_whole(const sw_adapter *adapter, const char *parameter)
{
    const char *role = parameter + sw_module_length(parameter) + 1;
    const sw_stored_tensor *tensor = find_beside(adapter, parameter, "", role);
    return tensor ? tensor : find_beside(adapter, parameter, SW_PEFT_WRAPPED, role);
}

static const sw_stored_tensor *find_matrix(const sw_adapter *adapter, const char *weight, bool is_b)
{
    const sw_stored_tensor *tensor = find_beside(adapter, weight, "", is_b ? SW_LORA_B : SW_LORA_A);
    return tensor ? tensor : find_beside(adapter, weight, "", is_b ? "lora_embedding_B" : "lora_embedding_A");
}

const sw_stored_tensor *sw_adapter_replacement(const sw_adapter *adapter, const sw_family *family,
                                               const sw_graph *outline, const char *parameter)
{
    const sw_stored_tensor *tensor = find_whole(adapter, parameter);
    if (!tensor && strcmp(parameter, family->embedding) == 0 &&
        !sw_graph_find_parameter(outline, family->head))
        return find_whole(adapter, family->head);
    return tensor;
}

/* ---- The embedding and the head ---- */

static sw_status compare(const sw_safetensors *set, const sw_stored_tensor *a, const sw_stored_tensor *b,
                         bool *are_equal)
{
    enum { RUN = 4096 };
    *are_equal = a && b && sw_shape_equal(a->shape, b->shape);
    for (int64_t first = 0; *are_equal && first < a->n_elements; first += RUN) {
        float x[RUN], y[RUN];
        int64_t count = sw_min(RUN, a->n_elements - first);
        SW_TRY(sw_safetensors_read(set, a, first, count, x));
        SW_TRY(sw_safetensors_read(set, b, first, count, y));
        *are_equal = memcmp(x, y, (size_t)count * sizeof *x) == 0;
    }
    return SW_OK;
}

/* Unless it is told to keep them tied, PEFT trains copies of the embedding and of the head apart. */
static sw_status decide_tying(sw_adapter *adapter, const sw_family *family)
{
    bool keeps_tied = sw_config_enables(&adapter->config, "ensure_weight_tying");
    adapter->unties =
        find_matrix(adapter, family->embedding, false) || find_matrix(adapter, family->head, false);
    if (adapter->unties && keeps_tied)
        sw_config_refuse(&adapter->config, SW_ERR_UNSUPPORTED, "ensure_weight_tying",
                         "that is not supported with LoRA on the embedding or the head");
    if (adapter->unties || keeps_tied ||
        (!sw_adapter_saves(adapter, family->embedding) && !sw_adapter_saves(adapter, family->head)))
        return sw_config_status(&adapter->config);
    bool are_equal;
    SW_TRY(compare(&adapter->tensors, find_whole(adapter, family->embedding),
                   find_whole(adapter, family->head), &are_equal));
    adapter->unties = !are_equal;
    return SW_OK;
}

sw_status sw_adapter_reshape(sw_adapter *adapter, const sw_family *family, const sw_graph *outline,
                             json_t *config)
{
    if (!sw_graph_find_parameter(outline, family->head))
        SW_TRY(decide_tying(adapter, family));
    if (adapter->unties && json_object_set_new(config, "tie_word_embeddings", json_false()) != 0)
        return sw_fail_memory("a config");
    const sw_stored_tensor *table = find_whole(adapter, family->embedding);
    if (table && table->shape.n_dims == 2 &&
        json_object_set_new(config, "vocab_size", json_integer(table->shape.dims[0])) != 0)
        return sw_fail_memory("a config");
    return SW_OK;
}

/* ---- Matching ---- */

typedef struct matching {
    sw_adapter *adapter;
    bool *is_placed; /* for each tensor */
    uint64_t digest;
} matching;

static sw_status place(matching *m, const sw_stored_tensor *tensor, sw_shape wanted)
{
    const sw_safetensors *set = &m->adapter->tensors;
    if (!sw_shape_equal(tensor->shape, wanted))
        return sw_fail(SW_ERR_SHAPE,
                       "'%s': tensor '%s' has shape %s, but the base model and " SW_ADAPTER_CONFIG_FILE
                       " make it %s; they do not belong together",
                       sw_safetensors_path(set, tensor), tensor->name, sw_shape_show(tensor->shape).text,
                       sw_shape_show(wanted).text);
    m->is_placed[tensor - set->tensors.at] = true;
    return sw_weights_sample(set, tensor, &m->digest);
}

/* When it saves resized embeddings, PEFT also stores the two copies that it keeps of a module in
 * modules_to_save: the frozen one, which it does not use, and the trained one again. */
static sw_status place_whole(matching *m, const char *parameter, sw_shape shape)
{
    static const char *const copies[] = {"original_module.", "modules_to_save."};
    const sw_stored_tensor *whole = find_whole(m->adapter, parameter);
    for (size_t i = 0; whole && i < SW_COUNT(copies); i++) {
        const sw_stored_tensor *copy =
            find_beside(m->adapter, parameter, copies[i], parameter + sw_module_length(parameter) + 1);
        if (copy)
            SW_TRY(place(m, copy, shape));
    }
    return whole ? place(m, whole, shape) : SW_OK;
}

/* A matrix without its partner stays unplaced. */
static sw_status match_layer(matching *m, const char *weight, sw_linear_layer layer)
{
    sw_adapter *adapter = m->adapter;
    const sw_stored_tensor *a = find_matrix(adapter, weight, false), *b = find_matrix(adapter, weight, true);
    if (!a || !b)
        return SW_OK;
    snprintf(layer.name, sizeof layer.name, "%.*s", sw_module_length(weight), weight);
    SW_TRY(sw_adapter_size_layer(&adapter->config, &layer));
    SW_TRY(place(m, a, sw_lora_matrix_of(&layer, false).shape));
    SW_TRY(place(m, b, sw_lora_matrix_of(&layer, true).shape));
    m->digest = sw_digest(m->digest, &layer.scale, sizeof layer.scale);
    return sw_linear_layers_add(&adapter->layers, &layer) ? SW_OK : sw_fail_memory("an adapter's layers");
}

static sw_status match_parameter(matching *m, const sw_family *family, const sw_linear_layers *layers,
                                 const sw_value *parameter)
{
    const char *name = sw_value_name(parameter);
    sw_shape shape = sw_value_shape(parameter);
    SW_TRY(place_whole(m, name, shape));
    if (strcmp(name, family->embedding) == 0) /* a look-up is a product with a weight stored as [in, out] */
        return match_layer(m, name,
                           (sw_linear_layer){.in = shape.dims[0], .out = shape.dims[1], .transposed = true});
    if (strcmp(name, family->head) == 0)
        return match_layer(m, name, (sw_linear_layer){.in = shape.dims[1], .out = shape.dims[0]});
    const sw_linear_layer *layer = sw_linear_layer_of(layers, name);
    return layer ? match_layer(m, name, *layer) : SW_OK;
}

static sw_status match_all(matching *m, const sw_family *family, const sw_graph *outline,
                           const sw_linear_layers *layers)
{
    const sw_adapter *adapter = m->adapter;
    for (size_t i = 0; i < sw_graph_n_parameters(outline); i++) {
        const sw_value *parameter = sw_graph_parameter(outline, i);
        const char *name = sw_value_name(parameter);
        SW_TRY(match_parameter(m, family, layers, parameter));
        if (sw_adapter_saves(adapter, name) && !sw_adapter_replacement(adapter, family, outline, name))
            return sw_fail(SW_ERR_FORMAT,
                           "'%s' lacks '%s', which modules_to_save in " SW_ADAPTER_CONFIG_FILE " calls for",
                           adapter->tensors.files.at[0].path, name);
    }
    if (!sw_graph_find_parameter(outline, family->head))
        SW_TRY(place_whole(m, family->head,
                           sw_value_shape(sw_graph_find_parameter(outline, family->embedding))));
    SW_EACH (tensor, adapter->tensors.tensors)
        if (!m->is_placed[tensor - adapter->tensors.tensors.at])
            return sw_fail(SW_ERR_FORMAT,
                           "'%s': tensor '%.200s' has no place in the %s that config.json describes; the "
                           "adapter is incomplete, or of another model",
                           adapter->tensors.files.at[0].path, tensor->name, family->architecture);
    if (adapter->layers.n == 0)
        return sw_fail(SW_ERR_FORMAT, "'%s' has none of LoRA's matrices, so it was not saved whole",
                       adapter->tensors.files.at[0].path);
    return SW_OK;
}

sw_status sw_adapter_match(sw_adapter *adapter, const sw_family *family, const sw_graph *outline,
                           const sw_linear_layers *layers, uint64_t *digest)
{
    matching m = {adapter, calloc(adapter->tensors.tensors.n + 1, sizeof(bool)), *digest};
    sw_status status =
        m.is_placed ? match_all(&m, family, outline, layers) : sw_fail_memory("a list of tensors");
    free(m.is_placed);
    *digest = m.digest;
    return status;
}

/* ---- Reading ---- */

sw_status sw_adapter_read(const sw_adapter *adapter, const char *matrix, int64_t first, int64_t count,
                          float *out)
{
    char weight[SW_NAME_BYTES];
    snprintf(weight, sizeof weight, "%.*sweight", (int)(strlen(matrix) - strlen(SW_LORA_A)), matrix);
    bool is_b = sw_string_view_ends(sw_string_view_of(matrix), sw_string_view_of(SW_LORA_B));
    return sw_safetensors_read(&adapter->tensors, find_matrix(adapter, weight, is_b), first, count, out);
}

static sw_status read_matrix(void *adapter, const char *matrix, int64_t first, int64_t count, float *out)
{
    return sw_adapter_read(adapter, matrix, first, count, out);
}

sw_status sw_adapter_merge(sw_adapter *adapter, const char *parameter, int64_t first, int64_t count,
                           float *weights)
{
    const sw_linear_layer *layer = sw_linear_layer_of(&adapter->layers, parameter);
    if (!layer)
        return SW_OK;
    if (layer != adapter->updated) {
        adapter->updated = NULL;
        sw_lora_update_free(&adapter->update);
        SW_TRY(
            sw_lora_update_read(&adapter->update, layer, &(sw_weights_source){NULL, read_matrix, adapter}));
        adapter->updated = layer;
    }
    sw_lora_update_apply(&adapter->update, first, count, weights);
    return SW_OK;
}
