/* The files of a Hugging Face model's folder. The folder may also hold a PEFT adapter, or only that, in which
 * case the adapter's base model supplies what is missing. */
#ifndef SW_FORMATS_MODEL_MODEL_FOLDER_H
#define SW_FORMATS_MODEL_MODEL_FOLDER_H

#include "formats/file.h"

#define SW_CONFIG_FILE "config.json"
#define SW_WEIGHTS_FILE "model.safetensors"
#define SW_INDEX_FILE SW_WEIGHTS_FILE ".index.json"
#define SW_ADAPTER_CONFIG_FILE "adapter_config.json"
#define SW_ADAPTER_FILE "adapter_model.safetensors"
#define SW_TOOL_TEMPLATE_FILE "additional_chat_templates/tool_use.jinja"

/* The subfolder in which the mirror of an adapter has its base model, whatever the adapter calls that. */
#define SW_MIRRORED_BASE ".shardweave-base"

/* The files that are neither configs nor weights. They are fetched with a model, and copied when it is saved.
 */
static const char *const sw_companions[] = {
    "tokenizer.json",     "tokenizer_config.json",  "added_tokens.json", "chat_template.jinja",
    "chat_template.json", "generation_config.json", "merges.txt",        "special_tokens_map.json",
    "tekken.json",        "tokenizer.model",        "vocab.json",
};

bool sw_folder_holds(const char *folder, const char *name);
bool sw_folder_has_weights(const char *folder);

/* Removes a file if the folder holds it. */
sw_status sw_folder_remove(const char *folder, const char *name);

/* Reads how the folder's adapter names its base model: as a path, or as a name on the Hub. */
sw_status sw_folder_base_name(const char *folder, sw_path *name);

/* Finds the folder of that base model, on disk or in the Hub's cache. The Hub itself is not asked. */
sw_status sw_folder_base(const char *folder, sw_path *base);

/* The same for a base model of this name. The adapter's folder need not exist. */
sw_status sw_folder_find_base(const char *folder, const char *name, sw_path *base);

/* Gives the path of the model's config, of one of its companions, or of its folder of chat templates. The
 * file need not exist. An adapter's folder takes from its base model what it lacks, except that one with a
 * tokenizer_config.json never takes special tokens or templates from there. */
sw_status sw_folder_file(sw_path *path, const char *folder, const char *name);

#endif
