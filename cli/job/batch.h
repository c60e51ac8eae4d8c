/* From a dataset's batches to the trainer's inputs. Examples are packed, and sequences cut from a stream of
 * text, which have one length, are not. */
#ifndef SW_CLI_JOB_BATCH_H
#define SW_CLI_JOB_BATCH_H

#include <shardweave.h>

#include "base/error.h"

/* A zeroed one is for sequences that are not packed, and has no room yet. */
typedef struct cli_batch {
    int32_t *ids, *targets; /* this rank's part of the latest batch */
    int64_t room;           /* positions that those can hold */
    sw_error read_failure;

    int64_t longest; /* of the sequences, if they are packed; otherwise 0 */
    int64_t *lengths, *n_targets, *own;
    size_t
        n_lengths; /* until the first batch is read, the first two describe so many of the data's sequences */
} cli_batch;

struct cli_job;

/* Local. Makes room for batches of the open data, and finds out whether and how to pack them. */
sw_status cli_batch_prepare(struct cli_job *job);
void cli_batch_free(cli_batch *batch);

/* Local. Tells the planner what batches to expect. */
void cli_batch_describe(const cli_batch *batch, sw_trainer_options *options);

/* Local. Reads this rank's part of a step's batch into ids and targets, and returns the whole batch's size.
 *
 * Agreeing on every read would make the ranks wait for each other between steps. So a rank that cannot read
 * gives the step no ids, which fails it everywhere, and cli_job_explain() then gives the real cause. */
int64_t cli_batch_read(struct cli_job *job, sw_dataset *dataset, int64_t step);

/* Local. The positions of a step's whole batch, without padding. */
int64_t cli_batch_count_positions(struct cli_job *job, const sw_dataset *dataset, int64_t step);

/* Collective. Passes on a step's status, or the failure to read that was behind it. */
sw_status cli_job_explain(struct cli_job *job, sw_status step_status);

#endif
