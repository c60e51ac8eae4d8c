/* The trainer, as its parts see it. */
#ifndef SW_TASKS_TRAINER_TRAINER_H
#define SW_TASKS_TRAINER_TRAINER_H

#include <shardweave/insight.h>

#include "context/context.h"
#include "sched/idle.h"
#include "tasks/plan/attention.h"
#include "tasks/program/step_codelets.h"
#include "tasks/trainer/micro_batch.h"
#include "tasks/trainer/saved_layout.h"
#include "tasks/trainer/shares.h"
#include "tasks/trainer/timeline.h"

enum { SW_STEPS_IN_FLIGHT = 2, SW_RESULTS_KEPT = 16 };

/* One submission of a routine's tasks. */
typedef struct sw_submission {
    sw_run_owner owner; /* first, so that a run leads here */
    struct sw_step *step;
    sw_run *runs; /* one for each task */
    void **addresses;
    sw_micro_batch micro_batch;
    sw_message *messages; /* with packing, a copy of the plan's, cut to this micro-batch's sizes */
    _Atomic int64_t n_running;
} sw_submission;

/* A training step, an evaluation or a forward pass. */
typedef struct sw_step {
    sw_trainer *trainer;
    sw_routine routine;
    sw_ticket ticket;
    int64_t number; /* among training steps, from 1; 0 for other routines */
    uint64_t key;
    double submitted_s;
    sw_step_data data;
    atomic_bool spoilt;   /* it has failed on this rank, so its values mean nothing */
    void *const *outputs; /* the caller's, in SW_INFER */

    /* A step submits the routine for each micro-batch. The micro-batches use these two in turn, and the
     * last always gets submissions[0]. */
    sw_submission submissions[2];
    int64_t n_micro_batches;
    int64_t *first_samples; /* as in the job, or NULL if the shares are fixed; see sw_step_share() */
    sw_packed_batch packed;
    int64_t input_room;  /* the samples or packed positions that data.inputs can hold */
    void *input_memory;  /* in which they all lie */
    void *pinned_inputs; /* NULL unless the accelerator's driver has pinned them */

    sw_timeline timeline; /* runs add themselves under the trainer's mutex */
    sw_submit_request request;
    int64_t first_task, decision_task;

    /* This counts the runs in flight, and one more until all are submitted. It falls only under the
     * trainer's mutex. */
    _Atomic int64_t n_running;
} sw_step;

static inline sw_submission *sw_submission_of(const sw_run *run)
{
    return (sw_submission *)run->owner;
}

static inline const sw_step *sw_step_of(const sw_call *call)
{
    return (const void *)((const char *)call->step - offsetof(sw_step, data));
}

typedef struct sw_kept_result {
    sw_ticket ticket;
    sw_step_result result;
    sw_error outcome;
} sw_kept_result;

/* A worker's own. */
typedef struct sw_workplace {
    sw_worker *worker;

    /* On an accelerator: the tables of a packed micro-batch, and the one that they now describe. */
    sw_packed_tile packed;
    sw_ticket described_step;
    int64_t described_micro_batch;

    struct sw_codelet_time {
        const char *name;
        double seconds;
    } times[64]; /* in training steps, by the address of the codelet's name */
} sw_workplace;

typedef struct sw_trace sw_trace;
typedef struct sw_callbacks sw_callbacks;

struct sw_trainer {
    sw_context *context;
    uint64_t serial; /* among the context's trainers */
    sw_saved_layout saved_layout;
    sw_job job;
    sw_mesh mesh;
    sw_graph *graph; /* that it holds */
    size_t n_inputs;
    bool *fed; /* by routine and input */
    sw_plan plan;
    sw_shares *shares;
    sw_slots slots;
    float *bounce_buffer;     /* see sched/bounce_buffer.h; NULL without an accelerator */
    sw_workplace *workplaces; /* by StarPU's worker id */
    size_t n_workplaces;
    sw_attention_mode attention_mode;
    int64_t process_bytes;
    char layout[SW_LINE_BYTES], choice[SW_LINE_BYTES], reasons[SW_LINE_BYTES];
    bool created; /* on every rank */

    double *lr;        /* by group */
    bool *initialised; /* by parameter */
    bool published;    /* nothing was set since the last SW_PUBLISH */

    sw_step steps[SW_STEPS_IN_FLIGHT];
    sw_ticket n_submitted;
    int64_t n_trained; /* a checkpoint's steps count too */
    sw_halt halt;
    bool has_heard;      /* the program has been told of the halt on this rank */
    int64_t last_traced; /* numbers repeat after a checkpoint is loaded */
    sw_trace *trace;
    sw_callbacks *callbacks; /* NULL where there will be none to run */

    pthread_mutex_t mutex;   /* guards the rest */
    pthread_cond_t changed;  /* a step has its result, or has ended */
    pthread_cond_t has_room; /* the submitter may go on */
    sw_kept_result results[SW_RESULTS_KEPT];
    struct sw_totals {
        double last_end_s, last_training_end_s;
        double waited_s;       /* sw_idle_waiting_s() at last_end_s */
        int64_t n_steps;       /* of training, that have ended in this process */
        double step_s, wait_s; /* over those, while they were in flight */
        int64_t n_sent;        /* messages, in those */
    } totals;
};

