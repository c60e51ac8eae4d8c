/* The `shardweave` policy as StarPU calls it. Our tasks for the CPU go to the workers' queues, where
 * sched/worker_queues.c makes the choices. The accelerator's tasks and the program's own stand in shared
 * queues, and go by their priorities alone. */
#include "sched/policy.h"

#include <shardweave/starpu.h>

#include "base/clock.h"
#include "base/random.h"
#include "sched/idle.h"
#include "sched/named_codelets.h"
#include "sched/worker_queues.h"

#include <limits.h>
#include <sched.h>

#ifdef STARPU_NON_BLOCKING_DRIVERS
static const double PATIENCE_S = 2e-3;
#else
static const double PATIENCE_S = 0; /* a worker that took nothing would block, and not look again */
#endif

static struct {
    sw_worker_queue of_cpus[STARPU_MAXCPUS];
    sw_worker_queues queues;
    sw_task_queue shared, for_accelerators; /* no CPU can run those of the second */
    bool is_random;
    atomic_bool is_running;
    atomic_uint n_homeless;
} policy;

static void start(unsigned context, bool is_random)
{
    policy.queues =
        (sw_worker_queues){policy.of_cpus, sw_cpu_speeds(), (int)starpu_cpu_worker_get_count(), PATIENCE_S};
    sw_worker_queues_init(&policy.queues);
    sw_task_queue_init(&policy.shared);
    sw_task_queue_init(&policy.for_accelerators);
    policy.is_random = is_random;
    policy.is_running = true;
    starpu_sched_ctx_set_min_priority(context, INT_MIN);
    starpu_sched_ctx_set_max_priority(context, INT_MAX);
}

static void start_in_order(unsigned context)
{
    start(context, false);
}

static void start_at_random(unsigned context)
{
    start(context, true);
}

static void stop(unsigned context)
{
    (void)context;
    policy.is_running = false;
    sw_worker_queues_destroy(&policy.queues);
    sw_task_queue_destroy(&policy.shared);
    sw_task_queue_destroy(&policy.for_accelerators);
}

static void add_workers(unsigned context, int *workers, unsigned n)
{
    for (unsigned i = 0; i < n; i++)
        starpu_sched_ctx_worker_shares_tasks_lists(workers[i], (int)context);
}

/* ---- Pushing ---- */

/* Returns the CPU worker whose cache most likely has the run's data. That is the one which wrote its newest
 * input, or else the one which made it ready, as a task's first slice does for the others. */
static int home_of(const sw_run *run)
{
    int home = run->slice == 0 ? sw_run_last_writer(run) : -1;
    if (home < 0)
        home = sw_cpu_of(starpu_worker_get_id());
    return home >= 0 ? home : (int)(policy.n_homeless++ % (unsigned)policy.queues.n);
}

static void push_shared(sw_task_queue *queue, struct starpu_task *task)
{
    pthread_mutex_lock(&queue->mutex);
    sw_task_queue_insert(queue, task);
    pthread_mutex_unlock(&queue->mutex);
}

static void wake_one(int home)
{
    if (!sw_idle_announce())
        return;
    for (int cpu; (cpu = sw_worker_queues_choose_sleeper(&policy.queues, home, sw_idle_is_asleep)) >= 0;)
        if (sw_idle_wake(cpu))
            return;
}

/* Once the task is in a queue, it may be gone. */
static int push(struct starpu_task *task)
{
    const sw_run *run = sw_run_of(task);
    starpu_push_task_end(task);
    if (!((uint32_t)task->where & STARPU_CPU)) {
        push_shared(&policy.for_accelerators, task);
        sw_idle_announce();
    } else if (run && !policy.is_random) {
        int home = home_of(run);
        sw_worker_queues_push(&policy.queues, home, task);
        wake_one(home);
    } else {
        bool suits_any_cpu = !task->cl->can_execute && task->workerids_len == 0;
        push_shared(&policy.shared, task);
        if (suits_any_cpu)
            wake_one(0);
        else
            sw_idle_wake_all();
    }
#ifndef STARPU_NON_BLOCKING_DRIVERS
    for (unsigned worker = 0; worker < starpu_worker_get_count(); worker++)
        starpu_wake_worker_relax_light((int)worker);
#endif
    return 0;
}

