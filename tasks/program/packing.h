/* Packed samples: what they cost, and which rank has which of them in which micro-batch.
 *
 * To the planner each position of a packed graph is a sample. It plans one micro-batch with room for a fixed
 * number of them, and a step runs that as often as its batch needs, each time filled as far as it needs. */
#ifndef SW_TASKS_PROGRAM_PACKING_H
#define SW_TASKS_PROGRAM_PACKING_H

#include "tasks/program/job.h"

/* One sample of a batch. */
typedef struct sw_packed_sample {
    int64_t index; /* in the job's batch */
    int64_t length, n_targets;
    double cost;

    /* Where it goes */
    int64_t micro_batch;
    int share;
} sw_packed_sample;

/* One share of the batch, while a micro-batch is being filled. */
typedef struct sw_bin {
    int64_t capacity; /* in positions */
    double speed;
    int64_t n_samples, n_positions;
    double cost;
} sw_bin;

/* Sets job->packing from the options, if the graph is packed. It comes before the job is arranged. */
sw_status sw_packing_init(sw_job *job, const sw_trainer_options *options);

/* Sets job->first_samples to the positions that each share needs room for in most of the expected batches.
 * `weights` is NULL for equal shares. */
sw_status sw_packing_share(sw_job *job, const double *weights);

/* The positions that a share's micro-batch has room for. It is a multiple of the tiles. */
int64_t sw_packing_capacity(const sw_job *job, const sw_choice *choice, int share);
int64_t sw_packing_count_tiles(const sw_job *job, const sw_choice *choice, int share);

/* The flops of one position in a sample of this length, without the loss. */
double sw_position_cost(const sw_packing *packing, int64_t length);

/* Checks the counts of a batch and fills in `samples` from them. `n_targets` may be NULL. */
sw_status sw_packing_describe(const sw_packing *packing, int64_t n_samples, const int64_t *lengths,
                              const int64_t *n_targets, sw_packed_sample *samples);

/* Gives each sample a micro-batch and a share, and sorts the samples by those and then by index. Returns the
 * number of micro-batches, which is at least 1. Share i gets work in proportion to firsts[i + 1] - firsts[i].
 * `bins` is room for one for each share. */
int64_t sw_packing_partition(const sw_job *job, const sw_choice *choice, const int64_t *firsts,
                             sw_packed_sample *samples, int64_t n_samples, sw_bin *bins);

#endif
