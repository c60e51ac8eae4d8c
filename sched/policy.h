/* The `shardweave` scheduling policy. StarPU runs one policy at a time, so its state is the process's. */
#ifndef SW_SCHED_POLICY_H
#define SW_SCHED_POLICY_H

#include <hwloc.h>
#include <stdbool.h>

struct starpu_sched_policy;

/* Returns the policy. With `is_random`, its workers take any ready task. */
struct starpu_sched_policy *sw_policy(bool is_random);

/* Tells whether StarPU is running with this policy, whoever has started it. */
bool sw_policy_is_running(void);

/* Says on which hardware threads a CPU worker runs, if the policy is running. */
void sw_policy_locate(int cpu, hwloc_topology_t topology, hwloc_const_bitmap_t cpus);

#endif
