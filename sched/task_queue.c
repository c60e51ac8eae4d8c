#include "sched/task_queue.h"

void sw_task_queue_init(sw_task_queue *queue)
{
    pthread_mutex_init(&queue->mutex, NULL);
    queue->front = queue->back = NULL;
    queue->n_tasks = 0;
}

void sw_task_queue_destroy(sw_task_queue *queue)
{
    pthread_mutex_destroy(&queue->mutex);
}

/* Returns the last task whose priority is no lower, or NULL. It searches from the end that seems nearer. */
static struct starpu_task *last_before(const sw_task_queue *queue, int64_t priority)
{
    struct starpu_task *before = queue->back;
    if (before && queue->front->priority - priority < priority - before->priority) {
        before = NULL;
        for (struct starpu_task *task = queue->front; task && task->priority >= priority; task = task->next)
            before = task;
    }
    while (before && before->priority < priority)
        before = before->prev;
    return before;
}

void sw_task_queue_insert(sw_task_queue *queue, struct starpu_task *task)
{
    task->prev = last_before(queue, task->priority);
    task->next = task->prev ? task->prev->next : queue->front;
    *(task->prev ? &task->prev->next : &queue->front) = task;
    *(task->next ? &task->next->prev : &queue->back) = task;
    queue->n_tasks++;
}

void sw_task_queue_remove(sw_task_queue *queue, struct starpu_task *task)
{
    *(task->prev ? &task->prev->next : &queue->front) = task->next;
    *(task->next ? &task->next->prev : &queue->back) = task->prev;
    task->prev = task->next = NULL;
    queue->n_tasks--;
}
