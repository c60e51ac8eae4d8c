/* What a rank needs of a checkpoint's parts. Only their headers say what they hold, so one rank reads each
 * header and tells all others, and no rank opens a part just to find nothing there. */
#ifndef SW_TASKS_CHECKPOINT_NEEDS_H
#define SW_TASKS_CHECKPOINT_NEEDS_H

#include "tasks/checkpoint/record.h"

typedef struct sw_need {
    size_t part;
    int32_t parameter, content; /* its ordinal, and an index into its sw_saved_contents() */
    sw_intersection intersection;
} sw_need;

/* In the order of the parts. */
typedef SW_LIST(sw_need) sw_needs;

/* Collective, for a trainer that has passed the comparison. `sees` says by rank who sees the checkpoint.
 * Free the list even after a failure. */
sw_status sw_needs_find(const sw_checkpoint *checkpoint, const sw_trainer *trainer, const bool *sees,
                        sw_needs *needs);

sw_content sw_need_content(const sw_need *need, const sw_trainer *trainer);

#endif
