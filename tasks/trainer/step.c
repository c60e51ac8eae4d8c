/* Submitting routines and collecting their results. */
#include "tasks/trainer/trainer.h"

#include "base/clock.h"
#include "base/random.h"

#include <math.h>
#include <stdlib.h>

/* How often a waiting thread looks whether the job is still whole. */
static const double CHECK_INTERVAL_S = 20e-3;

/* ---- As runs end, on any thread ---- */

/* With the mutex held. */
static void keep_result(sw_trainer *trainer, const sw_step *step)
{
    struct sw_totals *totals = &trainer->totals;
    sw_kept_result *kept = &trainer->results[step->ticket % SW_RESULTS_KEPT];
    *kept = (sw_kept_result){step->ticket, step->data.result, step->data.outcome};
    double now_s = sw_now_s(), waited_s = sw_idle_waiting_s();
    double busy_s = now_s - fmax(totals->last_end_s, step->submitted_s);
    kept->result.step_s =
        step->number > 0 && totals->n_steps > 0 ? now_s - totals->last_training_end_s : busy_s;
    kept->result.wait_s = fmin((waited_s - totals->waited_s) / trainer->job.n_workers, busy_s);
    totals->last_end_s = now_s;
    totals->waited_s = waited_s;
    if (step->number > 0) {
        totals->last_training_end_s = now_s;
        totals->n_steps++;
        totals->step_s += busy_s;
        totals->wait_s += kept->result.wait_s;
    }
}

static void on_run_done(sw_run *run)
{
    sw_step *step = (sw_step *)run->owner;
    sw_trainer *trainer = step->trainer;
    bool is_verdict = run - step->runs == step->verdict_task;
    sw_time_queued_run(run);
    pthread_mutex_lock(&trainer->mutex);
    if (is_verdict)
        keep_result(trainer, step);
    int64_t n_running = --step->n_running;
    if (is_verdict || n_running == 0 || n_running == SW_MOST_RUNS_IN_FLIGHT / 2)
        pthread_cond_broadcast(&trainer->changed);
    pthread_mutex_unlock(&trainer->mutex);
}

/* ---- Waiting ---- */

/* With the mutex held. Whatever the check finds, runs go on ending: a failed lane lets them drain. */
static void wait_for_change(sw_trainer *trainer)
{
    sw_cond_wait_s(&trainer->changed, &trainer->mutex, CHECK_INTERVAL_S);
    pthread_mutex_unlock(&trainer->mutex);
    sw_context_check_waiting(trainer->context);
    pthread_mutex_lock(&trainer->mutex);
}

static void wait_until_at_most(sw_step *step, int64_t n_running)
{
    pthread_mutex_lock(&step->trainer->mutex);
    while (step->n_running > n_running)
        wait_for_change(step->trainer);
    pthread_mutex_unlock(&step->trainer->mutex);
}

static void retire(sw_step *step)
{
    wait_until_at_most(step, 0);
    sw_trace_record(step->trainer->trace, step);
    step->number = 0;
}

sw_status sw_steps_drain(sw_trainer *trainer)
{
    for (sw_ticket i = 1; i <= SW_STEPS_IN_FLIGHT; i++)
        retire(&trainer->steps[(trainer->n_submitted + i) % SW_STEPS_IN_FLIGHT]);
    return sw_context_check(trainer->context);
}

sw_status sw_steps_await_verdict(sw_trainer *trainer, sw_ticket ticket)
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
    if (!trainer)
        return sw_fail(SW_ERR_ARGUMENT, "sw_trainer_wait: the trainer is NULL");
    if (ticket == 0 || ticket > trainer->n_submitted || trainer->n_submitted - ticket >= SW_RESULTS_KEPT)
        return sw_fail(SW_ERR_STATE,
                       "there is no result for ticket %llu: the latest is %llu, and %d are kept",
                       (unsigned long long)ticket, (unsigned long long)trainer->n_submitted, SW_RESULTS_KEPT);
    const sw_kept_result *kept = &trainer->results[ticket % SW_RESULTS_KEPT];
    SW_TRY(sw_steps_await_verdict(trainer, ticket));
    SW_TRY(sw_error_raise(&kept->outcome));
    return result ? sw_struct_export(result, &kept->result, sizeof kept->result, "sw_step_result") : SW_OK;
}