/* StarPU queues a task that names its worker by itself, and only tells the policy. */
static void note_pinned(struct starpu_task *task, int worker, int perf_worker, unsigned context)
{
    (void)task, (void)perf_worker, (void)context;
    int cpu = sw_cpu_of(worker);
    if (sw_idle_announce() && cpu >= 0)
        sw_idle_wake(cpu);
}

/* ---- Popping ---- */

/* Takes the first task that the worker can run, unless its priority is below `least`. The random variant
 * takes any that it can run, and does not draw from drand48(), which is the program's. */
static struct starpu_task *pop_shared(sw_task_queue *queue, int worker, int least)
{
    if (sw_task_queue_is_empty(queue))
        return NULL;
    uint64_t key = policy.is_random ? (uint64_t)(sw_now_s() * 1e9) : 0, n_seen = 0;
    struct starpu_task *chosen = NULL;
    pthread_mutex_lock(&queue->mutex);
    for (struct starpu_task *task = queue->front; task && task->priority >= least; task = task->next) {
        if (!starpu_worker_can_execute_task_first_impl((unsigned)worker, task, NULL))
            continue;
        n_seen++;
        chosen = sw_random(key, n_seen) % n_seen == 0 ? task : chosen;
        if (!policy.is_random)
            break;
    }
    if (chosen)
        sw_task_queue_remove(queue, chosen);
    pthread_mutex_unlock(&queue->mutex);
    unsigned implementation;
    if (chosen && starpu_worker_can_execute_task_first_impl((unsigned)worker, chosen, &implementation))
        starpu_task_set_implementation(chosen, implementation);
    return chosen;
}

static struct starpu_task *pop_for_cpu(int worker, int cpu)
{
    if (sw_worker_queues_should_yield(&policy.queues, cpu, sw_now_s()))
        sched_yield();
    struct starpu_task *task = NULL;
    if (!sw_task_queue_is_empty(&policy.shared))
        task = pop_shared(&policy.shared, worker, sw_worker_queues_top_priority(&policy.queues));
    if (!task)
        task = sw_worker_queues_pop(&policy.queues, cpu, sw_now_s());
    if (!task)
        task = pop_shared(&policy.shared, worker, INT_MIN);
    if (!task && sw_worker_queues_top_priority(&policy.queues) > INT_MIN)
        sw_idle_limit_nap(PATIENCE_S);
    return task;
}

static struct starpu_task *pop(unsigned context)
{
    (void)context;
    int worker = starpu_worker_get_id(), cpu = sw_cpu_of(worker);
    if (cpu >= 0)
        return pop_for_cpu(worker, cpu);
    if (sw_idle_is_ahead())
        return NULL;
    struct starpu_task *task = pop_shared(&policy.for_accelerators, worker, INT_MIN);
    return task ? task : pop_shared(&policy.shared, worker, INT_MIN);
}

#define POLICY(name, description, start)                                                                     \
    {                                                                                                        \
        .init_sched = (start), .deinit_sched = stop, .add_workers = add_workers, .push_task = push,          \
        .push_task_notify = note_pinned, .pop_task = pop, .policy_name = (name),                             \
        .policy_description = (description), .worker_type = STARPU_WORKER_LIST                               \
    }

struct starpu_sched_policy *sw_policy(bool is_random)
{
    static struct starpu_sched_policy variants[] = {
        POLICY("shardweave", "what a collective waits for, then the critical path, near its data",
               start_in_order),
        POLICY("random", "any ready task", start_at_random)};
    return &variants[is_random];
}

struct starpu_sched_policy *sw_starpu_policy(void)
{
    return sw_policy(false);
}

bool sw_policy_is_running(void)
{
    return policy.is_running;
}

void sw_policy_locate(int cpu, hwloc_topology_t topology, hwloc_const_bitmap_t cpus)
{
    if (policy.is_running)
        sw_worker_queues_locate(&policy.queues, cpu, topology, cpus);
}
