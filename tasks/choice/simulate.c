/* Plays a plan on a described machine: workers take ready tasks by priority, collectives cross one link in
 * their order, and the time that the progress thread spends copying is taken from the workers, whose cores it
 * shares. */
#include "tasks/choice/timing.h"

#include "tasks/plan/dependencies.h"

#include <math.h>
#include <stdlib.h>

enum { N_STEPS = 2 };

typedef struct entry {
    double key;
    int32_t node;
} entry;

/* Smallest key first. */
typedef struct heap {
    entry *at;
    size_t n;
} heap;

static void heap_push(heap *h, entry added)
{
    size_t hole = h->n++;
    for (; hole > 0 && h->at[(hole - 1) / 2].key > added.key; hole = (hole - 1) / 2)
        h->at[hole] = h->at[(hole - 1) / 2];
    h->at[hole] = added;
}

static entry heap_pop(heap *h)
{
    entry top = h->at[0], last = h->at[--h->n];
    size_t hole = 0;
    for (size_t child = 1; child < h->n; hole = child, child = 2 * child + 1) {
        child += child + 1 < h->n && h->at[child + 1].key < h->at[child].key;
        if (h->at[child].key >= last.key)
            break;
        h->at[hole] = h->at[child];
    }
    h->at[hole] = last;
    return top;
}

typedef struct simulation {
    sw_dependencies graph;
    const sw_machine *machine;
    int64_t *first_after; /* the edges reversed, as in sw_dependencies */
    int32_t *after, *n_missing;
    heap ready, running; /* by urgency, and by their ends */

    double now_s, link_free_s, copying_s;
    int n_idle;
    int64_t next_collective;
    double decision_s[N_STEPS];
} simulation;

static void reverse_edges(simulation *s)
{
    const sw_dependencies *graph = &s->graph;
    SW_EACH (earlier, graph->before)
        s->first_after[*earlier]++;
    for (int64_t node = 0; node < graph->n_nodes; node++)
        s->first_after[node + 1] += s->first_after[node];
    for (int64_t node = 0; node < graph->n_nodes; node++) {
        s->n_missing[node] = (int32_t)(graph->first[node + 1] - graph->first[node]);
        for (int64_t edge = graph->first[node]; edge < graph->first[node + 1]; edge++)
            s->after[--s->first_after[graph->before.at[edge]]] = (int32_t)node;
    }
}

static void make_ready(simulation *s, int32_t node)
{
    const sw_task *task = &sw_task_of(&s->graph, node)->task;
    if (!task->collective)
        heap_push(&s->ready, (entry){-task->priority, node});
}

static void start_what_can(simulation *s)
{
    for (; s->next_collective < s->graph.n_nodes; s->next_collective++) {
        const sw_planned_task *task = sw_task_of(&s->graph, s->next_collective);
        if (!task->task.collective)
            continue;
        if (s->n_missing[s->next_collective] > 0)
            break;
        s->link_free_s = fmax(s->link_free_s, s->now_s) + sw_task_s(task, s->machine);
        s->copying_s += task->memory_bytes * s->machine->copy_s_per_byte;
        heap_push(&s->running, (entry){s->link_free_s + s->machine->latency_s, (int32_t)s->next_collective});
    }
    for (; s->n_idle > 0 && s->ready.n > 0; s->n_idle--) {
        int32_t node = heap_pop(&s->ready).node;
        heap_push(
            &s->running,
            (entry){s->now_s + s->copying_s + sw_task_s(sw_task_of(&s->graph, node), s->machine), node});
        s->copying_s = 0;
    }
}

static void end_next(simulation *s)
{
    entry ended = heap_pop(&s->running);
    const sw_task *task = &sw_task_of(&s->graph, ended.node)->task;
    if (s->n_idle > 0) /* the progress thread had a core to itself */
        s->copying_s = fmax(0, s->copying_s - (ended.key - s->now_s));
    s->now_s = ended.key;
    s->n_idle += !task->collective;
    if (task->kind == SW_NORM)
        s->decision_s[ended.node / s->graph.n_tasks] = s->now_s;
    for (int64_t edge = s->first_after[ended.node]; edge < s->first_after[ended.node + 1]; edge++)
        if (--s->n_missing[s->after[edge]] == 0)
            make_ready(s, s->after[edge]);
}

static sw_timing play(simulation *s, int n_workers)
{
    reverse_edges(s);
    s->n_idle = n_workers;
    for (int32_t node = 0; node < s->graph.n_nodes; node++)
        if (s->n_missing[node] == 0)
            make_ready(s, node);
    for (start_what_can(s); s->running.n > 0; start_what_can(s))
        end_next(s);

    sw_timing timing = {.step_s = s->decision_s[N_STEPS - 1] - s->decision_s[N_STEPS - 2]};
    for (const sw_planned_task *task = s->graph.tasks; task < s->graph.tasks + s->graph.n_tasks; task++) {
        double share_s = task->task.collective ? task->flops / s->machine->worker.flops_per_s
                                               : sw_task_s(task, s->machine) / n_workers;
        timing.compute_s += share_s;
        timing.update_s += task->task.kind == SW_UPDATE ? share_s : 0;
        timing.sent_bytes += task->task.wire_bytes / 2;
    }
    /* On a rank without shards nothing waits for a decision, so the first may come just before the second. */
    timing.step_s = fmax(timing.step_s, timing.compute_s);
    return timing;
}

sw_status sw_plan_simulate(const sw_job *job, const sw_plan *plan, const sw_machine *machine,
                           sw_timing *timing)
{
    simulation s = {.machine = machine};
    sw_status status = sw_dependencies_find(plan, sw_plan_step(plan), N_STEPS, &s.graph);
    size_t n = (size_t)s.graph.n_nodes + 1;
    s.first_after = calloc(n, sizeof *s.first_after);
    s.after = calloc(s.graph.before.n + 1, sizeof *s.after);
    s.n_missing = calloc(n, sizeof *s.n_missing);
    s.ready.at = calloc(n, sizeof(entry));
    s.running.at = calloc(n, sizeof(entry));
    if (status == SW_OK && s.first_after && s.after && s.n_missing && s.ready.at && s.running.at)
        *timing = play(&s, job->n_workers);
    else
        status = sw_fail_memory("simulating the step");
    free(s.first_after);
    free(s.after);
    free(s.n_missing);
    free(s.ready.at);
    free(s.running.at);
    sw_dependencies_free(&s.graph);
    return status;
}
