/* Each rank does here what the runtime does. Its workers take ready tasks by priority. Its progress thread
 * starts collectives in the plan's order, keeps at most two large ones in flight, and notices at its next
 * poll that one has ended. That thread has no core of its own, so while no worker is idle its time is taken
 * from the workers. */
#include "tasks/simulate/simulate.h"

#include "sched/pacing.h"
#include "tasks/simulate/heap.h"
#include "tasks/simulate/network.h"

#include <math.h>
#include <stdlib.h>

/* What a task's next event will end. A compute task skips TRAVELLING and UNNOTICED. */
typedef enum phase { BLOCKED, CROSSING_BUS, READY, TRAVELLING, UNNOTICED, RUNNING, DONE } phase;

typedef struct task_state {
    double arrival_s;         /* of a collective's latest message so far */
    float processor_s;        /* that its messages have taken of the progress thread */
    int32_t n_missing;        /* the tasks that it waits for, and once it is posted its messages */
    int32_t n_begun, n_ended; /* of its slices */
    phase phase;
} task_state;

/* A rank that is played. */
typedef struct player {
    const sw_workload *workload;
    task_state *states;
    sw_heap ready[SW_BY_PROGRESS_THREAD];
    int n_idle[SW_BY_PROGRESS_THREAD];
    double bus_free_s[2]; /* towards the host, and towards the accelerator */

    int32_t next_collective;
    int n_large_in_flight;
    SW_LIST(int32_t) unnoticed; /* collectives whose messages arrived while every worker was busy */
    double stolen_s;            /* by the progress thread, which the next task on the CPU makes up for */
    double progress_s;          /* when a task last ended */
} player;

typedef struct simulation {
    player *players;
    int n;
    sw_network *network;
    sw_heap events;
    double now_s;
    bool out_of_memory;

    int n_undecided;                            /* ranks that have not reached their second decision */
    double decided_s[2];                        /* when the last rank reached each */
    double part_ends_s[SW_MOST_WORKLOAD_PARTS]; /* on the last rank */
} simulation;

static void schedule(simulation *s, player *p, int32_t task, phase until_then, double when_s)
{
    p->states[task].phase = until_then;
    s->out_of_memory |= !sw_heap_push(&s->events, (sw_heap_entry){when_s, (int32_t)(p - s->players), task});
}

static bool has_idle_worker(const player *p)
{
    return p->n_idle[SW_BY_CPU] > 0 || p->n_idle[SW_BY_ACCELERATOR] > 0;
}

/* ---- The progress thread ---- */

static void note_arrival(void *user, int index, int32_t task, double arrival_s, double processor_s)
{
    simulation *s = user;
    task_state *state = &s->players[index].states[task];
    state->arrival_s = fmax(state->arrival_s, arrival_s);
    state->processor_s += (float)processor_s;
    if (--state->n_missing == 0)
        schedule(s, &s->players[index], task, TRAVELLING, state->arrival_s);
}

static void start_collectives(simulation *s, player *p)
{
    const sw_workload *w = p->workload;
    int index = (int)(p - s->players);
    for (; p->next_collective < w->n_tasks; p->next_collective++) {
        int32_t task = p->next_collective;
        const sw_priced_task *priced = &w->tasks[task];
        if (priced->executor != SW_BY_PROGRESS_THREAD)
            continue;
        if (p->states[task].phase != READY || p->n_large_in_flight == SW_MOST_LARGE_COLLECTIVES)
            return;
        p->n_large_in_flight += priced->is_large;
        p->states[task].n_missing = 1 + priced[1].first_message - priced->first_message;
        note_arrival(s, index, task, sw_network_post(s->network, index, task, s->now_s), priced->seconds);
    }
}

/* On average the thread is halfway through a nap. While a worker is idle, naps grow with the silence. */
static void await_poll(simulation *s, player *p, int32_t task)
{
    if (has_idle_worker(p)) {
        schedule(s, p, task, RUNNING, s->now_s + sw_idle_nap_s(s->now_s - p->progress_s) / 2);
        return;
    }
    p->stolen_s += p->states[task].processor_s;
    s->out_of_memory |= !SW_PUSH(p->unnoticed, task);
    schedule(s, p, task, UNNOTICED, s->now_s + p->workload->machine.poll_s / 2);
}

/* A worker that goes idle wakes the thread, and leaves it a core. */
static void wake_progress_thread(simulation *s, player *p)
{
    SW_EACH (task, p->unnoticed)
        if (p->states[*task].phase == UNNOTICED)
            schedule(s, p, *task, RUNNING, s->now_s);
    p->unnoticed.n = 0;
    p->stolen_s = 0;
}

/* ---- Workers ---- */

static void make_ready(simulation *s, player *p, int32_t task)
{
    const sw_priced_task *priced = &p->workload->tasks[task];
    p->states[task].phase = READY;
    if (priced->executor != SW_BY_PROGRESS_THREAD)
        s->out_of_memory |=
            !sw_heap_push(&p->ready[priced->executor], (sw_heap_entry){-priced->priority, .task = task});
}

static void unblock(simulation *s, player *p, int32_t task)
{
    const sw_priced_task *priced = &p->workload->tasks[task];
    if (priced->bus_s == 0) {
        make_ready(s, p, task);
        return;
    }
    double *free_s = &p->bus_free_s[priced->executor != SW_BY_CPU];
    *free_s = fmax(*free_s, s->now_s) + priced->bus_s;
    schedule(s, p, task, CROSSING_BUS, *free_s);
}

