/* Runs as StarPU tasks. */
#include "sched/runtime.h"

#include "base/guest.h"
#include "sched/delay.h"
#include "sched/idle.h"
#include "sched/named_codelets.h"
#include "sched/policy_choice.h"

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

/* Returns the seconds that it has spent in slices which it could not submit. */
static double share_slices(sw_run *first)
{
    double own_s = 0;
    for (int32_t slice = 1; slice < first->task->n_slices; slice++) {
        if (first->runtime->workers_may_submit && submit_slice(first, slice))
            continue;
        first->slice = slice;
        run_slice(first);
        first->slice = 0;
        own_s += first->end_s - first->start_s;
    }
    return own_s;
}

static void compute(void *buffers[], void *argument)
{
    SW_AS_GUEST; /* the worker may be the program's */
    sw_run *run = argument;
    (void)buffers;
    run->worker = starpu_worker_get_id();
    int cpu = sw_cpu_of(run->worker);
    double others_s = 0;
    if (run->slice == 0) {
        if (run->task->on_accelerator)
            sw_launched_begin(&run->runtime->launched, run);
        else if (run->runtime->attachment->driver)
            await_copies(run);
        sw_run_take_slots(run);
        sw_run_note_writer(run, cpu);
        others_s = share_slices(run);
    }
    run_slice(run);
    if (cpu >= 0)
        sw_named_codelets_note(starpu_task_get_current(), cpu, run->end_s - run->start_s);
    run->start_s -= others_s;
    sw_policy_note_ran(starpu_task_get_current());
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

static struct starpu_codelet collective_codelets[SW_N_TASK_KINDS];

void sw_runtime_declare_codelets(const sw_driver *driver)
{
    sw_named_codelets_declare(driver, compute);
    /* A task that runs nowhere starts the moment that its data is ready, without waiting for a worker. */
    for (sw_task_kind kind = 0; kind < SW_N_TASK_KINDS; kind++)
        collective_codelets[kind] = (struct starpu_codelet){
            .where = STARPU_NOWHERE, .nbuffers = STARPU_VARIABLE_NBUFFERS, .name = sw_task_kind_name(kind)};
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
    task->cl = run->task->collective ? &collective_codelets[run->task->kind] : sw_named_codelet(run->task);
    task->name = task->cl->name;
    task->priority = run->task->priority;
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
