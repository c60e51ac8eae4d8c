/* What a manifest records of a trainer besides its tensors. */
#ifndef SW_TASKS_CHECKPOINT_RECORD_H
#define SW_TASKS_CHECKPOINT_RECORD_H

#include "formats/checkpoint/checkpoint.h"
#include "tasks/trainer/contents.h"

bool sw_is_trained(const sw_trainer *trainer, const sw_value *parameter);

/* Lists the contents of a parameter that a checkpoint holds. `all` has room for SW_MOST_CONTENTS. */
size_t sw_saved_contents(const sw_trainer *trainer, const sw_value *parameter, bool omit_frozen,
                         sw_content *all);

/* The manifest's fields, but for its files. The latest step must have its result. */
sw_status sw_record_make(sw_trainer *trainer, const json_t *facts, bool omit_frozen, json_t **fields);

/* Parts of those fields. They are NULL without memory. */
json_t *sw_option_to_json(const sw_optimizer_kind *kind, size_t option, double value);
json_t *sw_training_to_json(const sw_job *job);

/* Returns a parameter's entry in the manifest's optimizers, or NULL if it was frozen. */
const json_t *sw_recorded_optimizer(const sw_manifest *manifest, const sw_value *parameter);

/* Whether the optimizer is a stand-in whose rate was not given. On loading, it takes the checkpoint's. */
static inline bool sw_takes_recorded_lr(const sw_job *job, const sw_membership *membership)
{
    const sw_optimizer *named = &job->groups[membership->group].optimizer;
    return membership->stands_in && named->options[named->kind->stand_in_lr] == SW_NOT_GIVEN;
}

/* Sets the counts and learning rates of a trainer that has passed the comparison, and has no step in flight.
 * A group whose rate differs from the checkpoint's gets the rate in its options. */
void sw_record_restore(const sw_checkpoint *checkpoint, sw_trainer *trainer);

#endif
