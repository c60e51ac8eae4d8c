#include "sched/worker_queues.h"

#include "sched/run.h"

#include <limits.h>
#include <math.h>

/* A worker is slow if it takes this many times as long as the fastest. Less may be the estimates' noise. */
static const double SLOW = 1.5;

/* A worker that yields between tasks seems less slow than it is, so less is asked of it here. It yields a
 * little before the kernel's usual tick of 4 ms would preempt it. */
static const double SLOW_TO_YIELD = 1.2, YIELD_AFTER_S = 3e-3;

/* A task in the farthest queue must have a path that is longer by this much to go before one in the worker's
 * own. It is about what refilling a core's cache from another package costs. */
static const double FARTHEST_S = 1e-3;

#define LOAD(field) atomic_load_explicit(&(field), memory_order_relaxed)
#define STORE(field, value) atomic_store_explicit(&(field), value, memory_order_relaxed)

void sw_worker_queues_init(const sw_worker_queues *queues)
{
    for (sw_worker_queue *queue = queues->at; queue < queues->at + queues->n; queue++) {
        sw_task_queue_init(&queue->tasks);
        STORE(queue->place, 0);
        STORE(queue->queued_s, 0);
        queue->left = 0;
        queue->busy_since_s = NAN;
    }
}

void sw_worker_queues_destroy(const sw_worker_queues *queues)
{
    for (int i = 0; i < queues->n; i++)
        sw_task_queue_destroy(&queues->at[i].tasks);
}

/* ---- Distances ---- */

static const hwloc_obj_type_t LEVELS[] = {HWLOC_OBJ_L2CACHE, HWLOC_OBJ_L3CACHE, HWLOC_OBJ_NUMANODE,
                                          HWLOC_OBJ_PACKAGE};
enum { N_LEVELS = SW_COUNT(LEVELS), LEVEL_BITS = 16, FARTHEST = N_LEVELS + 1 };

/* A place has a field for each level, with the number of the object that holds the worker, or 0 if none does.
 */
void sw_worker_queues_locate(const sw_worker_queues *queues, int worker, hwloc_topology_t topology,
                             hwloc_const_bitmap_t cpus)
{
    uint64_t place = 0;
    for (int level = 0; level < N_LEVELS; level++) {
        hwloc_obj_t holder = hwloc_get_next_obj_by_type(topology, LEVELS[level], NULL);
        while (holder && !hwloc_bitmap_isincluded(cpus, holder->cpuset))
            holder = holder->next_cousin;
        place |= (uint64_t)(uint16_t)(holder ? holder->logical_index + 1 : 0) << (level * LEVEL_BITS);
    }
    STORE(queues->at[worker].place, place);
}

/* Is 0 for the same worker, and otherwise one more than the number of levels at which the two are apart. */
static int distance(const sw_worker_queues *queues, int a, int b)
{
    int steps = a != b;
    for (uint64_t apart = LOAD(queues->at[a].place) ^ LOAD(queues->at[b].place); apart; apart >>= LEVEL_BITS)
        steps += (uint16_t)apart != 0;
    return steps;
}

/* ---- One queue ---- */

typedef struct urgency {
    int32_t deadline;
    double path_s;
} urgency;

static const urgency NO_URGENCY = {INT32_MAX, -INFINITY};

static bool is_more_urgent(urgency a, urgency b)
{
    return a.deadline != b.deadline ? a.deadline < b.deadline : a.path_s > b.path_s;
}

static const sw_task *planned(const struct starpu_task *task)
{
    return ((const sw_run *)task->cl_arg)->task;
}

static urgency urgency_of(const struct starpu_task *task)
{
    return (urgency){planned(task)->deadline, planned(task)->path_s};
}

static urgency first_urgency(const sw_worker_queue *queue)
{
    return (urgency){LOAD(queue->deadline), LOAD(queue->path_s)};
}

static void publish(sw_worker_queue *queue, double added_s)
{
    const struct starpu_task *first = queue->tasks.front;
    STORE(queue->queued_s, first ? LOAD(queue->queued_s) + added_s : 0);
    if (!first)
        return;
    STORE(queue->deadline, planned(first)->deadline);
    STORE(queue->path_s, planned(first)->path_s);
    STORE(queue->expected_s, planned(first)->expected_s);
    STORE(queue->priority, first->priority);
}