/* sw_trainer_create(), with a grain at which small models are cut up as large ones are. If `grain`
 * is NULL, it follows the ranks' devices. */
sw_status sw_trainer_create_with(sw_context *context, sw_graph *graph, const sw_trainer_options *options,
                                 const sw_grain *grain, sw_trainer **trainer);

/* ---- workplaces.c ---- */

/* With the slots. */
/* Collective. Has cuDNN compile the plan's attention, and adds to the layout which kernels will run. */
sw_status sw_settle_attention(sw_trainer *trainer);

sw_status sw_workplaces_create(sw_trainer *trainer);
void sw_workplaces_destroy(sw_trainer *trainer);

/* ---- step.c ---- */

sw_status sw_steps_create(sw_trainer *trainer);
void sw_steps_destroy(sw_trainer *trainer);

/* The record that the next step will have, once its last user has ended. */
sw_step *sw_steps_await_next(sw_trainer *trainer);

/* Returns once a step has its result. Its updates may still be running. */
sw_status sw_steps_await_decision(sw_trainer *trainer, sw_ticket ticket);

/* Returns once no task of the trainer is left, even after a failure. */
sw_status sw_steps_drain(sw_trainer *trainer);

/* ---- submission.c ---- */

/* Returns false if memory ran out. */
bool sw_submissions_create(sw_step *step);
void sw_submissions_destroy(sw_step *step);

/* Has the submitter submit the step's routine, and does not wait. With a `first_task` other than 0, it
 * leaves out the plan's tasks before that one, and with them all micro-batches but the last. */
void sw_step_submit(sw_step *step, int64_t first_task);

/* ---- failures.c ---- */

/* Notes that the program has been given the outcome of this ticket. */
void sw_failures_note_heard(sw_trainer *trainer, sw_ticket ticket);

/* Returns the failure of a step that the program has not heard of on this rank. No step may be in flight. */
sw_status sw_failures_tell(sw_trainer *trainer);

/* Collective. Waits for the steps in flight, and returns a failure of theirs that some rank has not heard of.
 * Either way the trainer is no longer halted. */
sw_status sw_failures_settle(sw_trainer *trainer);

/* The same before a routine is submitted, once it is announced and sw_steps_await_next() has returned. Before
 * a training step it does not wait for the latest one, and blocks only after a failure. */
sw_status sw_failures_settle_before(sw_trainer *trainer, sw_routine routine);

/* ---- execute.c ---- */

/* Runs a task's calls on a worker. */
void sw_execute(sw_run *run);

/* Once a run has ended. Calls on an accelerator are only queued, so its time goes by the kind of task. */
void sw_time_queued_run(const sw_run *run);

/* Makes this thread's latest error the step's, unless `status` is SW_OK. */
void sw_step_spoil(sw_step *step, sw_status status);

/* ---- batch.c ---- */

/* Sets `fed`. */
sw_status sw_batch_find_needs(sw_trainer *trainer);

/* Fails unless the trainer takes a batch of this size. */
sw_status sw_batch_check_size(const sw_trainer *trainer, int64_t n_samples);

/* Lets the step's inputs hold this many samples or packed positions. False if memory ran out. */
bool sw_batch_reserve(sw_step *step, int64_t room);
void sw_batch_free(sw_step *step);

/* Checks and copies this rank's samples of the inputs that the step's routine needs. */
sw_status sw_batch_take(sw_step *step, const void *const *inputs);

/* ---- callbacks.c ---- */

sw_status sw_callbacks_create(sw_trainer *trainer);

/* Runs those that are left first. */
void sw_callbacks_destroy(sw_callbacks *callbacks);

/* Waits for the callbacks of the step whose copies this ticket's will replace. */
void sw_callbacks_make_room(sw_callbacks *callbacks, sw_ticket ticket);

/* Copies a leaf's operands and queues its callback. It never waits. */
void sw_callbacks_post(sw_callbacks *callbacks, const sw_step *step, const sw_call *call);

/* ---- parameters.c ---- */

/* Gives the parameters that were never set their first values. */
void sw_parameters_initialise(sw_trainer *trainer);

/* ---- compare.c ---- */

/* Collective. Fails, on the ranks concerned, where the job is not the one that rank 0 has. */
sw_status sw_compare_jobs(sw_context *context, const sw_job *job);

/* Collective. Fails unless every message that one rank's plan sends is one that another's receives. */
sw_status sw_compare_plans(sw_context *context, const sw_plan *plan);

/* ---- trace.c and dot.c ---- */

/* On rank 0, before either file is opened. Fails if one would destroy the other, or another file. */
sw_status sw_check_trace_and_graph(const sw_trainer *trainer);

/* Opens the file, if the settings name one. */
sw_status sw_trace_create(sw_trainer *trainer);
void sw_trace_destroy(sw_trace *trace);

/* Collective. Starts the ranks' clocks together. */
void sw_trace_start(sw_trace *trace);

/* Takes a step that has ended, if it is one of those wanted. */
void sw_trace_record(sw_trace *trace, const sw_step *step);

/* Collective, and does nothing the second time. */
sw_status sw_trace_write(sw_trainer *trainer);

sw_status sw_write_dot(const sw_plan *plan, const char *path);

#endif
