/* A step's packed batch, and how each of its micro-batches fills the room that the plan has for one. */
#ifndef SW_TASKS_TRAINER_MICRO_BATCH_H
#define SW_TASKS_TRAINER_MICRO_BATCH_H

#include "tasks/plan/plan.h"
#include "tasks/program/packing.h"

/* What sw_trainer_pack() leaves for the next step. */
typedef struct sw_packed_batch {
    sw_packed_sample *samples; /* the whole job's, as sw_packing_partition() orders them */
    int64_t n_samples, n_micro_batches;
    sw_bin *bins;
    uint64_t digest; /* of the counts, for the ranks to compare */
    bool is_new;     /* no step has taken it yet */
} sw_packed_batch;

/* One rank's part of a micro-batch. In the arrays of two, [false] is for all positions and [true] for the
 * selected ones, which have a target. A tile's positions lie at the start of its room in the plan. */
typedef struct sw_micro_batch {
    bool is_first, is_last; /* of its step */
    int64_t index;

    /* These are for packed samples. */
    const sw_packed_sample *samples; /* this rank's */
    struct sw_sample_span *spans;    /* the same, as an accelerator reads them; NULL without one */
    int64_t n_samples;
    int64_t first_input[2]; /* where its positions start in this rank's inputs */
    int64_t *cuts[2];       /* tile t has the positions from cuts[t] up to cuts[t + 1] */

    /* By share. If adaptive shares are not packed, it counts samples, and with fixed ones it is then NULL. */
    int64_t *n_positions;
} sw_micro_batch;

/* Where the next micro-batch of a share starts. For the first it is zeroed. */
typedef struct sw_batch_cursor {
    int64_t micro_batch;
    int64_t sample;   /* among the whole job's */
    int64_t input[2]; /* in this rank's inputs, for all positions and for the selected ones */
} sw_batch_cursor;

/* Each is false if memory ran out. Free them even then. */
bool sw_packed_batch_create(const sw_job *job, sw_packed_batch *batch);
void sw_packed_batch_free(sw_packed_batch *batch);
bool sw_micro_batch_create(const sw_job *job, const sw_plan *plan, sw_micro_batch *micro_batch);
void sw_micro_batch_free(sw_micro_batch *micro_batch);

/* Describes the micro-batch at the cursor, and moves the cursor on. The share's samples must have their true
 * numbers of targets. */
void sw_micro_batch_fill(sw_micro_batch *micro_batch, const sw_job *job, const sw_plan *plan,
                         const sw_packed_batch *batch, int share, sw_batch_cursor *cursor);

/* How many of the micro-batch's positions lie before a place in the plan's room for them. */
int64_t sw_positions_before(const sw_micro_batch *micro_batch, const sw_plan *plan, bool selected,
                            int64_t place);

/* Writes the messages of a task that this micro-batch needs, at the sizes that it needs, and counts them. */
size_t sw_micro_batch_messages(const sw_micro_batch *micro_batch, const sw_job *job, const sw_plan *plan,
                               int rank, const sw_task *task, sw_message *messages);

#endif
