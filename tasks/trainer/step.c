/* Submitting routines and collecting their results. */
#include "tasks/trainer/trainer.h"

#include "base/clock.h"
#include "base/random.h"

#include <math.h>
#include <stdlib.h>

/* How often a waiting thread looks whether the job is still whole. */
static const double CHECK_INTERVAL_S = 20e-3;

/* ---- As runs end, on any thread ---- */

static void note_pace(sw_context *context, double step_s)
{
    double shortest_s = context->shortest_step_s;
    context->shortest_step_s = shortest_s > 0 ? fmin(shortest_s, step_s) : step_s;
    context->n_ended_steps++;
}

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
        note_pace(trainer->context, kept->result.step_s);
        totals->step_s += busy_s;
        totals->wait_s += kept->result.wait_s;
    }
}

static void on_run_done(sw_run *run)
{
    sw_submission *submission = sw_submission_of(run);
    sw_step *step = submission->step;
    sw_trainer *trainer = step->trainer;
    bool is_decision = submission->micro_batch.is_last && run - submission->runs == step->decision_task;
    sw_time_queued_run(run);
    pthread_mutex_lock(&trainer->mutex);
    sw_timeline_add(&step->timeline, &trainer->plan, run);
    trainer->totals.n_sent += step->routine == SW_TRAIN ? run->n_sent : 0;
    if (is_decision)
        keep_result(trainer, step);
    int64_t n_running = --step->n_running;
    bool has_ended = --submission->n_running == 0;
    if (is_decision || has_ended || n_running == SW_MOST_RUNS_IN_FLIGHT / 2)
        pthread_cond_broadcast(&trainer->changed);
    pthread_mutex_unlock(&trainer->mutex);
}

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

static void wait_until_at_most(sw_trainer *trainer, const _Atomic int64_t *n_running, int64_t most)
{
    pthread_mutex_lock(&trainer->mutex);
    while (*n_running > most)
        wait_for_change(trainer);
    pthread_mutex_unlock(&trainer->mutex);
}

