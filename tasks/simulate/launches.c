#include "tasks/simulate/launches.h"

#include "codelets/accelerator/launch.h"
#include "tasks/plan/attention.h"

#include <math.h>

/* An optimizer with rounds takes about so many launches for each call. */
static const double LAUNCHES_IN_A_ROUND = 3;

static double count_for_product(const sw_planned_call *call, const sw_view *views)
{
    enum { RESULT = 0, BIAS = 3 };
    bool converts_bias =
        sw_length(call->views) > BIAS && views[BIAS].buffer && views[BIAS].dtype != views[RESULT].dtype;
    int64_t side = sw_length(sw_length(call->part) ? call->part : call->slab);
    return 1 + converts_bias + (views[1].dtype == SW_BF16 && sw_is_odd_side(side));
}

/* Updates share their launches, so each counts for a part of one. */
static double count_for_call(const sw_planned_call *call, const sw_view *views)
{
    unsigned flags = call->codelet->flags;
    if (flags & SW_OPTIMIZES)
        return sw_optimizer_n_rounds(((const sw_membership *)call->attributes)->optimizer)
                   ? LAUNCHES_IN_A_ROUND
                   : 1.0 / SW_FOREACH_TENSORS;
    if (flags & SW_MULTIPLIES && flags & SW_ANY_FLOAT && call->kind != SW_UPDATE)
        return count_for_product(call, views);
    if (flags & SW_INDEXED && views[0].mode & SW_WRITES) /* Two launches sort the ids. */
        return 3;
    return flags & SW_SUMS_IN_STAGES ? 2 : 1;
}

sw_launch_totals sw_count_launches(const sw_job *job, const sw_plan *plan, const sw_planned_task *task,
                                   bool is_first, bool is_last)
{
    /* Updates share a launch only within their group of parameters. */
    double n_launches = task->task.kind == SW_UPDATE ? (double)job->n_groups - 1 : 0, bytes = 0;
    for (const sw_planned_call *call = plan->calls.at + task->calls.begin;
         call < plan->calls.at + task->calls.end; call++) {
        const sw_view *views = plan->views.at + call->views.begin;
        if (!sw_takes_place(call->when, is_first, is_last))
            continue;
        if (call->codelet->flags & SW_ATTENDS) {
            sw_attention_needs needs = sw_plan_attention_needs(job, plan, call);
            n_launches += (double)needs.n_launches;
            bytes += 2 * (double)needs.mask_bytes; /* One launch writes them, and the next reads them. */
        } else {
            n_launches += count_for_call(call, views);
        }
        bytes += call->memory_bytes;
        for (const sw_view *view = views; view < views + sw_length(call->views); view++) {
            bool starts = view->fresh && (is_first || !view->carries);
            if (!view->buffer || (starts && call->codelet->flags & SW_OVERWRITES))
                continue;
            /* A sum is read as well as written, and a new one is zeroed first. memory_bytes has a table's
             * part. */
            bool is_table = view == views && call->codelet->flags & SW_INDEXED;
            int n_more_passes = is_table ? 0 : starts ? 2 : view->mode == SW_UPDATES;
            n_launches += starts;
            bytes += (double)(n_more_passes * view->count * sw_dtype_bytes(view->dtype));
        }
    }
    return (sw_launch_totals){(int64_t)ceil(n_launches), bytes};
}
