#include "sched/idle.h"

#include "base/clock.h"

#include <sys/prctl.h>

static const double DATA_NAP_S = 30e-6, PARKED_NAP_S = 2e-3;

static _Thread_local bool expects_data, is_ahead;

static struct {
    pthread_once_t once;
    pthread_mutex_t mutex;
    pthread_cond_t work;
    atomic_uint n_announced;
    atomic_int n_asleep;
    sw_progress_thread *progress; /* NULL while stopped */
    double longest_nap_s;
    int hook;
    double waiting_s;

    int accelerator_worker, accelerator_hook; /* negative for none */
    double emptied_s;
    int n_queued;
    unsigned n_changes; /* to that */

    pthread_mutex_t polling; /* StarPU may call a hook that has just been removed */
    sw_runtime *polled;      /* NULL while stopped */
} idle = {
    .once = PTHREAD_ONCE_INIT, .mutex = PTHREAD_MUTEX_INITIALIZER, .polling = PTHREAD_MUTEX_INITIALIZER};

/* StarPU calls this each time a worker has looked for a task and found none. The worker sleeps only if
 * nothing was announced since its previous call, which came before that look, so no announcement is missed.
 */
static unsigned on_idle(void *unused)
{
    (void)unused;
    static _Thread_local unsigned n_seen;
    pthread_mutex_lock(&idle.mutex);
    idle.n_asleep++;
    if (idle.progress && idle.n_announced == n_seen) {
        double start_s = sw_now_s();
        sw_progress_thread_count_idle(idle.progress, +1);
        sw_cond_wait_s(&idle.work, &idle.mutex, expects_data ? DATA_NAP_S : idle.longest_nap_s);
        if (idle.progress) {
            sw_progress_thread_count_idle(idle.progress, -1);
            if (idle.accelerator_worker < 0 && sw_progress_thread_was_busy_since(idle.progress, start_s))
                idle.waiting_s += sw_now_s() - start_s;
        }
    }
    idle.n_asleep--;
    n_seen = idle.n_announced;
    pthread_mutex_unlock(&idle.mutex);
    return 1;
}

/* Returns whether any launched run is left. */
static bool poll_accelerator(sw_runtime *runtime)
{
    static _Thread_local uint64_t n_passed_before, n_events_before;
    static _Thread_local double since_s;
    if (since_s == 0)
        prctl(PR_SET_TIMERSLACK, 1000UL);
    uint64_t n_passed = sw_queues_poll(runtime->attachment->queues);
    if (n_passed != n_passed_before)
        sw_progress_thread_note_marks(runtime->progress);
    n_passed_before = n_passed;
    sw_launched_retire(&runtime->launched);
    is_ahead = sw_launched_suffice(&runtime->launched);

    uint64_t n_events = n_passed + idle.n_announced + idle.n_changes;
    if (n_events != n_events_before || since_s == 0)
        since_s = sw_now_s();
    else
        sw_queues_pause(runtime->attachment->queues, sw_now_s() - since_s);
    n_events_before = n_events;
    return runtime->launched.n > 0;
}

/* An accelerator's worker never calls the idle hook, but calls this each time before it looks for a task. It
 * returns whether the worker may block. */
static unsigned on_poll(void *unused)
{
    (void)unused;
    if (starpu_worker_get_id() != idle.accelerator_worker)
        return 1;
    pthread_mutex_lock(&idle.polling);
    bool is_busy = idle.polled && poll_accelerator(idle.polled);
    pthread_mutex_unlock(&idle.polling);
    return !is_busy;
}

static void set_polled(sw_runtime *runtime)
{
    pthread_mutex_lock(&idle.polling);
    idle.polled = runtime;
    pthread_mutex_unlock(&idle.polling);
}

bool sw_idle_is_ahead(void)
{
    return is_ahead;
}

void sw_idle_expect_data(bool expects)
{
    expects_data = expects;
}

void sw_idle_count_queued(int change)
{
    pthread_mutex_lock(&idle.mutex);
    if (idle.n_queued == 0 && idle.progress &&
        sw_progress_thread_was_busy_since(idle.progress, idle.emptied_s))
        idle.waiting_s += sw_now_s() - idle.emptied_s;
    idle.n_queued += change;
    idle.n_changes++;
    idle.emptied_s = sw_now_s();
    pthread_mutex_unlock(&idle.mutex);
}

static void initialise(void)
{
    sw_cond_init(&idle.work);
}

void sw_idle_start(sw_runtime *runtime, double longest_nap_s)
{
    const sw_attachment *attachment = runtime->attachment;
    pthread_once(&idle.once, initialise);
    pthread_mutex_lock(&idle.mutex);
    idle.progress = runtime->progress;
    idle.longest_nap_s = longest_nap_s;
    idle.waiting_s = 0;
    idle.accelerator_worker = attachment->driver ? attachment->worker : -1;
    idle.emptied_s = sw_now_s();
    pthread_mutex_unlock(&idle.mutex);
    set_polled(runtime);
    idle.hook = starpu_idle_hook_register(on_idle, NULL);
    idle.accelerator_hook = attachment->driver ? starpu_progression_hook_register(on_poll, NULL) : -1;
}

void sw_idle_stop(void)
{
    pthread_mutex_lock(&idle.mutex);
    idle.progress = NULL;
    pthread_cond_broadcast(&idle.work);
    pthread_mutex_unlock(&idle.mutex);
    set_polled(NULL);
    if (idle.hook >= 0)
        starpu_idle_hook_deregister(idle.hook);
    if (idle.accelerator_hook >= 0)
        starpu_progression_hook_deregister(idle.accelerator_hook);
}

static unsigned on_parked(void *unused)
{
    (void)unused;
    int worker = starpu_worker_get_id();
    pthread_mutex_lock(&idle.mutex);
    bool is_used = idle.progress && worker >= 0 && starpu_worker_get_type(worker) == STARPU_CPU_WORKER;
    pthread_mutex_unlock(&idle.mutex);
    if (worker >= 0 && !is_used)
        sw_sleep_s(PARKED_NAP_S);
    return 1;
}

void sw_idle_park(void)
{
    starpu_progression_hook_register(on_parked, NULL);
}

void sw_idle_wake(bool is_for_cpu)
{
    idle.n_announced++;
    if (!is_for_cpu || idle.n_asleep == 0)
        return;
    pthread_mutex_lock(&idle.mutex);
    pthread_cond_broadcast(&idle.work);
    pthread_mutex_unlock(&idle.mutex);
}

double sw_idle_waiting_s(void)
{
    pthread_mutex_lock(&idle.mutex);
    double waiting_s = idle.waiting_s;
    pthread_mutex_unlock(&idle.mutex);
    return waiting_s;
}
