/* A family of models: all that differs between the values of a config's model_type. */
#ifndef SW_MODELS_FAMILY_H
#define SW_MODELS_FAMILY_H

#include <shardweave/model.h>

#include "formats/model/config.h"
#include "models/net.h"

/* Bounds on a config's sizes, far above any real model's, under which a mistyped one fails at once. */
enum { SW_MAX_LAYERS = 2048, SW_MAX_WIDTH = 1 << 20, SW_MAX_ROWS = 1 << 28 };

typedef struct sw_family {
    const char *model_type;
    const char *architecture; /* the class that transformers loads our output with */
    const char *prefix;       /* of the parameters' names; files saved without the head leave it out */
    const char *embedding;    /* the parameter that serves as the head too, unless `head` is declared */
    const char *head;

    /* Checks every field that changes the maths, and fills in the vocabulary and the positions. */
    sw_status (*describe)(sw_config_file *config, sw_model_info *info);

    /* The network, from sw_net_begin() to sw_net_end(), for a config that has been checked. */
    sw_status (*declare)(sw_config_file *config, sw_net *net);

    /* Whether a stored tensor, named without the prefix, is a constant that is not loaded. May be NULL. */
    bool (*is_buffer)(const char *name);
} sw_family;

/* The family that the config names, unless the config asks for something that no family does. */
sw_status sw_family_of(sw_config_file *config, const sw_family **family);

/* A dropout rate in the config. */
double sw_family_dropout(sw_config_file *config, const char *field, double fallback);

extern const sw_family sw_gpt2_family, sw_llama_family, sw_mistral_family, sw_qwen2_family, sw_qwen3_family;

#endif
