#include "sched/async_read.h"

static struct starpu_codelet codelet = {
    .where = STARPU_NOWHERE, .nbuffers = 1, .modes = {STARPU_R}, .name = "async_read"};

static void arrive(void *argument)
{
    sw_async_read *async_read = argument;
    sem_post(&async_read->arrived);
}

static void await_arrival(sw_async_read *async_read)
{
    while (sem_wait(&async_read->arrived) != 0) /* a signal */
        continue;
}

static void keep_open(void *argument)
{
    sw_async_read *async_read = argument;
    starpu_task_end_dep_add(async_read->task, 1);
    arrive(async_read);
}

sw_status sw_async_read_submit(sw_async_read *async_read, sw_slot *slot, int node)
{
    struct starpu_task *task = starpu_task_create();
    *async_read = (sw_async_read){slot, node, .task = task};
    sem_init(&async_read->arrived, 0, 0);
    task->cl = &codelet;
    task->handles[0] = slot->handle;
    task->prologue_callback_pop_func = keep_open;
    task->prologue_callback_pop_arg = async_read;
    int code = starpu_task_submit(task);
    return code == 0 ? SW_OK : sw_fail(SW_ERR_RUNTIME, "StarPU refused a task: %s", strerror(-code));
}

sw_status sw_async_read_begin(sw_async_read *async_read)
{
    starpu_data_handle_t handle = async_read->slot->handle;
    await_arrival(async_read);
    /* without sequential consistency: the task already holds its place in that */
    starpu_data_acquire_on_node_cb_sequential_consistency(handle, async_read->node, STARPU_R, arrive,
                                                          async_read, 0);
    await_arrival(async_read);
    return sw_slot_await(async_read->slot, async_read->node != STARPU_MAIN_RAM, SW_READS);
}

void sw_async_read_end(sw_async_read *async_read)
{
    starpu_data_release_on_node(async_read->slot->handle, async_read->node);
    starpu_task_end_dep_release(async_read->task);
    sem_destroy(&async_read->arrived);
}