static void retire(sw_step *step)
{
    sw_trainer *trainer = step->trainer;
    wait_until_at_most(trainer, &step->n_running, 0);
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

static int64_t find_decision(const sw_plan *plan, sw_range tasks)
{
    for (int64_t task = tasks.end; task-- > tasks.begin;)
        if (plan->tasks.at[task].task.kind == SW_NORM)
            return task - tasks.begin;
    return -1;
}

static void set_messages(const sw_submission *submission, sw_run *run)
{
    const sw_trainer *trainer = submission->step->trainer;
    run->messages = run->task->messages;
    run->n_messages = run->task->n_messages;
    if (!submission->messages || run->n_messages == 0)
        return;
    sw_message *messages = submission->messages + (run->messages - trainer->plan.messages.at);
    run->messages = messages;
    run->n_messages = sw_micro_batch_messages(&submission->micro_batch, &trainer->job, &trainer->plan,
                                              trainer->context->rank, run->task, messages);
}

/* Submits those of the routine's tasks that are `wanted`. */
static sw_status submit_tasks(sw_submission *submission, sw_range wanted)
{
    sw_step *step = submission->step;
    sw_trainer *trainer = step->trainer;
    sw_range tasks = trainer->plan.routines[step->routine];
    void **addresses = submission->addresses;
    sw_status status = SW_OK;
    for (int64_t i = tasks.begin; status == SW_OK && i < sw_min(tasks.end, wanted.end); i++) {
        const sw_task *task = &trainer->plan.tasks.at[i].task;
        const sw_micro_batch *m = &submission->micro_batch;
        addresses += task->n_accesses;
        if (i < wanted.begin || !sw_takes_place(trainer->plan.tasks.at[i].when, m->is_first, m->is_last))
            continue;
        submission->n_running++;
        if (++step->n_running > SW_MOST_RUNS_IN_FLIGHT)
            wait_until_at_most(trainer, &step->n_running, SW_MOST_RUNS_IN_FLIGHT / 2);
        sw_run *run = &submission->runs[i - tasks.begin];
        *run = (sw_run){.task = task, .owner = &submission->owner, .addresses = addresses - task->n_accesses};
        set_messages(submission, run);
        status = sw_context_break(trainer->context, sw_runtime_submit(&trainer->context->runtime, run));
        submission->n_running -= status != SW_OK;
        step->n_running -= status != SW_OK;
    }
    return status;
}

static void start_step(sw_step *step)
{
    step->decision_task = find_decision(&step->trainer->plan, step->trainer->plan.routines[step->routine]);
    step->submitted_s = sw_now_s();
}

sw_status sw_step_submit_from(sw_step *step, int64_t first_task)
{
    sw_submission *only = &step->submissions[0];
    start_step(step);
    only->micro_batch.is_first = only->micro_batch.is_last = true;
    return submit_tasks(only, (sw_range){first_task, INT64_MAX});
}

/* Submits the routine once for each micro-batch. Only the last goes on to the norm and the update. */
static sw_status submit_micro_batches(sw_step *step)
{
    sw_trainer *trainer = step->trainer;
    int share = sw_job_share_index(&trainer->job, trainer->context->rank);
    start_step(step);
    sw_batch_cursor cursor = {0};
    bool packs = sw_job_packs(&trainer->job);
    int64_t n = packs ? step->packed.n_micro_batches : trainer->plan.n_micro_batches;
    for (int64_t n_left = n; n_left-- > 0;) {
        sw_submission *submission = &step->submissions[n_left % 2];
        wait_until_at_most(trainer, &submission->n_running, 0);
        if (packs)
            sw_micro_batch_fill(&submission->micro_batch, &trainer->job, &trainer->plan, &step->packed, share,
                                &cursor);
        else
            submission->micro_batch = (sw_micro_batch){n_left == n - 1, n_left == 0, .index = n - 1 - n_left};
        SW_TRY(submit_tasks(submission,
                            (sw_range){0, n_left ? trainer->plan.norm_tasks[step->routine] : INT64_MAX}));
    }
    return SW_OK;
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

static sw_status submit(sw_trainer *trainer, sw_routine routine, int64_t n_samples, const void *const *inputs,
                        void *const *outputs)
{
    const sw_job *job = &trainer->job;
    sw_context *context = trainer->context;
    sw_packed_batch *packed = &next_step(trainer)->packed;
    uint64_t arguments = sw_random(sw_random(trainer->serial, routine), (uint64_t)n_samples ^ packed->digest);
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
    step->data.takes_requests = routine == SW_TRAIN;
    step->data.failure.status = step->data.outcome.status = SW_OK;
    atomic_flag_clear(&step->data.failing);
    memcpy(step->data.lr, trainer->lr, job->n_groups * sizeof *trainer->lr);
    sw_step_spoil(step, sw_batch_take(step, inputs));
    return submit_micro_batches(step);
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

static bool repeats(const sw_trainer *trainer)
{
    return sw_job_packs(&trainer->job) || trainer->plan.n_micro_batches > 1;
}

static bool create_submission(sw_step *step, sw_submission *submission)
{
    sw_trainer *trainer = step->trainer;
    const sw_plan *plan = &trainer->plan;
    submission->owner = (sw_run_owner){&trainer->slots, sw_execute, on_run_done};
    submission->step = step;
    submission->runs = calloc(plan->tasks.n, sizeof *submission->runs);
    submission->addresses = calloc(plan->accesses.n, sizeof *submission->addresses);
    if (!repeats(trainer))
        return submission->runs && submission->addresses;
    submission->messages = calloc(plan->messages.n + 1, sizeof *submission->messages);
    return submission->runs && submission->addresses && submission->messages &&
           (!sw_job_packs(&trainer->job) ||
            sw_micro_batch_create(&trainer->job, plan, &submission->micro_batch));
}

static bool create_step(sw_trainer *trainer, sw_step *step)
{
    const sw_job *job = &trainer->job;
    sw_range samples = sw_job_samples(job, trainer->context->rank);
    step->trainer = trainer;
    step->data.halt = &trainer->halt;
    step->data.first_sample = sw_job_packs(job) ? 0 : samples.begin;
    step->data.lr = calloc(job->n_groups, sizeof *step->data.lr);
    step->data.inputs = calloc(trainer->n_inputs, sizeof *step->data.inputs);
    return step->data.lr && step->data.inputs && sw_batch_reserve(step, sw_length(samples)) &&
           create_submission(step, &step->submissions[0]) &&
           (!repeats(trainer) || create_submission(step, &step->submissions[1])) &&
           (!sw_job_packs(job) || sw_packed_batch_create(job, &step->packed));
}

sw_status sw_steps_create(sw_trainer *trainer)
{
    for (int i = 0; i < SW_STEPS_IN_FLIGHT; i++)
        if (!create_step(trainer, &trainer->steps[i]) ||
            !sw_timeline_create(&trainer->job, &trainer->plan, &trainer->steps[i].timeline))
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
        sw_timeline_free(&step->timeline);
        sw_packed_batch_free(&step->packed);
        for (sw_submission *s = step->submissions; s < step->submissions + SW_COUNT(step->submissions); s++) {
            sw_micro_batch_free(&s->micro_batch);
            free(s->messages);
            free(s->addresses);
            free(s->runs);
        }
    }
}
