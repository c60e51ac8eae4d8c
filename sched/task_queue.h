/* A queue of ready StarPU tasks by falling priority, with a lock. It is linked through the tasks, so a push
 * cannot fail. Tasks of equal priority keep the order in which they came. */
#ifndef SW_SCHED_TASK_QUEUE_H
#define SW_SCHED_TASK_QUEUE_H

#include <pthread.h>
#include <starpu.h>
#include <stdatomic.h>
#include <stdbool.h>

typedef struct sw_task_queue {
    pthread_mutex_t mutex;
    struct starpu_task *front, *back;
    atomic_int n_tasks; /* it may be read without the lock */
} sw_task_queue;

void sw_task_queue_init(sw_task_queue *queue);
void sw_task_queue_destroy(sw_task_queue *queue);

/* The caller of these two holds the lock. */
void sw_task_queue_insert(sw_task_queue *queue, struct starpu_task *task);
void sw_task_queue_remove(sw_task_queue *queue, struct starpu_task *task);

static inline bool sw_task_queue_is_empty(const sw_task_queue *queue)
{
    return queue->n_tasks == 0;
}

#endif
