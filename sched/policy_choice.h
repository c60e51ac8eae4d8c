/* Finds the policy that the settings name: one from the user's library, ours, or one of StarPU's. */
#ifndef SW_SCHED_POLICY_CHOICE_H
#define SW_SCHED_POLICY_CHOICE_H

#include "base/error.h"
#include "settings/config.h"

struct starpu_sched_policy;

/* A policy other than ours is wrapped, so that each push wakes the sleeping workers, and an accelerator's
 * worker gets no task while it is far enough ahead. The result is valid until the next call. */
sw_status sw_policy_choose(const sw_config *config, struct starpu_sched_policy **policy);

#endif