/* ---- Submitting ---- */

static int64_t find_verdict(const sw_plan *plan, sw_range tasks)
{
    for (int64_t task = tasks.end; task-- > tasks.begin;)
        if (plan->tasks.at[task].task.kind == SW_NORM)
            return task - tasks.begin;
    return -1;
}

sw_status sw_step_submit_from(sw_step *step, int64_t first_task)
{
    sw_trainer *trainer = step->trainer;
    sw_range tasks = trainer->plan.routines[step->routine];
    step->verdict_task = find_verdict(&trainer->plan, tasks);
    step->submitted_s = sw_now_s();
    void **addresses = step->addresses;
    sw_status status = SW_OK;
    for (int64_t i = 0; status == SW_OK && i < sw_length(tasks); i++) {
        const sw_task *task = &trainer->plan.tasks.at[tasks.begin + i].task;
        addresses += task->n_accesses;
        if (tasks.begin + i < first_task)
            continue;
        if (++step->n_running > SW_MOST_RUNS_IN_FLIGHT)
            wait_until_at_most(step, SW_MOST_RUNS_IN_FLIGHT / 2);
        sw_run *run = &step->runs[i];
        *run = (sw_run){.task = task, .owner = &step->owner, .addresses = addresses - task->n_accesses};
        status = sw_context_break(trainer->context, sw_runtime_submit(&trainer->context->runtime, run));
        step->n_running -= status != SW_OK;
    }
    return status;
}

static sw_status publish(sw_trainer *trainer)
{
    SW_TRY(sw_steps_drain(trainer));
    sw_parameters_initialise(trainer);
    trainer->steps[0].routine = SW_PUBLISH;
    SW_TRY(sw_step_submit_from(&trainer->steps[0], 0));
    trainer->published = true;
    SW_TRY(sw_steps_drain(trainer));
    trainer->totals.waited_s = sw_idle_waiting_s();
    return SW_OK;
}

static sw_status check_request(const sw_trainer *trainer, sw_routine routine, int64_t n_samples)
{
    static const char *const lacks[SW_N_ROUTINES] = {
        [SW_INFER] = "the graph has no outputs; call sw_output() before creating the trainer",
        [SW_EVALUATE] = "the graph has no loss to evaluate; sw_trainer_forward() gives its outputs",
        [SW_TRAIN] = "the trainer is forward_only, so it can evaluate but not train"};
    if (n_samples < 0 || n_samples > trainer->job.batch)
        return sw_fail(SW_ERR_ARGUMENT, "the batch has %lld samples, but the trainer was made for 0 to %lld",
                       (long long)n_samples, (long long)trainer->job.batch);
    return sw_length(trainer->plan.routines[routine]) ? SW_OK : sw_fail(SW_ERR_STATE, "%s", lacks[routine]);
}

static sw_status submit(sw_trainer *trainer, sw_routine routine, int64_t n_samples, const void *const *inputs,
                        void *const *outputs)
{
    const sw_job *job = &trainer->job;
    sw_context *context = trainer->context;
    uint64_t arguments = sw_random(sw_random(trainer->serial, routine), (uint64_t)n_samples);
    for (size_t rule = 0; routine == SW_TRAIN && rule < job->n_rules; rule++)
        arguments = sw_random(arguments, (uint64_t)fmin(trainer->lr[rule] * 0x1p40, 0x1p63));
    sw_call_kind call = routine == SW_TRAIN ? SW_IN_STEP : SW_IN_EVALUATE;
    sw_status status = check_request(trainer, routine, n_samples);
    if (status != SW_OK)
        return sw_context_meet(context, call, arguments, status);
    SW_TRY(sw_context_announce(context, call, arguments));
    if (!trainer->published)
        SW_TRY(publish(trainer));

    sw_step *step = &trainer->steps[(trainer->n_submitted + 1) % SW_STEPS_IN_FLIGHT];
    retire(step);
    step->data.earlier_wait_s = trainer->results[step->ticket % SW_RESULTS_KEPT].result.wait_s;
    step->ticket = ++trainer->n_submitted;
    sw_callbacks_make_room(trainer->callbacks, step->ticket);
    step->routine = routine;
    step->outputs = outputs;
    step->spoilt = false;
    step->number = routine == SW_TRAIN ? ++trainer->n_trained : 0;
    step->key = sw_random(sw_random_named(job->seed, "step"), (uint64_t)step->number);
    step->data.n_samples = n_samples;
    step->data.takes_requests = routine == SW_TRAIN;
    step->data.failure.status = step->data.outcome.status = SW_OK;
    atomic_flag_clear(&step->data.failing);
    memcpy(step->data.lr, trainer->lr, job->n_rules * sizeof *trainer->lr);
    sw_step_spoil(step, sw_batch_take(step, inputs));
    return sw_step_submit_from(step, 0);
}

