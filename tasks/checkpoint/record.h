/* What a manifest records of a trainer besides its tensors, and whether another trainer may go on from that.
 */
#ifndef SW_TASKS_CHECKPOINT_RECORD_H
#define SW_TASKS_CHECKPOINT_RECORD_H

#include "tasks/checkpoint/checkpoint.h"
#include "tasks/trainer/contents.h"

/* Lists the contents of a parameter that a checkpoint holds. `all` has room for SW_MOST_CONTENTS. */
size_t sw_saved_contents(const sw_trainer *trainer, const sw_value *parameter, bool omit_frozen,
                         sw_content *all);

/* The manifest's fields, but for its files. The latest step must have its result. */
sw_status sw_record_make(sw_trainer *trainer, const json_t *facts, bool omit_frozen, json_t **fields);

/* These name the first difference. */
sw_status sw_record_compare_facts(const sw_checkpoint *checkpoint, json_t *facts);
sw_status sw_record_compare(const sw_checkpoint *checkpoint, const sw_trainer *trainer);

/* Sets the counts and learning rates of a trainer that has passed the comparison, and has no step in flight.
 */
void sw_record_restore(const sw_checkpoint *checkpoint, sw_trainer *trainer);

#endif
