#include "sched/idle.h"

#include "base/clock.h"
#include "sched/named_codelets.h"

#include <math.h>
#include <sys/prctl.h>

static const double DATA_NAP_S = 30e-6, PARKED_NAP_S = 2e-3;

static _Thread_local bool expects_data, is_ahead;
static _Thread_local double next_nap_s = INFINITY;

/* Each CPU worker sleeps on a condition of its own, so that it can be woken alone. */
typedef struct sleeper {
    alignas(SW_CACHE_LINE_BYTES) atomic_bool is_asleep; /* whoever clears it wakes the worker */
    pthread_mutex_t mutex;
    pthread_cond_t woken;
    sw_progress_thread *progress; /* NULL while stopped */
    bool is_counted;              /* by that thread, as idle */
    bool accounts;                /* for its time asleep, as it does on a rank without an accelerator */
    double longest_nap_s, waiting_s;
} sleeper;

static sleeper sleepers[STARPU_MAXCPUS];

static struct {
    pthread_once_t once;
    atomic_uint n_announced;
    atomic_int n_asleep, n_cpus;
    int hook;

    pthread_mutex_t mutex;        /* for the accelerator's account */
    sw_progress_thread *progress; /* NULL while stopped */
    double waiting_s;
    atomic_int accelerator_worker; /* negative for none */
    int accelerator_hook;          /* likewise */
    double emptied_s;
    int n_queued;
    unsigned n_changes; /* to that */

    pthread_mutex_t polling;      /* StarPU may call a hook that has just been removed */
    _Atomic(sw_runtime *) polled; /* NULL while stopped */
} idle = {
    .once = PTHREAD_ONCE_INIT, .mutex = PTHREAD_MUTEX_INITIALIZER, .polling = PTHREAD_MUTEX_INITIALIZER};

static void nap(sleeper *own)
{
    double start_s = sw_now_s();
    own->is_counted = true;
    sw_progress_thread_count_idle(own->progress, +1);
    sw_cond_wait_s(&own->woken, &own->mutex,
                   expects_data ? DATA_NAP_S : fmin(own->longest_nap_s, next_nap_s));
    if (!own->is_counted) /* the runtime has stopped meanwhile */
        return;
    sw_progress_thread_count_idle(own->progress, -1);
    if (own->accounts && sw_progress_thread_was_busy_since(own->progress, start_s))
        own->waiting_s += sw_now_s() - start_s;
}

/* StarPU calls this each time a CPU worker has looked for a task and found none. The worker first says that
 * it sleeps, and then does so only if nothing was announced since its previous call, which came before that
 * look. A push announces first and then looks for sleepers, so at least one of the two sees the other.
 *
 * A worker that expects data has a task already, so waking it for another would not help. */
static unsigned on_idle(void *unused)
{
    (void)unused;
    static _Thread_local unsigned n_seen;
    sleeper *own = &sleepers[sw_cpu_of(starpu_worker_get_id())];
    pthread_mutex_lock(&own->mutex);
    idle.n_asleep++;
    own->is_asleep = !expects_data;
    if (own->progress && idle.n_announced == n_seen)
        nap(own);
    own->is_asleep = false;
    next_nap_s = INFINITY;
    idle.n_asleep--;
    n_seen = idle.n_announced;
    pthread_mutex_unlock(&own->mutex);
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
    return is_ahead && idle.polled;
}

void sw_idle_limit_nap(double longest_s)
{
    next_nap_s = longest_s;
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
    for (sleeper *each = sleepers; each < sleepers + STARPU_MAXCPUS; each++) {
        pthread_mutex_init(&each->mutex, NULL);
        sw_cond_init(&each->woken);
    }
}

static void set_sleepers(sw_progress_thread *progress, double longest_nap_s)
{
    for (sleeper *each = sleepers; each < sleepers + idle.n_cpus; each++) {
        pthread_mutex_lock(&each->mutex);
        each->progress = progress;
        each->is_counted = false;
        each->accounts = idle.accelerator_worker < 0;
        each->longest_nap_s = longest_nap_s;
        each->waiting_s = 0;
        pthread_cond_signal(&each->woken);
        pthread_mutex_unlock(&each->mutex);
    }
}

void sw_idle_start(sw_runtime *runtime, double longest_nap_s)
{
    const sw_attachment *attachment = runtime->attachment;
    pthread_once(&idle.once, initialise);
    pthread_mutex_lock(&idle.mutex);
    idle.progress = runtime->progress;
    idle.waiting_s = 0;
    idle.accelerator_worker = attachment->driver ? attachment->worker : -1;
    idle.emptied_s = sw_now_s();
    pthread_mutex_unlock(&idle.mutex);
    idle.n_cpus = runtime->n_workers;
    set_sleepers(runtime->progress, longest_nap_s);
    set_polled(runtime);
    idle.hook = starpu_idle_hook_register(on_idle, NULL);
    idle.accelerator_hook = attachment->driver ? starpu_progression_hook_register(on_poll, NULL) : -1;
}

void sw_idle_stop(void)
{
    pthread_mutex_lock(&idle.mutex);
    idle.progress = NULL;
    pthread_mutex_unlock(&idle.mutex);
    set_sleepers(NULL, 0);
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

bool sw_idle_announce(void)
{
    idle.n_announced++;
    return idle.n_asleep > 0;
}

bool sw_idle_is_asleep(int cpu)
{
    return sleepers[cpu].is_asleep;
}

bool sw_idle_wake(int cpu)
{
    sleeper *other = &sleepers[cpu];
    if (!other->is_asleep || !atomic_exchange(&other->is_asleep, false))
        return false;
    /* The worker holds its lock from saying that it sleeps until it does. */
    pthread_mutex_lock(&other->mutex);
    pthread_mutex_unlock(&other->mutex);
    pthread_cond_signal(&other->woken);
    return true;
}

void sw_idle_wake_all(void)
{
    if (sw_idle_announce())
        for (int cpu = 0; cpu < idle.n_cpus; cpu++)
            sw_idle_wake(cpu);
}

double sw_idle_waiting_s(void)
{
    pthread_mutex_lock(&idle.mutex);
    double waiting_s = idle.waiting_s;
    pthread_mutex_unlock(&idle.mutex);
    for (sleeper *each = sleepers; each < sleepers + idle.n_cpus; each++) {
        pthread_mutex_lock(&each->mutex);
        waiting_s += each->waiting_s;
        pthread_mutex_unlock(&each->mutex);
    }
    return waiting_s;
}
