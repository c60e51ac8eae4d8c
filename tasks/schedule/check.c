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

/* The message is the visit's number and name, and then the words. */
#define VISIT_INVARIANT(c, visit, condition, words)                                                          \
    SW_INVARIANT(condition, "visit %lld (%s) %s", (long long)(visit),                                        \
                 sw_name_visit((c)->schedule, visit).text, words)

static sw_status check_gather(checker *c, const sw_action *action, visit_state *state)
{
    int64_t v = action->visit;
    VISIT_INVARIANT(c, v, action->when != SW_IN_LAST, "is gathered in the last micro-batch alone");
    VISIT_INVARIANT(c, v, action->when != SW_IN_FIRST || !c->is_past_first_gathers,
                    "is gathered SW_IN_FIRST after a reshard or another kind of gather");
    VISIT_INVARIANT(c, v, action->when == SW_BEFORE_LAST || !c->has_gathered_for_next,
                    "is gathered after a gather for the next micro-batch");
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
    int64_t v = action->visit;
    VISIT_INVARIANT(c, v, action->when == SW_IN_EVERY, "does not compute in every micro-batch");
    VISIT_INVARIANT(c, v, ops.begin == c->next_op, "computes out of the program's order");
    VISIT_INVARIANT(c, v, state->n_holds > state->gathered_for_next, "computes without its weights");
    c->next_op = ops.end;
    c->last_backward = action->kind == SW_DO_BACKWARD ? action->visit : c->last_backward;
    return SW_OK;
}

static sw_status check_reduction(checker *c, const sw_action *action)
{
    int64_t v = action->visit;
    c->first_reduction = c->first_reduction ? c->first_reduction : action;
    VISIT_INVARIANT(c, v,
                    action->when == c->first_reduction->when &&
                        (action->when == SW_IN_EVERY || action->when == SW_IN_LAST),
                    "is reduced in the wrong micro-batches: gradients must all be reduced in every one, or "
                    "all in the last");
    if (action->kind == SW_DO_REDUCE_SCATTER) {
        VISIT_INVARIANT(c, v, v <= c->last_backward, "is reduce-scattered before its backward pass");
        c->last_sent = sw_max(c->last_sent, v);
    } else {
        VISIT_INVARIANT(c, v, v <= c->last_sent, "is accumulated before its reduce-scatter");
        c->last_accumulated = sw_max(c->last_accumulated, v);
    }
    return SW_OK;
}

static sw_status check_micro_batch_is_whole(const checker *c)
{
    const sw_step_schedule *s = c->schedule;
    SW_EACH (visit, s->visits) {
        VISIT_INVARIANT(c, visit - s->visits.at, c->next_op >= visit->forward.end, "has no forward action");
        VISIT_INVARIANT(c, visit - s->visits.at, c->next_op >= visit->backward.end, "has no backward action");
    }
    VISIT_INVARIANT(c, c->last_backward, c->last_sent == c->last_backward, "is not reduce-scattered");
    VISIT_INVARIANT(c, c->last_backward, c->last_accumulated == c->last_backward, "is not accumulated");
    for (int64_t v = 0; v < (int64_t)s->visits.n; v++) {
        const visit_state *state = &c->visits[v];
        VISIT_INVARIANT(c, v, !s->repeats || state->gathered_in_first == state->gathered_for_next,
                        "must be gathered both SW_IN_FIRST and SW_BEFORE_LAST, or in neither way");
        VISIT_INVARIANT(c, v, state->n_holds == state->gathered_for_next, "is not resharded");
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
        VISIT_INVARIANT(c, action->visit,
                        action->when == SW_IN_EVERY && state->n_holds-- > state->gathered_for_next,
                        "must be resharded in every micro-batch, once for each gather");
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
    visit_state *visits = calloc(schedule->visits.n + 1, sizeof *visits);
    if (!visits)
        return sw_fail_memory("checking the schedule");
    checker c = {schedule, visits, .last_backward = -1, .last_sent = -1, .last_accumulated = -1};
    sw_status status = SW_OK;
    for (size_t i = 0; status == SW_OK && i < schedule->actions.n; i++)
        status = check_action(&c, &schedule->actions.at[i]);
    free(visits);
    return status;
}
