/* What an accelerator's worker keeps for a plan, besides the slots. */
#ifndef SW_TASKS_PLAN_ACCELERATOR_SCRATCH_H
#define SW_TASKS_PLAN_ACCELERATOR_SCRATCH_H

#include "tasks/plan/attention.h"

/* The calls' own scratch comes first. These are the offsets of what follows it, in bytes. */
typedef struct sw_accelerator_scratch {
    int64_t samples, numbers; /* of a packed micro-batch: see sw_packed_tile */
    int64_t attention;
    sw_attention_room attention_room;
    int64_t bytes; /* in all */
} sw_accelerator_scratch;

sw_accelerator_scratch sw_plan_accelerator_scratch(const sw_job *job, const sw_plan *plan);

/* Returns the part of a call's sw_packed_tile that is the same in every micro-batch. */
sw_packed_tile sw_plan_packed_tile(const sw_job *job, const sw_plan *plan);

#endif
