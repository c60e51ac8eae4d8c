/* The checker of the Schedule pass. schedule.h states the rules. */
#include "tasks/schedule/schedule.h"

#include "tasks/program/invariant.h"

#include <stdlib.h>

typedef struct visit_state {
    int n_holds; /* It counts gathers less reshards. */
    bool gathered_in_first, gathered_for_next;
} visit_state;

typedef struct checker {
    const sw_step_schedule *schedule;
    visit_state *visits;
    int64_t next_op;
    int64_t last_backward, last_sent, last_accumulated; /* These are visits, or -1. */
    const sw_action *first_reduction;
    bool is_past_first_gathers, has_gathered_for_next;
} checker;

static sw_status check_gather(checker *c, const sw_action *action, visit_state *state)
{
    long long v = action->visit;
    SW_INVARIANT(action->when != SW_IN_LAST, "visit %lld is gathered in the last micro-batch alone", v);
    SW_INVARIANT(action->when != SW_IN_FIRST || !c->is_past_first_gathers,
                 "visit %lld is gathered SW_IN_FIRST after a reshard or another kind of gather", v);
    SW_INVARIANT(action->when == SW_BEFORE_LAST || !c->has_gathered_for_next,
                 "visit %lld is gathered after a gather for the next micro-batch", v);
    c->is_past_first_gathers |= action->when != SW_IN_FIRST;
    state->n_holds++;
    state->gathered_in_first |= action->when == SW_IN_FIRST;
    state->gathered_for_next |= action->when == SW_BEFORE_LAST;
    c->has_gathered_for_next |= action->when == SW_BEFORE_LAST;
    return SW_OK;
}

static sw_status check_compute(checker *c, const sw_action *action, const visit_state *state)
{
    const sw_visit *visit = &c->schedule->visits.at[action->visit];
    sw_range ops = action->kind == SW_DO_FORWARD ? visit->forward : visit->backward;
    long long v = action->visit;
    SW_INVARIANT(action->when == SW_IN_EVERY, "visit %lld does not compute in every micro-batch", v);
    SW_INVARIANT(ops.begin == c->next_op, "visit %lld computes out of the program's order", v);
    SW_INVARIANT(state->n_holds > state->gathered_for_next, "visit %lld computes without its weights", v);
    c->next_op = ops.end;
    c->last_backward = action->kind == SW_DO_BACKWARD ? action->visit : c->last_backward;
    return SW_OK;
}

static sw_status check_reduction(checker *c, const sw_action *action)
{
    long long v = action->visit;
    c->first_reduction = c->first_reduction ? c->first_reduction : action;
    SW_INVARIANT(action->when == c->first_reduction->when &&
                     (action->when == SW_IN_EVERY || action->when == SW_IN_LAST),
                 "gradients must all be reduced in every micro-batch, or all in the last");
    if (action->kind == SW_DO_REDUCE_SCATTER) {
        SW_INVARIANT(v <= c->last_backward, "visit %lld is reduce-scattered before its backward pass", v);
        c->last_sent = sw_max(c->last_sent, v);
    } else {
        SW_INVARIANT(v <= c->last_sent, "visit %lld is accumulated before its reduce-scatter", v);
        c->last_accumulated = sw_max(c->last_accumulated, v);
    }
    return SW_OK;
}

static sw_status check_micro_batch_is_whole(const checker *c)
{
    const sw_step_schedule *s = c->schedule;
    SW_INVARIANT(s->visits.n == 0 || c->next_op == s->visits.at[s->visits.n - 1].backward.end,
                 "the norm comes before op %lld has run", (long long)c->next_op);
    SW_INVARIANT(c->last_accumulated == c->last_backward,
                 "the norm comes before the gradient of visit %lld is accumulated",
                 (long long)c->last_backward);
    for (size_t v = 0; v < s->visits.n; v++) {
        const visit_state *state = &c->visits[v];
        SW_INVARIANT(!s->repeats || state->gathered_in_first == state->gathered_for_next,
                     "visit %zu must be gathered both SW_IN_FIRST and SW_BEFORE_LAST, or in neither way", v);
        SW_INVARIANT(state->n_holds == state->gathered_for_next, "visit %zu is not resharded", v);
    }
    return SW_OK;
}

static sw_status check_action(checker *c, const sw_action *action)
{
    visit_state *state = &c->visits[action->visit];
    switch (action->kind) {
    case SW_DO_UNSHARD:
    case SW_DO_PREFETCH:
        return check_gather(c, action, state);
    case SW_DO_FORWARD:
    case SW_DO_BACKWARD:
        return check_compute(c, action, state);
    case SW_DO_RESHARD:
        SW_INVARIANT(action->when == SW_IN_EVERY && state->n_holds-- > state->gathered_for_next,
                     "visit %lld must be resharded in every micro-batch, once for each gather",
                     (long long)action->visit);
        c->is_past_first_gathers = true;
        return SW_OK;
    case SW_DO_REDUCE_SCATTER:
    case SW_DO_ACCUMULATE:
        return check_reduction(c, action);
    case SW_DO_NORM:
        return check_micro_batch_is_whole(c);
    default:
        return SW_OK;
    }
}

sw_status sw_step_schedule_check(const sw_step_schedule *schedule)
{
    checker c = {schedule, calloc(schedule->visits.n + 1, sizeof(visit_state)), .last_backward = -1,
                 .last_sent = -1, .last_accumulated = -1};
    if (!c.visits)
        return sw_fail_memory("checking the schedule");
    sw_status status = SW_OK;
    for (size_t i = 0; status == SW_OK && i < schedule->actions.n; i++)
        status = check_action(&c, &schedule->actions.at[i]);
    free(c.visits);
    return status;
}
