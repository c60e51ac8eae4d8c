/* The tokenizer, template and generation files of a saved model. They are copies of the original's, except
 * where training has changed the template or what ends a text. */
#ifndef SW_MODELS_COMPANIONS_H
#define SW_MODELS_COMPANIONS_H

#include <shardweave/model.h>

#include "formats/file.h"
#include "formats/json.h"

/* A zeroed one has not been worked out. */
typedef struct sw_companion_changes {
    bool is_known;
    sw_path template_file; /* the two options that it was worked out for */
    bool has_conversations;

    sw_bytes chat_template; /* the text of template_file */
    json_t *generation;     /* the new generation_config.json, or NULL if the model's will do */
} sw_companion_changes;

/* Local. Works out the model's changes, unless it has for these options. */
sw_status sw_companions_prepare(sw_model *model, const sw_save_options *options);
void sw_companion_changes_free(sw_companion_changes *changes);

/* Local. Adds the size of the files to `bytes`. */
sw_status sw_companions_measure(const sw_model *model, double *bytes);

/* Local. Writes the files, with the changes that were last worked out. */
sw_status sw_companions_save(const sw_model *model, const char *folder);

#endif
