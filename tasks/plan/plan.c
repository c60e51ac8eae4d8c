#include "tasks/plan/plan.h"

#include "base/text.h"

#include <stdlib.h>

void sw_plan_free(sw_plan *plan)
{
    sw_sharding_free(&plan->sharding);
    sw_graph_destroy(plan->part);
    free(plan->homes);
    free(plan->tasks.at);
    free(plan->calls.at);
    free(plan->views.at);
    free(plan->messages.at);
    free(plan->accesses.at);
    free(plan->buffers.at);
    free(plan->slot_bytes.at);
    free(plan->slot_nodes);
    *plan = (sw_plan){0};
}

void sw_describe_work(const sw_plan *plan, const sw_planned_task *task, char *text, size_t capacity)
{
    *text = '\0';
    if (task->task.collective)
        sw_append(text, capacity, "%.0f KiB in and out", (double)task->task.wire_bytes / SW_KIB);
    for (int64_t call = task->calls.begin; call < task->calls.end; call++) {
        const char *name = plan->calls.at[call].codelet->name;
        if (!strstr(text, name))
            sw_append(text, capacity, "%s%s", *text ? ", " : "", name);
    }
}
