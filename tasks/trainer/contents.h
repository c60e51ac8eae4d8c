/* A parameter's contents: its weights, its gradient and its optimizer's states, and where they lie. */
#ifndef SW_TASKS_TRAINER_CONTENTS_H
#define SW_TASKS_TRAINER_CONTENTS_H

#include "mesh/stripe.h"
#include "tasks/trainer/trainer.h"

typedef struct sw_content {
    const sw_value *parameter;
    const char *name;
    enum { SW_HOLDS_WEIGHTS, SW_HOLDS_GRADIENT, SW_HOLDS_STATE, SW_HOLDS_COUNTER } kind;
    int index;        /* among the optimizer's states, or its counters */
    sw_shape shape;   /* of the whole */
    sw_stripe stripe; /* that the owners share out; elements are numbered within it below */
    int64_t width;    /* elements for each of the stripe's rows; 0 if whoever has any of it has all */
    const sw_placed_parameter *placed;
} sw_content;

static inline bool sw_content_is_divided(const sw_content *content)
{
    return sw_length(content->stripe.kept) < content->stripe.period;
}

/* Whether this rank's shard is a copy of an earlier owner's, as with a content that several have whole. */
bool sw_content_is_spare(const sw_content *content);

/* Returns how many it put in `all`. */
enum { SW_MOST_CONTENTS = 2 + SW_MAX_STATES + SW_MAX_COUNTERS };
size_t sw_contents_list(const sw_trainer *trainer, const sw_value *parameter, sw_content *all);

/* Checks its arguments but for the trainer. */
sw_status sw_content_find(const sw_trainer *trainer, const sw_value *parameter, const char *name,
                          sw_content *content);

/* The elements that one of the parameter's owners has. */
sw_range sw_content_shard(const sw_content *content, int owner);

static inline sw_range sw_content_own_shard(const sw_content *content)
{
    return sw_content_shard(content, content->placed->storage.owners->peers.index);
}

/* Stands for a content in a roll call, whether or not there is such a one. */
uint64_t sw_content_key(const sw_trainer *trainer, const sw_value *parameter, const char *name);

/* A run of a content's elements that lie one after another in a slot, as fp32. */
typedef struct sw_stored_run {
    sw_slot *slot;
    const sw_attachment
        *away;     /* NULL, or the accelerator that alone uses the slot: see sched/bounce_buffer.h */
    int64_t first; /* in the slot */
    sw_range elements;
} sw_stored_run;

/* Lists this rank's runs among `elements`, in rising order, without touching them. */
typedef sw_status sw_stored_run_fn(void *user, const sw_stored_run *run);
sw_status sw_content_locate(const sw_trainer *trainer, const sw_content *content, sw_range elements,
                            sw_stored_run_fn *found, void *user);

/* Shows `visit` each contiguous run of this rank's among `elements`, as stored. No step may be in flight.
 * With SW_WRITES it must set every element, which saves fetching them from an accelerator. */
sw_status sw_content_visit(sw_trainer *trainer, const sw_content *content, sw_range elements, sw_mode mode,
                           sw_source_fn *visit, void *user);

/* ---- backward_update.c: the gradient between steps. No step may be in flight. ---- */

/* Fails unless there is a gradient to read, or to write. `scale` gets the factor from what is stored to the
 * mean. */
sw_status sw_gradient_expect(sw_trainer *trainer, sw_mode mode, float *scale);

/* Before the caller writes: makes what is stored the mean, as the new values will be. */
void sw_gradient_hand_over(sw_trainer *trainer);

#endif
