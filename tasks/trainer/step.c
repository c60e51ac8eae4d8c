/* Starting steps and waiting for their results, on the program's thread. */
#include "tasks/trainer/trainer.h"

#include "base/clock.h"
#include "base/random.h"
#include "mesh/host_memory.h"

#include <math.h>
#include <stdlib.h>

/* How often a waiting thread looks whether the job is still whole. */
static const double CHECK_INTERVAL_S = 20e-3;

/* ---- Waiting ---- */

/* With the mutex held. Whatever the check finds, runs go on ending: a failed progress thread lets them drain.
 */
static void wait_for_change(sw_trainer *trainer)
{
    sw_cond_wait_s(&trainer->changed, &trainer->mutex, CHECK_INTERVAL_S);
    pthread_mutex_unlock(&trainer->mutex);
    sw_context_check_waiting(trainer->context);
    pthread_mutex_lock(&trainer->mutex);
}

static void retire(sw_step *step)
{
    sw_trainer *trainer = step->trainer;
    pthread_mutex_lock(&trainer->mutex);
    while (step->n_running > 0)
        wait_for_change(trainer);
    pthread_mutex_unlock(&trainer->mutex);
    if (step->number > trainer->last_traced && step->data.outcome.status == SW_OK) {
        sw_trace_record(trainer->trace, step);
        trainer->last_traced = step->number;
    }
    step->number = 0;
}

static sw_step *next_step(sw_trainer *trainer)
{
    return &trainer->steps[(trainer->n_submitted + 1) % SW_STEPS_IN_FLIGHT];
}

sw_step *sw_steps_await_next(sw_trainer *trainer)
{
    retire(next_step(trainer));
    return next_step(trainer);
}

sw_status sw_steps_drain(sw_trainer *trainer)
{
    for (sw_ticket i = 1; i <= SW_STEPS_IN_FLIGHT; i++)
        retire(&trainer->steps[(trainer->n_submitted + i) % SW_STEPS_IN_FLIGHT]);
    return sw_context_check(trainer->context);
}

sw_status sw_steps_await_decision(sw_trainer *trainer, sw_ticket ticket)
{
    pthread_mutex_lock(&trainer->mutex);
    while (trainer->results[ticket % SW_RESULTS_KEPT].ticket != ticket &&
           trainer->context->broken.status == SW_OK)
        wait_for_change(trainer);
    pthread_mutex_unlock(&trainer->mutex);
    return sw_context_check(trainer->context);
}

sw_status sw_trainer_wait(sw_trainer *trainer, sw_ticket ticket, sw_step_result *result)
{
    SW_WITH_TURN;
    if (!trainer)
        return sw_fail(SW_ERR_ARGUMENT, "sw_trainer_wait: the trainer is NULL");
    if (ticket == 0 || ticket > trainer->n_submitted || trainer->n_submitted - ticket >= SW_RESULTS_KEPT)
        return sw_fail(SW_ERR_STATE,
                       "there is no result for ticket %llu: the latest is %llu, and %d are kept",
                       (unsigned long long)ticket, (unsigned long long)trainer->n_submitted, SW_RESULTS_KEPT);
    const sw_kept_result *kept = &trainer->results[ticket % SW_RESULTS_KEPT];
    SW_TRY(sw_steps_await_decision(trainer, ticket));
    sw_failures_note_heard(trainer, ticket);
    SW_TRY(sw_error_raise(&kept->outcome));
    return result ? sw_struct_export(result, &kept->result, sizeof kept->result, "sw_step_result") : SW_OK;
}

/* ---- Submitting ---- */

static sw_status publish(sw_trainer *trainer)
{
    SW_TRY(sw_steps_drain(trainer));
    sw_parameters_initialise(trainer);
    trainer->steps[0].routine = SW_PUBLISH;
    sw_step_submit(&trainer->steps[0], 0);
    trainer->published = true;
    SW_TRY(sw_steps_drain(trainer));
    trainer->totals.waited_s = sw_idle_waiting_s();
    return SW_OK;
}

