/* The printout of the Group pass. */
#include "tasks/group/group.h"

void sw_grouped_print(const sw_printer *p, const sw_grouped *grouped, sw_routine routine)
{
    fputs("# Tasks in the order of their submission, each with its calls or messages.\n", p->out);
    sw_notation_print(p);
    for (int64_t t = grouped->routines[routine].begin; t < grouped->routines[routine].end; t++) {
        const sw_planned_task *task = &grouped->tasks.at[t];
        fprintf(p->out, "task %lld: ", (long long)t);
        sw_purpose_print(p, task->task.kind, task->task.unit);
        if (task->task.n_slices > 1)
            fprintf(p->out, ", in %d slices", task->task.n_slices);
        fprintf(p->out, "%s\n", sw_when_words(task->when));
        for (int64_t c = task->calls.begin; c < task->calls.end; c++) {
            fputs("    ", p->out);
            sw_call_print(p, grouped->views.at, &grouped->calls.at[c]);
        }
        sw_messages_print(p, grouped->messages.at, task->messages);
    }
}
