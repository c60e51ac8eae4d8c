/* Finding out before training what would spoil every save. */
#ifndef SW_TASKS_CHECKPOINT_PREFLIGHT_H
#define SW_TASKS_CHECKPOINT_PREFLIGHT_H

#include "tasks/checkpoint/save.h"

/* Collective. Fails unless rank 0 can write in the run's folder, and it has room for one checkpoint. In the
 * first case it sets the checkpoint's size, whether there is room or not. */
sw_status sw_preflight(const sw_save_rules *rules, const char *folder, const sw_trainer *trainer,
                       int64_t *bytes);

#endif
