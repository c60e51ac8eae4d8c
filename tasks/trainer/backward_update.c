/* Backward and update as separate calls, with access to the gradient between them. The first call is the
 * training routine with a decision that holds the updates back; the second runs that routine's end again,
 * from the norm on. */
#include "tasks/trainer/contents.h"

#include "base/random.h"
#include "codelets/cpu/kernels.h"

#include <math.h>

/* The latest step, if it left a gradient. */
static sw_step *step_with_gradient(sw_trainer *trainer)
{
    for (sw_step *step = trainer->steps; step < trainer->steps + SW_STEPS_IN_FLIGHT; step++)
        if (step->ticket == trainer->n_submitted && step->routine == SW_TRAIN && step->data.gradient.exists)
            return step;
    return NULL;
}

static float scale_of(const struct sw_gradient_status *gradient)
{
    return (float)(1 / fmax(gradient->count, 1));
}

sw_status sw_gradient_expect(sw_trainer *trainer, sw_mode mode, float *scale)
{
    const sw_step *step = step_with_gradient(trainer);
    if (mode & SW_WRITES && !(step && step->data.gradient.awaits_update))
        return sw_fail(SW_ERR_STATE, "no gradient awaits an update; call sw_trainer_backward() first");
    if (!step)
        return sw_fail(SW_ERR_STATE,
                       "there is no gradient: it lasts from the end of a training step that did "
                       "not fail until the next step or evaluation");
    *scale = scale_of(&step->data.gradient);
    return SW_OK;
}

static void visit_gradients(sw_trainer *trainer, sw_mode mode, sw_source_fn *visit, void *user)
{
    SW_EACH (parameter, trainer->job.graph->parameters) {
        sw_content gradient;
        if (sw_trainer_content_name(trainer, *parameter, 1) &&
            sw_content_find(trainer, *parameter, "grad", &gradient) == SW_OK)
            sw_content_visit(trainer, &gradient, (sw_range){0, sw_value_n_elements(*parameter)}, mode, visit,
                             user);
    }
}

static sw_status multiply(void *factor, const sw_value *parameter, int64_t first, int64_t count,
                          float *values)
{
    (void)parameter, (void)first;
    float scale = *(const float *)factor;
    for (int64_t i = 0; i < count; i++)
        values[i] *= scale;
    return SW_OK;
}

void sw_gradient_hand_over(sw_trainer *trainer)
{
    sw_step *step = step_with_gradient(trainer);
    if (!step || step->data.gradient.rewritten)
        return;
    visit_gradients(trainer, SW_UPDATES, multiply, &(float){scale_of(&step->data.gradient)});
    step->data.gradient.count = 1;
    step->data.gradient.rewritten = true;
}

typedef struct squares {
    const sw_trainer *trainer;
    double sum;
} squares;

/* Each replica takes its fraction, so an element counts once, and one that is not finite is seen anywhere. */
static sw_status add_squares(void *user, const sw_value *parameter, int64_t first, int64_t count,
                             float *values)
{
    (void)first;
    squares *total = user;
    const sw_storage *storage = &total->trainer->plan.sharding.parameters[parameter->ordinal].storage;
    const sw_cpu_kernels *kernels = sw_cpu_kernels_up_to((sw_isa)total->trainer->job.config->isa);
    total->sum += kernels->sum_squares(values, count) / storage->replicas->peers.size;
    return SW_OK;
}

/* ---- The two calls ---- */

static void set_phase(sw_trainer *trainer, sw_step_phase phase)
{
    for (sw_step *step = trainer->steps; step < trainer->steps + SW_STEPS_IN_FLIGHT; step++)
        step->data.phase = phase;
}

/* Waits for the steps in flight, and for the other ranks. */
static sw_status start_phase(sw_trainer *trainer, sw_step_phase phase)
{
    uint64_t arguments = trainer->serial;
    for (size_t group = 0; group < trainer->job.n_groups; group++)
        arguments = sw_random(arguments, (uint64_t)fmin(trainer->lr[group] * 0x1p40, 0x1p63));
    SW_TRY(sw_context_meet(trainer->context, phase == SW_UPDATE_ALONE ? SW_IN_UPDATE : SW_IN_BACKWARD,
                           arguments, SW_OK));
    SW_TRY(sw_failures_settle(trainer));
    if (phase == SW_UPDATE_ALONE)
        SW_TRY(sw_gradient_expect(trainer, SW_UPDATES, &(float){0}));
    set_phase(trainer, phase);
    return SW_OK;
}

static sw_status end_phase(sw_trainer *trainer, sw_status status, sw_step_result *result)
{
    sw_error failure = {0};
    sw_error_keep(&failure, status);
    sw_error_keep(&failure, sw_steps_drain(trainer));
    set_phase(trainer, SW_WHOLE_STEP);
    SW_TRY(sw_error_raise(&failure));
    return sw_trainer_wait(trainer, trainer->n_submitted, result);
}

sw_status sw_trainer_backward(sw_trainer *trainer, int64_t n_samples, const void *const *inputs,
                              sw_step_result *result)
{
    SW_WITH_TURN;
    if (!trainer)
        return sw_fail(SW_ERR_ARGUMENT, "sw_trainer_backward: the trainer is NULL");
    SW_TRY(start_phase(trainer, SW_BACKWARD_ALONE));
    return end_phase(trainer, sw_trainer_submit(trainer, n_samples, inputs, NULL), result);
}

sw_status sw_trainer_update(sw_trainer *trainer, sw_step_result *result)
{
    SW_WITH_TURN;
    if (!trainer)
        return sw_fail(SW_ERR_ARGUMENT, "sw_trainer_update: the trainer is NULL");
    SW_TRY(start_phase(trainer, SW_UPDATE_ALONE));
    sw_step *step = step_with_gradient(trainer);
    squares total = {trainer, 0};
    if (step->data.gradient.rewritten)
        visit_gradients(trainer, SW_READS, add_squares, &total);
    step->data.gradient.sum_squares = total.sum;
    memcpy(step->data.lr, trainer->lr, trainer->job.n_groups * sizeof *trainer->lr);
    sw_step_submit(step, trainer->plan.norm_tasks[SW_TRAIN]);
    return end_phase(trainer, SW_OK, result);
}
