/* A scheduling policy of your own, as a shared library. This one runs the newest ready task first.
 *
 *   cc -shared -fPIC own_policy.c -o own_policy.so $(pkg-config --cflags --libs starpu-1.3)
 *   STARPU_SCHED_LIB=./own_policy.so STARPU_SCHED=newest shardweave train ...
 *
 * Build it for the StarPU that Shardweave uses. A task's `name` says what it computes, its `priority` is the
 * plan's order, and starpu_task_expected_length() predicts its time on a worker. */
#include <pthread.h>
#include <starpu.h>
#include <starpu_scheduler.h>
#include <stdio.h>
#include <string.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct starpu_task_list ready;
static long n_pushed;

static void start(unsigned context)
{
    (void)context;
    starpu_task_list_init(&ready);
    n_pushed = 0;
}

static void stop(unsigned context)
{
    (void)context;
    fprintf(stderr, "the policy 'newest' scheduled %ld tasks\n", n_pushed);
}

static int push(struct starpu_task *task)
{
    pthread_mutex_lock(&mutex);
    starpu_task_list_push_front(&ready, task);
    n_pushed++;
    starpu_push_task_end(task);
    pthread_mutex_unlock(&mutex);
#ifndef STARPU_NON_BLOCKING_DRIVERS
    for (unsigned worker = 0; worker < starpu_worker_get_count(); worker++)
        starpu_wake_worker_relax_light((int)worker);
#endif
    return 0;
}

/* Not every worker can run every task, as some are for an accelerator. */
static struct starpu_task *pop(unsigned context)
{
    (void)context;
    pthread_mutex_lock(&mutex);
    struct starpu_task *task = starpu_task_list_front(&ready);
    while (task && !starpu_worker_can_execute_task((unsigned)starpu_worker_get_id(), task, 0))
        task = starpu_task_list_next(task);
    if (task)
        starpu_task_list_erase(&ready, task);
    pthread_mutex_unlock(&mutex);
    return task;
}

static struct starpu_sched_policy newest = {
    .init_sched = start,
    .deinit_sched = stop,
    .push_task = push,
    .pop_task = pop,
    .policy_name = "newest",
    .policy_description = "the newest ready task first",
    .worker_type = STARPU_WORKER_LIST,
};

/* This is the function that StarPU 1.4 declares, and looks for in such a library. */
#if STARPU_MINOR_VERSION < 4
struct starpu_sched_policy *starpu_get_sched_lib_policy(const char *name);
#endif

__attribute__((visibility("default"))) struct starpu_sched_policy *
starpu_get_sched_lib_policy(const char *name)
{
    return strcmp(name, newest.policy_name) == 0 ? &newest : NULL;
}
