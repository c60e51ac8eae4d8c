/* A checkpoint that has been opened and found whole. */
#ifndef SW_FORMATS_CHECKPOINT_CHECKPOINT_H
#define SW_FORMATS_CHECKPOINT_CHECKPOINT_H

#include <shardweave/checkpoint.h>

#include "base/error.h"
#include "formats/checkpoint/folder.h"
#include "formats/checkpoint/intersection.h"

struct sw_checkpoint {
    sw_path path;
    bool is_visible; /* this rank finds the very folder there that rank 0 has opened */
    sw_manifest manifest;
    char *caller_data;
    int64_t caller_bytes;
    SW_LIST(sw_fact) facts;
    json_t *optimizer_texts; /* the manifest's optimizers, as sw_checkpoint_optimizer() gives them */
    char warning[SW_MESSAGE_BYTES];
    sw_part_file *parts; /* all of them, from the first sw_checkpoint_read() on */
};

/* Collective. Opens the newest whole checkpoint in the folder `checkpoints` before step `end`, and lists
 * those that it passes over in `damaged`. It gives NULL if there is no checkpoint, and fails if there are
 * only damaged ones. */
sw_status sw_checkpoint_find(sw_context *context, const char *checkpoints, int64_t end,
                             sw_checkpoint **checkpoint, sw_steps *damaged);

/* Checks some blocks against their checksums. `own` counts through the blocks of all parts, end to end. */
sw_status sw_checkpoint_check_blocks(const sw_checkpoint *checkpoint, sw_range own);

/* Closes the parts that sw_checkpoint_read() has opened. */
void sw_checkpoint_close_parts(sw_checkpoint *checkpoint);

/* Returns the failure for parts that match their checksums, but leave elements out or hold them twice. */
sw_status sw_checkpoint_fail_cover(const sw_checkpoint *checkpoint);

#endif
