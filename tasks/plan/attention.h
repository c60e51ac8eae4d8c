/* What a plan's attention comes to on an accelerator. Only sw_plan_prepare_attention() needs a device. */
#ifndef SW_TASKS_PLAN_ATTENTION_H
#define SW_TASKS_PLAN_ATTENTION_H

#include "codelets/accelerator/attention.h"
#include "tasks/plan/plan.h"

/* Returns "cudnn" if the plan has attention and all of it is meant for cuDNN, and otherwise "own". */
const char *sw_plan_attention_kernel(const sw_job *job, const sw_plan *plan);

/* Returns what a call of attention on an accelerator needs. For packed samples that depends on their lengths,
 * and this is for an even mix of them. */
sw_attention_needs sw_plan_attention_needs(const sw_job *job, const sw_plan *plan,
                                           const sw_planned_call *planned);

sw_attention_room sw_plan_attention_room(const sw_job *job, const sw_plan *plan);

/* Has cuDNN compile the kernels of a step, and returns the best mode that it accepts. If that is
 * SW_WITHOUT_CUDNN, `refusal` says why. */
sw_attention_mode sw_plan_prepare_attention(const sw_job *job, const sw_plan *plan, sw_error *refusal);

/* Appends to a layout line which kernels run, if the plan has attention on an accelerator. `refusal` is only
 * read in the mode SW_WITHOUT_CUDNN. */
void sw_plan_describe_attention(const sw_job *job, const sw_plan *plan, sw_attention_mode mode,
                                const char *refusal, char *text, size_t capacity);

#endif
