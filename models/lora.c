#include "models/lora.h"

#include "base/error.h"
#include "base/numbers.h"
#include "base/text.h"
#include "models/family.h"

#include <float.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* PEFT's rule: a target is a layer's name, or its end after a dot. */
static bool matches(const char *target, const sw_linear_layer *layer)
{
    size_t n = strlen(target), length = strlen(layer->name);
    return n <= length && strcmp(layer->name + length - n, target) == 0 &&
           (n == length || layer->name[length - n - 1] == '.');
}

static bool matches_any(const json_t *targets, const sw_linear_layer *layer)
{
    for (size_t i = 0; i < json_array_size(targets); i++)
        if (matches(json_string_value(json_array_get(targets, i)), layer))
            return true;
    return false;
}

static sw_status add_target(json_t *targets, const char *target)
{
    return json_array_append_new(targets, json_string(target)) == 0 ? SW_OK
                                                                    : sw_fail_memory("LoRA's targets");
}

/* The last part of each layer's name, once. */
static sw_status target_all(json_t *targets, const sw_linear_layers *layers)
{
    SW_EACH (layer, *layers)
        if (!matches_any(targets, layer))
            SW_TRY(add_target(targets, strrchr(layer->name, '.') + 1));
    return SW_OK;
}

static sw_status check_target(const char *target, const sw_linear_layers *layers)
{
    SW_EACH (layer, *layers)
        if (matches(target, layer))
            return SW_OK;
    char known[256] = "";
    json_t *all = json_array();
    if (target_all(all, layers) == SW_OK)
        for (size_t i = 0; i < json_array_size(all); i++)
            sw_append(known, sizeof known, "%s%s", i ? ", " : "", json_string_value(json_array_get(all, i)));
    json_decref(all);
    return sw_fail(SW_ERR_SETTING, "the LoRA target '%.80s' names no linear layer of a block; they are %s",
                   target, known);
}

static sw_status target_listed(json_t *targets, const sw_linear_layers *layers, const char *list)
{
    for (const char *item = list, *end; item; item = *end ? end + 1 : NULL) {
        char target[SW_NAME_BYTES]; /* longer than any layer's name, so one that is cut matches none */
        end = strchrnul(item, ',');
        snprintf(target, sizeof target, "%.*s", (int)sw_min(end - item, SW_NAME_BYTES - 1), item);
        SW_TRY(check_target(target, layers));
        SW_TRY(add_target(targets, target));
    }
    return SW_OK;
}

static sw_status choose_layers(sw_lora *lora, const sw_linear_layers *layers, const sw_lora_options *options,
                               double alpha)
{
    json_t *targets = json_object_get(lora->config, "target_modules");
    SW_TRY(options->targets ? target_listed(targets, layers, options->targets) : target_all(targets, layers));
    SW_EACH (layer, *layers) {
        sw_linear_layer adapted = *layer;
        adapted.rank = options->rank;
        adapted.scale = alpha / (double)options->rank;
        if (matches_any(targets, layer) && !sw_lora_trains_layer(lora, layer) &&
            !sw_linear_layers_add(&lora->layers, &adapted))
            return sw_fail_memory("LoRA's layers");
    }
    if (lora->layers.n == 0)
        return sw_fail(SW_ERR_SETTING,
                       "every layer that LoRA targets is unfrozen, which leaves it none to adapt");
    return SW_OK;
}

sw_status sw_lora_choose(sw_lora *lora, const sw_linear_layers *layers, const sw_lora_options *options)
{
    if (options->rank < 1 || options->rank > SW_MAX_WIDTH)
        return sw_fail(SW_ERR_SETTING, "the LoRA rank is %" PRId64 "; it must be from 1 to %d", options->rank,
                       SW_MAX_WIDTH);
    if (!(options->alpha >= 0 && options->alpha <= FLT_MAX))
        return sw_fail(SW_ERR_SETTING, "LoRA's alpha is %g; it must be positive and below %g", options->alpha,
                       FLT_MAX);
    double alpha = options->alpha > 0 ? options->alpha : (double)options->rank;
    bool is_whole = alpha < 0x1p53 && alpha == (double)(json_int_t)alpha; /* some readers take only that */
    lora->rank = options->rank;
    lora->config = json_pack(
        "{s:s, s:s, s:I, s:o, s:[], s:b, s:s, s:b}", "peft_type", "LORA", "task_type", "CAUSAL_LM", "r",
        (json_int_t)lora->rank, "lora_alpha", is_whole ? json_integer((json_int_t)alpha) : json_real(alpha),
        "target_modules", "fan_in_fan_out", layers->at[0].transposed, "bias", "none", "inference_mode", true);
    return lora->config ? choose_layers(lora, layers, options, alpha) : sw_fail_memory("LoRA's options");
}

void sw_lora_free(sw_lora *lora)
{
    sw_linear_layers_free(&lora->layers);
    json_decref(lora->whole);
    json_decref(lora->config);
    *lora = (sw_lora){0};
}

int64_t sw_lora_n_parameters(const sw_lora *lora)
{
    int64_t n = 0;
    SW_EACH (layer, lora->layers)
        n += layer->rank * (layer->in + layer->out);
    return n;
}

bool sw_lora_trains(const sw_lora *lora, const char *parameter)
{
    return json_is_true(json_object_get(lora->whole, parameter));
}

bool sw_lora_trains_layer(const sw_lora *lora, const sw_linear_layer *layer)
{
    char weight[SW_NAME_BYTES];
    snprintf(weight, sizeof weight, "%s.weight", layer->name);
    return sw_lora_trains(lora, weight);
}

bool sw_linear_layers_add(sw_linear_layers *layers, const sw_linear_layer *layer)
{
    char weight[SW_NAME_BYTES];
    snprintf(weight, sizeof weight, "%s.weight", layer->name);
    if (!layers->indices)
        layers->indices = json_object();
    return SW_PUSH(*layers, *layer) &&
           json_object_set_new(layers->indices, weight, json_integer((json_int_t)layers->n - 1)) == 0;
}

void sw_linear_layers_free(sw_linear_layers *layers)
{
    free(layers->at);
    json_decref(layers->indices);
    *layers = (sw_linear_layers){0};
}

const sw_linear_layer *sw_linear_layer_of(const sw_linear_layers *layers, const char *weight)
{
    const json_t *index = json_object_get(layers->indices, weight);
    return index ? &layers->at[json_integer_value(index)] : NULL;
}

sw_lora_matrix sw_lora_matrix_of(const sw_linear_layer *layer, bool is_b)
{
    sw_lora_matrix matrix = {.shape =
                                 is_b ? SW_SHAPE(layer->out, layer->rank) : SW_SHAPE(layer->rank, layer->in)};
    snprintf(matrix.name, sizeof matrix.name, "%s.%s", layer->name, is_b ? SW_LORA_B : SW_LORA_A);
    return matrix;
}

sw_status sw_lora_check_graph(const sw_lora *lora, const sw_graph *graph)
{
    for (size_t i = 0; i < 2 * lora->layers.n; i++) {
        sw_lora_matrix matrix = sw_lora_matrix_at(lora, i);
        if (sw_value_n_elements(sw_graph_find_parameter(graph, matrix.name)) != sw_shape_size(matrix.shape))
            return sw_fail(
                SW_ERR_ARGUMENT,
                "the graph lacks the adapter of '%s'; call sw_model_add_lora() before declaring it",
                lora->layers.at[i / 2].name);
    }
    return SW_OK;
}
