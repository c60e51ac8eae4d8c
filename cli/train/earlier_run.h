/* What --out holds when a job starts: nothing, a run to go on with, or one that has finished. All of these
 * are collective. */
#ifndef SW_CLI_TRAIN_EARLIER_RUN_H
#define SW_CLI_TRAIN_EARLIER_RUN_H

#include "cli/job/job.h"

/* It starts zeroed, and each step is 0 if there is no such thing. */
typedef struct cli_earlier_run {
    int64_t n_finished;    /* the steps of a run that has ended here */
    sw_checkpoint *spare;  /* that run's newest checkpoint, which the job takes only to make the run longer */
    int64_t stale_step;    /* of the job's checkpoint, if that is older than the finished run's end */
    int64_t diverged_step; /* of a checkpoint that was passed over for one from before its trouble */
} cli_earlier_run;

/* Locks the folder and sets the job's saver. With --resume it also gives the job the checkpoint to go on from
 * or else the facts that the folder is marked with. */
sw_status cli_earlier_run_open(cli_job *job, cli_earlier_run *earlier);

/* Makes the spare checkpoint the job's. */
sw_status cli_earlier_run_extend(cli_job *job, cli_earlier_run *earlier);

/* Fails unless the earlier run has `n_steps`, or can go on to so many. */
sw_status cli_earlier_run_check_length(const cli_job *job, const cli_earlier_run *earlier, int64_t n_steps);

#endif