static sw_status check_request(const sw_trainer *trainer, sw_routine routine, int64_t n_samples,
                               const sw_packed_batch *packed)
{
    static const char *const lacks[SW_N_ROUTINES] = {
        [SW_INFER] = "the graph has no outputs; call sw_output() before creating the trainer",
        [SW_EVALUATE] = "the graph has no loss to evaluate; sw_trainer_forward() gives its outputs",
        [SW_TRAIN] = "the trainer is forward_only, so it can evaluate but not train"};
    SW_TRY(sw_batch_check_size(trainer, n_samples));
    if (sw_job_packs(&trainer->job) && !(packed->is_new && packed->n_samples == n_samples))
        return sw_fail(SW_ERR_STATE,
                       "the graph is packed, so give sw_trainer_pack() the batch's %lld lengths first",
                       (long long)n_samples);
    return sw_length(trainer->plan.routines[routine]) ? SW_OK : sw_fail(SW_ERR_STATE, "%s", lacks[routine]);
}

/* An accelerator stands idle while the report is made, and reading the peak takes most of that time. So once
 * the first steps have loaded their libraries, a training step reads it beforehand. */
static int64_t early_peak_bytes(const sw_trainer *trainer, sw_routine routine)
{
    bool is_steady = routine == SW_TRAIN && trainer->n_submitted > SW_STEPS_IN_FLIGHT + 1;
    return is_steady && trainer->context->attachment.driver ? sw_peak_resident_bytes() : 0;
}

static sw_status submit(sw_trainer *trainer, sw_routine routine, int64_t n_samples, const void *const *inputs,
                        void *const *outputs)
{
    const sw_job *job = &trainer->job;
    sw_context *context = trainer->context;
    sw_packed_batch *packed = &next_step(trainer)->packed;
    uint64_t arguments = sw_random(sw_random(trainer->serial, routine), (uint64_t)n_samples ^ packed->digest);
    arguments = sw_random(arguments, trainer->shares->digest);
    for (size_t group = 0; routine == SW_TRAIN && group < job->n_groups; group++)
        arguments = sw_random(arguments, (uint64_t)fmin(trainer->lr[group] * 0x1p40, 0x1p63));
    sw_call_kind call = routine == SW_TRAIN ? SW_IN_STEP : SW_IN_EVALUATE;
    sw_status status = check_request(trainer, routine, n_samples, packed);
    packed->is_new = false;
    if (status != SW_OK)
        return sw_context_meet(context, call, arguments, status);
    SW_TRY(sw_context_announce(context, call, arguments, trainer->has_heard));
    if (!trainer->published)
        SW_TRY(publish(trainer));

    sw_step *step = sw_steps_await_next(trainer);
    SW_TRY(sw_failures_settle_before(trainer, routine));
    step->data.earlier_wait_s = trainer->results[step->ticket % SW_RESULTS_KEPT].result.wait_s;
    step->ticket = step->data.ticket = ++trainer->n_submitted;
    sw_callbacks_make_room(trainer->callbacks, step->ticket);
    step->routine = routine;
    step->outputs = outputs;
    step->spoilt = false;
    step->timeline.n_ended = 0;
    step->number = step->data.number = routine == SW_TRAIN ? ++trainer->n_trained : 0;
    step->key = sw_random(sw_random_named(job->seed, "step"), (uint64_t)step->number);
    step->data.n_samples = n_samples;
    step->data.peak_resident_bytes = early_peak_bytes(trainer, routine);
    step->data.takes_requests = routine == SW_TRAIN;
    step->data.failure.status = step->data.outcome.status = SW_OK;
    atomic_flag_clear(&step->data.failing);
    memcpy(step->data.lr, trainer->lr, job->n_groups * sizeof *trainer->lr);
    status = sw_shares_assign(step);
    sw_step_spoil(step, status == SW_OK ? sw_batch_take(step, inputs) : status);
    sw_step_submit(step, 0);
    return SW_OK;
}