static void start_what_can(simulation *s, player *p)
{
    start_collectives(s, p);
    for (int executor = 0; executor < SW_BY_PROGRESS_THREAD; executor++)
        for (; p->n_idle[executor] > 0 && p->ready[executor].n > 0; p->n_idle[executor]--) {
            int32_t task = p->ready[executor].at[0].task;
            if (++p->states[task].n_begun >= p->workload->tasks[task].n_slices)
                sw_heap_pop(&p->ready[executor]);
            double delay_s = executor == SW_BY_CPU ? p->stolen_s : 0;
            p->stolen_s -= delay_s;
            schedule(s, p, task, RUNNING, s->now_s + delay_s + p->workload->tasks[task].seconds);
        }
    if (has_idle_worker(p))
        wake_progress_thread(s, p);
}

static void end_task(simulation *s, player *p, int32_t task)
{
    const sw_workload *w = p->workload;
    const sw_priced_task *priced = &w->tasks[task];
    p->progress_s = s->part_ends_s[priced->part] = s->now_s;
    if (priced->executor == SW_BY_PROGRESS_THREAD)
        p->n_large_in_flight -= priced->is_large;
    else
        p->n_idle[priced->executor]++;
    if (++p->states[task].n_ended < priced->n_slices)
        return;
    p->states[task].phase = DONE;
    if (task == w->decisions[0] || task == w->decisions[1])
        s->decided_s[task == w->decisions[1]] = s->now_s;
    s->n_undecided -= task == w->decisions[1];
    for (int32_t edge = priced->first_follower; edge < priced[1].first_follower; edge++)
        if (--p->states[w->followers[edge]].n_missing == 0)
            unblock(s, p, w->followers[edge]);
}

/* ---- The whole step ---- */

static void handle_next_event(simulation *s)
{
    sw_heap_entry event = sw_heap_pop(&s->events);
    player *p = &s->players[event.player];
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): only seated players have events */
    phase ended = p->states[event.task].phase;
    s->now_s = event.key;
    if (ended == CROSSING_BUS)
        make_ready(s, p, event.task);
    else if (ended == TRAVELLING)
        await_poll(s, p, event.task);
    else if (ended != DONE) /* a collective that was noticed early still has the event of its poll */
        end_task(s, p, event.task);
    start_what_can(s, p);
}

static void play(simulation *s)
{
    for (player *p = s->players; p < s->players + s->n; p++)
        for (int32_t task = 0; task < p->workload->n_tasks; task++)
            if ((p->states[task].n_missing = p->workload->tasks[task].n_before) == 0)
                unblock(s, p, task);
    for (player *p = s->players; p < s->players + s->n; p++)
        start_what_can(s, p);
    while (s->events.n > 0 && !s->out_of_memory)
        handle_next_event(s);
}

/* The micro-batches that were not played each take as long as the one in between did. No step is shorter
 * than a rank's work: where nothing waits for a decision, work can run ahead of the first. */
static double time_step(const simulation *s)
{
    double repeat_s = s->part_ends_s[2] - s->part_ends_s[1], least_s = 0;
    for (const player *p = s->players; p < s->players + s->n; p++) {
        const double *busy_s = p->workload->totals.busy_s;
        repeat_s = fmax(repeat_s, p->workload->repeated_busy_s);
        least_s = fmax(least_s, fmax(busy_s[SW_BY_CPU], busy_s[SW_BY_ACCELERATOR]));
    }
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): there is at least one player */
    int64_t n_repeats = sw_max(0, s->players->workload->n_micro_batches - SW_MICRO_BATCHES_PLAYED);
    return fmax(least_s, s->decided_s[1] - s->decided_s[0] + (double)n_repeats * repeat_s);
}

static bool seat_players(simulation *s, const sw_workload *workloads)
{
    s->players = calloc((size_t)s->n, sizeof *s->players);
    for (int i = 0; s->players && i < s->n; i++) {
        const sw_workload *w = &workloads[i];
        s->players[i] = (player){w, calloc((size_t)w->n_tasks + 1, sizeof(task_state)),
                                 .n_idle = {w->n_cpu_workers, w->has_accelerator}};
        if (!s->players[i].states)
            return false;
    }
    return s->players != NULL;
}

static void free_simulation(simulation *s)
{
    for (player *p = s->players; p && p < s->players + s->n; p++) {
        free(p->states);
        free(p->ready[SW_BY_CPU].at);
        free(p->ready[SW_BY_ACCELERATOR].at);
        free(p->unnoticed.at);
    }
    free(s->players);
    free(s->events.at);
    sw_network_destroy(s->network);
}

sw_status sw_simulate(const sw_grid *grid, const sw_workload *workloads, int n, double *step_s)
{
    simulation s = {.n = n, .n_undecided = n};
    s.network = sw_network_create(grid, workloads, n, note_arrival, &s);
    s.out_of_memory = !s.network || !seat_players(&s, workloads);
    if (!s.out_of_memory) {
        play(&s);
        *step_s = time_step(&s);
    }
    free_simulation(&s);
    if (s.out_of_memory)
        return sw_fail_memory("simulating the step");
    return s.n_undecided == 0 ? SW_OK
                              : sw_fail(SW_ERR_MISMATCH,
                                        "%d of %d simulated ranks never end their step, as the messages of "
                                        "their plans do not match",
                                        s.n_undecided, n);
}

sw_status sw_simulate_alone(const sw_job *job, int rank, const sw_plan *plan, const sw_machine *machine,
                            sw_timing *timing)
{
    sw_workload workload;
    sw_status status = sw_workload_create(job, rank, plan, machine, &workload);
    if (status == SW_OK)
        status = sw_simulate(&job->grid, &workload, 1, &timing->step_s);
    timing->compute_s = workload.totals.compute_s;
    sw_workload_free(&workload);
    return status;
}