void sw_worker_queues_push(const sw_worker_queues *queues, int worker, struct starpu_task *task)
{
    sw_worker_queue *queue = &queues->at[worker];
    pthread_mutex_lock(&queue->tasks.mutex);
    sw_task_queue_insert(&queue->tasks, task);
    publish(queue, planned(task)->expected_s);
    pthread_mutex_unlock(&queue->tasks.mutex);
}

static void take(sw_worker_queue *queue, struct starpu_task *task)
{
    sw_task_queue_remove(&queue->tasks, task);
    publish(queue, -planned(task)->expected_s);
}

static struct starpu_task *take_first(sw_worker_queue *queue)
{
    pthread_mutex_lock(&queue->tasks.mutex);
    struct starpu_task *task = queue->tasks.front;
    if (task)
        take(queue, task);
    pthread_mutex_unlock(&queue->tasks.mutex);
    return task;
}

int sw_worker_queues_top_priority(const sw_worker_queues *queues)
{
    int top = INT_MIN;
    for (const sw_worker_queue *queue = queues->at; queue < queues->at + queues->n; queue++)
        if (!sw_task_queue_is_empty(&queue->tasks))
            top = (int)sw_max(top, LOAD(queue->priority));
    return top;
}

/* ---- Choosing a task ---- */

/* What a slow worker needs to know to find a task with slack. */
typedef struct lag {
    double excess;   /* the time that it adds to a task, as a fraction of the fastest worker's */
    double capacity; /* the summed speed of the workers that are not slow, where the fastest counts 1 */
    urgency top;     /* of the most urgent ready task */
} lag;

/* A task has slack if the step would end no later for the time that the slow worker adds to it. Its path may
 * be that much shorter than the longest, or the fast workers may have `ahead_s` of work to do before it. */
static bool has_slack(const lag *slow, urgency task, double expected_s, double ahead_s)
{
    return task.deadline > slow->top.deadline ||
           slow->top.path_s - task.path_s + ahead_s / slow->capacity >= slow->excess * expected_s;
}

static bool first_has_slack(const lag *slow, const sw_worker_queue *queue)
{
    return has_slack(slow, first_urgency(queue), LOAD(queue->expected_s), 0);
}

typedef struct choice {
    sw_worker_queue *queue; /* NULL for none */
    urgency first;          /* less what its distance costs */
} choice;

/* Finds the queue with the most urgent first task, among those that have slack if `slow` is not NULL. Each
 * worker starts the search at its own queue, so that thieves spread over equally good ones. */
static choice choose_queue(const sw_worker_queues *queues, int worker, const lag *slow)
{
    choice best = {NULL, NO_URGENCY};
    for (int i = 0, owner = worker; i < queues->n; i++, owner = owner + 1 < queues->n ? owner + 1 : 0) {
        sw_worker_queue *queue = &queues->at[owner];
        if (sw_task_queue_is_empty(&queue->tasks) || (slow && !first_has_slack(slow, queue)))
            continue;
        urgency first = first_urgency(queue);
        first.path_s -= FARTHEST_S * distance(queues, worker, owner) / FARTHEST;
        if (!best.queue || is_more_urgent(first, best.first))
            best = (choice){queue, first};
    }
    return best;
}

static lag measure_lag(const sw_worker_queues *queues, double slowness, double least)
{
    lag slow = {.excess = slowness / least - 1, .top = NO_URGENCY};
    for (int i = 0; i < queues->n; i++) {
        double speed = least / sw_worker_slowness(&queues->speeds[i]);
        slow.capacity += speed * SLOW > 1 ? speed : 0;
        urgency first = first_urgency(&queues->at[i]);
        if (!sw_task_queue_is_empty(&queues->at[i].tasks) && is_more_urgent(first, slow.top))
            slow.top = first;
    }
    slow.capacity = fmax(slow.capacity, 1);
    return slow;
}

