#include "tasks/plan/dependencies.h"

#include <stdlib.h>

/* Nodes are stored plus one, so that zero is none. */
typedef struct history {
    int32_t writer;
    SW_LIST(int32_t) readers; /* since then */
} history;

typedef struct finder {
    sw_dependencies *found;
    history *slots;
    int32_t *waited_for_by; /* by node: the latest node that waits for it */
} finder;

static bool wait_for(finder *f, int32_t node, int32_t earlier)
{
    if (!earlier || f->waited_for_by[earlier] == node)
        return true;
    f->waited_for_by[earlier] = node;
    return SW_PUSH(f->found->before, earlier - 1);
}

static bool add_access(finder *f, int32_t node, sw_access access)
{
    history *slot = &f->slots[access.slot];
    if (!(access.mode & SW_WRITES))
        return wait_for(f, node, slot->writer) && SW_PUSH(slot->readers, node);
    bool added = slot->readers.n > 0 || wait_for(f, node, slot->writer);
    SW_EACH (reader, slot->readers)
        added = added && wait_for(f, node, *reader);
    slot->writer = node;
    slot->readers.n = 0;
    return added;
}

sw_status sw_dependencies_find(const sw_plan *plan, sw_range routine, int n_steps,
                               sw_dependencies *dependencies)
{
    return sw_dependencies_find_in(plan, routine, NULL, sw_length(routine) * n_steps, dependencies);
}

sw_status sw_dependencies_find_in(const sw_plan *plan, sw_range routine, const int32_t *order,
                                  int64_t n_nodes, sw_dependencies *dependencies)
{
    *dependencies = (sw_dependencies){plan->tasks.at + routine.begin, sw_length(routine), n_nodes, order,
                                      .first = calloc((size_t)n_nodes + 1, sizeof(int64_t))};
    finder f = {dependencies, calloc(plan->slot_bytes.n + 1, sizeof(history)),
                calloc((size_t)n_nodes + 1, sizeof(int32_t))};
    bool found = dependencies->first && f.slots && f.waited_for_by;
    for (int64_t node = 0; found && node < n_nodes; node++) {
        const sw_task *task = &sw_task_of(dependencies, node)->task;
        for (size_t i = 0; found && i < task->n_accesses; i++)
            found = add_access(&f, (int32_t)node + 1, task->accesses[i]);
        dependencies->first[node + 1] = (int64_t)dependencies->before.n;
    }
    for (size_t slot = 0; f.slots && slot < plan->slot_bytes.n; slot++)
        free(f.slots[slot].readers.at);
    free(f.slots);
    free(f.waited_for_by);
    return found ? SW_OK : sw_fail_memory("the tasks' dependencies");
}

void sw_dependencies_free(sw_dependencies *dependencies)
{
    free(dependencies->first);
    free(dependencies->before.at);
    *dependencies = (sw_dependencies){0};
}