sw_status sw_trainer_submit(sw_trainer *trainer, int64_t n_samples, const void *const *inputs,
                            sw_ticket *ticket)
{
    SW_WITH_TURN;
    if (!trainer)
        return sw_fail(SW_ERR_ARGUMENT, "sw_trainer_submit: the trainer is NULL");
    if (trainer->trace && trainer->n_trained == trainer->job.config->trace_steps.end) {
        SW_TRY(sw_steps_drain(trainer)); /* once, a step after the last one traced */
        SW_TRY(sw_trace_write(trainer));
    }
    SW_TRY(submit(trainer, SW_TRAIN, n_samples, inputs, NULL));
    if (ticket)
        *ticket = trainer->n_submitted;
    return SW_OK;
}

sw_status sw_trainer_step(sw_trainer *trainer, int64_t n_samples, const void *const *inputs,
                          sw_step_result *result)
{
    SW_WITH_TURN;
    sw_ticket ticket = 0;
    SW_TRY(sw_trainer_submit(trainer, n_samples, inputs, &ticket));
    return sw_trainer_wait(trainer, ticket, result);
}

sw_status sw_trainer_evaluate(sw_trainer *trainer, int64_t n_samples, const void *const *inputs,
                              sw_step_result *result)
{
    SW_WITH_TURN;
    if (!trainer)
        return sw_fail(SW_ERR_ARGUMENT, "sw_trainer_evaluate: the trainer is NULL");
    SW_TRY(submit(trainer, SW_EVALUATE, n_samples, inputs, NULL));
    return sw_trainer_wait(trainer, trainer->n_submitted, result);
}

sw_status sw_trainer_forward(sw_trainer *trainer, int64_t n_samples, const void *const *inputs,
                             void *const *outputs)
{
    SW_WITH_TURN;
    if (!trainer)
        return sw_fail(SW_ERR_ARGUMENT, "sw_trainer_forward: the trainer is NULL");
    sw_error failure = {0};
    sw_error_keep(&failure, submit(trainer, SW_INFER, n_samples, inputs, outputs));
    sw_error_keep(&failure,
                  sw_steps_drain(trainer)); /* even after a failure: tasks write to the caller's memory */
    SW_TRY(sw_error_raise(&failure));
    return sw_trainer_wait(trainer, trainer->n_submitted, NULL);
}

/* ---- Their memory ---- */

static bool create_step(sw_trainer *trainer, sw_step *step)
{
    const sw_job *job = &trainer->job;
    int64_t room = sw_job_step_room(job, sw_job_share_index(job, trainer->context->rank));
    step->trainer = trainer;
    step->data.halt = &trainer->halt;
    step->data.lr = calloc(job->n_groups, sizeof *step->data.lr);
    step->data.inputs = calloc(trainer->n_inputs, sizeof *step->data.inputs);
    return step->data.lr && step->data.inputs && sw_batch_reserve(step, room) &&
           sw_submissions_create(step) && (!sw_job_packs(job) || sw_packed_batch_create(job, &step->packed));
}

sw_status sw_steps_create(sw_trainer *trainer)
{
    for (int i = 0; i < SW_STEPS_IN_FLIGHT; i++)
        if (!create_step(trainer, &trainer->steps[i]) ||
            !sw_timeline_create(&trainer->job, &trainer->plan, &trainer->steps[i].timeline))
            return sw_fail_memory("the steps in flight");
    SW_TRY(sw_shares_create(trainer));
    SW_TRY(sw_batch_find_needs(trainer));
    return sw_callbacks_create(trainer);
}

void sw_steps_destroy(sw_trainer *trainer)
{
    sw_callbacks_destroy(trainer->callbacks);
    free(trainer->fed);
    sw_shares_destroy(trainer);
    for (sw_step *step = trainer->steps; step < trainer->steps + SW_STEPS_IN_FLIGHT; step++) {
        sw_batch_free(step);
        free(step->data.inputs);
        free(step->data.lr);
        sw_timeline_free(&step->timeline);
        sw_packed_batch_free(&step->packed);
        sw_submissions_destroy(step);
    }
}
