#include "tasks/plan/attention.h"

#include "base/text.h"
#include "tasks/plan/accelerator_scratch.h"

static bool attends(const sw_planned_call *planned)
{
    return planned->on_accelerator && planned->codelet->flags & SW_ATTENDS;
}

/* The call as a full micro-batch makes it. Its operands are only as aligned as the real ones, and are never
 * read. */
static sw_attention_call call_of(const sw_job *job, const sw_plan *plan, const sw_planned_call *planned,
                                 bool training)
{
    sw_call call = {.rows = planned->rows,
                    .positions = planned->positions,
                    .first_row = planned->first_row,
                    .attributes = planned->attributes,
                    .training = training};
    void *start = (void *)SW_DEVICE_ALIGNMENT; /* NOLINT(performance-no-int-to-ptr) */
    for (int64_t i = 0; i < sw_length(planned->views); i++) {
        const sw_view *view = &plan->views.at[planned->views.begin + i];
        if (view->buffer)
            call.operands[i] = sw_array_at((sw_array){start, view->dtype}, view->first);
    }
    if (planned->batched && sw_job_packs(job))
        call.packed = sw_plan_packed_tile(job, plan);
    return sw_attention_call_of(&call);
}

static bool is_in(sw_range tasks, const sw_planned_call *planned)
{
    return planned->task >= tasks.begin && planned->task < tasks.end;
}

sw_attention_needs sw_plan_attention_needs(const sw_job *job, const sw_plan *plan,
                                           const sw_planned_call *planned)
{
    sw_attention_call call = call_of(job, plan, planned, is_in(plan->routines[SW_TRAIN], planned));
    return sw_attention_needs_of(job->device, job->config->isa, &call);
}

typedef struct census {
    int64_t n_by_cudnn, n_own;
    const char *obstacle;
    sw_attention_room room;
} census;

static census take_census(const sw_job *job, const sw_plan *plan)
{
    census all = {0};
    SW_EACH (planned, plan->calls) {
        if (!attends(planned))
            continue;
        sw_attention_needs needs = sw_plan_attention_needs(job, plan, planned);
        ++*(needs.by_cudnn ? &all.n_by_cudnn : &all.n_own);
        all.obstacle = all.obstacle ? all.obstacle : needs.obstacle;
        all.room = sw_attention_room_for_both(all.room, needs.room);
    }
    return all;
}

const char *sw_plan_attention_kernel(const sw_job *job, const sw_plan *plan)
{
    census all = take_census(job, plan);
    return all.n_by_cudnn > 0 && all.n_own == 0 ? "cudnn" : "own";
}

sw_attention_room sw_plan_attention_room(const sw_job *job, const sw_plan *plan)
{
    return take_census(job, plan).room;
}

static sw_status prepare(const sw_job *job, const sw_plan *plan, sw_attention_mode mode)
{
    SW_EACH (planned, plan->calls)
        if (attends(planned) && is_in(sw_plan_step(plan), planned) &&
            sw_plan_attention_needs(job, plan, planned).by_cudnn) {
            sw_attention_call call = call_of(job, plan, planned, is_in(plan->routines[SW_TRAIN], planned));
            SW_TRY(sw_attention_prepare(job->device, &call, mode));
        }
    return SW_OK;
}

sw_attention_mode sw_plan_prepare_attention(const sw_job *job, const sw_plan *plan, sw_error *refusal)
{
    sw_status status = prepare(job, plan, SW_CUDNN_IN_PLACE);
    if (status == SW_OK)
        return SW_CUDNN_IN_PLACE;
    if (sw_job_packs(job))
        status = prepare(job, plan, SW_CUDNN_ON_PADDED_COPIES);
    sw_error_keep(refusal, status);
    return status == SW_OK ? SW_CUDNN_ON_PADDED_COPIES : SW_WITHOUT_CUDNN;
}

void sw_plan_describe_attention(const sw_job *job, const sw_plan *plan, sw_attention_mode mode,
                                const char *refusal, char *text, size_t capacity)
{
    census all = take_census(job, plan);
    if (all.n_by_cudnn + all.n_own == 0)
        return;
    bool is_refused = mode == SW_WITHOUT_CUDNN;
    const char *kernels = is_refused || all.n_by_cudnn == 0 ? "own" : all.n_own ? "cuDNN and own" : "cuDNN";
    const char *why = is_refused ? refusal : all.obstacle;
    sw_append(text, capacity, ", %s attention%s", kernels,
              mode == SW_CUDNN_ON_PADDED_COPIES ? " on padded copies" : "");
    if (why)
        sw_append(text, capacity, " (%s)", why);
}
