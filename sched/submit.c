/* Runs as StarPU tasks. */
#include "sched/runtime.h"

#include "base/guest.h"
#include "sched/delay.h"
#include "sched/idle.h"

#include <stdlib.h>

/* A host task's slots may still be on their way. The worker is idle meanwhile. */
static void await_copies(const sw_run *run)
{
    sw_queues *queues = run->runtime->attachment->queues;
    sw_marks needs = sw_run_needs(run);
    sw_idle_expect_data(false);
    if (sw_queues_have_passed(queues, needs))
        return;
    sw_progress_thread_count_idle(run->runtime->progress, +1);
    sw_queues_await(queues, needs);
    sw_progress_thread_count_idle(run->runtime->progress, -1);
}

static void run_slice(sw_run *run)
{
    sw_progress_thread *progress = run->runtime->progress;
    run->start_s = sw_now_s();
    if (!sw_progress_thread_has_failed(progress)) {
        sw_delay(&run->runtime->config->delays, run->task->kind);
        run->owner->compute(run);
    }
    if (run->task->on_accelerator)
        sw_launched_mark(run);
    run->end_s = sw_now_s();
    sw_progress_thread_note_work(progress, run->end_s);
}

static void end_slice(void *argument)
{
    sw_run *run = argument;
    run->owner->done(run);
    starpu_task_end_dep_release(run->submitted);
}

/* The other slices need no data of their own, since the first one's task does not end before them. Returns
 * false if StarPU did not take the slice. */
static bool submit_slice(const sw_run *first, int32_t slice)
{
    sw_run *run = malloc(sizeof *run);
    if (!run)
        return false;
    *run = (sw_run){first->task,
                    first->owner,
                    first->addresses,
                    .slice = slice,
                    .runtime = first->runtime,
                    .submitted = first->submitted};
    struct starpu_task *task = starpu_task_create();
    task->cl = first->submitted->cl;
    task->name = first->submitted->name;
    task->priority = first->submitted->priority;
    task->sched_ctx = first->submitted->sched_ctx;
    task->cl_arg = task->callback_arg = run;
    task->cl_arg_free = 1;
    task->callback_func = end_slice;
    starpu_task_end_dep_add(first->submitted, 1);
    if (starpu_task_submit(task) == 0)
        return true;
    starpu_task_end_dep_add(first->submitted, -1);
    task->destroy = 0;
    starpu_task_destroy(task);
    return false;
}

static void share_slices(sw_run *first)
{
    for (int32_t slice = 1; slice < first->task->n_slices; slice++) {
        if (submit_slice(first, slice))
            continue;
        first->slice = slice;
        run_slice(first);
        first->slice = 0;
    }
}

static void compute(void *buffers[], void *argument)
{
    SW_AS_GUEST; /* the worker may be the program's */
    sw_run *run = argument;
    (void)buffers;
    run->worker = starpu_worker_get_id();
    if (run->slice == 0) {
        for (size_t i = 0; i < run->task->n_accesses; i++)
            atomic_store_explicit(&sw_run_slot(run, i)->last_worker, run->worker, memory_order_relaxed);
        if (run->task->on_accelerator)
            sw_launched_begin(&run->runtime->launched, run);
        else if (run->runtime->attachment->driver)
            await_copies(run);
        sw_run_take_slots(run);
        share_slices(run);
    }
    run_slice(run);
}

static void hand_to_progress_thread(void *argument)
{
    sw_progress_thread_take(argument);
}

static void expect_data(void *unused)
{
    (void)unused;
    sw_idle_expect_data(true);
}

static void tell_owner(void *argument)
{
    sw_run *run = argument;
    if (run->task->on_accelerator && !run->task->collective)
        sw_launched_add(&run->runtime->launched, run);
    else
        run->owner->done(run);
}

/* The plan's own estimate, so that dmda and its kin need no calibration. */
static double expected_us(struct starpu_task *task, struct starpu_perfmodel_arch *arch,
                          unsigned implementation)
{
    (void)arch, (void)implementation;
    return ((const sw_run *)task->cl_arg)->task->expected_s * 1e6;
}

static struct starpu_perfmodel model;
static struct starpu_codelet compute_codelet, launch_codelet, collective_codelet;

void sw_runtime_declare_codelets(const sw_driver *driver)
{
    launch_codelet =
        (struct starpu_codelet){.nbuffers = STARPU_VARIABLE_NBUFFERS, .model = &model, .name = "launch"};
    if (driver)
        driver->declare(&launch_codelet, compute);
    if (model.is_init) /* the program's StarPU has it from an earlier context, and keeps it until shutdown */
        return;
    model = (struct starpu_perfmodel){
        .type = STARPU_PER_ARCH, .arch_cost_function = expected_us, .symbol = SW_MODEL_SYMBOL};
    compute_codelet = (struct starpu_codelet){.where = STARPU_CPU,
                                              .cpu_funcs = {compute},
                                              .nbuffers = STARPU_VARIABLE_NBUFFERS,
                                              .model = &model,
                                              .name = "compute"};
    /* A task that runs nowhere starts the moment that its data is ready, without waiting for a worker. */
    collective_codelet = (struct starpu_codelet){
        .where = STARPU_NOWHERE, .nbuffers = STARPU_VARIABLE_NBUFFERS, .name = "collective"};
}

static bool declare_accesses(struct starpu_task *task, const sw_run *run)
{
    size_t n = run->task->n_accesses;
    starpu_data_handle_t *handles = task->handles;
    enum starpu_data_access_mode *modes = task->modes;
    if (n > STARPU_NMAXBUFS) { /* StarPU frees these with the task */
        handles = task->dyn_handles = calloc(n, sizeof(starpu_data_handle_t));
        modes = task->dyn_modes = calloc(n, sizeof *modes);
        if (!handles || !modes)
            return false;
    }
    task->nbuffers = (int)n;
    for (size_t i = 0; i < n; i++) {
        handles[i] = sw_run_slot(run, i)->handle;
        modes[i] = sw_starpu_mode(run->task->accesses[i].mode);
    }
    return true;
}

sw_status sw_runtime_submit(sw_runtime *runtime, sw_run *run)
{
    struct starpu_task *task = starpu_task_create();
    if (!declare_accesses(task, run)) {
        starpu_task_destroy(task);
        return sw_fail_memory("a task's list of data");
    }
    run->runtime = runtime;
    run->submitted = task;
    task->name = sw_task_kind_name(run->task->kind);
    task->priority = run->task->priority;
    task->cl = run->task->collective       ? &collective_codelet
               : run->task->on_accelerator ? &launch_codelet
                                           : &compute_codelet;
    task->cl_arg = task->callback_arg = run;
    task->callback_func = tell_owner;
    if (run->task->collective) {
        task->prologue_callback_pop_func = hand_to_progress_thread;
        task->prologue_callback_pop_arg = run;
        sw_progress_thread_book(runtime->progress, run);
    } else if (runtime->attachment->driver && !run->task->on_accelerator) {
        task->prologue_callback_pop_func = expect_data;
    }
    int code = starpu_task_submit(task);
    return code == 0 ? SW_OK : sw_fail(SW_ERR_RUNTIME, "StarPU refused a task: %s", strerror(-code));
}
