/* Pins: the settings under which a trainer repeats a checkpoint's layout, and so keeps its run's bits. */
#ifndef SW_TASKS_TRAINER_SAVED_LAYOUT_H
#define SW_TASKS_TRAINER_SAVED_LAYOUT_H

#include <shardweave/insight.h>

#include "context/context.h"

/* It stays where it was made. A zeroed one pins nothing. */
typedef struct sw_saved_layout {
    const char *layout; /* the checkpoint's; it lasts while the trainer is being created */
    sw_config config;
    char texts[SW_LINE_BYTES];
} sw_saved_layout;

/* Whether it was saved by as many ranks. `checkpoint` may be NULL. */
bool sw_saved_layout_may_hold(const sw_checkpoint *checkpoint, const sw_context *context);

/* Copies `config`, with the checkpoint's choices for the parts of the layout that are left open. */
void sw_saved_layout_set(sw_saved_layout *saved_layout, const sw_checkpoint *checkpoint,
                         const sw_config *config);

/* For rank 0, whose layout a checkpoint records. Fails if they gave another one: then the devices or the
 * user's own settings have changed, and the other choices are best made anew too. */
sw_status sw_saved_layout_check(const sw_saved_layout *saved_layout, const char *layout);

#endif
