#include "tasks/simulate/workload.h"

#include "sched/pacing.h"
#include "tasks/plan/dependencies.h"

#include <math.h>
#include <stdlib.h>

/* A run of the plan's tasks that is submitted together. */
typedef struct part {
    sw_range tasks;
    bool is_first, is_last; /* of the step's micro-batches */
    int64_t n_in_step;      /* how often it counts in a step's totals */
} part;

typedef struct pricer {
    const sw_job *job;
    const sw_plan *plan;
    sw_workload *workload;
    part parts[SW_MOST_WORKLOAD_PARTS];
    int n_parts;
    int32_t *order;       /* by task of the workload: the plan's, counted from the routine's first */
    uint8_t *valid_nodes; /* by slot: the sw_memory_nodes that have its latest contents, or 0 at first */
    double sample_fill;   /* how full the average micro-batch is, against the one that is planned */
    double position_fill; /* the same for packed positions, of which the calls' costs have taken account */
} pricer;

/* ---- The order of submission ---- */

static int64_t find_decision(const sw_plan *plan, sw_range tasks)
{
    int64_t task = tasks.end - 1;
    while (task > tasks.begin && plan->tasks.at[task].task.kind != SW_NORM)
        task--;
    return task;
}

static void find_parts(pricer *p)
{
    sw_range step = sw_plan_step(p->plan);
    sw_routine routine = SW_TRAIN;
    while (p->plan->routines[routine].begin != step.begin || p->plan->routines[routine].end != step.end)
        routine--;
    sw_range micro_batch = {step.begin, p->plan->norm_tasks[routine]};
    int64_t n = p->plan->n_micro_batches, n_played = sw_min(n, SW_MICRO_BATCHES_PLAYED);
    p->parts[p->n_parts++] = (part){{micro_batch.end, step.end}, n == 1, true, 1};
    for (int64_t i = 0; i < n_played; i++) {
        bool is_first = i == 0, is_last = i == n_played - 1;
        p->parts[p->n_parts++] = (part){micro_batch, is_first, is_last, is_first || is_last ? 1 : n - 2};
    }
    p->parts[p->n_parts++] = (part){{micro_batch.end, find_decision(p->plan, step) + 1}, n == 1, true, 0};
}

static void find_fills(pricer *p)
{
    const sw_job *job = p->job;
    int share = sw_job_share_index(job, p->workload->rank);
    int64_t n = p->plan->n_micro_batches, samples = sw_length(sw_job_share(job, share));
    p->sample_fill = p->position_fill = 1;
    if (sw_job_packs(job))
        p->position_fill = fmin(1, job->packing.mean_positions / (double)(p->plan->choice.micro_batch * n));
    else if (samples > 0 || sw_job_adapts(job))
        p->sample_fill = (double)samples / (double)(sw_job_room(job, &p->plan->choice, share) * n);
    if (sw_job_adapts(job) && !sw_job_packs(job))
        p->position_fill = p->sample_fill;
}

/* ---- Prices ---- */

/* StarPU moves a slot when a task reads it on the side that does not have its latest contents. */
static double price_bus(const pricer *p, const sw_task *task)
{
    uint8_t side = task->on_accelerator ? SW_ON_ACCELERATOR : SW_ON_HOST;
    int64_t bytes = 0;
    for (const sw_access *access = task->accesses; access < task->accesses + task->n_accesses; access++) {
        uint8_t *valid = &p->valid_nodes[access->slot];
        bytes += access->mode & SW_READS && *valid && !(*valid & side) ? access->bytes : 0;
        *valid = access->mode & SW_WRITES ? side : *valid | side;
    }
    return (double)bytes / p->workload->machine.bus_bytes_per_s;
}

static double price_calls(const pricer *p, const part *in, const sw_planned_task *task)
{
    const sw_machine *machine = &p->workload->machine;
    const sw_speed *speed = task->task.on_accelerator ? &machine->worker : &machine->cpu;
    double seconds = 0;
    for (const sw_planned_call *call = p->plan->calls.at + task->calls.begin;
         call < p->plan->calls.at + task->calls.end; call++)
        if (sw_takes_place(call->when, in->is_first, in->is_last))
            seconds += sw_call_s(call, speed, call->batched ? p->sample_fill : 1);
    return seconds;
}

