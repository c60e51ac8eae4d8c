/* Fully sharded data parallelism: gather a unit, compute, reduce-scatter its gradient, and free it.
 *
 * Visits are numbered through the forward pass and on through the backward pass, so one loop covers both, and
 * evaluation and inference too. sw_schedule_add() leaves out the actions for which a visit has no ops. */
#include "tasks/schedule/schedule.h"

/* Gathers the visits from *next up to `last`. Numbers beyond the schedule's visits are those of the next
 * micro-batch. Only the first micro-batch has no earlier one to gather its first `depth` visits for it. */
static void prefetch(sw_step_schedule *s, int64_t depth, int64_t *next, int64_t last)
{
    int64_t n = (int64_t)s->visits.n;
    for (; *next <= last; ++*next) {
        if (*next < n)
            sw_schedule_add(s, SW_DO_PREFETCH, *next,
                            s->repeats && *next < depth ? SW_IN_FIRST : SW_IN_EVERY);
        else if (s->repeats)
            sw_schedule_add(s, SW_DO_PREFETCH, *next - n, SW_BEFORE_LAST);
    }
}

void sw_schedule_fsdp(sw_step_schedule *s, const sw_choice *choice)
{
    int64_t n = (int64_t)s->visits.n, depth = sw_min(choice->prefetch, n), next = 0;
    for (int64_t v = 0; v < n; v++) {
        /* The ids of a look-up are the first thing that a step needs, so no other weights queue before them.
         */
        bool ids_go_first = v == 0 && s->visits.at[v].looks_up;
        if (depth == 0)
            sw_schedule_add(s, SW_DO_UNSHARD, v, SW_IN_EVERY);
        else
            prefetch(s, depth, &next, ids_go_first ? v : v + depth);

        sw_schedule_add(s, SW_DO_FORWARD, v, SW_IN_EVERY);
        sw_schedule_add(s, SW_DO_BACKWARD, v, SW_IN_EVERY);
        sw_schedule_add(s, SW_DO_REDUCE_SCATTER, v, SW_IN_EVERY);

        if (depth > 0 && ids_go_first)
            prefetch(s, depth, &next, v + depth);
        sw_schedule_add(s, SW_DO_RESHARD, v, SW_IN_EVERY);

        /* A gradient gets as much time to reach its owner as the weights got to arrive. */
        sw_schedule_add(s, SW_DO_ACCUMULATE, v - depth, SW_IN_EVERY);
    }
    for (int64_t v = n - depth; v < n; v++)
        sw_schedule_add(s, SW_DO_ACCUMULATE, v, SW_IN_EVERY);
}
