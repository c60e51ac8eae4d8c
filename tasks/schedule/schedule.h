/* The Schedule pass decides the order of a step: when each unit is gathered, computed and reduced. So it
 * decides how far weights are prefetched, and the order of the collectives. It knows nothing of buffers,
 * messages or tasks. fsdp.c is the schedule in use.
 *
 * A schedule holds one micro-batch. A step runs the actions before SW_DO_NORM once for each of its
 * micro-batches, and the rest once.
 *
 * The same function makes the schedules of training, evaluation and inference. In the last two, `trains` is
 * false and no visit has backward ops. */
#ifndef SW_TASKS_SCHEDULE_SCHEDULE_H
#define SW_TASKS_SCHEDULE_SCHEDULE_H

#include "tasks/place/place.h"

/* Says in which of a step's micro-batches something takes place. A single one is the first and the last. */
typedef enum sw_when { SW_IN_EVERY, SW_IN_FIRST, SW_IN_LAST, SW_BEFORE_LAST } sw_when;

static inline bool sw_takes_place(sw_when when, bool is_first, bool is_last)
{
    return when == SW_IN_EVERY || (when == SW_IN_FIRST ? is_first : is_last == (when == SW_IN_LAST));
}

/* Returns words such as ", in the first micro-batch", or none for SW_IN_EVERY. */
const char *sw_when_words(sw_when when);

/* A visit is a run of the program's ops that work on one unit, or on a few small neighbours that are gathered
 * together. Visits are numbered from 0 in the program's order: first those of the forward pass, and then
 * those of the backward pass. The visit that computes the loss has ops of both. So a model with one block
 * has the visits 0 embed, 1 block.0, 2 head, 3 block.0 and 4 embed.
 *
 * The backward visits need not mirror the forward ones. The backward pass stops at the first parameter that
 * is trained, and a unit may need other weights in it than in the forward pass. */
typedef struct sw_visit {
    int32_t unit;               /* This is the unit of its first op. */
    sw_range forward, backward; /* These are ops. Recomputation counts as backward. */
    sw_range flats;             /* These index the schedule's `flats`. */
    bool looks_up;              /* It sends ids to the owners of a table. */
} sw_visit;

typedef enum sw_action_kind {
    /* These are about one visit. */
    SW_DO_UNSHARD,  /* Gathers its weights, once the computing before this action has ended. */
    SW_DO_PREFETCH, /* Gathers them as soon as their buffers are free. */
    SW_DO_FORWARD,  /* Runs its forward ops. */
    SW_DO_BACKWARD, /* Runs its backward ops. */
    SW_DO_RESHARD,  /* Frees its weights, except those that stay gathered or that another visit holds. */
    SW_DO_REDUCE_SCATTER, /* Sends the gradients of this visit and earlier ones to their owners. Directly
                             after SW_DO_BACKWARD, each gradient leaves as soon as it is complete. */
    SW_DO_ACCUMULATE,     /* Adds the gradients of this visit and earlier ones to this rank's shards once they
                             have arrived, and frees their buffers. */

    /* These are about the whole step. */
    SW_DO_BEGIN,   /* Clears the step's report, and exchanges the counts of a loss with several terms. */
    SW_DO_NORM,    /* Exchanges the ranks' reports, and decides whether and how far to step. */
    SW_DO_UPDATE,  /* Applies the optimizers. */
    SW_DO_PUBLISH, /* Brings the copies of the master weights up to date, after the program has set those. */
    SW_N_ACTION_KINDS
} sw_action_kind;

typedef struct sw_action {
    sw_action_kind kind;
    int64_t visit;
    sw_when when;
} sw_action;

typedef struct sw_step_schedule {
    const sw_graph *graph; /* These two give the visits their names in messages and printouts. */
    const sw_program *program;
    SW_LIST(sw_visit) visits; /* These are in the program's order. */
    SW_LIST(int64_t) flats; /* The flat parameters that each visit reads, in the order of their first use. */
    SW_LIST(sw_action) actions;
    bool trains;  /* It is false for evaluation and inference. */
    bool repeats; /* A step may have more than one micro-batch. */
    bool out_of_memory;
} sw_step_schedule;

/* Finds a program's visits and schedules them. Free the result even after a failure. */
sw_status sw_schedule_step(const sw_job *job, const sw_choice *choice, const sw_program *program,
                           const sw_sharding *sharding, sw_step_schedule *schedule);

/* Makes the schedule whose one action is SW_DO_PUBLISH. */
sw_status sw_schedule_publishing(sw_step_schedule *schedule);
void sw_step_schedule_free(sw_step_schedule *schedule);

/* The later passes can plan any schedule that keeps these rules:
 *
 * - Every visit computes in the program's order and in every micro-batch, between a gather and a reshard.
 *   Each gather has a reshard of its own.
 * - A reduce-scatter or an accumulation covers its visit and all earlier ones, so a schedule may leave some
 *   out. A reduce-scatter comes after its visit's backward pass, and an accumulation after a reduce-scatter
 *   that covers its visit. The last visit with a backward pass must have both.
 * - Either all reduce-scatters and accumulations are SW_IN_EVERY, or all are SW_IN_LAST. With SW_IN_LAST,
 *   each rank keeps whole gradients from one micro-batch to the next.
 * - To prefetch into the next micro-batch, a visit is gathered SW_IN_FIRST before all reshards and other
 *   gathers, and again SW_BEFORE_LAST after all other gathers. The second one is not resharded. */
sw_status sw_step_schedule_check(const sw_step_schedule *schedule);

/* `routine` is a word such as "training". It fails only if memory runs out. */
sw_status sw_step_schedule_print(const sw_step_schedule *schedule, const sw_sharding *sharding,
                                 const char *routine, FILE *out);

typedef struct sw_visit_name {
    char text[160];
} sw_visit_name;

/* Returns the name of a visit's unit or, if it has several, a name such as "embed..head". */
sw_visit_name sw_name_visit(const sw_step_schedule *schedule, int64_t index);

/* ---- For writing a schedule ---- */

/* Appends an action, unless the visit does not exist. It also leaves out SW_DO_FORWARD for a visit without
 * forward ops, and SW_DO_BACKWARD and both kinds of reduction for a visit without backward ops. */
void sw_schedule_add(sw_step_schedule *schedule, sw_action_kind kind, int64_t visit, sw_when when);

/* Appends the actions of one micro-batch. */
void sw_schedule_fsdp(sw_step_schedule *schedule, const sw_choice *choice);

/* Returns false if memory ran out. */
bool sw_find_visits(const sw_job *job, const sw_program *program, const sw_sharding *sharding,
                    sw_step_schedule *schedule);

#endif
