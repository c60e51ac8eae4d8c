/* The tokenizer, template and generation files of a saved model. They are copies of the original's, except
 * where training has changed the template or what ends a text. */
#ifndef SW_MODELS_COMPANIONS_H
#define SW_MODELS_COMPANIONS_H

#include <shardweave/model.h>

#include "models/staging.h"

/* A zeroed one has not been worked out. */
typedef struct sw_companion_changes {
    bool is_known;
    sw_path template_file; /* the two options that it was worked out for */
    bool has_conversations;

    sw_bytes chat_template; /* the text of template_file */
    json_t *generation;     /* the new generation_config.json, or NULL if the model's will do */
    json_t *settings;       /* likewise for tokenizer_config.json */
} sw_companion_changes;

/* Local. Works out the model's changes, unless it has for these options. It works in a hidden folder, which
 * it makes in `out` and removes again. */
sw_status sw_companions_prepare(sw_model *model, const sw_save_options *options, const char *out);
void sw_companion_changes_free(sw_companion_changes *changes);

/* Local. Adds the files, with the changes that were last worked out, and rules out those that the model
 * lacks. */
sw_status sw_companions_stage(const sw_model *model, sw_staging *staging);

#endif
