/* Finds the policy that the settings name: one from the user's library, ours, or one of StarPU's. */
#ifndef SW_SCHED_POLICY_CHOICE_H
#define SW_SCHED_POLICY_CHOICE_H

#include "base/error.h"
#include "settings/config.h"

struct starpu_sched_policy;
struct starpu_task;

/* A policy other than ours is wrapped, so that each push wakes the sleeping workers, and an accelerator's
 * worker gets no task while it is far enough ahead. The result is valid until the next call. */
sw_status sw_policy_choose(const sw_config *config, struct starpu_sched_policy **policy);

/* A worker says that it has run one of our tasks. If that stays open for its slices, StarPU would call the
 * policy's post_exec_hook on whichever worker ends the last of them, and dmda would credit that worker with
 * the time. So a wrapped policy has its hook called from here instead. */
void sw_policy_note_ran(struct starpu_task *task);

#endif