static bool add_message(const pricer *p, const sw_task *task, const sw_message *message, double bytes)
{
    sw_workload *w = p->workload;
    bool crosses_link = w->machine.has_own_link ||
                        sw_grid_host(&p->job->grid, message->peer) != sw_grid_host(&p->job->grid, w->rank);
    const sw_channel *channel = crosses_link ? &w->machine.link : &w->machine.memory;
    double staging_s =
        task->on_accelerator && p->job->stages_messages ? bytes / w->machine.bus_bytes_per_s : 0;
    return SW_PUSH(w->messages,
                   (sw_priced_message){(float)(bytes / channel->bytes_per_s),
                                       (float)(channel->message_s + bytes * channel->byte_s + staging_s),
                                       message->peer, message->send, crosses_link, message->exempt_percent});
}

/* Lists the messages to and from other ranks, and adds the time of the local copies to the task's. */
static bool price_messages(const pricer *p, const part *in, const sw_task *task, sw_priced_task *priced)
{
    sw_workload *w = p->workload;
    const sw_speed *speed = task->on_accelerator ? &w->machine.worker : &w->machine.cpu;
    for (const sw_message *m = task->messages; m < task->messages + task->n_messages; m++) {
        if (!sw_takes_place(m->when, in->is_first, in->is_last))
            continue;
        double bytes = (double)m->bytes * (m->sized_by == SW_FIXED_SIZE ? 1 : p->position_fill);
        if (m->peer == w->rank) {
            priced->seconds += (float)(bytes / speed->bytes_per_s);
            continue;
        }
        if (!add_message(p, task, m, bytes))
            return false;
        w->totals.n_messages += m->send ? in->n_in_step : 0;
        w->totals.sent_bytes += m->send ? in->n_in_step * (int64_t)bytes : 0;
    }
    return true;
}

static void count_for_accelerator(const pricer *p, const part *in, const sw_planned_task *planned)
{
    sw_step_totals *totals = &p->workload->totals;
    if (!planned->task.on_accelerator) {
        totals->n_host_tasks += planned->task.kind == SW_NORM ? 0 : in->n_in_step;
        return;
    }
    sw_launch_totals each = sw_count_launches(p->job, p->plan, planned, in->is_first, in->is_last);
    totals->launches.n_launches += each.n_launches * in->n_in_step;
    totals->launches.moved_bytes += each.moved_bytes * (double)in->n_in_step;
}

static bool add_task(const pricer *p, const part *in, const sw_planned_task *planned)
{
    sw_workload *w = p->workload;
    const sw_task *task = &planned->task;
    sw_priced_task *priced = &w->tasks[w->n_tasks++];
    *priced = (sw_priced_task){(float)(sw_overhead_s(task) + price_calls(p, in, planned) / task->n_slices),
                               w->has_accelerator ? (float)price_bus(p, task) : 0,
                               task->priority,
                               (int32_t)w->messages.n,
                               .round_id = planned->round_id,
                               .n_slices = task->n_slices,
                               .executor = task->collective       ? SW_BY_PROGRESS_THREAD
                                           : task->on_accelerator ? SW_BY_ACCELERATOR
                                                                  : SW_BY_CPU,
                               .part = (uint8_t)(in - p->parts),
                               .is_large = task->wire_bytes > SW_SMALL_COLLECTIVE_BYTES};
    w->totals.n_tasks += in->n_in_step * task->n_slices;
    w->totals.n_collectives += task->collective ? in->n_in_step : 0;
    if (w->has_accelerator && !task->collective)
        count_for_accelerator(p, in, planned);
    return price_messages(p, in, task, priced);
}