sw_status sw_trainer_submit(sw_trainer *trainer, int64_t n_samples, const void *const *inputs,
                            sw_ticket *ticket)
{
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

int64_t sw_trainer_n_steps(const sw_trainer *trainer)
{
    return trainer ? trainer->n_trained : 0;
}

sw_status sw_trainer_step(sw_trainer *trainer, int64_t n_samples, const void *const *inputs,
                          sw_step_result *result)
{
    sw_ticket ticket = 0;
    SW_TRY(sw_trainer_submit(trainer, n_samples, inputs, &ticket));
    return sw_trainer_wait(trainer, ticket, result);
}

sw_status sw_trainer_evaluate(sw_trainer *trainer, int64_t n_samples, const void *const *inputs,
                              sw_step_result *result)
{
    if (!trainer)
        return sw_fail(SW_ERR_ARGUMENT, "sw_trainer_evaluate: the trainer is NULL");
    SW_TRY(submit(trainer, SW_EVALUATE, n_samples, inputs, NULL));
    return sw_trainer_wait(trainer, trainer->n_submitted, result);
}

sw_status sw_trainer_forward(sw_trainer *trainer, int64_t n_samples, const void *const *inputs,
                             void *const *outputs)
{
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
    const sw_graph *graph = trainer->job.graph;
    sw_range samples = sw_job_samples(&trainer->job, trainer->context->rank);
    step->owner = (sw_run_owner){&trainer->slots, sw_execute, on_run_done};
    step->trainer = trainer;
    step->runs = calloc(trainer->plan.tasks.n, sizeof *step->runs);
    step->addresses = calloc(trainer->plan.accesses.n, sizeof *step->addresses);
    step->data.first_sample = samples.begin;
    step->data.lr = calloc(trainer->job.n_rules, sizeof *step->data.lr);
    step->data.inputs = calloc(graph->inputs.n, sizeof *step->data.inputs);
    bool created = step->runs && step->addresses && step->data.lr && step->data.inputs;
    for (size_t i = 0; created && i < graph->inputs.n; i++) {
        size_t elements = (size_t)(sw_length(samples) * sw_value_n_elements(graph->inputs.at[i]));
        created = (step->data.inputs[i] = calloc(elements + 1, sizeof(float)));
    }
    return created;
}

sw_status sw_steps_create(sw_trainer *trainer)
{
    for (int i = 0; i < SW_STEPS_IN_FLIGHT; i++)
        if (!create_step(trainer, &trainer->steps[i]))
            return sw_fail_memory("the steps in flight");
    SW_TRY(sw_batch_find_needs(trainer));
    return sw_callbacks_create(trainer);
}

void sw_steps_destroy(sw_trainer *trainer)
{
    sw_callbacks_destroy(trainer->callbacks);
    free(trainer->fed);
    for (sw_step *step = trainer->steps; step < trainer->steps + SW_STEPS_IN_FLIGHT; step++) {
        for (size_t i = 0; step->data.inputs && i < trainer->n_inputs; i++)
            free(step->data.inputs[i]);
        free(step->data.inputs);
        free(step->data.lr);
        free(step->addresses);
        free(step->runs);
    }
}
