/* The printout of the Schedule pass. */
#include "tasks/schedule/schedule.h"

const char *sw_when_words(sw_when when)
{
    static const char *const words[] = {[SW_IN_EVERY] = "",
                                        [SW_IN_FIRST] = ", in the first micro-batch",
                                        [SW_IN_LAST] = ", in the last micro-batch",
                                        [SW_BEFORE_LAST] = ", for the next micro-batch"};
    return words[when];
}

void sw_step_schedule_print(const sw_job *job, const sw_step_schedule *schedule, FILE *out)
{
    static const char *const names[SW_N_ACTION_KINDS] = {[SW_DO_UNSHARD] = "unshard",
                                                         [SW_DO_PREFETCH] = "prefetch",
                                                         [SW_DO_FORWARD] = "forward",
                                                         [SW_DO_BACKWARD] = "backward",
                                                         [SW_DO_RESHARD] = "reshard",
                                                         [SW_DO_REDUCE_SCATTER] = "reduce-scatter",
                                                         [SW_DO_ACCUMULATE] = "accumulate",
                                                         [SW_DO_BEGIN] = "begin",
                                                         [SW_DO_NORM] = "norm",
                                                         [SW_DO_UPDATE] = "update",
                                                         [SW_DO_PUBLISH] = "publish"};
    fputs("# action, visit and its first unit; the actions before the norm run for each micro-batch\n", out);
    SW_EACH (action, schedule->actions) {
        if (action->kind >= SW_DO_BEGIN)
            fputs(names[action->kind], out);
        else
            fprintf(out, "%-14s %4lld %s", names[action->kind], (long long)action->visit,
                    job->graph->units.at[schedule->visits.at[action->visit].unit]);
        fprintf(out, "%s\n", schedule->repeats ? sw_when_words(action->when) : "");
    }
}
