#include "sched/reading.h"

static struct starpu_codelet codelet = {
    .where = STARPU_NOWHERE, .nbuffers = 1, .modes = {STARPU_R}, .name = "reading"};

static void arrive(void *argument)
{
    sw_reading *reading = argument;
    sem_post(&reading->arrived);
}

static void await_arrival(sw_reading *reading)
{
    while (sem_wait(&reading->arrived) != 0) /* a signal */
        continue;
}

static void keep_open(void *argument)
{
    sw_reading *reading = argument;
    starpu_task_end_dep_add(reading->task, 1);
    arrive(reading);
}

sw_status sw_reading_submit(sw_reading *reading, sw_slot *slot, int node)
{
    struct starpu_task *task = starpu_task_create();
    *reading = (sw_reading){slot, node, .task = task};
    sem_init(&reading->arrived, 0, 0);
    task->cl = &codelet;
    task->handles[0] = slot->handle;
    task->prologue_callback_pop_func = keep_open;
    task->prologue_callback_pop_arg = reading;
    int code = starpu_task_submit(task);
    return code == 0 ? SW_OK : sw_fail(SW_ERR_RUNTIME, "StarPU refused a task: %s", strerror(-code));
}

void sw_reading_begin(sw_reading *reading)
{
    starpu_data_handle_t handle = reading->slot->handle;
    await_arrival(reading);
    /* without sequential consistency: the task already holds its place in that */
    starpu_data_acquire_on_node_cb_sequential_consistency(handle, reading->node, STARPU_R, arrive, reading,
                                                          0);
    await_arrival(reading);
}

void sw_reading_end(sw_reading *reading)
{
    starpu_data_release_on_node(reading->slot->handle, reading->node);
    starpu_task_end_dep_release(reading->task);
    sem_destroy(&reading->arrived);
}
