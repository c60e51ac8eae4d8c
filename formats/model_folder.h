/* The names of the files in a Hugging Face model's folder. */
#ifndef SW_FORMATS_MODEL_FOLDER_H
#define SW_FORMATS_MODEL_FOLDER_H

#define SW_WEIGHTS_FILE "model.safetensors"
#define SW_INDEX_FILE SW_WEIGHTS_FILE ".index.json"

/* Those that are neither the config nor weights. They are fetched with a model, and copied as they are when
 * it is saved. A snapshot of the Hub gets them in reverse, so the first two, which sw_hub_look() goes by,
 * come last. */
static const char *const sw_companions[] = {
    "tokenizer.json",     "tokenizer_config.json",  "added_tokens.json", "chat_template.jinja",
    "chat_template.json", "generation_config.json", "merges.txt",        "special_tokens_map.json",
    "tekken.json",        "tokenizer.model",        "vocab.json",
};

#endif
