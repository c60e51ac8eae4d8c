/* The `shardweave` policy. Ready tasks stand in one queue, in the order that the plan worked out: first those
 * that the earliest collective waits for, and among them those on the longest path. A worker looks at the
 * head of the queue and takes the task that is most urgent once the data warm in its own cache is counted. */
#include "sched/policy.h"

#include "base/clock.h"
#include "base/random.h"
#include "sched/run.h"

#include <limits.h>
#include <starpu_scheduler.h>

enum { LOOK_AHEAD = 8 };
static const int64_t CACHE_BYTES = 4 * SW_MIB;
static const double REFETCH_BYTES_PER_S = 4e9;

/* StarPU gives a policy's functions no argument of ours, and runs one policy at a time. */
static struct {
    pthread_mutex_t mutex;
    struct starpu_task_list ready; /* by falling priority */
    bool is_random;
    uint64_t draw; /* the latest random number */
} queue = {.mutex = PTHREAD_MUTEX_INITIALIZER};

static void start(unsigned context)
{
    starpu_task_list_init(&queue.ready);
    starpu_sched_ctx_set_min_priority(context, INT_MIN);
    starpu_sched_ctx_set_max_priority(context, INT_MAX);
}

static void stop(unsigned context)
{
    (void)context;
}

static void add_workers(unsigned context, int *workers, unsigned n)
{
    for (unsigned i = 0; i < n; i++)
        starpu_sched_ctx_worker_shares_tasks_lists(workers[i], (int)context);
}

/* Searches from the back: a burst of tasks mostly arrives in the order of their priorities. */
static void enqueue(struct starpu_task *task)
{
    struct starpu_task *before = starpu_task_list_back(&queue.ready);
    while (before && before->priority < task->priority)
        before = before->prev;
    if (!before) {
        starpu_task_list_push_front(&queue.ready, task);
    } else if (!before->next) {
        starpu_task_list_push_back(&queue.ready, task);
    } else {
        task->prev = before;
        task->next = before->next;
        before->next = task->next->prev = task;
    }
}

static int push(struct starpu_task *task)
{
    starpu_worker_relax_on();
    pthread_mutex_lock(&queue.mutex);
    starpu_worker_relax_off();
    enqueue(task);
    starpu_push_task_end(task);
    pthread_mutex_unlock(&queue.mutex);
#ifndef STARPU_NON_BLOCKING_DRIVERS
    for (unsigned worker = 0; worker < starpu_worker_get_count(); worker++)
        if (starpu_wake_worker_relax_light((int)worker))
            break;
#endif
    return 0;
}

static double urgency_s(const sw_run *run, int worker)
{
    int64_t warm_bytes = 0;
    for (size_t i = 0; i < run->task->n_accesses; i++) {
        sw_slot *slot = &run->owner->slots->at[run->task->accesses[i].slot];
        if (atomic_load_explicit(&slot->last_worker, memory_order_relaxed) == worker)
            warm_bytes += slot->bytes;
    }
    return run->task->path_s + (double)sw_min(warm_bytes, CACHE_BYTES) / REFETCH_BYTES_PER_S;
}

/* Our codelets share a performance model's name; a program's own tasks go by their priority alone. */
static const sw_run *run_of(const struct starpu_task *task)
{
    const struct starpu_perfmodel *model = task->cl->model;
    return model && model->symbol && strcmp(model->symbol, SW_MODEL_SYMBOL) == 0 ? task->cl_arg : NULL;
}

static struct starpu_task *choose(int worker)
{
    struct starpu_task *best = starpu_task_list_front(&queue.ready);
    while (best && !starpu_worker_can_execute_task((unsigned)worker, best, 0))
        best = best->next;
    const sw_run *head = best ? run_of(best) : NULL;
    if (!head || !best->next)
        return best;
    double best_s = urgency_s(head, worker);
    struct starpu_task *task = best->next;
    for (int seen = 1; task && seen < LOOK_AHEAD; seen++, task = task->next) {
        const sw_run *run = run_of(task);
        if (!run || run->task->deadline != head->task->deadline)
            break;
        double task_s = urgency_s(run, worker);
        if (task_s > best_s && starpu_worker_can_execute_task((unsigned)worker, task, 0)) {
            best = task;
            best_s = task_s;
        }
    }
    return best;
}

static struct starpu_task *choose_at_random(int worker)
{
    struct starpu_task *chosen = NULL;
    uint64_t n_seen = 0;
    for (struct starpu_task *task = starpu_task_list_front(&queue.ready); task; task = task->next)
        if (starpu_worker_can_execute_task((unsigned)worker, task, 0)) {
            queue.draw = sw_random(queue.draw, ++n_seen);
            chosen = queue.draw % n_seen == 0 ? task : chosen;
        }
    return chosen;
}

static struct starpu_task *pop(unsigned context)
{
    (void)context;
    starpu_worker_relax_on();
    pthread_mutex_lock(&queue.mutex);
    starpu_worker_relax_off();
    struct starpu_task *task = (queue.is_random ? choose_at_random : choose)(starpu_worker_get_id());
    if (task)
        starpu_task_list_erase(&queue.ready, task);
    pthread_mutex_unlock(&queue.mutex);
    return task;
}

static struct starpu_sched_policy ours = {
    .init_sched = start,
    .deinit_sched = stop,
    .add_workers = add_workers,
    .push_task = push,
    .pop_task = pop,
    .policy_name = "shardweave",
    .policy_description = "what a collective waits for, then the critical path, then warm data",
    .worker_type = STARPU_WORKER_LIST,
};

static const struct starpu_sched_policy *policy_named(const char *name)
{
    for (struct starpu_sched_policy **stock = starpu_sched_get_predefined_policies(); *stock; stock++)
        if (strcmp((*stock)->policy_name, name) == 0)
            return *stock;
    return &ours;
}

static struct {
    struct starpu_sched_policy policy;
    int (*push)(struct starpu_task *task);
    struct starpu_task *(*pop)(unsigned context);
    void (*on_push)(bool is_for_cpu);
    bool (*is_full)(void);
} selected;

static int push_and_tell(struct starpu_task *task)
{
    bool is_for_cpu = task->cl->where & STARPU_CPU; /* once pushed, the task may be gone */
    int result = selected.push(task);
    selected.on_push(is_for_cpu);
    return result;
}

static struct starpu_task *pop_unless_full(unsigned context)
{
    return selected.is_full() ? NULL : selected.pop(context);
}

struct starpu_sched_policy *sw_policy_select(const char *name, void (*on_push)(bool is_for_cpu),
                                             bool (*is_full)(void))
{
    /* StarPU's random policies seed drand48() and draw from it, but that generator is the program's. */
    queue.is_random = strstr(name, "random") != NULL;
    queue.draw = (uint64_t)(sw_now_s() * 1e6);
    selected.policy = queue.is_random ? ours : *policy_named(name);
    selected.push = selected.policy.push_task;
    selected.on_push = on_push;
    selected.policy.push_task = push_and_tell;
    selected.pop = selected.policy.pop_task;
    selected.is_full = is_full;
    if (is_full && selected.pop)
        selected.policy.pop_task = pop_unless_full;
    return &selected.policy;
}