static bool add_part(const pricer *p, const part *in)
{
    sw_workload *w = p->workload;
    sw_range step = sw_plan_step(p->plan);
    int64_t decision = find_decision(p->plan, step);
    double busy_s[SW_N_EXECUTORS] = {0};
    for (int64_t task = in->tasks.begin; task < in->tasks.end; task++) {
        if (!sw_takes_place(p->plan->tasks.at[task].when, in->is_first, in->is_last))
            continue;
        if (task == decision)
            w->decisions[in != p->parts] = w->n_tasks;
        p->order[w->n_tasks] = (int32_t)(task - step.begin);
        if (!add_task(p, in, &p->plan->tasks.at[task]))
            return false;
        const sw_priced_task *priced = &w->tasks[w->n_tasks - 1];
        busy_s[priced->executor] += (double)priced->seconds * priced->n_slices;
    }
    busy_s[SW_BY_CPU] /= w->n_cpu_workers;
    for (int executor = 0; executor < SW_N_EXECUTORS; executor++)
        w->totals.busy_s[executor] += busy_s[executor] * (double)in->n_in_step;
    if (!in->is_first && !in->is_last)
        w->repeated_busy_s = fmax(busy_s[SW_BY_CPU], busy_s[SW_BY_ACCELERATOR]);
    return true;
}

/* ---- Dependencies ---- */

/* Turns the edges around, so that a task that ends finds those that wait for it. */
static bool list_followers(const sw_dependencies *graph, sw_workload *w)
{
    w->followers = calloc(graph->before.n + 1, sizeof *w->followers);
    if (!w->followers)
        return false;
    SW_EACH (earlier, graph->before)
        w->tasks[*earlier].first_follower++;
    for (int32_t task = 0; task < w->n_tasks; task++)
        w->tasks[task + 1].first_follower += w->tasks[task].first_follower;
    for (int32_t task = w->n_tasks; task-- > 0;) {
        w->tasks[task].n_before = (int32_t)(graph->first[task + 1] - graph->first[task]);
        for (int64_t edge = graph->first[task]; edge < graph->first[task + 1]; edge++)
            w->followers[--w->tasks[graph->before.at[edge]].first_follower] = task;
    }
    return true;
}

static bool price(const pricer *p)
{
    sw_workload *w = p->workload;
    /* The first part reads what the last micro-batch of the step before has left on each side. */
    for (int64_t task = p->parts[1].tasks.begin; w->has_accelerator && task < p->parts[1].tasks.end; task++)
        price_bus(p, &p->plan->tasks.at[task].task);
    for (int i = 0; i < p->n_parts; i++)
        if (!add_part(p, &p->parts[i]))
            return false;
    w->tasks[w->n_tasks].first_message = (int32_t)w->messages.n;
    w->totals.compute_s = w->totals.busy_s[w->has_accelerator ? SW_BY_ACCELERATOR : SW_BY_CPU];

    sw_dependencies graph;
    bool listed =
        sw_dependencies_find_in(p->plan, sw_plan_step(p->plan), p->order, w->n_tasks, &graph) == SW_OK &&
        list_followers(&graph, w);
    sw_dependencies_free(&graph);
    return listed;
}

sw_status sw_workload_create(const sw_job *job, int rank, const sw_plan *plan, const sw_machine *machine,
                             sw_workload *workload)
{
    *workload = (sw_workload){rank, job->n_cpu_workers, job->device->driver != NULL, *machine,
                              .n_micro_batches = plan->n_micro_batches};
    pricer p = {job, plan, .workload = workload};
    find_parts(&p);
    find_fills(&p);
    size_t most_tasks = 1;
    for (int i = 0; i < p.n_parts; i++)
        most_tasks += (size_t)sw_length(p.parts[i].tasks);
    workload->tasks = calloc(most_tasks, sizeof *workload->tasks);
    p.order = calloc(most_tasks, sizeof *p.order);
    p.valid_nodes = calloc(plan->slot_bytes.n + 1, sizeof *p.valid_nodes);
    bool priced = workload->tasks && p.order && p.valid_nodes && price(&p);
    free(p.order);
    free(p.valid_nodes);
    return priced ? SW_OK : sw_fail_memory("simulating the step");
}

void sw_workload_free(sw_workload *workload)
{
    free(workload->tasks);
    free(workload->followers);
    free(workload->messages.at);
    *workload = (sw_workload){0};
}
