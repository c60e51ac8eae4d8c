/* The printout of the Group pass. */
#include "tasks/group/group.h"

void sw_grouped_print(const sw_grouped *grouped, sw_routine routine, FILE *out)
{
    fputs("# tasks in the order of their submission, each with its calls or messages\n", out);
    for (int64_t t = grouped->routines[routine].begin; t < grouped->routines[routine].end; t++) {
        const sw_planned_task *task = &grouped->tasks.at[t];
        fprintf(out, "task %lld: %s of %s%s\n", (long long)t, sw_task_kind_name(task->task.kind),
                task->task.unit, sw_when_words(task->when));
        for (int64_t c = task->calls.begin; c < task->calls.end; c++) {
            fputs("    ", out);
            sw_call_print(grouped->views.at, &grouped->calls.at[c], out);
        }
        for (int64_t m = task->messages.begin; m < task->messages.end; m++)
            sw_message_print(&grouped->messages.at[m], out);
    }
}