static bool has_lost_patience(const sw_worker_queues *queues, int worker, const struct starpu_task *task,
                              double now_s)
{
    sw_worker_queue *own = &queues->at[worker];
    if (own->left != (uintptr_t)task || own->left_priority != task->priority) {
        own->left = (uintptr_t)task;
        own->left_priority = task->priority;
        own->left_s = now_s;
    }
    return now_s - own->left_s >= queues->patience_s;
}

/* Returns the work in the queues other than `except` whose first tasks are left to the fast workers. */
static double urgent_work_s(const sw_worker_queues *queues, const lag *slow, const sw_worker_queue *except)
{
    double work_s = 0;
    for (const sw_worker_queue *queue = queues->at; queue < queues->at + queues->n; queue++)
        if (queue != except && !sw_task_queue_is_empty(&queue->tasks) && !first_has_slack(slow, queue))
            work_s += LOAD(queue->queued_s);
    return work_s;
}

/* Takes the most urgent task with slack, from `queue` or else from the front of another. Sets `is_stale` if
 * another worker has emptied the queue meanwhile. */
static struct starpu_task *take_with_slack(const sw_worker_queues *queues, int worker, const lag *slow,
                                           sw_worker_queue *queue, double now_s, bool *is_stale)
{
    choice other = choose_queue(queues, worker, slow);
    double ahead_s = urgent_work_s(queues, slow, queue);
    pthread_mutex_lock(&queue->tasks.mutex);
    struct starpu_task *first = queue->tasks.front, *task = first;
    for (; task && !has_slack(slow, urgency_of(task), planned(task)->expected_s, ahead_s); task = task->next)
        ahead_s += planned(task)->expected_s;
    if (task && other.queue && other.queue != queue && is_more_urgent(other.first, urgency_of(task)))
        task = NULL;
    else if (!task && !other.queue && first && has_lost_patience(queues, worker, first, now_s))
        task = first;
    if (task)
        take(queue, task);
    pthread_mutex_unlock(&queue->tasks.mutex);
    *is_stale = !first || other.queue;
    return task || !other.queue ? task : take_first(other.queue);
}

struct starpu_task *sw_worker_queues_pop(const sw_worker_queues *queues, int worker, double now_s)
{
    struct starpu_task *task = NULL;
    for (bool is_stale = true; !task && is_stale;) {
        sw_worker_queue *queue = choose_queue(queues, worker, NULL).queue;
        if (!queue)
            break;
        double slowness = sw_worker_slowness(&queues->speeds[worker]);
        double least = sw_least_slowness(queues->speeds, queues->n);
        if (slowness < SLOW * least) {
            task = take_first(queue);
        } else {
            lag slow = measure_lag(queues, slowness, least);
            task = take_with_slack(queues, worker, &slow, queue, now_s, &is_stale);
        }
    }
    sw_worker_queue *own = &queues->at[worker];
    own->left = task ? 0 : own->left;
    own->busy_since_s = task ? fmin(own->busy_since_s, now_s) : NAN;
    return task;
}

bool sw_worker_queues_should_yield(const sw_worker_queues *queues, int worker, double now_s)
{
    sw_worker_queue *own = &queues->at[worker];
    if (isnan(own->busy_since_s) || now_s - own->busy_since_s < YIELD_AFTER_S)
        return false;
    own->busy_since_s = NAN;
    return sw_worker_slowness(&queues->speeds[worker]) >
           SLOW_TO_YIELD * sw_least_slowness(queues->speeds, queues->n);
}

/* ---- Choosing a sleeper ---- */

int sw_worker_queues_choose_sleeper(const sw_worker_queues *queues, int home, bool (*is_asleep)(int worker))
{
    double least = sw_least_slowness(queues->speeds, queues->n);
    int best = -1, best_cost = INT_MAX;
    for (int i = 0, worker = home; i < queues->n; i++, worker = worker + 1 < queues->n ? worker + 1 : 0) {
        if (!is_asleep(worker))
            continue;
        bool is_slow = sw_worker_slowness(&queues->speeds[worker]) >= SLOW * least;
        int cost = distance(queues, home, worker) + (is_slow ? FARTHEST + 1 : 0);
        if (cost < best_cost) {
            best = worker;
            best_cost = cost;
        }
    }
    return best;
}
