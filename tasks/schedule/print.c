/* The printout of the Schedule pass. */
#include "tasks/schedule/schedule.h"

#include <stdlib.h>

const char *sw_when_words(sw_when when)
{
    static const char *const words[] = {[SW_IN_EVERY] = "",
                                        [SW_IN_FIRST] = ", in the first micro-batch",
                                        [SW_IN_LAST] = ", in the last micro-batch",
                                        [SW_BEFORE_LAST] = ", for the next micro-batch"};
    return words[when];
}

sw_visit_name sw_name_visit(const sw_step_schedule *schedule, int64_t index)
{
    const sw_visit *visit = &schedule->visits.at[index];
    int64_t first = visit->unit, last = visit->unit;
    for (int64_t op = visit->forward.begin; op < visit->backward.end; op++) {
        first = sw_min(first, schedule->program->ops.at[op].origin.unit);
        last = sw_max(last, schedule->program->ops.at[op].origin.unit);
    }
    sw_visit_name name;
    snprintf(name.text, sizeof name.text, "%.78s%s%.78s", schedule->graph->units.at[first],
             last > first ? ".." : "", last > first ? schedule->graph->units.at[last] : "");
    return name;
}

/* This follows a flat parameter through the actions, as tasks/tile/gathered.c does. */
typedef struct flat_state {
    int n_holders;
    bool is_present;
} flat_state;

/* These two return whether the action has any effect on the flat parameter. */
static bool gather(const sw_storage *storage, flat_state *state)
{
    bool is_always_present = storage->owners->peers.size == 1 ||
                             (!storage->is_trainable && storage->residence == SW_STAYS_GATHERED);
    bool travels = !state->is_present && !is_always_present;
    state->n_holders++;
    state->is_present |= travels;
    return travels;
}

static bool reshard(const sw_storage *storage, flat_state *state)
{
    bool is_freed = --state->n_holders == 0 && state->is_present && storage->residence == SW_RESHARDED;
    state->is_present &= !is_freed;
    return is_freed;
}

/* Applies an action to `states`, and returns the remark that its line gets. */
static const char *follow(const sw_step_schedule *schedule, const sw_sharding *sharding,
                          const sw_action *action, flat_state *states)
{
    bool gathers = action->kind == SW_DO_UNSHARD || action->kind == SW_DO_PREFETCH, has_effect = false;
    if (!gathers && action->kind != SW_DO_RESHARD)
        return "";
    sw_range flats = schedule->visits.at[action->visit].flats;
    for (int64_t i = flats.begin; i < flats.end; i++) {
        int64_t flat = schedule->flats.at[i];
        has_effect |= (gathers ? gather : reshard)(sharding->flats.at[flat].storage, &states[flat]);
    }
    return has_effect ? "" : gathers ? " (nothing to gather)" : " (nothing to free)";
}

sw_status sw_step_schedule_print(const sw_step_schedule *schedule, const sw_sharding *sharding,
                                 const char *routine, FILE *out)
{
    static const char *const names[SW_N_ACTION_KINDS] = {
        [SW_DO_UNSHARD] = "unshard",       [SW_DO_PREFETCH] = "prefetch",
        [SW_DO_FORWARD] = "forward",       [SW_DO_BACKWARD] = "backward",
        [SW_DO_RESHARD] = "reshard",       [SW_DO_REDUCE_SCATTER] = "reduce-scatter",
        [SW_DO_ACCUMULATE] = "accumulate", [SW_DO_BEGIN] = "begin",
        [SW_DO_NORM] = "gradient norm",    [SW_DO_UPDATE] = "update",
        [SW_DO_PUBLISH] = "publish"};
    flat_state *states = calloc(sharding->flats.n + 1, sizeof *states);
    if (!states)
        return sw_fail_memory("the printout");
    const char *norm = schedule->trains ? names[SW_DO_NORM] : "exchange of reports";
    fprintf(out,
            "# The schedule for %s. A line has an action, its visit and the visit's units.\n"
            "# Visits are numbered through the forward pass and on through the backward pass.\n"
            "# a..b is the units from a to b, which are small enough to share a visit.\n"
            "# The actions before the %s run for each micro-batch.\n",
            routine, norm);
    SW_EACH (action, schedule->actions) {
        if (action->kind >= SW_DO_BEGIN)
            fputs(action->kind == SW_DO_NORM ? norm : names[action->kind], out);
        else
            fprintf(out, "%-14s %4lld %s", names[action->kind], (long long)action->visit,
                    sw_name_visit(schedule, action->visit).text);
        fprintf(out, "%s%s\n", schedule->repeats ? sw_when_words(action->when) : "",
                follow(schedule, sharding, action, states));
    }
    free(states);
    return SW_OK;
}
