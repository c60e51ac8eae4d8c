/* Scheduling policies: ours, and StarPU's by name. */
#ifndef SW_SCHED_POLICY_H
#define SW_SCHED_POLICY_H

#include <stdbool.h>

struct starpu_sched_policy;

/* Returns the policy of a name from sw_policy_name(), changed to call `on_push` whenever a task has become
 * ready for the workers. Unless `is_full` is NULL, a worker on which it returns true gets no task. StarPU
 * runs one policy at a time, so this one is valid until the next call. */
struct starpu_sched_policy *sw_policy_select(const char *name, void (*on_push)(bool is_for_cpu),
                                             bool (*is_full)(void));

#endif
