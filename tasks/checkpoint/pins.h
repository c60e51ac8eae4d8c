/* Pins: the settings under which a trainer repeats a checkpoint's layout, and so keeps its run's bits. */
#ifndef SW_TASKS_CHECKPOINT_PINS_H
#define SW_TASKS_CHECKPOINT_PINS_H

#include <shardweave/insight.h>

#include "sched/context.h"

/* It stays where it was made. A zeroed one pins nothing. */
typedef struct sw_pins {
    const char *layout; /* the checkpoint's; it lasts while the trainer is being created */
    sw_config config;
    char texts[SW_LINE_BYTES];
} sw_pins;

/* Whether it was saved by as many ranks. `checkpoint` may be NULL. */
bool sw_pins_may_hold(const sw_checkpoint *checkpoint, const sw_context *context);

/* Copies `config`, with the checkpoint's choices for the parts of the layout that are left open. */
void sw_pins_set(sw_pins *pins, const sw_checkpoint *checkpoint, const sw_config *config);

/* For rank 0, whose layout a checkpoint records. Fails if they gave another one: then the devices or the
 * user's own settings have changed, and the other choices are best made anew too. */
sw_status sw_pins_check(const sw_pins *pins, const char *layout);

#endif
