/* What a leaf does in a step: it fills the caller's buffer, or posts to the callbacks' thread. */
#include "tasks/graph/leaves.h"
#include "tasks/trainer/trainer.h"

static sw_status give_output(const sw_call *call)
{
    const sw_step *step = sw_step_of(call);
    float *output = step->outputs ? step->outputs[((const sw_leaf *)call->attributes)->ordinal] : NULL;
    if (output && call->operands[0].data)
        memcpy(output + (call->first_row - step->data.first_sample) * call->widths[0], call->operands[0].data,
               (size_t)sw_call_elements(call, 0) * sizeof *output);
    return SW_OK;
}

static sw_status post(const sw_call *call)
{
    const sw_step *step = sw_step_of(call);
    if (!step->spoilt)
        sw_callbacks_post(step->trainer->callbacks, step, call);
    return SW_OK;
}

const sw_codelet sw_output_codelet = {"output", SW_LEAF, {[SW_CPU] = give_output}};
const sw_codelet sw_callback_codelet = {"callback", SW_LEAF, {[SW_CPU] = post}};
