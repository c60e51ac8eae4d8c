/* Whether a trainer may go on from a checkpoint. */
#ifndef SW_TASKS_CHECKPOINT_CHANGES_H
#define SW_TASKS_CHECKPOINT_CHANGES_H

#include "tasks/checkpoint/record.h"

/* Names the first difference that the options do not accept. They may be NULL. */
sw_status sw_compare_trainer(const sw_checkpoint *checkpoint, const sw_trainer *trainer,
                             const sw_resume_options *options);

#endif
