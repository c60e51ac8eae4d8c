#include "sched/idle.h"

#include "base/clock.h"

#include <math.h>
#include <sys/prctl.h>

static const double DATA_NAP_S = 30e-6, LONGEST_POLLING_NAP_S = 250e-6;

/* The accelerator's worker polls without a break for so long after its latest task, since the next task waits
 * for its look. Where the accelerator is the host's own cores, that would take them from the work. */
static const double SPIN_S = 50e-3, HOSTED_SPIN_S = 20e-6;

static _Thread_local bool expects_data;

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
    double spin_s, emptied_s;
    int n_queued;
    unsigned n_changes; /* to that */
} idle = {.once = PTHREAD_ONCE_INIT, .mutex = PTHREAD_MUTEX_INITIALIZER};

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

/* An accelerator's worker never calls the idle hook, but calls this each time that it has looked after the
 * transfers. Its naps grow with the silence. */
static unsigned on_poll(void *unused)
{
    (void)unused;
    static _Thread_local unsigned n_seen;
    static _Thread_local double since_s;
    if (starpu_worker_get_id() != idle.accelerator_worker)
        return 1;
    if (since_s == 0)
        prctl(PR_SET_TIMERSLACK, 1000UL);
    unsigned n_events = idle.n_announced + idle.n_changes;
    if (n_events != n_seen || since_s == 0)
        since_s = sw_now_s();
    n_seen = n_events;
    double silence_s = sw_now_s() - since_s;
    if (silence_s > idle.spin_s)
        sw_sleep_s(fmin(silence_s / 4, LONGEST_POLLING_NAP_S));
    return 1;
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

void sw_idle_start(sw_progress_thread *progress, double longest_nap_s, const sw_attachment *attachment)
{
    pthread_once(&idle.once, initialise);
    pthread_mutex_lock(&idle.mutex);
    idle.progress = progress;
    idle.longest_nap_s = longest_nap_s;
    idle.waiting_s = 0;
    idle.accelerator_worker = attachment->driver ? attachment->worker : -1;
    idle.spin_s = attachment->accelerator.is_host ? HOSTED_SPIN_S : SPIN_S;
    idle.emptied_s = sw_now_s();
    pthread_mutex_unlock(&idle.mutex);
    idle.hook = starpu_idle_hook_register(on_idle, NULL);
    idle.accelerator_hook = attachment->driver ? starpu_progression_hook_register(on_poll, NULL) : -1;
}

void sw_idle_stop(void)
{
    pthread_mutex_lock(&idle.mutex);
    idle.progress = NULL;
    pthread_cond_broadcast(&idle.work);
    pthread_mutex_unlock(&idle.mutex);
    if (idle.hook >= 0)
        starpu_idle_hook_deregister(idle.hook);
    if (idle.accelerator_hook >= 0)
        starpu_progression_hook_deregister(idle.accelerator_hook);
}

void sw_idle_wake(void)
{
    idle.n_announced++;
    if (idle.n_asleep == 0)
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
