/* The mirror of a model's folder. That of an adapter holds its base model too, in SW_MIRRORED_BASE. */
#ifndef SW_FORMATS_MIRROR_MODEL_FILES_H
#define SW_FORMATS_MIRROR_MODEL_FILES_H

#include "formats/mirror/mirror.h"

/* Bits, for the files that are needed besides the configs. */
typedef enum sw_model_part {
    SW_WITH_WEIGHTS = 1 << 0,
    SW_WITH_COMPANIONS = 1 << 1, /* the tokenizer, the chat templates and the generation config */
} sw_model_part;

/* Collective. Opens a mirror on each rank whose `folder` lacks any of these files that rank 0's has, and
 * replaces `folder` there by the mirror's. What is wrong with rank 0's model is left for its reader to
 * report. Close the mirror whatever the result. */
sw_status sw_mirror_open_model(sw_context *context, unsigned parts, sw_mirror_options options,
                               sw_mirror *mirror, sw_path *folder);

#endif
