/* A step's tasks on their way through StarPU: submitting them for each micro-batch, and counting them out. */
#include "tasks/trainer/trainer.h"

#include "base/clock.h"

#include <math.h>
#include <stdlib.h>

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
    sw_time_queued_run(run);
    sw_shares_add_time(step, run);
    pthread_mutex_lock(&trainer->mutex);
    sw_timeline_add(&step->timeline, &trainer->plan, run);
    if (run->slice > 0) { /* its task is counted out with slice 0 */
        pthread_mutex_unlock(&trainer->mutex);
        return;
    }
    bool is_decision = submission->micro_batch.is_last && run - submission->runs == step->decision_task;
    trainer->totals.n_sent += step->routine == SW_TRAIN ? run->n_sent : 0;
    if (is_decision)
        keep_result(trainer, step);
    int64_t n_running = --step->n_running;
    bool has_ended = --submission->n_running == 0;
    if (is_decision || n_running == 0)
        pthread_cond_broadcast(&trainer->changed);
    if (has_ended || n_running == SW_MOST_RUNS_IN_FLIGHT / 2)
        pthread_cond_signal(&trainer->has_room);
    pthread_mutex_unlock(&trainer->mutex);
}

/* ---- On the submitter ---- */

/* Runs end even in a job that has failed, and the program's thread notices a job that is stuck. */
static void wait_until_at_most(sw_trainer *trainer, const _Atomic int64_t *n_running, int64_t most)
{
    pthread_mutex_lock(&trainer->mutex);
    while (*n_running > most)
        pthread_cond_wait(&trainer->has_room, &trainer->mutex);
    pthread_mutex_unlock(&trainer->mutex);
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
        status = sw_runtime_submit(&trainer->context->runtime, run);
        submission->n_running -= status != SW_OK;
        step->n_running -= status != SW_OK;
    }
    return status;
}

static sw_status submit_once(sw_step *step)
{
    sw_submission *only = &step->submissions[0];
    only->micro_batch.is_first = only->micro_batch.is_last = true;
    return submit_tasks(only, (sw_range){step->first_task, INT64_MAX});
}

static void describe_padded(const sw_step *step, int64_t index, sw_micro_batch *m)
{
    m->is_first = index == 0;
    m->is_last = index == step->n_micro_batches - 1;
    m->index = index;
    for (int share = m->n_positions ? sw_job_n_shares(&step->trainer->job) : 0; share-- > 0;)
        m->n_positions[share] = sw_length(sw_step_micro_batch(step, share, index));
}

/* Submits the routine once for each micro-batch. Only the last goes on to the norm and the update. */
static sw_status submit_micro_batches(sw_step *step)
{
    sw_trainer *trainer = step->trainer;
    int share = sw_job_share_index(&trainer->job, trainer->context->rank);
    sw_batch_cursor cursor = {0};
    bool packs = sw_job_packs(&trainer->job);
    int64_t n = step->n_micro_batches;
    for (int64_t n_left = n; n_left-- > 0;) {
        sw_submission *submission = &step->submissions[n_left % 2];
        wait_until_at_most(trainer, &submission->n_running, 0);
        if (n_left < n - 1) /* a job that has failed need not go through the rest */
            SW_TRY(sw_watchdog_status(trainer->context->watchdog));
        if (packs)
            sw_micro_batch_fill(&submission->micro_batch, &trainer->job, &trainer->plan, &step->packed, share,
                                &cursor);
        else
            describe_padded(step, n - 1 - n_left, &submission->micro_batch);
        SW_TRY(submit_tasks(submission,
                            (sw_range){0, n_left ? trainer->plan.norm_tasks[step->routine] : INT64_MAX}));
    }
    return SW_OK;
}

static void submit_step(void *argument)
{
    sw_step *step = argument;
    sw_trainer *trainer = step->trainer;
    bool has_batch = step->routine != SW_PUBLISH && step->first_task == 0;
    sw_watchdog_alarm(trainer->context->watchdog, has_batch ? submit_micro_batches(step) : submit_once(step));
    pthread_mutex_lock(&trainer->mutex);
    if (--step->n_running == 0)
        pthread_cond_broadcast(&trainer->changed);
    pthread_mutex_unlock(&trainer->mutex);
}

/* ---- On the program's thread ---- */

static int64_t find_decision(const sw_plan *plan, sw_range tasks)
{
    for (int64_t task = tasks.end; task-- > tasks.begin;)
        if (plan->tasks.at[task].task.kind == SW_NORM)
            return task - tasks.begin;
    return -1;
}

void sw_step_submit(sw_step *step, int64_t first_task)
{
    const sw_plan *plan = &step->trainer->plan;
    step->first_task = first_task;
    step->decision_task = find_decision(plan, plan->routines[step->routine]);
    step->submitted_s = sw_now_s();
    step->n_running = 1;
    step->request = (sw_submit_request){.submit = submit_step, .argument = step};
    sw_submitter_post(step->trainer->context->runtime.submitter, &step->request);
}

static bool repeats(const sw_trainer *trainer)
{
    return sw_job_repeats(&trainer->job, &trainer->plan.choice);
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
           (!(sw_job_packs(&trainer->job) || sw_job_adapts(&trainer->job)) ||
            sw_micro_batch_create(&trainer->job, plan, &submission->micro_batch));
}

bool sw_submissions_create(sw_step *step)
{
    return create_submission(step, &step->submissions[0]) &&
           (!repeats(step->trainer) || create_submission(step, &step->submissions[1]));
}

void sw_submissions_destroy(sw_step *step)
{
    for (sw_submission *s = step->submissions; s < step->submissions + SW_COUNT(step->submissions); s++) {
        sw_micro_batch_free(&s->micro_batch);
        free(s->messages);
        free(s->addresses);
        free(s->runs);
    }
}
