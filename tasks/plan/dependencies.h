/* The dependencies that StarPU will derive from a routine's accesses, worked out ahead of it. */
#ifndef SW_TASKS_PLAN_DEPENDENCIES_H
#define SW_TASKS_PLAN_DEPENDENCIES_H

#include "tasks/plan/plan.h"

/* The routine is run `n_steps` times in a row; node i is its task i % n_tasks. Or its tasks are run in
 * an `order`, and node i is its task order[i]. */
typedef struct sw_dependencies {
    const sw_planned_task *tasks;
    int64_t n_tasks, n_nodes;
    const int32_t *order;
    int64_t *first;          /* node i waits for before.at[first[i]] up to before.at[first[i + 1]] */
    SW_LIST(int32_t) before; /* always earlier nodes */
} sw_dependencies;

/* Free them even after a failure. */
sw_status sw_dependencies_find(const sw_plan *plan, sw_range routine, int n_steps,
                               sw_dependencies *dependencies);
sw_status sw_dependencies_find_in(const sw_plan *plan, sw_range routine, const int32_t *order,
                                  int64_t n_nodes, sw_dependencies *dependencies);
void sw_dependencies_free(sw_dependencies *dependencies);

static inline const sw_planned_task *sw_task_of(const sw_dependencies *dependencies, int64_t node)
{
    return &dependencies
                ->tasks[dependencies->order ? dependencies->order[node] : node % dependencies->n_tasks];
}

#endif
