/* The choices of the `shardweave` policy: which ready task a CPU worker takes, and which sleeping worker is
 * woken. Nothing here needs StarPU to be running, so it is tested on machines that we don't have.
 *
 * Each worker has a priority queue with a lock of its own, and publishes how urgent its first task is. A
 * worker reads all of those without a lock, and then locks only the queue that it takes from. */
#ifndef SW_SCHED_WORKER_QUEUES_H
#define SW_SCHED_WORKER_QUEUES_H

#include "sched/task_queue.h"
#include "sched/worker_speeds.h"

#include <hwloc.h>

typedef struct sw_worker_queue {
    /* These describe the first task and the whole queue. A reader may see a mixture of two states. */
    alignas(SW_CACHE_LINE_BYTES) _Atomic double path_s;
    _Atomic double expected_s, queued_s;
    atomic_int deadline, priority;
    _Atomic uint64_t place; /* the worker's caches, NUMA node and package */
    sw_task_queue tasks;

    /* The task that the worker has last left to faster ones, and since when. Only that worker uses them. */
    uintptr_t left;
    int left_priority;
    double left_s;

    double busy_since_s; /* when its present run of tasks began, or NaN after it has idled or yielded */
} sw_worker_queue;

/* Workers are numbered from 0. The arrays are the caller's. */
typedef struct sw_worker_queues {
    sw_worker_queue *at;
    const sw_worker_speed *speeds;
    int n;
    double patience_s; /* how long a slow worker leaves a task to faster ones, if it has nothing else to do */
} sw_worker_queues;

/* All workers start as equally far from each other. */
void sw_worker_queues_init(const sw_worker_queues *queues);
void sw_worker_queues_destroy(const sw_worker_queues *queues);

/* Says on which hardware threads a worker runs. It may be called while the workers run. */
void sw_worker_queues_locate(const sw_worker_queues *queues, int worker, hwloc_topology_t topology,
                             hwloc_const_bitmap_t cpus);

/* The task's argument must be an sw_run. */
void sw_worker_queues_push(const sw_worker_queues *queues, int worker, struct starpu_task *task);

/* Takes a task for `worker` from any queue. It returns NULL if there is none, or if the worker is slow and
 * faster ones would end each of them sooner. */
struct starpu_task *sw_worker_queues_pop(const sw_worker_queues *queues, int worker, double now_s);

/* Tells whether `worker` should offer its core to other processes before it takes a task. The kernel would
 * otherwise preempt a worker that shares its core in mid-task, and all that follows the task would wait. On a
 * core that is slow but not shared, yielding does nothing. */
bool sw_worker_queues_should_yield(const sw_worker_queues *queues, int worker, double now_s);

/* Returns the highest priority of any task, or INT_MIN if there is none. */
int sw_worker_queues_top_priority(const sw_worker_queues *queues);

/* Returns the sleeping worker to wake for a task in the queue of `home`, or -1 if none sleeps. That is a fast
 * one if there is any, and among those the nearest. */
int sw_worker_queues_choose_sleeper(const sw_worker_queues *queues, int home, bool (*is_asleep)(int worker));

#endif
