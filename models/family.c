#include "models/family.h"

#include "base/numbers.h"
#include "base/text.h"

static const sw_family *const families[] = {
    &sw_gpt2_family, &sw_llama_family, &sw_mistral_family, &sw_qwen2_family, &sw_qwen3_family,
};

/* Fields that transformers honours whatever the family. */
static const struct {
    const char *field, *reason;
} refused[] = {
    {"quantization_config", "quantized weights cannot be trained, so start from the unquantized model"},
    {"auto_map", "a model that brings its own Python code is not supported"},
    {"transformers_weights", "name the weights model.safetensors and remove this field"},
    {"per_layer_config", "all layers must have the same sizes"},
    {"pruned_heads", "pruned heads are not supported"},
    {"add_cross_attention", "cross-attention is not supported"},
    {"is_encoder_decoder", "only decoders are supported"},
};

static void refuse_type(sw_config_file *config)
{
    char known[256] = "";
    for (size_t i = 0; i < SW_COUNT(families); i++)
        sw_append(known, sizeof known, "%s%s", i ? ", " : "", families[i]->model_type);
    sw_config_refuse(config, SW_ERR_UNSUPPORTED, "model_type", "it must be one of: %s", known);
}

sw_status sw_family_of(sw_config_file *config, const sw_family **family)
{
    const char *model_type = sw_config_string(config, "model_type", "");
    *family = NULL;
    for (size_t i = 0; i < SW_COUNT(families); i++)
        if (strcmp(families[i]->model_type, model_type) == 0)
            *family = families[i];
    if (!*family)
        refuse_type(config);

    for (size_t i = 0; i < SW_COUNT(refused); i++)
        if (sw_config_enables(config, refused[i].field))
            sw_config_refuse(config, SW_ERR_UNSUPPORTED, refused[i].field, "%s", refused[i].reason);
    if (!sw_config_boolean(config, "is_causal", true))
        sw_config_refuse(config, SW_ERR_UNSUPPORTED, "is_causal", "only causal attention is supported");
    return sw_config_status(config);
}

double sw_family_dropout(sw_config_file *config, const char *field, double fallback)
{
    double rate = sw_config_real(config, field, fallback, 0, 1);
    if (rate == 1)
        sw_config_refuse(config, SW_ERR_FORMAT, field, "a dropout rate must be below 1");
    return rate;
}
