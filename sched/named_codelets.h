/* The StarPU codelets of the tasks that workers run. There is one for each name of work, such as "linear" or
 * "update", so that StarPU's statistics and traces tell them apart.
 *
 * Their performance models give the plan's estimate, corrected by the measured speed of the worker in
 * question, so that dmda and its kin need no calibration. StarPU keeps a codelet until it shuts down, and so
 * all of this is the process's. */
#ifndef SW_SCHED_NAMED_CODELETS_H
#define SW_SCHED_NAMED_CODELETS_H

#include "sched/run.h"
#include "sched/worker_speeds.h"

/* Prepares the codelets for a new context, while none of our tasks exists. All of them call `function`.
 * `driver` is NULL without an accelerator. */
void sw_named_codelets_declare(const sw_driver *driver, void (*function)(void *buffers[], void *run));

/* Returns the codelet of a task that is no collective. */
struct starpu_codelet *sw_named_codelet(const sw_task *task);

/* Returns the run that a StarPU task stands for, or NULL if the task is the program's own. */
const sw_run *sw_run_of(const struct starpu_task *task);

/* A CPU worker says how long a task has taken it. */
void sw_named_codelets_note(const struct starpu_task *task, int cpu, double taken_s);

/* Has StarPU show how many tasks of each codelet each worker has run. */
void sw_named_codelets_show(void);

/* Returns the speeds of the CPU workers, by their numbers. */
const sw_worker_speed *sw_cpu_speeds(void);

/* Returns a worker's number among the CPU workers, or -1 if it is none of them. */
static inline int sw_cpu_of(int worker)
{
    bool is_cpu = worker >= 0 && starpu_worker_get_type(worker) == STARPU_CPU_WORKER;
    return is_cpu ? starpu_worker_get_devid(worker) : -1;
}

#endif
