/* The runtime: StarPU on this rank's cores and accelerator, with the progress thread and the submitter. */
#ifndef SW_SCHED_RUNTIME_H
#define SW_SCHED_RUNTIME_H

#include "mesh/cores.h"
#include "sched/launched.h"
#include "sched/progress_thread.h"
#include "sched/submitter.h"

typedef struct sw_runtime {
    const sw_config *config;
    sw_watchdog *watchdog;
    sw_attachment *attachment;
    sw_progress_thread *progress;
    sw_submitter *submitter;
    int n_workers;           /* on the CPU */
    sw_launched launched;    /* the accelerator's worker's */
    bool owns_starpu;        /* false if the program had started it, whose workers and policy then serve */
    bool holds_starpu;       /* it owes StarPU a shutdown */
    bool workers_may_submit; /* otherwise a task runs all of its slices itself */
} sw_runtime;

/* The CPU workers that a rank with this many cores gets. An accelerator's worker takes one of the cores. */
sw_status sw_runtime_count_workers(const sw_config *config, int n_cores, int *n_workers);

/* How many of those cores get no worker, only because StarPU was built for no more. */
int sw_runtime_cores_over_limit(const sw_config *config, int n_cores);

/* Starts the workers and the progress thread on `cpus`, of which `n_cores` cores are this rank's share, and
 * opens the accelerator. The runtime's first three fields must be set. */
sw_status sw_runtime_start(sw_runtime *runtime, sw_transport *transport, hwloc_topology_t topology,
                           hwloc_const_bitmap_t cpus, int n_cores);
void sw_runtime_stop(sw_runtime *runtime);

/* Resets what StarPU noted in our codelets, which does not survive its shutdown. */
void sw_runtime_declare_codelets(const sw_driver *driver);

/* For the submitter. Hands a run to StarPU. Its accesses alone order it after the runs submitted before. */
sw_status sw_runtime_submit(sw_runtime *runtime, sw_run *run);

#endif
