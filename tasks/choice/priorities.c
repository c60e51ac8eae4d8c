/* Which of the ready tasks should go first: those that the earliest collective waits for, so that the link
 * starts early and the peers never wait; and among them, those with the longest chain of work behind them.
 *
 * Updates are ready when the next step begins and compete with its tasks only, so two steps are unrolled, and
 * updates are ranked as the first step's and everything else as the second's. */
#include "tasks/choice/priorities.h"

#include "tasks/plan/dependencies.h"
#include "tasks/simulate/machine.h"

#include <math.h>
#include <stdlib.h>

typedef struct urgency {
    int32_t deadline;
    double path_s;
} urgency;

static void find_urgencies(const sw_dependencies *graph, urgency *nodes)
{
    int32_t n_collectives = 0;
    for (int64_t node = 0; node < graph->n_nodes; node++)
        nodes[node].deadline = sw_task_of(graph, node)->task.collective ? n_collectives++ : INT32_MAX;
    for (int64_t node = graph->n_nodes; node-- > 0;) {
        nodes[node].path_s += sw_task_of(graph, node)->task.expected_s;
        for (int64_t edge = graph->first[node]; edge < graph->first[node + 1]; edge++) {
            urgency *earlier = &nodes[graph->before.at[edge]];
            earlier->deadline = (int32_t)sw_min(earlier->deadline, nodes[node].deadline);
            earlier->path_s = fmax(earlier->path_s, nodes[node].path_s);
        }
    }
}

static int most_urgent_first(const void *left, const void *right)
{
    const sw_task *a = *(const sw_task *const *)left, *b = *(const sw_task *const *)right;
    if (a->deadline != b->deadline)
        return a->deadline < b->deadline ? -1 : 1;
    if (a->path_s != b->path_s)
        return a->path_s > b->path_s ? -1 : 1;
    return (a > b) - (a < b);
}

static sw_status rank_tasks(sw_planned_task *tasks, const sw_dependencies *graph)
{
    int64_t n = graph->n_tasks;
    urgency *nodes = calloc((size_t)graph->n_nodes + 1, sizeof *nodes);
    sw_task **order = calloc((size_t)n + 1, sizeof(sw_task *));
    bool allocated = nodes && order;
    if (allocated) {
        find_urgencies(graph, nodes);
        for (int64_t i = 0; i < n; i++) {
            sw_task *task = order[i] = &tasks[i].task;
            urgency own = nodes[task->kind == SW_UPDATE ? i : n + i];
            task->deadline = own.deadline;
            task->path_s = own.path_s;
        }
        qsort(order, (size_t)n, sizeof(sw_task *), most_urgent_first);
        for (int64_t i = 0; i < n; i++)
            order[i]->priority = (int)(n - i);
    }
    free(nodes);
    free(order);
    return allocated ? SW_OK : sw_fail_memory("the tasks' priorities");
}

sw_status sw_plan_prioritise(const sw_job *job, sw_plan *plan)
{
    sw_machine machine = sw_nominal_machine(job->device);
    for (size_t i = 0; i < plan->tasks.n; i++)
        plan->tasks.at[i].task.expected_s = sw_task_s(plan, &plan->tasks.at[i], &machine);
    sw_status status = SW_OK;
    for (const sw_range *routine = plan->routines;
         status == SW_OK && routine < plan->routines + SW_N_ROUTINES; routine++) {
        sw_dependencies graph;
        status = sw_dependencies_find(plan, *routine, 2, &graph);
        if (status == SW_OK)
            status = rank_tasks(plan->tasks.at + routine->begin, &graph);
        sw_dependencies_free(&graph);
    }
    return status;
}
