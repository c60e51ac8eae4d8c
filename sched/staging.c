#include "sched/staging.h"

static bool is_free(const sw_run *run, const sw_run *in_flight, int64_t offset)
{
    const sw_slots *slots = run->owner->slots;
    sw_range wanted = {offset, offset + run->task->staged_bytes};
    for (const sw_run *other = in_flight; other; other = other->next) {
        if (other->owner->slots != slots || !other->staging)
            continue;
        int64_t held = other->staging - slots->staging;
        if (sw_length(sw_overlap(wanted, (sw_range){held, held + other->task->staged_bytes})))
            return false;
    }
    return wanted.end <= slots->staging_bytes;
}

/* The two ends come first, which leaves the most room in one piece for the next run. */
char *sw_staging_find(const sw_run *run, const sw_run *in_flight)
{
    const sw_slots *slots = run->owner->slots;
    int64_t at_end = slots->staging_bytes - run->task->staged_bytes;
    if (is_free(run, in_flight, 0))
        return slots->staging;
    if (is_free(run, in_flight, at_end))
        return slots->staging + at_end;
    for (const sw_run *other = in_flight; other; other = other->next)
        if (other->owner->slots == slots && other->staging &&
            is_free(run, in_flight, other->staging - slots->staging + other->task->staged_bytes))
            return other->staging + other->task->staged_bytes;
    return NULL;
}
